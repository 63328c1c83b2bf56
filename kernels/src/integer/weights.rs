//! Weights as the integer kernels read them.
//!
//! A weight less its zero point can need nine bits, and some CPUs saturate on two large neighbours. So each quad is split
//! into *parts* that the CPU multiplies exactly, which for nearly every quad is just one. A dense chunk keeps its
//! further parts as a sparse matrix, and a sparse chunk all of them.

use super::dense::{self, QUAD};
use crate::{
    dense::panel_width,
    sparse::{
        banded::{self, Banding, Group},
        source::Extract,
    },
};
use std::{ops::Range, sync::OnceLock};
use tilerun_model::Target;
use tilerun_simd::{Registers, products::ByteDots};

/// A quad of a sparse chunk takes about as long as this many of a dense one, since it shares no load of the panel.
const SPARSE_COST: f64 = 1.7;

/// Whether weights are multiplied with their zeros.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "without comments, the variants are a plain list in an op's schema")]
pub enum Storage {
    #[default]
    Auto,
    Dense,
    Sparse,
}

/// All that packing depends on, besides the weights. Its `Debug` text tells any two apart.
#[derive(Debug, Clone, Copy)]
pub struct Layout {
    pub(super) dots: ByteDots,
    storage: Storage,
    /// The channels, and the taps of a convolution's kernel.
    pub(super) depth: [usize; 2],
    pub(super) banding: Banding,
}

impl Layout {
    /// The features of a chunk. Their sums for one panel stay in the level 1 cache.
    pub const CHUNK: usize = 64;

    /// For sums over so many channels and taps, of which there is at least one each.
    pub fn new(target: &Target, storage: Storage, depth @ [channels, taps]: [usize; 2]) -> Self {
        let dots = ByteDots::new(target.simd, target.dot_instructions);
        let quads = channels.div_ceil(QUAD) * taps;
        let registers = Registers::of(dots.isa());
        let strip = panel_width(registers.lanes, registers.count);
        let longest = (target.l1_bytes / (strip * QUAD)).clamp(2, Banding::max_band(strip));
        let band = quads.div_ceil(quads.div_ceil(longest)).max(2);
        Self { dots, storage, depth, banding: Banding { group: Group::Four, strip, band } }
    }

    /// The rows of a panel.
    pub fn quads(&self) -> usize {
        self.depth[0].div_ceil(QUAD) * self.depth[1]
    }

    /// The most tokens or positions of a tile, whose panels take half of the level 2 cache.
    pub fn most_columns(&self, target: &Target) -> usize {
        (target.l2_bytes / 2 / (self.quads() * QUAD * self.banding.strip)).max(1) * self.banding.strip
    }
}

/// Packed weights. The default has none.
#[derive(Default)]
pub struct Weights {
    pub(super) layout: Option<Layout>,
    pub(super) chunks: Vec<Chunk>,
}

pub(super) struct Chunk {
    /// The first part of each quad, in [slivers](dense::slivers); or nothing.
    pub dense: Vec<u32>,
    /// The other parts.
    pub sparse: Option<(banded::Index, Vec<u32>)>,
    /// The sum of each feature's weights, which the inputs' zero point multiplies.
    pub totals: Vec<i32>,
    /// The quads of zeros that are left out.
    skipped: usize,
}

impl Weights {
    /// Packs `weight(feature, channel, tap)`, from which the zero point has been taken. `in_parallel(count, work)` must
    /// call `work` with each number below `count`, on any threads.
    pub fn new(
        layout: Layout,
        features: usize,
        weight: impl Fn(usize, usize, usize) -> i16 + Sync,
        in_parallel: impl FnOnce(usize, &(dyn Fn(usize) + Sync)),
    ) -> Self {
        let chunks: Vec<_> = (0..features.div_ceil(Layout::CHUNK)).map(|_| OnceLock::new()).collect();
        in_parallel(chunks.len(), &|number| {
            let own = number * Layout::CHUNK..features.min((number + 1) * Layout::CHUNK);
            chunks[number].get_or_init(|| Chunk::new(layout, read_quads(layout, own, &weight)));
        });
        let packed = |chunk: OnceLock<Chunk>| chunk.into_inner().expect("every chunk has been packed");
        Self { layout: Some(layout), chunks: chunks.into_iter().map(packed).collect() }
    }

