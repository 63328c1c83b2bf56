//! What a tile holds for its vertices, besides their tensors.

use crate::{
    FieldType,
    graph::{ProgramGraph, Work},
};
use std::collections::HashSet;

/// A vertex's state on the chip: a pointer and a length for each tensor, and a word for each scalar.
const TENSOR_STATE_BYTES: u64 = 8;
const SCALAR_STATE_BYTES: u64 = 4;

/// By tile: the bytes of unmapped literals that its vertices read, which are loaded with its code.
pub(super) fn copies_of_literals(graph: &ProgramGraph) -> Vec<u64> {
    let mut tiles = vec![0; graph.target.all_tiles()];
    let mut held = HashSet::new();
    for superstep in &graph.supersteps {
        let Work::Compute(set) = &superstep.work else { continue };
        for vertex in &set.vertices {
            for region in graph.connected(set, vertex).map(|tensor| tensor.region) {
                let variable = graph.variable(region);
                if variable.mapping.index().is_none() && held.insert((vertex.tile, region)) {
                    let elements = graph.tensor(region).len().min(variable.len());
                    tiles[vertex.tile] += (elements * variable.dtype.size()) as u64;
                }
            }
        }
    }
    tiles
}

/// Adds to each tile's bytes the state of its vertices in one superstep.
pub(super) fn add_vertex_state(graph: &ProgramGraph, work: &Work, tiles: &mut [u64]) {
    let Work::Compute(set) = work else { return };
    for vertex in &set.vertices {
        let fields = graph.vertex_info(vertex.ty).fields.iter().zip(&set.arguments[vertex.arguments.clone()]);
        let bytes = fields.map(|(field, argument)| match field.ty {
            FieldType::Tensor(_) => TENSOR_STATE_BYTES * argument.count,
            _ => SCALAR_STATE_BYTES,
        });
        tiles[vertex.tile] += bytes.sum::<u64>();
    }
}
