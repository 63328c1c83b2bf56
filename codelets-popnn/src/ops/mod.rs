//! The ops' planners.
#![forbid(unsafe_code)]

mod attention;
mod common;
mod normalise;
mod pool;
