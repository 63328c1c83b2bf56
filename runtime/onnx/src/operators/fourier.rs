//! Fourier transforms.

use super::call::{Call, axis};
use serde_json::json;
use tilerun_graph::{Graph, OpGraph, Value};
use tilerun_model::{Result, bail};

pub fn dft(graph: &mut Graph, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let number = match call.fixed_ints(graph, 2)?.as_deref() {
        None => call.int("axis", if call.expansion.opset < 20 { 1 } else { -2 })?,
        Some(&[number]) => number,
        Some(numbers) => bail!("its axis must be one integer, not {}", numbers.len()),
    };
    let options = json!({
        "axis": axis(number, graph.rank(x))?,
        "length": call.size(graph, 1)?,
        "inverse": call.flag("inverse", false)?,
        "onesided": call.flag("onesided", false)?,
    });
    graph.add("popnn.dft", &[x], options)
}

pub fn stft(graph: &mut Graph, call: &Call) -> Result<Value> {
    let [mut signal, _] = call.first()?;
    // PyTorch's exporter leaves out the last axis of a real signal, and onnxruntime allows it.
    if graph.rank(signal) == 2 {
        signal = graph.reshape(signal, &[graph.shape(signal), vec![1.into()]].concat())?;
    }
    let options = json!({
        "frame_step": call.size(graph, 1)?,
        "frame_length": call.size(graph, 3)?,
        "onesided": call.flag("onesided", true)?,
    });
    let inputs: Vec<_> = [signal].into_iter().chain(call.optional(2)).collect();
    graph.add("popnn.stft", &inputs, options)
}
