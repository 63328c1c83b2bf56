//! The inner loops of tilerun on the host, as plain functions over slices.

pub mod dense;
pub mod epilogue;
pub mod maths;
