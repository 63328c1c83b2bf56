//! The inner loops of tilerun on the host, as plain functions over slices.

mod cpu;
pub mod dense;
pub mod epilogue;
pub mod integer;
pub mod maths;
pub mod matrix;
pub mod pieces;
pub mod pixels;
pub mod rows;
pub mod shapes;
pub mod sparse;
