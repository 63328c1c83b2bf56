//! Recurrent layers. A tile takes some units of one direction for some of the batch, and keeps their weights and their
//! state. Tiles that share a direction's units exchange what they have computed after each phase of a step.

use super::common::{as_type, check_floats, check_indices, describe};
use crate::{activations::Activations, cell::Cell};
use schemars::JsonSchema;
use serde::Deserialize;
use std::ops::Range;
use tilerun_kernels::pieces;
use tilerun_sdk::{DType, Fact, Graph, Op, Operand, Result, Size, Target, Tensor, bail, ensure};

tilerun_sdk::register!(ops: Lstm, Gru, Rnn);

/// The units whose weights lie together.
const PANEL: usize = 64;
/// On the host, threads share a step only if each gets this many multiplications, since they must meet after it.
const LEAST_STEP_WORK: usize = 1 << 17;
/// On the host, the multiplications that are worth a thread, and those after which Ctrl-C is looked for.
const TASK_WORK: Range<usize> = 1 << 16..1 << 29;

const X: &str = "x times its weights plus the biases, [steps, batch, directions, gates·units]";
const R: &str = "the state's weights, [directions, gates·units, units]";
const H: &str = "the first state, [directions, batch, units]";
const LENGTHS: &str = "the steps of each sequence, [batch]";

#[derive(Deserialize, JsonSchema)]
struct Recurrence {
    /// Whether the first direction runs from the last step to the first. A second one always does.
    #[serde(default)]
    reverse: bool,
    /// The greatest magnitude of a gate's input.
    clip: Option<f32>,
    #[serde(flatten)]
    activations: Activations,
}

/// The recurrence of an LSTM, whose gates are in ONNX's order: input, output, forget and cell. The results are the state
/// after each step, as [steps, batch, directions, units], the last state and the last cell.
#[derive(Deserialize, JsonSchema)]
struct Lstm {
    #[serde(flatten)]
    recurrence: Recurrence,
    /// Whether the forget gate is 1 minus the input gate.
    #[serde(default)]
    input_forget: bool,
}

/// The recurrence of a GRU, whose gates are in ONNX's order: update, reset and hidden. The results are the state after
/// each step, as [steps, batch, directions, units], and the last state.
#[derive(Deserialize, JsonSchema)]
struct Gru {
    #[serde(flatten)]
    recurrence: Recurrence,
    /// Whether the reset gate scales the state's product, as in PyTorch, and not the state.
    #[serde(default)]
    linear_before_reset: bool,
}

/// The recurrence of a layer with one gate. The results are the state after each step, as
/// [steps, batch, directions, units], and the last state.
#[derive(Deserialize, JsonSchema)]
struct Rnn {
    #[serde(flatten)]
    recurrence: Recurrence,
}

macro_rules! recurrent_ops {
    ($($op:ident $name:literal $inputs:tt, |$this:pat_param| $cell:expr;)*) => {$(
        impl Op for $op {
            const NAME: &str = $name;
            const INPUTS: &[&str] = &$inputs;
            const OPTIONAL_INPUTS: usize = Self::INPUTS.len() - 2;
            const TAKES_VIEWS: bool = true;
            const SHARES_PLANS: bool = true;

            fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
                let $this = self;
                self.recurrence.outputs($cell, inputs)
            }

            fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
                let $this = &self;
                self.recurrence.plan($cell, graph, inputs)
            }
        }
    )*};
}

recurrent_ops! {
    Lstm "popnn.lstm" [X, R, H, "the first cell, likewise", "the peepholes, [directions, 3·units]", LENGTHS],
        |op| if op.input_forget { Cell::CoupledLstm } else { Cell::Lstm };
    Gru "popnn.gru" [X, R, H, "the bias of the hidden gate's product, [directions, units]", LENGTHS],
        |op| if op.linear_before_reset { Cell::LinearGru } else { Cell::Gru };
    Rnn "popnn.rnn" [X, R, H, LENGTHS], |_| Cell::Rnn;
}

/// An op's inputs, each of which may be left out with all that follow it.
struct Inputs<'a, T> {
    states: &'a [T],
    /// Peepholes or a bias.
    vectors: Option<&'a T>,
    lengths: Option<&'a T>,
}

impl<'a, T> Inputs<'a, T> {
    fn new(cell: Cell, all: &'a [T]) -> Self {
        let end_of_states = 2 + cell.states();
        let has_vectors = cell.vectors() > 0;
        Self {
            states: &all[2..end_of_states.min(all.len())],
            vectors: all.get(end_of_states).filter(|_| has_vectors),
            lengths: all.get(end_of_states + usize::from(has_vectors)),
        }
    }
}

