//! How windows slide over images, and the pools that combine what is in each.

use super::call::Call;
use crate::{
    Element,
    limits::size,
    shorthand::{Combine, Shorthand},
};
use serde_json::{Value as Json, json};
use tilerun_graph::{Graph, OpGraph, Value};
use tilerun_model::{Result, Size, bail, ensure};

#[derive(Clone, Copy, PartialEq)]
pub enum Padding {
    Listed,
    None,
    /// As much as leaves one window for each stride. Any odd one goes last.
    SameUpper,
    SameLower,
}

pub const PADDINGS: [(&str, Padding); 4] = [
    ("NOTSET", Padding::Listed),
    ("VALID", Padding::None),
    ("SAME_UPPER", Padding::SameUpper),
    ("SAME_LOWER", Padding::SameLower),
];

/// How a window slides along one axis.
#[derive(Clone)]
pub struct Slide {
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub padding: [Size; 2],
}

impl Slide {
    /// The inputs from a window's first to its last.
    pub fn extent(&self) -> usize {
        (self.kernel - 1) * self.dilation + 1
    }

    /// Leaves an axis as it is.
    fn still() -> Self {
        Self { kernel: 1, stride: 1, dilation: 1, padding: Default::default() }
    }
}

pub fn window(call: &Call, images: &[Size], kernel: &[usize]) -> Result<Vec<Slide>> {
    let axes = kernel.len();
    ensure!(axes > 0 && images.len() == axes + 2, "a window of {kernel:?} does not fit images of shape {images:?}");
    let list = |name, count, default| match call.ints(name)? {
        None => Ok(vec![default; count]),
        Some(ints) if ints.len() == count => ints.iter().map(|&int| size(int)).collect(),
        Some(ints) => bail!("`{name}` needs {count} entries, not {}", ints.len()),
    };
    let strides = list("strides", axes, 1)?;
    let dilations = list("dilations", axes, 1)?;
    let pads = list("pads", 2 * axes, 0)?;
    ensure!(![kernel, &strides, &dilations].concat().contains(&0), "no kernel size, stride or dilation can be zero");
    let padding = call.choice("auto_pad", &PADDINGS)?;
    let slide = |axis: usize| {
        let [kernel, stride, dilation] = [kernel, &strides, &dilations].map(|list| list[axis]);
        let size = &images[2 + axis];
        let last_start = (size.div_ceil(stride) - 1).max(0) * stride;
        let lacking = (last_start + (kernel - 1) * dilation + 1 - size).max(0);
        let padding = match padding {
            Padding::Listed => [pads[axis].into(), pads[axes + axis].into()],
            Padding::None => Default::default(),
            Padding::SameUpper => [lacking.div_floor(2), lacking.div_ceil(2)],
            Padding::SameLower => [lacking.div_ceil(2), lacking.div_floor(2)],
        };
        Slide { kernel, stride, dilation, padding }
    };
    Ok((0..axes).map(slide).collect())
}

/// The options that convolutions and pools share. Those of one axis are numbers, not lists.
pub fn window_options(window: &[Slide]) -> Json {
    let each = |part: fn(&Slide) -> usize| match window {
        [only] => json!(part(only)),
        _ => window.iter().map(part).collect(),
    };
    let sides = [0, 1].into_iter().flat_map(|side| window.iter().map(move |slide| &slide.padding[side]));
    json!({ "stride": each(|slide| slide.stride), "dilation": each(|slide| slide.dilation), "padding": sides.collect::<Vec<_>>() })
}

pub fn pool(graph: &mut Graph, call: &Call, with: Combine) -> Result<Value> {
    let x = call.input(0)?;
    let element = graph.element(x);
    let floats = if element.is_byte() && with == Combine::Max { graph.convert(x, Element::Float)? } else { x };
    let Some(kernel) = call.ints("kernel_shape")? else { bail!("attribute `kernel_shape` is missing") };
    let kernel = kernel.iter().map(|&int| size(int)).collect::<Result<Vec<_>>>()?;
    let window = window(call, &graph.shape(x), &kernel)?;
    let ceil = call.flag("ceil_mode", false)?;
    let pool = Pool { with, ceil, count_padding: call.flag("count_include_pad", false)? };
    let pooled = pool.apply(graph, floats, &window)?;
    // ONNX's reference counts an overhang as padding and onnxruntime does not. Models come from PyTorch, which agrees
    // with onnxruntime but has no dilated means, so for those nothing says which was meant.
    for (axis, _) in (2..).zip(&window).filter(|(_, slide)| ceil && pool.count_padding && slide.dilation > 1) {
        let floored = Pool { ceil: false, ..pool }.apply(graph, floats, &window);
        let has_as_many = |floored| graph.sizes().assume_equal(&graph.shape(floored)[axis], &graph.shape(pooled)[axis]);
        ensure!(
            floored.is_ok_and(has_as_many),
            "runtimes disagree on whether `count_include_pad` counts what a dilated window overhangs with `ceil_mode`; \
             turn one of them off"
        );
    }
    graph.convert(pooled, element)
}

#[derive(Clone, Copy)]
struct Pool {
    with: Combine,
    ceil: bool,
    count_padding: bool,
}

impl Pool {
    fn of_planes(self, graph: &mut Graph, x: Value, window: &[Slide]) -> Result<Value> {
        let mut options = window_options(window);
        options["kernel"] = window.iter().map(|slide| slide.kernel).collect();
        options["with"] = json!(self.with);
        options["ceil"] = json!(self.ceil);
        options["count_padding"] = json!(self.count_padding);
        graph.add("popnn.pool", &[x], options)
    }

    fn apply(self, graph: &mut Graph, mut x: Value, window: &[Slide]) -> Result<Value> {
        if window.len() == 2 {
            return self.of_planes(graph, x, window);
        }
        // The greatest or the mean of a box is that of its rows' own, so any other number of axes is pooled one by one.
        if self.with == Combine::Mean && window.len() > 1 {
            x = graph.unrounded(x)?;
        }
        for (axis, slide) in (2..).zip(window) {
            let mut shape = graph.shape(x);
            let mut planes = [
                shape[0].clone(),
                shape[1..axis].iter().product(),
                shape[axis].clone(),
                shape[axis + 1..].iter().product(),
            ];
            let mut slides = [slide.clone(), Slide::still()];
            let is_last = planes[3] == 1;
            if is_last {
                planes.swap(2, 3);
                slides.reverse();
            }
            let planes = graph.reshape(x, &planes)?;
            let pooled = self.of_planes(graph, planes, &slides)?;
            shape[axis] = graph.shape(pooled).swap_remove(if is_last { 3 } else { 2 });
            x = graph.reshape(pooled, &shape)?;
        }
        Ok(x)
    }
}
