//! The bias and the activation that may follow a product.

use tilerun_kernels::epilogue::Activation;
use tilerun_sdk::{Graph, Operand, Result, Tensor, bail, ensure};

/// What is done to a result's sums. The host's kernels do it as they store them.
#[derive(Clone, Copy, Default)]
pub(crate) struct Finish {
    /// Broadcast to the result's shape.
    pub bias: Option<Tensor>,
    pub activation: Activation,
}

impl Finish {
    /// Checks that `bias` suits `result`.
    pub fn new(bias: Option<&Operand>, activation: Activation, result: &Tensor) -> Result<Self> {
        let Some(bias) = bias.map(Operand::dense).transpose()? else { return Ok(Self { bias: None, activation }) };
        let (dtype, shape) = (result.dtype(), result.shape());
        ensure!(bias.dtype() == dtype, "the result is {dtype} but the bias is {}; give them one `dtype`", bias.dtype());
        let mut sizes = bias.shape().iter().rev().zip(shape.iter().rev());
        ensure!(
            bias.rank() <= shape.len() && sizes.all(|(&size, &wanted)| size == wanted || size == 1),
            "a bias of shape {:?} cannot be broadcast to the result's, {shape:?}",
            bias.shape()
        );
        Ok(Self { bias: Some(bias.broadcast(shape)), activation })
    }

    /// The same for the transposed result.
    pub fn transposed(self) -> Self {
        Self { bias: self.bias.map(Tensor::transpose), ..self }
    }

    /// Adds supersteps that finish `sums` on the tiles where they lie, and returns the result.
    pub fn plan_supersteps(self, graph: &mut Graph, mut sums: Tensor) -> Result<Tensor> {
        let dtype = sums.dtype().c_name();
        if let Some(bias) = self.bias {
            sums = element_wise(graph, "bias", &format!("popops::Binary<add,{dtype}>"), &[("a", sums), ("b", bias)]);
        }
        let function = match self.activation {
            Activation::None => return Ok(sums),
            Activation::Relu => "relu",
            Activation::Gelu => "gelu",
            Activation::Relu6 => "relu6",
            other => bail!("an IPU has no vertex for the activation {other:?}"),
        };
        Ok(element_wise(graph, function, &format!("popops::Unary<{function},{dtype}>"), &[("x", sums)]))
    }
}

/// Runs one of popops' vertices on the tiles of its first input.
fn element_wise(graph: &mut Graph, name: &str, vertex: &str, inputs: &[(&str, Tensor)]) -> Tensor {
    let first = inputs[0].1;
    let (out, set) = (graph.variable(name, first.dtype(), first.shape()), graph.compute_set(name));
    for piece in graph.pieces(&first) {
        let out = out.window(&piece.ranges);
        graph.map(&out, piece.tile);
        let mut vertex = graph.vertex(set, piece.tile, vertex).tensor("out", &out);
        for (field, input) in inputs {
            vertex = vertex.tensor(field, &input.window(&piece.ranges));
        }
        vertex.add();
    }
    graph.execute(set);
    out
}
