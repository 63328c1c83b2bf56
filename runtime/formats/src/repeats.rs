//! The sums of entries that a file lists more than once.
//!
//! A reader rounds each entry as it arrives, which saves memory and time. Summing those would lose digits: 1e9 + 4 and
//! -1e9 would give 0. So a file that turns out to have repeats is read again, and their own numbers are summed here.
//!
//! An entry that the dtype cannot hold may be part of a sum that it can, so that too is judged on the second reading.

use crate::{
    element::{Conversion, Number},
    memory,
};
use tilerun_model::Result;

/// A row and a column.
pub(crate) type Position = (u32, u32);

pub(crate) struct Repeats {
    /// In ascending order.
    positions: Vec<Position>,
    sums: Vec<Number>,
    conversion: Conversion,
}

impl Repeats {
    /// A sum of zero for each of these ascending positions.
    pub fn new(positions: Vec<Position>, conversion: Conversion) -> Result<Self> {
        let mut sums = memory::with_capacity(positions.len())?;
        sums.resize(positions.len(), Number::Integer(0));
        Ok(Self { positions, sums, conversion })
    }

    pub fn is_empty(&self) -> bool {
        self.positions.is_empty()
    }

    pub fn contains(&self, row: usize, column: usize) -> bool {
        self.find(row, column).is_some()
    }

    /// Adds an entry to its position's sum. An entry that does not repeat must fit the dtype by itself.
    pub fn add(&mut self, row: usize, column: usize, number: Number) -> Result<()> {
        match self.find(row, column) {
            Some(place) => self.sums[place] = self.sums[place] + number,
            None => _ = self.conversion.apply(number)?,
        }
        Ok(())
    }

    pub fn into_sums(self) -> impl Iterator<Item = (Position, Number)> {
        self.positions.into_iter().zip(self.sums)
    }

    fn find(&self, row: usize, column: usize) -> Option<usize> {
        self.positions.binary_search(&(row as u32, column as u32)).ok()
    }
}
