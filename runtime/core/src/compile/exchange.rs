//! Derives what crosses the chip, and what that costs, from where vertices and their tensors are.

use super::links::Links;
use crate::{
    Target,
    graph::{ComputeSet, Geometry, ProgramGraph, Work},
};
use std::{collections::HashMap, ops::ControlFlow};
use tilerun_abi::Region;
use tilerun_model::Traffic;

/// What a superstep moves, as far as that is known before it runs.
#[derive(Default)]
pub(crate) struct Movement {
    /// Before any vertex runs.
    pub before: Exchange,
    /// Afterwards, to send results to where they are mapped.
    pub after: Exchange,
    /// By tile: the cycles of copies within it.
    pub copies: Vec<(usize, u64)>,
    /// By tile: the bytes of tensors that its vertices use but that live elsewhere.
    pub buffers: Vec<(usize, u64)>,
    /// For a copy of rows on the chip, whose exchange depends on the row numbers.
    pub rows: Option<RowHomes>,
}

/// One phase of communication.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Exchange {
    pub cycles: u64,
    /// The part of those that waits for links between chips.
    pub link_cycles: u64,
    /// Received, summed over the tiles.
    pub bytes: u64,
}

/// One tile's part in an exchange, in bytes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Port {
    traffic: Traffic,
    /// Moved within the tile instead.
    local: u64,
    buffered: u64,
}

impl Exchange {
    /// An exchange lasts as long as its busiest tile sends or receives, after what has to cross between chips.
    fn of(ports: &[Port], links: &Links, target: &Target) -> Self {
        let bytes = ports.iter().map(|port| port.traffic.received).sum();
        if bytes == 0 {
            return Self::default();
        }
        let on_chip = ports.iter().map(|port| target.exchange_cycles(port.traffic)).max().unwrap_or(0);
        let link_cycles = links.cycles(target);
        Self { cycles: on_chip + link_cycles, link_cycles, bytes }
    }
}

impl Movement {
    pub(super) fn new(graph: &ProgramGraph, work: &Work, geometry: &mut Geometry) -> Self {
        let target = &graph.target;
        match work {
            Work::Compute(set) => Self::around(graph, set, geometry),
            Work::Copy(pairs) => {
                let mut users = Users::new();
                for [from, to] in pairs {
                    let from = graph.tensor(from);
                    graph.pieces(to, geometry, |tile, ranges| {
                        users.entry(*from.window(ranges).region()).or_default().push(tile)
                    });
                }
                let (ports, links) = route(graph, users, Direction::Copy, geometry);
                Self {
                    before: Exchange::of(&ports, &links, target),
                    copies: copy_cycles(&ports, target).collect(),
                    ..Self::default()
                }
            }
            Work::CopyRows(regions) => Self { rows: RowHomes::new(graph, &regions[0], &regions[2]), ..Self::default() },
            Work::Host { regions, is_stream: true, .. } => Self::of_stream(graph, regions, geometry),
            Work::Host { .. } => Self::default(),
            Work::Read(region, _) => {
                let everyone = Users::from([(*region, (0..target.all_tiles()).collect())]);
                let (ports, links) = route(graph, everyone, Direction::Copy, geometry);
                Self { before: Exchange::of(&ports, &links, target), ..Self::default() }
            }
        }
    }

    /// On the chip, a stream's bytes go between their tiles and the host's port as any others do.
    fn of_stream(graph: &ProgramGraph, regions: &[Region], geometry: &mut Geometry) -> Self {
        let mut ports = vec![Port::default(); graph.target.all_tiles()];
        for region in regions {
            let variable = graph.variable(region);
            let Some(index) = variable.mapping.index() else { continue };
            for area in geometry.areas(graph, region) {
                index.meeting::<()>(&area, |entry, elements| {
                    let port = &mut ports[index.entries()[entry].1];
                    port.traffic.received += elements * variable.dtype.size() as u64;
                    port.traffic.messages += 1;
                    ControlFlow::Continue(())
                });
            }
        }
        Self { before: Exchange::of(&ports, &Links::default(), &graph.target), ..Self::default() }
    }

