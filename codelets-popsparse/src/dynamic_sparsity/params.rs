//! All that a dynamic plan depends on, besides the target.

use crate::problem::{Headroom, check_options};
use std::hash::Hash;
use tilerun_sdk::{DType, Pattern, Result, ensure};

/// What a sparse matrix is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Usage {
    /// `popsparse.dynamic_matmul` with the sparse operand first.
    SparseDense,
    /// `popsparse.dynamic_matmul` with the sparse operand second. The plan is that of its transpose.
    DenseSparse,
    /// The three passes of a fully connected layer.
    Layer {
        /// Whether the input gradient uses the forward pass's meta-information.
        shared_buckets: bool,
    },
}

/// A problem to plan. Start from [`Params::new`] and change any field; the options are those of the ops.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Params {
    /// What the matrix is for.
    pub usage: Usage,
    /// The sparse matrix's rows and columns, in elements.
    pub shape: [usize; 2],
    /// The dimension that the dense operand and the result have in common.
    pub batch: usize,
    /// The greatest density that a pattern may have.
    pub max_density: f64,
    /// The side of a block: 1 (the default), 4, 8 or 16.
    pub block: usize,
    /// The operands' type: float (the default) or half.
    pub dtype: DType,
    /// The type of partial sums: float (the default) or, for half operands, half.
    pub partials: DType,
    /// The spare room in a bucket, as a share of what a uniform pattern needs: 0.3 by default.
    pub meta_info_oversize: f64,
    /// The share of a tile's memory that temporaries may use: 0.6 by default.
    pub available_memory: f64,
}

impl Params {
    /// A problem with the default options.
    pub fn new(usage: Usage, shape: [usize; 2], batch: usize, max_density: f64) -> Self {
        Self {
            usage,
            shape,
            batch,
            max_density,
            block: 1,
            dtype: DType::Float,
            partials: DType::Float,
            meta_info_oversize: Headroom::DEFAULT_OVERSIZE,
            available_memory: tilerun_sdk::Precision::default().available_memory().expect("the default is valid"),
        }
    }

    /// All of it, in a form that can be hashed.
    pub(crate) fn key(&self) -> impl Clone + Eq + Hash + Send + use<> {
        let Self { usage, shape, batch, max_density, block, dtype, partials, meta_info_oversize, available_memory } =
            *self;
        (
            usage,
            shape,
            batch,
            block,
            dtype,
            partials,
            [max_density, meta_info_oversize, available_memory].map(f64::to_bits),
        )
    }

    pub(crate) fn check(&self) -> Result<()> {
        check_options(self.block, self.dtype, self.partials, self.available_memory)?;
        Pattern::check_block(self.shape, self.block)?;
        ensure!(self.batch <= i32::MAX as usize, "batch must be at most {}, not {}", i32::MAX, self.batch);
        Headroom::new(self.max_density, self.meta_info_oversize, None).map(drop)
    }

    /// The shape of the matrix that the buckets hold.
    pub(crate) fn stored_shape(&self) -> [usize; 2] {
        let [rows, columns] = self.shape;
        if self.usage == Usage::DenseSparse { [columns, rows] } else { [rows, columns] }
    }

    pub(crate) fn grid(&self) -> [usize; 2] {
        self.stored_shape().map(|size| size / self.block)
    }

    pub(crate) fn is_layer(&self) -> bool {
        matches!(self.usage, Usage::Layer { .. })
    }

    /// Whether the input gradient has meta-information of its own.
    pub(crate) fn has_transposed_meta(&self) -> bool {
        self.block == 1 && self.usage == Usage::Layer { shared_buckets: false }
    }

    /// The type that the kernels sum in. The element-wise ones have no half sums.
    pub(crate) fn sums(&self) -> DType {
        if self.block == 1 { DType::Float } else { self.partials }
    }
}
