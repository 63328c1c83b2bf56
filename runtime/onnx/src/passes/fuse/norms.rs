//! Layer norms and RMS norms.

use crate::graph::{Binary, Combine, Graph, Op, Real, Unary, Value};
use tilerun_model::Result;

/// `x/√(mean(x²) + ε)`, which is a layer norm if `x` is `y - mean(y)`.
pub fn norm(graph: &mut Graph, value: Value) -> Option<Result<Value>> {
    let by_reciprocal = |x, factor| Some((x, graph.argument(Unary::Reciprocal, graph.read_once(factor)?)?));
    let (x, root) = graph.operands(Binary::Div, value).or_else(|| graph.either(Binary::Mul, value, by_reciprocal))?;
    let sum = graph.argument(Unary::Sqrt, graph.read_once(root)?)?;
    let (mean_square, epsilon) = graph.shifted(graph.read_once(sum)?)?;
    let (square, axis) = mean(graph, mean_square)?;
    if graph.operands(Binary::Mul, graph.read_once(square)?)? != (x, x) {
        return None;
    }
    let epsilon = Real::new(epsilon).filter(|epsilon| epsilon.get() >= 0.0)?;

    // The square reads x twice, and the quotient once.
    let difference = graph.operands(Binary::Sub, x).filter(|_| graph.reads(x) == 3);
    let uncentred = difference.filter(|&(y, average)| mean(graph, average) == Some((y, axis))).map(|(y, _)| y);
    Some(graph.add(Op::Norm { centred: uncentred.is_some(), axis, epsilon }, [uncentred.unwrap_or(x)]))
}

/// The `x` and the one axis of a `mean(x)` that is read once.
fn mean(graph: &Graph, value: Value) -> Option<(Value, usize)> {
    match &graph[graph.read_once(value)?].op {
        Op::Reduce { axes, with: Combine::Mean } if axes.len() == 1 => Some((graph[value].inputs[0], axes[0])),
        _ => None,
    }
}

/// `norm(x)·scale`, and then `layer_norm(x, scale) + bias`.
pub fn affine(graph: &mut Graph, value: Value) -> Option<Result<Value>> {
    let Op::Binary(function @ (Binary::Mul | Binary::Add)) = graph[value].op else { return None };
    let (norm, vector) = graph.either(function, value, |norm, vector| {
        let Op::Norm { centred, axis, .. } = graph[graph.read_once(norm)?].op else { return None };
        let is_next =
            matches!((function, graph[norm].inputs.len(), centred), (Binary::Mul, 1, _) | (Binary::Add, 2, true));
        (is_next && graph.lies_along(vector, norm, axis)).then_some((norm, vector))
    })?;
    graph.extend_layer(norm);
    let norm = graph[norm].clone();
    Some(graph.flatten(vector).and_then(|vector| graph.add(norm.op, [norm.inputs, vec![vector]].concat())))
}
