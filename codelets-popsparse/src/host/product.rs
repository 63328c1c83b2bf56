//! The graph of a product on the host.

use super::{
    doubles,
    rearrange::{arrange, pad_rows, tile_of, transpose},
    vertices,
};
use crate::{
    epilogue::Finish,
    problem::{Headroom, Product, allowed_blocks},
};
use std::{
    hash::{DefaultHasher, Hasher},
    sync::Arc,
};
use tilerun_kernels::sparse::{Form, MAX_NARROW, Packed, Plan, Problem, Source, Survey, Values};
use tilerun_sdk::{DType, Encoded, Graph, Result, Sparse, Tensor, ensure};

/// `finish` is for Q, in the orientation that `product` has it.
pub(crate) fn plan_product(
    graph: &mut Graph,
    product: &Product,
    headroom: Option<&Headroom>,
    finish: Finish,
) -> Result<()> {
    let Product { sparse, transposed, dense, result, .. } = *product;
    let pattern = graph.pattern(&sparse);
    let dtype = sparse.dtype();
    let max_density = headroom.map(|headroom| headroom.max_density);
    let capacity = allowed_blocks(pattern, max_density)? * pattern.block().pow(2);
    let is_double = dtype == DType::Double;
    if is_double {
        doubles::bounds(finish.activation)?;
    }
    if is_double || sparse.values().is_some() {
        let most = Values::MAX_PLACES;
        ensure!(
            capacity <= most,
            "a sparse operand that is computed or double has at most {most} values, not {capacity}"
        );
    }
    // A dynamic product must refuse a pattern that is too dense, even if it has nothing to compute.
    if result.is_empty() && headroom.is_none() {
        return Ok(());
    }
    let dense = in_either_order(graph, dense);
    let x_is_turned = !dense.is_contiguous();
    let y_is_turned = !result.is_contiguous();
    let width = dense.shape()[1];
    let room = (headroom.is_some() || sparse.values().is_some()).then_some(capacity);
    let (plan, likeness) = choose_plan(graph, (sparse, transposed), width, room, product.dense_first);
    likeness.into_iter().for_each(|likeness| graph.describe_likeness(&sparse, likeness));
    describe(graph, (sparse, transposed), &plan, width);
    let w = pack(graph, sparse, transposed, &plan.form, max_density);
    if result.is_empty() {
        return Ok(());
    }
    let values = match sparse.values() {
        Some(computed) if !is_double => {
            let words = plan.form.max_words(Source::new(pattern, transposed).shape(), capacity);
            Some(arrange(graph, w, &computed, words))
        }
        // A tile of doubles picks out its own.
        other => other,
    };

    let stored_x = if x_is_turned { dense.transpose() } else { dense };
    let stored_y = |window: Tensor| if y_is_turned { window.transpose() } else { window };
    // The narrow kernel reads padded rows of floats. Of the others, only the banded one can read a transpose.
    let (x, x_transposed) = match plan.narrow_pitch {
        Some(pitch) if x_is_turned || pitch != width || dtype != DType::Float => {
            (pad_rows(graph, &stored_x, x_is_turned, pitch), false)
        }
        _ if x_is_turned && !plan.is_banded() => (transpose(graph, &[stored_x], width)[0], false),
        _ => (stored_x, x_is_turned),
    };
    let streamed = result.len() * dtype.size() > graph.target().l3_bytes / 2;
    let name = vertices::name(if plan.narrow_pitch.is_some() { "NarrowMatMul" } else { "MatMul" }, dtype);
    let set = graph.compute_set("multiply");
    for (number, tile) in plan.tiles.iter().enumerate() {
        let window = [tile.rows.clone(), tile.columns.clone()];
        let place = tile_of(graph, number, plan.tiles.len());
        let mut vertex = (graph.vertex(set, place, &name).prepared("w", w).list("values", values))
            .scalar("first_chunk", tile.chunks.start)
            .scalar("end_chunk", tile.chunks.end)
            .tensor("x", &x)
            .list("bias", finish.bias.map(|bias| bias.window(&window)))
            .scalar("activation", finish.activation.code())
            .tensor("y", &stored_y(result.window(&window)))
            .scalar("y_transposed", y_is_turned);
        if plan.narrow_pitch.is_none() {
            vertex = (vertex.scalar("x_transposed", x_transposed).scalar("left", tile.columns.start))
                .scalar("prefetch", plan.prefetch);
            if !is_double {
                vertex = vertex.scalar("streamed", streamed);
            }
        }
        vertex.add();
    }
    graph.execute(set);
    Ok(())
}

