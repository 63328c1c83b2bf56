//! A product's bias and activation, for the plans whose kernels do not apply them.
//!
//! `poplin` and `popsparse` each register this vertex under their own name, so it costs the same after either product.

use tilerun_kernels::epilogue::{Activation, Bias, Epilogue};
use tilerun_sdk::{
    Cycles, DType, Fields, Float, Graph, InOut, Input, List, Result, Target, Tensor, Vertex, VertexKind, Worker,
    ensure,
    simd::{Kernel, Simd, dispatch},
};

/// Finishes a product on the tiles that hold it. `bias` has its shape.
pub fn plan<const IS_SPARSE: bool>(graph: &mut Graph, sums: &Tensor, bias: Option<Tensor>, activation: Activation) {
    if sums.is_empty() || bias.is_none() && activation == Activation::None {
        return;
    }
    let set = graph.compute_set("bias and activation");
    let name = vertex_name(IS_SPARSE, sums.dtype());
    for piece in graph.pieces(sums) {
        (graph.vertex(set, piece.tile, &name))
            .tensor("values", &sums.window(&piece.ranges))
            .list("bias", bias.map(|bias| bias.window(&piece.ranges)))
            .scalar("activation", activation.code())
            .add();
    }
    graph.execute(set);
}

/// The `IS_SPARSE` of `poplin`.
pub const DENSE: bool = false;
/// The `IS_SPARSE` of `popsparse`.
pub const SPARSE: bool = true;

fn vertex_name(is_sparse: bool, dtype: DType) -> String {
    let plugin = if is_sparse { "popsparse" } else { "poplin" };
    format!("{plugin}::BiasActivate<{}>", dtype.c_name())
}

/// Adds a bias and then applies an activation, in place.
#[derive(Fields)]
pub struct BiasActivate<T: Float, const IS_SPARSE: bool> {
    /// Any shape.
    values: InOut<T>,
    /// None, or one tensor of the same shape.
    bias: List<Input<T>>,
    /// 0 for none, 1 for relu, 2 for gelu, 3 for relu6.
    activation: u32,
}

impl<T: Float, const IS_SPARSE: bool> Vertex for BiasActivate<T, IS_SPARSE> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        vertex_name(IS_SPARSE, T::DTYPE)
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let shape = self.values.shape();
        let fits = self.bias.is_empty() || self.bias.len() == 1 && self.bias.shape(0) == shape;
        ensure!(fits, "the bias must be none, or one tensor of the shape {shape:?}");
        let bias = self.bias.iter().next().map(|bias| Bias::new(bias, [1, bias.len()], [0, 1]));
        let epilogue = Epilogue::new(bias, Activation::from_code(self.activation)?);
        dispatch(worker.isa(), FinishAll { epilogue, values: &mut self.values });
        Ok(())
    }

    /// PopLibs' loop that adds a number to each row, with the activation's instructions in it.
    fn cycles(&self, target: &Target) -> Cycles {
        let elements = self.values.len();
        let rows = elements / self.values.shape().last().map_or(1, |&row| row.max(1));
        let [rows, vectors, elements] = [rows, elements.div_ceil(Target::vector_width(T::DTYPE)), elements]
            .map(|count| count.div_ceil(target.workers) as u64);
        let activation = match Activation::from_code(self.activation) {
            Ok(Activation::Relu | Activation::Relu6) => vectors,
            Ok(Activation::Gelu) => elements * if T::DTYPE == DType::Half { 16 } else { 22 },
            _ => 0,
        };
        Cycles::new(11) + Cycles::instructions(target, 15 + 7 * rows + 2 * vectors + activation)
    }
}

struct FinishAll<'a, T> {
    epilogue: Epilogue<'a, T>,
    values: &'a mut [T],
}

impl<T: Float> Kernel for FinishAll<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        self.epilogue.finish_row(simd, [0, 0], self.values);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tilerun_sdk::{f16, testing::Harness};

    #[test]
    fn estimates_are_those_worked_by_hand() {
        // The busiest worker has 2 rows' overheads, 4 vectors and 14 elements.
        for (activation, instructions) in [(Activation::None, 0), (Activation::Relu, 4), (Activation::Gelu, 14 * 16)] {
            let vertex = (Harness::new::<BiasActivate<f16, DENSE>>())
                .shaped("values", &[7, 12], &[f16::ZERO; 84])
                .shaped("bias", &[7, 12], &[f16::ZERO; 84])
                .scalar("activation", activation.code());
            assert_eq!(vertex.cycles(), Ok(11 + 6 * (15 + 14 + 8 + instructions)));
        }
    }
}
