//! Moves the builder from chip to chip, and decides which steps each gets.

use super::{Builder, Handle, ProgramGraph, TensorId};
use crate::Result;
use foldhash::HashSet;
use std::ops::Range;

/// What a sparse matrix's form takes for each block, besides its values.
const INDEX_BYTES: usize = 2;

/// The bytes of inputs and constants that each step is the first to read. They stay on its chip for good.
#[derive(Default)]
pub(crate) struct Weights {
    by_step: Vec<u64>,
    seen: HashSet<TensorId>,
}

impl Weights {
    pub fn total(&self) -> u64 {
        self.by_step.iter().sum()
    }

    /// The first step of each chip after the first, such that the fullest of so many has the least.
    pub fn chip_starts(&self, chips: usize) -> Vec<usize> {
        let mut too_little = 0;
        let mut enough = self.total();
        while too_little + 1 < enough {
            let middle = too_little.midpoint(enough);
            let bound = if self.starts_with_room(middle).len() < chips { &mut enough } else { &mut too_little };
            *bound = middle;
        }
        self.starts_with_room(enough)
    }

    fn starts_with_room(&self, room: u64) -> Vec<usize> {
        let mut starts = Vec::new();
        let mut held = 0;
        for (step, &bytes) in self.by_step.iter().enumerate() {
            if held > 0 && bytes > 0 && held + bytes > room {
                starts.push(step);
                held = 0;
            }
            held += bytes;
        }
        starts
    }
}

impl Builder<'_> {
    /// Notes what the next step reads.
    pub fn weigh(&mut self, inputs: &[Handle]) {
        let step = self.graph.steps.len();
        for &input in inputs.iter().filter(|_| !self.graph.target.is_host()) {
            let bytes = self.resident_bytes(input);
            let Weights { by_step, seen } = &mut self.weights;
            if seen.insert(input.tensor()) {
                by_step.resize(by_step.len().max(step + 1), 0);
                by_step[step] += bytes as u64;
            }
        }
    }

    fn resident_bytes(&self, input: Handle) -> usize {
        let ProgramGraph { variables, patterns, .. } = &self.graph;
        match (input.variable(), input.pattern()) {
            (Some(variable), _) if !variables[variable].is_computed() => variables[variable].bytes(),
            (None, Some(pattern)) => {
                let pattern = patterns[pattern].pattern.view();
                pattern.value_count() * self.operand(input).values.dtype().size() + pattern.block_count() * INDEX_BYTES
            }
            _ => 0,
        }
    }

    /// Moves to the chip of the current step.
    pub(super) fn enter_chip(&mut self) -> Result<()> {
        if self.chip_starts.is_empty() {
            return Ok(());
        }
        let chip = self.chip_starts.partition_point(|&start| start <= self.step);
        let tiles = self.graph.target.tiles;
        self.move_to(chip * tiles..(chip + 1) * tiles)
    }

    /// Gives the planners other tiles.
    pub fn move_to(&mut self, tiles: Range<usize>) -> Result<()> {
        if tiles == self.graph.planned_tiles {
            return Ok(());
        }
        self.graph.planned_tiles = tiles;
        self.target_json.clear();
        self.shared_plans.forget_plans();
        self.known_mappings.forget_spreads();
        self.forget_results()
    }

    /// Keeps later steps from using what ops and copies of views have computed on the way.
    pub fn forget_results(&mut self) -> Result<()> {
        self.copies_of_views.clear();
        for plugin in 0..self.graph.contexts.len() {
            if self.graph.contexts[plugin].take().is_some() {
                self.context(plugin)?;
            }
        }
        Ok(())
    }
}
