//! Runs an ONNX model on any of tilerun's targets, with its pruned weights multiplied as sparse matrices.
//!
//! ```
//! use tilerun::{Array, Target};
//! use tilerun_onnx::{Model, Options};
//!
//! let engine = tilerun_stock::engine()?;
//! let model = Model::open(&engine, "../../config/data/encoder.onnx", Target::preset("host")?, &Options::default())?;
//!
//! let ids = Array::dense(&[1, 4], vec![5, 17, 3, 0])?;
//! let mask = Array::dense(&[1, 4], vec![1, 1, 1, 0])?;
//! let run = model.run(&[("ids", &ids), ("mask", &mask)])?;
//! assert_eq!(run.outputs[0].outline().shape(), [1, 4, 64]);
//! println!("{} steps", run.report().steps.len());
//! # Ok::<(), tilerun::Error>(())
//! ```
//!
//! Data goes one way. `file` parses the protobuf, and `network` holds its nodes and weights. `operators` expands the
//! nodes into an op graph of `tilerun-graph`, whose passes improve it. `planner` does that once for all the shapes that
//! it can.

mod decided;
mod file;
mod importer;
mod inspect;
pub mod limits;
mod model;
mod network;
mod operators;
mod options;
mod planner;
mod port;
mod precision;
mod pruning;
mod rehearsal;
mod shape_arithmetic;
mod shorthand;
mod support;
#[cfg(test)]
mod tests;
mod text;

pub use file::Metadata;
pub use importer::importer;
pub use inspect::{Inspection, WeightSummary, external_files, inspect, inspect_with};
pub use model::{Model, Run};
pub use operators::operator_table;
pub use options::{Options, Precision, Weights};
pub use port::{Dim, Element, Port};
