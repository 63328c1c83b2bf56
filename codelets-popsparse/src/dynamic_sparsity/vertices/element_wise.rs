//! The three element-wise products.

use super::{
    kernels::Method,
    product::{Operands, rearranging_cycles, scratch_bytes},
    search::{Search, matching, values_per_bucket},
};
use crate::dynamic_sparsity::meta::{Load, SubGroup};
use tilerun_sdk::{
    Cycles, DType, Fields, Float, InOut, Input, Result, Strided, Target, Vertex, VertexKind, Worker, cycles, f16,
};

tilerun_sdk::register!(vertices:
    ElementWise<f32, 0>, ElementWise<f32, 1>, ElementWise<f32, 2>,
    ElementWise<f16, 0>, ElementWise<f16, 1>, ElementWise<f16, 2>,
);

/// The product that an element-wise vertex computes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Family {
    /// R·S.
    Forward,
    /// Rᵀ·S from the meta-information of Rᵀ, which points into R's values.
    GradA,
    /// Rᵀ·S from the meta-information of R.
    Transposed,
}

/// Adds a product to `out`, from the sub-groups that have one id. The forward form multiplies by R. The others multiply
/// by Rᵀ: `Transpose` from R's meta-information, and `GradA` from that of Rᵀ, which points into R's values.
#[derive(Fields)]
pub(crate) struct ElementWise<T: Float, const FAMILY: usize> {
    /// `[buckets, words]`
    meta: Input<u16>,
    /// `[buckets, values]`
    values: Input<T>,
    /// `[inputs, batch]`
    dense: Strided<Input<T>>,
    /// `[outputs, batch]`
    out: Strided<InOut<f32>>,
    /// The sub-groups to multiply.
    id: u16,
    /// How many of the outputs to zero first.
    zero: usize,
    /// Whether the cycles include laying out `dense` as it arrives and `out` before it leaves.
    rearrange: bool,
}

impl<T: Float, const FAMILY: usize> ElementWise<T, FAMILY> {
    const FAMILY: Family = [Family::Forward, Family::GradA, Family::Transposed][FAMILY];
}

impl<T: Float, const FAMILY: usize> Vertex for ElementWise<T, FAMILY> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        Self::FAMILY.vertex(T::DTYPE)
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let method = match Self::FAMILY {
            Family::Forward => Method::Gather,
            Family::GradA => Method::GatherIndexed,
            Family::Transposed => Method::Scatter,
        };
        let Self { meta, values, dense, out, id, zero, .. } = self;
        Operands { method, meta, values, dense, out, id: *id, zero: *zero }.multiply(worker)
    }

    fn cycles(&self, target: &Target) -> Cycles {
        let batch = self.out.shape().last().copied().unwrap_or(0);
        let rearranging = if self.rearrange { rearranging_cycles(target, self.dense.len(), self.out.len()) } else { 0 };
        let zeroing = if self.zero == 0 { 0 } else { cycles::zero(target, self.zero * batch * size_of::<f32>()) };
        Cycles::new(rearranging + zeroing)
            + Self::FAMILY.cycles(
                target,
                T::DTYPE,
                &self.meta,
                self.id.into(),
                batch,
                is_far(T::DTYPE, self.dense.len()),
            )
    }

    fn scratch_bytes(&self, target: &Target) -> usize {
        let values = values_per_bucket(&self.meta, self.values.len());
        scratch_bytes(target.simd, [self.dense.shape(), self.out.shape()], false, values)
    }
}

/// The instructions of a worker's loop.
#[derive(Clone, Copy)]
pub(crate) struct Loop {
    pub setup: u64,
    pub row: u64,
    pub entry: u64,
}

impl Loop {
    /// Without the setup.
    pub fn over(self, load: Load) -> u64 {
        self.row * load.rows as u64 + self.entry * load.entries as u64
    }
}

/// Whether a dense operand of this many elements is past the reach of the kernels' 16-bit byte offsets.
pub(crate) fn is_far(dtype: DType, elements: usize) -> bool {
    elements > (1 << 16) / dtype.size()
}

