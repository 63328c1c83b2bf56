//! The types in which a model's inputs come and its outputs go.

use crate::{Element, Port, shorthand::Shorthand, text::quoted};
use serde_json::json;
use tilerun_graph::{Graph, OpGraph, Value};
use tilerun_model::{DType, Result, ensure};

/// An input in its declared type. A value that does not fit that is refused.
pub fn input(graph: &mut Graph, given: Value, declared: Element) -> Result<Value> {
    let held = graph.cast(given, declared.held())?;
    if declared != Element::Bool || graph.dtype(given) == DType::Bool {
        return Ok(held);
    }
    // Looking each value up in a table of two refuses any other.
    let flags = graph.numbers(Element::Bool, &[2], [0.0, 1.0])?;
    graph.layer = format!("{} is 0 or 1", graph.layer).into();
    graph.add("gather.rows", &[flags, held], json!({}))
}

/// An op that gives ints cannot say which of ONNX's types they stand for, so any of those serves for another.
pub fn output(graph: &mut Graph, result: Value, port: &Port) -> Result<Value> {
    let name = quoted(&port.name);
    ensure!(!graph.fact(result).is_sparse, "input {name} must be dense, since it is an output too");
    let element = graph.element(result);
    let is_ints = |element| matches!(element, Element::Int32 | Element::Int64 | Element::Bool);
    let fits = element == port.element || is_ints(element) && is_ints(port.element);
    ensure!(fits, "output {name} is declared {}, but is {element}", port.element);
    graph.name_after(result);
    graph.cast(result, port.dtype())
}
