//! The vertices. Each is a supervisor vertex, whose estimator shares the work among the tile's workers.

mod attention;
mod matrices;
mod normalise;
mod pool;
