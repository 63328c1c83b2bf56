//! The stride functions, and the ops against plain references.

mod batches;
mod coded;
mod conv;
mod limits;
mod plans;
mod reference;
mod strides;

/// The same cases on every run.
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
