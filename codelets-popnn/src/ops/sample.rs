//! Ops that read images between their pixels. Any pixel may be needed, so a tile takes whole planes.

use super::common::{as_type, check_floats, check_indices, describe};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tilerun_kernels::pieces;
use tilerun_sdk::{DType, Fact, Graph, Op, Operand, Result, bail, ensure};

tilerun_sdk::register!(ops: GridSample, RoiAlign);

/// What reading one pixel costs, in additions of vectors' elements.
const PIXEL_WORK: usize = 8;

/// Reads images or volumes at the points of a grid, as PyTorch's `grid_sample`. A point's first coordinate is on the
/// last axis, and runs from -1 to 1.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct GridSample {
    /// How pixels are interpolated. `bilinear` and `bicubic` are other names for `linear` and `cubic`.
    mode: Interpolation,
    /// What lies outside the image.
    padding_mode: Padding,
    /// Whether -1 and 1 are the centres of the outermost pixels, and not their edges.
    align_corners: bool,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Interpolation {
    Nearest,
    #[default]
    Linear,
    Cubic,
    Bilinear,
    Bicubic,
}

#[derive(Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Padding {
    #[default]
    Zeros,
    Border,
    Reflection,
}

impl Op for GridSample {
    const NAME: &str = "popnn.grid_sample";
    const INPUTS: &[&str] = &["x, [batch, channels, sizes…]", "grid, [batch, points…, axes]"];
    const SHARES_PLANS: bool = true;
    const ONNX: &[&str] = &["GridSample-16", "com.microsoft.GridSample"];

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        check_floats(&["x"], &inputs[..1])?;
        check_floats(&["the grid"], &inputs[1..])?;
        let x = &inputs[0].shape;
        let grid = &inputs[1].shape;
        let ([batch, channels, sizes @ ..], [grids, points @ .., axes]) = (&x[..], &grid[..]) else {
            bail!("x and the grid need at least 3 axes, but they are {x:?} and {grid:?}");
        };
        let fits = !sizes.is_empty() && points.len() == sizes.len() && !axes.differs(&sizes.len().into());
        ensure!(fits && !batch.differs(grids), "a grid of shape {grid:?} does not suit an x of shape {x:?}");
        ensure!(sizes.iter().all(|size| *size != 0), "an x of shape {x:?} has no pixels");
        Ok(vec![Fact::new(inputs[0].dtype, [batch, channels].into_iter().chain(points))])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let (dtype, shape) = graph.result_of(&self, inputs)?;
        let x = as_type(graph, inputs[0], DType::Float)?;
        let sizes: Vec<_> = x.shape()[2..].iter().map(|&size| size as u32).collect();
        let points = shape[2..].iter().product();
        let planes = x.reshape(&[shape[0], shape[1], x.shape()[2..].iter().product()]);
        let grid = as_type(graph, inputs[1], DType::Float)?.reshape(&[shape[0], points, sizes.len()]);
        let out = graph.variable("samples", DType::Float, &[shape[0], shape[1], points]);
        let taps: usize = match self.mode {
            Interpolation::Nearest => 1,
            Interpolation::Linear | Interpolation::Bilinear => 2,
            Interpolation::Cubic | Interpolation::Bicubic => 4,
        };
        let reads = out.len().saturating_mul(taps.pow(sizes.len() as u32));
        // On the host, a point's weights are worked out once for all the channels.
        let channel_grain = if graph.target().is_host() { shape[1] } else { 1 };
        let count = pieces::count(graph.target(), reads.saturating_mul(PIXEL_WORK));
        let boxes = pieces::cut(out.shape(), count, |axis| [1, channel_grain, 16][axis]);
        let sizes = graph.constant("sizes", &sizes);
        let set = graph.compute_set("grid_sample");
        for (tile, ranges) in boxes.iter().enumerate() {
            graph.map(&out.window(ranges), tile);
            (graph.vertex(set, tile, "popnn::GridSample").tensor("x", &planes.window(&ranges[..2])))
                .tensor("sizes", &sizes)
                .tensor("grid", &grid.window(&ranges[..1]).slice(1, ranges[2].clone()))
                .tensor("out", &out.window(ranges))
                .scalar("taps", taps)
                .scalar("pads_with_zeros", self.padding_mode == Padding::Zeros)
                .scalar("reflects", self.padding_mode == Padding::Reflection)
                .scalar("align_corners", self.align_corners)
                .add();
        }
        graph.execute(set);
        let result = as_type(graph, out.reshape(&shape).into(), dtype)?;
        describe(graph, &format!("{points} points of {:?}", x.shape()), boxes.len(), reads.saturating_mul(2));
        Ok(vec![result.into()])
    }
}

