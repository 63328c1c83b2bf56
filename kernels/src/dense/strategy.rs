//! The three kernels for a product: which suits it, and how a planner may cut it.

use super::{dots, panels, product::DenseProduct, register_block, streams};
use std::fmt;
use tilerun_model::{DType, Float, Target};
use tilerun_simd::{Kernel, Registers, Simd, dispatch};

/// A kernel for a [`DenseProduct`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Strategy {
    /// The general kernel, which takes any operands.
    Panels,
    /// For at most [`DOT_COLUMNS`](Self::DOT_COLUMNS) columns. The left operand's rows must be contiguous, and the
    /// right one must not be packed.
    Dots,
    /// For very few rows. The right operand must be plain, with contiguous rows.
    Streams,
}

impl Strategy {
    /// The most columns that [`Dots`](Self::Dots) takes.
    pub const DOT_COLUMNS: usize = dots::COLUMNS;

    /// Whether it is quicker than [`Panels`](Self::Panels) on `[rows, depth, columns]`, given operands that it takes.
    pub fn beats_panels(self, target: &Target, [rows, depth, columns]: [usize; 3]) -> bool {
        let lanes = Registers::of(target.simd).lanes;
        match self {
            Self::Panels => false,
            Self::Dots => columns <= dots::COLUMNS && depth >= lanes,
            Self::Streams => rows <= streams::MOST_ROWS && columns >= 8 * lanes,
        }
    }

    /// The multiples of rows and of columns at which a product of `[rows, depth, columns]` is best cut.
    pub fn grains(self, target: &Target, [rows, _, columns]: [usize; 3]) -> [usize; 2] {
        let lanes = Registers::of(target.simd).lanes;
        match self {
            Self::Panels => [register_block::ROWS, lanes],
            Self::Dots => [dots::ROWS, columns],
            Self::Streams => [rows, lanes],
        }
    }

    /// The most rows and columns of such a product to compute in one call, so that the work stays in the caches.
    pub fn largest(self, target: &Target, dtype: DType, [rows, depth, columns]: [usize; 3]) -> [usize; 2] {
        match self {
            Self::Panels => {
                let columns = panels::most_columns(target, depth);
                // Sums that end as halves wait in scratch memory.
                let waiting = target.l3_bytes / 16 / (columns * size_of::<f32>());
                [if dtype == DType::Float { rows } else { waiting }, columns]
            }
            Self::Dots => [rows, columns],
            Self::Streams => [rows, streams::most_columns(target, rows)],
        }
    }

    /// The floats of scratch memory that [`multiply`](Self::multiply) needs for `[rows, depth, columns]`.
    pub fn scratch_len(self, target: &Target, dtype: DType, sizes: [usize; 3]) -> usize {
        match self {
            Self::Panels => {
                panels::scratch_lens(target, register_block::panel_width_for(target), dtype, sizes).iter().sum()
            }
            Self::Dots => dots::scratch_len(sizes),
            Self::Streams => streams::scratch_len(sizes),
        }
    }

    /// Computes the product with the target's instruction set.
    ///
    /// # Panics
    /// If the shapes disagree, the scratch memory is too short, or this strategy does not take such operands.
    pub fn multiply<T: Float>(self, target: &Target, product: DenseProduct<T>, scratch: &mut [f32]) {
        dispatch(target.simd, Multiply { strategy: self, target, product, scratch });
    }
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Panels => "packed panels",
            Self::Dots => "dot products",
            Self::Streams => "streamed rows",
        })
    }
}

pub(super) struct Multiply<'a, 'b, T> {
    pub strategy: Strategy,
    pub target: &'a Target,
    pub product: DenseProduct<'b, T>,
    pub scratch: &'a mut [f32],
}

impl<T: Float> Kernel for Multiply<'_, '_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { strategy, target, product, scratch } = self;
        match strategy {
            Strategy::Panels => panels::multiply(simd, target, product, scratch),
            Strategy::Dots => dots::multiply(simd, product, scratch),
            Strategy::Streams => streams::multiply(simd, product, scratch),
        }
    }
}
