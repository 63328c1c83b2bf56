//! Finds the values that step evenly from one round of a loop to the next.

use super::{Function, Instruction, Loop, Place, Type};
use foldhash::HashMap;

/// No index is worked out in more steps than this, and a longer search could take very long.
const DEEPEST: usize = 12;

/// One loop of a function.
#[derive(Clone, Copy)]
pub struct Induction<'a> {
    pub function: &'a Function,
    pub definitions: &'a HashMap<&'a str, (Place, &'a Instruction)>,
    pub inside: &'a Loop,
}

/// The comparison that ends a loop whose rounds can be counted before it starts.
pub struct Counter<'a> {
    pub condition: &'a str,
    /// Whether the loop goes on if the condition holds.
    pub goes_on_if: bool,
    /// Such as `ult`.
    pub predicate: &'a str,
    pub ty: Type<'a>,
    pub stepping: &'a str,
    pub bound: &'a str,
    /// Whether the bound is the left operand.
    pub is_turned: bool,
}

impl<'a> Induction<'a> {
    /// The instruction that gives a value, if that is in the loop.
    pub fn within(&self, value: &str) -> Option<&'a Instruction> {
        let &(place, instruction) = self.definitions.get(value)?;
        self.inside.blocks.contains(&place.block).then_some(instruction)
    }

    pub fn is_fixed(&self, value: &str) -> bool {
        self.within(value).is_none()
    }

    /// Whether a value is fixed, or changes by the same amount in every round unless it wraps around.
    pub fn steps_evenly(&self, value: &str) -> bool {
        self.is_even(value, DEEPEST)
    }

    fn is_even(&self, value: &str, depth: usize) -> bool {
        let Some(instruction) = self.within(value) else { return true };
        let operands = instruction.operands();
        let all_are_even = || depth > 0 && operands.iter().all(|operand| self.is_even(operand.value, depth - 1));
        let constant = operands.get(1).and_then(|operand| operand.constant());
        let keeps_evenness = match instruction.opcode() {
            "phi" => return self.ends_of(value).is_some(),
            "add" | "sub" | "getelementptr" | "zext" | "sext" | "trunc" | "ptrtoint" | "freeze" => true,
            "mul" => operands.iter().any(|operand| self.is_fixed(operand.value)),
            "shl" => constant.is_some(),
            // These are how the optimiser writes a sum, and the widening of a 32-bit index.
            "or" => constant == Some(1) || instruction.text.starts_with("or disjoint"),
            "and" => constant == Some(u32::MAX.into()),
            "ashr" => constant == Some(32),
            _ => false,
        };
        keeps_evenness && instruction.first_type().lanes() == 1 && all_are_even()
    }

    /// Whether a value goes one way by a small amount in every round, so that it soon leaves any field.
    pub fn keeps_moving(&self, value: &str) -> bool {
        let Some(instruction) = self.within(value).filter(|_| self.steps_evenly(value)) else { return false };
        let is_narrow = |ty: Type| ty.lane_bits().is_some_and(|bits| bits < 32);
        if instruction.opcode() == "phi" {
            let step = self.ends_of(value).and_then(|[_, next]| self.within(next));
            let amount = step.and_then(|step| match &step.operands()[..] {
                [from, by] | [_, from, by] if from.value == value => by.constant(),
                _ => None,
            });
            let is_small = amount.is_some_and(|amount| (1..=1 << 16).contains(&amount.abs()));
            return is_small && !is_narrow(instruction.first_type());
        }
        let operands = instruction.operands();
        let mut varying = operands.iter().filter(|operand| !self.is_fixed(operand.value));
        let (Some(only), None) = (varying.next(), varying.next()) else { return false };
        let keeps_distance = !matches!(instruction.opcode(), "mul" | "shl" | "ashr") && !is_narrow(only.ty);
        keeps_distance && self.keeps_moving(only.value)
    }

    /// For a phi of the header to which each round adds the same: its first value, and that for the next round.
    pub fn ends_of(&self, phi: &str) -> Option<[&'a str; 2]> {
        let &(place, instruction) = self.definitions.get(phi)?;
        let latch = &self.function.blocks[self.inside.latch?].label;
        let [a, b] = instruction.incoming().try_into().ok().filter(|_| place.block == self.inside.header)?;
        let (first, next) = if b.1 == latch { (a.0, b.0) } else { (b.0, a.0) };
        let mut link = next;
        for _ in 0..DEEPEST {
            let step = self.within(link)?;
            let operands = step.operands();
            let mut varying = operands.iter().enumerate().filter(|(_, operand)| !self.is_fixed(operand.value));
            let (side, operand) = varying.next().filter(|_| varying.next().is_none())?;
            let is_addition = matches!((step.opcode(), side), ("add", _) | ("sub", 0) | ("getelementptr", 1));
            link = is_addition.then_some(operand.value)?;
            if link == phi {
                return (instruction.first_type().lanes() == 1).then_some([first, next]);
            }
        }
        None
    }

    pub fn counter(&self) -> Option<Counter<'a>> {
        let branch = self.function.at(self.function.end_of(self.inside.latch?));
        let condition = branch.operands()[0].value;
        let comparison = self.within(condition).filter(|found| found.opcode() == "icmp" && branch.opcode() == "br")?;
        let [left, right] = comparison.operands().try_into().ok()?;
        let is_turned = self.is_fixed(left.value);
        let (stepping, bound) = if is_turned { (right.value, left.value) } else { (left.value, right.value) };
        let fits = self.is_fixed(bound) && self.steps_evenly(stepping) && left.ty.lane_bits()? <= 64;
        fits.then_some(Counter {
            condition,
            goes_on_if: branch.targets().next()? == self.function.blocks[self.inside.header].label,
            predicate: comparison.text.split(' ').skip(1).find(|&word| word != "samesign")?,
            ty: left.ty,
            stepping,
            bound,
            is_turned,
        })
    }
}
