//! A sparse operand in the form that a kernel reads, and the products with it.

use super::{
    banded::{self, Banding},
    direct, double,
    lines::CACHE_LINE,
    masked,
    operands::{Destination, Factor},
    sliced::{self, Slicing},
    source::{PADDING, Rows, Source, Values, word_of},
};
use std::{ops::Range, sync::OnceLock};
use tilerun_model::Float;
use tilerun_simd::{Kernel, MAX_LANES, Simd, finish_streams};

/// A chunk's words start on a multiple of this many, so that no load of a vector of them splits a cache line.
const WORDS_PER_LINE: usize = CACHE_LINE / size_of::<u32>();

/// A kernel and its parameters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(super) enum Method {
    Banded(Banding),
    #[default]
    Direct,
    Sliced(Slicing),
    Masked,
}

/// All that packing depends on, besides the matrix. Its `Debug` text tells any two apart.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Form {
    pub(super) method: Method,
    /// The first row of each chunk, and the end of the last.
    pub(super) cuts: Vec<usize>,
}

impl Form {
    /// The most words that a matrix of this shape with up to `values` values is packed in.
    ///
    /// # Panics
    /// If the form was planned without [`computed_values`](super::Problem::computed_values).
    pub fn max_words(&self, [rows, columns]: [usize; 2], values: usize) -> usize {
        let chunks = self.cuts.len() - 1;
        let words = match self.method {
            Method::Banded(banding) => banding.max_words(columns, values, chunks),
            Method::Direct => values,
            Method::Masked => values + chunks * MAX_LANES,
            Method::Sliced(slicing) => slicing.max_words(rows, values, chunks),
        };
        words + chunks * WORDS_PER_LINE
    }
}

pub(super) enum Index {
    Banded(banded::Index),
    Direct(direct::Index),
    Sliced(sliced::Index),
    Masked(masked::Index),
}

pub(super) struct Chunk {
    pub index: Index,
    /// Its values if they are doubles. It then has no words.
    pub doubles: Vec<f64>,
    /// The words, after a few that align them.
    storage: Vec<u32>,
    skipped: usize,
    /// Where its words start among those of all chunks.
    first_word: usize,
}

impl Chunk {
    fn new(rows: Rows, method: Method) -> Self {
        let (index, words) = match method {
            Method::Banded(banding) => {
                let (index, words) = banded::pack(rows, banding, PADDING);
                (Index::Banded(index), words)
            }
            Method::Direct => {
                let (index, words) = direct::pack(rows);
                (Index::Direct(index), words)
            }
            Method::Masked => {
                let (index, words) = masked::pack(rows);
                (Index::Masked(index), words)
            }
            Method::Sliced(slicing) => {
                let (index, words) = sliced::pack(rows, slicing);
                let mut storage: Vec<u32> = Vec::with_capacity(words.len() + WORDS_PER_LINE);
                let skipped = storage.as_ptr().align_offset(CACHE_LINE) % WORDS_PER_LINE;
                storage.resize(skipped, PADDING);
                storage.extend(words);
                return Self { index: Index::Sliced(index), doubles: Vec::new(), storage, skipped, first_word: 0 };
            }
        };
        Self { index, doubles: Vec::new(), storage: words, skipped: 0, first_word: 0 }
    }

    /// Trades its words for the values whose places they are, if those are doubles.
    fn with_doubles(self, values: Values) -> Self {
        let Values::Double(values) = values else { return self };
        let doubles = self.words().iter().map(|&place| double::value_at(values, place)).collect();
        Self { doubles, storage: Vec::new(), skipped: 0, ..self }
    }

    #[inline]
    pub fn words(&self) -> &[u32] {
        &self.storage[self.skipped..]
    }

    /// Its part of `arranged`, or else its own words.
    #[inline]
    fn values<'a>(&'a self, arranged: Option<&'a [f32]>) -> &'a [f32] {
        arranged.map_or(bytemuck::cast_slice(self.words()), |all| &all[self.first_word..][..self.words().len()])
    }
}

/// A packed sparse operand.
#[derive(Default)]
pub struct Packed {
    pub(super) form: Form,
    pub(super) columns: usize,
    pub(super) chunks: Vec<Chunk>,
}

impl Packed {
    /// Packs a matrix of the shape and block that `form` was planned for. `in_parallel(count, work)` must call `work`
    /// with each number below `count`, on any threads.
    pub fn new(
        form: &Form,
        source: Source,
        values: Values,
        in_parallel: impl FnOnce(usize, &(dyn Fn(usize) + Sync)),
    ) -> Self {
        /// Searching a row of the pattern is worth it for about this many of its blocks.
        const BLOCKS_PER_SEARCH: usize = 16;
        let cuts = &form.cuts;
        let [rows, columns] = source.shape();
        assert!(cuts.first() == Some(&0) && cuts.last() == Some(&rows), "the form is for another shape");
        let chunks = cuts.len() - 1;
        let searches = source.pattern.block_count() / source.pattern.grid()[0].max(1) / BLOCKS_PER_SEARCH;
        let parts = if source.transposed { chunks.min(searches.max(1)) } else { chunks };

        let packed: Vec<OnceLock<Chunk>> = (0..chunks).map(|_| OnceLock::new()).collect();
        in_parallel(parts, &|part| {
            let first = chunks * part / parts;
            let end = chunks * (part + 1) / parts;
            let extract = source.extract(values, cuts[first]..cuts[end]);
            for chunk in first..end {
                let rows = extract.rows(cuts[chunk] - cuts[first]..cuts[chunk + 1] - cuts[first]);
                packed[chunk].get_or_init(|| Chunk::new(rows, form.method).with_doubles(values));
            }
        });
        let mut next_word = 0;
        let number = |chunk: OnceLock<Chunk>| {
            let chunk = Chunk { first_word: next_word, ..chunk.into_inner().expect("every part has been packed") };
            next_word += chunk.words().len().next_multiple_of(WORDS_PER_LINE);
            chunk
        };
        Self { form: form.clone(), columns, chunks: packed.into_iter().map(number).collect() }
    }

