//! Data that travels round the tiles between two buffers, and the control flow that moves it.

use super::{
    encode::{DISTANCE_BITS, SPILLED, X_STEPS, Y_STEPS},
    layout::Tiled,
    plan::{Place, Plan, X, Y, Z},
};
use tilerun_sdk::{ComputeSet, DType, Graph, Result, Tensor};

/// The tile that keeps the scalars of control flow.
pub(super) const CONTROL_TILE: usize = 0;

/// The variable that says how far a pattern spilled.
#[derive(Debug, Clone, Copy)]
pub(crate) struct OverflowInfo(pub Tensor);

impl OverflowInfo {
    fn word(self, word: usize) -> Tensor {
        self.0.slice(0, word..word + 1)
    }

    pub fn x_steps(self) -> Tensor {
        self.word(X_STEPS)
    }

    pub fn y_steps(self) -> Tensor {
        self.word(Y_STEPS)
    }

    pub fn spilled(self) -> Tensor {
        self.word(SPILLED)
    }
}

/// Spills go to earlier buckets, so buckets travel forward to their partition and dense operands backward to them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Forward,
    Backward,
}

/// `N` variables that travel together.
pub(crate) struct Ring<'a, const N: usize> {
    plan: &'a Plan,
    direction: Direction,
    buffers: [[Tiled; N]; 2],
    /// Which buffer holds the data now.
    index: Tensor,
    /// The numbers 0 and 1.
    constants: Tensor,
    /// What the tiles do with each buffer. It swaps the buffers too, which saves a superstep.
    work: [ComputeSet; 2],
    swap: ComputeSet,
}

impl<'a, const N: usize> Ring<'a, N> {
    /// The data starts in `first`. `work` adds a tile's vertex, given the tile's pieces of one buffer.
    pub fn new(
        graph: &mut Graph,
        plan: &'a Plan,
        name: &str,
        direction: Direction,
        first: [Tiled; N],
        work: impl Fn(&mut Graph, ComputeSet, Place, [Tensor; N]),
    ) -> Self {
        let buffers = [first, first.map(|buffer| buffer.like(graph, plan, "second buffer"))];
        let index = scalar(graph, "buffer index");
        let constants = graph.constant("buffer numbers", &[0u32, 1]);
        graph.map(&constants, CONTROL_TILE);
        let [zero, one, swap] = [name, name, "swap buffers"].map(|name| {
            let set = graph.compute_set(name);
            graph.vertex(set, CONTROL_TILE, "popsparse::BufferIndexUpdate<unsigned int>").tensor("index", &index).add();
            set
        });
        for (set, buffer) in [zero, one].into_iter().zip(buffers) {
            plan.places().for_each(|place| work(graph, set, place, buffer.map(|variable| variable.at(place))));
        }
        Self { plan, direction, buffers, index, constants, work: [zero, one], swap }
    }

    /// Readies the ring once the first buffer is filled, or while `fill` copies to it.
    pub fn start(&self, graph: &mut Graph, fill: &[(Tensor, Tensor)]) {
        graph.copy("fill buffers", &[fill, &[(self.constants.slice(0, 0..1), self.index)]].concat());
    }

    /// Like [`start`](Self::start), and then works on the data where it is.
    pub fn start_and_work(&self, graph: &mut Graph, fill: &[(Tensor, Tensor)]) {
        graph.copy("fill buffers", &[fill, &[(self.constants.slice(0, 1..2), self.index)]].concat());
        graph.execute(self.work[0]);
    }

    /// Shifts by one tile along each of `axes`, and works.
    pub fn step(&self, graph: &mut Graph, axes: &[usize]) -> Result<()> {
        self.shift(graph, axes, self.direction, N, self.work)
    }

    /// Visits the rest of the tiles along z.
    pub fn finish_round(&self, graph: &mut Graph) -> Result<()> {
        self.repeat(graph, self.plan.parts[Z] - 1, |graph| self.step(graph, &[Z]))
    }

    /// Repeats `body`, leaving it out altogether if it would never run.
    pub fn repeat(&self, graph: &mut Graph, count: usize, body: impl FnOnce(&mut Graph) -> Result<()>) -> Result<()> {
        if count == 0 { Ok(()) } else { graph.repeat(count, body) }
    }

