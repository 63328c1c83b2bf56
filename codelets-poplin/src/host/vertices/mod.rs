//! The vertices that hand a tile's operands to the kernels.

mod conv;
mod matmul;
mod plain_conv;
mod scalars;

pub(super) use scalars::{connect_axes, name, strategy_code};
