//! What one tile holds at one moment of a program.

use super::{
    exchange::buffer_bytes,
    liveness::Liveness,
    overheads::{add_vertex_state, copies_of_literals},
};
use crate::{
    HeldKind, HeldReport, PeakReport,
    graph::{Geometry, Node, ProgramGraph, Source, Work},
};
use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
};
use tilerun_model::names;

/// A model has hundreds of weights on every tile, so only this many things are named.
const MOST_NAMED: usize = 32;

pub(super) struct Peak<'a> {
    pub graph: &'a ProgramGraph,
    pub liveness: &'a Liveness,
    pub tile: usize,
    /// In the liveness' order of supersteps, or one past the last.
    pub place: usize,
}

impl Peak<'_> {
    /// `None` if the program has no steps.
    pub fn report(&self, geometry: &mut Geometry) -> Option<PeakReport> {
        let graph = self.graph;
        let last_step = graph.steps.len().checked_sub(1)?;
        let running =
            self.liveness.order.get(self.place).map(|&(step, superstep)| (step, &graph.supersteps[superstep]));
        let mut held = self.variables();
        let mut vertex_state = vec![0; graph.target.all_tiles()];
        if let Some((step, superstep)) = running {
            held.extend(self.buffers(step, &superstep.work, geometry));
            add_vertex_state(graph, &superstep.work, &mut vertex_state);
        }
        let mut sums = BTreeMap::from([
            (HeldKind::Tables, copies_of_literals(graph)[self.tile]),
            (HeldKind::VertexState, vertex_state[self.tile]),
        ]);
        let mut held = summed(&held, |name| name);
        if held.len() > MOST_NAMED {
            held = summed(&held, names::likeness);
        }
        held.sort_by_key(|held| Reverse(held.bytes));
        for other in held.split_off(MOST_NAMED.min(held.len())) {
            *sums.entry(other.kind).or_default() += other.bytes;
        }
        held.extend(sums.into_iter().map(|(kind, bytes)| HeldReport { kind, name: None, step: None, bytes }));
        held.retain(|held| held.bytes > 0);
        held.sort_by_key(|held| Reverse(held.bytes));
        Some(PeakReport {
            step: running.map_or(last_step, |(step, _)| step),
            superstep: running.map(|(_, superstep)| superstep.name.clone()),
            contents: held,
        })
    }

    /// The tile's share of each live variable.
    fn variables(&self) -> Vec<HeldReport> {
        let is_live =
            |&variable: &usize| self.liveness.spans[variable].as_ref().is_some_and(|span| span.contains(&self.place));
        let share = |number: usize| {
            let variable = &self.graph.variables[number];
            let own = variable.mapping.boxes().iter().filter(|&&(_, tile)| tile == self.tile);
            let bytes = own.map(|(area, _)| area.volume()).sum::<u64>() * variable.dtype.size() as u64;
            (bytes > 0).then(|| self.describe(number, bytes))
        };
        (0..self.graph.variables.len()).filter(is_live).filter_map(share).collect()
    }

    /// For each variable, the copies that the tile's vertices need of it.
    fn buffers(&self, step: usize, work: &Work, geometry: &mut Geometry) -> Vec<HeldReport> {
        let Work::Compute(set) = work else { return Vec::new() };
        let own = set.vertices.iter().filter(|vertex| vertex.tile == self.tile);
        let regions: HashSet<_> =
            own.flat_map(|vertex| self.graph.connected(set, vertex)).map(|tensor| tensor.region).collect();
        let mut sums = BTreeMap::<usize, u64>::new();
        for region in regions {
            *sums.entry(self.stand_in(step, region.variable as usize)).or_default() +=
                buffer_bytes(self.graph, region, self.tile, geometry);
        }
        sums.into_iter()
            .map(|(variable, bytes)| HeldReport { kind: HeldKind::Buffer, ..self.describe(variable, bytes) })
            .collect()
    }

    /// The variable that a step uses where its plan, which may be an earlier step's, names `planned`.
    fn stand_in(&self, step: usize, planned: usize) -> usize {
        let mut stand_ins = self.graph.steps[step].body.iter().flat_map(|node| match node {
            Node::Replay(stand_ins, _) => stand_ins.variables(self.graph),
            _ => &[],
        });
        stand_ins.rfind(|stand_in| stand_in.planned == planned).map_or(planned, |stand_in| stand_in.actual)
    }

    fn describe(&self, number: usize, bytes: u64) -> HeldReport {
        let graph = self.graph;
        let variable = &graph.variables[number];
        let first_use = self.liveness.spans[number].as_ref().and_then(|span| self.liveness.order.get(*span.start()));
        let maker = first_use.map(|&(step, _)| step).filter(|_| matches!(variable.source, Source::Computed));
        let result = maker.map(|step| &graph.steps[step]).and_then(|step| {
            step.results
                .iter()
                .zip(&step.heading.outputs)
                .find(|&(&result, _)| result == Some(number))
                .map(|(_, name)| name)
        });
        let kind = match variable.source {
            Source::Input => HeldKind::Input,
            Source::Constant(_) => HeldKind::Constant,
            Source::Encoder => HeldKind::Sparse,
            Source::Literal(_) => HeldKind::Tables,
            Source::State => HeldKind::Variable,
            Source::Computed if result.is_some() => HeldKind::Result,
            Source::Computed => HeldKind::Temporary,
        };
        let name = result.map(String::as_str).or_else(|| self.encoded_matrix(number)).unwrap_or(&variable.name);
        HeldReport { kind, name: Some(names::unnumbered(name).into()), step: maker, bytes }
    }

    /// The name of the sparse matrix, if a variable holds part of its form.
    fn encoded_matrix(&self, variable: usize) -> Option<&str> {
        let encoder = self.graph.encoders.iter().find(|encoder| encoder.outputs.contains(&variable))?;
        self.graph.patterns[encoder.pattern?].name.as_deref()
    }
}

/// Joins the things of one kind whose names have the same `key`.
fn summed<'a, Key: Ord>(held: &'a [HeldReport], key: impl Fn(&'a str) -> Key) -> Vec<HeldReport> {
    let name = |thing: &'a HeldReport| thing.name.as_deref().unwrap_or_default();
    let mut groups = BTreeMap::<_, Vec<&HeldReport>>::new();
    for thing in held {
        groups.entry((thing.kind, key(name(thing)))).or_default().push(thing);
    }
    let sum = |group: Vec<&'a HeldReport>| HeldReport {
        kind: group[0].kind,
        name: names::common_name(group.iter().copied().map(name)),
        step: group[0].step.filter(|_| group.iter().all(|thing| thing.step == group[0].step)),
        bytes: group.iter().map(|thing| thing.bytes).sum(),
    };
    groups.into_values().map(sum).collect()
}
