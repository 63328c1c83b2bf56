//! The ops, run through the library.

mod dynamic_ipu;
mod embedding;
mod job;
mod static_ipu;
