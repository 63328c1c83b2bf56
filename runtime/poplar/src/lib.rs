//! `libpoplar`: the functions of `include/tilerun/poplar.h`, each of which hands on to [`tilerun::explicit`].
//!
//! Only tilerun's own C++ headers call them. Those keep each handle alive, give each list its length and end each text
//! with a zero, which is the safety that every function here relies on.
#![allow(missing_docs, reason = "the C header describes them")]

mod actions;
mod boundary;
mod describing;
mod graph;
mod runner;
mod summary;
mod tensors;
