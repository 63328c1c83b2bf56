//! Checks each access against the field, the array or the vertex that its pointer came from.
//!
//! A check in a loop would keep that from being vectorised. So if an access steps evenly and happens in every round, only
//! its first and its last address are checked, before the loop. A vertex that fails has no results, so failing early
//! changes nothing.

use super::{
    BOUNDED,
    origins::{Objects, Origins},
    rounds::Rounds,
};
use crate::{
    ir::{Additions, Function, Induction, Instruction, Loops},
    running::Access,
};
use foldhash::{HashMap, HashSet};

/// Some bytes that an instruction touches.
struct Touch<'a> {
    pointer: &'a str,
    bytes: String,
    access: Access,
}

fn touches(instruction: &Instruction) -> Vec<Touch<'_>> {
    let touch = |pointer, bytes: &str, access| Touch { pointer, bytes: bytes.into(), access };
    if let Some((callee, arguments)) = instruction.call() {
        let is = |intrinsic| callee.starts_with(intrinsic);
        let whole = |number: usize, access| touch(arguments[number].value, arguments[2].value, access);
        let pointers = arguments.iter().filter(|argument| argument.ty.0 == "ptr");
        return match callee {
            _ if is("@llvm.memcpy") || is("@llvm.memmove") => vec![whole(0, Access::Write), whole(1, Access::Read)],
            _ if is("@llvm.memset") => vec![whole(0, Access::Write)],
            _ if is("@llvm.") || is("@tilerun_") => Vec::new(),
            _ => pointers.map(|argument| touch(argument.value, "0", Access::HandOn)).collect(),
        };
    }
    let ty = instruction.first_type();
    let access = match instruction.opcode() {
        "load" if ty.lanes() > 1 => Access::ReadVector,
        "load" => Access::Read,
        "store" => Access::Write,
        _ => return Vec::new(),
    };
    vec![touch(instruction.operands()[1].value, &ty.size_constant(), access)]
}

fn written_by(instructions: &[Instruction]) -> HashSet<(&str, String)> {
    let writes = instructions.iter().flat_map(touches).filter(|touch| touch.access == Access::Write);
    writes.map(|touch| (touch.pointer, touch.bytes)).collect()
}

/// Returns the last block of each loop whose rounds the checks have limited to the length of a field.
pub fn add_checks(function: &mut Function, objects: &Objects) -> HashSet<usize> {
    Loops::add_entrances(function);
    let loops = Loops::of(function);
    let definitions = function.definitions();
    let mut origins = Origins::new(&definitions, objects);
    let mut additions = Additions::new("bounds");
    let mut all_rounds = HashMap::default();
    let mut bounded_latches = HashSet::default();
    // Where a block reads what it also writes, the one stricter check serves both.
    let written: Vec<_> = function.blocks.iter().map(|block| written_by(&block.instructions)).collect();
    let mut checked = HashSet::default();

    for (place, instruction) in function.instructions() {
        for Touch { pointer, bytes, mut access } in touches(instruction) {
            if access == Access::Read && written[place.block].contains(&(pointer, bytes.clone())) {
                access = Access::Write;
            }
            if !checked.insert((place.block, pointer, bytes.clone(), access as u32)) {
                continue;
            }
            let Some(bounds) = origins.bounds(pointer, &mut additions) else { continue };
            let mut check_before_loop = || {
                let number = loops.around(place.block)?;
                let induction = Induction { function, definitions: &definitions, inside: &loops.all[number] };
                let latch = induction.inside.latch.filter(|&latch| loops.dominates(place.block, latch))?;
                let is_fixed = induction.is_fixed(&bounds.known_by) && induction.is_fixed(&bytes);
                if !is_fixed || !induction.steps_evenly(pointer) {
                    return None;
                }
                let is_innermost = induction.inside.blocks.iter().all(|&block| loops.around(block) == Some(number));
                bounded_latches.extend((is_innermost && induction.keeps_moving(pointer)).then_some(latch));
                let rounds =
                    all_rounds.entry(number).or_insert_with(|| Rounds::new(induction, &mut additions)).as_mut()?;
                bounded_latches.extend((is_innermost && !induction.is_fixed(pointer)).then_some(latch));
                Some((rounds.place, rounds.extremes(pointer, &mut additions).to_vec()))
            };
            let (place, addresses) = check_before_loop().unwrap_or_else(|| (place, vec![pointer.into()]));
            for address in addresses {
                let call = format!(
                    "call void @tilerun_check(ptr {address}, i64 {bytes}, ptr {}, i64 {}, i32 {})",
                    bounds.base, bounds.extent, access as u32
                );
                additions.line(place, &call);
            }
        }
    }
    function.add(additions);
    function.instructions_mut().for_each(loosen);
    bounded_latches
}

/// Takes out what marked a field's pointer, and the promise that a vector is aligned more than the chip would need.
fn loosen(instruction: &mut Instruction) {
    if let Some((BOUNDED, arguments)) = instruction.call() {
        instruction.text = format!("getelementptr i8, ptr {}, i64 0", arguments[0].value);
    } else if matches!(instruction.opcode(), "load" | "store") {
        instruction.text = instruction.text.replace(", align 16", ", align 8").replace(", align 32", ", align 8");
    }
}
