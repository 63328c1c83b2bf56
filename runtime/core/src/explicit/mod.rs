//! Programs whose variables, tiles and vertices are all given by hand, as in Graphcore's Poplar.
//!
//! A [`Graph`] records variables, compute sets and calls of ops. An [`Action`] says what to do with them. Compiling
//! some actions gives a [`Runner`], whose variables keep their content from one run to the next. The checks, the
//! cycles and the report are those of any other program.
//!
//! ```
//! use tilerun::{Array, DType, Plugins, Target, explicit::{Action, Graph, NoStreams, Tensor}};
//!
//! let mut plugins = Plugins::new();
//! plugins.register(tilerun_popops::PLUGIN)?;
//! let mut graph = Graph::new(Target::preset("mk2")?, plugins)?;
//! let x = graph.add_variable("x", DType::Float, &[4])?;
//! graph.map(&x.slice(0, 0..2)?, 0)?;
//! graph.map(&x.slice(0, 2..4)?, 1)?;
//! graph.keep(&x)?;
//!
//! // Each entry gains the next one, around a ring.
//! let next = Tensor::concat(&[x.slice(0, 1..4)?, x.slice(0, 0..1)?], 0)?;
//! let (add, sums) = graph.call("add", "popops.add", &[x.clone().into(), next.into()], serde_json::json!({}))?;
//! let round = Action::sequence([add, Action::copy(&sums[0], &x)?]);
//!
//! let mut runner = graph.compile(&[Action::repeat(2, round)])?;
//! runner.write(&x, bytemuck::cast_slice(&[1f32, 0.0, 0.0, 0.0]))?;
//! runner.run(0, &mut NoStreams)?;
//! assert_eq!(runner.array(&x)?, Array::dense(&[4], vec![1f32, 0.0, 1.0, 2.0])?);
//! # Ok::<(), tilerun::Error>(())
//! ```

mod action;
mod calls;
mod copies;
mod graph;
mod lowering;
mod pieces;
mod placement;
mod runner;
mod tensor;
mod vertices;

pub use action::Action;
pub use calls::{Argument, SparseMatrix};
pub use graph::Graph;
pub use runner::{NoStreams, Runner, Streams};
pub use tensor::Tensor;
pub use vertices::{ComputeSet, Vertex};
