//! The ops' planners.
#![forbid(unsafe_code)]

mod cast;
mod common;
mod elementwise;
mod lines;
mod map;
mod quantise;
mod reduce;
mod shape;
mod transpose;
