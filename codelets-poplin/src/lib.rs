//! Dense matmul and convolution for tilerun: the ops `poplin.matmul`, `poplin.conv2d` and `poplin.conv1d`, and the
//! [`strides`] with which an IPU's matrix (AMP) kernels walk their operands.

mod cuts;
mod dequantise;
mod host;
mod ipu;
mod ops;
mod problem;
mod rules;
pub mod strides;

use tilerun_finish::{BiasActivate, DENSE};
use tilerun_sdk::f16;

tilerun_sdk::plugin!("poplin", requires: ["popops"]);
tilerun_sdk::register!(vertices: BiasActivate<f32, DENSE>, BiasActivate<f16, DENSE>);
