//! The vertices that hand a tile's operands to the kernels.

mod coded;
mod conv;
mod matmul;
mod pixels;
mod plain_conv;
mod quantised;
mod scalars;

pub(super) use quantised::name as quantised_name;
pub(super) use scalars::{connect_axes, name, strategy_code};
