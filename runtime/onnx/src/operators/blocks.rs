//! Weights of a few bits, with a scale for each block. They are spelled as dequantised, and a product takes that in.

use super::{
    call::{self, Call},
    products::as_matrices,
};
use crate::{
    Element,
    file::FourBit,
    limits::size,
    shorthand::{ADD, Shorthand},
};
use serde_json::json;
use tilerun_graph::{Graph, OpGraph, Value};
use tilerun_model::{Result, Size, bail, ensure};

const DEQUANTISE: &str = "poplin.dequantise_blocks";

/// The inputs of [`DEQUANTISE`], and its options.
#[derive(Clone, Copy)]
struct Blocks {
    codes: Value,
    scales: Value,
    zeros: Value,
    bits: usize,
    block_size: usize,
    length: usize,
}

impl Blocks {
    /// Codes that stand for themselves, less `offset`.
    fn unscaled(graph: &mut Graph, codes: Value, bits: usize, length: usize, offset: u8) -> Result<Self> {
        let scales = graph.numbers(Element::Float, &[], [1.0])?;
        let zeros = graph.numbers(Element::Uint8, &[], [offset.into()])?;
        Ok(Self { codes, scales, zeros, bits, block_size: length.max(1), length })
    }

    /// Those of a 4-bit initializer, if it is packed along `axis`. `scales` and `zeros` have their blocks there too.
    fn of_four_bit(
        graph: &mut Graph,
        x: Value,
        axis: usize,
        block_size: usize,
        coding: Coding,
    ) -> Result<Option<Self>> {
        let Some(floats) = graph.argument("popops.cast", x).filter(|_| is_four_bit(graph, x)) else { return Ok(None) };
        let unpacked = move_axis(graph, floats, axis, graph.rank(x) - 1)?;
        let Some(codes) = graph.argument(DEQUANTISE, unpacked) else { return Ok(None) };
        let offset = graph.inputs(unpacked)[2];
        let last = graph.rank(x) - 1;
        let scales = move_axis(graph, coding.scales, axis, last)?;
        let zeros = match coding.zeros {
            None => offset,
            Some(zeros) => {
                let zeros = move_axis(graph, zeros, axis, last)?;
                let zeros = graph.widened(zeros)?;
                let offset = graph.widened(offset)?;
                let raised = graph.compute(ADD, [zeros, offset])?;
                graph.convert(raised, Element::Uint8)?
            }
        };
        let length = graph.shape(x)[axis].fixed()?;
        Ok(Some(Self { codes, scales, zeros: compact(graph, zeros)?, bits: 4, block_size, length }))
    }

    /// Those of onnxruntime's own operators, whose zero points of uint8 are packed as their codes are.
    fn of_bytes(
        graph: &mut Graph,
        codes: Value,
        coding: Coding,
        [bits, block_size, length]: [usize; 3],
    ) -> Result<Self> {
        let rows = graph.shape(codes)[..graph.rank(codes) - 1].to_vec();
        let with_last = |size: usize| [&rows[..], &[size.into()]].concat();
        let blocks = length.div_ceil(block_size);
        let scales = graph.reshape(coding.scales, &with_last(blocks))?;
        let zeros = match coding.zeros {
            None => graph.numbers(Element::Uint8, &[], [f64::from(1 << (bits - 1))])?,
            Some(packed) if graph.element(packed) == Element::Uint8 => {
                let packed = graph.reshape(packed, &with_last((blocks * bits).div_ceil(8)))?;
                let floats = Self::unscaled(graph, packed, bits, blocks, 0)?.reals(graph)?;
                graph.convert(floats, Element::Uint8)?
            }
            Some(reals) => graph.reshape(reals, &with_last(blocks))?,
        };
        Ok(Self { codes, scales, zeros: compact(graph, zeros)?, bits, block_size, length })
    }

    fn reals(self, graph: &mut Graph) -> Result<Value> {
        let options = json!({ "bits": self.bits, "block_size": self.block_size, "length": self.length });
        graph.add(DEQUANTISE, &[self.codes, self.scales, self.zeros], options)
    }

    /// Picks entries of any axis but the last.
    fn take(mut self, graph: &mut Graph, axis: usize, indices: Value) -> Result<Self> {
        for tensor in [&mut self.codes, &mut self.scales, &mut self.zeros] {
            if graph.rank(*tensor) > 0 {
                *tensor = graph.take(*tensor, axis, indices)?;
            }
        }
        Ok(self)
    }
}

/// A scale for each block, and perhaps a zero point.
#[derive(Clone, Copy)]
pub struct Coding {
    pub scales: Value,
    pub zeros: Option<Value>,
}

impl Coding {
    /// Checks that it has the blocks of `x`, as ONNX's own operators need.
    pub fn check(self, graph: &Graph, x: Value, axis: usize, block_size: usize) -> Result<()> {
        let blocks = graph.fact(x).with_size(axis, graph.shape(x)[axis].div_ceil(block_size)).shape;
        for given in [self.scales].into_iter().chain(self.zeros).map(|given| graph.fact(given)) {
            ensure!(
                given.may_have_shape(&blocks),
                "blocks of {block_size} need scales and zero points of shape {blocks:?}, not {:?}",
                given.shape
            );
        }
        Ok(())
    }
}

/// One number in place of a constant that repeats it.
fn compact(graph: &mut Graph, numbers: Value) -> Result<Value> {
    match graph.spread(numbers).filter(|spread| spread.is_finite() && spread.min == spread.max) {
        Some(uniform) => graph.numbers(graph.element(numbers), &[], [uniform.min]),
        None => Ok(numbers),
    }
}

