//! The entries of the table that serve a model's op graph, and that graph as a rule sees it across the boundary.

use super::guard;
use crate::{
    DType, Error, Fact, Layer, OpGraph, Result, Size, Spread, Value,
    plan::pattern_from_parts,
    register::{Catalogue, Registry},
};
use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use tilerun_abi::{NodeParts, RStr, RewriteCall, TextSink, TimeCall};
use tilerun_model::Request;

pub(super) extern "C" fn shape_rule<R: Registry>(
    op: u32,
    options: RStr,
    inputs: RStr,
    mut results: TextSink,
    error: TextSink,
) -> bool {
    guard(error, || {
        let inputs: Vec<Fact> = parse(&inputs)?;
        let facts = (R::catalogue().ops[op as usize].outputs)(&options, &inputs)?;
        let answer = (!facts.is_empty()).then_some(facts);
        results.write(&serde_json::to_string(&answer).map_err(Error::new)?);
        Ok(())
    })
}

pub(super) extern "C" fn host_seconds<R: Registry>(
    op: u32,
    call: &TimeCall,
    seconds: &mut f64,
    error: TextSink,
) -> bool {
    guard(error, || {
        let mut layer: Layer = parse(&call.layer)?;
        layer.pattern = call.pattern.into_option().map(pattern_from_parts);
        if let Some(estimate) = (R::catalogue().ops[op as usize].host_seconds)(&call.options, &layer)? {
            *seconds = estimate;
        }
        Ok(())
    })
}

pub(super) unsafe extern "C" fn rewrite<R: Registry>(
    op: u32,
    call: &RewriteCall,
    replacement: &mut u32,
    error: TextSink,
) -> bool {
    guard(error, || {
        if let Some(value) = try_rule(R::catalogue(), op as usize, &mut Remote(call)).transpose()? {
            *replacement = value.0 as u32;
        }
        Ok(())
    })
}

fn try_rule(catalogue: &Catalogue, op: usize, graph: &mut Remote) -> Option<Result<Value>> {
    let functions = &catalogue.ops[op];
    let rule = graph.0.rule as usize;
    let value = Value(graph.0.node as usize);
    let Some(formula) = functions.formulas.get(rule) else {
        return (functions.rules[rule - functions.formulas.len()].rewrite)(graph, value);
    };
    let found = formula.find(graph, value)?;
    // If the op refuses these types or shapes, the formula stays as it is written.
    graph.add(&catalogue.manifest.ops[op].name, &found.tensors(), found.options()).ok().map(Ok)
}

fn parse<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(Error::new)
}

/// The runtime's graph, for the length of one call.
struct Remote<'a>(&'a RewriteCall);

impl Remote<'_> {
    fn node(&self, value: Value) -> NodeParts<'_> {
        // SAFETY: the graph is valid while the call is, and so is what it describes.
        unsafe { (self.0.describe)(self.0.graph, value.0 as u32) }.expect("a value is of this graph")
    }

    fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        let request = serde_json::to_string(request).map_err(Error::new)?;
        let mut answer = String::new();
        // SAFETY: the graph is valid while the call is.
        let succeeded = unsafe { (self.0.ask)(self.0.graph, request.as_str().into(), TextSink::new(&mut answer)) };
        if succeeded { parse(&answer) } else { Err(Error::new(answer)) }
    }
}

impl OpGraph for Remote<'_> {
    fn op(&self, value: Value) -> &str {
        self.node(value).op.as_str()
    }

    fn inputs(&self, value: Value) -> Vec<Value> {
        self.node(value).inputs.iter().copied().map(Value).collect()
    }

    fn options(&self, value: Value) -> Json {
        parse(&self.node(value).options).expect("options are JSON")
    }

    fn option(&self, value: Value, name: &str) -> Json {
        match self.options(value)[name].take() {
            Json::Null => parse::<Json>(&self.node(value).defaults).expect("defaults are JSON")[name].take(),
            given => given,
        }
    }

    fn fact(&self, value: Value) -> Fact {
        parse(&self.node(value).fact).expect("the runtime shows a plugin only the types that it knows")
    }

    fn reads(&self, value: Value) -> usize {
        self.node(value).reads
    }

    fn is_constant(&self, value: Value) -> bool {
        self.node(value).is_constant
    }

    fn spread(&self, value: Value) -> Option<Spread> {
        self.ask(&Request::Spread(value.0)).ok()?
    }

    fn is_same_size(&self, a: &Size, b: &Size) -> bool {
        a == b || !a.differs(b) && self.ask(&Request::SameSize(a.clone(), b.clone())).unwrap_or(false)
    }

    fn add(&mut self, op: &str, inputs: &[Value], options: Json) -> Result<Value> {
        let inputs = inputs.iter().map(|input| input.0).collect();
        self.ask(&Request::Add { op: op.into(), inputs, options }).map(Value)
    }

    fn filled(&mut self, dtype: DType, shape: &[usize], number: f64) -> Result<Value> {
        self.ask(&Request::Filled { dtype, shape: shape.to_vec(), number: number.to_bits() }).map(Value)
    }

    fn name_after(&mut self, value: Value) {
        self.ask::<()>(&Request::NameAfter(value.0)).expect("a value is of this graph");
    }

    fn sparse(&mut self, weight: Value) -> Option<Value> {
        self.ask::<Option<usize>>(&Request::Sparse(weight.0)).ok()?.map(Value)
    }
}
