//! The ops against plain loops, on seeded random shapes and on several targets.

mod elementwise;
mod integers;
mod reduce;
mod shape;
mod support;
