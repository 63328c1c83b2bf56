//! The form in which a constant left operand is kept. It depends only on that operand and the target.
//!
//! A packed operand is a row-major matrix that starts as zeros. Its rows are filled one by one, so threads can share them.

use super::panels::block_depth;
use crate::matrix::Matrix;
use tilerun_model::{Float, Isa, Target};
use tilerun_simd::{Kernel, Simd, dispatch};

/// A left operand cut along its depth, with each block row-major. A kernel then reads it from end to end.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct LeftBlocks {
    /// The blocks.
    pub count: usize,
    /// The columns of each.
    pub block_depth: usize,
}

impl LeftBlocks {
    /// The form for an operand with `depth` columns, at least one.
    pub fn new(target: &Target, depth: usize) -> Self {
        let block_depth = block_depth(target, depth);
        Self { count: depth.div_ceil(block_depth), block_depth }
    }

    /// Sets `to` to block `index` of `matrix`, which may be any run of the operand's rows.
    pub fn pack<T: Float>(self, isa: Isa, matrix: Matrix<T>, index: usize, to: &mut [T]) {
        let [rows, depth] = matrix.shape();
        let start = index * self.block_depth;
        let from = matrix.window(0..rows, start..depth.min(start + self.block_depth));
        dispatch(isa, CopyRows { from, to, pitch: self.block_depth });
    }
}

struct CopyRows<'a, 'b, T, U> {
    from: Matrix<'a, T>,
    to: &'b mut [U],
    pitch: usize,
}

impl<T: Float, U: Float> Kernel for CopyRows<'_, '_, T, U> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        self.from.copy_to(simd, self.to, self.pitch);
    }
}
