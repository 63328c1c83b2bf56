//! Checks a graph and works out, once, all that running it needs.

mod dispatch;
mod exchange;
mod layout;
mod liveness;
mod races;
mod tile_memory;

pub(crate) use dispatch::{Dispatch, Launch};
pub(crate) use exchange::{Exchange, Movement, Port};
pub(crate) use layout::{ALIGNMENT, Layout};
pub(crate) use tile_memory::TileMemory;

use crate::{
    Result,
    graph::{Geometry, Graph},
};
use liveness::Liveness;
use tilerun_model::Context;

pub(crate) struct Compiled {
    pub graph: Graph,
    /// For each superstep.
    pub dispatches: Vec<Dispatch>,
    liveness: Liveness,
    /// `None` on the host.
    pub chip: Option<Chip>,
}

/// What is known of a program on an IPU before it runs.
pub(crate) struct Chip {
    /// For each superstep.
    pub movements: Vec<Movement>,
    pub memory: TileMemory,
}

pub(crate) fn compile(graph: Graph, mut geometry: Geometry) -> Result<Compiled> {
    for superstep in &graph.supersteps {
        let place = || format!("{}: {}", graph.stages[superstep.stage].label, superstep.name);
        races::check(&graph, &superstep.work, &mut geometry).context(place)?;
    }
    let liveness = Liveness::new(&graph);
    let chip = if graph.target.is_host() {
        None
    } else {
        let movements: Vec<_> =
            graph.supersteps.iter().map(|superstep| Movement::new(&graph, &superstep.work, &mut geometry)).collect();
        Some(Chip { memory: TileMemory::new(&graph, &liveness, &movements)?, movements })
    };
    let dispatches = graph.supersteps.iter().map(|superstep| Dispatch::new(&graph, &superstep.work)).collect();
    Ok(Compiled { graph, dispatches, liveness, chip })
}