impl Recurrence {
    fn outputs(&self, cell: Cell, inputs: &[Fact]) -> Result<Vec<Fact>> {
        let given = Inputs::new(cell, inputs);
        let floats = &inputs[..inputs.len() - usize::from(given.lengths.is_some())];
        check_floats(&["x", "the weights", "the first state", "the fourth input", "the peepholes"], floats)?;
        let ([steps, batch, _, _], [directions, _, units]) = (&inputs[0].shape[..], &inputs[1].shape[..]) else {
            bail!("x needs 4 axes and the weights 3, but they are {:?} and {:?}", inputs[0].shape, inputs[1].shape);
        };
        let check = |name: &str, fact: &Fact, shape: &[&Size]| {
            let shape: Vec<_> = shape.iter().map(|&size| size.clone()).collect();
            ensure!(fact.may_have_shape(&shape), "{name} must have the shape {shape:?}, not {:?}", fact.shape);
            Ok(())
        };
        let sums = units * cell.gates();
        check("x", &inputs[0], &[steps, batch, directions, &sums])?;
        check("the state's weights", &inputs[1], &[directions, &sums, units])?;
        given.states.iter().try_for_each(|state| check("a first state", state, &[directions, batch, units]))?;
        if let Some(vectors) = given.vectors {
            check("the peepholes or the bias", vectors, &[directions, &(units * cell.vectors())])?;
        }
        if let Some(lengths) = given.lengths {
            check("the lengths", lengths, &[batch])?;
            check_indices("the lengths", lengths)?;
        }
        ensure!(self.clip.is_none_or(|clip| clip > 0.0), "clip must be above zero");
        if let Some(directions) = directions.value() {
            ensure!((1..=2).contains(&directions), "there must be one direction or two, not {directions}");
            self.activations.table(cell, directions as usize)?;
        }
        let mut results = vec![Fact::new(inputs[0].dtype, [steps, batch, directions, units])];
        results.resize(1 + cell.states(), Fact::new(inputs[0].dtype, [directions, batch, units]));
        Ok(results)
    }

    fn plan(&self, cell: Cell, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let shape = self.outputs(cell, &graph.facts(inputs))?[0].fixed_shape()?;
        let [steps, batch, directions, units] = shape[..] else { bail!("the result must have 4 axes") };
        let mut tensors = Vec::new();
        for input in inputs {
            tensors.push(as_type(graph, *input, if input.dtype().is_float() { DType::Float } else { DType::Int })?);
        }
        let given = Inputs::new(cell, &tensors);
        let x = tensors[0].reshape(&[steps, batch, directions, cell.gates(), units]);
        let weights = tensors[1].reshape(&[directions, cell.gates(), units, units]).permute(&[0, 1, 3, 2]);
        let vectors = given.vectors.map(|vectors| vectors.reshape(&[directions, cell.vectors(), units]));
        let functions = self.activations.table(cell, directions)?;

        let y = graph.variable("states", DType::Float, &shape);
        let kept = graph.variable("state", DType::Float, &[2, directions, batch, units]);
        let messages = graph.variable("messages", DType::Float, &[2, directions, batch, units]);
        let shares = share_out(graph.target(), cell, [steps, batch, directions, units]);
        let clocks = graph.variable("clocks", DType::Uint, &[shares.len()]);
        let first_state = |graph: &mut Graph, number: usize| match given.states.get(number) {
            Some(state) => *state,
            None => graph.constant("zero", &[0f32]).broadcast(&[directions, batch, units]),
        };
        let mut copies = vec![
            (first_state(graph, 0), messages.at(0, 0)),
            (first_state(graph, 0), kept.at(0, 0)),
            (first_state(graph, 1), kept.at(0, 1)),
            (graph.constant("zero", &[0u32]).broadcast(clocks.shape()), clocks),
        ];

        let phases = steps * cell.phases();
        let are_apart = shares.iter().all(|share| share.units.len() == units);
        let phase_work = shares.first().map_or(0, |share| share.rows.len() * cell.gates() * units * units);
        let phases_at_once = if are_apart { (TASK_WORK.end / phase_work.max(1)).clamp(1, phases.max(1)) } else { 1 };
        let rounds = phases.div_ceil(phases_at_once);
        let sets: Vec<_> = (0..rounds.min(2)).map(|_| graph.compute_set("recur")).collect();
        for (number, Share { direction, rows, units }) in shares.iter().enumerate() {
            let tile = number % graph.target().tiles;
            let own = |pair: Tensor| pair.at(1, *direction).slice(1, rows.clone()).slice(2, units.clone());
            let y = y.at(2, *direction).slice(1, rows.clone()).slice(2, units.clone());
            let clock = clocks.slice(0, number..number + 1);
            [own(kept), own(messages), y, clock].iter().for_each(|tensor| graph.map(tensor, tile));

            let mut home = Home { graph, tile, copies: &mut copies };
            let x = home.rows(x.at(2, *direction).slice(1, rows.clone()).slice(3, units.clone()));
            let panel = |start: usize| weights.at(0, *direction).slice(2, start..units.end.min(start + PANEL));
            let panels: Vec<_> = units.clone().step_by(PANEL).map(|start| home.packed(panel(start))).collect();
            let vectors = vectors.map(|vectors| home.rows(vectors.at(0, *direction).slice(1, units.clone())));
            let lengths = given.lengths.map(|lengths| home.rows(lengths.slice(0, rows.clone())));
            let functions = graph.constant("functions", &functions[*direction]);
            for (parity, &set) in sets.iter().enumerate() {
                (graph.vertex(set, tile, "popnn::Recur").tensor("x", &x).tensor("y", &y))
                    .list("weights", panels.iter().copied())
                    .list("vectors", vectors)
                    .list("lengths", lengths)
                    .tensor("heard", &messages.at(0, parity).at(0, *direction).slice(0, rows.clone()))
                    .tensor("told", &own(messages).at(0, 1 - parity))
                    .tensor("kept", &own(kept))
                    .tensor("clock", &clock)
                    .tensor("functions", &functions)
                    .scalar("cell", cell as u32)
                    .scalar("phases", phases_at_once)
                    .scalar("reverse", self.reverse || *direction == 1)
                    .scalar("clip", self.clip.unwrap_or(f32::INFINITY))
                    .add();
            }
        }
        graph.copy("start", &copies);
        if rounds >= 2 {
            graph.repeat(rounds / 2, |graph| {
                sets.iter().for_each(|&set| graph.execute(set));
                Ok(())
            })?;
        }
        if rounds % 2 == 1 {
            graph.execute(sets[0]);
        }

        let results = [y, kept.at(0, 0), kept.at(0, 1)].into_iter().take(1 + cell.states());
        let results = results.map(|result| as_type(graph, result.into(), inputs[0].dtype()).map(Operand::from));
        let results = results.collect();
        let flops = y.len().saturating_mul(2 * cell.gates() * units);
        describe(graph, &format!("{steps} steps of {units} units"), shares.len(), flops);
        results
    }
}

