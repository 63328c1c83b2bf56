//! Tests on small models that are written here as text.

mod bad_files;
mod control;
mod families;
mod fusion;
mod integers;
mod kernels;
mod literal;
mod models;
mod numbers;
mod operators;
mod passes;
mod random_graphs;
mod rehearsal;
mod sketch;
mod steps;
