//! The ops' planners.
#![forbid(unsafe_code)]

mod attention;
mod common;
mod fourier;
mod normalise;
mod pool;
mod random;
mod recurrent;
mod sample;
mod suppress;
mod top_k;
