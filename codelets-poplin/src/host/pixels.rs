//! Plans a convolution whose result has its channels last, or a product with a constant as the 1×1 case of one.

use super::{constants::can_be_packed, vertices, views};
use crate::{cuts::cut, problem::Conv};
use std::ops::Range;
use tilerun_kernels::{
    dense::Axis,
    epilogue::Activation,
    pixels::{Form, Method},
};
use tilerun_sdk::{DType, Encoding, Float, Graph, Isa, Target, Tensor, f16, simd::Registers};

/// With fewer channels or filters, Winograd's transforms cost more than its products save.
const LEAST_WINOGRAD_WIDTH: usize = 32;
/// With fewer small squares in an image, fetching the larger weights costs more than their products save.
const LEAST_SMALL_SQUARES: usize = 16;
/// Likewise for large squares, whose weights are larger still.
const LEAST_LARGE_SQUARES: usize = 36;
/// Weights that are transformed in every run need this many small squares in all to pay for that.
const LEAST_SQUARES_FOR_A_RUN: usize = 48;
/// With fewer filters than this, vectors are better filled by a row's pixels.
const LEAST_FILTERS: usize = 8;

/// Cycles to hand a tile to a thread.
const TILE_CYCLES: f64 = 1500.0;
/// Ctrl-C is noticed only between tiles, so none takes more than this if it can be cut.
const MOST_TILE_CYCLES: f64 = 1e8;
/// The bytes that reach a core in a cycle from beyond its own caches.
const FETCH_RATE: f64 = 6.0;
/// The bytes that reach it in a cycle from its own L2 cache.
const OWN_CACHE_RATE: f64 = 32.0;
/// The vector multiply-adds that a core starts in a cycle.
const PRODUCT_RATE: f64 = 2.0;

/// A convolution with no empty dimension.
pub(super) struct Pixels {
    pub method: Method,
    /// `[batch, height, width, channels]`
    pub image: Tensor,
    /// `[filters, channels × taps]`
    pub weights: Tensor,
    pub axes: [Axis; 2],
    /// Up to two, each shaped as `out`.
    pub addends: Vec<Tensor>,
    pub activation: Activation,
    /// `[batch, pixels, filters]`, with the filters contiguous.
    pub out: Tensor,
}

/// How to compute a convolution with its channels last, if that is the better layout for its result.
///
/// A 1×1 or a depthwise layer keeps the layout that it is given, since its neighbours may be sparse and want planes.
pub(crate) fn method_for(graph: &Graph, conv: &Conv) -> Option<Method> {
    let is_channels_last = conv.input.strides()[4] > 1 && conv.input.strides()[1..3].contains(&1);
    let weights = conv.weights.try_reshape(&[conv.groups() * conv.out_channels(), conv.depth()]);
    let is_constant = can_be_packed(graph, &weights?);
    if conv.axes.iter().any(|axis| axis.flip) {
        return None;
    }
    if conv.groups() > 1 {
        let is_depthwise = conv.in_channels() == 1 && conv.out_channels() == 1;
        return (is_depthwise && is_channels_last && is_constant).then_some(Method::Depthwise);
    }
    let has_windows = conv.axes.iter().any(|axis| axis.kernel > 1);
    let is_worth_turning = has_windows && conv.out_channels() >= LEAST_FILTERS;
    let direct = (is_constant && (is_channels_last || is_worth_turning)).then_some(Method::Direct);
    winograd_side(graph.target(), conv, is_constant).map(Method::Winograd).or(direct)
}

fn winograd_side(target: &Target, conv: &Conv, is_constant: bool) -> Option<usize> {
    let suits = conv.out.dtype() == DType::Float
        && conv.axes.iter().all(|axis| [axis.kernel, axis.stride, axis.dilation] == [3, 1, 1])
        && conv.in_channels().is_multiple_of(Registers::of(target.simd).lanes)
        && conv.in_channels().min(conv.out_channels()) >= LEAST_WINOGRAD_WIDTH;
    let squares = |side| conv.axes.iter().map(|axis| axis.outputs().div_ceil(side)).product::<usize>();
    let fills = |side| conv.axes.iter().all(|axis| axis.outputs() >= side);
    let pays = is_constant || conv.batch() * squares(2) >= LEAST_SQUARES_FOR_A_RUN;
    match suits && pays {
        true if is_constant && fills(4) && squares(4) >= LEAST_LARGE_SQUARES => Some(4),
        true if fills(2) && squares(2) >= LEAST_SMALL_SQUARES => Some(2),
        _ => None,
    }
}

