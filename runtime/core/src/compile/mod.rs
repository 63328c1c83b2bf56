//! Checks a graph and works out, once, all that running it needs.

mod dispatch;
mod exchange;
mod links;
mod liveness;
mod overheads;
mod peak;
mod races;
mod tile_memory;

pub(crate) use dispatch::{ALIGNMENT, Dispatch, Launch};
pub(crate) use exchange::{Exchange, Movement, Port};
pub(crate) use tile_memory::TileMemory;

use crate::{
    Result, checkpoint,
    graph::{Geometry, ProgramGraph, check_planning_memory},
};
use liveness::Liveness;
use tilerun_model::Context;

pub(crate) struct Compiled {
    pub graph: ProgramGraph,
    /// For each superstep.
    pub dispatches: Vec<Dispatch>,
    pub liveness: Liveness,
    /// `None` on the host.
    pub chip: Option<Chip>,
}

/// What is known of a program on an IPU before it runs.
pub(crate) struct Chip {
    /// For each superstep.
    pub movements: Vec<Movement>,
    pub memory: TileMemory,
}

impl Compiled {
    /// Whether some of its cycles are known only by running it.
    pub fn counts_cycles(&self) -> bool {
        self.dispatches.iter().flat_map(|dispatch| &dispatch.vertices).any(|launch| launch.is_counted)
    }
}

pub(crate) fn compile(graph: ProgramGraph, mut geometry: Geometry) -> Result<Compiled> {
    let mut dispatches = Vec::new();
    let mut movements = Vec::new();
    for superstep in &graph.supersteps {
        let place = || format!("{}: {}", graph.steps[superstep.step].heading.label, superstep.name);
        checkpoint()?;
        check_planning_memory(size_of_val(superstep.work.regions()).saturating_mul(2)).context(place)?;
        races::check(&graph, &superstep.work, &mut geometry).context(place)?;
        dispatches.push(Dispatch::new(&graph, &superstep.work).context(place)?);
        if !graph.target.is_host() {
            movements.push(Movement::new(&graph, &superstep.work, &mut geometry));
        }
    }
    let liveness = Liveness::new(&graph);
    let chip = if graph.target.is_host() {
        None
    } else {
        let on_chip = without_local_deliveries(&graph, &liveness, &mut movements);
        Some(Chip { memory: TileMemory::new(&graph, &on_chip, &movements, &mut geometry)?, movements })
    };
    Ok(Compiled { graph, dispatches, liveness, chip })
}

/// Makes each delivery free that crosses no tiles, and returns the liveness with its result in its destination's place.
fn without_local_deliveries(graph: &ProgramGraph, liveness: &Liveness, movements: &mut [Movement]) -> Liveness {
    let mut on_chip = liveness.clone();
    for &superstep in &graph.deliveries {
        if let [result, destination, ..] = graph.supersteps[superstep].work.regions()
            && movements[superstep].before.bytes == 0
        {
            movements[superstep] = Movement::default();
            on_chip.merge(result.variable as usize, destination.variable as usize);
        }
    }
    on_chip
}