/// The dense columns of the busiest of `parts` workers that share a row.
pub(crate) fn batch_share(dtype: DType, batch: usize, parts: usize) -> usize {
    batch.div_ceil(parts.max(1)).next_multiple_of(Target::vector_width(dtype)).min(batch)
}

impl Family {
    pub fn vertex(self, dtype: DType) -> String {
        let family = match self {
            Self::Forward => "ElementWise",
            Self::GradA => "GradAElementWise",
            Self::Transposed => "ElementWiseTranspose",
        };
        format!("popsparse::SparseDenseMatMul{family}<{dtype},float>")
    }

    pub fn search(self) -> Search {
        match self {
            Self::Forward => Search::FORWARD,
            Self::GradA => Search::GRAD_A,
            Self::Transposed => Search::TRANSPOSED,
        }
    }

    /// For a worker that takes `batch` dense columns. One and two vectors have loops of their own; otherwise a row is
    /// walked once for each strip of two. PopLibs charges a row's setup for one strip, and is too fast for a Bow.
    pub fn worker_loop(self, dtype: DType, batch: usize, far: bool) -> Loop {
        let z = batch as u64;
        let half = dtype == DType::Half;
        let any = |count: u64| count.min(1);
        let four = any(z & 4);
        let two = any(z & 2);
        let one = z & 1;
        let rest = any(z % 4);
        let forward = || match (half, z) {
            (false, 2) => (27, 11, 2),
            (false, 4) => (25, 13, 3),
            (false, _) => (30, 14 + 12 * (z / 4) + 8 * (two + one) + 2 * rest, 3 * (z / 4) + 2 * (two * (z / 2) + one)),
            (true, 4) => (30, 11, 2),
            (true, 8) => (28, 15, 3),
            (true, _) => (33, 12 + 16 * (z / 8) + 13 * four + 11 * rest, 3 * (z / 8) + 2 * (four + z % 4)),
        };
        let (setup, row, entry) = match (self, half, z, forward()) {
            (Self::Forward, .., found) => found,
            (Self::GradA, false, 2 | 4, (setup, row, entry)) | (Self::GradA, true, 4 | 8, (setup, row, entry)) => {
                (setup - 2, row, entry)
            }
            (Self::GradA, false, _, (_, row, entry)) => (33, row - 2 * any(z / 4), entry),
            (Self::GradA, true, _, (_, row, entry)) => (32, row - 1 - 2 * any(z / 8) - rest, entry),
            (Self::Transposed, false, ..) => (23, 32, 2 * any(z / 2) + 3 * (z / 2) + 4 * one),
            (Self::Transposed, true, 4, _) => (20, 21, 7),
            (Self::Transposed, true, 8, _) => (20, 18, 10),
            (Self::Transposed, true, ..) => (26, 30, 2 * any(z / 4) + 5 * (z / 4) + 5 * rest + 3 * (z % 4)),
        };
        // Out of reach, every offset is scaled each time that it is loaded.
        let scaling = if far { z.div_ceil(2 * Target::vector_width(dtype) as u64) } else { 0 };
        Loop { setup, row, entry: entry + scaling }
    }

    /// The workers finish one sub-group before they start the next.
    fn cycles(self, target: &Target, dtype: DType, meta: &Input<u16>, id: usize, batch: usize, far: bool) -> Cycles {
        let workers = target.workers;
        let whole = self.worker_loop(dtype, batch, far);
        let work = |group: SubGroup| {
            if self == Self::Transposed {
                let entries = group.rows().map(|row| row.entries.len().div_ceil(workers)).sum();
                return Cycles::instructions(target, whole.over(Load { entries, ..group.load() }));
            }
            Cycles::busiest(group.product_shares(workers).map(|(load, parts)| {
                let each =
                    if parts == 1 { whole } else { self.worker_loop(dtype, batch_share(dtype, batch, parts), far) };
                workers as u64 * each.over(load)
            }))
        };
        let search = Cycles::new(self.search().cycles(meta, |group| group.id() == id));
        search + Cycles::instructions(target, whole.setup) + matching(meta, id).map(work).sum()
    }
}
