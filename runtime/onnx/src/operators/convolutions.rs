//! Convolutions. The ops slide along one axis or two, so the others are written in terms of those.

use super::{
    activations,
    call::Call,
    constants::counting,
    padding::pad_with,
    rearrange::regrouped,
    windows::{PADDINGS, Padding, Slide, window, window_options},
};
use crate::{
    limits::size,
    shorthand::{ADD, Shorthand},
};
use serde_json::{Value as Json, json};
use tilerun_graph::{Graph, OpGraph, Value};
use tilerun_model::{Result, Size, ensure};

#[derive(Clone)]
struct Convolution {
    window: Vec<Slide>,
    groups: usize,
}

impl Convolution {
    fn new(graph: &Graph, call: &Call, [x, w]: [Value; 2]) -> Result<Self> {
        let weights = graph.shape(w);
        ensure!(weights.len() > 2, "it takes kernels, not weights of shape {weights:?}");
        let kernel = weights[2..].iter().map(Size::fixed).collect::<Result<Vec<_>>>()?;
        let is_kernel = |listed: &[i64]| listed.iter().copied().eq(kernel.iter().map(|&size| size as i64));
        ensure!(
            call.ints("kernel_shape")?.is_none_or(is_kernel),
            "`kernel_shape` is not that of the weights, {kernel:?}"
        );
        let groups = if call.get("group").is_some() { call.count("group")? } else { 1 };
        Ok(Self { window: window(call, &graph.shape(x), &kernel)?, groups })
    }

    fn options(&self) -> Json {
        let mut options = window_options(&self.window);
        options["groups"] = json!(self.groups);
        options
    }

    fn apply(&self, graph: &mut Graph, call: &Call, [x, w]: [Value; 2], bias: Option<Value>) -> Result<Value> {
        let op = match self.window.len() {
            1 => "poplin.conv1d",
            2 => "poplin.conv2d",
            _ => return self.by_slices(graph, call, [x, w], bias),
        };
        graph.add(op, &[x, w].into_iter().chain(bias).collect::<Vec<_>>(), self.options())
    }

    /// With one axis fewer: each place of the first becomes an image, whose channels include the slices under its window.
    fn by_slices(&self, graph: &mut Graph, call: &Call, [x, w]: [Value; 2], bias: Option<Value>) -> Result<Value> {
        let slide = &self.window[0];
        let zero = graph.like(x, 0.0)?;
        let padded = pad_with(graph, x, 2, slide.padding.each_ref(), zero)?;
        let shape = graph.shape(padded);
        let places = (&shape[2] - slide.extent()).div_floor(slide.stride) + 1;
        ensure!(
            *places.bounds().end() > 0,
            "a window of {} is larger than the padded images, {shape:?}",
            slide.extent()
        );
        let starts = counting(graph, call, 0.into(), slide.stride.into(), places.clone())?;
        let offsets = counting(graph, call, 0.into(), slide.dilation.into(), slide.kernel.into())?;
        let starts = graph.along(starts, 0, 2)?;
        let sources = graph.compute(ADD, [starts, offsets])?;
        let slices = graph.take(padded, 2, sources)?;
        let slices = graph.move_axis(slices, 2, 1)?;
        let images =
            graph.reshape(slices, &[&[&shape[0] * &places, &shape[1] * slide.kernel], &shape[3..]].concat())?;

        let mut weights = graph.shape(w);
        weights.remove(2);
        weights[1] = &weights[1] * slide.kernel;
        let w = graph.reshape(w, &weights)?;
        let y = Self { window: self.window[1..].to_vec(), ..*self }.apply(graph, call, [images, w], bias)?;
        let parted = graph.reshape(y, &[&[shape[0].clone(), places], &graph.shape(y)[1..]].concat())?;
        graph.swap_axes(parted, 1, 2)
    }
}

/// The options of an op that convolves `x` with `w`.
pub fn conv_options(graph: &Graph, call: &Call, [x, w]: [Value; 2]) -> Result<Json> {
    ensure!(graph.rank(w) <= 4, "it takes 1-D or 2-D kernels, not weights of shape {:?}", graph.shape(w));
    Ok(Convolution::new(graph, call, [x, w])?.options())
}

pub fn conv(graph: &mut Graph, call: &Call) -> Result<Value> {
    let factors = call.first()?;
    Convolution::new(graph, call, factors)?.apply(graph, call, factors, call.optional(2))
}

pub fn fused_conv(graph: &mut Graph, call: &Call) -> Result<Value> {
    let y = conv(graph, call)?;
    let sum = call.optional(3).map_or(Ok(y), |residual| graph.compute(ADD, [y, residual]))?;
    activations::named(graph, call, sum, &call.floats("activation_params")?)
}

