//! What the ops make of a model's graph. Most of it is identities, so that other rules meet one spelling of each thing.
#![forbid(unsafe_code)]

pub mod arithmetic;
pub mod casts;
pub mod formulas;
pub mod quantised;
pub mod views;
