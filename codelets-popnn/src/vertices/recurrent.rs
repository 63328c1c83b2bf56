//! The steps of a recurrent layer, for some of its units.

use super::panel::add_products;
use crate::{activations::Activation, cell::Cell, costs};
use std::ops::Range;
use tilerun_sdk::{
    Cycles, Fields, InOut, Input, Isa, List, Output, Result, Strided, Target, Vertex, VertexKind, Worker, bail, ensure,
};

tilerun_sdk::register!(vertices: Recur);

/// Runs the next phases of a recurrent layer. A step is one phase, or two for a GRU whose reset gate scales the state.
#[derive(Fields)]
struct Recur {
    /// `[steps, batch, gates, units]`, each row contiguous.
    x: Strided<Input<f32>>,
    /// `[gates, all units, width]`, where the widths add up to the units.
    weights: List<Input<f32>>,
    /// None, or an LSTM's peepholes `[3, units]`, or a GRU's bias `[1, units]`.
    vectors: List<Strided<Input<f32>>>,
    /// None, or the steps of each sequence `[batch]`.
    lengths: List<Input<i32>>,
    /// `[batch, all units]`: what all the units told after the last phase.
    heard: Input<f32>,
    /// `[batch, units]`: the state, which between a GRU's two phases is scaled by the reset gate.
    told: Output<f32>,
    /// `[2, batch, units]`: the state, and an LSTM's cell or a GRU's update gate.
    kept: InOut<f32>,
    /// `[steps, batch, units]`: the state after each step, each row contiguous.
    y: Strided<InOut<f32>>,
    /// How many phases have run.
    clock: InOut<u32>,
    /// For each activation, its number and the bits of its two parameters.
    functions: Input<u32>,
    /// 0 for one gate, 1 for an LSTM, 2 if its gates are coupled, 3 for a GRU, and 4 if that is linear before its reset.
    cell: u32,
    /// How many phases to run, if so many are left. More than one needs all the units.
    phases: u32,
    /// Whether the last step comes first.
    reverse: bool,
    /// The greatest magnitude of a gate's input.
    clip: f32,
}

impl Recur {
    /// The steps, the batch, the gates and the units. An estimator may be given any shape.
    fn sizes(&self) -> [usize; 4] {
        self.x.shape().try_into().unwrap_or_default()
    }

    fn all_units(&self) -> usize {
        self.heard.shape().last().copied().unwrap_or(0)
    }

    fn check(&self, cell: Cell) -> Result<()> {
        let [steps, batch, gates, units] = self.sizes();
        let panels = || (0..self.weights.len()).map(|panel| self.weights.shape(panel));
        let fits = gates == cell.gates()
            && batch * units > 0
            && panels().all(|shape| shape.len() == 3 && shape[..2] == [gates, self.all_units()])
            && panels().map(|shape| shape[2]).sum::<usize>() == units
            && self.vectors.iter().all(|vectors| vectors.shape() == [cell.vectors(), units])
            && self.lengths.iter().all(|lengths| lengths.len() == batch)
            && self.heard.shape() == [batch, self.all_units()]
            && [self.told.len(), self.kept.len(), self.clock.len()] == [batch * units, 2 * batch * units, 1]
            && self.y.shape() == [steps, batch, units]
            && self.functions.len() == 3 * cell.usual_functions().len()
            && (self.phases <= 1 || units == self.all_units());
        ensure!(fits && self.clip > 0.0, "its fields do not suit an x of shape {:?}", self.x.shape());
        for &length in self.lengths.iter().flatten() {
            ensure!((0..=steps as i64).contains(&length.into()), "a length must be 0 to {steps}, not {length}");
        }
        Ok(())
    }

    /// Sets the sums of some gates, `[gates, batch, units]`, to the step's x plus the products of what was heard.
    fn add_up(&self, isa: Isa, cell: Cell, step: usize, gates: Range<usize>, heard: &[f32], sums: &mut [f32]) {
        let [_, batch, _, units] = self.sizes();
        let x = self.x.view().at(step);
        let bias = self.vectors.iter().next().map(|vectors| vectors.row(0));
        for gate in gates {
            let sums = &mut sums[gate * batch * units..][..batch * units];
            let is_hidden = gate == 2 && cell.states() == 1;
            for (row, sums) in sums.chunks_exact_mut(units).enumerate() {
                // The reset gate must scale this product alone.
                if is_hidden && cell == Cell::LinearGru {
                    sums.fill(0.0);
                } else {
                    sums.copy_from_slice(x.at(row).row(gate));
                }
                if let Some(bias) = bias.filter(|_| is_hidden) {
                    sums.iter_mut().zip(bias).for_each(|(sum, bias)| *sum += bias);
                }
            }
            let mut first_unit = 0;
            for panel in self.weights.iter() {
                let len = panel.len() / cell.gates();
                add_products(isa, heard, batch, &panel[gate * len..][..len], &mut sums[first_unit..], units);
                first_unit += len / self.all_units();
            }
        }
    }

    /// Takes the new states of the sequences that have this step. As in onnxruntime, an empty one's states are zero.
    fn finish_step(&mut self, step: usize, new_states: &[f32]) {
        let [_, batch, _, units] = self.sizes();
        let lengths = self.lengths.iter().next();
        let mut y = self.y.view_mut();
        let mut y = y.at(step);
        for (place, (kept, new)) in self.kept.chunks_exact_mut(units).zip(new_states.chunks_exact(units)).enumerate() {
            let length = lengths.map_or(usize::MAX, |lengths| lengths[place % batch] as usize);
            if step < length {
                kept.copy_from_slice(new);
            } else if length == 0 {
                kept.fill(0.0);
            }
            match place < batch {
                true if step < length => y.row(place).copy_from_slice(new),
                true => y.row(place).fill(0.0),
                false => {}
            }
        }
        self.told.copy_from_slice(&self.kept[..batch * units]);
    }
}

