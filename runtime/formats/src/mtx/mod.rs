//! Matrix Market.

mod header;
mod read;
mod write;

pub(crate) use read::read;
pub(crate) use write::{shape, write};
