//! Plans and kernels for the `host` target.
//!
//! Every product is brought to the form `Y = W·X` with sparse `W`, and [`cost`] picks one of three kernels for it:
//! [`banded`], [`direct`] or [`vector`]. A dynamic product differs from a static one only in accepting new patterns.

mod banded;
mod cost;
mod dense;
mod direct;
mod encoding;
mod sampled;
mod source;
#[cfg(test)]
mod tests;
mod vector;
mod vertices;

use crate::problem::{Headroom, Product, WeightGradient, block_capacity, check_capacity};
use cost::{Method, Plan, Problem, free_tiles};
use encoding::Weights;
use sampled::Positions;
use source::{PADDING, Source, Values};
use std::ops::Range;
use tilerun_sdk::{DType, Encoded, Graph, PatternRef, Result, Sparse, Tensor, ensure, simd::Registers};

pub(crate) fn plan_product(graph: &mut Graph, product: &Product, headroom: Option<&Headroom>) -> Result<()> {
    let Product { sparse, transposed, dense, result, .. } = *product;
    let (target, pattern, dtype) = (graph.target(), graph.pattern(&sparse), sparse.dtype());
    let max_density = headroom.map(|headroom| headroom.max_density);
    let capacity = capacity(pattern, max_density)? * pattern.block().pow(2);
    let (source, n) = (Source { pattern, transposed }, dense.shape()[1]);
    let batch_major = !dense.is_contiguous() || !result.is_contiguous();
    // A generous `max_density` says little about the patterns to come.
    let values = capacity.min(4 * pattern.value_count() + (1 << 20));
    let registers = Registers::of(target.simd);
    let plan =
        Problem { source, values, n: n.max(1), element_bytes: dtype.size(), batch_major, target, registers }.plan();
    graph.describe_plan(&describe(&plan), 2.0 * pattern.value_count() as f64 * n as f64);
    graph.describe_partition(
        &sparse,
        if transposed { &[] } else { &plan.cuts },
        if transposed { &plan.cuts } else { &[] },
    );

    let w = encode(graph, &sparse, transposed, plan.clone(), max_density);
    if result.is_empty() {
        return Ok(());
    }
    let values = match sparse.values() {
        Some(computed) => {
            ensure!(
                capacity <= PADDING as usize,
                "a computed sparse operand has at most {PADDING} values, not {capacity}"
            );
            Some(arrange(graph, w, &computed, plan.max_words(source.shape(), capacity)))
        }
        None => None,
    };
    let stored = |tensor: Tensor| if batch_major { tensor.transpose() } else { tensor };
    let (x, x_transposed) = match plan.method {
        Method::Direct { .. } if batch_major => (transpose(graph, &[stored(dense)], n)[0], false),
        _ => (stored(dense), batch_major),
    };
    let strip = if let Method::Banded(layout) = plan.method { layout.strip } else { n };
    let streamed = result.len() * dtype.size() > target.l3_bytes / 2;

    let (set, vertex) = (graph.compute_set("multiply"), vertices::name("MatMul", dtype));
    let (strips, chunks) = (n.div_ceil(strip), plan.cuts.len() - 1);
    for piece in 0..chunks * strips {
        let (chunk, left) = (piece / strips, piece % strips * strip);
        let y = result.window(&[plan.cuts[chunk]..plan.cuts[chunk + 1], left..n.min(left + strip)]);
        let tile = tile(graph, piece, chunks * strips);
        (graph.vertex(set, tile, &vertex).prepared("w", w).list("values", values))
            .tensor("x", &x)
            .scalar("x_transposed", x_transposed)
            .tensor("y", &stored(y))
            .scalar("y_transposed", batch_major)
            .scalar("streamed", streamed)
            .scalar("chunk", chunk)
            .scalar("top", plan.cuts[chunk])
            .scalar("left", left)
            .add();
    }
    graph.execute(set);
    Ok(())
}

