//! Cuts a superstep into tasks for this machine's threads.

use crate::{
    Result,
    graph::{ComputeSet, ProgramGraph, Work, check_planning_memory},
};
use std::ops::Range;
use tilerun_abi::{NONE, Region};
use tilerun_sdk::Tensor;

/// Every variable starts on a cache line, and so does each copy that a thread stages.
pub(crate) const ALIGNMENT: usize = 64;
/// A copy is cut into tasks of about this size, which outweighs a thread's claim.
const COPY_TASK_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct Dispatch {
    /// Each task's part of `vertices`, of `pairs`, or of the rows to copy.
    pub tasks: Vec<Range<usize>>,
    /// A compute set's vertices in order of tile; a task is one tile.
    pub vertices: Vec<Launch>,
    /// The compute set's regions as its vertices see them, if any is staged.
    pub regions: Option<Vec<Region>>,
    pub staged: Vec<Staged>,
    /// The most that one vertex steps.
    pub staging_bytes: usize,
    /// A copy's pairs, the large ones cut up.
    pub pairs: Vec<[Region; 2]>,
    /// Whether its cycles can differ between two executions with the same inputs.
    pub cost_varies: bool,
}

pub(crate) struct Launch {
    /// Its place in the compute set.
    pub vertex: usize,
    /// Its part of [`Dispatch::staged`].
    pub staged: Range<usize>,
    /// Whether it writes anything that steers the program. If so, it runs even when only cycles are wanted.
    pub steers: bool,
    /// Whether its cycles are counted as it runs.
    pub is_counted: bool,
}

/// A scattered region that a field needs in one piece, and its place in the thread's staging area.
pub(crate) struct Staged {
    pub home: Region,
    pub copy: Region,
    pub reads: bool,
    pub writes: bool,
}

impl Dispatch {
    pub(super) fn new(graph: &ProgramGraph, work: &Work) -> Result<Self> {
        if let Work::Copy(_) | Work::CopyRows(_) = work {
            // A view can repeat a few elements until the list of its tasks alone outgrows the machine.
            let bytes = work
                .regions()
                .iter()
                .map(|region| graph.tensor(region))
                .map(|tensor| tensor.len() * tensor.dtype().size());
            check_planning_memory(bytes.fold(0, usize::saturating_add) / COPY_TASK_BYTES * size_of::<[Region; 2]>())?;
        }
        Ok(match work {
            Work::Compute(set) => Self::compute(graph, set),
            Work::Copy(pairs) => Self::copy(graph, pairs),
            Work::CopyRows(regions) => {
                let to = graph.tensor(&regions[2]);
                let rows = regions[2].shape[0];
                let step = COPY_TASK_BYTES.div_ceil(to.shape()[1] * to.dtype().size());
                let tasks = (0..rows).step_by(step).map(|start| start..rows.min(start + step)).collect();
                Self { tasks, cost_varies: graph.variable(&regions[1]).is_computed(), ..Self::default() }
            }
            Work::Read(..) | Work::Host { .. } => Self::default(),
        })
    }

    fn compute(graph: &ProgramGraph, set: &ComputeSet) -> Self {
        let mut order: Vec<_> = (0..set.vertices.len()).collect();
        order.sort_by_key(|&vertex| set.vertices[vertex].tile);
        let mut dispatch = Self::default();
        for tile in order.chunk_by(|&a, &b| set.vertices[a].tile == set.vertices[b].tile) {
            dispatch.tasks.push(dispatch.vertices.len()..dispatch.vertices.len() + tile.len());
            tile.iter().for_each(|&vertex| dispatch.add_vertex(graph, set, vertex));
        }
        dispatch
    }

