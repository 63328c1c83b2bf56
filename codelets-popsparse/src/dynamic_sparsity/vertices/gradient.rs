//! The weight gradients: element-wise, in blocks, and in blocks on the AMP.

use super::{
    block::{BlockType, register_blocks},
    element_wise::Loop,
    kernels::Correlate,
    panel::{Panel, convert},
    rearrange::amp_group,
    search::{Search, matching},
};
use crate::dynamic_sparsity::meta::{Load, SubGroup};
use tilerun_sdk::{
    Cycles, DType, Fields, Float, InOut, Input, Isa, Result, Strided, Target, Vertex, VertexKind, View, Worker, bail,
    cycles, ensure, f16, simd::dispatch,
};

tilerun_sdk::register!(vertices: GradW<f32, f32, 1, false>, GradW<f16, f32, 1, false>);
register_blocks!(GradW);

/// At the entries of a bucket's sub-groups that have one id, adds `gradient`·`dense`ᵀ to `out`.
///
/// The dense operands are `[features, batch]` in the element-wise form and `[batch, features]` in the block form. In
/// the AMP form they are as `BlockTransposeGradW` leaves them.
#[derive(Fields)]
pub(crate) struct GradW<T: Float, P: Float, const SIDE: usize, const AMP: bool> {
    /// One bucket's words, encoded for a layer.
    meta: Input<u16>,
    /// The gradient of the layer's output, whose features are the sparse rows.
    gradient: Strided<Input<T>>,
    /// The layer's input, whose features are the sparse columns.
    dense: Strided<Input<T>>,
    /// A sum for each of the bucket's values.
    out: InOut<P>,
    /// One element: the sub-groups to do. It is a tensor so that it can travel with the dense operands.
    id: Input<u32>,
    /// How many of the sums to zero first.
    zero: usize,
}

impl<T: Float, P: Float, const SIDE: usize, const AMP: bool> GradW<T, P, SIDE, AMP> {
    fn panels(&self, isa: Isa) -> Result<[Panel; 2]> {
        let shapes = [self.gradient.shape(), self.dense.shape()];
        let panel = |shape: &[usize]| match *shape {
            [blocks, groups, side, group] if AMP && [side, group] == [SIDE, amp_group(T::DTYPE)] => {
                Panel::new(isa, &[blocks * side, groups * group], false)
            }
            _ => Panel::new(isa, shape, SIDE > 1).filter(|_| !AMP),
        };
        match shapes.map(panel) {
            [Some(gradient), Some(dense)] if gradient.batch == dense.batch => Ok([gradient, dense]),
            _ => bail!("the dense operands must be in this vertex's layout and of one batch, not {shapes:?}"),
        }
    }
}

impl<T: Float, P: Float, const SIDE: usize, const AMP: bool> Vertex for GradW<T, P, SIDE, AMP> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        BlockType::of::<T, P>(SIDE).gradient_vertex(AMP)
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let zero = self.zero;
        let len = self.out.len();
        let workers = worker.target().workers;
        ensure!(self.id.len() == 1, "`id` must have one element, not {}", self.id.len());
        ensure!(zero <= len, "cannot zero {zero} of {len} sums");
        self.out[..zero].fill(P::default());
        for group in matching(&self.meta, self.id[0] as usize) {
            let shares = group.gradient_shares(SIDE == 1, workers).len();
            ensure!(shares == workers, "the meta-information was not encoded for a layer");
            let panels = self.panels(worker.isa())?;
            let views = [self.gradient.view(), self.dense.view()];
            correlate(worker, group, SIDE, panels, views, &mut self.out);
        }
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        let batch = match *self.dense.shape() {
            [_, groups, _, group] => groups * group,
            [_, batch] if SIDE == 1 => batch,
            _ => self.dense.shape().first().copied().unwrap_or(0),
        };
        let zeroing = if self.zero == 0 { 0 } else { cycles::zero(target, self.zero * size_of::<P>()) };
        let id = self.id.first().map_or(0, |&id| id as usize);
        Cycles::new(zeroing) + BlockType::of::<T, P>(SIDE).bucket_cycles(target, AMP, batch, &self.meta, id)
    }

    fn scratch_bytes(&self, target: &Target) -> usize {
        let panels = self.panels(target.simd).map_or(0, |[gradient, dense]| gradient.len() + dense.len());
        (panels + self.out.len()) * size_of::<f32>()
    }
}

