//! Gathers and scatters for tilerun: along a tensor's last dimension, and of a table's rows. It also finds indices.
#![forbid(unsafe_code)]

mod costs;
mod ops;
mod vertices;

tilerun_sdk::plugin!("gather");
