//! What one execution of a superstep costs on the chip.

use super::{machine::Machine, scheduler::schedule};
use crate::{
    Cycles, Target,
    compile::{Compiled, Exchange, Movement, Port},
    graph::Work,
    plugins::Item,
};
use tilerun_abi::VertexCycles;

#[derive(Default)]
pub(super) struct Cost {
    /// Whether the rest still holds.
    pub known: bool,
    pub before: Exchange,
    pub after: Exchange,
    /// The slowest tile's cycles.
    pub compute: u64,
    /// Those of streams to and from the host.
    pub host: u64,
    /// Each busy tile once.
    pub tiles: Vec<(usize, VertexCycles)>,
    /// Each vertex type once, with its cycles summed over its instances.
    pub vertices: Vec<(Item, VertexCycles)>,
}

/// Kept between runs, so that they allocate nothing.
#[derive(Default)]
pub(super) struct Workspace {
    ports: Vec<Port>,
    copies: Vec<(usize, u64)>,
}

impl Cost {
    pub fn cycles(&self, target: &Target) -> Cycles {
        let sync = |exchange: Exchange, is_needed: bool| match exchange.link_cycles {
            0 => u64::from(is_needed) * target.sync_cycles,
            _ => target.sync_cycles + target.link_sync_cycles,
        };
        let Self { before, after, compute, host, .. } = *self;
        // A transfer to the host is no superstep of the chip's. Sending results home is a second one.
        let syncs = sync(before, compute > 0 || before.bytes > 0) + sync(after, after.bytes > 0);
        let links = before.link_cycles + after.link_cycles;
        Cycles { links, host, ..Cycles::new(compute, before.cycles + after.cycles, syncs) }
    }

    /// Works the cost out, from the machine's estimates and the integers that it holds now.
    pub fn update(
        &mut self,
        compiled: &Compiled,
        superstep: usize,
        movement: &Movement,
        machine: &Machine,
        Workspace { ports, copies }: &mut Workspace,
    ) {
        let graph = &compiled.graph;
        let dispatch = &compiled.dispatches[superstep];
        self.before = movement.before;
        self.after = movement.after;
        self.tiles.clear();
        self.vertices.clear();
        copies.clone_from(&movement.copies);
        match (&graph.supersteps[superstep].work, &movement.rows) {
            (Work::Compute(set), _) => {
                let mut estimates = machine.estimates();
                for task in &dispatch.tasks {
                    let vertices = dispatch.vertices[task.clone()].iter().map(|launch| &set.vertices[launch.vertex]);
                    let costed = vertices.zip(&mut estimates).map(|(vertex, cycles)| {
                        match self.vertices.iter_mut().find(|(ty, _)| *ty == vertex.ty) {
                            Some((_, sum)) => add(sum, cycles),
                            None => self.vertices.push((vertex.ty, cycles)),
                        }
                        (graph.vertex_info(vertex.ty).kind, cycles)
                    });
                    let tile = set.vertices[dispatch.vertices[task.start].vertex].tile;
                    self.tiles.push((tile, schedule(&graph.target, costed)));
                }
            }
            (Work::CopyRows(regions), Some(homes)) => {
                let rows = machine.copier().row_numbers(&regions[1], 0..regions[1].shape[0]);
                self.before = homes.exchange(rows, &graph.target, ports, copies);
            }
            _ => {}
        }

        self.tiles.extend(copies.iter().map(|&(tile, total)| (tile, VertexCycles { total, idle: 0 })));
        self.tiles.sort_unstable_by_key(|&(tile, _)| tile);
        self.tiles.dedup_by(|later, earlier| {
            if later.0 == earlier.0 {
                add(&mut earlier.1, later.1);
            }
            later.0 == earlier.0
        });
        self.compute = self.tiles.iter().map(|(_, cycles)| cycles.total).max().unwrap_or(0);
        self.known = !dispatch.cost_varies;
    }
}

pub(super) fn add(sum: &mut VertexCycles, more: VertexCycles) {
    sum.total = sum.total.saturating_add(more.total);
    sum.idle = sum.idle.saturating_add(more.idle);
}
