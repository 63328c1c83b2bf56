//! Write a tilerun plugin in safe Rust.
//!
//! A plugin registers **vertices** (a [`Vertex`] has fields, a computation and a cycle estimator) and **ops** (an
//! [`Op`] turns inputs and options into variables, tile mappings, vertices and control flow on a [`Graph`]).
//!
//! ```
//! use tilerun_sdk::{Cycles, Fields, Graph, Input, Op, Operand, Output, Result, Target, Vertex, Worker};
//!
//! tilerun_sdk::plugin!("demo");
//! tilerun_sdk::register!(vertices: Double);
//! tilerun_sdk::register!(ops: Twice);
//! tilerun_sdk::export!(PLUGIN);
//!
//! /// Doubles each element.
//! #[derive(Fields)]
//! struct Double {
//!     x: Input<f32>,
//!     y: Output<f32>,
//! }
//!
//! impl Vertex for Double {
//!     fn name() -> String {
//!         "demo::Double".into()
//!     }
//!     fn compute(&mut self, _: &mut Worker) -> Result<()> {
//!         self.y.iter_mut().zip(self.x.iter()).for_each(|(y, x)| *y = 2.0 * x);
//!         Ok(())
//!     }
//!     fn cycles(&self, target: &Target) -> Cycles {
//!         Cycles::instructions(target, 10 + self.x.len() as u64)
//!     }
//! }
//!
//! /// Doubles a tensor.
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Twice {}
//!
//! impl Op for Twice {
//!     const NAME: &str = "demo.twice";
//!     const INPUTS: &[&str] = &["x"];
//!
//!     fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
//!         let x = inputs[0].dense()?;
//!         let y = graph.variable("y", x.dtype(), x.shape());
//!         let set = graph.compute_set("double");
//!         for piece in graph.pieces(&x) {
//!             let x = x.window(&piece.ranges);
//!             let y = y.window(&piece.ranges);
//!             graph.map(&y, piece.tile);
//!             graph.vertex(set, piece.tile, "demo::Double").tensor("x", &x).tensor("y", &y).add();
//!         }
//!         graph.execute(set);
//!         Ok(vec![y.into()])
//!     }
//! }
//! # fn main() {}
//! ```

extern crate self as tilerun_sdk;

pub mod cycles;
mod memo;
mod plan;
mod register;
mod rewrite;
mod shim;
pub mod testing;
mod vertex;

pub use log;
pub use memo::Memo;
pub use plan::{
    ComputeSet, Encoded, Encoding, Graph, Op, Operand, Part, Piece, Precision, Selection, Sparse, Tensor, VertexBuilder,
};
pub use register::Plugin;
pub use rewrite::{Found, Layer, OpGraph, Rule, Value};
pub use serde_json::json;
pub use tilerun_macros::Fields;
pub use tilerun_model::Traffic;
#[doc(hidden)]
pub use tilerun_model::fits;
pub use tilerun_model::{
    Bool, Context, DType, Element, Error, ErrorKind, Evidence, Fact, Float, ForElement, Isa, Pass, Pattern, PatternRef,
    Result, Scalar, Size, Spread, Target, VertexKind, ViewKind, bail, broadcast, ensure, f16,
};
pub use tilerun_simd as simd;
pub use vertex::{
    Cycles, Fields, InOut, Input, List, Output, Prepared, Strided, Vertex, View, ViewMut, Worker, divide_work,
};

/// For the macros and the runtime. Not covered by any promise of stability.
#[doc(hidden)]
pub mod __private {
    pub use crate::{
        plan::{dtype_code, dtype_from_code, pattern_from_parts, pattern_parts, scalar_from_connection},
        register::{Catalogue, Items, Registry},
        shim::{catch_panic, entry, guard, last_error_kind},
        vertex::{Field, Frame, copy_view},
    };
    pub use inventory;
    pub use once_cell::race::OnceBox;
    pub use tilerun_abi::Entry;
    pub use tilerun_macros::source_digest;
    pub use tilerun_model::FieldInfo;
}
