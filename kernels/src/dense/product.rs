//! What the kernels multiply.

use super::patches::Patches;
use crate::{
    epilogue::Epilogue,
    matrix::{Matrix, MatrixMut},
};
use std::ops::Range;
use tilerun_model::Float;
use tilerun_simd::Simd;

/// `out = left · right`, finished by the epilogue. No dimension is empty.
pub struct DenseProduct<'a, T> {
    /// Rows × depth.
    pub left: Left<'a, T>,
    /// Depth × columns.
    pub right: Right<'a, T>,
    /// Its places are those of `out`.
    pub epilogue: Epilogue<'a, T>,
    /// Rows × columns. It may hold anything beforehand.
    pub out: MatrixMut<'a, T>,
}

/// The left operand of a [`DenseProduct`].
#[derive(Clone, Copy)]
pub enum Left<'a, T> {
    /// A matrix where it lies.
    Plain(Matrix<'a, T>),
    /// A constant in [`LeftBlocks`](super::packing::LeftBlocks).
    Packed {
        /// A row for each block, which holds that block's part of every row of the operand.
        blocks: Matrix<'a, T>,
        /// The length of each such part.
        block_depth: usize,
    },
}

/// The right operand of a [`DenseProduct`].
#[derive(Clone, Copy)]
pub enum Right<'a, T> {
    /// A matrix where it lies.
    Plain(Matrix<'a, T>),
    /// Strips of columns that are as wide as a register block, each row-major.
    Packed {
        /// A row for each panel.
        panels: Matrix<'a, f32>,
        /// The operand's rows.
        depth: usize,
    },
    /// What a convolution's outputs read.
    Patches(Patches<'a, T>),
}

impl<'a, T: Float> Left<'a, T> {
    /// Some rows and columns. Those of a packed operand must lie in one block.
    #[inline(always)]
    pub(super) fn window(self, rows: Range<usize>, columns: Range<usize>) -> Matrix<'a, T> {
        match self {
            Self::Plain(matrix) => matrix.window(rows, columns),
            Self::Packed { blocks, block_depth } => {
                let block = columns.start / block_depth;
                let start = columns.start % block_depth;
                let block = Matrix::row_major(blocks.row(block), [rows.end, block_depth]);
                block.window(rows, start..start + columns.len())
            }
        }
    }
}

impl<T: Float> Right<'_, T> {
    /// The products that make one output.
    pub(super) fn depth(&self) -> usize {
        match self {
            Self::Plain(matrix) => matrix.shape()[0],
            Self::Packed { depth, .. } => *depth,
            Self::Patches(patches) => patches.depth(),
        }
    }
}

/// Finishes some rows of `out`, whose sums are the first rows of `sums`, or else are in `out` already.
#[inline(always)]
pub(crate) fn finish<S: Simd, T: Float>(
    simd: S,
    epilogue: &Epilogue<T>,
    sums: Option<&[f32]>,
    out: &mut MatrixMut<T>,
    rows: Range<usize>,
) {
    simd.outlined(
        #[inline(always)]
        move || {
            let epilogue = *epilogue;
            let corner = [rows.start, 0];
            let size = [rows.len(), out.shape()[1]];
            let mut own = out.rows(rows);
            let to = own.raw_rows();
            // SAFETY: these are the matrix's own rows, and the slicing checks those of the sums.
            unsafe {
                match sums {
                    Some(sums) => {
                        epilogue.store_block(simd, corner, size, (sums[..size[0] * size[1]].as_ptr(), size[1]), to)
                    }
                    None => epilogue.store_block(simd, corner, size, (to.0, to.1), to),
                }
            }
        },
    );
}
