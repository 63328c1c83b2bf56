//! Counts the zeros of a file's weights. What a quantised weight's zero is, only the node that reads it can say.

use crate::{
    Element, WeightSummary,
    file::{ModelFile, Stored, proto::NodeProto},
    support::Needed,
    text::{printable, quoted},
};
use std::collections::{HashMap, HashSet};
use tilerun_graph::Weight;
use tilerun_model::{Context, Result};

/// An operator, the inputs that are its weight and that weight's zero points, and the axis along which a vector of those
/// lies unless an attribute says otherwise.
const QUANTISED_READERS: [(&str, usize, usize, i64); 12] = [
    ("DequantizeLinear", 0, 2, 1),
    ("MatMulInteger", 0, 2, -2),
    ("MatMulInteger", 1, 3, -1),
    ("ConvInteger", 1, 3, 0),
    ("QLinearMatMul", 0, 2, -2),
    ("QLinearMatMul", 3, 5, -1),
    ("QLinearConv", 3, 5, 0),
    ("QGemm", 3, 5, -1),
    ("QAttention", 1, 7, -1),
    ("MatMulIntegerToFloat", 1, 5, -1),
    ("DynamicQuantizeMatMul", 1, 3, -1),
    (PACKED_PRODUCT, 1, 3, 0),
];
const PACKED_PRODUCT: &str = "MatMulNBits";
/// These may come between a weight and its reader, as a `Gather` does for a table of embeddings.
const MOVERS: [&str; 4] = ["Gather", "Identity", "Reshape", "Transpose"];
const MOST_MOVES: usize = 4;

/// The floating-point and the quantised weights of these graphs.
pub fn summarise(file: &ModelFile, graphs: &[&Needed]) -> Result<Vec<WeightSummary>> {
    let mut index = Index {
        file,
        tensors: Names::default(),
        readers: Names::default(),
        moves: Names::default(),
        codings: HashSet::new(),
    };
    let mut constants = Vec::new();
    for (graph, needed) in graphs.iter().enumerate() {
        constants.extend(needed.initializers.iter().map(|&tensor| (graph, tensor.name(), tensor)));
        for node in needed.nodes.iter().map(|needed| needed.node) {
            let tensor = node.attribute.iter().find_map(|attribute| attribute.stored());
            constants.extend(tensor.zip(node.output.first()).map(|(tensor, name)| (graph, name.as_str(), tensor)));
            index.add_node(graph, node);
        }
    }
    constants.iter().for_each(|&(graph, name, tensor)| index.tensors.add(graph, name, tensor));
    let summary =
        |(graph, name, tensor)| index.summary(graph, name, tensor).context(|| format!("weight {}", quoted(name)));
    constants.into_iter().map(summary).filter_map(Result::transpose).collect()
}

/// Finds a name in one graph, or else in any. The two sides of a branch may use the same names.
struct Names<'a, T>(HashMap<(Option<usize>, &'a str), T>);

impl<T> Default for Names<'_, T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<'a, T: Copy> Names<'a, T> {
    fn add(&mut self, graph: usize, name: &'a str, entry: T) {
        for place in [Some(graph), None] {
            self.0.entry((place, name)).or_insert(entry);
        }
    }

    fn get(&self, graph: usize, name: &'a str) -> Option<T> {
        self.0.get(&(Some(graph), name)).or_else(|| self.0.get(&(None, name))).copied()
    }
}

/// A node that reads a quantised weight.
#[derive(Clone, Copy)]
struct Reader<'a> {
    node: &'a NodeProto,
    graph: usize,
    zeros_input: usize,
    axis: i64,
}

struct Index<'a> {
    file: &'a ModelFile,
    tensors: Names<'a, Stored<'a>>,
    readers: Names<'a, Reader<'a>>,
    /// What a mover makes of a tensor.
    moves: Names<'a, &'a str>,
    /// The scales and the zero points of quantised weights, which may be matrices too.
    codings: HashSet<&'a str>,
}

impl<'a> Index<'a> {
    fn add_node(&mut self, graph: usize, node: &'a NodeProto) {
        for &(_, weight_input, zeros_input, axis) in QUANTISED_READERS.iter().filter(|entry| entry.0 == node.op_type) {
            if let Some(name) = node.input.get(weight_input) {
                self.readers.add(graph, name, Reader { node, graph, zeros_input, axis });
            }
        }
        match node.op_type.as_str() {
            "DequantizeLinear" => self.codings.extend(node.input.iter().skip(1).map(String::as_str)),
            PACKED_PRODUCT => self.codings.extend(node.input.iter().skip(2).map(String::as_str)),
            _ => {}
        }
        if let Some((from, to)) = node.input.first().zip(node.output.first())
            && MOVERS.contains(&node.op_type.as_str())
        {
            self.moves.add(graph, from, to);
        }
    }

