//! Initializers of int4 and uint4, which stay packed.

use super::{
    proto::{NodeProto, TensorProto},
    storage::Storage,
    tensor::{Stored, shape_of},
};
use crate::Element;
use std::collections::HashMap;
use tilerun_graph::Weight;
use tilerun_memory::check_memory;
use tilerun_model::{Array, Result};

/// The operators that know such a tensor from one of bytes.
const READERS: [&str; 3] = ["DequantizeLinear", "GatherBlockQuantized", "QuantizeLinear"];

/// One in the file.
#[derive(Clone, Copy)]
pub struct StoredFourBit<'a> {
    pub tensor: &'a TensorProto,
    /// That along which its blocks lie.
    axis: i64,
}

/// One in memory, as products read it.
pub struct FourBit {
    /// With `axis` moved to the end and packed into bytes.
    pub codes: Weight,
    pub shape: Vec<usize>,
    pub axis: usize,
    /// If so, each code is its number plus [`SIGNED_OFFSET`](Self::SIGNED_OFFSET).
    pub is_signed: bool,
}

impl FourBit {
    /// The number of uint4 in ONNX's `DataType`.
    pub const UNSIGNED: i32 = 21;
    /// That of int4.
    pub const SIGNED: i32 = 22;
    pub const SIGNED_OFFSET: u8 = 8;
}

impl<'a> StoredFourBit<'a> {
    /// Takes those that the nodes only dequantise or take as zero points. Any other has an unsupported type.
    pub fn take(initializers: &mut Vec<Stored<'a>>, nodes: &[&NodeProto]) -> Vec<Self> {
        let as_four_bit = |stored: Stored<'a>| match stored {
            Stored::Dense(tensor) if matches!(tensor.data_type, FourBit::SIGNED | FourBit::UNSIGNED) => Some(tensor),
            _ => None,
        };
        let tensors = initializers.iter().copied().filter_map(as_four_bit);
        let mut axes: HashMap<_, _> = tensors.map(|tensor| (tensor.name.as_str(), None)).collect();
        if !axes.is_empty() {
            nodes.iter().for_each(|node| note_reads(node, &mut axes));
        }
        let mut taken = Vec::new();
        initializers.retain(|&stored| {
            let found = as_four_bit(stored).zip(axes.get(stored.name()).copied().flatten());
            taken.extend(found.map(|(tensor, axis)| Self { tensor, axis }));
            found.is_none()
        });
        taken
    }

    pub fn read(self, storage: &Storage) -> Result<FourBit> {
        /// The kernels need rows of whole words, which is not worth the padding in shorter rows.
        const LONG_ROW: usize = 8;
        /// The codes of a row that are moved at a time, so that a transposition stays in the cache.
        const RUN: usize = 128;

        let (shape, count) = shape_of(&self.tensor.dims)?;
        let file = storage.read(self.tensor, Element::Uint8, count.div_ceil(2), |bytes| bytes.to_vec::<u8>(|_| ()))?;
        let mut packed_shape = if shape.is_empty() { vec![1] } else { shape.clone() };
        let axis = self.axis.rem_euclid(packed_shape.len() as i64) as usize;
        let length = packed_shape.remove(axis);
        let step: usize = packed_shape[axis..].iter().product();
        let pitch = if length < LONG_ROW { length.div_ceil(2) } else { length.div_ceil(2).next_multiple_of(4) };
        packed_shape.push(pitch);
        let size = count / length.max(1) * pitch;
        check_memory(size as u64, "the tensor")?;

        let is_signed = self.tensor.data_type == FourBit::SIGNED;
        let flipped = if is_signed { FourBit::SIGNED_OFFSET } else { 0 };
        let mut codes = vec![0u8; size];
        for first in (0..length.min(count)).step_by(RUN) {
            for (row, to) in codes.chunks_mut(pitch).enumerate() {
                let start = row / step * length * step + row % step;
                for index in first..length.min(first + RUN) {
                    let place = start + index * step;
                    let code = (file[place / 2] >> (place % 2 * 4)) & 0xf;
                    to[index / 2] |= (code ^ flipped) << (index % 2 * 4);
                }
            }
        }
        Ok(FourBit { codes: Weight::new(Array::dense(&packed_shape, codes)?), shape, axis, is_signed })
    }
}

/// Gives each tensor that the node reads an axis, or else forgets it.
fn note_reads(node: &NodeProto, axes: &mut HashMap<&str, Option<i64>>) {
    let named = node.attribute.iter().find(|attribute| matches!(&*attribute.name, "axis" | "quantize_axis"));
    for name in &node.input {
        if !READERS.contains(&node.op_type.as_str()) {
            axes.remove(name.as_str());
        } else if let Some(axis) = axes.get_mut(name.as_str()) {
            axis.get_or_insert(named.map_or(1, |attribute| attribute.int));
        }
    }
    node.bodies().flat_map(|body| &body.node).for_each(|inner| note_reads(inner, axes));
}
