//! Matrix Market.

mod header;
mod read;
mod write;

pub(crate) use read::{read, spelling};
pub(crate) use write::{shape, write};