/// The outputs whose places leave one remainder by the stride are a **phase**. Each phase is a plain convolution with some
/// of the weights, so all are computed as channels of one, and then interleaved.
pub fn conv_transpose(graph: &mut Graph, call: &Call) -> Result<Value> {
    let factors @ [x, w] = call.first()?;
    let Convolution { window, groups } = Convolution::new(graph, call, factors)?;
    let shape = graph.shape(x);
    let mut plain = Convolution { window: Vec::new(), groups };
    let mut crops = Vec::new();
    for (axis, slide) in window.iter().enumerate() {
        let inputs = &shape[2 + axis];
        let [start, outputs] = kept_outputs(call, slide, inputs, axis, window.len())?;
        let taps = slide.extent().div_ceil(slide.stride);
        // More zeros are needed if outputs that no input reaches are kept.
        let lacking = [-&start, &start + &outputs - (inputs + taps - 1) * slide.stride];
        let [before, after] = lacking.map(|lacking| lacking.max(0).div_ceil(slide.stride));
        crops.push([start + &before * slide.stride, outputs]);
        plain.window.push(Slide {
            kernel: taps,
            stride: 1,
            dilation: 1,
            padding: [before + taps - 1, after + taps - 1],
        });
    }

    let weights = weights_of_phases(graph, call, w, &window, groups)?;
    let strides: Vec<Size> = window.iter().map(|slide| slide.stride.into()).collect();
    let filters = &graph.shape(w)[1] * groups;
    let repeat = |bias| {
        let column = graph.along(bias, 0, 2)?;
        let repeated = graph.broadcast(column, &[filters.clone(), strides.iter().product()])?;
        graph.flatten(repeated)
    };
    let bias = call.optional(2).map(repeat).transpose()?;
    let phases = plain.apply(graph, call, [x, weights], bias)?;

    let places = graph.shape(phases).split_off(2);
    let parts = [&[&shape[0] * &filters][..], &strides, &places].concat();
    let order: Vec<_> =
        [0].into_iter().chain((1..=places.len()).flat_map(|axis| [axis + places.len(), axis])).collect();
    let lengths = places.iter().zip(&strides).map(|(places, stride)| places * stride);
    let whole: Vec<_> = [shape[0].clone(), filters].into_iter().chain(lengths).collect();
    let interleaved = regrouped(graph, phases, &parts, &order, &whole)?;
    (2..).zip(crops).try_fold(interleaved, |y, (axis, [start, size])| graph.narrow(y, axis, start, size))
}

/// The first output that is kept of one axis, and how many are.
fn kept_outputs(call: &Call, slide: &Slide, inputs: &Size, axis: usize, axes: usize) -> Result<[Size; 2]> {
    // `output_shape` may start with the batch and the channels.
    let entry = |name| match call.ints(name)? {
        Some(list) => {
            ensure!(list.len() >= axes, "`{name}` needs {axes} entries, not {}", list.len());
            size(list[list.len() - axes + axis]).map(Some)
        }
        None => Ok(None),
    };
    let all = (inputs - 1) * slide.stride + slide.extent() + entry("output_padding")?.unwrap_or(0);
    let padding = call.choice("auto_pad", &PADDINGS)?;
    let outputs = match (entry("output_shape")?, padding) {
        (Some(outputs), _) => outputs.into(),
        (None, Padding::SameUpper | Padding::SameLower) => inputs * slide.stride,
        (None, _) => return Ok([slide.padding[0].clone(), all - &slide.padding[0] - &slide.padding[1]]),
    };
    let dropped = (all - &outputs).max(0);
    Ok([if padding == Padding::SameUpper { dropped.div_floor(2) } else { dropped.div_ceil(2) }, outputs])
}

/// From C×(O/groups)×kernel weights, those of the plain convolution: (O·phases)×(C/groups)×taps.
fn weights_of_phases(graph: &mut Graph, call: &Call, w: Value, window: &[Slide], groups: usize) -> Result<Value> {
    let taps: Vec<_> = window.iter().map(|slide| slide.extent().div_ceil(slide.stride)).collect();
    let count = |sizes: &mut dyn Iterator<Item = usize>| sizes.fold(1, usize::saturating_mul);
    let phases = count(&mut window.iter().map(|slide| slide.stride));
    let all_taps = count(&mut taps.iter().copied());
    let kernel = count(&mut window.iter().map(|slide| slide.kernel));
    call.check_table(graph, phases.saturating_mul(all_taps))?;
    // The weight that a tap of a phase has, or else the zero that follows all weights.
    let source = |entry: usize| {
        let mut phase = entry / all_taps;
        let mut tap = entry % all_taps;
        let mut source = 0;
        let mut stride = 1;
        for (slide, &taps) in window.iter().zip(&taps).rev() {
            let place = (taps - 1 - tap % taps) * slide.stride + phase % slide.stride;
            if !place.is_multiple_of(slide.dilation) || place >= slide.extent() {
                return kernel;
            }
            source += place / slide.dilation * stride;
            stride *= slide.kernel;
            phase /= slide.stride;
            tap /= taps;
        }
        source
    };
    let sources = graph.integers(&[phases, all_taps], (0..phases * all_taps).map(source))?;

    let shape = graph.shape(w);
    let channels = shape[0].div_floor(groups);
    let grouped = graph.reshape(w, &[groups.into(), channels.clone(), shape[1].clone(), kernel.into()])?;
    let with_zero = graph.add("popops.pad", &[grouped], json!({ "before": [0, 0, 0, 0], "after": [0, 0, 0, 1] }))?;
    let spread = graph.take(with_zero, 3, sources)?;
    let ordered = graph.move_axis(spread, 1, 3)?;
    let taps = taps.into_iter().map(Size::from);
    graph.reshape(ordered, &[&shape[1] * groups * phases, channels].into_iter().chain(taps).collect::<Vec<_>>())
}
