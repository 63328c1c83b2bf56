//! The product with a single column, where vectors run over the sparse operand instead of along the dense one.
//!
//! Short rows are sorted by length and take a lane each. A long row takes all the lanes, which are added up at its end.
//! The operand is gathered with plain loads, which beat the gather instructions.

use super::source::{PADDING, Source, Values, refill, sort_by_length};
use tilerun_sdk::{
    Float,
    simd::{Kernel, MAX_LANES, Simd},
};

/// The most rows in a chunk: sorting more would scatter the accesses to both vectors.
pub const MAX_CHUNK: usize = 2048;
/// A row is long from this length on. That bounds the padding of a chunk's short rows.
const LONG: usize = 128;
/// How many neighbouring values of a block share a column number.
pub const RUN: usize = 4;
/// The row number of a lane that has none.
const NO_ROW: u16 = u16::MAX;

/// How an operand is laid out.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Layout {
    /// The lanes of the token that will multiply it.
    pub lanes: usize,
    /// Whether every row counts as long, and has a column number for each [`RUN`] values only.
    pub runs: bool,
}

impl Layout {
    /// The most words that a matrix with this many rows, values and chunks is encoded in.
    pub fn max_words(self, rows: usize, values: usize, chunks: usize) -> usize {
        let long_rows = if self.runs { rows } else { values / LONG };
        values + self.lanes * (2 * long_rows + values.min(LONG * chunks))
    }
}

/// Where one chunk starts.
#[derive(Clone, Copy)]
struct Start {
    row: usize,
    long: usize,
    short: usize,
    word: usize,
}

/// An encoded operand. In each chunk the long rows come first, then the groups of short ones.
///
/// The kernel indexes without checks, relying on this: the steps add up to the words, `columns` has a number for each
/// word or run and eight spare bytes, and those numbers, plus the rest of a run, are below `width`.
#[derive(Default)]
pub struct Sliced {
    layout: Layout,
    width: usize,
    /// For each chunk, and the end.
    starts: Vec<Start>,
    /// For each long row, its number in the chunk and its pairs of steps.
    long: Vec<[u32; 2]>,
    /// For each group of short rows, its steps and then the number of each lane's row.
    short: Vec<u16>,
    /// Little-endian, of two bytes if those can hold any column, else of four.
    columns: Vec<u8>,
    words: Vec<u32>,
    /// For each row, where its next word goes and how far apart its words are.
    cursors: Vec<(usize, usize)>,
}

impl Sliced {
    pub fn words(&self) -> &[u32] {
        &self.words
    }

    fn is_wide(&self) -> bool {
        self.width > 1 << 16
    }

    /// Replaces the content. `cuts` are the first row of each chunk and the end of the last.
    pub fn encode(&mut self, source: Source, values: Values, layout: Layout, cuts: &[usize]) {
        assert!(!layout.runs || source.pattern.block().is_multiple_of(RUN));
        (self.layout, self.width) = (layout, source.shape()[1]);
        let count = self.form_groups(source.row_lengths(), cuts);
        let (wide, run) = (self.is_wide(), if layout.runs { RUN } else { 1 });
        refill(&mut self.columns, count / run * if wide { 4 } else { 2 } + size_of::<u64>(), 0);
        refill(&mut self.words, count, PADDING);
        let (width, cursors) = (self.width, &mut self.cursors[..]);
        let (columns, words) = (&mut self.columns[..], &mut self.words[..]);
        source.for_each::<1>(
            #[inline(always)]
            move |row, column, place| {
                let (word, step) = cursors[row];
                (cursors[row].0, words[word]) = (word + step, values.word(place));
                let (number, first) = if layout.runs { (word / RUN, column - column % RUN) } else { (word, column) };
                assert!(first + run <= width);
                if wide {
                    columns.as_chunks_mut().0[number] = (first as u32).to_le_bytes();
                } else {
                    columns.as_chunks_mut().0[number] = (first as u16).to_le_bytes();
                }
            },
        );
    }

    /// Lists each chunk's long rows and groups, and sets the cursors. Returns the number of words.
    fn form_groups(&mut self, mut lengths: Vec<u32>, cuts: &[usize]) -> usize {
        let Layout { lanes, runs } = self.layout;
        let (mut word, mut order, mut tally) = (0, Vec::new(), Vec::new());
        refill(&mut self.cursors, lengths.len(), (0, 1));
        self.starts.clear();
        self.long.clear();
        self.short.clear();
        for (&row, &end) in cuts.iter().zip(cuts.iter().skip(1).chain(cuts.last())) {
            assert!(end - row <= MAX_CHUNK);
            self.starts.push(Start { row, long: self.long.len(), short: self.short.len(), word });
            let (lengths, cursors) = (&mut lengths[row..end], &mut self.cursors[row..end]);
            let longs_before = self.long.len();
            for (row, length) in lengths.iter_mut().enumerate().filter(|(_, length)| runs || **length >= LONG as u32) {
                let pairs = length.div_ceil(2 * lanes as u32);
                self.long.push([row as u32, pairs]);
                (cursors[row].0, *length) = (word, LONG as u32);
                word += pairs as usize * 2 * lanes;
            }
            sort_by_length(lengths, &mut order, &mut tally);
            for members in order[self.long.len() - longs_before..].chunks(lanes) {
                let steps = lengths[members[0] as usize] as usize;
                self.short.push(steps as u16);
                self.short.extend((0..lanes).map(|lane| members.get(lane).map_or(NO_ROW, |&row| row)));
                members.iter().enumerate().for_each(|(lane, &row)| cursors[row as usize] = (word + lane, lanes));
                word += steps * lanes;
            }
        }
        word
    }
}

