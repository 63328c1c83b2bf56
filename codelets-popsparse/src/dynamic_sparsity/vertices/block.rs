//! The block products, which run on the AMP.

use super::{
    kernels::Method,
    product::{Operands, rearranging_cycles, scratch_bytes},
    search::{Search, matching, values_per_bucket},
};
use crate::{
    dynamic_sparsity::{meta::Load, params::Params},
    workers::sharing_columns,
};
use tilerun_sdk::{
    Cycles, DType, Fields, Float, InOut, Input, Result, Strided, Target, Vertex, VertexKind, Worker, cycles, f16,
};

/// Registers both forms of a family for every pair of types and every side of a block.
macro_rules! register_blocks {
    ($vertex:ident) => {
        register_blocks!($vertex: 4 false, 8 false, 16 false, 4 true, 8 true, 16 true);
    };
    ($vertex:ident: $($side:literal $form:literal),*) => {
        tilerun_sdk::register!(vertices:
            $($vertex<f32, f32, $side, $form>, $vertex<f16, f32, $side, $form>, $vertex<f16, f16, $side, $form>),*
        );
    };
}
pub(super) use register_blocks;

register_blocks!(Block);

/// Adds a product to `out`, from the sub-groups that have one id. Partials are rounded after each block. The `GradA`
/// form multiplies by Rᵀ: it swaps each block's row and column, and takes blocks that are already transposed.
#[derive(Fields)]
pub(crate) struct Block<T: Float, P: Float, const SIDE: usize, const GRAD_A: bool> {
    /// `[buckets, words]`
    meta: Input<u16>,
    /// `[buckets, values]`
    values: Input<T>,
    /// `[batch, inputs]`
    dense: Strided<Input<T>>,
    /// `[batch, outputs]`
    out: Strided<InOut<P>>,
    /// The sub-groups to multiply.
    id: u16,
    /// How many of the outputs to zero first.
    zero: usize,
    /// Whether the cycles include laying out `dense` as it arrives and `out` before it leaves.
    rearrange: bool,
}

impl<T: Float, P: Float, const SIDE: usize, const GRAD_A: bool> Vertex for Block<T, P, SIDE, GRAD_A> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        BlockType::of::<T, P>(SIDE).product_vertex(GRAD_A)
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let method = Method::Blocks { side: SIDE, swapped: GRAD_A, round: P::DTYPE == DType::Half };
        let Self { meta, values, dense, out, id, zero, .. } = self;
        Operands { method, meta, values, dense, out, id: *id, zero: *zero }.multiply(worker)
    }

    fn cycles(&self, target: &Target) -> Cycles {
        let id = usize::from(self.id);
        let batch = self.out.shape().first().copied().unwrap_or(0);
        let rearranging = if self.rearrange { rearranging_cycles(target, self.dense.len(), self.out.len()) } else { 0 };
        let zeroing = if self.zero == 0 { 0 } else { cycles::zero(target, self.zero * batch * size_of::<P>()) };
        let load = matching(&self.meta, id).map(|group| group.load()).sum();
        let work = |columns| BlockType::of::<T, P>(SIDE).product_cycles(target, GRAD_A, columns, load);
        let search = Search::BLOCK.cycles(&self.meta, |group| group.id() == id);
        Cycles::new(rearranging + zeroing + search) + sharing_columns(target, batch, work)
    }

    fn scratch_bytes(&self, target: &Target) -> usize {
        let values = values_per_bucket(&self.meta, self.values.len());
        scratch_bytes(target.simd, [self.dense.shape(), self.out.shape()], true, values)
    }
}

/// The types and the side of a vertex's blocks. A side of 1 stands for the element-wise vertices.
#[derive(Debug, Clone, Copy)]
pub(crate) struct BlockType {
    pub dtype: DType,
    pub partials: DType,
    pub side: usize,
}

impl BlockType {
    pub fn of<T: Float, P: Float>(side: usize) -> Self {
        Self { dtype: T::DTYPE, partials: P::DTYPE, side }
    }

    pub fn of_problem(params: &Params) -> Self {
        Self { dtype: params.dtype, partials: params.sums(), side: params.block }
    }

    pub(super) fn vertex(self, family: &str) -> String {
        let Self { dtype, partials, side } = self;
        format!("popsparse::SparseDenseMatMulBlock{family}<{dtype},{partials},{side},{side}>")
    }

    pub fn product_vertex(self, grad_a: bool) -> String {
        self.vertex(if grad_a { "GradA" } else { "" })
    }

    /// The side and the load that the kernels see: the AMP takes a float 16×16 block as four of 8×8.
    pub(super) fn as_run(self, load: Load) -> (usize, Load) {
        match (self.dtype, self.side) {
            (DType::Float, 16) => (8, Load { rows: 2 * load.rows, entries: 4 * load.entries }),
            _ => (self.side, load),
        }
    }

    /// The tile cycles of a product, without searching and zeroing, for a worker that has `z` of the batch's columns.
    pub fn product_cycles(self, target: &Target, grad_a: bool, z: usize, load: Load) -> u64 {
        use DType::{Float, Half};
        let (side, load) = self.as_run(load);
        let workers = target.workers as u64;
        let two_passes = side == 16 && target.amp_units(self.dtype, self.partials) == 8;
        // Instructions to set up, for each position, and to fill and drain the pipeline for one, two or more positions.
        let (setup, position, pipeline) = match (side, self.dtype, self.partials) {
            (4, Float, _) => (26, 4, [14, 14, 14]),
            (4, _, Float) => (26, 2, [17, 18, 19]),
            (4, ..) => (26, 2, [15, 16, 17]),
            (8, Float, _) => (23, 8, [22, 22, 23]),
            (8, _, Float) => (20, 4, [22, 23, 23]),
            (8, ..) => (23, 4, [19, 20, 20]),
            (_, _, Half) if !two_passes => (22, 4, [22, 23, 22]),
            _ => (23, 4, [24, 25, 24]),
        };
        let forward = u64::from(!grad_a);
        let instructions = if z == 0 { 0 } else { pipeline[z.min(3) - 1] + position * z as u64 - 3 * forward };
        let pass = 12 + workers * instructions;
        let block = 3 + (side * side * self.dtype.size() / 8) as u64 + (1 + u64::from(two_passes)) * pass;
        2 + workers * setup + load.rows as u64 * forward + load.entries as u64 * block
    }
}
