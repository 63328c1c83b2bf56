//! How many bytes each tile needs at its fullest: live variables, vertex state and what the exchange lands.

use super::{
    exchange::Movement,
    liveness::Liveness,
    overheads::{add_vertex_state, copies_of_literals},
    peak::Peak,
};
use crate::{
    Error, ErrorKind, PeakReport, Result,
    graph::{Geometry, ProgramGraph},
};

/// How many of the things on an overfull tile the error names.
const NAMED_IN_ERROR: usize = 5;

pub(crate) struct TileMemory {
    /// Each tile's peak.
    pub tiles: Vec<u64>,
    /// For each step, its fullest tile and that tile's bytes.
    pub steps: Vec<(usize, u64)>,
    /// `None` if the program has no steps.
    pub peak: Option<PeakReport>,
}

impl TileMemory {
    /// Fails if the program does not fit.
    pub(super) fn new(
        graph: &ProgramGraph,
        liveness: &Liveness,
        movements: &[Movement],
        geometry: &mut Geometry,
    ) -> Result<Self> {
        let mut live = copies_of_literals(graph);
        let mut memory = Self { tiles: live.clone(), steps: vec![(0, 0); graph.steps.len()], peak: None };
        // For each tile, the first place at which it is fullest.
        let mut peak_places = vec![0; graph.target.all_tiles()];
        let shares = |variable: usize| {
            let variable = &graph.variables[variable];
            variable.mapping.boxes().iter().map(|(area, tile)| (*tile, area.volume() * variable.dtype.size() as u64))
        };
        for (place, [born, dying]) in liveness.events().into_iter().enumerate() {
            born.into_iter().flat_map(shares).for_each(|(tile, bytes)| live[tile] += bytes);
            let mut now = live.clone();
            if let Some(&(_, superstep)) = liveness.order.get(place) {
                movements[superstep].buffers.iter().for_each(|&(tile, bytes)| now[tile] += bytes);
                add_vertex_state(graph, &graph.supersteps[superstep].work, &mut now);
            }
            for (tile, &bytes) in now.iter().enumerate() {
                if bytes > memory.tiles[tile] {
                    memory.tiles[tile] = bytes;
                    peak_places[tile] = place;
                }
            }
            let step = liveness.order.get(place).map_or(graph.steps.len().saturating_sub(1), |&(step, _)| step);
            if let Some(peak) = memory.steps.get_mut(step) {
                *peak = std::cmp::max_by_key(fullest(&now), *peak, |&(_, bytes)| bytes);
            }
            dying.into_iter().flat_map(shares).for_each(|(tile, bytes)| live[tile] -= bytes);
        }

        let (tile, bytes) = memory.fullest();
        let room = graph.target.tile_bytes as u64;
        memory.peak = Peak { graph, liveness, tile, place: peak_places[tile] }.report(geometry);
        if let Some(peak) = memory.peak.as_ref().filter(|_| bytes > room) {
            let largest = peak.contents.iter().take(NAMED_IN_ERROR).map(|held| format!("{} for {held}", held.bytes));
            let cause = format!(
                "the program does not fit: the fullest tile, {tile}, needs {bytes} bytes, but tile_bytes is {room}; \
                 it holds {}",
                largest.collect::<Vec<_>>().join(", ")
            );
            return Err(Error::new(cause).at(&graph.steps[peak.step].heading.label).with_kind(ErrorKind::DoesNotFit));
        }
        Ok(memory)
    }

    pub fn fullest(&self) -> (usize, u64) {
        fullest(&self.tiles)
    }
}

/// The first tile with the most bytes.
fn fullest(tiles: &[u64]) -> (usize, u64) {
    tiles.iter().copied().enumerate().rev().max_by_key(|&(_, bytes)| bytes).unwrap_or_default()
}
