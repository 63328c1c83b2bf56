//! The greatest elements of each line. A tile takes whole lines.

use super::common::describe;
use tilerun_kernels::{pieces, shapes};
use tilerun_sdk::{DType, Fact, Graph, Op, Operand, Result, Size, ensure};

tilerun_sdk::register!(ops: TopK);

/// The k greatest elements along an axis of floats or integers, in order, and their places as int64. The first of equal
/// elements comes first, and NaN counts as the greatest.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct TopK {
    /// How many.
    k: Size,
    /// The axis; -1 is the last.
    #[serde(default = "last_axis")]
    axis: i64,
    /// Whether it takes the greatest, and not the least.
    #[serde(default = "yes")]
    largest: bool,
    /// It changes nothing, since the results are always in order.
    #[serde(default = "yes", rename = "sorted")]
    _sorted: bool,
}

fn last_axis() -> i64 {
    -1
}

fn yes() -> bool {
    true
}

impl Op for TopK {
    const NAME: &str = "popnn.top_k";
    const INPUTS: &[&str] = &["x"];
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;
    const ONNX: &[&str] = &["TopK(x, k)"];

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        let x = &inputs[0];
        let is_taken = x.dtype.is_float() || matches!(x.dtype, DType::Int | DType::Int64);
        ensure!(is_taken, "x must be float, half, int or int64, not {}; popops.cast converts it", x.dtype);
        let axis = x.axis(self.axis)?;
        let length = &x.shape[axis];
        let may_fit = *self.k.bounds().end() >= 0 && *(length - &self.k).bounds().end() >= 0;
        ensure!(may_fit, "k must be 0 to {length}, not {}", self.k);
        let values = x.with_size(axis, &self.k);
        let places = Fact::new(DType::Int64, &values.shape);
        Ok(vec![values, places])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let (dtype, shape) = graph.result_of(&self, inputs)?;
        let axis = graph.facts(inputs)[0].axis(self.axis)?;
        let axis_last: Vec<_> = (0..shape.len()).filter(|&other| other != axis).chain([axis]).collect();
        let x = inputs[0].dense()?.permute(&axis_last);
        let shape: Vec<_> = axis_last.iter().map(|&axis| shape[axis]).collect();
        let values = graph.variable("values", dtype, &shape);
        let places = graph.variable("places", DType::Int64, &shape);

        let lines = if values.is_empty() { &[0] } else { &shape[..shape.len() - 1] };
        let boxes = pieces::cut(lines, pieces::count(graph.target(), 4 * x.len()), |_| 1);
        let set = graph.compute_set("top_k");
        let name = format!("popnn::TopK<{}>", dtype.c_name());
        for (tile, ranges) in boxes.iter().enumerate() {
            let [x, values, places] = [x, values, places].map(|tensor| tensor.window(ranges));
            graph.map(&values, tile);
            graph.map(&places, tile);
            let vertex = graph.vertex(set, tile, &name).tensor("x", &x).scalar("largest", self.largest);
            vertex.tensor("values", &values).tensor("places", &places).add();
        }
        graph.execute(set);
        describe(graph, &format!("the top {} of {:?}", self.k, x.shape()), boxes.len(), 0);
        Ok([values, places].map(|result| result.permute(&shapes::inverse_order(&axis_last)).into()).into())
    }
}