/// The element-wise part of a step. Each function leaves the new states at the start of the sums.
struct Gates {
    isa: Isa,
    clip: f32,
    functions: [Activation; 3],
}

impl Gates {
    fn activate(&self, function: usize, sums: &mut [f32]) {
        self.functions[function].apply(self.isa, self.clip, sums);
    }

    fn lstm(&self, is_coupled: bool, peepholes: Option<[&[f32]; 3]>, old_cell: &[f32], sums: &mut [f32]) {
        let [input, output, forget, cell] = equal_parts(sums);
        let peep = |gate: usize, sums: &mut [f32], cell: &[f32]| {
            let weights = peepholes.map_or(&[][..], |peepholes| peepholes[gate]).iter().cycle();
            weights.zip(cell).zip(sums).for_each(|((weight, cell), sum)| *sum += weight * cell);
        };
        peep(0, input, old_cell);
        self.activate(0, input);
        if is_coupled {
            forget.iter_mut().zip(&*input).for_each(|(forget, input)| *forget = 1.0 - input);
        } else {
            peep(2, forget, old_cell);
            self.activate(0, forget);
        }
        self.activate(1, cell);
        for (((cell, input), forget), old) in cell.iter_mut().zip(&*input).zip(&*forget).zip(old_cell) {
            *cell = forget * old + input * *cell;
        }
        peep(1, output, cell);
        self.activate(0, output);
        let state = input;
        state.copy_from_slice(cell);
        self.functions[2].apply(self.isa, f32::INFINITY, state);
        state.iter_mut().zip(&*output).for_each(|(state, output)| *state *= output);
        output.copy_from_slice(cell);
    }

    /// From the update gate, and the sums of the hidden one.
    fn finish_gru(&self, old_state: &[f32], sums: &mut [f32]) {
        let [update, _, hidden] = equal_parts(sums);
        self.activate(1, hidden);
        for ((update, hidden), old) in update.iter_mut().zip(&*hidden).zip(old_state) {
            *update = (1.0 - *update) * hidden + *update * old;
        }
    }
}

fn equal_parts<const COUNT: usize>(values: &mut [f32]) -> [&mut [f32]; COUNT] {
    let mut parts = values.chunks_exact_mut(values.len() / COUNT);
    std::array::from_fn(|_| parts.next().unwrap_or_default())
}

impl Vertex for Recur {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        "popnn::Recur".into()
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let Some(&cell) = Cell::ALL.get(self.cell as usize) else { bail!("no cell has the number {}", self.cell) };
        self.check(cell)?;
        let [steps, batch, _, units] = self.sizes();
        let len = batch * units;
        let isa = worker.isa();
        let (words, _) = self.functions.as_chunks();
        let [first, second, third] = [0, 1, 2].map(|place| Activation::from_words(words[place % words.len()]));
        let gates = Gates { isa, clip: self.clip, functions: [first?, second?, third?] };
        let sums = &mut worker.scratch()[..cell.gates() * len];

        let start = self.clock[0] as usize;
        let end = (start + self.phases as usize).min(steps * cell.phases());
        for phase in start..end {
            let done = phase / cell.phases();
            let step = if self.reverse { steps - 1 - done } else { done };
            let is_halfway = (phase + 1) % cell.phases() != 0;
            let summed = match cell {
                Cell::Gru if is_halfway => 0..2,
                Cell::Gru => 2..3,
                _ => 0..cell.gates(),
            };
            self.add_up(isa, cell, step, summed, if phase == start { &self.heard } else { &self.told }, sums);
            match cell {
                Cell::Rnn => gates.activate(0, sums),
                Cell::Lstm | Cell::CoupledLstm => {
                    let peepholes = self.vectors.iter().next().map(|vectors| [0, 1, 2].map(|gate| vectors.row(gate)));
                    gates.lstm(cell == Cell::CoupledLstm, peepholes, &self.kept[len..], sums);
                }
                Cell::LinearGru => {
                    gates.activate(0, &mut sums[..2 * len]);
                    let [_, reset, hidden] = equal_parts(sums);
                    for (row, (hidden, reset)) in hidden.chunks_mut(units).zip(reset.chunks(units)).enumerate() {
                        let x = self.x.view().at(step).at(row).row(2);
                        hidden.iter_mut().zip(reset).zip(x).for_each(|((sum, reset), x)| *sum = x + reset * *sum);
                    }
                    gates.finish_gru(&self.kept[..len], sums);
                }
                Cell::Gru if is_halfway => {
                    gates.activate(0, &mut sums[..2 * len]);
                    let [update, reset, _] = equal_parts(sums);
                    self.kept[len..].copy_from_slice(update);
                    for ((told, reset), state) in self.told.iter_mut().zip(&*reset).zip(self.kept.iter()) {
                        *told = reset * state;
                    }
                    continue;
                }
                Cell::Gru => {
                    sums[..len].copy_from_slice(&self.kept[len..]);
                    gates.finish_gru(&self.kept[..len], sums);
                }
            }
            self.finish_step(step, &sums[..cell.states() * len]);
        }
        self.clock[0] = end as u32;
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        let [_, batch, gates, units] = self.sizes();
        let phases_of_step = Cell::ALL.get(self.cell as usize).map_or(1, |cell| cell.phases());
        let step = costs::recurrent_step(target, batch, gates * units, self.all_units());
        Cycles::new(step * u64::from(self.phases) / phases_of_step as u64)
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        self.sizes()[1..].iter().product::<usize>() * size_of::<f32>()
    }
}