fn move_axis(graph: &mut Graph, x: Value, from: usize, to: usize) -> Result<Value> {
    let mut axes: Vec<_> = (0..graph.rank(x)).filter(|&axis| axis != from).collect();
    axes.insert(to, from);
    graph.permute(x, &axes)
}

/// A 4-bit initializer's numbers, as int8 or uint8. They are worked out only for a reader that cannot take its codes.
pub fn four_bit(graph: &mut Graph, tensor: &FourBit) -> Result<Value> {
    let (element, offset) =
        if tensor.is_signed { (Element::Int8, FourBit::SIGNED_OFFSET) } else { (Element::Uint8, 0) };
    let codes = graph.weight(&tensor.codes);
    let length = tensor.shape.get(tensor.axis).copied().unwrap_or(1);
    let rows = Blocks::unscaled(graph, codes, 4, length, offset)?.reals(graph)?;
    let floats = match tensor.shape.len() {
        0 => graph.reshape(rows, &[])?,
        rank => move_axis(graph, rows, rank - 1, tensor.axis)?,
    };
    graph.convert(floats, element)
}

/// Whether [`four_bit`] made it.
pub fn is_four_bit(graph: &Graph, x: Value) -> bool {
    let Some(mut floats) = graph.argument("popops.cast", x) else { return false };
    while graph.view_kind(floats).is_some() {
        floats = graph.inputs(floats)[0];
    }
    graph.op(floats) == DEQUANTISE && graph.rank(graph.inputs(floats)[1]) == 0
}

/// A blocked `DequantizeLinear`, if it can read the codes of a 4-bit initializer.
pub fn dequantise(
    graph: &mut Graph,
    x: Value,
    axis: usize,
    block_size: usize,
    coding: Coding,
) -> Result<Option<Value>> {
    let Some(blocks) = Blocks::of_four_bit(graph, x, axis, block_size, coding)? else { return Ok(None) };
    let rows = blocks.reals(graph)?;
    move_axis(graph, rows, graph.rank(x) - 1, axis).map(Some)
}

/// Repeats each block's number for each of the block's elements of `x`.
pub fn for_each_element(graph: &mut Graph, numbers: Value, x: Value, axis: usize, block_size: usize) -> Result<Value> {
    let own = graph.fact(numbers);
    if own.shape[axis] == 1 {
        return Ok(numbers);
    }
    let with_axis = |size: usize| [&own.shape[..=axis], &[Size::from(size)], &own.shape[axis + 1..]].concat();
    let columns = graph.reshape(numbers, &with_axis(1))?;
    let repeated = graph.broadcast(columns, &with_axis(block_size))?;
    let merged = graph.reshape(repeated, &own.with_size(axis, &own.shape[axis] * block_size).shape)?;
    let length = graph.shape(x).swap_remove(axis);
    graph.narrow(merged, axis, 0, length)
}

fn bits(call: &Call) -> Result<usize> {
    let bits = call.int("bits", 4)?;
    ensure!(matches!(bits, 2 | 4 | 8), "`bits` must be 2, 4 or 8, not {bits}");
    size(bits)
}

fn block_size(number: i64) -> Result<usize> {
    ensure!(number > 0, "`block_size` must be at least 1, not {number}");
    size(number)
}

pub fn mat_mul_n_bits(graph: &mut Graph, call: &Call) -> Result<Value> {
    let [a, codes, scales] = call.first()?;
    let depth = size(call.required_int("K")?)?;
    let features = size(call.required_int("N")?)?;
    let bits = bits(call)?;
    let block_size = block_size(call.required_int("block_size")?)?;
    ensure!((block_size * bits).is_multiple_of(8), "{block_size} codes of {bits} bits are no whole bytes");
    let bytes = depth.next_multiple_of(block_size) * bits / 8;
    let codes = graph.reshape(codes, &[features.into(), bytes.into()])?;
    let coding = Coding { scales, zeros: call.optional(3) };
    let rows = Blocks::of_bytes(graph, codes, coding, [bits, block_size, depth])?.reals(graph)?;
    let weights = graph.transpose(rows)?;
    as_matrices(graph, [a, weights], |graph, factors| {
        graph.apply("poplin.matmul", &factors.into_iter().chain(call.optional(5)).collect::<Vec<_>>())
    })
}

/// Only the entries that are picked are dequantised, unless they lie along the blocks.
pub fn gather_block_quantized(graph: &mut Graph, call: &Call) -> Result<Value> {
    let [data, indices, scales] = call.first()?;
    let coding = Coding { scales, zeros: call.optional(3) };
    let rank = graph.rank(data);
    let picked_axis = call::axis(call.int("gather_axis", 0)?, rank)?;
    let axis = call::axis(call.int("quantize_axis", 1)?, rank)?;
    let block_size = block_size(call.int("block_size", 128)?)?;
    let blocks = if is_four_bit(graph, data) {
        coding.check(graph, data, axis, block_size)?;
        Blocks::of_four_bit(graph, data, axis, block_size, coding)?
    } else if axis + 1 == rank {
        let bits = bits(call)?;
        let length = graph.shape(data)[axis].fixed()? * 8 / bits;
        Some(Blocks::of_bytes(graph, data, coding, [bits, block_size, length])?)
    } else {
        None
    };
    let Some(blocks) = blocks else { bail!("its data is not packed along axis {axis}") };
    if picked_axis == axis {
        let rows = blocks.reals(graph)?;
        let table = move_axis(graph, rows, rank - 1, axis)?;
        return graph.take(table, axis, indices);
    }
    let picked = blocks.take(graph, picked_axis - usize::from(picked_axis > axis), indices)?.reals(graph)?;
    let last = graph.rank(picked) - 1;
    move_axis(graph, picked, last, if axis < picked_axis { axis } else { axis + last + 1 - rank })
}
