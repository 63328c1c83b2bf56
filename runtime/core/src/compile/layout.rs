//! Where each variable lies in a session's memory. Temporaries that are never live together share it.

use super::Compiled;
use crate::graph::{Source, Work};
use std::ops::Range;

/// Every variable starts on a cache line.
pub(crate) const ALIGNMENT: usize = 64;

pub(crate) struct Layout {
    /// For each variable. `None` for a constant, and for one that this kind of session has no use for.
    pub offsets: Vec<Option<usize>>,
    pub bytes: usize,
}

impl Layout {
    /// Without `numbers`, only integers get memory, and the floats of vertices that write integers.
    pub fn new(compiled: &Compiled, numbers: bool) -> Self {
        let graph = &compiled.graph;
        let mut needed: Vec<_> = graph.variables.iter().map(|variable| numbers || !variable.dtype.is_float()).collect();
        for (superstep, dispatch) in graph.supersteps.iter().zip(&compiled.dispatches) {
            let Work::Compute(set) = &superstep.work else { continue };
            for launch in dispatch.vertices.iter().filter(|launch| launch.writes_integers) {
                graph
                    .connected(set, &set.vertices[launch.vertex])
                    .for_each(|tensor| needed[tensor.region.variable as usize] = true);
            }
        }
        for (needed, variable) in needed.iter_mut().zip(&graph.variables) {
            *needed &= !matches!(variable.source, Source::Constant(_));
        }

        let mut layout = Self { offsets: vec![None; needed.len()], bytes: 0 };
        let size = |variable: usize| graph.variables[variable].bytes().next_multiple_of(ALIGNMENT);
        // Integers steer the program, so they never inherit another variable's bytes.
        let shares = |variable: usize| graph.variables[variable].dtype.is_float();
        let mut free = FreeList::default();
        for [born, dying] in compiled.liveness.events() {
            for variable in born.into_iter().filter(|&variable| needed[variable]) {
                let reused = shares(variable).then(|| free.take(size(variable))).flatten();
                layout.offsets[variable] = Some(reused.unwrap_or(layout.bytes));
                layout.bytes = layout.bytes.saturating_add(if reused.is_some() { 0 } else { size(variable) });
            }
            for variable in dying.into_iter().filter(|&variable| shares(variable)) {
                if let Some(offset) = layout.offsets[variable] {
                    free.give(offset..offset.saturating_add(size(variable)));
                }
            }
        }
        layout
    }
}

/// Unused ranges, in order, no two adjacent.
#[derive(Default)]
struct FreeList(Vec<Range<usize>>);

impl FreeList {
    fn take(&mut self, bytes: usize) -> Option<usize> {
        let tightest = self.0.iter_mut().filter(|range| range.len() >= bytes).min_by_key(|range| range.len())?;
        tightest.start += bytes;
        Some(tightest.start - bytes)
    }

    fn give(&mut self, range: Range<usize>) {
        self.0.retain(|range| !range.is_empty());
        self.0.insert(self.0.partition_point(|other| other.start < range.start), range);
        self.0.dedup_by(|later, earlier| {
            let adjacent = earlier.end == later.start;
            if adjacent {
                earlier.end = later.end;
            }
            adjacent
        });
    }
}
