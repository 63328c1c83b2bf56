//! What the element-wise and the block products have in common.

use super::{
    kernels::{Method, Multiply},
    panel::{Panel, convert},
    search::{buckets, matching, values_per_bucket},
};
use crate::{dynamic_sparsity::meta::SubGroup, held_panel, lay_out::Subject};
use tilerun_sdk::{Float, InOut, Input, Isa, Result, Strided, Target, Worker, bail, ensure, simd::dispatch};

/// A product vertex's fields.
pub(super) struct Operands<'a, T: Float, P: Float> {
    pub method: Method,
    pub meta: &'a Input<u16>,
    pub values: &'a Input<T>,
    pub dense: &'a Strided<Input<T>>,
    pub out: &'a mut Strided<InOut<P>>,
    pub id: u16,
    pub zero: usize,
}

/// The panels of the dense operand and of the output.
fn panels(isa: Isa, shapes: [&[usize]; 2], batch_major: bool) -> Result<[Panel; 2]> {
    match shapes.map(|shape| Panel::new(isa, shape, batch_major)) {
        [Some(dense), Some(out)] if dense.batch == out.batch => Ok([dense, out]),
        _ => bail!("the dense operand and the output must be matrices of one batch, not {shapes:?}"),
    }
}

pub(super) fn scratch_bytes(isa: Isa, shapes: [&[usize]; 2], batch_major: bool, bucket_values: usize) -> usize {
    let panels = panels(isa, shapes, batch_major).map_or(0, |[dense, out]| dense.len() + out.len());
    (held_panel::LABEL_LEN + panels + bucket_values) * size_of::<f32>()
}

/// The tile cycles to lay out a dense operand and partials of these many elements.
pub(crate) fn rearranging_cycles(target: &Target, dense: usize, partials: usize) -> u64 {
    Subject::Operand.cycles(target, dense).saturating_add(Subject::Partials.cycles(target, partials))
}

impl<T: Float, P: Float> Operands<'_, T, P> {
    pub fn multiply(self, worker: &mut Worker) -> Result<()> {
        let Self { method, meta, zero, .. } = self;
        let isa = worker.isa();
        let id = usize::from(self.id);
        // Most steps of a propagation find nothing.
        if zero == 0 && matching(meta, id).next().is_none() {
            return Ok(());
        }
        let batch_major = matches!(method, Method::Blocks { .. });
        let [dense_panel, out_panel] = panels(isa, [self.dense.shape(), self.out.shape()], batch_major)?;
        ensure!(zero <= out_panel.rows, "cannot zero {zero} of the output's {} rows", out_panel.rows);
        // Neighbouring tiles have the same part of the dense operand.
        let (scratch, is_held) = held_panel::claim(worker.tagged_scratch(), self.dense.view(), dense_panel.stride);
        let (dense, scratch) = scratch.split_at_mut(dense_panel.len());
        let (out, values) = scratch.split_at_mut(out_panel.len());
        if !is_held {
            dense_panel.pack(isa, self.dense.view(), dense);
        }
        if zero < out_panel.rows {
            out_panel.pack(isa, self.out.view(), out);
        }
        let stride = out_panel.stride;
        out[..zero * stride].fill(0.0);

        let dense = &dense[..dense_panel.rows * stride];
        let size = values_per_bucket(meta, self.values.len());
        for (bucket, words) in buckets(meta).enumerate() {
            for group in SubGroup::all(words).filter(|group| group.id() == id) {
                convert(isa, &self.values[bucket * size..][..size], values);
                let values = &values[..size];
                let out = &mut out[..out_panel.rows * stride];
                dispatch(isa, Multiply { method, group, values, dense, out, stride });
            }
        }
        out_panel.unpack(isa, out, self.out.view_mut());
        Ok(())
    }
}