fn correlate<T: Float, P: Float>(
    worker: &mut Worker,
    group: SubGroup,
    side: usize,
    panels: [Panel; 2],
    views: [View<T>; 2],
    out: &mut [P],
) {
    let isa = worker.isa();
    let stride = panels[0].stride;
    let (gradient, scratch) = worker.scratch::<f32>().split_at_mut(panels[0].len());
    let (dense, sums) = scratch.split_at_mut(panels[1].len());
    for ((panel, view), to) in panels.into_iter().zip(views).zip([&mut *gradient, &mut *dense]) {
        if view.shape().len() == 2 { panel.pack(isa, view, to) } else { pack_groups(isa, view, to, stride) }
    }
    convert(isa, out, sums);
    let gradient = &gradient[..panels[0].rows * stride];
    let dense = &dense[..panels[1].rows * stride];
    dispatch(isa, Correlate { group, side, gradient, dense, stride, sums: &mut sums[..out.len()] });
    convert(isa, &sums[..out.len()], out);
}

/// Packs `[blocks, groups, side, group]`.
fn pack_groups<T: Float>(isa: Isa, from: View<T>, panel: &mut [f32], stride: usize) {
    let &[blocks, groups, side, len] = from.shape() else { unreachable!("`panels` checked the rank") };
    panel.fill(0.0);
    for (block, group) in (0..blocks).flat_map(|block| (0..groups).map(move |group| (block, group))) {
        let rows = from.at(block).at(group);
        (0..side)
            .for_each(|row| convert(isa, rows.row(row), &mut panel[(block * side + row) * stride + group * len..]));
    }
}

impl BlockType {
    pub fn gradient_vertex(self, amp: bool) -> String {
        match (self.side, amp) {
            (1, _) => format!("popsparse::SparseDenseMatMulGradWElementWise<{},float>", self.dtype),
            (_, false) => self.vertex("GradW"),
            (_, true) => self.vertex("AmpGradW"),
        }
    }

    fn bucket_cycles(self, target: &Target, amp: bool, batch: usize, meta: &Input<u16>, id: usize) -> Cycles {
        let work = |group: SubGroup| {
            let idle = self.gradient_cycles(target, amp, batch, Load::default());
            let busy = |load| self.gradient_cycles(target, amp, batch, load) - idle;
            if amp {
                Cycles::new(busy(group.load()))
            } else {
                Cycles::busiest(group.gradient_shares(self.side == 1, target.workers).map(busy))
            }
        };
        let search = Search::GRAD_W.cycles(meta, |group| group.id() == id);
        Cycles::new(search + self.gradient_cycles(target, amp, batch, Load::default()))
            + matching(meta, id).map(work).sum()
    }

    /// The tile cycles of a weight gradient, without searching and zeroing. On the AMP all workers share each block and
    /// `load` is the tile's; otherwise it is one worker's.
    pub fn gradient_cycles(self, target: &Target, amp: bool, batch: usize, load: Load) -> u64 {
        use DType::Float;
        let (side, load) = self.as_run(load);
        let workers = target.workers as u64;
        if !amp {
            let each = self.gradient_loop(side, batch as u64);
            return workers * (each.setup + each.over(load));
        }
        // Instructions for each group of the batch, and to store the block.
        let (group, store) = match (side, self.dtype, self.partials) {
            (4, Float, _) => (19, 1),
            (4, _, Float) => (15, 2),
            (4, ..) => (14, 1),
            (8, Float, _) => (31, 2),
            (8, ..) => (23, 4),
            _ => (28, 4),
        };
        let groups = (batch / amp_group(self.dtype)) as u64;
        let block = 21 + groups * (12 + 2 * side as u64) + workers * (groups * group + store);
        45 + 30 * load.rows as u64 + block * load.entries as u64
    }

    fn gradient_loop(self, side: usize, z: u64) -> Loop {
        use DType::Float;
        let (setup, row, entry) = match (side, self.dtype, self.partials, z) {
            (1, Float, _, 2) => (32, 7, 4),
            (1, Float, _, 4) => (30, 9, 5),
            (1, Float, ..) => (34, 9, 9 + z.div_ceil(2)),
            (1, .., 4) => (32, 10, 4),
            (1, .., 8) => (30, 11, 5),
            (1, ..) => (35, 8, 11 + z / 4 + 3 * (z >> 1 & 1) + 4 * (z & 1)),
            (4, Float, ..) => (27, 9, 45 + 12 * z),
            (4, _, Float, _) => (26, 9, 33 + 6 * z),
            (4, ..) => (26, 9, 29 + 6 * z),
            (8, Float, ..) => (24, 7, 208 + 48 * z),
            (8, ..) => (26, 9, 113 + 24 * z),
            (_, _, Float, _) => (27, 9, 505 + 96 * z),
            _ => (27, 9, 441 + 96 * z),
        };
        Loop { setup, row, entry }
    }
}
