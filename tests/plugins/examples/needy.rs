//! Has no vertex of its own, and uses `beta`'s.

use tilerun_sdk::{Graph, Op, Operand, Result};

tilerun_sdk::plugin!("needy", requires: ["beta"]);
tilerun_sdk::register!(ops: Borrow);
tilerun_sdk::export!(PLUGIN);

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Borrow {}

impl Op for Borrow {
    const NAME: &str = "needy.apply";
    const INPUTS: &[&str] = &["x"];

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        tilerun_test_plugins::map_pieces(graph, &inputs[0], "beta::Apply", |vertex| vertex)
    }
}
