//! Turns a graph into steps.

use crate::{
    Graph,
    node::{Binding, Depends, Kind, Node},
    weight::{Form, converted},
};
use std::collections::HashSet;
use tilerun::{Body, Constant, Script, Step};
use tilerun_memory::check_memory;
use tilerun_model::{Array, Context, Result, Size, limits};
use tilerun_sdk::Value;

/// What a graph's steps are for.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Model,
    /// Working out constants, so the forms of its weights are not worth keeping.
    Folding,
    /// Working out, for each new shape, what depends only on the sizes.
    Deriving,
}

struct Lowering<'a, 'b> {
    graph: &'a Graph<'b>,
    purpose: Purpose,
    inputs: &'a [String],
    taken: HashSet<&'a str>,
}

impl Graph<'_> {
    /// Its steps, with these names for its inputs.
    pub fn body(&self, inputs: &[String]) -> Result<Body> {
        Lowering::new(self, Purpose::Model, inputs).body()
    }

    pub(crate) fn script_for_constants(&self) -> Result<Script> {
        self.script_for_host(Purpose::Folding)
    }

    fn script_for_host(&self, purpose: Purpose) -> Result<Script> {
        self.context.engine.resolve(&Lowering::new(self, purpose, &[]).body()?, self.context.host.clone())
    }
}

/// The outputs of steps that have no inputs.
pub(crate) fn run_once(script: &Script, symbols: &[i64]) -> Result<Vec<Array>> {
    script.compile(&[], symbols)?.session(std::iter::empty::<(&str, Array)>())?.run_on(&[])
}

impl<'a, 'b> Lowering<'a, 'b> {
    fn new(graph: &'a Graph<'b>, purpose: Purpose, inputs: &'a [String]) -> Self {
        Self { graph, purpose, inputs, taken: inputs.iter().map(String::as_str).collect() }
    }

    fn body(&self) -> Result<Body> {
        let graph = self.graph;
        self.check_sizes()?;
        let mut body = Body::new(self.inputs);
        if !graph.sizes().are_fixed() {
            body = body.without_idle_steps();
        }
        let derived = if self.purpose == Purpose::Model { graph.worth_keeping(Depends::Sizes) } else { Vec::new() };
        if !derived.is_empty() {
            let script = graph.ancestry(&derived).script_for_host(Purpose::Deriving)?;
            let make = move |symbols: &[i64]| Ok(run_once(&script, symbols)?.into_iter().map(Constant::new).collect());
            body = body.step(Step::derive(derived.iter().map(|&value| self.name(value)), make).named("sizes"));
        }
        for value in self.needed(&derived) {
            let node = graph.node(value);
            body = self.add(body, value, node).context(|| format!("node `{}`", node.layer))?;
        }
        Ok(graph.outputs.iter().fold(body, |body, &output| body.output(self.name(output))))
    }

    /// A shape that a file only claims is refused before a planner starts to cut it up.
    fn check_sizes(&self) -> Result<()> {
        let computed = self.graph.nodes.iter().filter(|node| !node.is_leaf());
        let mut largest = None;
        for (node, elements) in computed.map(|node| (node, node.fact.elements())) {
            match elements.fixed() {
                Ok(count) if largest.is_none_or(|(_, most)| count > most) => largest = Some((node, count)),
                Ok(_) => {}
                Err(_) => _ = self.graph.sizes().assume_at_least(&Size::from(limits::DIMENSION), &elements),
            }
        }
        let Some((node, count)) = largest else { return Ok(()) };
        let what = format!("node `{}`, of shape {:?},", node.layer, node.fact.shape);
        check_memory(count.saturating_mul(node.fact.dtype.size()) as u64, &what)
    }

    /// The nodes that are left to add, in order, once some have been `derived`.
    fn needed(&self, derived: &[Value]) -> Vec<Value> {
        let graph = self.graph;
        let mut is_needed: Vec<_> = graph.nodes.iter().map(|node| matches!(node.kind, Kind::Binding(_))).collect();
        graph.outputs.iter().for_each(|output| is_needed[output.0] = true);
        for value in graph.values().rev() {
            is_needed[value.0] &= derived.binary_search(&value).is_err();
            if is_needed[value.0] {
                graph.node(value).inputs.iter().for_each(|input| is_needed[input.0] = true);
            }
        }
        graph.values().filter(|value| is_needed[value.0]).collect()
    }

    fn add(&self, body: Body, value: Value, node: &Node) -> Result<Body> {
        let inputs: Vec<_> = node.inputs.iter().map(|&input| self.name(input)).collect();
        let results = |count| (0..count).map(|result| self.result_name(value, result)).collect::<Vec<_>>();
        let dtype = node.fact.dtype;
        let step = match &node.kind {
            Kind::Input(_) | Kind::Result(_) | Kind::Binding(Binding::Success) => return Ok(body),
            Kind::Weight(weight) if self.purpose == Purpose::Folding => {
                return Ok(body.constant(self.name(value), &Constant::new(converted(weight.dense()?, dtype)?)));
            }
            Kind::Weight(weight) => {
                return Ok(body.constant(self.name(value), &weight.constant(Form { dtype, block: None })?));
            }
            Kind::SparseWeight(weight, block) => {
                return Ok(body.constant(self.name(value), &weight.constant(Form { dtype, block: Some(*block) })?));
            }
            Kind::Table(table) => {
                let table = table.clone();
                let fact = node.fact.clone();
                Step::derive([self.name(value)], move |symbols| {
                    Ok(vec![Constant::new(table.filled(&fact, symbols)?.dense()?)])
                })
            }
            Kind::Op(call, 1) => self.graph.context.step(call, inputs, vec![self.name(value)]),
            Kind::Op(call, count) => self.graph.context.step(call, inputs, results(*count)),
            Kind::Control(control, count) => (control.0)(inputs, results(*count)),
            Kind::Binding(Binding::Values { first_symbol, count }) => {
                Step::bind_values(&inputs[0], *first_symbol, *count)
            }
            Kind::Binding(Binding::Length { axis, symbol }) => Step::bind_length(&inputs[0], *axis, *symbol),
            Kind::Binding(Binding::Definition { symbol, size }) => Step::define(*symbol, size.clone()),
        };
        Ok(body.step(step.named(&*node.layer)))
    }

    fn name(&self, value: Value) -> String {
        let node = self.graph.node(value);
        match node.kind {
            Kind::Input(number) => self.inputs[number].clone(),
            Kind::Result(result) => self.result_name(node.inputs[0], result),
            _ => self.unused(tilerun_model::names::numbered(&node.layer, value.0)),
        }
    }

    fn result_name(&self, all: Value, result: usize) -> String {
        self.unused(format!("{}.{result}", self.name(all)))
    }

    fn unused(&self, mut name: String) -> String {
        while self.taken.contains(name.as_str()) {
            name.push('\'');
        }
        name
    }
}
