//! Joins the reports of a run's stages. Only the host has stages, so there are no cycles or tiles to join.

use super::ledger::LONGEST_TIMELINE;
use crate::{PartitionProfile, Profile, Report, Span, StepReport};
use std::collections::HashMap;

impl Report {
    /// Adds a later stage. A step that ran in both stays one, with its times summed. Returns where each of the later
    /// stage's steps is now.
    pub(crate) fn absorb(&mut self, later: Self) -> Vec<usize> {
        let identity = |step: &StepReport| (step.op.clone(), step.name.clone(), step.outputs.clone());
        let known: HashMap<_, _> = self.steps.iter().map(identity).zip(0..).collect();
        let mut places = Vec::with_capacity(later.steps.len());
        for step in later.steps {
            let place = known.get(&identity(&step)).copied().unwrap_or(self.steps.len());
            match self.steps.get_mut(place) {
                Some(same) => {
                    same.host_seconds = same.host_seconds.zip(step.host_seconds).map(|(a, b)| a + b);
                    same.flops += step.flops;
                }
                None => self.steps.push(step),
            }
            places.push(place);
        }
        for vertex in later.vertices {
            match self.vertices.iter_mut().find(|same| same.name == vertex.name) {
                Some(same) => same.count += vertex.count,
                None => self.vertices.push(vertex),
            }
        }
        self.vertices.sort_by(|a, b| a.name.cmp(&b.name));
        self.tiles_used = self.tiles_used.max(later.tiles_used);
        self.host.tensor_bytes = self.host.tensor_bytes.max(later.host.tensor_bytes);
        places
    }
}

impl Profile {
    /// Adds a later stage.
    pub(crate) fn absorb(&mut self, later: Self) {
        let first_new_step = self.report.steps.len();
        let places = self.report.absorb(later.report);
        let moved = |partition: PartitionProfile| PartitionProfile { step: places[partition.step], ..partition };
        let partitions = later.partitions.into_iter().map(moved);
        self.partitions.extend(partitions.filter(|partition| partition.step >= first_new_step));
        if self.timeline.len() >= LONGEST_TIMELINE {
            return;
        }
        let first_superstep = self.supersteps.len();
        self.supersteps.extend(later.supersteps);
        self.timeline.extend(later.timeline.into_iter().map(|span| Span {
            step: places[span.step],
            superstep: span.superstep.map(|superstep| first_superstep + superstep),
            ..span
        }));
    }
}