/// Cuts regions of images into bins, and pools points that are interpolated in each, as ONNX's `RoiAlign`. The result is
/// [regions, channels, `output_height`, `output_width`].
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct RoiAlign {
    /// The mean of a bin's points, or the greatest of their weighted pixels.
    mode: Pooling,
    /// The rows of bins.
    output_height: u32,
    /// The columns of bins.
    output_width: u32,
    /// The points along each side of a bin, or 0 for about one in each pixel.
    sampling_ratio: u16,
    /// What a region's coordinates are multiplied by.
    spatial_scale: f32,
    /// `half_pixel` then takes half a pixel off them. `output_half_pixel` makes a region at least one pixel wide.
    coordinate_transformation_mode: Alignment,
}

#[derive(PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Pooling {
    Avg,
    Max,
}

#[derive(PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Alignment {
    HalfPixel,
    OutputHalfPixel,
}

impl Default for RoiAlign {
    fn default() -> Self {
        Self {
            mode: Pooling::Avg,
            output_height: 1,
            output_width: 1,
            sampling_ratio: 0,
            spatial_scale: 1.0,
            coordinate_transformation_mode: Alignment::HalfPixel,
        }
    }
}

impl Op for RoiAlign {
    const NAME: &str = "popnn.roi_align";
    const INPUTS: &[&str] =
        &["images, N×C×H×W", "regions, each [left, top, right, bottom]", "the image of each region"];
    const SHARES_PLANS: bool = true;

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        check_floats(&["the first input", "the second"], &inputs[..2])?;
        check_indices("the images' numbers", &inputs[2])?;
        let shapes = [0, 1, 2].map(|input| &inputs[input].shape[..]);
        let [[_, channels, height, width], [regions, corners], [numbers]] = shapes else {
            bail!("the inputs must have 4 axes, 2 and 1, but their shapes are {shapes:?}");
        };
        let fits = !corners.differs(&4.into()) && !numbers.differs(regions);
        ensure!(fits, "each region needs 4 coordinates and an image, but the shapes are {shapes:?}");
        ensure!(*height != 0 && *width != 0, "images of shape {:?} have no pixels", shapes[0]);
        ensure!(self.output_height > 0 && self.output_width > 0, "output_height and output_width must be at least 1");
        let bins = [self.output_height, self.output_width].map(|bins| (bins as usize).into());
        Ok(vec![Fact::new(inputs[0].dtype, [regions, channels].into_iter().chain(&bins))])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let (dtype, shape) = graph.result_of(&self, inputs)?;
        let x = as_type(graph, inputs[0], DType::Float)?;
        let regions = as_type(graph, inputs[1], DType::Float)?;
        let images = as_type(graph, inputs[2], DType::Int)?;
        let out = graph.variable("bins", DType::Float, &shape);
        let reads = out.len().saturating_mul(16);
        let count = pieces::count(graph.target(), reads.saturating_mul(PIXEL_WORK));
        // Channels are cut first, so that a tile receives as few planes as it can.
        let boxes = pieces::cut(&[shape[1], shape[0]], count, |_| 1);
        let set = graph.compute_set("roi_align");
        for (tile, ranges) in boxes.iter().enumerate() {
            let out = out.window(&[ranges[1].clone(), ranges[0].clone()]);
            graph.map(&out, tile);
            (graph.vertex(set, tile, "popnn::RoiAlign").tensor("x", &x.slice(1, ranges[0].clone())))
                .tensor("regions", &regions.window(&ranges[1..]))
                .tensor("images", &images.window(&ranges[1..]))
                .tensor("out", &out)
                .scalar("greatest", self.mode == Pooling::Max)
                .scalar("sampling_ratio", u32::from(self.sampling_ratio))
                .scalar("scale", self.spatial_scale)
                .scalar("half_pixel", self.coordinate_transformation_mode == Alignment::HalfPixel)
                .add();
        }
        graph.execute(set);
        let result = as_type(graph, out.into(), dtype)?;
        describe(graph, &format!("{} regions of {:?}", shape[0], x.shape()), boxes.len(), reads.saturating_mul(2));
        Ok(vec![result.into()])
    }
}
