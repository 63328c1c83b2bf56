//! The random operators. Each node draws a key of its own in every run, so none is folded or merged.

use super::call::Call;
use crate::{
    Element, limits,
    shorthand::{Combine, MUL, Shorthand},
};
use serde_json::{Value as Json, json};
use tilerun_graph::{Graph, OpGraph, Value, Weight};
use tilerun_model::{DType, Error, Result, Size, bail, ensure};

/// Floats, with these options of `popnn.random`.
fn draw(graph: &mut Graph, call: &Call, shape: &[Size], mut options: Json) -> Result<Value> {
    let mut seed = Vec::new();
    if call.get("seed").is_some() {
        // No weight of a file is a `uint`, so none is merged with this one, which keeps the count of keys.
        let bits = Weight::of_integers(DType::Uint, &[1], vec![call.real("seed", 0.0)?.to_bits().into()])?;
        seed.push(graph.lasting_weight(&bits)?);
    }
    let key = graph.apply("popnn.random_key", &seed)?;
    options["shape"] = json!(shape);
    graph.add("popnn.random", &[key], options)
}

fn element(call: &Call, default: Element) -> Result<Element> {
    let named = call.optional_int("dtype")?.map_or(Ok(default), Element::from_onnx);
    named.map_err(|name| Error::new(format_args!("type {name} is not supported")))
}

/// A tensor that is like the input or, if there is none, has the attribute `shape`.
fn tensor(graph: &mut Graph, call: &Call, options: Json) -> Result<Value> {
    let (shape, usual) = match (call.optional(0), call.ints("shape")?) {
        (Some(like), _) => (graph.shape(like), graph.element(like)),
        (None, Some(sizes)) => {
            (sizes.iter().map(|&size| limits::size(size).map(Size::from)).collect::<Result<_>>()?, Element::Float)
        }
        (None, None) => bail!("it needs an input or the attribute `shape`"),
    };
    let element = element(call, usual)?;
    ensure!(element.held().is_float(), "its result must be float or half, not {}", element.name());
    let floats = draw(graph, call, &shape, options)?;
    graph.convert(floats, element)
}

pub fn normal(graph: &mut Graph, call: &Call) -> Result<Value> {
    let mean = call.real("mean", 0.0)?;
    let scale = call.real("scale", 1.0)?;
    tensor(graph, call, json!({ "distribution": "normal", "offset": mean, "scale": scale }))
}

pub fn uniform(graph: &mut Graph, call: &Call) -> Result<Value> {
    let low = call.real("low", 0.0)?;
    let high = call.real("high", 1.0)?;
    tensor(graph, call, json!({ "offset": low, "scale": f64::from(high) - f64::from(low) }))
}

pub fn bernoulli(graph: &mut Graph, call: &Call) -> Result<Value> {
    let given = call.input(0)?;
    let chances = graph.unrounded(given)?;
    let draws = draw(graph, call, &graph.shape(given), json!({}))?;
    let hits = graph.compute("popops.less", [draws, chances])?;
    graph.convert(hits, element(call, graph.element(given))?)
}

/// A sample's class is the number of classes whose running sum of chances its draw has reached.
pub fn multinomial(graph: &mut Graph, call: &Call) -> Result<Value> {
    let logits = graph.unrounded(call.input(0)?)?;
    let shape = graph.shape(logits);
    let [batch, classes] = &shape[..] else { bail!("its input must be [batch, classes], not {shape:?}") };
    ensure!(*classes != 0, "it needs at least one class");
    let samples = limits::size(call.int("sample_size", 1)?)?;
    let chances = graph.apply("popnn.softmax", &[logits])?;
    let sums = graph.apply("popops.cumsum", &[chances])?;
    let sums = graph.reshape(sums, &[batch.clone(), 1.into(), classes.clone()])?;
    // The last sum is only nearly 1.
    let total = graph.narrow(sums, 2, classes - 1, 1)?;
    let draws = draw(graph, call, &[batch.clone(), samples.into(), 1.into()], json!({}))?;
    let draws = graph.compute(MUL, [draws, total])?;
    let reached = graph.compute("popops.less_equal", [sums, draws])?;
    let chosen = graph.reduce(Combine::Sum, reached, [2])?;
    let chosen = graph.without_axes(chosen, &[2])?;
    graph.convert(chosen, element(call, Element::Int32)?)
}