    fn around(graph: &ProgramGraph, set: &ComputeSet, geometry: &mut Geometry) -> Self {
        let mut readers = Users::new();
        let mut writers = Users::new();
        let mut both = Vec::new();
        for vertex in &set.vertices {
            for tensor in graph.connected(set, vertex) {
                if tensor.ty.reads {
                    readers.entry(*tensor.region).or_default().push(vertex.tile);
                }
                if tensor.ty.writes {
                    writers.entry(*tensor.region).or_default().push(vertex.tile);
                    both.extend(tensor.ty.reads.then_some((*tensor.region, vec![vertex.tile])));
                }
            }
        }
        let (before, links_before) = route(graph, readers, Direction::Fetch, geometry);
        let (after, links_after) = route(graph, writers, Direction::Store, geometry);
        // A tensor that is read and written has one buffer for both.
        let (shared, _) = route(graph, both.into_iter().collect(), Direction::Fetch, geometry);
        let buffers =
            (0..before.len()).map(|tile| (tile, before[tile].buffered + after[tile].buffered - shared[tile].buffered));
        Self {
            before: Exchange::of(&before, &links_before, &graph.target),
            after: Exchange::of(&after, &links_after, &graph.target),
            copies: copy_cycles(&before, &graph.target).chain(copy_cycles(&after, &graph.target)).collect(),
            buffers: buffers.filter(|&(_, bytes)| bytes > 0).collect(),
            rows: None,
        }
    }
}

/// The bytes of the buffer that a vertex on `tile` needs for a region: none if all of that is there.
pub(super) fn buffer_bytes(graph: &ProgramGraph, region: &Region, tile: usize, geometry: &mut Geometry) -> u64 {
    route(graph, Users::from([(*region, vec![tile])]), Direction::Fetch, geometry).0[tile].buffered
}

fn copy_cycles(ports: &[Port], target: &Target) -> impl Iterator<Item = (usize, u64)> {
    ports
        .iter()
        .enumerate()
        .filter(|(_, port)| port.local > 0)
        .map(|(tile, port)| (tile, target.copy_cycles(port.local)))
}

/// The tiles that use each distinct region.
type Users = HashMap<Region, Vec<usize>>;

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    /// To a vertex. A region that is wholly on its tile is used in place; any other is put together in a buffer.
    Fetch,
    /// From a vertex, likewise.
    Store,
    /// To another variable.
    Copy,
}

