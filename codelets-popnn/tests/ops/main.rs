//! The ops against plain loops in `f64`, on seeded random shapes, on several targets and on every instruction set.

mod attention;
mod fourier;
mod normalise;
mod pool;
mod recurrent;
mod support;
mod top_k;