/// Returns N×O×H'×W', as a view. `bias` has a number for each filter, and `residual` is shaped as the result.
pub(crate) fn plan_channels_last(
    graph: &mut Graph,
    conv: &Conv,
    method: Method,
    [bias, residual]: [Option<Tensor>; 2],
    activation: Activation,
) -> Tensor {
    let [down, across] = conv.axes;
    let batch = conv.batch();
    let filters = conv.groups() * conv.out_channels();
    let out = graph.variable("convolved", conv.out.dtype(), &[batch, down.outputs(), across.outputs(), filters]);
    let in_rows = [batch, conv.positions(), filters];
    let residual = residual.map(|residual| views::row_major(graph, residual.permute(&[0, 2, 3, 1])).reshape(&in_rows));
    let planes = conv.input.reshape(&[batch, conv.groups() * conv.in_channels(), down.size, across.size]);
    let pixels = Pixels {
        method,
        image: planes.permute(&[0, 2, 3, 1]),
        weights: conv.weights.reshape(&[filters, conv.depth()]),
        axes: conv.axes,
        addends: bias.map(|bias| bias.broadcast(&in_rows)).into_iter().chain(residual).collect(),
        activation,
        out: out.reshape(&in_rows),
    };
    pixels.in_one_row_if_pointwise().plan(graph);
    out.permute(&[0, 3, 1, 2])
}

impl Pixels {
    /// A 1×1 layer can be cut between any two pixels, and joins its images.
    fn in_one_row_if_pointwise(self) -> Self {
        let joined = || {
            let count = self.out.len() / self.filters();
            let in_one_image = |rows: &Tensor| rows.try_reshape(&[1, count, self.filters()]);
            Some(Self {
                image: self.image.try_reshape(&[1, 1, count, self.image.shape()[3]])?,
                axes: [1, count].map(Axis::pointwise),
                addends: self.addends.iter().map(in_one_image).collect::<Option<_>>()?,
                out: in_one_image(&self.out)?,
                ..self
            })
        };
        self.axes.iter().all(Axis::is_pointwise).then(joined).flatten().unwrap_or(self)
    }

    fn filters(&self) -> usize {
        self.weights.shape()[0]
    }

    /// The axis that tiles divide: the height, unless the result has only one row.
    fn divided_axis(&self) -> usize {
        usize::from(self.axes[0].outputs() == 1)
    }

    pub(super) fn plan(&self, graph: &mut Graph) {
        let target = graph.target();
        let taps = self.axes[0].kernel * self.axes[1].kernel;
        let sizes = [self.filters(), self.weights.shape()[1] / taps, taps];
        let form = Form::new(self.method, sizes, Registers::of(target.simd));
        let packed = self.packed(graph, form);
        let [bands, shares] = self.parts(target, &form);
        let batch = self.out.shape()[0];
        let tiles = batch * bands * shares;
        let count = target.tiles_in_words(tiles);
        graph.describe_plan(
            &format!("{} on {count}: batch {batch} × pixels {bands} × filters {shares}", self.method),
            2.0 * self.out.len() as f64 * self.weights.shape()[1] as f64,
        );

        let axis = self.divided_axis();
        let pixels_in_line = if axis == 0 { self.axes[1].outputs() } else { 1 };
        let set = graph.compute_set("multiply");
        let name = vertices::name("HostConvPixels", self.out.dtype());
        for tile in 0..tiles {
            // A thread's neighbouring tiles share their weights if those are the larger operand, and else their pixels.
            let [band, share] = match packed.len() > self.image.len() {
                true => [tile % bands, tile / bands % shares],
                false => [tile / shares % bands, tile % shares],
            };
            let index = tile / (bands * shares);
            let lines = cut(0..self.axes[axis].outputs(), self.line_grain(), bands, band);
            let panels = cut(0..form.panels(), 1, shares, share);
            let filters = form.filters_of(panels.clone());
            let mut axes = self.axes;
            let (inputs, narrowed) = axes[axis].narrowed(lines.clone());
            axes[axis] = narrowed;
            let image = self.image.at(0, index).slice(axis, inputs);
            let image = if self.method == Method::Depthwise { image.slice(2, filters.clone()) } else { image };
            let window = [lines.start * pixels_in_line..lines.end * pixels_in_line, filters.clone()];
            let own = |rows: &Tensor| rows.at(0, index).window(&window);
            vertices::connect_axes(graph.vertex(set, tile % target.tiles, &name), &axes)
                .tensor("image", &image)
                .tensor("packed", &packed)
                .tensor("weights", &self.weights.slice(0, filters))
                .scalar("method", self.method.code())
                .scalar("filters", form.filters)
                .scalar("first_panel", panels.start)
                .scalar("end_panel", panels.end)
                .list("bias", self.addends.iter().map(own))
                .scalar("activation", self.activation.code())
                .tensor("out", &own(&self.out))
                .add();
        }
        graph.execute(set);
    }

    /// The multiples of rows, or of the pixels of a single row, at which to cut.
    fn line_grain(&self) -> usize {
        /// The height of the usual block of sums.
        const BLOCK_PIXELS: usize = 6;
        if self.divided_axis() == 1 { BLOCK_PIXELS } else { self.method.grain() }
    }