fn route(graph: &ProgramGraph, users: Users, direction: Direction, geometry: &mut Geometry) -> (Vec<Port>, Links) {
    let target = &graph.target;
    let mut ports = vec![Port::default(); target.all_tiles()];
    let mut links = Links::default();
    // By variable, box and chip: the bytes that the chip asks of a box on another.
    let mut asked_abroad = HashMap::<(u32, usize, usize), u64>::new();
    // For each variable, the bytes asked of each of its boxes by other tiles.
    let mut asked = HashMap::<u32, Vec<u64>>::new();
    let mut shares = Vec::new();
    for (region, mut tiles) in users {
        let variable = graph.variable(&region);
        let Some(index) = variable.mapping.index() else { continue };
        shares.clear();
        for area in geometry.areas(graph, &region) {
            index.meeting::<()>(&area, |entry, elements| {
                shares.push((index.entries()[entry].1, entry, elements * variable.dtype.size() as u64));
                ControlFlow::Continue(())
            });
        }
        let total: u64 = shares.iter().map(|&(.., bytes)| bytes).sum();
        tiles.sort_unstable();
        tiles.dedup();

        for &tile in &tiles {
            let own = shares.iter().filter(|&&(home, ..)| home == tile);
            let (pieces, local) = own.fold((0, 0), |(pieces, local), &(.., bytes)| (pieces + 1, local + bytes));
            if local == total && direction != Direction::Copy {
                continue;
            }
            let port = &mut ports[tile];
            port.local += local;
            port.buffered += total;
            if direction == Direction::Store {
                port.traffic.sent += total - local;
            } else {
                port.traffic.received += total - local;
                port.traffic.paired += if tiles.binary_search(&(tile ^ 1)).is_ok() { total - local } else { 0 };
                port.traffic.messages += (shares.len() - pieces) as u64;
            }
        }
        for on_one_chip in tiles.chunk_by(|a, b| a / target.tiles == b / target.tiles).filter(|_| target.ipus > 1) {
            let chip = on_one_chip[0] / target.tiles;
            for &(home, entry, bytes) in shares.iter().filter(|&&(home, ..)| home / target.tiles != chip) {
                match direction {
                    Direction::Store => links.carry(target, [on_one_chip[0], home], bytes),
                    _ => *asked_abroad.entry((region.variable, entry, chip)).or_default() += bytes,
                }
            }
        }
        for &(home, entry, bytes) in shares.iter().filter(|&&(home, ..)| tiles != [home]) {
            if direction == Direction::Store {
                ports[home].traffic.received += bytes;
                ports[home].traffic.messages += 1;
            } else {
                asked.entry(region.variable).or_insert_with(|| vec![0; index.entries().len()])[entry] += bytes;
            }
        }
    }
    // However many tiles take a byte, it is sent once.
    for (variable, asked) in asked {
        let variable = &graph.variables[variable as usize];
        for ((area, home), bytes) in variable.mapping.boxes().iter().zip(asked) {
            ports[*home].traffic.sent += bytes.min(area.volume() * variable.dtype.size() as u64);
        }
    }
    for ((variable, entry, chip), bytes) in asked_abroad {
        let variable = &graph.variables[variable as usize];
        let (area, home) = &variable.mapping.boxes()[entry];
        links.carry(target, [*home, chip * target.tiles], bytes.min(area.volume() * variable.dtype.size() as u64));
    }
    (ports, links)
}

/// The tile on which each row of a copy's source and destination starts.
pub(crate) struct RowHomes {
    from: Vec<u16>,
    to: Vec<u16>,
    row_bytes: u64,
}

impl RowHomes {
    /// `None` if the destination is with the host.
    fn new(graph: &ProgramGraph, from: &Region, to: &Region) -> Option<Self> {
        let homes = |region: &Region| {
            graph.variable(region).mapping.index()?;
            let mut homes = vec![0; region.shape[0]];
            let starts = graph.tensor(region).slice(1, 0..1);
            graph.pieces(starts.region(), &mut Geometry::default(), |tile, ranges| {
                homes[ranges[0].clone()].fill(tile as u16)
            });
            Some(homes)
        };
        let row_bytes = (to.shape[1] * graph.variable(to).dtype.size()) as u64;
        Some(Self { to: homes(to)?, from: homes(from)?, row_bytes })
    }

    /// The exchange for these row numbers; `copies` gets each tile's cycles of copying within it. `ports` is working
    /// memory, kept by the caller so that a run allocates nothing.
    pub fn exchange(
        &self,
        rows: impl Iterator<Item = u32>,
        target: &Target,
        ports: &mut Vec<Port>,
        copies: &mut Vec<(usize, u64)>,
    ) -> Exchange {
        ports.clear();
        ports.resize(target.all_tiles(), Port::default());
        let mut links = Links::default();
        let mut last = None;
        for (row, &to) in rows.zip(&self.to) {
            // A row of zeros is made where it is needed.
            let from = usize::from(self.from.get(row as usize).copied().unwrap_or(to));
            let to = usize::from(to);
            if from == to {
                ports[to].local += self.row_bytes;
            } else {
                links.carry(target, [from, to], self.row_bytes);
                ports[from].traffic.sent += self.row_bytes;
                ports[to].traffic.received += self.row_bytes;
                ports[to].traffic.messages += u64::from(last != Some((from, to)));
            }
            last = Some((from, to));
        }
        copies.extend(copy_cycles(ports, target));
        Exchange::of(ports, &links, target)
    }
}
