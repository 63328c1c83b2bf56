//! Where each variable lies in a session's memory. Temporaries that are never live together share it.

use crate::{
    compile::{ALIGNMENT, Compiled},
    graph::{EncoderInput, Node, Work},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

pub(crate) struct Arena {
    /// For each variable. `None` for one that sessions share, and for one that this kind of session has no use for.
    pub offsets: Vec<Option<usize>>,
    pub bytes: usize,
}

impl Arena {
    pub fn new(compiled: &Compiled, numbers: bool) -> Self {
        let graph = &compiled.graph;
        let needed = needed_variables(compiled, numbers);
        let mut arena = Self { offsets: vec![None; needed.len()], bytes: 0 };
        let size = |variable: usize| graph.variables[variable].bytes().next_multiple_of(ALIGNMENT);
        // What steers the program never inherits another variable's bytes.
        let shares = |variable: usize| !graph.variables[variable].dtype.steers();
        let mut free = FreeList::default();
        for (_, is_dying, variable) in compiled.liveness.changes(|variable| needed[variable]) {
            if !is_dying {
                let reused = shares(variable).then(|| free.take(size(variable))).flatten();
                arena.offsets[variable] = Some(reused.unwrap_or(arena.bytes));
                arena.bytes = arena.bytes.saturating_add(if reused.is_some() { 0 } else { size(variable) });
            } else if let Some(offset) = arena.offsets[variable].filter(|_| shares(variable)) {
                free.give(offset..offset.saturating_add(size(variable)));
            }
        }
        arena
    }
}

/// Whether each variable needs memory of the session's own. Without `numbers`, only those that steer do, and the other
/// tensors of the vertices that write them.
fn needed_variables(compiled: &Compiled, numbers: bool) -> Vec<bool> {
    let graph = &compiled.graph;
    let mut needed: Vec<_> = graph.variables.iter().map(|variable| numbers || variable.dtype.steers()).collect();
    if numbers {
        let packers = graph.encoders.iter().filter(|encoder| matches!(encoder.reads, EncoderInput::Constant(..)));
        packers.flat_map(|packer| &packer.outputs).for_each(|&output| needed[output] = false);
    } else {
        for (superstep, dispatch) in graph.supersteps.iter().zip(&compiled.dispatches) {
            let Work::Compute(set) = &superstep.work else { continue };
            for launch in dispatch.vertices.iter().filter(|launch| launch.steers) {
                let tensors = graph.connected(set, &set.vertices[launch.vertex]);
                tensors.for_each(|tensor| needed[tensor.region.variable as usize] = true);
            }
        }
        let as_planned = needed.clone();
        for node in graph.steps.iter().flat_map(|step| &step.body) {
            let Node::Replay(stand_ins, _) = node else { continue };
            stand_ins
                .variables(graph)
                .iter()
                .for_each(|stand_in| needed[stand_in.actual] |= as_planned[stand_in.planned]);
        }
    }
    for (needed, variable) in needed.iter_mut().zip(&graph.variables) {
        *needed &= variable.source.fixed_values().is_none();
    }
    needed
}

/// Unused ranges, no two adjacent.
#[derive(Default)]
struct FreeList {
    /// The end of each, by its start.
    ends: BTreeMap<usize, usize>,
    /// The length and the start of each.
    by_length: BTreeSet<(usize, usize)>,
}

impl FreeList {
    /// From the tightest range.
    fn take(&mut self, bytes: usize) -> Option<usize> {
        let &(_, start) = self.by_length.range((bytes, 0)..).next()?;
        let end = self.remove(start)?;
        self.insert(start + bytes..end);
        Some(start)
    }

    fn give(&mut self, mut range: Range<usize>) {
        if range.is_empty() {
            return;
        }
        if let Some((&start, _)) = self.ends.range(..range.start).next_back().filter(|&(_, &end)| end == range.start) {
            self.remove(start);
            range.start = start;
        }
        range.end = self.remove(range.end).unwrap_or(range.end);
        self.insert(range);
    }

    fn insert(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.ends.insert(range.start, range.end);
            self.by_length.insert((range.len(), range.start));
        }
    }

    /// Removes the range that starts there, and gives its end.
    fn remove(&mut self, start: usize) -> Option<usize> {
        let end = self.ends.remove(&start)?;
        self.by_length.remove(&(end - start, start));
        Some(end)
    }
}
