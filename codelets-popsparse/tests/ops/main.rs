//! The ops, run through the library.

mod conv;
mod doubles;
mod dynamic_ipu;
mod embedding;
mod epilogue;
mod job;
mod parts;
mod sharing;
mod static_ipu;