    fn add_vertex(&mut self, graph: &ProgramGraph, set: &ComputeSet, vertex: usize) {
        let first = self.staged.len();
        let mut used = 0;
        let mut steers = false;
        for connected in graph.connected(set, &set.vertices[vertex]) {
            let ty = connected.ty;
            let tensor = graph.tensor(connected.region);
            if ty.dtype.steers() {
                steers |= ty.writes;
                self.cost_varies |= ty.reads && graph.variable(connected.region).is_computed();
            }
            if !ty.strided && !tensor.is_contiguous() {
                let mut copy = *Tensor::whole(NONE, ty.dtype, tensor.shape()).region();
                copy.offset = used / ty.dtype.size();
                used += (tensor.len() * ty.dtype.size()).next_multiple_of(ALIGNMENT);
                self.regions.get_or_insert_with(|| set.regions.clone())[connected.index] = copy;
                self.staged.push(Staged { home: *connected.region, copy, reads: ty.reads, writes: ty.writes });
            }
        }
        self.staging_bytes = self.staging_bytes.max(used);
        let is_counted = graph.vertex_info(set.vertices[vertex].ty).is_counted && !graph.target.is_host();
        self.cost_varies |= is_counted;
        self.vertices.push(Launch { vertex, staged: first..self.staged.len(), steers, is_counted });
    }

    fn copy(graph: &ProgramGraph, pairs: &[[Region; 2]]) -> Self {
        let mut dispatch = Self::default();
        let mut pending: Vec<_> =
            pairs.iter().rev().map(|pair| pair.each_ref().map(|region| graph.tensor(region))).collect();
        let mut first = 0;
        let mut gathered = 0;
        while let Some(pair @ [_, to]) = pending.pop() {
            let bytes = to.len() * to.dtype().size();
            let axis = (0..to.rank()).filter(|&axis| to.shape()[axis] > 1).max_by_key(|&axis| to.strides()[axis]);
            if let Some(axis) = axis.filter(|_| bytes > 2 * COPY_TASK_BYTES) {
                let size = to.shape()[axis];
                pending.extend(
                    [size / 2..size, 0..size / 2].map(|half| pair.map(|tensor| tensor.slice(axis, half.clone()))),
                );
                continue;
            }
            dispatch.pairs.push(in_writing_order(pair));
            gathered += bytes;
            if gathered >= COPY_TASK_BYTES || pending.is_empty() {
                dispatch.tasks.push(first..dispatch.pairs.len());
                first = dispatch.pairs.len();
                gathered = 0;
            }
        }
        dispatch
    }
}

/// The same copy in as few axes as it takes, ordered so that the destination is written front to back. If it
/// transposes, the last two axes are those along which the source and the destination are contiguous.
fn in_writing_order(pair @ [_, to]: [Tensor; 2]) -> [Region; 2] {
    let mut axes: Vec<_> = (0..to.rank()).collect();
    let selected = usize::from(pair.iter().any(|tensor| tensor.region().selection != NONE));
    axes[selected..].sort_by_key(|&axis| (to.shape()[axis] > 1, std::cmp::Reverse(to.strides()[axis])));
    let mut pair = pair.map(|tensor| tensor.permute(&axes));
    if selected == 0 {
        pair = with_axes_joined(pair);
        let from = pair[0];
        let rank = pair[0].rank();
        if let Some(contiguous) = (0..rank.saturating_sub(2)).find(|&axis| from.strides()[axis] == 1) {
            let mut axes: Vec<_> = (0..rank).collect();
            axes[contiguous..rank - 1].rotate_left(1);
            pair = pair.map(|tensor| tensor.permute(&axes));
        }
    }
    pair.map(|tensor| *tensor.region())
}

/// Joins each two neighbouring axes that both tensors allow to be joined.
fn with_axes_joined(mut pair: [Tensor; 2]) -> [Tensor; 2] {
    for axis in (1..pair[0].rank()).rev() {
        let mut shape = pair[0].shape().to_vec();
        let inner = shape.remove(axis);
        shape[axis - 1] *= inner;
        if let [Some(from), Some(to)] = pair.map(|tensor| tensor.try_reshape(&shape)) {
            pair = [from, to];
        }
    }
    pair
}
