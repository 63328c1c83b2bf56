//! A tilerun plugin: one vertex, its cycle estimator, and an op that spreads it over the tiles
//! and serves an ONNX operator.
#![forbid(unsafe_code)]

use tilerun_sdk::{
    Cycles, DType, Fact, Fields, Graph, Input, Op, Operand, Output, Result, Target, Vertex,
    VertexKind, Worker, ensure,
};

tilerun_sdk::plugin!("PLUGIN_NAME");
tilerun_sdk::register!(vertices: Scale);
tilerun_sdk::register!(ops: ScaleOp);
tilerun_sdk::export!(PLUGIN);

/// Multiplies one tile's part of a tensor by a number.
#[derive(Fields)]
struct Scale {
    /// The elements.
    x: Input<f32>,
    /// The results, one for each element.
    y: Output<f32>,
    /// What the elements are multiplied by.
    factor: f32,
}

impl Vertex for Scale {
    // `compute` is called once for each of the tile's workers.
    const KIND: VertexKind = VertexKind::Multi;

    fn name() -> String {
        "PLUGIN_NAME::Scale".into()
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let given = self.x.len();
let wanted = self.y.len();
        ensure!(given == wanted, "x has {given} elements, y has {wanted}");
        let share = worker.share::<f32>(given);
        for (y, &x) in self.y[share.clone()].iter_mut().zip(&self.x[share]) {
            *y = self.factor * x;
        }
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        // The busiest worker takes 10 instructions to start, then 3 for each vector.
        let vectors = self.x.len().div_ceil(Target::vector_width(DType::Float));
        Cycles::instructions(target, 10 + 3 * vectors.div_ceil(target.workers) as u64)
    }
}

/// Multiplies a tensor by a number.
#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(default)]
struct ScaleOp {
    /// What the elements are multiplied by.
    factor: f64,
}

impl Default for ScaleOp {
    fn default() -> Self {
        Self { factor: 1.0 }
    }
}

impl Op for ScaleOp {
    const NAME: &str = "PLUGIN_NAME.scale";
    const INPUTS: &[&str] = &["x: a dense float tensor"];
    // A model's node of this domain and name runs the op, with its attributes as the options.
    const ONNX: &[&str] = &["com.example.Scale"];

    // The shape rule. With it, a model is prepared once for all shapes, and the op is folded.
    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        let x = &inputs[0];
        ensure!(x.dtype == DType::Float, "x must be float, not {}", x.dtype);
        Ok(vec![x.clone()])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let x = inputs[0].dense()?;
        let (dtype, shape) = graph.result_of(&self, inputs)?;
        let y = graph.variable("y", dtype, &shape);
        let set = graph.compute_set("scale");
        // Each tile works on the part of x that it holds, so nothing is exchanged.
        for piece in graph.pieces(&x) {
            let x = x.window(&piece.ranges);
let y = y.window(&piece.ranges);
            graph.map(&y, piece.tile);
            graph
                .vertex(set, piece.tile, &Scale::name())
                .tensor("x", &x)
                .tensor("y", &y)
                .scalar("factor", self.factor)
                .add();
        }
        graph.execute(set);
        graph.describe_plan("a vertex on each piece of x", x.len() as f64);
        Ok(vec![y.into()])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tilerun_sdk::testing::Harness;

    #[test]
    fn scales_each_element() -> Result<()> {
        let mut vertex = Harness::new::<Scale>()
            .tensor("x", &[-4f32, -1.0, 0.0, 2.0, 3.0])
            .tensor("y", &[0f32; 5])
            .scalar("factor", 0.5);
        vertex.run()?;
        assert_eq!(vertex.read::<f32>("y"), [-2.0, -0.5, 0.0, 1.0, 1.5]);
        assert_eq!(vertex.cycles()?, 6 * (10 + 3));
        Ok(())
    }
}