    /// The parts of an image's lines, and of the panels, that finish soonest.
    fn parts(&self, target: &Target, form: &Form) -> [usize; 2] {
        let grains = self.axes[self.divided_axis()].outputs().div_ceil(self.line_grain());
        let whole = self.tile_costs(target, form, [1, 1]);
        let fewest_bands = (whole.bytes_to_hold * 2).div_ceil(target.l2_bytes).clamp(1, grains);
        let fewest_shares = (whole.cycles / fewest_bands as f64 / MOST_TILE_CYCLES) as usize + 1;
        let batch = self.out.shape()[0];
        let threads = target.threads;
        let counts = |fewest: usize, most: usize| {
            let even = fewest.next_multiple_of(threads);
            [fewest, even, even + threads, 2 * even].map(|count| count.min(most))
        };
        let mut best = ([1; 2], f64::INFINITY);
        for bands in counts(fewest_bands, grains) {
            for shares in counts(fewest_shares, form.panels()) {
                let rounds = (batch * bands * shares).div_ceil(threads) as f64;
                // Threads never keep step, so some wait for the end of the last tile.
                let waiting = if threads > 1 { 0.05 } else { 0.0 };
                let cycles = self.tile_costs(target, form, [bands, shares]).cycles * (rounds + waiting);
                if cycles < best.1 {
                    best = ([bands, shares], cycles);
                }
            }
        }
        best.0
    }

    /// Those of the largest tile.
    fn tile_costs(&self, target: &Target, form: &Form, [bands, shares]: [usize; 2]) -> TileCosts {
        let axis = self.divided_axis();
        let mut axes = self.axes;
        axes[axis] = axes[axis].narrowed(cut(0..axes[axis].outputs(), self.line_grain(), bands, 0)).1;
        let filters = self.filters().div_ceil(form.panels()) * form.panels().div_ceil(shares);
        let side = self.method.grain();
        let windows: usize = axes.iter().map(|axis| axis.outputs().div_ceil(side)).product();
        let channels = if self.method == Method::Depthwise { filters } else { form.channels };
        let inputs = if side > 1 { windows * form.depth() } else { axes[0].size * axes[1].size * channels };
        let input_bytes = inputs * size_of::<f32>();
        // Sums that cannot be finished in registers wait in the cache.
        let is_finished_later = self.activation == Activation::Gelu || self.out.dtype() != DType::Float;
        let waiting_bytes = if is_finished_later { windows * filters * size_of::<f32>() / 4 } else { 0 };

        let vectors = filters.div_ceil(Registers::of(target.simd).lanes);
        let multiply = windows as f64 * (form.depth() * vectors) as f64 / PRODUCT_RATE;
        let fetch_weights = (form.depth() * filters * self.out.dtype().size()) as f64 / FETCH_RATE;
        let overlapped = multiply.max(fetch_weights) + multiply.min(fetch_weights) / 4.0;
        // A thread that keeps to the same pixels from layer to layer finds them in its own cache.
        let input_rate = if shares == 1 { OWN_CACHE_RATE } else { FETCH_RATE };
        let cycles = overlapped + input_bytes as f64 / input_rate + TILE_CYCLES;
        TileCosts { cycles, bytes_to_hold: input_bytes + waiting_bytes }
    }

    /// The weights in `form`: kept with them if they are a constant, or else made by a superstep.
    fn packed(&self, graph: &mut Graph, form: Form) -> Tensor {
        let dtype = self.weights.dtype();
        let isa = graph.target().simd;
        if can_be_packed(graph, &self.weights) {
            let pack = if dtype == DType::Half { pack::<f16> } else { pack::<f32> };
            let packed_for = if self.method == Method::Streamed { Method::Direct } else { self.method };
            let layout = format!("panels {} of {}", packed_for.code(), form.taps);
            return graph.pack_tensor(&self.weights, &layout, dtype, &[form.len()], move |encoding| {
                pack(encoding, form, isa);
                Ok(())
            });
        }
        let packed = graph.variable("packed", dtype, &[form.len()]);
        let set = graph.compute_set("pack the weights");
        for panel in 0..form.panels() {
            let tile = panel % graph.target().tiles;
            (graph.vertex(set, tile, "poplin::HostTransformWeights"))
                .tensor("weights", &self.weights.slice(0, form.filters_of(panel..panel + 1)))
                .scalar("method", self.method.code())
                .tensor("panel", &packed.slice(0, elements_of(&form, panel)))
                .add();
        }
        graph.execute(set);
        packed
    }
}

struct TileCosts {
    cycles: f64,
    /// What it reads again and again, and so should keep in the L2 cache.
    bytes_to_hold: usize,
}

fn elements_of(form: &Form, panel: usize) -> Range<usize> {
    form.panel_start(panel)..form.panel_start(panel + 1)
}

fn pack<T: Float>(encoding: &mut Encoding, form: Form, isa: Isa) {
    let (Some(constant), Some(mut packed)) = (encoding.dense::<T>(), encoding.output::<T>(0)) else { return };
    let weights = views::matrix(constant);
    let own = |panel| {
        let to = packed.split_off_mut(..elements_of(&form, panel).len())?;
        Some((weights.window(form.filters_of(panel..panel + 1), 0..weights.shape()[1]), to))
    };
    let parts: Vec<_> = (0..form.panels()).filter_map(own).collect();
    encoding.in_parallel(parts, |(from, to)| form.pack(isa, from, to));
}
