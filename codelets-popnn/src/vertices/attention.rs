//! Attention over all of a head's keys, or over some of them with a later merge.

use super::matrices::{matrix, matrix_mut, sizes};
use crate::costs::{self, HeadSizes};
use tilerun_kernels::rows::attention::{self, Head, Mask, STATISTICS};
use tilerun_sdk::{
    Cycles, Fields, Float, Input, List, Output, Result, Strided, Target, Vertex, VertexKind, Worker, bail, ensure, f16,
};

tilerun_sdk::register!(vertices:
    Attention<f32>, Attention<f16>, PartialAttention<f32>, PartialAttention<f16>,
    MergeAttention<f32>, MergeAttention<f16>,
);

/// The queries, the keys and the values; and perhaps the mask and `keep`, which follow in either list.
struct Operands<'a, T: Float>(&'a List<Strided<Input<T>>>, &'a List<Strided<Input<f32>>>);

impl<'a, T: Float> Operands<'a, T> {
    /// How many heads there are, and their sizes.
    fn sizes(&self) -> (usize, HeadSizes) {
        let of = |index: usize| sizes(if index < self.0.len() { self.0.shape(index) } else { &[] });
        let (heads, [queries, depth]) = of(0);
        let (_, [keys, width]) = of(2);
        (heads, HeadSizes { queries, keys, depth, width })
    }

    /// Checks the shapes against a result that has `more_columns` than the values, and gives the number of heads.
    fn check(&self, out: &[usize], more_columns: usize) -> Result<usize> {
        let (heads, HeadSizes { queries, keys, depth, width }) = self.sizes();
        let (Some((batch, &result)), (3..=5, 0) | (3, 1 | 2)) = (out.split_last_chunk(), (self.0.len(), self.1.len()))
        else {
            bail!("it takes three operands, up to two masks of one type, and a result of at least two axes");
        };
        let matrices = [[queries, depth], [keys, depth], [keys, width], [queries, keys], [queries, keys]];
        let alike = (0..self.0.len()).map(|index| self.0.shape(index));
        let floats = (0..self.1.len()).map(|index| self.1.shape(index));
        for (index, (shape, matrix)) in alike.chain(floats).zip(&matrices).enumerate() {
            ensure!(shape.split_last_chunk() == Some((batch, matrix)), "operand {index} cannot be {shape:?}");
        }
        ensure!(result == [queries, width + more_columns], "the result cannot be {out:?}");
        Ok(heads)
    }

    fn head(&self, number: usize, scale: f32) -> Head<'a, T> {
        let operand = |index| matrix(self.0.get(index), number);
        let alike = (3..self.0.len()).map(|index| Mask::Alike(operand(index)));
        let floats = (0..self.1.len()).map(|index| Mask::Float(matrix(self.1.get(index), number)));
        let mut masks = alike.chain(floats);
        Head {
            queries: operand(0),
            keys: operand(1),
            values: operand(2),
            mask: masks.next(),
            keep: masks.next(),
            scale,
        }
    }

    fn cycles(&self, target: &Target) -> Cycles {
        let (heads, head) = self.sizes();
        Cycles::new(heads as u64 * costs::attention(target, T::DTYPE, head))
    }

    fn scratch_bytes(&self) -> usize {
        let HeadSizes { keys, depth, width, .. } = self.sizes().1;
        attention::scratch_len(keys, depth, width) * size_of::<f32>()
    }
}

/// Sets out to softmax(scale·q·kᵀ + mask)·v, holding the scores of only a block of queries and keys at a time.
#[derive(Fields)]
struct Attention<T: Float> {
    /// q `[..., S, D]`, k `[..., T, D]`, v `[..., T, E]` and perhaps a mask and `keep`, each `[..., S, T]`.
    operands: List<Strided<Input<T>>>,
    /// The mask and `keep`, if they are float and the other operands are not.
    float_masks: List<Strided<Input<f32>>>,
    /// `[..., S, E]`
    out: Strided<Output<T>>,
    /// What q·kᵀ is multiplied by.
    scale: f32,
    /// Whether weights that are NaN count as zeros.
    zero_nan_weights: bool,
}

impl<T: Float> Vertex for Attention<T> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        format!("popnn::Attention<{}>", T::DTYPE.c_name())
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let operands = Operands(&self.operands, &self.float_masks);
        let mut out = self.out.view_mut();
        for number in 0..operands.check(out.shape(), 0)? {
            let head = operands.head(number, self.scale);
            head.attend(worker.isa(), self.zero_nan_weights, matrix_mut(&mut out, number), worker.scratch());
        }
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        Operands(&self.operands, &self.float_masks).cycles(target)
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        Operands(&self.operands, &self.float_masks).scratch_bytes()
    }
}

/// Attention over some of the keys. `MergeAttention` combines the results for all of them.
#[derive(Fields)]
struct PartialAttention<T: Float> {
    /// q `[..., S, D]`, k `[..., T, D]`, v `[..., T, E]` and perhaps a mask and `keep`, each `[..., S, T]`.
    operands: List<Strided<Input<T>>>,
    /// The mask and `keep`, if they are float and the other operands are not.
    float_masks: List<Strided<Input<f32>>>,
    /// `[..., S, 2 + E]`: the greatest score, the sum of exp(score - greatest), and the values weighted by those.
    out: Strided<Output<f32>>,
    /// What q·kᵀ is multiplied by.
    scale: f32,
}

impl<T: Float> Vertex for PartialAttention<T> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        format!("popnn::PartialAttention<{}>", T::DTYPE.c_name())
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let operands = Operands(&self.operands, &self.float_masks);
        let mut out = self.out.view_mut();
        for number in 0..operands.check(out.shape(), STATISTICS)? {
            let head = operands.head(number, self.scale);
            head.attend_partly(worker.isa(), matrix_mut(&mut out, number), worker.scratch());
        }
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        Operands(&self.operands, &self.float_masks).cycles(target)
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        Operands(&self.operands, &self.float_masks).scratch_bytes()
    }
}

/// Combines each query's results of `PartialAttention`.
#[derive(Fields)]
struct MergeAttention<T: Float> {
    /// `[..., parts, 2 + E]`
    partials: Strided<Input<f32>>,
    /// `[..., 1, E]`
    out: Strided<Output<T>>,
    /// Whether weights that are NaN count as zeros.
    zero_nan_weights: bool,
}

impl<T: Float> Vertex for MergeAttention<T> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        format!("popnn::MergeAttention<{}>", T::DTYPE.c_name())
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let partials = self.partials.view();
        let mut out = self.out.view_mut();
        let (queries, [_, columns]) = sizes(partials.shape());
        let (results, [rows, width]) = sizes(out.shape());
        let fits = queries == results && rows == 1 && columns == STATISTICS + width;
        ensure!(fits, "cannot merge {:?} to {:?}", partials.shape(), out.shape());
        for query in 0..queries {
            let mut result = matrix_mut(&mut out, query);
            let merged = attention::merge(matrix(partials, query), self.zero_nan_weights, worker.scratch());
            for (column, value) in merged.enumerate() {
                result.set(0, column, T::from_f32(value));
            }
        }
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        let (queries, [parts, columns]) = sizes(self.partials.shape());
        Cycles::new(costs::merge(target, queries, parts, columns.saturating_sub(STATISTICS)))
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        sizes(self.partials.shape()).1[0] * size_of::<f32>()
    }
}
