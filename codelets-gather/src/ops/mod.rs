//! The ops' planners.

mod last_dim;
mod lookups;
mod non_zero;
mod positions;
mod rows;
mod split;