/// What one tile computes.
struct Share {
    direction: usize,
    rows: Range<usize>,
    units: Range<usize>,
}

fn share_out(target: &Target, cell: Cell, [steps, batch, directions, units]: [usize; 4]) -> Vec<Share> {
    let step_work = (batch * units).saturating_mul(cell.gates() * units);
    let grain = if target.is_host() { PANEL } else { Target::vector_width(DType::Float) };
    let [row_parts, unit_parts] = if target.is_host() {
        // Threads that take rows of their own never wait for one another.
        let threads = target.threads.div_ceil(directions);
        let row_parts = threads.min(batch).min(step_work.saturating_mul(steps) / TASK_WORK.start).max(1);
        [row_parts, (threads / row_parts).min(step_work / row_parts / LEAST_STEP_WORK)]
    } else {
        // Tiles that take units of their own hold no weight twice.
        let tiles = pieces::count(target, step_work.saturating_mul(directions)) / directions;
        let unit_parts = tiles.min(units.div_ceil(grain)).max(1);
        [tiles / unit_parts, unit_parts]
    };
    let ranges = |size: usize, grain: usize, parts: usize| {
        let parts = parts.max(1).min(size.div_ceil(grain));
        (0..parts).map(move |part| pieces::part(size, grain, part, parts))
    };
    let mut shares = Vec::new();
    for direction in 0..directions {
        for rows in ranges(batch, 1, row_parts) {
            shares.extend(ranges(units, grain, unit_parts).map(|units| Share { direction, rows: rows.clone(), units }));
        }
    }
    shares
}

/// Brings a tile what it reads in every step, so that no step has to.
struct Home<'a, 'b> {
    graph: &'a mut Graph<'b>,
    tile: usize,
    copies: &'a mut Vec<(Tensor, Tensor)>,
}

impl Home<'_, '_> {
    fn copied(&mut self, tensor: Tensor) -> Tensor {
        let copy = self.graph.variable("share", tensor.dtype(), tensor.shape());
        self.graph.map(&copy, self.tile);
        self.copies.push((tensor, copy));
        copy
    }

    /// With each row contiguous.
    fn rows(&mut self, tensor: Tensor) -> Tensor {
        if self.graph.target().is_host() && tensor.strides().last() == Some(&1) { tensor } else { self.copied(tensor) }
    }

    /// Wholly contiguous.
    fn packed(&mut self, weights: Tensor) -> Tensor {
        if !self.graph.is_constant(&weights.into()) {
            return self.copied(weights);
        }
        self.graph.pack_tensor(&weights, "row-major", DType::Float, weights.shape(), |encoding| {
            if let (Some(weights), Some(packed)) = (encoding.dense::<f32>(), encoding.output::<f32>(0)) {
                weights.copy_to(packed);
            }
            Ok(())
        })
    }
}
