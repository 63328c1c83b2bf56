//! The record of one run: where its cycles went or, on the host, its time.

use super::cost::{Cost, add};
use crate::{Span, graph::ProgramGraph};
use std::collections::HashMap;
use tilerun_abi::VertexCycles;

/// The timeline lists this many supersteps one by one. The rest of each step is summed into one entry.
pub(super) const LONGEST_TIMELINE: usize = 100_000;

#[derive(Clone)]
pub(super) struct Ledger {
    pub timeline: Vec<Span>,
    /// Once the timeline is full: for each step, the entry that sums its later supersteps.
    summing_entries: HashMap<usize, usize>,
    /// For each superstep.
    pub runners: Vec<Runners>,
    pub tiles: Vec<VertexCycles>,
    /// By plugin, then by vertex type.
    pub vertices: Vec<Vec<VertexCycles>>,
}

/// The steps that ran one superstep, of which there are several if they share a plan.
#[derive(Clone, Copy, Default)]
pub(super) struct Runners {
    pub count: usize,
    last: Option<usize>,
}

impl Ledger {
    pub fn new(graph: &ProgramGraph) -> Self {
        Self {
            timeline: Vec::with_capacity(graph.supersteps.len()),
            summing_entries: HashMap::new(),
            runners: vec![Runners::default(); graph.supersteps.len()],
            tiles: vec![VertexCycles::default(); if graph.target.is_host() { 0 } else { graph.target.all_tiles() }],
            vertices: graph
                .plugins
                .iter()
                .filter(|_| !graph.target.is_host())
                .map(|plugin| vec![VertexCycles::default(); plugin.manifest.vertices.len()])
                .collect(),
        }
    }

    pub fn clear(&mut self) {
        self.timeline.clear();
        self.summing_entries.clear();
        self.runners.fill(Runners::default());
        self.tiles.fill(VertexCycles::default());
        self.vertices.iter_mut().for_each(|vertices| vertices.fill(VertexCycles::default()));
    }

    /// Enters one execution of a superstep, with its cost if the target is a chip.
    pub fn enter(&mut self, graph: &ProgramGraph, step: usize, superstep: usize, cost: Option<&Cost>, seconds: f64) {
        let runners = &mut self.runners[superstep];
        runners.count += usize::from(runners.last.replace(step) != Some(step));
        let mut span = Span { step, superstep: Some(superstep), seconds, ..Span::default() };
        if let Some(cost) = cost {
            cost.tiles.iter().for_each(|&(tile, cycles)| add(&mut self.tiles[tile], cycles));
            cost.vertices.iter().for_each(|&(ty, cycles)| add(&mut self.vertices[ty.plugin][ty.index], cycles));
            span.cycles = cost.cycles(&graph.target);
            span.exchange_bytes = cost.before.bytes + cost.after.bytes;
        }
        self.add(span);
    }

    pub fn add(&mut self, span: Span) {
        let next = self.timeline.len();
        let entry = if next < LONGEST_TIMELINE { next } else { *self.summing_entries.entry(span.step).or_insert(next) };
        let Some(sum) = self.timeline.get_mut(entry) else { return self.timeline.push(span) };
        sum.superstep = None;
        sum.cycles = sum.cycles + span.cycles;
        sum.exchange_bytes = sum.exchange_bytes.saturating_add(span.exchange_bytes);
        sum.seconds += span.seconds;
    }
}