    fn summary(&self, graph: usize, name: &'a str, tensor: Stored) -> Result<Option<WeightSummary>> {
        let Ok(element) = tensor.element() else { return Ok(None) };
        let weight = tensor.read(&self.file.storage, false)?;
        let mut summary = WeightSummary {
            name: printable(name),
            element,
            bits: 8 * element.dtype().size(),
            shape: weight.shape().to_vec(),
            nonzeros: weight.nonzeros(),
        };
        let names = std::iter::successors(Some(name), |name| self.moves.get(graph, name));
        let reader = names.take(1 + MOST_MOVES).find_map(|name| self.readers.get(graph, name));
        if let Some(reader) = reader.filter(|_| element.is_byte()) {
            let zeros = reader.node.input.get(reader.zeros_input).and_then(|name| self.tensors.get(reader.graph, name));
            let zeros = zeros.filter(|zeros| zeros.element().is_ok());
            let zeros = zeros.map(|zeros| zeros.read(&self.file.storage, false)).transpose()?;
            match zeros {
                _ if reader.node.op_type == PACKED_PRODUCT => reader.count_packed(&weight, zeros, &mut summary)?,
                Some(zeros) if zeros.nonzeros() > 0 => summary.nonzeros = reader.count(&weight, &zeros)?,
                _ => {}
            }
        }
        // Other unsigned bytes are masks and the like.
        let is_weight = element.is_float() || element == Element::Int8 || element.is_byte() && reader.is_some();
        Ok((is_weight && summary.shape.len() >= 2 && !self.codings.contains(name)).then_some(summary))
    }
}

impl Reader<'_> {
    fn attribute(&self, name: &str) -> Option<i64> {
        self.node.attribute.iter().find(|attribute| attribute.name == name).map(|attribute| attribute.int)
    }

    fn size(&self, name: &str) -> Option<usize> {
        self.attribute(name).and_then(|size| usize::try_from(size).ok()).filter(|&size| size > 0)
    }

    /// The bytes that differ from their zero points: one for all, one for each entry of an axis, or one for each block.
    fn count(&self, weight: &Weight, zeros: &Weight) -> Result<usize> {
        let shape = weight.shape();
        if shape.is_empty() || weight.elements() == 0 {
            return Ok(0);
        }
        let axis = if self.attribute("transB") == Some(1) { 0 } else { self.attribute("axis").unwrap_or(self.axis) };
        let axis = axis.rem_euclid(shape.len() as i64) as usize;
        let length = shape[axis];
        let stride: usize = shape[axis + 1..].iter().product();
        let block = self.size("block_size");
        let bytes = weight.dense()?;
        let zeros = zeros.dense()?;
        let zeros = zeros.values().bytes();
        let zero_of = |place: usize| {
            let row = place / stride;
            let number = match block {
                Some(block) => (row / length * length.div_ceil(block) + row % length / block) * stride + place % stride,
                None => row % length,
            };
            zeros[number % zeros.len()]
        };
        Ok(bytes.values().bytes().iter().enumerate().filter(|&(place, &byte)| byte != zero_of(place)).count())
    }

    /// For a `MatMulNBits`, whose bytes hold a padded row of blocks for each feature. If the attributes do not fit the
    /// bytes, the summary stays that of the bytes.
    fn count_packed(&self, weight: &Weight, zeros: Option<Weight>, summary: &mut WeightSummary) -> Result<()> {
        let bits = self.size("bits").unwrap_or(4);
        let [Some(depth), Some(features), Some(block)] = ["K", "N", "block_size"].map(|name| self.size(name)) else {
            return Ok(());
        };
        let row_bytes = weight.elements() / features;
        if ![2, 4, 8].contains(&bits) || depth > row_bytes * (8 / bits) {
            return Ok(());
        }
        let unpacked =
            |row: &[u8], at: usize| row.get(at * bits / 8).map(|byte| byte >> (at * bits % 8) & (0xff >> (8 - bits)));
        let blocks = depth.div_ceil(block);
        // Real zero points have a number each, and the others are packed as the weights are.
        let reals = zeros.as_ref().filter(|zeros| zeros.dtype().is_float()).map(Weight::numbers).transpose()?;
        let zeros = zeros.map(|zeros| zeros.dense()).transpose()?;
        let zero_of = |feature: usize, number: usize| match (&reals, &zeros) {
            (Some(reals), _) => reals.get(feature * blocks + number).copied(),
            (None, Some(zeros)) => {
                let row = zeros.values().bytes().get(feature * (blocks * bits).div_ceil(8)..)?;
                unpacked(row, number).map(f64::from)
            }
            (None, None) => Some(f64::from(1u8 << (bits - 1))),
        };
        let bytes = weight.dense()?;
        let mut nonzeros = 0;
        for (feature, row) in bytes.values().bytes().chunks_exact(row_bytes).take(features).enumerate() {
            for number in 0..blocks {
                let zero = zero_of(feature, number);
                let own = number * block..depth.min((number + 1) * block);
                nonzeros += own.filter(|&at| unpacked(row, at).map(f64::from) != zero).count();
            }
        }
        *summary = WeightSummary { bits, shape: vec![depth, features], nonzeros, ..summary.clone() };
        Ok(())
    }
}
