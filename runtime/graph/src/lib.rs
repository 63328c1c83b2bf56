//! A model as a graph of ops, whose sizes may be open. It knows no file format and no op: each op's plugin says what
//! its results are, which formulas it takes the place of, and how long it takes.
//!
//! An importer adds nodes to a [`Graph`] and runs the passes on it, once. It then has a [`Prepared`] model, which plans
//! a program for any shapes that meet the assumptions which were made on the way.

mod catalogue;
mod compress;
mod context;
mod control;
mod graph;
mod lower;
mod memo;
mod node;
mod passes;
mod prepared;
mod rebuild;
mod sizes;
mod table;
mod weight;

pub use compress::{Compressor, count_nonzeros};
pub use context::{Context, Setting, Sparsity};
pub use graph::Graph;
pub use prepared::Prepared;
pub use sizes::Sizes;
pub use table::{Fill, Table};
pub use tilerun_sdk::{OpGraph, Value};
pub use weight::Weight;

/// Input shapes whose plans a model keeps.
pub const PLANS: usize = 16;
