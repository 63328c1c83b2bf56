//! Indices, and the positions that they stand for.

use std::fmt::Display;
use tilerun_sdk::{Cycles, Element, Error, Fields, Input, Output, Result, Target, Vertex, VertexKind, Worker, ensure};

tilerun_sdk::register!(vertices: Positions<i32>, Positions<i16>, Positions<u32>, Positions<i64>, BlockNumbers);

/// A type of index.
pub(super) trait Index: Element + Display + Into<i64> {
    /// A negative index comes out beyond any row, so that one comparison checks both ends.
    #[inline(always)]
    fn position(self) -> usize {
        usize::try_from(self.into() as u64).unwrap_or(usize::MAX)
    }
}

impl Index for i32 {}
impl Index for i16 {}
impl Index for u32 {}
impl Index for i64 {}

/// Checks each index, and gives its position.
#[derive(Fields)]
struct Positions<I: Index> {
    /// Any shape.
    indices: Input<I>,
    /// As many.
    positions: Output<u32>,
    /// The length of the dimension that is indexed.
    size: u32,
    /// Whether a negative index counts from the end.
    wrap_negative: bool,
}

impl<I: Index> Vertex for Positions<I> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        format!("gather::Positions<{}>", I::DTYPE.c_name())
    }

    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        let size = i64::from(self.size);
        let count = self.indices.len();
        ensure!(count == self.positions.len(), "{count} indices cannot make {} positions", self.positions.len());
        let valid = if self.wrap_negative { -size } else { 0 }..size;
        for (&index, position) in self.indices.iter().zip(self.positions.iter_mut()) {
            let index: i64 = index.into();
            if !valid.contains(&index) {
                return Err(Error::new(format_args!("index {index} is out of range for a dimension of {size}")));
            }
            *position = if index < 0 { index + size } else { index } as u32;
        }
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        // A load, a conditional addition, a comparison and a store.
        Cycles::instructions(target, 20 + 5 * self.indices.len().div_ceil(target.workers) as u64)
    }
}

/// Says which block of a table's rows has each position.
#[derive(Fields)]
struct BlockNumbers {
    /// Any shape.
    positions: Input<u32>,
    /// As many.
    blocks: Output<u32>,
    /// The rows of each block.
    rows_each: u32,
}

impl Vertex for BlockNumbers {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        "gather::BlockNumbers".into()
    }

    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        let rows_each = self.rows_each;
        let count = self.positions.len();
        ensure!(rows_each > 0, "rows_each must be at least 1");
        ensure!(count == self.blocks.len(), "{count} positions cannot make {} numbers", self.blocks.len());
        self.blocks.iter_mut().zip(self.positions.iter()).for_each(|(block, position)| *block = position / rows_each);
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        let divisions = self.positions.len().div_ceil(target.workers) as u64;
        Cycles::instructions(target, 20 + tilerun_sdk::fits::DIVISION_INSTRUCTIONS * divisions)
    }
}
