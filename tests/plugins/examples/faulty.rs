//! Takes square roots. Its vertex panics at a negative number, and its other code where the op's option says.

use tilerun_sdk::{Cycles, Fields, Graph, Input, Op, Operand, Output, Result, Target, Vertex, Worker};

tilerun_sdk::plugin!("faulty");
tilerun_sdk::register!(vertices: Root);
tilerun_sdk::register!(ops: RootOp, Encode);
tilerun_sdk::export!(PLUGIN);

#[derive(Fields)]
struct Root {
    x: Input<f32>,
    y: Output<f32>,
    bad_estimator: bool,
    bad_scratch: bool,
}

impl Vertex for Root {
    fn name() -> String {
        "faulty::Root".into()
    }

    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        for (y, &x) in self.y.iter_mut().zip(self.x.iter()) {
            assert!(x >= 0.0, "{x} has no root");
            *y = x.sqrt();
        }
        Ok(())
    }

    fn cycles(&self, _: &Target) -> Cycles {
        assert!(!self.bad_estimator, "a fault in the estimator");
        Cycles::new(1)
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        assert!(!self.bad_scratch, "a fault in the scratch size");
        0
    }
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct RootOp {
    #[serde(default)]
    fault: String,
}

impl Op for RootOp {
    const NAME: &str = "faulty.apply";
    const INPUTS: &[&str] = &["x"];

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        assert!(self.fault != "planner", "a fault in the planner");
        tilerun_test_plugins::map_pieces(graph, &inputs[0], &Root::name(), |vertex| {
            vertex
                .scalar("bad_estimator", self.fault == "estimator")
                .scalar("bad_scratch", self.fault == "scratch size")
        })
    }
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Encode {}

impl Op for Encode {
    const NAME: &str = "faulty.encode";
    const INPUTS: &[&str] = &["w"];

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        graph.encode(&inputs[0].sparse()?, &[], |_| panic!("a fault in the encoder"));
        Ok(inputs.to_vec())
    }
}
