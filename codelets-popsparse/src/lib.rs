//! Static and dynamic sparse matmul, sparse layers and embeddings for tilerun.

mod conv;
pub mod dynamic_sparsity;
mod embedding;
mod epilogue;
pub mod formats;
mod held_panel;
mod host;
mod lay_out;
mod ops;
mod problem;
mod rules;
mod sliding;
pub mod static_sparsity;
mod workers;

use tilerun_finish::{BiasActivate, SPARSE};
use tilerun_sdk::f16;

tilerun_sdk::plugin!("popsparse", requires: ["popops"]);
tilerun_sdk::register!(vertices: BiasActivate<f32, SPARSE>, BiasActivate<f16, SPARSE>);

/// Remembers plans, so that static and dynamic partitioners search only once for each problem.
pub type PlanningCache = tilerun_sdk::Memo;
