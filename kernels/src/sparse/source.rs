//! The sparse operand on its way to being packed.

use std::ops::Range;
use tilerun_model::{Float, PatternRef, f16};

/// The word of a padding entry: -0.0, whose product with zero changes no sum. No real value has these bits: see
/// [`word_of`].
pub const PADDING: u32 = (-0.0f32).to_bits();

/// The bits of a value, with -0.0 made 0.0.
#[inline(always)]
pub fn word_of(value: impl Float) -> u32 {
    (value.to_f32() + 0.0).to_bits()
}

/// What the 32-bit *word* of each packed value holds.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Values<'a> {
    /// The bits of these.
    Float(&'a [f32]),
    /// The bits of these, as `f32`.
    Half(&'a [f16]),
    /// The value's place, until its chunk has been laid out and takes these in place of its words.
    Double(&'a [f64]),
    /// The value's place in the pattern's order, for values that exist only later: see
    /// [`Packed::arrange`](super::Packed::arrange).
    Places,
}

impl Values<'_> {
    /// The most values that can be packed as [`Places`](Self::Places) or as doubles.
    pub const MAX_PLACES: usize = PADDING as usize;

    #[inline(always)]
    fn word(self, place: usize) -> u32 {
        match self {
            Self::Float(values) => word_of(values[place]),
            Self::Half(values) => word_of(values[place]),
            Self::Double(_) | Self::Places => place as u32,
        }
    }
}

/// A pattern or its transpose: the `W` of `Y = W·X`.
#[derive(Debug, Clone, Copy)]
pub struct Source<'a> {
    pub(super) pattern: PatternRef<'a>,
    pub(super) transposed: bool,
}

impl<'a> Source<'a> {
    /// `pattern` or, if `transposed`, its transpose.
    pub fn new(pattern: PatternRef<'a>, transposed: bool) -> Self {
        Self { pattern, transposed }
    }

    /// Its rows and columns.
    pub fn shape(self) -> [usize; 2] {
        let [rows, columns] = self.pattern.shape();
        if self.transposed { [columns, rows] } else { [rows, columns] }
    }

    /// Spells out `rows`, which are whole block rows. A transposed source must search every row of its pattern.
    pub(super) fn extract(self, values: Values, rows: Range<usize>) -> Extract {
        let side = self.pattern.block();
        let width = self.shape()[1];
        assert!(rows.start.is_multiple_of(side) && rows.end.is_multiple_of(side));
        let block_rows = rows.start / side..rows.end / side;
        let (block_starts, blocks) = if self.transposed {
            self.blocks_of_columns(block_rows)
        } else if side == 1 {
            return self.extract_elements(values, block_rows);
        } else {
            self.blocks_of_rows(block_rows)
        };

        let (row_step, column_step) = if self.transposed { (1, side) } else { (side, 1) };
        let count = blocks.len() * side * side;
        let mut starts = vec![0];
        let mut columns = Vec::with_capacity(count);
        let mut words = Vec::with_capacity(count);
        for ends in block_starts.windows(2) {
            for row in 0..side {
                for &[block_column, number] in &blocks[ends[0]..ends[1]] {
                    let first_place = number as usize * side * side + row * row_step;
                    for column in 0..side {
                        columns.push(block_column * side as u32 + column as u32);
                        words.push(values.word(first_place + column * column_step));
                    }
                }
                starts.push(columns.len());
            }
        }
        Extract::checked(width, starts, columns, words)
    }

    /// The common case, which is a plain copy.
    fn extract_elements(self, values: Values, rows: Range<usize>) -> Extract {
        let offsets = &self.pattern.offsets()[rows.start..=rows.end];
        let places = offsets[0] as usize..offsets[rows.len()] as usize;
        let starts = offsets.iter().map(|&offset| offset as usize - places.start).collect();
        let columns = self.pattern.columns()[places.clone()].to_vec();
        Extract::checked(self.shape()[1], starts, columns, places.map(|place| values.word(place)).collect())
    }

