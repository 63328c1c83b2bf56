//! Tries the ops' rules, and is the graph's side of the boundary while one is at work.

use crate::{Graph, node::Depends};
use std::ffi::c_void;
use tilerun_abi::{NodeParts, ROption, RStr, RewriteCall, TextSink};
use tilerun_model::{Context, Error, ErrorKind, Pass, Request, Result, ensure};
use tilerun_sdk::{__private::catch_panic, OpGraph, Value};

/// What a rule adds may call for another rule, so their depth is bounded.
const DEEPEST_RULE: usize = 32;

impl Graph<'_> {
    /// Puts one op in place of several, wherever an op has a formula or a rule for that.
    pub fn fuse(self) -> Result<Self> {
        let mut graph = self.without_dead_nodes();
        for pass in [Pass::Integers, Pass::Layers, Pass::Epilogues] {
            graph = graph.rewrite(|graph, value| graph.try_rules(pass, value))?;
        }
        Ok(graph)
    }

    /// What the first rule that matches makes of a node.
    pub(crate) fn try_rules(&mut self, pass: Pass, value: Value) -> Result<Option<Value>> {
        let catalogue = &self.context.catalogue;
        let Some(call) = self.node(value).call() else { return Ok(None) };
        ensure!(self.rule_depth < DEEPEST_RULE, "the rules for {} do not come to an end", self.op(value));
        let layer = self.layer.clone();
        for at in catalogue.ops[call.op].rules.iter().filter(|at| at.pass == pass) {
            let owner = &catalogue.ops[at.owner].handle;
            let mut visit = Visit { graph: self, failure: None };
            let graph = std::ptr::from_mut(&mut visit).cast();
            let call = RewriteCall { rule: at.rule as u32, node: value.0 as u32, graph, describe, ask };
            visit.graph.rule_depth += 1;
            // SAFETY: nothing else uses the visit until the call returns.
            let outcome = unsafe { owner.rewrite(&call) };
            let failure = visit.failure;
            self.rule_depth -= 1;
            self.layer = layer.clone();
            let outcome = failure.map_or(outcome, Err).context(|| format!("a rule of {}", owner.info().name))?;
            if let Some(replacement) = outcome.map(Value).filter(|&other| self.can_stand_for(other, value)) {
                return Ok(Some(replacement));
            }
        }
        Ok(None)
    }

    fn can_stand_for(&self, replacement: Value, value: Value) -> bool {
        let old = &self.node(value).fact;
        self.nodes
            .get(replacement.0)
            .is_some_and(|new| new.fact.dtype == old.dtype && self.is_same_shape(&new.fact.shape, &old.shape))
    }
}

/// One rule's time with the graph.
struct Visit<'a, 'b> {
    graph: &'a mut Graph<'b>,
    /// A failure that ends the pass, whatever the rule makes of it.
    failure: Option<Error>,
}

unsafe extern "C" fn describe(visit: *mut c_void, node: u32) -> ROption<NodeParts<'static>> {
    // SAFETY: a rule passes back the pointer of `try_rules`, during that call and on its thread. The parts are on the
    // heap, where they stay as nodes are added.
    let graph: &'static Graph = unsafe { &*(*visit.cast::<Visit>()).graph };
    let value = Value(node as usize);
    let parts = graph.nodes.get(value.0).map(|node| NodeParts {
        op: graph.op(value).into(),
        inputs: bytemuck::cast_slice(&node.inputs).into(),
        options: node.call().map_or("{}", |call| &call.text).into(),
        defaults: node.call().map_or("{}", |call| &graph.context.catalogue.ops[call.op].defaults_text).into(),
        fact: node.fact.text().into(),
        reads: graph.reads(value),
        is_constant: node.depends == Depends::Nothing,
    });
    parts.into()
}

unsafe extern "C" fn ask(visit: *mut c_void, request: RStr, mut answer: TextSink) -> bool {
    // SAFETY: as in `describe`.
    let visit = unsafe { &mut *visit.cast::<Visit>() };
    match catch_panic(|| answer_to(visit.graph, serde_json::from_str(&request).map_err(Error::new)?)) {
        Ok(json) => {
            answer.write(&json.to_string());
            true
        }
        Err(error) => {
            answer.write(&error.to_string());
            if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::OutOfMemory | ErrorKind::Panic) {
                visit.failure.get_or_insert(error);
            }
            false
        }
    }
}

fn answer_to(graph: &mut Graph, request: Request) -> Result<serde_json::Value> {
    let count = graph.nodes.len();
    let checked = |node: usize| {
        ensure!(node < count, "a value is not of this graph");
        Ok(Value(node))
    };
    Ok(match request {
        Request::Add { op, inputs, options } => {
            let inputs = inputs.into_iter().map(checked).collect::<Result<Vec<_>>>()?;
            graph.add(&op, &inputs, options)?.0.into()
        }
        Request::Filled { dtype, shape, number } => graph.filled(dtype, &shape, f64::from_bits(number))?.0.into(),
        Request::Spread(node) => serde_json::json!(graph.spread(checked(node)?)),
        Request::SameSize(a, b) => graph.is_same_size(&a, &b).into(),
        Request::NameAfter(node) => {
            graph.name_after(checked(node)?);
            serde_json::Value::Null
        }
        Request::Sparse(node) => graph.sparse(checked(node)?).map(|matrix| matrix.0).into(),
    })
}
