//! Operators that slide a window over images.

use super::call::Call;
use crate::{
    Element,
    graph::{Combine, Graph, Op, Slide, Value, Window, size},
};
use tilerun_model::{Result, bail, ensure};

#[derive(Clone, Copy, PartialEq)]
enum Padding {
    Listed,
    None,
    /// As much as leaves one window for each stride. Any odd one goes last.
    SameUpper,
    SameLower,
}

const PADDINGS: [(&str, Padding); 4] = [
    ("NOTSET", Padding::Listed),
    ("VALID", Padding::None),
    ("SAME_UPPER", Padding::SameUpper),
    ("SAME_LOWER", Padding::SameLower),
];

fn window(call: &Call, images: &[usize], kernel: &[usize]) -> Result<Window> {
    let axes = kernel.len();
    ensure!(axes > 0 && images.len() == axes + 2, "a window of {kernel:?} does not fit images of shape {images:?}");
    let list = |name, count, default| match call.ints(name)? {
        None => Ok(vec![default; count]),
        Some(ints) if ints.len() == count => ints.iter().map(|&int| size(int)).collect(),
        Some(ints) => bail!("`{name}` needs {count} entries, not {}", ints.len()),
    };
    let (strides, dilations, pads) =
        (list("strides", axes, 1)?, list("dilations", axes, 1)?, list("pads", 2 * axes, 0)?);
    ensure!(![kernel, &strides, &dilations].concat().contains(&0), "no kernel size, stride or dilation can be zero");
    let padding = call.choice("auto_pad", &PADDINGS)?;
    let slide = |axis: usize| {
        let bare = Slide { kernel: kernel[axis], stride: strides[axis], dilation: dilations[axis], ..Slide::STILL };
        let size = images[2 + axis];
        let last_start = size.div_ceil(bare.stride).saturating_sub(1) * bare.stride;
        let lacking = (last_start + bare.extent()).saturating_sub(size);
        let (before, after) = match padding {
            Padding::Listed => (pads[axis], pads[axes + axis]),
            Padding::None => (0, 0),
            Padding::SameUpper => (lacking / 2, lacking.div_ceil(2)),
            Padding::SameLower => (lacking.div_ceil(2), lacking / 2),
        };
        Slide { before, after, ..bare }
    };
    Ok((0..axes).map(slide).collect())
}

/// The window and the groups of a convolution of `x` with `w`.
pub fn conv_geometry(graph: &Graph, call: &Call, [x, w]: [Value; 2]) -> Result<(Window, usize)> {
    ensure!(matches!(graph.rank(w), 3 | 4), "it takes 1-D or 2-D kernels, not weights of shape {:?}", graph[w].shape);
    let kernel = &graph[w].shape[2..];
    let is_kernel = |listed: &[i64]| listed.iter().copied().eq(kernel.iter().map(|&size| size as i64));
    ensure!(call.ints("kernel_shape")?.is_none_or(is_kernel), "`kernel_shape` is not that of the weights, {kernel:?}");
    Ok((window(call, &graph[x].shape, kernel)?, size(call.int("group", 1)?)?))
}

pub fn conv(graph: &mut Graph, call: &Call) -> Result<Value> {
    let [x, w] = call.first()?;
    let (window, groups) = conv_geometry(graph, call, [x, w])?;
    let inputs: Vec<_> = [x, w].into_iter().chain(call.optional(2)).collect();
    graph.add(Op::Conv { window, groups, activation: None }, inputs)
}

pub fn pool(graph: &mut Graph, call: &Call, with: Combine) -> Result<Value> {
    let x = call.input(0)?;
    let element = graph[x].element;
    let floats = if element.is_byte() && with == Combine::Max { graph.cast(x, Element::Float)? } else { x };
    let pooled = pool_floats(graph, call, floats, with)?;
    graph.cast(pooled, element)
}

fn pool_floats(graph: &mut Graph, call: &Call, mut x: Value, with: Combine) -> Result<Value> {
    let Some(kernel) = call.ints("kernel_shape")? else { bail!("attribute `kernel_shape` is missing") };
    let kernel = kernel.iter().map(|&int| size(int)).collect::<Result<Vec<_>>>()?;
    let window = window(call, &graph[x].shape, &kernel)?;
    let (ceil, count_padding) = (call.flag("ceil_mode", false)?, call.flag("count_include_pad", false)?);
    // ONNX's reference counts an overhang as padding and onnxruntime does not. Models come from PyTorch, which agrees
    // with onnxruntime but has no dilated means, so for those nothing says which was meant.
    let is_disputed =
        |(slide, &size): (&Slide, &usize)| slide.dilation > 1 && slide.count(size, true) != slide.count(size, false);
    ensure!(
        !(ceil && count_padding && window.iter().zip(&graph[x].shape[2..]).any(is_disputed)),
        "runtimes disagree on whether `count_include_pad` counts what a dilated window overhangs with `ceil_mode`; \
         turn one of them off"
    );
    let op = |window| Op::Pool { with, window, ceil, count_padding };
    if window.len() == 2 {
        return graph.add(op(window), [x]);
    }
    // The greatest or the mean of a box is that of its rows' own, so any other number of axes is pooled one by one.
    if with == Combine::Mean && window.len() > 1 {
        x = graph.unrounded(x)?;
    }
    for (axis, &slide) in (2..).zip(&window) {
        let mut shape = graph[x].shape.clone();
        let (outer, inner) = (shape[1..axis].iter().product(), shape[axis + 1..].iter().product());
        let (plane, window) = match inner {
            1 => ([1, shape[axis]], vec![Slide::STILL, slide]),
            _ => ([shape[axis], inner], vec![slide, Slide::STILL]),
        };
        let planes = graph.reshape(x, &[shape[0], outer, plane[0], plane[1]])?;
        let pooled = graph.add(op(window), [planes])?;
        shape[axis] = graph[pooled].shape[if inner == 1 { 3 } else { 2 }];
        x = graph.reshape(pooled, &shape)?;
    }
    Ok(x)
}
