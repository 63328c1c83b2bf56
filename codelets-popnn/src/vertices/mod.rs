//! The vertices. Most are supervisor vertices, whose estimators share the work among the tile's workers.

mod attention;
mod fourier;
mod grid_sample;
mod matrices;
mod normalise;
mod panel;
mod pool;
mod random;
mod recurrent;
mod roi_align;
mod suppress;
mod top_k;
