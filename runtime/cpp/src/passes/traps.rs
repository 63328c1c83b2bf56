//! Turns what would end the process, or never end, into an error of the vertex.

use crate::ir::{Additions, Function, Instruction, Loops, Place};
use foldhash::HashSet;

/// Whether a function's text has inline assembly that is not empty.
pub fn has_assembly(function: &str) -> bool {
    let calls = function.lines().filter(|line| line.contains("call "));
    let mut templates = calls.filter_map(|line| line.split_once(" asm ")?.1.split('"').nth(1));
    templates.any(|template| !template.is_empty())
}

/// The loops that end in `bounded_latches` are known to be short.
pub fn add_guards(function: &mut Function, defined: &HashSet<&str>, bounded_latches: &HashSet<usize>) {
    drop_last_calls(function, defined);
    let loops = Loops::of(function);
    let mut additions = Additions::new("guard");
    let start = Place { block: 0, index: 0 };
    let rounds = additions.value(start, "alloca i32");
    additions.line(start, &format!("store i32 0, ptr {rounds}"));
    let may_recurse = |callee: &str| callee.starts_with('%') || defined.contains(callee) && !super::is_support(callee);
    if function.instructions().any(|(_, instruction)| instruction.callee().is_some_and(may_recurse)) {
        additions.line(function.end_of(0), "call void @tilerun_enter()");
    }
    for block in (0..function.blocks.len()).filter(|block| loops.goes_back(*block) && !bounded_latches.contains(block))
    {
        additions.line(function.end_of(block), &format!("call void @tilerun_next_round(ptr {rounds})"));
    }
    for (place, instruction) in function.instructions() {
        match instruction.opcode() {
            "unreachable" => additions.line(place, "call void @tilerun_trap()"),
            "udiv" | "urem" | "sdiv" | "srem" => check_division(instruction, place, &mut additions),
            _ => {}
        }
    }
    function.add(additions);
}

/// Takes out the calls of `abort`, `exit` and their like, so that the trap after each is reached.
fn drop_last_calls(function: &mut Function, defined: &HashSet<&str>) {
    let ends_process = |callee: &str| callee.starts_with('@') && !defined.contains(callee) && callee != "@_longjmp";
    for block in &mut function.blocks {
        if let [.., call, end] = &block.instructions[..]
            && end.opcode() == "unreachable"
            && call.result.is_none()
            && call.callee().is_some_and(ends_process)
        {
            block.instructions.remove(block.instructions.len() - 2);
        }
    }
}

fn check_division(division: &Instruction, place: Place, additions: &mut Additions) {
    let operands = division.operands();
    let ty = operands[0].ty;
    let divisor = operands[1].value;
    if !divisor.starts_with('%') {
        return;
    }
    let mut is_undefined = additions.value(place, &format!("icmp eq {ty} {divisor}, zeroinitializer"));
    if let lanes @ 2.. = ty.lanes() {
        let bits = additions.value(place, &format!("bitcast <{lanes} x i1> {is_undefined} to i{lanes}"));
        is_undefined = additions.value(place, &format!("icmp ne i{lanes} {bits}, 0"));
    } else if let Some(bits @ ..=64) = ty.lane_bits().filter(|_| division.opcode().starts_with('s')) {
        let is_least = additions.value(place, &format!("icmp eq {ty} {}, {}", operands[0].value, -1i128 << (bits - 1)));
        let negates = additions.value(place, &format!("icmp eq {ty} {divisor}, -1"));
        let overflows = additions.value(place, &format!("and i1 {is_least}, {negates}"));
        is_undefined = additions.value(place, &format!("or i1 {is_undefined}, {overflows}"));
    }
    additions.line(place, &format!("call void @tilerun_check_division(i1 zeroext {is_undefined})"));
}