/// The matrix if it or its transpose is row-major, or else a copy in the order that it is nearer to.
fn in_either_order(graph: &mut Graph, matrix: Tensor) -> Tensor {
    if matrix.is_contiguous() || matrix.transpose().is_contiguous() {
        return matrix;
    }
    let turn = |view: Tensor| if matrix.strides()[0] == 1 { view.transpose() } else { view };
    let copy = turn(graph.variable("laid out", matrix.dtype(), turn(matrix).shape()));
    graph.copy("lay out a view", &[(matrix, copy)]);
    copy
}

/// The surveys of a model's pruned layer, which like layers have in common.
struct Typical {
    /// For the narrow kernel, whose sums depend on its cuts. Those may therefore not follow the threads.
    narrow: Survey,
    wide: Survey,
    likeness: u64,
}

impl Typical {
    fn of(own: &Survey, threads: usize) -> Option<Self> {
        let narrow = own.typical(2)?;
        let wide = own.typical(threads.max(2))?;
        let mut hasher = DefaultHasher::new();
        narrow.hash_into(&mut hasher);
        wide.hash_into(&mut hasher);
        Some(Self { narrow, wide, likeness: hasher.finish() })
    }
}

/// Plans for the operand as it is or, with a `capacity`, for patterns of up to so many values. Only an operand's first
/// plan reads its pattern. If the plan is that of any like pattern, it also returns their likeness.
pub(super) fn choose_plan(
    graph: &mut Graph,
    (sparse, transposed): (Sparse, bool),
    width: usize,
    capacity: Option<usize>,
    batch_major: bool,
) -> (Plan, Option<u64>) {
    let key = if transposed { "survey of the transpose" } else { "survey" };
    let own = graph.remember(&sparse, key, |pattern| Arc::new(Survey::new(Source::new(pattern, transposed))));
    let threads = graph.target().threads;
    let typical = (batch_major && capacity.is_none() && graph.is_constant(&sparse.into()))
        .then(|| graph.remember(&sparse, &format!("{key} for {threads}"), |_| Typical::of(&own, threads).map(Arc::new)))
        .flatten();
    let survey =
        typical.as_ref().map_or(&*own, |typical| if width <= MAX_NARROW { &typical.narrow } else { &typical.wide });
    let mut problem = Problem::new(survey, width, graph.target());
    if let Some(capacity) = capacity {
        // A generous `max_density` says little about the patterns to come.
        problem.values = capacity.min(4 * problem.values + (1 << 20));
    }
    problem.computed_values = sparse.values().is_some();
    problem.dtype = sparse.dtype();
    problem.batch_major = batch_major;
    (problem.plan(), typical.as_ref().map(|typical| typical.likeness))
}

/// Tells the profile of a plan that multiplies `width` columns in all.
pub(super) fn describe(graph: &mut Graph, (sparse, transposed): (Sparse, bool), plan: &Plan, width: usize) {
    let flops = 2.0 * graph.pattern(&sparse).value_count() as f64 * width as f64;
    let pieces = graph.target().tiles_in_words(plan.tiles.len());
    graph.describe_plan(&format!("{plan}, on {pieces}"), flops);
    let mut cuts: Vec<usize> = [0].into_iter().chain(plan.tiles.iter().map(|tile| tile.rows.end)).collect();
    cuts.dedup();
    let (rows, columns) = if transposed { (&[][..], &cuts[..]) } else { (&cuts[..], &[][..]) };
    graph.describe_partition(&sparse, rows, columns);
}

/// Has the host keep the operand packed in `form`, once for all the steps that ask for that.
pub(super) fn pack(
    graph: &mut Graph,
    sparse: Sparse,
    transposed: bool,
    form: &Form,
    max_density: Option<f64>,
) -> Encoded<Packed> {
    let layout = format!("{:?}", (form, transposed, max_density));
    let form = form.clone();
    graph.pack(&sparse.into(), &layout, move |encoding, packed: &mut Packed| {
        let pattern = encoding.pattern();
        allowed_blocks(pattern, max_density)?;
        let values = match sparse.dtype() {
            DType::Half => encoding.values().map(Values::Half),
            DType::Double => encoding.values().map(Values::Double),
            _ => encoding.values().map(Values::Float),
        };
        // The old form goes first, so that there are never two.
        *packed = Packed::default();
        *packed =
            Packed::new(&form, Source::new(pattern, transposed), values.unwrap_or(Values::Places), |parts, work| {
                encoding.in_parallel(0..parts, work);
            });
        Ok(())
    })
}
