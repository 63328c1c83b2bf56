//! Packed codes as real numbers, on any target.

use crate::problem::Coded;
use std::ops::Range;
use tilerun_kernels::dense::coded::Format;
use tilerun_sdk::{
    Cycles, DType, Fields, Float, Graph, Input, Output, Result, Target, Tensor, Vertex, VertexKind, Worker, bail,
    ensure, f16,
};

tilerun_sdk::register!(vertices: DequantiseBlocks<f32>, DequantiseBlocks<f16>);

/// Gives `[rows, depth]`.
pub(crate) fn plan(graph: &mut Graph, coded: &Coded) -> Result<Tensor> {
    let Coded { format, codes, scales, mut zeros } = *coded;
    let dtype = scales.dtype();
    let out = graph.variable("weights", dtype, &[codes.shape()[0], format.depth]);
    if out.is_empty() {
        return Ok(out);
    }
    if zeros.dtype() != dtype {
        zeros = graph.call("popops.cast", &[zeros.into()], &[("dtype", dtype.to_string().into())])?[0].dense()?;
    }
    let set = graph.compute_set("dequantise");
    let name = vertex_name(dtype);
    for piece in graph.pieces(&out) {
        let columns = &piece.ranges[1];
        let own = |all: Tensor, group: usize| all.window(&[piece.ranges[0].clone(), groups(columns, group)]);
        (graph.vertex(set, piece.tile, &name))
            .tensor("codes", &own(codes, 8 / format.bits))
            .tensor("scales", &own(coded.for_each_block(scales), format.block_size))
            .tensor("zeros", &own(coded.for_each_block(zeros), format.block_size))
            .tensor("out", &out.window(&piece.ranges))
            .scalar("bits", format.bits)
            .scalar("block_size", format.block_size)
            .scalar("first", columns.start)
            .add();
    }
    graph.execute(set);
    Ok(out)
}

/// The bytes or the blocks, of `size` codes each, that hold some columns.
fn groups(columns: &Range<usize>, size: usize) -> Range<usize> {
    columns.start / size..columns.end.div_ceil(size)
}

fn vertex_name(dtype: DType) -> String {
    format!("poplin::DequantiseBlocks<{}>", dtype.c_name())
}

/// (code - zero)·scale for some columns of rows of packed codes.
#[derive(Fields)]
struct DequantiseBlocks<T: Float> {
    /// `[rows, bytes]`, from the byte that holds the first column.
    codes: Input<u8>,
    /// `[rows, blocks]`, from the block that holds the first column.
    scales: Input<T>,
    /// Likewise.
    zeros: Input<T>,
    /// `[rows, columns]`
    out: Output<T>,
    /// The bits of a code: 2, 4 or 8.
    bits: usize,
    /// The codes of a block.
    block_size: usize,
    /// The first of the columns.
    first: usize,
}

impl<T: Float> Vertex for DequantiseBlocks<T> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        vertex_name(T::DTYPE)
    }

    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        let Self { bits, block_size, first, .. } = *self;
        let &[rows, depth] = self.out.shape() else { bail!("out must be a matrix") };
        ensure!(matches!(bits, 2 | 4 | 8) && block_size > 0, "no codes have {bits} bits and blocks of {block_size}");
        let columns = first..first + depth;
        let bytes = groups(&columns, 8 / bits);
        let blocks = groups(&columns, block_size);
        let lens = [self.codes.len(), self.scales.len(), self.zeros.len()];
        let needed = [bytes.len(), blocks.len(), blocks.len()].map(|len| rows * len);
        ensure!(lens == needed, "the codes, the scales and the zeros need {needed:?} elements, not {lens:?}");
        let format = Format { bits, block_size, depth, bytes: bytes.len() };
        let skipped = bytes.start * (8 / bits);
        for row in 0..rows {
            let codes = &self.codes[row * bytes.len()..];
            for (place, block) in (row * blocks.len()..).zip(blocks.clone()) {
                let scale = self.scales[place].to_f32();
                let zero = self.zeros[place].to_f32();
                for column in first.max(block * block_size)..columns.end.min((block + 1) * block_size) {
                    let code = f32::from(format.code(codes, column - skipped));
                    self.out[row * depth + column - first] = T::from_f32((code - zero) * scale);
                }
            }
        }
        Ok(())
    }

    /// Each code is shifted, masked, moved and converted. Each vector is then centred, scaled and stored.
    fn cycles(&self, target: &Target) -> Cycles {
        let codes = self.out.len();
        let [blocks, vectors, codes] = [self.scales.len(), codes.div_ceil(Target::vector_width(T::DTYPE)), codes]
            .map(|count| count.div_ceil(target.workers) as u64);
        Cycles::instructions(target, 20 + 6 * blocks + 3 * vectors + 4 * codes)
    }
}
