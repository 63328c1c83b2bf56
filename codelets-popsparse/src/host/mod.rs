//! Plans for the `host` target, whose vertices call [`tilerun_kernels::sparse`].
//!
//! Every product is brought to the form `Y = W·X` with sparse `W`. A dynamic product differs from a static one only in
//! accepting new patterns.

mod conv;
mod doubles;
mod gradient;
mod product;
mod rearrange;
mod vertices;

pub(crate) use conv::plan_conv;
pub(crate) use gradient::plan_weight_gradient;
pub(crate) use product::plan_product;