    /// For an operand that was packed as [`Values::Places`]: sets `to` to the kernel's values from number `first` on,
    /// given all `values` in the pattern's order.
    pub fn arrange<T: Float>(&self, values: &[T], first: usize, to: &mut [f32]) {
        let before = self.chunks.partition_point(|chunk| chunk.first_word + chunk.words().len() <= first);
        let end = first + to.len();
        for chunk in self.chunks[before..].iter().take_while(|chunk| chunk.first_word < end) {
            let start = chunk.first_word.max(first);
            for (to, &place) in to[start - first..].iter_mut().zip(&chunk.words()[start - chunk.first_word..]) {
                *to = f32::from_bits(if place == PADDING { PADDING } else { word_of(values[place as usize]) });
            }
        }
    }

    /// The floats of scratch memory that a product of these chunks needs.
    pub fn scratch_len(&self, chunks: Range<usize>) -> usize {
        match self.form.method {
            Method::Banded(banding) => banding.scratch_len(self.rows_of(&chunks), chunks.len()),
            Method::Direct => direct::SCRATCH_LEN,
            Method::Sliced(_) => sliced::SCRATCH_LEN,
            Method::Masked => masked::SCRATCH_LEN,
        }
    }

    #[inline]
    pub(super) fn rows_of(&self, chunks: &Range<usize>) -> usize {
        self.form.cuts[chunks.end] - self.form.cuts[chunks.start]
    }

    /// Each of these chunks, and its first row among theirs.
    #[inline(always)]
    fn with_tops(&self, chunks: Range<usize>) -> impl Iterator<Item = (&Chunk, usize)> {
        let cuts = &self.form.cuts[chunks.start..];
        self.chunks[chunks].iter().zip(cuts.iter().map(move |top| top - cuts[0]))
    }
}

/// Computes one tile of a plan that is not [narrow](super::Plan::narrow_pitch).
pub struct Multiply<'a, T> {
    /// The sparse operand.
    pub w: &'a Packed,
    /// Its values from [`Packed::arrange`], if it was packed without them.
    pub arranged: Option<&'a [f32]>,
    /// The tile's chunks.
    pub chunks: Range<usize>,
    /// The whole dense operand.
    pub x: Factor<'a, T>,
    /// The tile's first column.
    pub left: usize,
    /// The plan's [`prefetch`](super::Plan::prefetch).
    pub prefetch: bool,
    /// The tile's part of the result.
    pub y: Destination<'a, T>,
    /// At least [`Packed::scratch_len`] floats, best aligned to a cache line.
    pub scratch: &'a mut [f32],
}

impl<T: Float> Kernel for Multiply<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { w, arranged, chunks, x, left, prefetch, mut y, scratch } = self;
        assert!(x.shape()[0] == w.columns && y.shape()[0] == w.rows_of(&chunks));
        if let Method::Banded(banding) = w.form.method {
            let chunks = w.chunks[chunks].iter().map(|chunk| match &chunk.index {
                Index::Banded(index) => (index, chunk.values(arranged)),
                _ => unreachable!("all chunks have one method"),
            });
            // SAFETY: the chunks were packed by this method, and the rows of `x` were just checked.
            unsafe { banded::multiply(simd, banding, chunks, (x, left), &mut y, scratch) };
        } else {
            for (chunk, top) in w.with_tops(chunks) {
                let Index::Direct(index) = &chunk.index else { panic!("the operand is packed for a narrow product") };
                // SAFETY: the rows of `x` were just checked.
                unsafe { direct::multiply(simd, (index, chunk.values(arranged)), x, prefetch, (&mut y, top), scratch) };
            }
        }
        finish_streams();
    }
}

/// Computes one tile of a [narrow](super::Plan::narrow_pitch) plan.
pub struct MultiplyNarrow<'a, T> {
    /// The sparse operand.
    pub w: &'a Packed,
    /// Its values from [`Packed::arrange`], if it was packed without them.
    pub arranged: Option<&'a [f32]>,
    /// The tile's chunks.
    pub chunks: Range<usize>,
    /// The whole dense operand, row-major.
    pub x: &'a [f32],
    /// The length of its rows, padding included.
    pub pitch: usize,
    /// The tile's part of the result.
    pub y: Destination<'a, T>,
    /// At least [`Packed::scratch_len`] floats, best aligned to a cache line.
    pub scratch: &'a mut [f32],
}

impl<T: Float> Kernel for MultiplyNarrow<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { w, arranged, chunks, x, pitch, mut y, scratch } = self;
        assert!(Some(x.len()) == w.columns.checked_mul(pitch) && y.shape()[0] == w.rows_of(&chunks));
        for (chunk, top) in w.with_tops(chunks) {
            if let (Index::Masked(index), 1) = (&chunk.index, pitch) {
                masked::multiply(simd, (index, chunk.values(arranged)), x, (&mut y, top), scratch);
                continue;
            }
            let (Method::Sliced(slicing), Index::Sliced(index)) = (w.form.method, &chunk.index) else {
                panic!("the operand is not packed for a narrow product");
            };
            // SAFETY: the chunk was packed by this method, and the rows of `x` were just checked.
            unsafe {
                sliced::multiply(simd, slicing, (index, chunk.values(arranged)), (x, pitch), (&mut y, top), scratch)
            };
        }
    }
}
