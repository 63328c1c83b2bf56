//! The ops' planners.

mod last_dim;
mod lookups;
mod positions;
mod rows;
mod split;