    /// Brings together every spilled sub-group and every tile of its partition: z innermost, then y, then x.
    pub fn propagate(&self, graph: &mut Graph, overflow: OverflowInfo) -> Result<()> {
        // Shifting along z as well makes a round end at the z where it began.
        let round = |graph: &mut Graph| {
            self.step(graph, &[Y, Z])?;
            self.finish_round(graph)
        };
        if self.plan.parts[Y] > 1 {
            graph.repeat_by(&overflow.y_steps(), round)?;
        }
        if self.plan.parts[X] == 1 {
            return Ok(());
        }
        let wanted = scalar(graph, "sub-groups at this distance");
        let distance = scalar(graph, "x distance");
        let advance = graph.compute_set("next distance");
        let test = graph.compute_set("test distance");
        graph
            .vertex(advance, CONTROL_TILE, "popsparse::LoopIndexUpdate<unsigned int>")
            .tensor("index", &distance)
            .add();
        (graph.vertex(test, CONTROL_TILE, "popsparse::BitIsSet<unsigned short,unsigned int>"))
            .tensor("bits", &overflow.0.slice(0, DISTANCE_BITS..overflow.0.len()))
            .tensor("index", &distance)
            .tensor("out", &wanted)
            .add();
        graph.copy("first distance", &[(self.constants.slice(0, 0..1), distance)]);
        graph.repeat_by(&overflow.x_steps(), |graph| {
            self.shift(graph, &[X], self.direction, N, [self.swap; 2])?;
            graph.execute(advance);
            graph.execute(test);
            graph.branch(&wanted, |graph| graph.repeat(self.plan.parts[Y], round), |_| Ok(()))
        })
    }

    /// Undoes [`propagate`](Self::propagate) for the first variable of a ring that travels forward.
    pub fn retrace(&self, graph: &mut Graph, overflow: OverflowInfo) -> Result<()> {
        [(X, overflow.x_steps()), (Y, overflow.y_steps())].into_iter().try_for_each(|(axis, steps)| {
            graph.repeat_by(&steps, |graph| self.shift(graph, &[axis], Direction::Backward, 1, [self.swap; 2]))
        })
    }

    /// Takes the first variable the last step of its round along z, into `home`.
    pub fn return_home(&self, graph: &mut Graph, home: Tiled) -> Result<()> {
        self.on_current(graph, |graph, side| {
            graph.copy("return home", &rotated(self.buffers[side][0], home, &[Z], self.direction));
        })
    }

    fn shift(
        &self,
        graph: &mut Graph,
        axes: &[usize],
        direction: Direction,
        count: usize,
        then: [ComputeSet; 2],
    ) -> Result<()> {
        self.on_current(graph, |graph, side| {
            let variables = self.buffers[side].into_iter().zip(self.buffers[1 - side]).take(count);
            graph.copy(
                "shift",
                &variables.flat_map(|(from, to)| rotated(from, to, axes, direction)).collect::<Vec<_>>(),
            );
            graph.execute(then[1 - side]);
        })
    }

    fn on_current(&self, graph: &mut Graph, body: impl Fn(&mut Graph, usize)) -> Result<()> {
        let body = &body;
        let on = |side| {
            move |graph: &mut Graph| {
                body(graph, side);
                Ok(())
            }
        };
        graph.branch(&self.index, on(1), on(0))
    }
}

fn scalar(graph: &mut Graph, name: &str) -> Tensor {
    let scalar = graph.variable(name, DType::Uint, &[1]);
    graph.map(&scalar, CONTROL_TILE);
    scalar
}

/// The copies that move every tile's piece one place along each of `axes`, cyclically.
fn rotated(from: Tiled, to: Tiled, axes: &[usize], direction: Direction) -> Vec<(Tensor, Tensor)> {
    let mut pairs = vec![(from.0, to.0)];
    for &axis in axes {
        let len = from.0.shape()[axis];
        let by = if direction == Direction::Forward { 1 } else { len - 1 };
        let split = |(from, to): (Tensor, Tensor)| {
            [
                (from.slice(axis, 0..len - by), to.slice(axis, by..len)),
                (from.slice(axis, len - by..len), to.slice(axis, 0..by)),
            ]
        };
        pairs = pairs.into_iter().flat_map(split).filter(|(from, _)| !from.is_empty()).collect();
    }
    pairs
}
