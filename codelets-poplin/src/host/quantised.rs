//! Plans a product or a convolution of 8-bit integers with constant weights.

use super::{tiling::Tiling, vertices};
use crate::problem::Quantised;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use tilerun_kernels::{
    dense::Axis,
    integer::{Layout, Weights},
};
use tilerun_sdk::{DType, Element, Encoding, Graph, Result, Tensor, ensure, simd::Registers};

/// Multiply-adds of quads that take about as long as quantising a quad of the inputs and laying it out.
const LAY_OUT_COST: f64 = 24.0;

/// The weights are `[features, channels, height, width]`. With `axes`, row-major images give `[batch, features,
/// positions]`. Without, row-major `[tokens, channels]` give `[tokens, features]`.
pub(crate) fn plan_quantised(graph: &mut Graph, problem: &Quantised, axes: Option<[Axis; 2]>) -> Result<Tensor> {
    let Quantised { a, b, weight_zero, ref numbers, activation, storage, result } = *problem;
    let features = b.shape()[0];
    let channels = b.shape()[1];
    let taps = b.shape()[2] * b.shape()[3];
    let target = graph.target();
    let layout = Layout::new(target, storage, [channels, taps]);
    let pack = match b.dtype() {
        DType::Int8 => pack::<i8>,
        DType::Uint8 => pack::<u8>,
        _ => pack::<i32>,
    };
    let weights =
        graph.pack(&b.into(), &format!("{:?}", (layout, weight_zero)), move |encoding, packed: &mut Weights| {
            pack(encoding, layout, weight_zero).map(|weights| *packed = weights)
        });
    graph.describe_density(weights, Weights::density);

    // A column is a position of an image, or a token.
    let (batch, columns) = match axes {
        Some([down, across]) => (a.shape()[0], down.outputs() * across.outputs()),
        None => (1, a.shape()[0]),
    };
    let shape = if axes.is_some() { vec![batch, features, columns] } else { vec![columns, features] };
    let out = graph.variable("product", result, &shape);
    let set = graph.compute_set("multiply");
    let tiling = Tiling {
        sizes: [batch, 1, features, columns],
        depth: layout.quads(),
        grains: [Layout::CHUNK, Registers::of(target.simd).lanes],
        largest: [features, layout.most_columns(target)],
        lay_out_cost: LAY_OUT_COST,
    };
    let name = vertices::quantised_name(a.dtype(), result);
    let tiles = tiling.tiles(graph, "8-bit integers")?;
    let plan = format!("8-bit integers on {}", graph.target().tiles_in_words(tiles.len()));
    graph.describe_plan(&plan, 2.0 * out.len() as f64 * (channels * taps) as f64);
    for (tile, [images, _, rows, columns]) in tiles {
        let (inputs, results) = match axes {
            Some(_) => (a.slice(0, images.clone()), out.window(&[images, rows.clone(), columns.clone()])),
            None => (a.slice(0, columns.clone()), out.window(&[columns.clone(), rows.clone()])),
        };
        let own = |number: &Tensor| if number.len() == 1 { *number } else { number.slice(0, rows.clone()) };
        vertices::connect_axes(graph.vertex(set, tile, &name), &axes.unwrap_or([Axis::pointwise(1); 2]))
            .prepared("weights", weights)
            .tensor("a", &inputs)
            .list("numbers", numbers.iter().map(own))
            .scalar("activation", activation.code())
            .tensor("out", &results)
            .scalar("first_feature", rows.start)
            .scalar("first", columns.start)
            .add();
    }
    graph.execute(set);
    Ok(out)
}

/// A session that computes no numbers gets no weights.
fn pack<T: Element + Into<i32>>(encoding: &mut Encoding, layout: Layout, zero: i16) -> Result<Weights> {
    let Some(weights) = encoding.dense::<T>() else { return Ok(Weights::default()) };
    let width = weights.shape()[3];
    let is_in_range = AtomicBool::new(true);
    let is_pointwise = weights.shape()[2..] == [1, 1];
    let weight = |feature, channel, tap| {
        let [y, x] = if is_pointwise { [0, 0] } else { [tap / width, tap % width] };
        let centred = weights.get([feature, channel, y, x]).into().saturating_sub(zero.into());
        if centred.unsigned_abs() > 255 {
            is_in_range.store(false, Relaxed);
            return 0;
        }
        centred as i16
    };
    let packed = Weights::new(layout, weights.shape()[0], weight, |parts, work| encoding.in_parallel(0..parts, work));
    ensure!(is_in_range.into_inner(), "b must be within ±255 of weight_zero");
    Ok(packed)
}