/// Returns the gradient's values: a variable with a row for each block that the headroom allows.
pub(crate) fn plan_weight_gradient(graph: &mut Graph, problem: &WeightGradient, headroom: &Headroom) -> Result<Tensor> {
    /// A band is worth searching each row for if it holds about this many of the row's blocks.
    const BLOCKS_PER_BAND: usize = 8;
    let WeightGradient { sparse, dense, gradient, .. } = *problem;
    let (target, pattern, dtype) = (graph.target(), graph.pattern(&sparse), sparse.dtype());
    let (max_density, area, batch) = (headroom.max_density, pattern.block().pow(2), dense.shape()[1]);
    let capacity = capacity(pattern, Some(max_density))?;
    let values = graph.variable("gradient", dtype, &[capacity, area]);
    let positions = graph.prepare(&sparse, &[], move |encoding, positions: &mut Positions| {
        self::capacity(encoding.pattern(), Some(max_density))?;
        positions.encode(encoding.pattern());
        Ok(())
    });

    let (lanes, [rows, columns]) = (Registers::of(target.simd).lanes, pattern.grid());
    let depth = batch.max(1).next_multiple_of(lanes);
    let operands = transpose(graph, &[gradient.transpose(), dense.transpose()], depth);
    let fitting = (operands[1].len() * dtype.size()).div_ceil(target.l2_bytes / 2);
    let bands = fitting.min(pattern.block_count() * pattern.block() / rows.max(1) / BLOCKS_PER_BAND).max(1);
    let band = columns.div_ceil(bands).max(1);
    let plan = format!("dot products, {bands} bands");
    graph.describe_plan(&plan, 2.0 * pattern.value_count() as f64 * batch as f64);

    let (set, vertex) = (graph.compute_set("sample"), vertices::name("Sample", dtype));
    for (tile, blocks) in split(graph, capacity, area * (depth / lanes + 4)) {
        (graph.vertex(set, tile, &vertex).prepared("positions", positions))
            .tensor("left", &operands[0])
            .tensor("right", &operands[1])
            .scalar("first", blocks.start)
            .tensor("values", &values.slice(0, blocks))
            .scalar("band", band)
            .add();
    }
    graph.execute(set);
    Ok(values)
}

/// The most blocks that the operand may come to have, or an error if `pattern` has more.
fn capacity(pattern: PatternRef, max_density: Option<f64>) -> Result<usize> {
    let Some(max_density) = max_density else { return Ok(pattern.block_count()) };
    check_capacity(pattern.grid(), pattern.block_count(), max_density)?;
    Ok(block_capacity(pattern.grid(), max_density))
}

fn describe(plan: &Plan) -> String {
    let chunks = plan.cuts.len() - 1;
    match plan.method {
        Method::Banded(banded::Layout { group, strip, band }) => {
            let rows = group.lines() * group.height();
            format!("banded: {rows}x{strip} sums in registers, bands of {band}, {chunks} chunks")
        }
        Method::Direct { .. } => format!("direct: {chunks} chunks"),
        Method::Vector(_) => format!("vector: {chunks} chunks"),
    }
}

/// Has the host keep the operand encoded for `plan`.
fn encode(
    graph: &mut Graph,
    sparse: &Sparse,
    transposed: bool,
    plan: Plan,
    max_density: Option<f64>,
) -> Encoded<Weights> {
    let dtype = sparse.dtype();
    graph.prepare(sparse, &[], move |encoding, weights: &mut Weights| {
        let pattern = encoding.pattern();
        capacity(pattern, max_density)?;
        let values = match dtype {
            DType::Half => encoding.values().map(Values::Half),
            _ => encoding.values().map(Values::Float),
        };
        weights.encode(&plan, Source { pattern, transposed }, values.unwrap_or(Values::Places))
    })
}

/// Adds a superstep that puts an earlier step's values in the kernel's order.
fn arrange(graph: &mut Graph, w: Encoded<Weights>, values: &Tensor, words: usize) -> Tensor {
    let arranged = graph.variable("arranged", DType::Float, &[words]);
    let (set, vertex) = (graph.compute_set("arrange"), vertices::name("Arrange", values.dtype()));
    for (tile, range) in split(graph, words, 2) {
        let vertex = graph.vertex(set, tile, &vertex).prepared("w", w).tensor("from", values);
        vertex.scalar("first", range.start).tensor("to", &arranged.slice(0, range)).add();
    }
    graph.execute(set);
    arranged
}

/// Adds a superstep that transposes whole matrices into new ones, whose rows are padded with zeros to `pitch`.
fn transpose(graph: &mut Graph, matrices: &[Tensor], pitch: usize) -> Vec<Tensor> {
    let set = graph.compute_set("transpose");
    let add = |from: &Tensor| {
        let to = graph.variable("transposed", from.dtype(), &[from.shape()[1], pitch]);
        let vertex = vertices::name("Transpose", from.dtype());
        for (tile, rows) in split(graph, from.shape()[1], pitch) {
            let vertex = graph.vertex(set, tile, &vertex).tensor("from", from);
            vertex.scalar("first", rows.start).tensor("to", &to.slice(0, rows)).add();
        }
        to
    };
    let transposed = matrices.iter().map(add).collect();
    graph.execute(set);
    transposed
}

/// Spreads `count` items of about `cycles` each over tiles.
fn split(graph: &Graph, count: usize, cycles: usize) -> Vec<(usize, Range<usize>)> {
    let size = count.div_ceil(free_tiles(count as f64 * cycles as f64, graph.target())).max(1).next_multiple_of(16);
    let pieces = count.div_ceil(size);
    (0..pieces).map(|piece| (tile(graph, piece, pieces), piece * size..count.min((piece + 1) * size))).collect()
}

/// A tile for each piece, or for each run of pieces if there are too few tiles.
fn tile(graph: &Graph, piece: usize, pieces: usize) -> usize {
    piece / pieces.div_ceil(graph.target().tiles)
}
