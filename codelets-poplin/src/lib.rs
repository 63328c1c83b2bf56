//! Dense matmul and convolution for tilerun: the ops `poplin.matmul` and `poplin.conv2d`, and the [`strides`] with
//! which an IPU's matrix (AMP) kernels walk their operands.

mod host;
mod ipu;
mod ops;
mod problem;
pub mod strides;

tilerun_sdk::plugin!("poplin", requires: ["popops"]);
