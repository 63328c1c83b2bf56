//! The graph that a planner adds to.

use super::{Operand, Selection, Tensor, VertexBuilder, dtype_code};
use crate::{DType, Element, Result, Target, ensure, shim::ProgramContext};
use std::{ffi::c_void, hash::Hash, ops::Range};
use tilerun_abi::{BlockKind, GraphTableRef, PlanCall, Region};

/// Builds one step of a program.
///
/// A program is a series of supersteps: compute sets and copies, under control flow. The runtime works out the
/// exchange from where each vertex and its tensors are, so a planner connects tensors wherever they lie.
///
/// Most methods return no errors. The runtime notes the first mistake, and fails the step with it.
pub struct Graph<'a> {
    pub(super) builder: *mut c_void,
    pub(super) table: GraphTableRef,
    context: &'a ProgramContext,
}

/// Vertices that run in one superstep. No two may write one element, and none may read what another writes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ComputeSet(pub(super) u32);

/// A box of a tensor that lies on one tile: see [`Graph::pieces`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Piece {
    /// The tile.
    pub tile: usize,
    /// A range of each axis, for [`Tensor::window`].
    pub ranges: Vec<Range<usize>>,
}

impl Piece {
    /// Cuts each axis of `shape` into as many even `parts`, or fewer if it is shorter. The boxes go to tiles 0, 1, and
    /// so on, in row-major order. An empty shape has none.
    ///
    /// # Panics
    /// Unless `parts` has an entry for each axis.
    #[track_caller]
    pub fn grid(shape: &[usize], parts: &[usize]) -> Vec<Self> {
        assert!(shape.len() == parts.len(), "cannot cut {shape:?} into {parts:?} parts");
        let mut boxes = vec![Vec::new()];
        for (&size, &parts) in shape.iter().zip(parts) {
            let parts = parts.max(1).min(size);
            let range = |part| crate::divide_work(size, 1, part, parts);
            let cut = |outer: &Vec<_>| (0..parts).map(|part| [&outer[..], &[range(part)]].concat()).collect::<Vec<_>>();
            boxes = boxes.iter().flat_map(cut).collect();
        }
        boxes.into_iter().enumerate().map(|(tile, ranges)| Self { tile, ranges }).collect()
    }
}

/// Calls one of the runtime's graph functions.
macro_rules! call {
    ($graph:expr, $function:ident($($argument:expr),*)) => {{
        let function = $graph.table.$function();
        let builder = $graph.builder;
        // SAFETY: the builder is valid while the graph is, and the runtime checks every other argument.
        unsafe { function(builder, $($argument),*) }
    }};
}
pub(super) use call;

/// Calls a graph function that ABI 1.0 lacks.
macro_rules! call_newer {
    ($graph:expr, $function:ident($($argument:expr),*)) => {{
        let function = $graph.table.$function().expect("a runtime loads no plugin of a later ABI than its own");
        let builder = $graph.builder;
        // SAFETY: as in `call`.
        unsafe { function(builder, $($argument),*) }
    }};
}
pub(super) use call_newer;

impl<'a> Graph<'a> {
    /// # Safety
    /// The call's builder must be valid for `'a`.
    pub(crate) unsafe fn new(call: &PlanCall, context: &'a ProgramContext) -> Self {
        Self { builder: call.builder, table: call.table, context }
    }

    pub(crate) fn add_output(&mut self, output: &Operand) {
        call!(self, add_output(&output.to_abi()));
    }

    pub(crate) fn blame_input(&mut self, input: usize) {
        call_newer!(self, blame_input(input));
    }

