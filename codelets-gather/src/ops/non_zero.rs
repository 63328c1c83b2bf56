//! The places of a tensor's elements that are not zero. One tile finds them all, since each depends on those before it.

use tilerun_sdk::{DType, Fact, Graph, Op, Operand, Result, ensure};

tilerun_sdk::register!(ops: NonZero);

/// Finds the elements that are not zero, in row-major order. The first result is int64, and has a row for each axis of x
/// and a column for each of its elements. The second is an int that says how many columns hold the indices of such an
/// element. The other columns are zeros. A scalar counts as a vector of one.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct NonZero {}

impl Op for NonZero {
    const NAME: &str = "gather.non_zero";
    const INPUTS: &[&str] = &["x"];
    const SHARES_PLANS: bool = true;
    const ONNX: &[&str] = &["NonZero-9"];

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        let x = &inputs[0];
        let is_taken = x.dtype.is_float() || matches!(x.dtype, DType::Int | DType::Int64 | DType::Bool);
        ensure!(is_taken, "x must be float, half, int, int64 or bool, not {}; popops.cast converts it", x.dtype);
        let indices = Fact::new(DType::Int64, [x.rank().max(1).into(), x.elements()]);
        Ok(vec![indices.counted_by(1, 1), Fact::new(DType::Int, [1])])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let x = inputs[0].dense()?;
        let (dtype, shape) = graph.result_of(&self, inputs)?;
        let indices = graph.variable("indices", dtype, &shape);
        let count = graph.variable("count", DType::Int, &[1]);
        let sizes: Vec<_> = x.shape().iter().map(|&size| size as u32).collect();
        let sizes = graph.constant("sizes", if sizes.is_empty() { &[1] } else { &sizes });
        for tensor in [&indices, &count, &sizes] {
            graph.map(tensor, 0);
        }
        let set = graph.compute_set("non_zero");
        let name = format!("gather::NonZero<{}>", x.dtype().c_name());
        let vertex = graph.vertex(set, 0, &name).tensor("x", &x).tensor("sizes", &sizes);
        vertex.tensor("indices", &indices).tensor("count", &count).add();
        graph.execute(set);
        graph.describe_plan(&format!("the non-zeros of {:?}, on {}", x.shape(), graph.target().tiles_in_words(1)), 0.0);
        Ok(vec![indices.into(), count.into()])
    }
}
