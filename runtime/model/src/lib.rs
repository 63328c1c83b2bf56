//! The types that tilerun and its plugins share. Use them through `tilerun` or `tilerun-sdk`, which re-export them.
#![deny(unsafe_code)]

mod array;
mod dtype;
mod error;
mod fact;
#[doc(hidden)]
pub mod fits;
mod isa;
pub mod limits;
mod manifest;
pub mod names;
mod pattern;
mod rewriting;
mod size;
mod spelling;
mod superstep;
mod target;

pub use array::{Array, Outline, Values};
pub use dtype::{Bool, DType, Element, Float, ForElement};
pub use error::{Context, Error, ErrorKind, Result};
pub use fact::{Count, Fact, broadcast};
pub use half::f16;
pub use isa::Isa;
pub use manifest::{
    Evidence, FieldInfo, FieldType, Manifest, OpInfo, Scalar, SeenAs, TensorType, VertexInfo, VertexKind,
};
pub use pattern::{Pattern, PatternRef};
pub use rewriting::{Pass, Request, RuleInfo, Spread, ViewKind};
pub use size::{Size, Symbol};
pub use spelling::unknown_name;
pub use superstep::Traffic;
pub use target::Target;
