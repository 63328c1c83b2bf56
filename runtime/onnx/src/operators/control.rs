//! `If`, `Loop` and `Scan`. One whose course depends on no input's values leaves no trace: its bodies' nodes take its place.

use super::call::{self, Call};
use crate::{
    Element,
    network::Scope,
    planner::run_passes,
    shorthand::{ADD, Shorthand},
};
use serde_json::json;
use tilerun_graph::{Graph, OpGraph, Value};
use tilerun_model::{Result, Size, ensure};

/// A loop of more rounds is left to the runtime.
const MOST_UNROLLED: usize = 256;

/// The node's captures, with these values.
fn scope<'a>(call: &'a Call, values: &[Value]) -> Scope<'a> {
    call.captures.iter().map(|&(name, _)| name).zip(values.iter().copied()).collect()
}

fn captured(call: &Call) -> Vec<Value> {
    call.captures.iter().map(|&(_, value)| value).collect()
}

fn as_flag(graph: &mut Graph, condition: Value) -> Result<Value> {
    let scalar = graph.reshape(condition, &[])?;
    graph.convert(scalar, Element::Bool)
}

pub fn branch(graph: &mut Graph, call: &Call) -> Result<Vec<Value>> {
    let flag = as_flag(graph, call.input(0)?)?;
    let expand = |is_set: bool, graph: &mut Graph, values: &[Value]| {
        let body = call.body(if is_set { "then_branch" } else { "else_branch" })?;
        ensure!(body.inputs.is_empty(), "a branch takes no inputs");
        body.expand(graph, scope(call, values), call.expansion)
    };
    if !graph.needs_values(flag) {
        return expand(graph.evaluate(flag)?.nonzeros() > 0, graph, &captured(call));
    }
    let shared = captured(call);
    let outcome = graph.branch(flag, &shared, call.results, |is_set, mut body, values| {
        body.outputs = expand(is_set, &mut body, values)?;
        run_passes(body, call.expansion.options)
    });
    pass_on_wanted_inputs(graph, call, &[shared, vec![flag]].concat());
    outcome
}

/// If a body has needed the values of its own inputs, the graph around it needs all that the node `reads`.
fn pass_on_wanted_inputs(graph: &Graph, call: &Call, reads: &[Value]) {
    let mut wanted = call.expansion.wanted_inputs.borrow_mut();
    if !wanted.is_empty() {
        *wanted = graph.inputs_behind(reads);
    }
}

/// From the round's number, the carried tensors and the shared ones, it gives whether to go on, the next carried tensors
/// and the round's entries of the stacked results.
type Round<'a> = &'a dyn Fn(&mut Graph, Value, &[Value], &[Value]) -> Result<Vec<Value>>;

/// A loop's state is whether it goes on, the number of the round, and what it carries.
struct Loop<'a> {
    call: &'a Call<'a>,
    round: Round<'a>,
    /// Whether the last shared tensor is the most rounds.
    has_limit: bool,
}

pub fn repeat(graph: &mut Graph, call: &Call) -> Result<Vec<Value>> {
    let carried = (2..call.inputs.len()).map(|number| call.input(number)).collect::<Result<Vec<_>>>()?;
    let body = call.body("body")?;
    ensure!(body.inputs.len() == 2 + carried.len(), "its body must take {} inputs", 2 + carried.len());
    let always = |graph: &mut Graph| graph.numbers(Element::Bool, &[], [1.0]);
    let round = |graph: &mut Graph, number, carried: &[Value], shared: &[Value]| {
        let mut scope = scope(call, shared);
        let given = [number, always(graph)?].into_iter().chain(carried.iter().copied());
        scope.extend(body.inputs.iter().map(String::as_str).zip(given));
        body.expand(graph, scope, call.expansion)
    };
    let limit = call.optional(0).map(|limit| graph.reshape(limit, &[])).transpose()?;
    let shared: Vec<_> = captured(call).into_iter().chain(limit).collect();
    let condition = call.optional(1).map_or_else(|| always(graph), Ok)?;
    Loop { call, round: &round, has_limit: limit.is_some() }.run(graph, condition, &carried, &shared)
}

pub fn scan(graph: &mut Graph, call: &Call) -> Result<Vec<Value>> {
    if call.opset() >= 9 {
        return scan_of(graph, call, &call.all()?, "scan_input_directions");
    }
    // In opset 8 each tensor has a batch, and lengths may come first.
    ensure!(call.optional(0).is_none(), "`sequence_lens` is not supported");
    let batches = (1..call.inputs.len().max(2)).map(|number| call.input(number)).collect::<Result<Vec<_>>>()?;
    let count = graph.shape(batches[0]).first().map_or(Ok(0), Size::fixed)?;
    ensure!(count > 0, "it needs a batch");
    let mut members = Vec::new();
    for member in 0..count {
        let place = graph.integers(&[], [member])?;
        let inputs = batches.iter().map(|&batch| graph.rows(batch, place)).collect::<Result<Vec<_>>>()?;
        members.push(scan_of(graph, call, &inputs, "directions")?);
    }
    stacked(graph, &members)
}

