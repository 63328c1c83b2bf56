//! Pooling. A tile takes some planes, or a band of their rows with the inputs that its windows reach.

use super::common::{check_floats, describe};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::ops::Range;
use tilerun_kernels::{
    dense::{Axis, Sliding},
    pieces,
    rows::pool::Slide,
};
use tilerun_sdk::{Fact, Graph, Op, Operand, Result, Size, Target, Tensor, bail, ensure};

tilerun_sdk::register!(ops: Pool);

/// The most of any option. It keeps every position within an `i32`, and a window's count of taps within the estimator's
/// range.
const LIMIT: i64 = 1 << 24;

/// The greatest or the mean of each window of N×C×H×W images, as PyTorch's `max_pool2d` and `avg_pool2d`.
#[derive(Deserialize, JsonSchema)]
struct Pool {
    /// What is made of a window. The greatest is NaN if any input is.
    #[serde(default)]
    with: With,
    /// The window, as `[height, width]`.
    #[schemars(inner(range(min = 1)))]
    kernel: [u32; 2],
    /// The inputs between two windows, as `[height, width]`.
    #[serde(default = "ones")]
    #[schemars(inner(range(min = 1)))]
    stride: [u32; 2],
    /// The inputs between two of a window's, as `[height, width]`.
    #[serde(default = "ones")]
    #[schemars(inner(range(min = 1)))]
    dilation: [u32; 2],
    /// How far windows may reach past the image, as `[top, left, bottom, right]`.
    #[serde(default)]
    padding: [Size; 4],
    /// Whether a last window that overhangs the padding is kept, if it starts before the image ends.
    #[serde(default)]
    ceil: bool,
    /// Whether a mean counts the padding as zeros.
    #[serde(default)]
    count_padding: bool,
}

fn ones() -> [u32; 2] {
    [1; 2]
}

#[derive(Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum With {
    #[default]
    Max,
    Mean,
}

impl Op for Pool {
    const NAME: &str = "popnn.pool";
    const INPUTS: &[&str] = &["images, N×C×H×W"];
    const TAKES_VIEWS_ON_HOST: bool = true;
    const SHARES_PLANS: bool = true;

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        check_floats(&["the images"], inputs)?;
        let x = &inputs[0];
        let [_, _, height, width] = &x.shape[..] else {
            bail!("the images must be N×C×H×W, but their shape is {:?}", x.shape);
        };
        Ok(vec![x.with_size(2, self.windows(0, height)?).with_size(3, self.windows(1, width)?)])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let x = inputs[0].dense()?;
        let (dtype, shape) = graph.result_of(&self, inputs)?;
        let down = self.slide(0)?;
        let across = self.slide(1)?;
        let is_channels_last = x.strides()[1] == 1 && x.strides()[3] > 1 && !x.is_empty() && !shape.contains(&0);
        if is_channels_last && self.with == With::Max {
            return Ok(vec![plan_channels_last(graph, x, [down, across], &shape).into()]);
        }
        let x = if x.is_contiguous() { x } else { laid_out(graph, x) };
        let out = graph.variable("pool", dtype, &shape);
        let height = x.shape()[2];
        let columns = shape[3];

        let target = graph.target();
        let flops = out.len().saturating_mul(down.kernel * across.kernel);
        let channel_grain = if target.is_host() { 1 } else { Target::vector_width(x.dtype()) };
        let boxes = pieces::cut(out.shape(), pieces::count(target, flops), |axis| [1, channel_grain, 1, columns][axis]);
        let set = graph.compute_set("pool");
        let vertex = format!("popnn::Pool<{}>", x.dtype().c_name());
        for (tile, ranges) in boxes.iter().enumerate() {
            let (band, pad_top) = reached(&down, &ranges[2], height);
            let x = x.window(&ranges[..2]).slice(2, band.clone());
            let out = out.window(ranges);
            graph.map(&out, tile);
            (graph.vertex(set, tile, &vertex).tensor("x", &x).tensor("out", &out))
                .scalar("mean", self.with == With::Mean)
                .scalar("count_padding", self.count_padding)
                .scalar("kernel_height", down.kernel)
                .scalar("kernel_width", across.kernel)
                .scalar("row_stride", down.stride)
                .scalar("column_stride", across.stride)
                .scalar("row_dilation", down.dilation)
                .scalar("column_dilation", across.dilation)
                .scalar("pad_top", pad_top)
                .scalar("pad_left", across.before as i64)
                .scalar("pad_bottom", down.after)
                .scalar("pad_right", across.after)
                .add();
        }
        graph.execute(set);
        describe(graph, &format!("{}×{} windows of {:?}", down.kernel, across.kernel, x.shape()), boxes.len(), flops);
        Ok(vec![out.into()])
    }
}

