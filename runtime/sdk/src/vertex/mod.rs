//! Vertices: the code that runs on a tile, and what it costs.

mod cycles;
mod fields;
mod frame;
mod isolation;
mod view;
mod worker;

pub use cycles::Cycles;
pub use fields::{InOut, Input, List, Output, Prepared, Strided};
pub(crate) use frame::State;
pub use frame::{Field, Fields, Frame};
pub(crate) use isolation::isolated;
pub use view::{View, ViewMut, copy_view};
pub use worker::{Worker, divide_work};

use crate::{Result, Target, VertexKind};

/// A computation on one tile, with its cycle estimator.
///
/// The type is a struct with `#[derive(Fields)]`. Its members are tensors ([`Input`], [`Output`] and [`InOut`], each
/// perhaps [`Strided`] or in a [`List`]), scalars (`bool`, `u16`, `u32`, `u64`, `usize`, `i32`, `i64`, `f32`) or
/// [`Prepared`]. The runtime fills them in before each call.
pub trait Vertex: Fields {
    /// How the vertex uses its tile's workers.
    const KIND: VertexKind = VertexKind::Worker;

    /// The name that ops use, starting with the plugin's: `demo::Scale<half>`. [`DType::c_name`](crate::DType::c_name)
    /// spells a type for it.
    fn name() -> String;

    /// Computes the outputs. A multi-vertex is called once for each worker, in order; any other kind, once.
    fn compute(&mut self, worker: &mut Worker) -> Result<()>;

    /// What the whole vertex costs on an IPU. It may read shapes, scalars and integer tensors, but no floating-point
    /// data, which does not exist when only cycles are wanted.
    fn cycles(&self, target: &Target) -> Cycles;

    /// How much [`Worker::scratch`] the vertex needs. It may read shapes, scalars and [`Prepared`] fields only.
    fn scratch_bytes(&self, target: &Target) -> usize {
        let _ = target;
        0
    }
}
