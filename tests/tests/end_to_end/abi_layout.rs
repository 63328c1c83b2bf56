//! The ABI may change only by appending. `abi-layout.txt` has a line for each fact that a built plugin relies on.
#![cfg(target_pointer_width = "64")]

#[path = "../../plugins/examples/released/abi.rs"]
mod released;

use abi_stable::{
    StableAbi,
    type_layout::{TLData, TLField, TypeLayout},
};
use std::{
    collections::{BTreeSet, HashSet},
    mem::offset_of,
};
use tilerun_abi::*;

const RECORDED: &str = include_str!("abi-layout.txt");

/// The types of a field or, if it is a function, of its parameters and its result.
fn types(field: &TLField) -> Vec<&'static TypeLayout> {
    let signatures = field.function_range().iter().flat_map(|function| {
        let result = function.return_type_layout().map_or(<()>::LAYOUT, |layout| layout());
        function.param_type_layouts.iter().map(|layout| layout()).chain([result]).collect::<Vec<_>>()
    });
    if field.is_function() { signatures.collect() } else { [field.layout()].into_iter().chain(signatures).collect() }
}

fn type_name(layout: &TypeLayout) -> String {
    match layout.get_fields().and_then(|fields| fields.get(0)) {
        // Its own name leaves out the type of its elements.
        Some(data) if layout.name() == "RSlice" => format!("RSlice<{}>", type_name(data.layout())),
        _ => layout.full_type().to_string().split_whitespace().collect::<Vec<_>>().join(" "),
    }
}

/// Describes every type of the ABI that `root` reaches. A table has no line for its length, so it alone can grow.
fn layout_facts(root: &'static TypeLayout) -> BTreeSet<String> {
    let mut facts = BTreeSet::new();
    let mut seen = HashSet::new();
    let mut pending = vec![root];
    while let Some(layout) = pending.pop() {
        let fields = layout.get_fields().map(|fields| fields.to_vec()).unwrap_or_default();
        let reached = fields.iter().copied().chain(layout.phantom_fields()).flat_map(|field| types(&field));
        pending.extend(reached.filter(|layout| seen.insert(layout.get_utypeid())));
        if !layout.package().starts_with("tilerun") {
            continue;
        }
        let name = layout.name();
        let size = layout.size();
        let alignment = layout.alignment();
        facts.insert(match layout.data() {
            TLData::PrefixType(table) => format!("{name} is a table of at least {} fields", table.first_suffix_field),
            _ => format!("{name} has {} fields in {size} bytes, aligned to {alignment}", fields.len()),
        });
        for (index, field) in fields.iter().enumerate() {
            let types: Vec<_> = types(field).iter().map(|layout| type_name(layout)).collect();
            let ty = match types.split_last().filter(|_| field.is_function()) {
                Some((result, parameters)) => format!("fn({}) -> {result}", parameters.join(", ")),
                None => types.join(", "),
            };
            facts.insert(format!("{name}.{index:02} {}: {ty}", field.name()));
        }
    }
    facts
}

fn facts() -> BTreeSet<String> {
    macro_rules! values {
        ($($value:expr),*) => { [$(format!("{} = {:?}", stringify!($value), $value)),*] };
    }
    let mut facts = layout_facts(PluginTableRef::LAYOUT);
    facts.extend(values!(ENTRY_SYMBOL, MAGIC, NONE, RANK, Data::NOTHING, Data::INTEGERS, Data::ALL));
    facts.extend(values!(offset_of!(Entry, magic), offset_of!(Entry, version), offset_of!(Entry, abi_stable)));
    facts.extend(values!(offset_of!(Entry, layout), offset_of!(Entry, table)));
    facts.extend(values!(ValueKind::REGIONS, ValueKind::BOOL, ValueKind::UNSIGNED, ValueKind::SIGNED));
    facts.extend(values!(ValueKind::FLOAT, ValueKind::STATE));
    facts.extend(values!(BlockKind::REPEAT, BlockKind::REPEAT_BY, BlockKind::WHILE, BlockKind::IF, BlockKind::ELSE));
    facts.extend(tilerun::DType::ALL.iter().enumerate().map(|(code, dtype)| format!("dtype {code} = {dtype}")));
    let kinds = tilerun::ErrorKind::ALL.iter().enumerate();
    facts.extend(kinds.map(|(code, kind)| format!("error kind {code} = {}", kind.name())));
    facts
}

/// Whether the ABI may go from `recorded`, whose first line is its version, to `facts`.
fn check_change(recorded: &str, version: &str, facts: &BTreeSet<String>) -> Result<(), String> {
    let mut lines = recorded.lines();
    let same_version = lines.next() == Some(version);
    if let Some(lost) = lines.clone().find(|line| !facts.contains(*line)) {
        return Err(format!("plugins that are already built rely on `{lost}`"));
    }
    if same_version && lines.count() < facts.len() {
        return Err("the ABI has grown, so its minor version must too".into());
    }
    Ok(())
}

#[test]
fn the_layout_changes_only_by_appending() {
    let version = format!("ABI {}.{}", VERSION[0], VERSION[1]);
    let facts = facts();
    check_change(RECORDED, &version, &facts).unwrap();
    let text: String = [version].into_iter().chain(facts).map(|line| line + "\n").collect();
    expect_test::expect_file!["abi-layout.txt"].assert_eq(&text);
}

/// Unlike the snapshot, the released types cannot be recorded again.
#[test]
fn the_released_layout_is_part_of_todays() {
    let released = layout_facts(released::PluginTableRef::LAYOUT);
    let today = facts();
    assert_eq!(released.difference(&today).collect::<Vec<_>>(), [""; 0]);
    let functions = |table: &str| released.iter().filter(|fact| fact.starts_with(table)).count();
    assert_eq!([functions("PluginTable."), functions("GraphTable.")], [7, 20]);
}

#[test]
#[allow(dead_code, non_local_definitions, clippy::undocumented_unsafe_blocks, reason = "in abi_stable's derive")]
fn every_other_change_is_caught() {
    macro_rules! abi {
        (Call { $($field:ident: $ty:ty),* } Table { $($function:ident),* }) => {{
            #[repr(C)]
            #[derive(StableAbi)]
            pub struct Call { $($field: $ty),* }

            #[repr(C)]
            #[derive(StableAbi)]
            #[sabi(kind(Prefix(prefix_ref = TableRef)), missing_field(option))]
            pub struct Table { $(pub $function: extern "C" fn(&Call)),* }

            layout_facts(TableRef::LAYOUT)
        }};
    }
    let first = abi!(Call { a: u32, b: u16 } Table { f, g });
    let recorded = first.iter().fold("1.0".to_owned(), |text, fact| text + "\n" + fact);
    let allowed = |version, facts| check_change(&recorded, version, &facts).is_ok();
    let longer = abi!(Call { a: u32, b: u16 } Table { f, g, h });
    assert!(allowed("1.0", first) && allowed("1.1", longer.clone()));
    assert!(!allowed("1.0", longer));
    assert_ne!(type_name(RSlice::<u32>::LAYOUT), type_name(RSlice::<usize>::LAYOUT));
    assert!(!allowed("1.1", abi!(Call { a: u32, b: u16 } Table { f, h, g })));
    assert!(!allowed("1.1", abi!(Call { a: u32, b: u16 } Table { f })));
    assert!(!allowed("1.1", abi!(Call { a: f32, b: u16 } Table { f, g })));
    assert!(!allowed("1.1", abi!(Call { a: u32, b: u16, in_the_padding: u16 } Table { f, g })));
}
