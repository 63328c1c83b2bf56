//! Has constant operands packed, once for all steps, programs and batch sizes.
//!
//! An operand here is a batch of matrices, and so is its packed form.

use super::views;
use crate::problem::repeats_along;
use std::ops::Range;
use tilerun_kernels::{dense::packing::LeftBlocks, matrix::Matrix};
use tilerun_sdk::{DType, Encoding, Float, Graph, Isa, Tensor, View, f16};

/// The rows of a block that a thread packs at a time.
const PACKED_ROWS: usize = 256;

/// Whether the matrices are a constant's own elements. One that repeats a row may be of any size, so it is left alone.
pub(super) fn can_be_packed(graph: &Graph, operand: &Tensor) -> bool {
    graph.is_constant(&(*operand).into())
        && !(operand.rank() - 2..operand.rank()).any(|axis| repeats_along(operand, axis))
}

pub(super) fn has_contiguous_rows(operand: &Tensor) -> bool {
    operand.strides().last() == Some(&1) || operand.shape().last() == Some(&1)
}

/// A left operand as vertices take it.
pub(super) struct LeftOperand {
    tensor: Tensor,
    /// 0 unless it is packed.
    pub block_depth: usize,
}

impl LeftOperand {
    pub fn new(graph: &mut Graph, operand: Tensor) -> Self {
        let own = without_repeats(operand);
        let target = graph.target();
        let [rows, depth] = matrix_shape(&own);
        let form = LeftBlocks::new(target, depth);
        let isa = target.simd;
        let is_packed_already = form.count == 1 && own.is_contiguous();
        if !can_be_packed(graph, &operand) || is_packed_already {
            return Self { tensor: operand, block_depth: 0 };
        }
        let pack = if operand.dtype() == DType::Half { pack_blocks::<f16> } else { pack_blocks::<f32> };
        let shape = with_matrix_shape(&own, [form.count, rows * form.block_depth]);
        let packed = graph.pack_tensor(&own, "left blocks", operand.dtype(), &shape, move |encoding| {
            pack(encoding, form, isa);
            Ok(())
        });
        Self { tensor: with_repeats(packed, &operand), block_depth: form.block_depth }
    }

    pub fn has_contiguous_rows(&self) -> bool {
        has_contiguous_rows(&self.tensor)
    }

    /// Some rows of a part of the batch.
    pub fn window(&self, batch: &[Range<usize>], rows: Range<usize>) -> Tensor {
        match (self.tensor.window(batch), self.block_depth) {
            (plain, 0) => plain.slice(batch.len(), rows),
            (packed, depth) => packed.slice(batch.len() + 1, rows.start * depth..rows.end * depth),
        }
    }
}

fn pack_blocks<T: Float>(encoding: &mut Encoding, form: LeftBlocks, isa: Isa) {
    let (Some(constant), Some(mut packed)) = (encoding.dense::<T>(), encoding.output::<T>(0)) else { return };
    let mut parts = Vec::new();
    for matrix in matrices(constant) {
        let [rows, depth] = matrix.shape();
        for block in 0..form.count {
            for top in (0..rows).step_by(PACKED_ROWS) {
                let from = matrix.window(top..rows.min(top + PACKED_ROWS), 0..depth);
                parts.extend(packed.split_off_mut(..from.shape()[0] * form.block_depth).map(|to| (from, block, to)));
            }
        }
    }
    encoding.in_parallel(parts, |(from, block, to)| form.pack(isa, from, block, to));
}

fn matrices<T: Float>(batch: View<T>) -> Vec<Matrix<T>> {
    match batch.shape() {
        [_, _] => vec![views::matrix(batch)],
        shape => (0..shape[0]).flat_map(|index| matrices(batch.at(index))).collect(),
    }
}

/// The operand without the batch axes that only repeat it. This view names the packed form, so all batch sizes
/// share one.
fn without_repeats(operand: Tensor) -> Tensor {
    let is_repeat = |&axis: &usize| operand.shape()[axis] == 1 || repeats_along(&operand, axis);
    (0..operand.rank() - 2).rev().filter(is_repeat).fold(operand, |view, axis| view.at(axis, 0))
}

/// Gives the packed form of [`without_repeats`] the batch axes of `operand` again.
fn with_repeats(packed: Tensor, operand: &Tensor) -> Tensor {
    let full = with_matrix_shape(operand, matrix_shape(&packed));
    let mut own = full.clone();
    (0..operand.rank() - 2).filter(|&axis| repeats_along(operand, axis)).for_each(|axis| own[axis] = 1);
    packed.reshape(&own).broadcast(&full)
}

fn matrix_shape(batch: &Tensor) -> [usize; 2] {
    [batch.shape()[batch.rank() - 2], batch.shape()[batch.rank() - 1]]
}

fn with_matrix_shape(batch: &Tensor, matrix: [usize; 2]) -> Vec<usize> {
    [&batch.shape()[..batch.rank() - 2], &matrix].concat()
}