    /// The machine to plan for.
    pub fn target(&self) -> &'a Target {
        &self.context.target
    }

    /// A new row-major variable. It holds nothing useful until it is written, and takes memory only from its first use
    /// to its last.
    #[track_caller]
    pub fn variable(&mut self, name: &str, dtype: DType, shape: &[usize]) -> Tensor {
        Tensor::whole(call!(self, add_variable(name.into(), dtype_code(dtype), shape.into())), dtype, shape)
    }

    /// A new variable that starts as zeros in each session, and keeps its content from one run to the next.
    #[track_caller]
    pub fn state(&mut self, name: &str, dtype: DType, shape: &[usize]) -> Tensor {
        let tensor = self.variable(name, dtype, shape);
        call_newer!(self, keep_variable(tensor.region().variable));
        tensor
    }

    /// A new one-dimensional variable that always holds `elements`.
    ///
    /// Unless it is mapped, each tile has its own copy of the parts that its vertices read, and none is exchanged.
    pub fn constant<T: Element>(&mut self, name: &str, elements: &[T]) -> Tensor {
        let tensor = self.variable(name, T::DTYPE, &[elements.len()]);
        call!(self, set_constant(tensor.region().variable, bytemuck::cast_slice(elements).into()));
        tensor
    }

    /// Registers row numbers for [`Tensor::select`]. One selection serves any number of tensors.
    pub fn selection(&mut self, rows: &[u32]) -> Selection {
        let bound = rows.iter().max().map_or(0, |&row| row as usize + 1);
        Selection { id: call!(self, add_selection(rows.into())), len: rows.len(), bound }
    }

    /// Puts a tensor's elements in a tile's memory. Map each element of a variable once, or none.
    ///
    /// A variable that is left unmapped is spread evenly once a step uses it. One that an earlier step placed stays
    /// where it is, and on the host nothing is placed: then this does nothing.
    pub fn map(&mut self, tensor: &Tensor, tile: usize) {
        call!(self, map(tensor.region(), tile));
    }

    /// Whether any of the tensor's variable is on a tile yet.
    pub fn is_mapped(&self, tensor: &Tensor) -> bool {
        call!(self, is_mapped(tensor.region().variable))
    }

    /// Cuts a tensor into boxes that each lie on one tile, so that work can go where its data is.
    ///
    /// An unmapped variable is spread evenly first. On the host, the pieces are of a size that suits a thread.
    pub fn pieces(&mut self, tensor: &Tensor) -> Vec<Piece> {
        let mut len = 0;
        let numbers = call!(self, pieces(tensor.region(), &mut len));
        // SAFETY: the runtime returns `len` numbers, valid until the next call.
        let numbers = unsafe { std::slice::from_raw_parts(numbers, len) };
        let piece = |numbers: &[usize]| Piece {
            tile: numbers[0],
            ranges: numbers[1..].chunks_exact(2).map(|ends| ends[0]..ends[1]).collect(),
        };
        numbers.chunks_exact(1 + 2 * tensor.rank()).map(piece).collect()
    }

    /// Among how many tiles to share a simple loop over this many elements, so that each has enough to be worth
    /// starting. It does not depend on the threads, so sums may be split by it.
    pub fn tiles_for(&self, elements: usize) -> usize {
        let least = if self.target().is_host() { 1 << 15 } else { 8 * self.target().workers };
        (elements / least).clamp(1, self.target().tiles)
    }

    /// A new, empty compute set. It runs wherever [`execute`](Self::execute) puts it.
    pub fn compute_set(&mut self, name: &str) -> ComputeSet {
        ComputeSet(call!(self, add_compute_set(name.into())))
    }

    /// Starts a vertex of the named type, from this plugin or one that it requires.
    pub fn vertex<'b>(&'b mut self, set: ComputeSet, tile: usize, name: &'b str) -> VertexBuilder<'b> {
        VertexBuilder::new(self, set, tile, name)
    }

    /// Runs another op at this point, as a step would, and returns its outputs:
    /// `graph.call("popops.reduce", &[x.into()], &[("axis", 0.into())])`.
    ///
    /// The op is of this plugin or of one that it requires. The inputs may be views. Write to neither them nor the
    /// outputs afterwards, since the op may keep what it made of them for later steps. For the same reason a call
    /// cannot be inside a loop or a branch. Calls nest at most 16 deep, and one that fails always fails the step.
    ///
    /// The op's operations are added to the step's, and its line about the plan serves if the step has none yet. A later
    /// [`describe_plan`](Self::describe_plan) replaces both. The step [shares its plan](super::Op::SHARES_PLANS) only if
    /// every op that it calls allows that too.
    pub fn call(
        &mut self,
        op: &str,
        inputs: &[Operand],
        options: &[(&str, serde_json::Value)],
    ) -> Result<Vec<Operand>> {
        let inputs: Vec<_> = inputs.iter().map(|input| input.to_abi()).collect();
        let options = options.iter().cloned().collect::<serde_json::Value>().to_string();
        let mut len = 0;
        let outputs =
            call_newer!(self, call_op(op.into(), inputs.as_slice().into(), options.as_str().into(), &mut len));
        // The runtime has the cause, and reports it in place of this.
        ensure!(!outputs.is_null(), "the call of {op} failed");
        // SAFETY: the runtime returns `len` operands, valid until the next call.
        unsafe { std::slice::from_raw_parts(outputs, len) }.iter().map(Operand::from_abi).collect()
    }

    /// Runs an element-wise vertex on the tiles of the first input, to whose shape the others are broadcast, and returns
    /// its field `out`. Only the stock plugins may rely on it.
    #[doc(hidden)]
    pub fn element_wise(&mut self, name: &str, vertex: &str, inputs: &[(&str, Tensor)], result: DType) -> Tensor {
        let first = inputs[0].1;
        let out = self.variable(name, result, first.shape());
        let set = self.compute_set(name);
        for piece in self.pieces(&first) {
            let out = out.window(&piece.ranges);
            self.map(&out, piece.tile);
            let mut vertex = self.vertex(set, piece.tile, vertex).tensor("out", &out);
            for (field, input) in inputs {
                vertex = vertex.tensor(field, &input.broadcast(first.shape()).window(&piece.ranges));
            }
            vertex.add();
        }
        self.execute(set);
        out
    }

    /// Runs a compute set at this point. One with no vertices costs nothing.
    pub fn execute(&mut self, set: ComputeSet) {
        call!(self, execute(set.0));
    }

    /// Copies the first tensor of each pair to the second, of the same shape and type, all in one superstep.
    ///
    /// A variable that is never mapped and that no step reads stays with the host: a copy to it costs no cycles.
    pub fn copy(&mut self, name: &str, pairs: &[(Tensor, Tensor)]) {
        let pairs: Vec<_> = pairs.iter().map(|(from, to)| [*from.region(), *to.region()]).collect();
        call!(self, copy(name.into(), pairs.as_slice().into()));
    }

    /// Sets row `i` of the matrix `to` to row `rows[i]` of the matrix `from`, or to zeros where that is `u32::MAX`.
    ///
    /// `rows` is a `uint` vector that is read as the program runs, so the exchange is counted then. It steers the
    /// exchange and takes no tile memory.
    pub fn copy_rows(&mut self, name: &str, from: &Tensor, rows: &Tensor, to: &Tensor) {
        call!(self, copy_rows(name.into(), &[from, rows, to].map(|tensor| *tensor.region())));
    }

    /// Runs what `body` adds `count` times.
    pub fn repeat(&mut self, count: usize, body: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.block(BlockKind::REPEAT, count as u64, None, body)
    }

    /// Runs what `body` adds as many times as `count`, a tensor of one integer, says on entry.
    pub fn repeat_by(&mut self, count: &Tensor, body: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.block(BlockKind::REPEAT_BY, 0, Some(count.region()), body)
    }

    /// Runs what `body` adds for as long as `flag`, a tensor of one integer, is not zero.
    pub fn repeat_while(&mut self, flag: &Tensor, body: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.block(BlockKind::WHILE, 0, Some(flag.region()), body)
    }

    /// Runs what `set` adds if `flag`, a tensor of one integer, is not zero, and otherwise what `clear` adds.
    pub fn branch(
        &mut self,
        flag: &Tensor,
        set: impl FnOnce(&mut Self) -> Result<()>,
        clear: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.block(BlockKind::IF, 0, Some(flag.region()), set)?;
        self.block(BlockKind::ELSE, 0, None, clear)
    }

    fn block(
        &mut self,
        kind: BlockKind,
        count: u64,
        scalar: Option<&Region>,
        body: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        call!(self, begin_block(kind, count, scalar));
        let outcome = body(self);
        call!(self, end_block());
        outcome
    }

    /// Gives the summary and the profile one line about the plan, and the step's useful floating-point operations.
    pub fn describe_plan(&mut self, plan: &str, flops: f64) {
        call!(self, describe_plan(plan.into(), flops));
    }

    /// What an earlier step of this plugin, in this program, got for `key`; or else what `make` returns. It lets steps
    /// share a plan or variables. A key is text, or anything else that can be hashed and cloned.
    pub fn memo<T: Clone + Send + 'static>(
        &mut self,
        key: &(impl ?Sized + Eq + Hash + ToOwned<Owned: Eq + Hash + Send + 'static>),
        make: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.context.memo.get_or_make(key, || make(self))
    }
}
