//! Transposes each block on the tile that holds it, and leaves it there.

use super::common::{describe, place, repeats};
use tilerun_kernels::pieces;
use tilerun_sdk::{Fact, Graph, Op, Operand, Piece, Result, bail};

tilerun_sdk::register!(ops: Transpose);

/// Swaps the rows and columns of a matrix of any type.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Transpose {}

/// Blocks are cut at multiples of this, so that they hold whole vectors on an IPU and whole cache lines on the host.
fn grain(graph: &Graph) -> usize {
    if graph.target().is_host() { 32 } else { 4 }
}

impl Op for Transpose {
    const NAME: &str = "popops.transpose";
    const INPUTS: &[&str] = &["x"];
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        let x = &inputs[0];
        let [rows, columns] = &x.shape[..] else { bail!("x must be a matrix, but its shape is {:?}", x.shape) };
        Ok(vec![x.with_shape([columns, rows])])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let x = inputs[0].dense()?;
        let (dtype, shape) = graph.result_of(&self, inputs)?;
        let rows = shape[1];
        let columns = shape[0];
        let out = graph.variable("transpose", dtype, &shape);
        let placed = graph.is_mapped(&x) && !graph.target().is_host() && !repeats(&x);
        let pieces = if placed { graph.pieces(&x) } else { squares(graph, [rows, columns]) };
        place(graph, &x, &pieces);

        let set = graph.compute_set("transpose");
        let vertex = format!("popops::Transpose<{}>", x.dtype().c_name());
        for piece in &pieces {
            let from = x.window(&piece.ranges);
            let to = out.transpose().window(&piece.ranges).transpose();
            graph.map(&to, piece.tile);
            let [from, to] = [from, to].map(|matrix| matrix.reshape(&[&[1], matrix.shape()].concat()));
            graph.vertex(set, piece.tile, &vertex).tensor("from", &from).tensor("to", &to).add();
        }
        graph.execute(set);
        describe(graph, &format!("transpose of {rows}×{columns}"), &pieces, 0);
        Ok(vec![out.into()])
    }
}

/// Blocks that are as near to square as the matrix allows.
fn squares(graph: &Graph, shape: [usize; 2]) -> Vec<Piece> {
    let tiles = pieces::count(graph.target(), shape[0] * shape[1]);
    let grain = grain(graph);
    let [rows, columns] = shape.map(|size| size.div_ceil(grain));
    let down = (tiles * rows / columns.max(1)).isqrt().min(tiles).min(rows).max(1);
    let mut pieces = Piece::grid(&[rows, columns], &[down, tiles / down]);
    for (range, size) in pieces.iter_mut().flat_map(|piece| piece.ranges.iter_mut().zip(shape)) {
        *range = range.start * grain..size.min(range.end * grain);
    }
    pieces
}
