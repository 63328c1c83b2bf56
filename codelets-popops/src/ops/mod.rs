//! The ops' planners.
#![forbid(unsafe_code)]

mod common;
mod elementwise;
mod lines;
mod map;
mod reduce;
mod shape;
mod transpose;
