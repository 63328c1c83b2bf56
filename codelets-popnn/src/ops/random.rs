//! Random numbers. They follow from a key, and only the op that gives keys differs from one run to the next.

use super::common::{as_type, check_indices, describe};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::sync::{
    Arc,
    atomic::{AtomicU32, AtomicU64, Ordering},
};
use tilerun_kernels::pieces;
use tilerun_sdk::{DType, Fact, Graph, Op, Operand, Result, Size, ensure};

tilerun_sdk::register!(ops: RandomKey, Random);

/// A key for `popnn.random`. Without a seed it is new in each run. A seed starts a sequence, from which the step
/// takes the next key each time that it runs. Each session has its own sequence, but on the host all share a constant's.
#[derive(Deserialize, JsonSchema)]
struct RandomKey {}

// It has no shape rule, which would promise the same result every time.
impl Op for RandomKey {
    const NAME: &str = "popnn.random_key";
    const INPUTS: &[&str] = &["seed, of integers"];
    const OPTIONAL_INPUTS: usize = 1;

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        graph.facts(inputs).iter().try_for_each(|seed| check_indices("the seed", seed))?;
        let key = graph.variable("key", DType::Uint, &[2]);
        graph.map(&key, 0);
        let set = graph.compute_set("next key");
        let seed = inputs.first().map(|&seed| as_type(graph, seed, DType::Uint)).transpose()?;
        let vertex = match inputs.first() {
            Some(seed) if graph.is_constant(seed) => {
                let count = graph.pack::<AtomicU64>(seed, "keys given", |_, _| Ok(()));
                graph.vertex(set, 0, "popnn::NextKey").prepared("count", count)
            }
            _ => {
                let steps = graph.memo("steps that give keys", |_| Ok(Arc::<AtomicU32>::default()))?;
                let count = graph.state("keys given", DType::Uint, &[1]);
                graph.map(&count, 0);
                let step = steps.fetch_add(1, Ordering::Relaxed);
                graph.vertex(set, 0, "popnn::Key").scalar("step", step).tensor("count", &count)
            }
        };
        vertex.list("seed", seed).tensor("key", &key).add();
        graph.execute(set);
        describe(graph, "the next key", 1, 0);
        Ok(vec![key.into()])
    }
}

/// Random floats: `offset` plus `scale` times a number of the distribution. The same key gives the same ones.
#[derive(Deserialize, JsonSchema)]
struct Random {
    /// The result's shape.
    shape: Vec<Size>,
    /// Uniform in [0, 1), or standard normal.
    #[serde(default)]
    distribution: Distribution,
    /// What each number is multiplied by.
    #[serde(default = "one")]
    scale: f32,
    /// What is then added.
    #[serde(default)]
    offset: f32,
}

fn one() -> f32 {
    1.0
}

#[derive(Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Distribution {
    #[default]
    Uniform,
    Normal,
}

impl Op for Random {
    const NAME: &str = "popnn.random";
    const INPUTS: &[&str] = &["key, of integers"];
    const SHARES_PLANS: bool = true;

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        check_indices("the key", &inputs[0])?;
        ensure!(self.scale.is_finite() && self.offset.is_finite(), "scale and offset must fit float");
        Ok(vec![Fact::new(DType::Float, &self.shape)])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let (dtype, shape) = graph.result_of(&self, inputs)?;
        let key = as_type(graph, inputs[0], DType::Uint)?;
        let out = graph.variable("random", dtype, &shape);
        let boxes = pieces::cut(&[out.len()], pieces::count(graph.target(), out.len().saturating_mul(16)), |_| 16);
        let set = graph.compute_set("random");
        for (tile, ranges) in boxes.iter().enumerate() {
            let out = out.flatten().window(ranges);
            graph.map(&out, tile);
            (graph.vertex(set, tile, "popnn::Random").tensor("key", &key).tensor("out", &out))
                .scalar("first", ranges[0].start)
                .scalar("normal", self.distribution == Distribution::Normal)
                .scalar("scale", self.scale)
                .scalar("offset", self.offset)
                .add();
        }
        graph.execute(set);
        describe(graph, &format!("random numbers of {shape:?}"), boxes.len(), 0);
        Ok(vec![out.into()])
    }
}
