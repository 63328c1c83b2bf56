//! Makes each block of a function add its cost on a worker to a count.
//!
//! The chip does some things for nothing. A load or a store steps its own address, and a loop of one block repeats in
//! hardware. So the instructions that serve only such an address or such a loop are left out.

use super::{
    BOUNDED,
    pipelines::{Load, bytes_per_instruction},
};
use crate::ir::{Additions, Function, Induction, Instruction, Loop, Loops, Place};
use foldhash::{HashMap, HashSet};

pub fn add_counts(function: &mut Function, defined: &HashSet<&str>) {
    let loads = Study::new(function, defined).loads();
    let mut additions = Additions::new("count");
    let start = Place { block: 0, index: 0 };
    let total = additions.value(start, "alloca i64");
    additions.line(start, &format!("store i64 0, ptr {total}"));
    let add = |additions: &mut Additions, place, count: &str| {
        let before = additions.value(place, &format!("load i64, ptr {total}"));
        let after = additions.value(place, &format!("add i64 {before}, {count}"));
        additions.line(place, &format!("store i64 {after}, ptr {total}"));
        after
    };
    for (place, instruction) in function.instructions() {
        if let Some((callee, arguments)) = instruction.call()
            && let Some(rate) = bytes_per_instruction(callee)
        {
            let count = additions.value(place, &format!("udiv i64 {}, {rate}", arguments[2].value));
            add(&mut additions, place, &count);
        }
        if place == function.end_of(place.block) {
            let sum = add(&mut additions, place, &loads[place.block].slots().to_string());
            if instruction.opcode() == "ret" {
                additions.line(place, &format!("call void @tilerun_count(i64 {sum})"));
            }
        }
    }
    function.add(additions);
}

struct Study<'a> {
    function: &'a Function,
    defined: &'a HashSet<&'a str>,
    definitions: HashMap<&'a str, (Place, &'a Instruction)>,
    loops: Loops,
}

impl<'a> Study<'a> {
    fn new(function: &'a Function, defined: &'a HashSet<&'a str>) -> Self {
        Self { function, defined, definitions: function.definitions(), loops: Loops::of(function) }
    }

    fn induction_at(&self, block: usize) -> Option<Induction<'_>> {
        let inside = &self.loops.all[self.loops.around(block)?];
        Some(Induction { function: self.function, definitions: &self.definitions, inside })
    }

    /// The counted loop that an instruction ends each round of.
    fn loop_ended_by(&self, place: Place) -> Option<&Loop> {
        let induction = self.induction_at(place.block)?;
        let is_last = induction.inside.latch == Some(place.block) && place == self.function.end_of(place.block);
        (is_last && induction.counter().is_some()).then_some(induction.inside)
    }

    /// That of each block.
    fn loads(&self) -> Vec<Load> {
        let mut loads = vec![Load::default(); self.function.blocks.len()];
        for place in self.issued() {
            let load = match self.loop_ended_by(place) {
                // Any other counted loop has an instruction that counts down and branches.
                Some(ended) => Load::integer(u64::from(!self.repeats_in_hardware(ended))),
                None => Load::of(self.function.at(place), self.defined),
            };
            loads[place.block] = loads[place.block] + load;
        }
        loads
    }

    fn repeats_in_hardware(&self, counted: &Loop) -> bool {
        let is_routine =
            |callee: &str| self.defined.contains(callee) && super::library::cost_of_wrapper(callee).is_none();
        let mut callees = self.function.blocks[counted.header].instructions.iter().filter_map(Instruction::callee);
        counted.blocks.len() == 1 && !callees.any(is_routine)
    }

    /// The instructions that have an effect, and all that those need the chip to compute.
    fn issued(&self) -> HashSet<Place> {
        let has_effect = |instruction: &Instruction| match instruction.callee() {
            Some(callee) => callee != BOUNDED && callee != "@llvm.assume",
            None => instruction.result.is_none(),
        };
        let effects = self.function.instructions().filter(|(_, instruction)| has_effect(instruction));
        let mut pending: Vec<Place> = effects.map(|(place, _)| place).collect();
        let mut issued = HashSet::default();
        while let Some(place) = pending.pop() {
            if issued.insert(place) {
                pending.extend(self.needs(place).iter().filter_map(|name| Some(self.definitions.get(name)?.0)));
            }
        }
        issued
    }

    /// The values that the chip needs for an instruction.
    fn needs(&self, place: Place) -> Vec<&'a str> {
        let instruction = self.function.at(place);
        if let Some((BOUNDED, arguments)) = instruction.call() {
            return vec![arguments[0].value];
        }
        let Some(induction) = self.induction_at(place.block) else { return instruction.local_names().collect() };
        let operands = instruction.operands();
        match instruction.opcode() {
            "load" | "store" if induction.steps_evenly(operands[1].value) => {
                let stored = (instruction.opcode() == "store").then_some(operands[0].value);
                self.set_up_for(operands[1].value, induction).into_iter().chain(stored).collect()
            }
            "br" if self.loop_ended_by(place).is_some() => self.set_up_for(operands[0].value, induction),
            _ => instruction.local_names().collect(),
        }
    }

    /// The values from before a loop that one of its own is made from.
    fn set_up_for(&self, value: &'a str, induction: Induction) -> Vec<&'a str> {
        let mut seen = HashSet::default();
        let mut pending = vec![value];
        while let Some(name) = pending.pop() {
            if seen.insert(name) && !induction.is_fixed(name) {
                pending.extend(self.definitions[name].1.local_names());
            }
        }
        seen.into_iter().filter(|name| induction.is_fixed(name)).collect()
    }
}
