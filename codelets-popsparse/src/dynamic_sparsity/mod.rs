//! Dynamic sparsity on an IPU: one plan for a shape and a greatest density, whatever the pattern.
//!
//! Each tile owns a *bucket* of fixed size. A [`Partitioner`] shows the plan that the ops make, and converts a matrix
//! to the buckets' contents and back.
//!
//! ```
//! use tilerun_popsparse::{
//!     dynamic_sparsity::{Params, Partitioner, Usage},
//!     formats::{Coo, Csr},
//! };
//! use tilerun_sdk::Target;
//!
//! let params = Params::new(Usage::SparseDense, [64, 64], 16, 0.1);
//! let partitioner = Partitioner::new(params, &Target::preset("bow")?, None)?;
//! let coo = Coo { shape: [64, 64], block: 1, rows: vec![9, 2], columns: vec![0, 40], values: vec![5.0, 7.0] };
//! let data = partitioner.to_device(&coo)?;
//! let csr: Csr<f32> = partitioner.from_device(&data)?;
//! assert_eq!((csr.columns, csr.values), (vec![40, 0], vec![7.0, 5.0]));
//! # Ok::<(), tilerun_sdk::Error>(())
//! ```

pub(crate) mod buckets;
pub(crate) mod cost;
pub(crate) mod encode;
mod gradient;
pub(crate) mod layout;
pub(crate) mod meta;
mod params;
mod partitioner;
pub(crate) mod plan;
pub(crate) mod planner;
mod product;
pub(crate) mod ring;
mod spill;
pub(crate) mod vertices;

pub(crate) use gradient::plan_weight_gradient;
pub use params::{Params, Usage};
pub use partitioner::{DeviceData, Overflow, Partitioner};
pub use plan::BucketSize;
pub(crate) use product::plan_product;
