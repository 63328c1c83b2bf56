//! How a convolution's geometry reaches its vertices.

use tilerun_kernels::dense::{Axis, Sliding};
use tilerun_sdk::VertexBuilder;

/// Sets the fields that make a [`Sliding`] whose kernel is not reversed.
pub(crate) fn connect_axes<'a>(vertex: VertexBuilder<'a>, axes: &[Axis; 2]) -> VertexBuilder<'a> {
    let sliding = Sliding::of(axes);
    (vertex.scalar("kernel", sliding.kernel).scalar("stride", sliding.stride))
        .scalar("padding_before", sliding.padding_before)
        .scalar("padding_after", sliding.padding_after)
        .scalar("dilation", sliding.dilation)
}