fn scan_of(graph: &mut Graph, call: &Call, inputs: &[Value], directions: &str) -> Result<Vec<Value>> {
    let body = call.body("body")?;
    let scanned = call.count("num_scan_inputs")?;
    ensure!(scanned <= inputs.len(), "it has fewer than {scanned} inputs");
    ensure!(body.inputs.len() == inputs.len(), "its body must take {} inputs", inputs.len());
    let (carried, sequences) = inputs.split_at(inputs.len() - scanned);
    let entry =
        |name, number: usize| call.ints(name).map(|list| list.and_then(|list| list.get(number)).map_or(0, |&int| int));

    let mut shared = captured(call);
    for (number, &sequence) in sequences.iter().enumerate() {
        let axis = call::axis(entry("scan_input_axes", number)?, graph.rank(sequence))?;
        let steps_first = graph.move_axis(sequence, axis, 0)?;
        shared.push(if entry(directions, number)? == 0 { steps_first } else { backwards(graph, steps_first)? });
    }
    let lengths: Vec<_> =
        shared[call.captures.len()..].iter().map(|&steps| graph.shape(steps).swap_remove(0)).collect();
    let are_equal = lengths.iter().all(|length| graph.sizes().assume_equal(length, &lengths[0]) || length.is_late());
    ensure!(are_equal, "its sequences must have one length, not {lengths:?}");
    shared.push(graph.integers(&[], [&lengths[0]])?);

    let always = |graph: &mut Graph| graph.numbers(Element::Bool, &[], [1.0]);
    let round = |graph: &mut Graph, number, carried: &[Value], shared: &[Value]| {
        let sequences = &shared[call.captures.len()..][..scanned];
        let entries = sequences.iter().map(|&sequence| graph.rows(sequence, number)).collect::<Result<Vec<_>>>()?;
        let mut scope = scope(call, shared);
        scope.extend(body.inputs.iter().map(String::as_str).zip(carried.iter().copied().chain(entries)));
        Ok([vec![always(graph)?], body.expand(graph, scope, call.expansion)?].concat())
    };
    let condition = always(graph)?;
    let mut results = Loop { call, round: &round, has_limit: true }.run(graph, condition, carried, &shared)?;
    for (number, result) in results[carried.len()..].iter_mut().enumerate() {
        let ordered = if entry("scan_output_directions", number)? == 0 { *result } else { backwards(graph, *result)? };
        let axis = call::axis(entry("scan_output_axes", number)?, graph.rank(ordered))?;
        *result = graph.move_axis(ordered, 0, axis)?;
    }
    Ok(results)
}

/// With its first axis reversed.
fn backwards(graph: &mut Graph, x: Value) -> Result<Value> {
    let sizes = graph.shape(x);
    let mut starts = vec![Size::from(0); sizes.len()];
    starts[0] = (&sizes[0] - 1).max(0);
    let steps: Vec<_> = (0..sizes.len()).map(|axis| if axis == 0 { -1 } else { 1 }).collect();
    graph.add("popops.slice", &[x], json!({ "starts": starts, "sizes": sizes, "steps": steps }))
}

/// For each result of some rounds, its values along a new first axis.
fn stacked(graph: &mut Graph, rounds: &[Vec<Value>]) -> Result<Vec<Value>> {
    let stack = |result: usize| {
        let rows = rounds.iter().map(|round| graph.with_axis(round[result], 0)).collect::<Result<Vec<_>>>()?;
        graph.concat(&rows, 0)
    };
    (0..rounds[0].len()).map(stack).collect()
}

impl Loop<'_> {
    /// The last carried tensors, and then the stacked results.
    fn run(&self, graph: &mut Graph, condition: Value, carried: &[Value], shared: &[Value]) -> Result<Vec<Value>> {
        let first_round = graph.integers(&[], [0])?;
        let state = [&[self.goes_on(graph, condition, first_round, shared)?, first_round], carried].concat();
        // A body that never runs need not suit the shapes, unless it has to give those of stacked results.
        if graph.number(state[0]) == Some(0.0) && self.call.results <= carried.len() {
            return Ok(carried.to_vec());
        }
        if let Some(results) = self.unrolled(graph, &state, shared)? {
            return Ok(results[2..].to_vec());
        }
        let outcome = graph.repeat_while(&state, shared, |mut body, values| {
            let (state, shared) = values.split_at(state.len());
            body.outputs = self.next(&mut body, state, shared)?;
            run_passes(body, self.call.expansion.options)
        });
        pass_on_wanted_inputs(graph, self.call, &[&state, shared].concat());
        Ok(outcome?[2..].to_vec())
    }

    fn limit(&self, shared: &[Value]) -> Option<Value> {
        shared.last().copied().filter(|_| self.has_limit)
    }

    fn goes_on(&self, graph: &mut Graph, condition: Value, round: Value, shared: &[Value]) -> Result<Value> {
        let flag = as_flag(graph, condition)?;
        let Some(limit) = self.limit(shared) else { return Ok(flag) };
        let is_within = graph.compute("popops.less", [round, limit])?;
        graph.compute("popops.and", [flag, is_within])
    }

    /// The next state, and then the round's entries of the stacked results.
    fn next(&self, graph: &mut Graph, state: &[Value], shared: &[Value]) -> Result<Vec<Value>> {
        let results = (self.round)(graph, state[1], &state[2..], shared)?;
        ensure!(results.len() + 1 >= state.len(), "its body gives too few results");
        let next_round = graph.with_number(ADD, state[1], 1.0)?;
        Ok([&[self.goes_on(graph, results[0], next_round, shared)?, next_round], &results[1..]].concat())
    }

    /// The last state and the stacked results, if the loop is known to end after a few rounds, and not before the first.
    fn unrolled(&self, graph: &mut Graph, first: &[Value], shared: &[Value]) -> Result<Option<Vec<Value>>> {
        if self.limit(shared).and_then(|limit| graph.number(limit)).is_none_or(|limit| limit > MOST_UNROLLED as f64) {
            return Ok(None);
        }
        let mut state = first.to_vec();
        let mut rounds = Vec::new();
        while graph.number(state[0]) == Some(1.0) {
            state = self.next(graph, &state, shared)?;
            rounds.push(state.split_off(first.len()));
        }
        if !graph.is_constant(state[0]) || rounds.is_empty() {
            return Ok(None);
        }
        Ok(Some([state, stacked(graph, &rounds)?].concat()))
    }
}
