//! Small ONNX files whose results are easy to work out.

/// How many features each layer takes and gives.
pub const FEATURES: usize = 64;

const FLOAT: usize = 1;
const INT64: usize = 7;
const BOOL: usize = 9;

/// A model that takes `x`, float [batch, 64], and `scale`, int64 of one unnamed dimension, and gives `y`, like `x`.
///
/// Layer `i` is a node `/layer.i/MatMul`, which doubles, and then a node of the operator `activation`. The last layer's
/// result is multiplied by `scale`.
pub fn doubling(layers: usize, activation: &str) -> Vec<u8> {
    let features = number(1, FEATURES);
    let batch = [text(2, "batch"), features];
    let mut graph =
        [port(11, "x", FLOAT, &batch), port(11, "scale", INT64, &[Vec::new()]), port(12, "y", FLOAT, &batch)].concat();
    let diagonal = (0..FEATURES * FEATURES).map(|at| if at / FEATURES == at % FEATURES { 2f32 } else { 0.0 });
    let weights: Vec<u8> = diagonal.flat_map(f32::to_le_bytes).collect();
    let mut last = "x".to_owned();
    for layer in 0..layers {
        let [weight, product, result] = ["weight", "product", "result"].map(|what| format!("layer.{layer}.{what}"));
        let shape = number(1, FEATURES).repeat(2);
        graph.extend(message(5, &[shape, number(2, FLOAT), text(8, &weight), bytes(9, &weights)]));
        graph.extend(node(&format!("/layer.{layer}/MatMul"), "MatMul", &[&last, &weight], &product, &[]));
        graph.extend(node(&format!("/layer.{layer}/{activation}"), activation, &[&product], &result, &[]));
        last = result;
    }
    let to_float = message(5, &[text(1, "to"), number(3, FLOAT), number(20, 2)]);
    graph.extend(node("/Cast", "Cast", &["scale"], "factor", &to_float));
    graph.extend(node("/Mul", "Mul", &[&last, "factor"], "y", &[]));
    model(&graph)
}

/// A model that takes `x`, int64 [2], and gives its squares, `square`, and whether each is the `same` as its root.
pub fn squaring() -> Vec<u8> {
    let shape = [number(1, 2)];
    let ports = [port(11, "x", INT64, &shape), port(12, "square", INT64, &shape), port(12, "same", BOOL, &shape)];
    let nodes =
        [node("/Mul", "Mul", &["x", "x"], "square", &[]), node("/Equal", "Equal", &["x", "square"], "same", &[])];
    model(&[ports.concat(), nodes.concat()].concat())
}

/// A model that takes `x`, float [n], and gives the places of its non-zeros as `y`, float [1, found].
pub fn finding_nonzeros() -> Vec<u8> {
    let ports = [port(11, "x", FLOAT, &[text(2, "n")]), port(12, "y", FLOAT, &[number(1, 1), text(2, "found")])];
    let to_float = message(5, &[text(1, "to"), number(3, FLOAT), number(20, 2)]);
    let nodes =
        [node("/NonZero", "NonZero", &["x"], "places", &[]), node("/Cast", "Cast", &["places"], "y", &to_float)];
    model(&[ports.concat(), nodes.concat()].concat())
}

/// A model from `x` to `y`, both float [n], that also has the float constant `one`. Each node is written as its result,
/// its operator, its inputs and any `factor=NUMBER`, between spaces.
pub fn of_vectors(nodes: &[&str]) -> Vec<u8> {
    let shape = [text(2, "n")];
    let one = message(5, &[number(2, FLOAT), text(8, "one"), bytes(9, &1f32.to_le_bytes())]);
    let mut graph = [port(11, "x", FLOAT, &shape), port(12, "y", FLOAT, &shape), one].concat();
    for written in nodes {
        let (written, factor) = written.split_once(" factor=").map_or((*written, None), |(a, b)| (a, Some(b)));
        let words: Vec<_> = written.split(' ').collect();
        let (domain, operator) = words[1].rsplit_once('.').unwrap_or(("", words[1]));
        let attribute = |factor: &str| {
            let value = [&varint(2 << 3 | 5)[..], &factor.parse::<f32>().unwrap().to_le_bytes()].concat();
            message(5, &[text(1, "factor"), value, number(20, 1)])
        };
        let more = [text(7, domain), factor.map(attribute).unwrap_or_default()].concat();
        graph.extend(node(words[0], operator, &words[2..], words[0], &more));
    }
    model(&graph)
}

/// The version of the format, the opset and the graph.
fn model(graph: &[u8]) -> Vec<u8> {
    [number(1, 8), message(8, &[number(2, 17)]), bytes(7, graph)].concat()
}

// The numbers below are those of the fields in onnx.proto.

fn port(field: usize, name: &str, element: usize, dimensions: &[Vec<u8>]) -> Vec<u8> {
    let shape: Vec<_> = dimensions.iter().map(|dimension| bytes(1, dimension)).collect();
    message(field, &[text(1, name), message(2, &[message(1, &[number(1, element), message(2, &shape)])])])
}

fn node(name: &str, operator: &str, inputs: &[&str], output: &str, attributes: &[u8]) -> Vec<u8> {
    let inputs = inputs.iter().flat_map(|input| text(1, input)).collect();
    message(1, &[inputs, text(2, output), text(3, name), text(4, operator), attributes.into()])
}

fn message(field: usize, fields: &[Vec<u8>]) -> Vec<u8> {
    bytes(field, &fields.concat())
}

fn text(field: usize, text: &str) -> Vec<u8> {
    bytes(field, text.as_bytes())
}

fn bytes(field: usize, content: &[u8]) -> Vec<u8> {
    [varint(field << 3 | 2), varint(content.len()), content.into()].concat()
}

fn number(field: usize, value: usize) -> Vec<u8> {
    [varint(field << 3), varint(value)].concat()
}

fn varint(value: usize) -> Vec<u8> {
    if value < 0x80 { vec![value as u8] } else { [vec![value as u8 | 0x80], varint(value >> 7)].concat() }
}
