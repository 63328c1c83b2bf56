//! Puts the nodes of a model's own functions in the places of their calls.

use super::proto::{AttributeProto, FunctionProto, GraphProto, NodeProto};
use crate::{limits, text::quoted};
use prost::Message;
use std::collections::HashMap;
use tilerun_memory::check_memory;
use tilerun_model::{Result, ensure};

/// A decoded node takes about this many times its encoded length.
const GROWTH: usize = 16;

pub fn inline(graph: &mut GraphProto, functions: &[FunctionProto]) -> Result<()> {
    let functions: HashMap<_, _> =
        functions.iter().map(|function| ([&*function.domain, &function.name, &function.overload], function)).collect();
    if functions.is_empty() { Ok(()) } else { Inliner { functions, calls: 0, nodes: 0 }.graph(graph, 0) }
}

struct Inliner<'a> {
    /// By domain, name and overload.
    functions: HashMap<[&'a str; 3], &'a FunctionProto>,
    calls: usize,
    nodes: usize,
}

impl Inliner<'_> {
    fn graph(&mut self, graph: &mut GraphProto, depth: usize) -> Result<()> {
        for node in std::mem::take(&mut graph.node) {
            self.node(node, depth, &mut graph.node)?;
        }
        Ok(())
    }

    fn node(&mut self, mut node: NodeProto, depth: usize, inlined: &mut Vec<NodeProto>) -> Result<()> {
        let most = 2 * limits::NESTING;
        ensure!(
            depth <= most,
            "at {}, its functions and graphs nest deeper than the limit of {most}",
            quoted(&node.op_type)
        );
        self.nodes += 1;
        ensure!(
            self.nodes <= limits::NODES,
            "with its functions, it has more nodes than the limit of {}",
            limits::NODES
        );
        let Some(&function) = self.functions.get(&[&*node.domain, &node.op_type, &node.overload]) else {
            for body in node.attribute.iter_mut().filter_map(|attribute| attribute.graph.as_mut()) {
                self.graph(body, depth + 1)?;
            }
            inlined.push(node);
            return Ok(());
        };
        let fits = node.input.len() <= function.input.len() && node.output.len() <= function.output.len();
        ensure!(fits, "node {} has more inputs or outputs than its function", quoted(node.label()));
        self.calls += 1;
        let arguments = node.input.iter().map(String::as_str).chain(std::iter::repeat(""));
        let inputs = function.input.iter().map(String::as_str).zip(arguments).collect();
        let call = Call { node: &node, function, inputs, number: self.calls };
        for inner in &function.node {
            let copy = call.copy(inner)?;
            self.node(copy, depth + 1, inlined)?;
        }
        let results = function.output.iter().zip(&node.output).filter(|(_, result)| !result.is_empty());
        inlined.extend(results.map(|(own, result)| NodeProto {
            op_type: "Identity".into(),
            input: vec![call.name(own)],
            output: vec![result.clone()],
            ..NodeProto::default()
        }));
        Ok(())
    }
}

struct Call<'a> {
    node: &'a NodeProto,
    function: &'a FunctionProto,
    /// What the call gives for each of the function's inputs. It is empty for one that is left out.
    inputs: HashMap<&'a str, &'a str>,
    number: usize,
}

impl Call<'_> {
    /// What one of the function's tensors is called outside it.
    fn name(&self, own: &str) -> String {
        match self.inputs.get(own) {
            _ if own.is_empty() => String::new(),
            Some(&argument) => argument.into(),
            None => format!("{own} of call {}", self.number),
        }
    }

    fn copy(&self, inner: &NodeProto) -> Result<NodeProto> {
        check_memory((GROWTH * (inner.encoded_len() + self.node.encoded_len())) as u64, "its functions")?;
        let mut copy = inner.clone();
        self.adapt(&mut copy);
        Ok(copy)
    }

    fn adapt(&self, node: &mut NodeProto) {
        node.name = format!("{}/{}", self.node.label(), node.label());
        for name in node.input.iter_mut().chain(&mut node.output) {
            *name = self.name(name);
        }
        node.attribute.retain_mut(|attribute| {
            if let Some(body) = &mut attribute.graph {
                self.adapt_graph(body);
            }
            attribute.reference.is_empty() || self.fill_in(attribute)
        });
    }

    /// Gives an attribute the value that it refers to, if the call or the function has one.
    fn fill_in(&self, attribute: &mut AttributeProto) -> bool {
        let mut known = self.node.attribute.iter().chain(&self.function.defaults);
        let Some(value) = known.find(|known| known.name == attribute.reference) else { return false };
        *attribute = AttributeProto { name: std::mem::take(&mut attribute.name), ..value.clone() };
        true
    }

    fn adapt_graph(&self, graph: &mut GraphProto) {
        graph.node.iter_mut().for_each(|node| self.adapt(node));
        let ports = graph.input.iter_mut().chain(&mut graph.output).map(|port| &mut port.name);
        let sparse = graph.sparse_initializer.iter_mut().map(|tensor| &mut tensor.values);
        for name in ports.chain(graph.initializer.iter_mut().chain(sparse).map(|tensor| &mut tensor.name)) {
            *name = self.name(name);
        }
    }
}
