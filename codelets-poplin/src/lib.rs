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

tilerun_sdk::plugin!("poplin", requires: ["popops"]);
