//! How large and how small a constant's numbers are, which tells whether converting or scaling it would lose any.

use super::{Graph, Op, Value};
use tilerun_model::Values;

#[derive(Debug, Clone, Copy)]
pub struct Magnitudes {
    /// Of the finite numbers that are not zero. It is infinite if there are none.
    pub least: f32,
    /// Of the finite numbers.
    pub greatest: f32,
    pub are_all_finite: bool,
}

impl Magnitudes {
    pub fn of(numbers: impl IntoIterator<Item = f32>) -> Self {
        let none = Self { least: f32::INFINITY, greatest: 0.0, are_all_finite: true };
        numbers.into_iter().map(f32::abs).fold(none, |so_far, size| match size {
            0.0 => so_far,
            _ if size.is_finite() => {
                Self { least: so_far.least.min(size), greatest: so_far.greatest.max(size), ..so_far }
            }
            _ => Self { are_all_finite: false, ..so_far },
        })
    }

    /// Of floats or halves. Other types count as having no numbers.
    pub fn of_values(values: &Values) -> Self {
        match values {
            Values::Float(floats) => Self::of(floats.iter().copied()),
            Values::Half(halves) => Self::of(halves.iter().map(|half| half.to_f32())),
            _ => Self::of([]),
        }
    }
}

impl Graph {
    /// None unless `value` is a literal, a weight or a view of one.
    pub fn magnitudes(&self, mut value: Value) -> Option<Magnitudes> {
        while matches!(self[value].op, Op::Reshape(_) | Op::Permute(_) | Op::Broadcast(_)) {
            value = self[value].inputs[0];
        }
        match &self[value].op {
            Op::Literal(literal) => Some(Magnitudes::of(literal.words.iter().map(|&word| literal.number(word) as f32))),
            Op::Weight(weight) => Some(weight.magnitudes()),
            _ => None,
        }
    }
}