/// Sets `y` to one chunk of `w` times `x`.
pub struct Multiply<'a, T> {
    pub w: &'a Sliced,
    /// A value for each of `w`'s words.
    pub values: &'a [f32],
    pub chunk: usize,
    pub x: &'a [T],
    pub y: &'a mut [T],
}

impl<T: Float> Kernel for Multiply<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        match (self.w.is_wide(), self.w.layout.runs) {
            (false, false) => self.sum::<S, 16, 1>(simd),
            (true, false) => self.sum::<S, 32, 1>(simd),
            (false, true) => self.sum::<S, 16, RUN>(simd),
            (true, true) => self.sum::<S, 32, RUN>(simd),
        }
    }
}

impl<T: Float> Multiply<'_, T> {
    #[inline(always)]
    fn sum<S: Simd, const BITS: usize, const RUN: usize>(self, simd: S) {
        let Self { w, values, chunk, x, y } = self;
        let (start, end) = (w.starts[chunk], w.starts[chunk + 1]);
        assert!(w.layout.lanes == S::LANES && x.len() == w.width && y.len() == end.row - start.row);
        let mut steps = Steps::<T, BITS, RUN> {
            columns: w.columns[start.word / RUN * BITS / 8..].as_ptr(),
            values: values[start.word..end.word].as_ptr(),
            x: x.as_ptr(),
        };
        let mut lanes = [T::default(); MAX_LANES];
        for &[row, pairs] in &w.long[start.long..end.long] {
            let (mut even, mut odd) = (simd.zero(), simd.zero());
            for _ in 0..pairs {
                // SAFETY: `Sliced` has the steps that it lists, and its columns are within `x`, whose size was checked.
                (even, odd) = unsafe { (steps.add_next(simd, even), steps.add_next(simd, odd)) };
            }
            simd.store(&mut lanes, simd.splat(simd.sum(simd.add(even, odd))));
            y[row as usize] = lanes[0];
        }
        for header in w.short[start.short..end.short].chunks_exact(1 + S::LANES) {
            let mut totals = simd.zero();
            for _ in 0..header[0] {
                // SAFETY: as above.
                totals = unsafe { steps.add_next(simd, totals) };
            }
            simd.store(&mut lanes, totals);
            for lane in 0..S::LANES {
                if let Some(element) = y.get_mut(header[1 + lane] as usize) {
                    *element = lanes[lane];
                }
            }
        }
    }
}

/// Walks the words a vector at a time. Column numbers have `BITS` bits and serve `RUN` words each.
struct Steps<T, const BITS: usize, const RUN: usize> {
    columns: *const u8,
    values: *const f32,
    x: *const T,
}

impl<T: Float, const BITS: usize, const RUN: usize> Steps<T, BITS, RUN> {
    /// # Safety
    /// There must be another step, whose columns are within `x`.
    #[inline(always)]
    unsafe fn add_next<S: Simd>(&mut self, simd: S, totals: S::Vector) -> S::Vector {
        let mut gathered = [T::default(); MAX_LANES];
        // SAFETY: the caller's promise; the spare bytes let the last numbers be read eight bytes at a time too.
        let values = unsafe {
            for number in 0..S::LANES / RUN {
                let packed = u64::from_le(self.columns.cast::<u64>().add(number * BITS / 64).read_unaligned());
                let column = (packed >> (number * BITS % 64)) as usize & (usize::MAX >> (usize::BITS as usize - BITS));
                self.x.add(column).copy_to_nonoverlapping(gathered.as_mut_ptr().add(number * RUN), RUN);
            }
            let values = simd.read(self.values);
            (self.columns, self.values) = (self.columns.add(S::LANES / RUN * BITS / 8), self.values.add(S::LANES));
            values
        };
        // Padding must not pick up a NaN or an infinity. Only its bits turn into 1.0 here.
        let is_padding = simd.eq(simd.xor(values, simd.splat_bits(PADDING ^ 1f32.to_bits())), simd.splat(1.0));
        simd.fma(values, simd.select(is_padding, simd.zero(), simd.load(&gathered)), totals)
    }
}
