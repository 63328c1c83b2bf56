//! The sparse operand as the encoders see it.

use tilerun_sdk::{PatternRef, f16};

/// What an encoder stores for a padding entry: -0.0, whose product with zero changes no sum. No real value has these
/// bits: see [`word_of`].
pub const PADDING: u32 = (-0.0f32).to_bits();

/// The bits of a value, with -0.0 made 0.0.
#[inline(always)]
pub fn word_of(value: f32) -> u32 {
    (value + 0.0).to_bits()
}

/// What an encoder stores for each value.
#[derive(Clone, Copy)]
pub enum Values<'a> {
    /// The bits of these.
    Float(&'a [f32]),
    /// The bits of these, as `f32`.
    Half(&'a [f16]),
    /// The value's place in the pattern's order, for values that exist only during a run.
    Places,
}

impl Values<'_> {
    #[inline(always)]
    pub fn word(self, place: usize) -> u32 {
        match self {
            Self::Float(values) => word_of(values[place]),
            Self::Half(values) => word_of(values[place].to_f32()),
            Self::Places => place as u32,
        }
    }
}

/// A pattern or its transpose: the `W` of `Y = W·X`.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub pattern: PatternRef<'a>,
    pub transposed: bool,
}

impl Source<'_> {
    pub fn shape(self) -> [usize; 2] {
        let [rows, columns] = self.pattern.shape();
        if self.transposed { [columns, rows] } else { [rows, columns] }
    }

    /// How far apart the places of a block's values are, going down one of its columns.
    pub fn row_step(self) -> usize {
        if self.transposed { 1 } else { self.pattern.block() }
    }

    /// How many values each row has.
    pub fn row_lengths(self) -> Vec<u32> {
        let (pattern, block) = (self.pattern, self.pattern.block());
        let mut blocks = vec![0; self.shape()[0] / block];
        if self.transposed {
            pattern.columns().iter().for_each(|&column| blocks[column as usize] += 1);
        } else {
            blocks.iter_mut().enumerate().for_each(|(row, count)| *count = pattern.row_range(row).len());
        }
        blocks.into_iter().flat_map(|count| std::iter::repeat_n((count * block) as u32, block)).collect()
    }

    /// Calls `visit(line, column, place)` for each stored column of each line, which is `HEIGHT` rows of one block row.
    /// A line's columns come in ascending order, and `place` is that of the top value.
    #[inline(always)]
    pub fn for_each<const HEIGHT: usize>(self, mut visit: impl FnMut(usize, usize, usize)) {
        let (pattern, block) = (self.pattern, self.pattern.block());
        let lines = block / HEIGHT;
        let (row_step, column_step) = if self.transposed { (1, block) } else { (block, 1) };
        for major in 0..pattern.grid()[0] {
            let blocks = pattern.row_range(major).zip(pattern.row(major));
            match (block, self.transposed) {
                (1, false) => {
                    for (place, &minor) in blocks {
                        visit(major, minor as usize, place);
                    }
                }
                (1, true) => {
                    for (place, &minor) in blocks {
                        visit(minor as usize, major, place);
                    }
                }
                _ => {
                    for (number, &minor) in blocks {
                        let (row, column) =
                            if self.transposed { (minor as usize, major) } else { (major, minor as usize) };
                        for line in 0..lines {
                            let first = number * block * block + line * HEIGHT * row_step;
                            for inner in 0..block {
                                visit(row * lines + line, column * block + inner, first + inner * column_step);
                            }
                        }
                    }
                }
            }
        }
    }
}

/// Empties `list` and fills it with `len` copies of `value`, keeping its allocation.
pub fn refill<T: Clone>(list: &mut Vec<T>, len: usize, value: T) {
    list.clear();
    list.reserve_exact(len);
    list.resize(len, value);
}

/// Lists the indices of `lengths` in `order`, longest first and otherwise ascending. Returns how many are not empty.
pub fn sort_by_length(lengths: &[u32], order: &mut Vec<u16>, tally: &mut Vec<u32>) -> usize {
    refill(tally, lengths.iter().max().map_or(1, |&longest| longest as usize + 1), 0);
    lengths.iter().for_each(|&length| tally[length as usize] += 1);
    let mut before = 0;
    for count in tally.iter_mut().rev() {
        before += std::mem::replace(count, before);
    }
    let filled = tally[0] as usize;
    refill(order, lengths.len(), 0);
    for (index, &length) in lengths.iter().enumerate() {
        order[tally[length as usize] as usize] = index as u16;
        tally[length as usize] += 1;
    }
    filled
}
