//! What an instruction of the IR takes of a worker's two pipelines.
//!
//! The *main* pipeline does integer work, branches, loads and stores, and the *auxiliary* one does floating-point work.
//! They can issue together. But a worker has only eight floating-point registers, and compiled code does not overlap one
//! round of a loop with the next. So a float's arithmetic waits for its load, and its store for the arithmetic. Only
//! the integer work is free to run beside the arithmetic.

use super::library::{self, DOUBLE_OPERATION};
use crate::ir::{Instruction, Type};
use foldhash::HashSet;
use tilerun_model::fits;

/// Entering a function, saving and restoring registers, and leaving it. Each argument takes one more.
const CALL: u64 = 8;
/// A tile stores whole words, so a narrower value is merged with its neighbours by a routine.
const NARROW_STORE: u64 = 7;
/// A conversion between an integer and a float, and the move between the two sets of registers.
const CONVERSION: u64 = 3;
/// Dividing by a constant multiplies by its reciprocal, in 16-bit parts, since there is no wide product.
const DIVISION_BY_CONSTANT: u64 = 12;
/// A signed division by a power of two corrects for the sign and shifts.
const DIVISION_BY_SHIFT: u64 = 4;
/// Checking a switch's range, loading from its table and jumping.
const SWITCH: u64 = 4;

/// Instructions of a worker.
#[derive(Clone, Copy, Default)]
pub struct Load {
    /// On the main pipeline, and independent of the floats.
    integer: u64,
    /// On the auxiliary pipeline.
    arithmetic: u64,
    /// With nothing beside them: loads and stores of floats, and routines.
    alone: u64,
}

impl Load {
    pub fn integer(integer: u64) -> Self {
        Self { integer, ..Self::default() }
    }

    fn arithmetic(arithmetic: u64) -> Self {
        Self { arithmetic, ..Self::default() }
    }

    fn alone(alone: u64) -> Self {
        Self { alone, ..Self::default() }
    }

    /// The issue slots of a block with this load.
    pub fn slots(self) -> u64 {
        self.alone + self.integer.max(self.arithmetic)
    }

    /// `defined` has the functions that count their own instructions.
    pub fn of(instruction: &Instruction, defined: &HashSet<&str>) -> Self {
        let ty = instruction.first_type();
        let operands = instruction.operands();
        match instruction.opcode() {
            "call" => Self::of_call(instruction, defined),
            "store" if ty.bytes().is_some_and(|bytes| bytes < 4) => Self::alone(NARROW_STORE),
            "load" | "store" if ty.is_real() => Self::alone(words(ty)),
            "load" | "store" => Self::integer(if ty.lanes() > 1 { ty.bytes().unwrap_or(0).div_ceil(4) } else { 1 }),
            "fadd" | "fsub" | "fmul" | "fneg" => Self::real(ty, words(ty)),
            "fcmp" => Self::real(ty, words(ty)) + Self::integer(1),
            "fdiv" => Self::real(ty, library::for_lanes(library::DIVISION, ty.lanes(), ty.lane() == "half")),
            "frem" => Self::of_function("fmod", ty),
            "fpext" => Self::real(instruction.converted_type(), words(instruction.converted_type())),
            "fptrunc" => Self::real(ty, words(ty)),
            "fptosi" | "fptoui" | "sitofp" | "uitofp" => Self::alone(CONVERSION * ty.lanes()),
            "udiv" | "urem" | "sdiv" | "srem" => Self::integer(ty.lanes() * division(operands[1].constant())),
            // A float's lane is a register of its own, but a half's must be shuffled into place.
            "extractelement" | "insertelement" => Self::arithmetic(u64::from(ty.lane() == "half")),
            // A load or a store adds one scaled index by itself.
            "getelementptr" => {
                let indices = operands.iter().skip(2).filter(|index| index.constant().is_none()).count();
                Self::integer(2 * indices.saturating_sub(1) as u64)
            }
            // A branch tests for zero by itself.
            "icmp" if operands[1].constant() == Some(0) && tests_equality(instruction) => Self::default(),
            "add" | "sub" | "mul" | "shl" | "lshr" | "ashr" | "and" | "or" | "xor" | "icmp" | "select" => {
                Self::integer(ty.lanes())
            }
            "br" => Self::integer(u64::from(operands.len() > 1)),
            "switch" => Self::integer(SWITCH),
            _ => Self::default(),
        }
    }

    /// `count` instructions on floats or halves, which on doubles are so many routines.
    fn real(ty: Type, count: u64) -> Self {
        if ty.lane() == "double" { Self::alone(count * DOUBLE_OPERATION) } else { Self::arithmetic(count) }
    }

    fn of_function(name: &str, ty: Type) -> Self {
        Self::real(ty, library::cost_of_function(name, ty.lanes(), ty.lane() == "half"))
    }

    fn of_call(call: &Instruction, defined: &HashSet<&str>) -> Self {
        let Some((callee, arguments)) = call.call() else { return Self::default() };
        let ty = call.first_type();
        if let Some(count) = library::cost_of_wrapper(callee) {
            return Self::arithmetic(count);
        }
        let intrinsic = callee.strip_prefix("@llvm.").and_then(|name| name.split('.').next());
        match intrinsic {
            Some("lifetime" | "assume" | "experimental" | "invariant" | "expect" | "threadlocal") => Self::default(),
            Some("memcpy" | "memmove" | "memset") if arguments[2].constant().is_none() => Self::alone(CALL),
            Some(name) if ty.is_real() => Self::of_function(name, ty),
            Some(_) => Self::integer(ty.lanes()),
            None if callee == super::BOUNDED => Self::default(),
            None if ty.is_real() && !defined.contains(callee) => {
                let name = &callee[1..];
                Self::of_function(name.strip_suffix('f').filter(|_| ty.0 == "float").unwrap_or(name), ty)
            }
            None => Self::alone(CALL + arguments.len() as u64),
        }
    }
}

impl std::ops::Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            integer: self.integer + other.integer,
            arithmetic: self.arithmetic + other.arithmetic,
            alone: self.alone + other.alone,
        }
    }
}

/// The bytes that a copy or a fill moves with each of its instructions, if it is one.
pub fn bytes_per_instruction(callee: &str) -> Option<u64> {
    match callee.strip_prefix("@llvm.")?.split('.').next()? {
        "memcpy" | "memmove" => Some(4),
        "memset" => Some(8),
        _ => None,
    }
}

/// Both pipelines work on 64 bits at a time.
fn words(ty: Type) -> u64 {
    ty.bytes().map_or(1, |bytes| bytes.div_ceil(8))
}

fn tests_equality(comparison: &Instruction) -> bool {
    ["icmp eq ", "icmp ne "].iter().any(|start| comparison.text.starts_with(start))
}

fn division(divisor: Option<i128>) -> u64 {
    match divisor {
        Some(constant) if constant.unsigned_abs().is_power_of_two() => DIVISION_BY_SHIFT,
        Some(_) => DIVISION_BY_CONSTANT,
        None => fits::DIVISION_INSTRUCTIONS,
    }
}
