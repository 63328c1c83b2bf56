//! An estimator's answer.

use crate::Target;
use tilerun_abi::VertexCycles;

/// What a vertex costs, in tile cycles. Workers take turns, so one of their instructions costs `target.workers` cycles.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Cycles {
    total: u64,
    idle: u64,
}

impl Cycles {
    /// This many tile cycles.
    pub fn new(total: u64) -> Self {
        Self { total, idle: 0 }
    }

    /// This many instructions of a worker.
    pub fn instructions(target: &Target, count: u64) -> Self {
        Self::new(count.saturating_mul(target.workers as u64))
    }

    /// The slowest of the workers, given each one's time in **tile cycles**. The profile shows how long the others wait.
    ///
    /// Unlike [`instructions`](Self::instructions), this multiplies by nothing. Multiply each worker's instructions by
    /// `target.workers` first:
    ///
    /// ```
    /// # use tilerun_sdk::{Cycles, Target};
    /// let target = Target::preset("bow")?;
    /// let instructions = [32, 32, 32, 30, 30, 30];
    /// let cycles = Cycles::busiest(instructions.map(|count| count * target.workers as u64));
    /// assert_eq!(cycles.total(), Cycles::instructions(&target, 32).total());
    /// # Ok::<(), tilerun_sdk::Error>(())
    /// ```
    pub fn busiest(workers: impl IntoIterator<Item = u64>) -> Self {
        let (count, sum, total) = (workers.into_iter()).fold((0u64, 0u64, 0), |(count, sum, most), cycles| {
            (count + 1, sum.saturating_add(cycles), cycles.max(most))
        });
        Self { total, idle: count.saturating_mul(total) - sum }
    }

    /// The tile cycles.
    pub fn total(self) -> u64 {
        self.total
    }

    pub(crate) fn to_abi(self) -> VertexCycles {
        VertexCycles { total: self.total, idle: self.idle }
    }
}

/// One after the other.
impl std::ops::Add for Cycles {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { total: self.total.saturating_add(other.total), idle: self.idle.saturating_add(other.idle) }
    }
}

impl std::iter::Sum for Cycles {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| sum + part)
    }
}
