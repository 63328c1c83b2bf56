//! The C API of tilerun. `include/tilerun.h` is generated from this crate, and opens with the rules for its callers.
#![allow(clippy::missing_safety_doc, reason = "one set of rules, at the top of the header, covers every function")]

mod arguments;
mod array;
mod buffer;
mod config;
mod integers;
mod matrix;
mod model;
mod plugins;
mod port;
mod program;
mod session;
mod status;

pub use array::*;
pub use buffer::*;
pub use config::*;
pub use matrix::*;
pub use model::*;
pub use plugins::*;
pub use port::*;
pub use program::*;
pub use session::*;
pub use status::*;
