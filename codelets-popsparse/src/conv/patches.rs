//! Plans the superstep that writes out the patches.

use super::vertex;
use crate::sliding::connect_axes;
use std::ops::Range;
use tilerun_kernels::dense::Axis;
use tilerun_sdk::{ComputeSet, Graph, Piece, Tensor};

/// The making of a matrix with a row for each weight of a filter, and a column for each output position of each image.
pub(super) struct Unfolding {
    pub patches: Tensor,
    images: Tensor,
    axes: [Axis; 2],
    /// `None` if the images are that matrix already.
    set: Option<ComputeSet>,
}

impl Unfolding {
    /// Puts the superstep in the program. It gets its vertices later, once the product has said where the patches lie.
    pub fn begin(graph: &mut Graph, images: Tensor, axes: [Axis; 2]) -> Self {
        let [down, across] = axes;
        let batch = images.shape()[0];
        let channels = images.shape()[1];
        let columns = batch.saturating_mul(down.outputs()).saturating_mul(across.outputs());
        if batch == 1 && axes.iter().all(Axis::is_pointwise) {
            return Self { patches: images.reshape(&[channels, columns]), images, axes, set: None };
        }
        let patches = graph.variable("patches", images.dtype(), &[channels * down.kernel * across.kernel, columns]);
        let set = graph.compute_set("unfold");
        graph.execute(set);
        Self { patches, images, axes, set: Some(set) }
    }

    /// Has each tile make the patches that it holds.
    pub fn add_vertices(&self, graph: &mut Graph) {
        let Some(set) = self.set.filter(|_| !self.patches.is_empty()) else { return };
        let pieces = if graph.target().is_host() { self.host_pieces(graph) } else { graph.pieces(&self.patches) };
        let per_image = self.axes[0].outputs() * self.axes[1].outputs();
        for piece in pieces {
            let rows = &piece.ranges[0];
            let mut columns = piece.ranges[1].clone();
            // The rest of one image, then whole images, then the start of another.
            while !columns.is_empty() {
                let image = columns.start / per_image;
                let first = columns.start % per_image;
                let positions = first..per_image.min(first + columns.len());
                let count = if first == 0 { (columns.len() / per_image).max(1) } else { 1 };
                columns.start += count * positions.len();
                self.add_vertex(graph, set, piece.tile, rows.clone(), image..image + count, positions);
            }
        }
    }

    /// Finding a vector's inputs costs the same for any number of channels, so a thread takes many at once.
    fn host_pieces(&self, graph: &Graph) -> Vec<Piece> {
        const LEAST_CHANNELS: usize = 32;
        /// Ctrl-C is noticed only between pieces.
        const MOST_ELEMENTS: usize = 1 << 25;
        let channels = self.images.shape()[1];
        let wanted = (2 * graph.target().threads).max(self.patches.len() / MOST_ELEMENTS);
        let tiles = graph.tiles_for(self.patches.len()).min(wanted);
        let down = (channels / LEAST_CHANNELS).clamp(1, tiles);
        Piece::grid(self.patches.shape(), &[down, tiles / down])
    }

    fn add_vertex(
        &self,
        graph: &mut Graph,
        set: ComputeSet,
        tile: usize,
        rows: Range<usize>,
        images: Range<usize>,
        positions: Range<usize>,
    ) {
        let [down, across] = self.axes;
        let depth = self.patches.shape()[0];
        let taps = down.kernel * across.kernel;
        let width = across.outputs();
        let by_image = self.patches.reshape(&[depth, self.images.shape()[0], down.outputs() * width]);
        let out = by_image.window(&[rows.clone(), images.clone(), positions.clone()]).permute(&[1, 0, 2]);

        let mut inputs = self.images.window(&[images, rows.start / taps..rows.end.div_ceil(taps)]);
        let mut axes = self.axes;
        let mut first = positions.start;
        if !graph.target().is_host() {
            // A tile is sent only the image rows that it reads, and if it makes part of one row, only those columns.
            let out_rows = positions.start / width..positions.end.div_ceil(width);
            let out_columns =
                if out_rows.len() == 1 { first % width..first % width + positions.len() } else { 0..width };
            first = first % width - out_columns.start;
            for (index, outputs) in [out_rows, out_columns].into_iter().enumerate() {
                let (read, narrowed) = axes[index].narrowed(outputs);
                inputs = inputs.slice(2 + index, read);
                axes[index] = narrowed;
            }
        }

        connect_axes(graph.vertex(set, tile, &vertex::name(out.dtype())), &axes)
            .list("images", (0..inputs.shape()[0]).map(|image| inputs.at(0, image)))
            .tensor("out", &out)
            .scalar("top", rows.start % taps)
            .scalar("first", first)
            .add();
    }
}
