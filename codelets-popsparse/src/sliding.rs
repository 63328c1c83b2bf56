//! How a convolution's geometry reaches its vertices.

use tilerun_kernels::dense::{Axis, Sliding};
use tilerun_sdk::VertexBuilder;

/// Sets the fields that make a [`Sliding`] whose kernel is not reversed.
pub(crate) fn connect_axes<'a>(vertex: VertexBuilder<'a>, axes: &[Axis; 2]) -> VertexBuilder<'a> {
    Sliding::of(axes).fields().into_iter().fold(vertex, |vertex, (name, value)| vertex.scalar(name, value))
}
