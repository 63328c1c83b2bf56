//! `If` and `Loop`. One whose course depends on no input's values leaves no trace: its bodies' nodes take its place.

use super::call::Call;
use crate::{
    Element,
    network::{Block, Scope},
    planner::run_passes,
    shorthand::{ADD, Shorthand},
};
use tilerun_graph::{Graph, OpGraph, Value};
use tilerun_model::{Result, ensure};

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
    graph.branch(flag, &captured(call), call.results, |is_set, mut body, values| {
        body.outputs = expand(is_set, &mut body, values)?;
        run_passes(body, call.expansion.options)
    })
}

/// A `Loop`. Its state is whether it goes on, the number of the round, and what the body carries.
struct Loop<'a> {
    call: &'a Call<'a>,
    body: &'a Block,
    /// The length of the state.
    state: usize,
}

pub fn repeat(graph: &mut Graph, call: &Call) -> Result<Vec<Value>> {
    let carried = (2..call.inputs.len()).map(|number| call.input(number)).collect::<Result<Vec<_>>>()?;
    let this = Loop { call, body: call.body("body")?, state: 2 + carried.len() };
    ensure!(this.body.inputs.len() == this.state, "its body must take {} inputs", this.state);
    // The limit, if there is one, follows the captures.
    let mut shared = captured(call);
    shared.extend(call.optional(0).map(|limit| graph.reshape(limit, &[])).transpose()?);

    let first_round = graph.integers(&[], [0])?;
    let condition = call.optional(1).map_or_else(|| graph.numbers(Element::Bool, &[], [1.0]), Ok)?;
    let state = [vec![this.goes_on(graph, condition, first_round, &shared)?, first_round], carried].concat();
    let results = match this.unrolled(graph, &state, &shared)? {
        Some(results) => results,
        None => graph.repeat_while(&state, &shared, |mut body, values| {
            let (state, shared) = values.split_at(this.state);
            body.outputs = this.round(&mut body, state, shared)?;
            run_passes(body, call.expansion.options)
        })?,
    };
    Ok(results[2..].to_vec())
}

impl Loop<'_> {
    fn goes_on(&self, graph: &mut Graph, condition: Value, round: Value, shared: &[Value]) -> Result<Value> {
        let flag = as_flag(graph, condition)?;
        let Some(&limit) = shared.get(self.call.captures.len()) else { return Ok(flag) };
        let is_within = graph.compute("popops.less", [round, limit])?;
        graph.compute("popops.and", [flag, is_within])
    }

    /// The next state, and then the round's entries of the stacked results.
    fn round(&self, graph: &mut Graph, state: &[Value], shared: &[Value]) -> Result<Vec<Value>> {
        let mut scope = scope(self.call, shared);
        let was_true = graph.numbers(Element::Bool, &[], [1.0])?;
        let given = [state[1], was_true].into_iter().chain(state[2..].iter().copied());
        scope.extend(self.body.inputs.iter().map(String::as_str).zip(given));
        let results = self.body.expand(graph, scope, self.call.expansion)?;
        ensure!(results.len() + 1 >= self.state, "its body must give a condition and each value that it carries");
        let next_round = graph.with_number(ADD, state[1], 1.0)?;
        Ok([&[self.goes_on(graph, results[0], next_round, shared)?, next_round], &results[1..]].concat())
    }

    /// The last state and the stacked results, if the loop is known to end after a few rounds, and not before the first.
    fn unrolled(&self, graph: &mut Graph, first: &[Value], shared: &[Value]) -> Result<Option<Vec<Value>>> {
        let limit = shared.get(self.call.captures.len()).and_then(|&limit| graph.number(limit));
        if limit.is_none_or(|limit| limit > MOST_UNROLLED as f64) {
            return Ok(None);
        }
        let mut state = first.to_vec();
        let mut rounds = Vec::new();
        while graph.number(state[0]) == Some(1.0) {
            state = self.round(graph, &state, shared)?;
            rounds.push(state.split_off(self.state));
        }
        if !graph.is_constant(state[0]) || rounds.is_empty() {
            return Ok(None);
        }
        for result in 0..rounds[0].len() {
            let as_row = |round: &Vec<Value>| {
                graph.reshape(round[result], &[vec![1.into()], graph.shape(round[result])].concat())
            };
            let rows = rounds.iter().map(as_row).collect::<Result<Vec<_>>>()?;
            state.push(graph.concat(&rows, 0)?);
        }
        Ok(Some(state))
    }
}