fn laid_out(graph: &mut Graph, view: Tensor) -> Tensor {
    let copy = graph.variable("laid out", view.dtype(), view.shape());
    graph.copy("lay out a view", &[(view, copy)]);
    copy
}

/// The greatest of each window, on the host, of images whose channels come last. So do those of the result.
fn plan_channels_last(graph: &mut Graph, x: Tensor, slides: [Slide; 2], shape: &[usize]) -> Tensor {
    let &[batch, channels, rows, columns] = shape else { unreachable!("the shape rule gives images") };
    let [down, across] = [0, 1].map(|index| {
        let slide @ Slide { kernel, stride, dilation, .. } = slides[index];
        let size = x.shape()[2 + index];
        let before = slide.before as usize;
        let after = slide.span(shape[2 + index]).saturating_sub(before + size);
        Axis { size, kernel, stride, dilation, padding: [before, after], flip: false }
    });
    let out = graph.variable("pool", x.dtype(), &[batch, rows, columns, channels]);
    let target = graph.target();
    let flops = out.len().saturating_mul(down.kernel * across.kernel);
    // A band's padded copy should stay in the cache.
    let count = pieces::count(target, flops).max((x.len() * size_of::<f32>()).div_ceil(target.l2_bytes / 4));
    let bands = count.div_ceil(batch).min(rows);
    let set = graph.compute_set("pool");
    let name = format!("popnn::HostPoolPixels<{}>", x.dtype().c_name());
    for tile in 0..batch * bands {
        let own_rows = pieces::part(rows, 1, tile % bands, bands);
        let (inputs, band) = down.narrowed(own_rows.clone());
        let image = x.at(0, tile / bands).slice(1, inputs).permute(&[1, 2, 0]);
        let own = out.at(0, tile / bands).slice(0, own_rows.clone()).reshape(&[own_rows.len() * columns, channels]);
        let vertex = graph.vertex(set, tile % target.tiles, &name).tensor("image", &image).tensor("out", &own);
        let fields = Sliding::of(&[band, across]).fields();
        fields.into_iter().fold(vertex, |vertex, (field, value)| vertex.scalar(field, value)).add();
    }
    graph.execute(set);
    let work = format!("{}×{} windows of {:?}, channels last", down.kernel, across.kernel, x.shape());
    describe(graph, &work, batch * bands, flops);
    out.permute(&[0, 3, 1, 2])
}

impl Pool {
    /// How the window slides down (0) or across (1), with no padding yet.
    fn unpadded_slide(&self, index: usize) -> Result<Slide> {
        Ok(Slide {
            kernel: checked("kernel", self.kernel[index].into(), 1)?,
            stride: checked("stride", self.stride[index].into(), 1)?,
            dilation: checked("dilation", self.dilation[index].into(), 1)?,
            before: 0,
            after: 0,
        })
    }

    fn slide(&self, index: usize) -> Result<Slide> {
        let before = self.padding[index].fixed()? as isize;
        let after = self.padding[2 + index].fixed()?;
        Ok(Slide { before, after, ..self.unpadded_slide(index)? })
    }

    /// How many windows there are on so many inputs.
    fn windows(&self, index: usize, inputs: &Size) -> Result<Size> {
        let slide = self.unpadded_slide(index)?;
        let [before, after] = [&self.padding[index], &self.padding[2 + index]];
        for padding in [before, after].into_iter().filter_map(Size::value) {
            checked("padding", padding, 0)?;
        }
        let end_of_image = inputs + before;
        let padded = &end_of_image + after;
        let overhang = if self.ceil { slide.stride - 1 } else { 0 };
        let room = &padded + overhang - slide.span(1);
        let name = ["height", "width"][index];
        ensure!(
            *room.bounds().end() >= 0,
            "the window's {name} is {}, but the padded image's is only {padded}",
            slide.span(1)
        );
        let last = room.div_floor(slide.stride);
        if !self.ceil {
            return Ok(last + 1);
        }
        // Only the last window is dropped for starting past the image.
        let start_inside = end_of_image.div_ceil(slide.stride);
        Ok((&last + 1).min(start_inside.max(last)))
    }
}

fn checked(option: &str, value: i64, least: i64) -> Result<usize> {
    ensure!((least..=LIMIT).contains(&value), "{option} must be {least} to {LIMIT}, not {value}");
    Ok(value as usize)
}

/// The inputs that the windows of some outputs reach, and how far before those the first window starts.
fn reached(slide: &Slide, outputs: &Range<usize>, inputs: usize) -> (Range<usize>, i64) {
    let first = (outputs.start * slide.stride) as i64 - slide.before as i64;
    let [start, end] = [first, first + slide.span(outputs.len()) as i64].map(|place| place.clamp(0, inputs as i64));
    (start as usize..end as usize, start - first)
}
