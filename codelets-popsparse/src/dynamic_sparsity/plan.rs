//! How a problem is cut over the tiles, and how large its buckets are.

use super::{
    Params,
    meta::{Form, ROW_WORDS},
    vertices::element_wise::Family,
};
use crate::problem::block_capacity;
use std::ops::Range;
use tilerun_sdk::Target;

/// The axis of the sparse matrix's rows.
pub(crate) const X: usize = 0;
/// The axis of its columns.
pub(crate) const Y: usize = 1;
/// The axis of the batch.
pub(crate) const Z: usize = 2;

/// A tile's place along [`X`], [`Y`] and [`Z`].
pub(crate) type Place = [usize; 3];

/// The sizes that every bucket of a plan has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct BucketSize {
    /// The non-zeros or blocks that it can hold.
    pub blocks: usize,
    /// Its 16-bit words of meta-information.
    pub meta_info_words: usize,
    /// The same for the input gradient; zero unless that has its own.
    pub grad_input_meta_info_words: usize,
}

/// How the weight gradient brings operands and buckets together.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct GradientMethod {
    /// The buckets travel and the dense operands stay, rather than the reverse.
    pub buckets_travel: bool,
    pub amp: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Plan {
    pub params: Params,
    /// The parts of each axis.
    pub parts: [usize; 3],
    /// The elements in a part of each axis. The last part may be shorter.
    pub part: [usize; 3],
    pub bucket: BucketSize,
    pub gradient: GradientMethod,
    pub form: Form,
}

impl Plan {
    /// The elements that each axis is cut in multiples of.
    pub fn grains(params: &Params) -> [usize; 3] {
        let block = params.block;
        [block, block, if block == 1 { Target::vector_width(params.dtype) } else { 1 }]
    }

    /// How many grains each axis has, counting an empty axis as one.
    pub fn grain_counts(params: &Params) -> [usize; 3] {
        let extents = extents(params);
        let grains = Self::grains(params);
        [X, Y, Z].map(|axis| extents[axis].div_ceil(grains[axis]).max(1))
    }

    pub fn new(params: &Params, target: &Target, parts: [usize; 3]) -> Self {
        let grains = Self::grains(params);
        let counts = Self::grain_counts(params);
        let [rows, columns, batch] = [X, Y, Z].map(|axis| counts[axis].div_ceil(parts[axis]));
        let part = [rows * grains[X], columns * grains[Y], batch * grains[Z]];
        let form = Form {
            element_wise: params.block == 1,
            gradient: params.is_layer(),
            entry_words: 1,
            workers: target.workers,
        };

        let oversized = |count: usize| (count as f64 * (1.0 + params.meta_info_oversize)).ceil() as u32 as usize;
        let blocks = oversized(block_capacity([rows, columns], params.max_density).div_ceil(parts[Z]).max(1));
        // Room for every row rather than for those of a random pattern, since banded and N:M patterns use them all.
        let rows = oversized(rows.div_ceil(parts[Z]) + usize::from(parts[Z] > 1)).min(blocks);
        let words = |form: Form, rows: usize| {
            (2 * form.header_words() + ROW_WORDS * rows + form.entry_words * blocks + 1).next_multiple_of(2)
        };
        let transposed = words(transposed(form), blocks.min(2 * columns));
        let bucket = BucketSize {
            blocks,
            meta_info_words: words(form, rows),
            grad_input_meta_info_words: if params.has_transposed_meta() { transposed } else { 0 },
        };
        Self { params: *params, parts, part, bucket, gradient: GradientMethod::default(), form }
    }

    /// Whether every id, index and count fits a word of meta-information.
    pub fn is_encodable(&self) -> bool {
        let [rows, columns] = self.part_grid();
        [self.partitions(), rows, columns, self.bucket.blocks].iter().all(|&count| count <= u16::MAX.into())
    }

    /// The form of the input gradient's own meta-information.
    pub fn transposed_form(&self) -> Form {
        transposed(self.form)
    }

    /// The element-wise vertex for a product whose outputs lie along `axis`.
    pub fn family(&self, axis: usize) -> Family {
        match (axis, self.params.has_transposed_meta()) {
            (X, _) => Family::Forward,
            (_, true) => Family::GradA,
            (_, false) => Family::Transposed,
        }
    }

    /// A partition's rows and columns, in blocks.
    pub fn part_grid(&self) -> [usize; 2] {
        [self.part[X] / self.params.block, self.part[Y] / self.params.block]
    }

    /// How many pieces the sparse matrix is cut into.
    pub fn partitions(&self) -> usize {
        self.parts[X] * self.parts[Y]
    }

    pub fn tiles(&self) -> usize {
        self.partitions() * self.parts[Z]
    }

    /// Every tile's place, in the order of the buckets.
    pub fn places(&self) -> impl Iterator<Item = Place> + use<> {
        let [_, ys, zs] = self.parts;
        (0..self.tiles()).map(move |bucket| [bucket / zs / ys, bucket / zs % ys, bucket % zs])
    }

    /// Tiles are numbered with x fastest, so that neighbours share their part of the dense operand.
    pub fn tile(&self, [x, y, z]: Place) -> usize {
        x + self.parts[X] * (z + self.parts[Z] * y)
    }

    /// The id of the sub-groups that a tile multiplies.
    pub fn id(&self, [x, y, _]: Place) -> usize {
        1 + x * self.parts[Y] + y
    }

    /// The elements of an axis that a tile has.
    pub fn range(&self, axis: usize, place: Place) -> Range<usize> {
        let end = |index: usize| (index * self.part[axis]).min(extents(&self.params)[axis]);
        end(place[axis])..end(place[axis] + 1)
    }

    /// Where each part of an axis starts, and where the last ends.
    pub fn cuts(&self, axis: usize) -> Vec<usize> {
        (0..=self.parts[axis]).map(|index| self.range(axis, [index; 3]).start).collect()
    }

    /// The values in a bucket.
    pub fn bucket_values(&self) -> usize {
        self.bucket.blocks * self.params.block.pow(2)
    }

    /// The bytes of a bucket's values and forward meta-information.
    pub fn bucket_bytes(&self) -> usize {
        2 * self.bucket.meta_info_words + self.bucket_values() * self.params.dtype.size()
    }
}

fn extents(params: &Params) -> [usize; 3] {
    let [rows, columns] = params.stored_shape();
    [rows, columns, params.batch]
}

fn transposed(form: Form) -> Form {
    Form { gradient: false, entry_words: 2, ..form }
}