    /// Whether it is the default.
    pub fn is_empty(&self) -> bool {
        self.layout.is_none()
    }

    /// The share of the quads that are multiplied.
    pub fn density(&self) -> f64 {
        let features: usize = self.chunks.iter().map(|chunk| chunk.totals.len()).sum();
        let quads = features * self.layout.map_or(0, |layout| layout.quads());
        let skipped: usize = self.chunks.iter().map(|chunk| chunk.skipped).sum();
        1.0 - skipped as f64 / quads.max(1) as f64
    }
}

type Quad = [i16; QUAD];

/// For each feature, a quad for each four channels and each tap.
fn read_quads(layout: Layout, features: Range<usize>, weight: impl Fn(usize, usize, usize) -> i16) -> Vec<Quad> {
    let [channels, taps] = layout.depth;
    let depth = layout.quads();
    let mut quads = vec![Quad::default(); features.len() * depth];
    for first in (0..channels).step_by(QUAD) {
        for (row, feature) in quads.chunks_exact_mut(depth).zip(features.clone()) {
            for (tap, quad) in row[first / QUAD * taps..][..taps].iter_mut().enumerate() {
                *quad =
                    std::array::from_fn(|at| if first + at < channels { weight(feature, first + at, tap) } else { 0 });
            }
        }
    }
    quads
}

/// Takes as much from a quad as one multiplication allows, as four signed bytes.
fn take_part(quad: &mut Quad, pair_limit: i16) -> u32 {
    let mut part = quad.map(|weight| weight.clamp(i8::MIN.into(), i8::MAX.into()));
    for [first, second] in part.as_chunks_mut().0 {
        *second = (*first + *second).clamp(-pair_limit, pair_limit) - *first;
    }
    *quad = std::array::from_fn(|at| quad[at] - part[at]);
    u32::from_le_bytes(part.map(|weight| weight as u8))
}

impl Chunk {
    fn new(layout: Layout, mut quads: Vec<Quad>) -> Self {
        let total =
            |row: &[Quad]| row.as_flattened().iter().fold(0, |sum: i32, &weight| sum.wrapping_add(weight.into()));
        let totals: Vec<i32> = quads.chunks_exact(layout.quads()).map(total).collect();
        let kept = quads.iter().filter(|&&quad| quad != Quad::default()).count();
        let is_dense = match layout.storage {
            Storage::Auto => kept as f64 * SPARSE_COST > quads.len() as f64,
            storage => storage == Storage::Dense,
        };

        let dense = if is_dense { take_first_parts(&mut quads, layout) } else { Vec::new() };
        let rest = take_all_parts(&mut quads, layout);
        let rest = rest.rows(0..totals.len());
        let sparse = (!is_dense || rest.value_count() > 0).then(|| banded::pack(rest, layout.banding, 0));
        Self { dense, sparse, totals, skipped: if is_dense { 0 } else { quads.len() - kept } }
    }
}

/// Takes one part from each quad, and lays those out in slivers.
fn take_first_parts(quads: &mut [Quad], layout: Layout) -> Vec<u32> {
    let depth = layout.quads();
    let pair_limit = layout.dots.pair_limit();
    let features = quads.len() / depth;
    let mut parts = vec![0; dense::padded_rows(features) * depth];
    for sliver in dense::slivers(features) {
        let words = &mut parts[sliver.start * depth..];
        let rows = &mut quads[sliver.start * depth..];
        for (row, quads) in rows.chunks_exact_mut(depth).take(sliver.len()).enumerate() {
            for (step, quad) in quads.iter_mut().enumerate() {
                words[step * sliver.len() + row] = take_part(quad, pair_limit);
            }
        }
    }
    parts
}

/// Takes what is left of the quads, as a sparse matrix that has an entry for each part.
fn take_all_parts(quads: &mut [Quad], layout: Layout) -> Extract {
    let depth = layout.quads();
    let pair_limit = layout.dots.pair_limit();
    let mut starts = vec![0];
    let mut columns = Vec::new();
    let mut words = Vec::new();
    for row in quads.chunks_exact_mut(depth) {
        for (column, quad) in (0..).zip(row) {
            while *quad != Quad::default() {
                columns.push(column);
                words.push(take_part(quad, pair_limit));
            }
        }
        starts.push(words.len());
    }
    Extract::checked(depth, starts, columns, words)
}
