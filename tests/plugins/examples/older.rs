//! Negates. Its table ends before `forward_logs`, as if that had been appended since it was built.
#![allow(missing_docs, non_local_definitions, clippy::undocumented_unsafe_blocks, reason = "in abi_stable's derive")]

use abi_stable::{StableAbi, prefix_type::PrefixTypeTrait};
use tilerun_abi::{Entry, Object, PlanCall, RStr, TextSink, VertexCall, VertexCycles};

tilerun_sdk::plugin!("older");
tilerun_test_plugins::apply!("older", |x| -x);
tilerun_test_plugins::export_entry!(Entry { layout: Some(PluginTableRef::LAYOUT), ..Entry::new(table) });

#[repr(C)]
#[derive(StableAbi)]
#[sabi(kind(Prefix(prefix_ref = PluginTableRef)))]
#[sabi(missing_field(option))]
pub struct PluginTable {
    pub describe: extern "C" fn(TextSink<'_>, TextSink<'_>) -> bool,
    pub new_context: extern "C" fn(RStr<'_>, &mut Object, TextSink<'_>) -> bool,
    pub plan: unsafe extern "C" fn(u32, &PlanCall<'_>, TextSink<'_>) -> bool,
    pub scratch_bytes: unsafe extern "C" fn(u32, &VertexCall<'_>, &mut usize, TextSink<'_>) -> bool,
    pub compute: unsafe extern "C" fn(u32, &VertexCall<'_>, TextSink<'_>) -> bool,
    #[sabi(last_prefix_field)]
    pub estimate: unsafe extern "C" fn(u32, &VertexCall<'_>, &mut VertexCycles, TextSink<'_>) -> bool,
}

extern "C" fn table() -> tilerun_abi::PluginTableRef {
    let whole = (PLUGIN.entry().table)();
    let shorter = PluginTable {
        describe: whole.describe(),
        new_context: whole.new_context(),
        plan: whole.plan(),
        scratch_bytes: whole.scratch_bytes(),
        compute: whole.compute(),
        estimate: whole.estimate(),
    };
    // SAFETY: both are a pointer to a table that says which fields it has.
    unsafe { std::mem::transmute::<PluginTableRef, tilerun_abi::PluginTableRef>(shorter.leak_into_prefix()) }
}
