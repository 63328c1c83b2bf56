//! A tilerun plugin: one vertex, its cycle estimator, and an op that spreads it over the tiles.
#![forbid(unsafe_code)]

use tilerun_sdk::{
    Cycles, DType, Fields, Graph, Input, Op, Operand, Output, Result, Target, Vertex, VertexKind,
    Worker, ensure,
};

tilerun_sdk::plugin!("PLUGIN_NAME");
tilerun_sdk::register!(vertices: LeakyRelu);
tilerun_sdk::register!(ops: LeakyReluOp);
tilerun_sdk::export!(PLUGIN);

/// Scales the negative elements of one tile's part of a tensor.
#[derive(Fields)]
struct LeakyRelu {
    /// The elements.
    x: Input<f32>,
    /// The results, one for each element.
    y: Output<f32>,
    /// What negative elements are multiplied by.
    slope: f32,
}

impl Vertex for LeakyRelu {
    // `compute` is called once for each of the tile's workers.
    const KIND: VertexKind = VertexKind::Multi;

    fn name() -> String {
        "PLUGIN_NAME::LeakyRelu".into()
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let (given, wanted) = (self.x.len(), self.y.len());
        ensure!(given == wanted, "x has {given} elements, y has {wanted}");
        let share = worker.share::<f32>(given);
        for (y, &x) in self.y[share.clone()].iter_mut().zip(&self.x[share]) {
            *y = if x < 0.0 { self.slope * x } else { x };
        }
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        // The busiest worker takes 10 instructions to start, then 3 for each vector.
        let vectors = self.x.len().div_ceil(Target::vector_width(DType::Float));
        Cycles::instructions(target, 10 + 3 * vectors.div_ceil(target.workers) as u64)
    }
}

/// Keeps positive elements and scales negative ones.
#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(default)]
struct LeakyReluOp {
    /// What negative elements are multiplied by.
    slope: f64,
}

impl Default for LeakyReluOp {
    fn default() -> Self {
        Self { slope: 0.01 }
    }
}

impl Op for LeakyReluOp {
    const NAME: &str = "PLUGIN_NAME.leaky_relu";
    const INPUTS: &[&str] = &["x: a dense float tensor"];

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let x = inputs[0].dense()?;
        let y = graph.variable("y", DType::Float, x.shape());
        let set = graph.compute_set("leaky relu");
        // Each tile works on the part of x that it holds, so nothing is exchanged.
        for piece in graph.pieces(&x) {
            let (x, y) = (x.window(&piece.ranges), y.window(&piece.ranges));
            graph.map(&y, piece.tile);
            graph
                .vertex(set, piece.tile, &LeakyRelu::name())
                .tensor("x", &x)
                .tensor("y", &y)
                .scalar("slope", self.slope)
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
    fn scales_only_the_negative_elements() -> Result<()> {
        let mut vertex = Harness::new::<LeakyRelu>()
            .tensor("x", &[-4f32, -1.0, 0.0, 2.0, 3.0])
            .tensor("y", &[0f32; 5])
            .scalar("slope", 0.5);
        vertex.run()?;
        assert_eq!(vertex.read::<f32>("y"), [-2.0, -0.5, 0.0, 2.0, 3.0]);
        assert_eq!(vertex.cycles()?, 6 * (10 + 3));
        Ok(())
    }
}
