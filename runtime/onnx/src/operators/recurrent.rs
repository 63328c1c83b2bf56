//! `LSTM`, `GRU` and `RNN`. The input's share of every step is one ordinary product, which may be a sparse one.

use super::{call::Call, quantised::parameter};
use crate::shorthand::{ADD, Shorthand};
use serde_json::json;
use tilerun_graph::{Graph, OpGraph, Value};
use tilerun_model::{Result, Size, bail, ensure};

#[derive(Clone, Copy, PartialEq)]
pub enum Layer {
    Lstm,
    Gru,
    Rnn,
}

pub fn recur(graph: &mut Graph, call: &Call, layer: Layer) -> Result<Vec<Value>> {
    let [mut x, w, r] = call.first()?;
    let element = graph.element(x);
    let is_batch_first = call.flag("layout", false)?;
    let shapes = [x, w, r].map(|input| graph.shape(input));
    let [[outer, inner, _], [_, _, features], [directions, sums, units]] = shapes.each_ref().map(Vec::as_slice) else {
        bail!("X, W and R must have 3 axes, but their shapes are {shapes:?}");
    };
    let choices = [("forward", (1, false)), ("reverse", (1, true)), ("bidirectional", (2, false))];
    let (named_directions, reverse) = call.choice("direction", &choices)?;
    let named_units = call.optional_int("hidden_size")?.map_or_else(|| units.clone(), Size::from);
    check_shape(graph, "R", r, &[named_directions.into(), sums.clone(), named_units])?;
    check_shape(graph, "W", w, &[directions.clone(), sums.clone(), features.clone()])?;

    let matrix = graph.reshape(w, &[directions * sums, features.clone()])?;
    let matrix = graph.unrounded(matrix)?;
    let transposed = graph.transpose(matrix)?;
    x = graph.unrounded(x)?;
    x = graph.apply("poplin.matmul", &[x, transposed])?;

    let mut options = call.options(&["clip", "activations", "activation_alpha", "activation_beta"])?;
    options["reverse"] = json!(reverse);
    let mut vectors = call.optional(7);
    if let Some(biases) = call.optional(3) {
        check_shape(graph, "B", biases, &[directions.clone(), sums * 2])?;
        let biases = graph.unrounded(biases)?;
        let of_input = graph.narrow(biases, 1, 0, sums)?;
        let mut of_state = graph.narrow(biases, 1, sums, sums)?;
        if layer == Layer::Gru {
            // The reset gate may scale the last gate's, so the op adds that itself.
            vectors = Some(graph.narrow(of_state, 1, units * 2, units)?);
            let others = graph.narrow(of_state, 1, 0, units * 2)?;
            let zeros = graph.repeated(graph.element(x), &[directions.clone(), units.clone()], 0.0)?;
            of_state = graph.concat(&[others, zeros], 1)?;
        }
        let bias = graph.compute(ADD, [of_input, of_state])?;
        let bias = graph.flatten(bias)?;
        x = graph.compute(ADD, [x, bias])?;
    }
    x = graph.reshape(x, &[outer, inner, directions, sums].map(Size::clone))?;

    // It turns a state or x to the op's layout, and back.
    let turn = |graph: &mut Graph, tensor: Value| {
        ensure!(graph.rank(tensor) >= 3, "a state must have 3 axes, not the shape {:?}", graph.shape(tensor));
        if is_batch_first { graph.swap_axes(tensor, 0, 1) } else { Ok(tensor) }
    };
    let state = |graph: &mut Graph, number: usize| -> Result<_> {
        let shape = [directions, if is_batch_first { outer } else { inner }, units].map(Size::clone);
        Ok((call.optional(number).map(|state| turn(graph, state)).transpose()?, shape.to_vec()))
    };
    // Each has the shape of the zeros that stand for it if a later one is given.
    let mut optional = vec![state(graph, 5)?];
    let op = match layer {
        Layer::Lstm => {
            optional.extend([state(graph, 6)?, (vectors, vec![directions.clone(), units * 3])]);
            options["input_forget"] = json!(call.flag("input_forget", false)?);
            "popnn.lstm"
        }
        Layer::Gru => {
            optional.push((vectors, vec![directions.clone(), units.clone()]));
            options["linear_before_reset"] = json!(call.flag("linear_before_reset", false)?);
            "popnn.gru"
        }
        Layer::Rnn => "popnn.rnn",
    };
    optional.push((call.optional(4), Vec::new()));
    while optional.pop_if(|(given, _)| given.is_none()).is_some() {}
    let mut inputs = vec![turn(graph, x)?, graph.unrounded(r)?];
    for (given, shape) in optional {
        inputs.push(match given {
            Some(given) => graph.unrounded(given)?,
            None => graph.repeated(graph.element(x), &shape, 0.0)?,
        });
    }

    let mut results = graph.add_all(op, &inputs, options, call.results)?;
    if !is_batch_first {
        results[0] = graph.swap_axes(results[0], 1, 2)?;
    }
    let finish = |result| turn(graph, result).and_then(|turned| graph.convert(turned, element));
    results.into_iter().map(finish).collect()
}

/// onnxruntime's `DynamicQuantizeLSTM`, whose weights are bytes and are transposed. It is computed in float.
pub fn with_quantised_weights(graph: &mut Graph, call: &Call) -> Result<Vec<Value>> {
    let mut inputs = call.inputs.clone();
    for (weights, scales) in [(1, 8), (2, 10)] {
        let codes = call.input(weights)?;
        let [directions, _, _] = graph.dimensions(codes, "a weight")?;
        let codes = graph.swap_axes(codes, 1, 2)?;
        let mut operands = vec![codes];
        for number in [scales, scales + 1] {
            // There is one for each direction, or one for each of its sums.
            let given = call.input(number)?;
            let sums = graph.shape(given).get(1).cloned().unwrap_or(1.into());
            let column = graph.reshape(given, &[directions.clone(), sums, 1.into()])?;
            operands.push(parameter(graph, Some(column), codes, Ok(0))?);
        }
        inputs[weights] = Some(graph.apply("popops.dequantise", &operands)?);
    }
    recur(graph, &Call { inputs, captures: Vec::new(), ..*call }, Layer::Lstm)
}

fn check_shape(graph: &Graph, name: &str, input: Value, needed: &[Size]) -> Result<()> {
    let shape = graph.shape(input);
    ensure!(graph.is_same_shape(&shape, needed), "{name} must have the shape {needed:?}, not {shape:?}");
    Ok(())
}