    /// Where each of the pattern's block `rows` starts, and the block column and the number of each of their blocks.
    fn blocks_of_rows(self, rows: Range<usize>) -> (Vec<usize>, Vec<[u32; 2]>) {
        let offsets = &self.pattern.offsets()[rows.start..=rows.end];
        let starts = offsets.iter().map(|&offset| (offset - offsets[0]) as usize).collect();
        let block = |number: u32| [self.pattern.columns()[number as usize], number];
        (starts, (offsets[0]..offsets[rows.len()]).map(block).collect())
    }

    /// [`blocks_of_rows`](Self::blocks_of_rows) for the transposed pattern.
    fn blocks_of_columns(self, wanted: Range<usize>) -> (Vec<usize>, Vec<[u32; 2]>) {
        let pattern = self.pattern;
        let columns = self.pattern.columns();
        let numbers_in = |row: usize| {
            let before = |end: usize| pattern.row(row).partition_point(|&column| (column as usize) < end);
            let first = pattern.row_range(row).start;
            first + before(wanted.start)..first + before(wanted.end)
        };
        let found: Vec<Range<usize>> = (0..pattern.grid()[0]).map(numbers_in).collect();
        let mut starts = vec![0; wanted.len() + 1];
        for number in found.iter().cloned().flatten() {
            starts[columns[number] as usize - wanted.start + 1] += 1;
        }
        for column in 1..starts.len() {
            starts[column] += starts[column - 1];
        }
        let mut next = starts.clone();
        let mut blocks = vec![[0; 2]; starts[wanted.len()]];
        for (row, numbers) in found.into_iter().enumerate() {
            for number in numbers {
                let place = &mut next[columns[number] as usize - wanted.start];
                blocks[*place] = [row as u32, number as u32];
                *place += 1;
            }
        }
        (starts, blocks)
    }
}

/// Some rows in element-wise CSR. The kernels index without checks because their columns are known to be in range.
pub struct Extract {
    width: usize,
    starts: Vec<usize>,
    columns: Vec<u32>,
    words: Vec<u32>,
}

impl Extract {
    pub fn checked(width: usize, starts: Vec<usize>, columns: Vec<u32>, words: Vec<u32>) -> Self {
        assert!(starts.is_sorted() && starts.last() == Some(&columns.len()) && words.len() == columns.len());
        assert!(columns.iter().max().is_none_or(|&column| (column as usize) < width));
        Self { width, starts, columns, words }
    }

    pub fn rows(&self, rows: Range<usize>) -> Rows<'_> {
        Rows { width: self.width, starts: &self.starts[rows.start..=rows.end], all: self }
    }
}

/// The rows of one chunk.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    /// The matrix's columns.
    pub width: usize,
    starts: &'a [usize],
    all: &'a Extract,
}

impl<'a> Rows<'a> {
    pub fn count(self) -> usize {
        self.starts.len() - 1
    }

    pub fn value_count(self) -> usize {
        self.starts[self.count()] - self.starts[0]
    }

    /// A row's columns, ascending.
    #[inline]
    pub fn columns(self, row: usize) -> &'a [u32] {
        &self.all.columns[self.starts[row]..self.starts[row + 1]]
    }

    #[inline]
    pub fn words(self, row: usize) -> &'a [u32] {
        &self.all.words[self.starts[row]..self.starts[row + 1]]
    }
}

/// The indices of `lengths`, longest first and otherwise ascending.
pub fn longest_first(lengths: &[usize]) -> Vec<u16> {
    assert!(lengths.len() <= 1 << u16::BITS);
    let longest = lengths.iter().max().map_or(0, |&longest| longest);
    let mut order = vec![0; lengths.len()];
    let mut next = vec![0u32; longest + 1];
    lengths.iter().for_each(|&length| next[length] += 1);
    let mut before = 0;
    for count in next.iter_mut().rev() {
        before += std::mem::replace(count, before);
    }
    for (index, &length) in lengths.iter().enumerate() {
        order[next[length] as usize] = index as u16;
        next[length] += 1;
    }
    order
}
