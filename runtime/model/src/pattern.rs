//! Where a sparse matrix's entries are: block CSR, without the values.

use crate::{Result, ensure, limits};
use std::ops::Range;

/// The positions of a sparse matrix's square blocks, in block CSR with ascending, distinct columns in each row.
///
/// The matrix's values are kept apart, block after block in this order, each block row-major.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Pattern {
    shape: [usize; 2],
    block: usize,
    offsets: Vec<u32>,
    columns: Vec<u32>,
}

impl Pattern {
    /// Checks and wraps block CSR arrays. `shape` counts elements; `offsets` and `columns` count blocks.
    pub fn new(shape: [usize; 2], block: usize, offsets: Vec<u32>, columns: Vec<u32>) -> Result<Self> {
        Self::check_block(shape, block)?;
        let [rows, cols] = shape.map(|size| size / block);
        ensure!(offsets.len() == rows + 1, "{rows} rows need {} row offsets, not {}", rows + 1, offsets.len());
        ensure!(columns.len() <= limits::BLOCKS, "a sparse tensor holds at most {} blocks", limits::BLOCKS);
        ensure!(
            offsets[0] == 0 && offsets.is_sorted() && offsets[rows] as usize == columns.len(),
            "row offsets must rise from 0 to the number of entries, {}",
            columns.len()
        );
        let pattern = Self { shape, block, offsets, columns };
        for row in 0..rows {
            let found = pattern.view().row(row);
            ensure!(found.is_sorted_by(|a, b| a < b), "the columns of row {row} must be ascending and distinct");
            if let Some(&last) = found.last() {
                ensure!((last as usize) < cols, "row {row} has column {last}, but there are {cols} columns");
            }
        }
        Ok(pattern)
    }

    /// Checks that blocks of side `block` tile a matrix of this shape.
    pub fn check_block(shape: [usize; 2], block: usize) -> Result<()> {
        limits::check_dimensions(&shape)?;
        ensure!((1..=limits::BLOCK_SIDE).contains(&block), "block must be 1 to {}, not {block}", limits::BLOCK_SIDE);
        let [rows, cols] = shape;
        ensure!(
            rows % block == 0 && cols % block == 0,
            "block = {block} does not divide the shape {rows}x{cols}; change `block` or pad the matrix"
        );
        Ok(())
    }

    /// Borrows the pattern. The accessors are on the result.
    pub fn view(&self) -> PatternRef<'_> {
        PatternRef { shape: self.shape, block: self.block, offsets: &self.offsets, columns: &self.columns }
    }
}

/// A borrowed [`Pattern`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PatternRef<'a> {
    shape: [usize; 2],
    block: usize,
    offsets: &'a [u32],
    columns: &'a [u32],
}

impl<'a> PatternRef<'a> {
    /// Reassembles a pattern that crossed the plugin boundary. Nothing is checked, so unsafe code must not rely on it.
    #[doc(hidden)]
    pub fn from_parts(shape: [usize; 2], block: usize, offsets: &'a [u32], columns: &'a [u32]) -> Self {
        Self { shape, block, offsets, columns }
    }

    /// Rows and columns, in elements.
    #[inline]
    pub fn shape(self) -> [usize; 2] {
        self.shape
    }

    /// Rows and columns, in blocks.
    #[inline]
    pub fn grid(self) -> [usize; 2] {
        self.shape.map(|size| size / self.block)
    }

    /// The side of a block; 1 for element-wise sparsity.
    #[inline]
    pub fn block(self) -> usize {
        self.block
    }

    /// How many blocks are stored.
    #[inline]
    pub fn block_count(self) -> usize {
        self.columns.len()
    }

    /// How many values are stored.
    #[inline]
    pub fn value_count(self) -> usize {
        self.columns.len() * self.block * self.block
    }

    /// The share of the matrix that is stored.
    pub fn density(self) -> f64 {
        self.value_count() as f64 / (self.shape[0] as f64 * self.shape[1] as f64).max(1.0)
    }

    /// Where each block row starts in [`columns`](Self::columns), and where the last ends.
    #[inline]
    pub fn offsets(self) -> &'a [u32] {
        self.offsets
    }

    /// The block column of every block.
    #[inline]
    pub fn columns(self) -> &'a [u32] {
        self.columns
    }

    /// The numbers of the blocks in one block row.
    #[inline]
    pub fn row_range(self, row: usize) -> Range<usize> {
        self.offsets[row] as usize..self.offsets[row + 1] as usize
    }

    /// The block columns of one block row.
    #[inline]
    pub fn row(self, row: usize) -> &'a [u32] {
        &self.columns[self.row_range(row)]
    }

    /// The block row and block column of every block, in order.
    pub fn positions(self) -> impl Iterator<Item = (usize, usize)> + 'a {
        (0..self.grid()[0]).flat_map(move |row| self.row(row).iter().map(move |&column| (row, column as usize)))
    }

    /// An owned copy.
    pub fn to_pattern(self) -> Pattern {
        Pattern { shape: self.shape, block: self.block, offsets: self.offsets.to_vec(), columns: self.columns.to_vec() }
    }

    /// The transposed pattern, and for each of its blocks the number of the block here that it mirrors.
    pub fn transposed(self) -> (Pattern, Vec<u32>) {
        let mut offsets = vec![0u32; self.grid()[1] + 1];
        for &column in self.columns {
            offsets[column as usize + 1] += 1;
        }
        for column in 1..offsets.len() {
            offsets[column] += offsets[column - 1];
        }
        let mut next = offsets.clone();
        let mut columns = vec![0; self.columns.len()];
        let mut sources = vec![0; self.columns.len()];
        for row in 0..self.grid()[0] {
            for source in self.row_range(row) {
                let place = &mut next[self.columns[source] as usize];
                columns[*place as usize] = row as u32;
                sources[*place as usize] = source as u32;
                *place += 1;
            }
        }
        (Pattern { shape: [self.shape[1], self.shape[0]], block: self.block, offsets, columns }, sources)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn transposing_mirrors_blocks_and_says_where_each_came_from() {
        let pattern = Pattern::new([4, 6], 2, vec![0, 2, 3], vec![0, 2, 0]).unwrap();
        let (transposed, sources) = pattern.view().transposed();
        assert_eq!(transposed, Pattern::new([6, 4], 2, vec![0, 2, 2, 3], vec![0, 1, 0]).unwrap());
        assert_eq!(sources, [0, 2, 1]);
    }

    #[test]
    fn broken_arrays_are_refused_with_the_cause() {
        let message = |block, offsets: &[u32], columns: &[u32]| {
            Pattern::new([2, 3], block, offsets.to_vec(), columns.to_vec()).unwrap_err().to_string()
        };
        assert!(message(2, &[0, 0], &[]).contains("block = 2 does not divide"));
        assert!(message(1, &[0, 2, 1], &[0]).contains("must rise"));
        assert!(message(1, &[0, 2, 2], &[1, 1]).contains("distinct"));
        assert!(message(1, &[0, 0, 1], &[7]).contains("column 7"));
    }
}
