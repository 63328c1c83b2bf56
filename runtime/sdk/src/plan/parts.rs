//! Tells the profile how a plan shares a sparse matrix among the tiles.

use super::{Graph, Sparse, graph::call_newer};
use std::ops::Range;
use tilerun_abi::MatrixPart;

/// A box of a sparse matrix that one tile, or one team of tiles, works on: see [`Graph::describe_parts`].
#[derive(Debug, Clone, Copy)]
pub struct Part(MatrixPart);

impl Part {
    /// The box of these rows and columns, counted in elements. It holds the values that the pattern has there.
    pub fn new(rows: Range<usize>, columns: Range<usize>) -> Self {
        let [rows, columns] = [rows, columns].map(|range| [range.start, range.end]);
        Self(MatrixPart { rows, columns, values: None.into(), room: None.into() })
    }

    /// Says how many values it holds, if some of those in its box are other parts'.
    #[must_use]
    pub fn holding(self, values: usize) -> Self {
        Self(MatrixPart { values: Some(values).into(), ..self.0 })
    }

    /// Says how many values its tiles have room for. The report tells of a pattern that has more there.
    #[must_use]
    pub fn with_room(self, values: usize) -> Self {
        Self(MatrixPart { room: Some(values).into(), ..self.0 })
    }
}

impl Graph<'_> {
    /// Tells the profile of the parts into which the plan cuts a sparse operand, where they are more than the grid
    /// of [`describe_partition`](Self::describe_partition). `if_overfull` is a sentence on what it costs if a part has
    /// too little room, and what helps.
    pub fn describe_parts(&mut self, sparse: &Sparse, parts: &[Part], if_overfull: &str) {
        let parts: Vec<_> = parts.iter().map(|part| part.0).collect();
        call_newer!(self, describe_parts(sparse.pattern, parts.as_slice().into(), if_overfull.into()));
    }
}
