//! Joins neighbouring copies into one exchange, as long as none depends on another.

use super::{
    Tensor,
    lowering::{Effects, Lowering},
    pieces::{Lattice, Piece},
    tensor::Base,
};
use crate::Result;
use foldhash::HashMap;
use std::collections::BTreeMap;
use tilerun_abi::Region;

/// Elements of one variable.
#[derive(Default)]
struct Elements {
    /// Most variables are never asked about, so lattices become runs only when one is.
    pending: Vec<Lattice>,
    /// The end of each run, by its start. No two overlap.
    runs: BTreeMap<usize, usize>,
}

/// With its offsets as its positions, so that its runs are as long as can be.
fn by_offset(lattice: &Lattice) -> Lattice {
    let mut own = lattice.clone();
    own.axes.retain(|axis| axis.stride > 0);
    own.axes.sort_by_key(|axis| std::cmp::Reverse(axis.stride));
    own.axes.iter_mut().for_each(|axis| axis.position_stride = axis.stride);
    own
}

impl Elements {
    fn insert(&mut self, mut start: usize, mut end: usize) {
        while let Some((&other_start, &other_end)) =
            self.runs.range(..=end).next_back().filter(|&(_, &last)| last >= start)
        {
            self.runs.remove(&other_start);
            start = start.min(other_start);
            end = end.max(other_end);
        }
        self.runs.insert(start, end);
    }

    fn meet(&mut self, other: &Lattice) -> bool {
        for lattice in std::mem::take(&mut self.pending) {
            by_offset(&lattice).for_each_run(|run| self.insert(run.offset, run.offset + run.len));
        }
        let mut meets = false;
        by_offset(other).for_each_run(|run| {
            meets |= self.runs.range(..run.offset + run.len).next_back().is_some_and(|(_, &end)| end > run.offset);
        });
        meets
    }
}

/// Elements of any variables.
#[derive(Default)]
struct Footprint(HashMap<usize, Elements>);

impl Footprint {
    fn add(&mut self, pieces: &[Piece]) {
        pieces.iter().for_each(|piece| self.0.entry(piece.variable).or_default().pending.push(piece.lattice.clone()));
    }

    fn meets(&mut self, pieces: &[Piece]) -> bool {
        pieces.iter().any(|piece| self.0.get_mut(&piece.variable).is_some_and(|own| own.meet(&piece.lattice)))
    }
}

/// The copies that wait for others to join them.
#[derive(Default)]
pub(super) struct OpenCopies {
    pairs: Vec<[Region; 2]>,
    read: Footprint,
    written: Footprint,
    effects: Effects,
}

impl Lowering<'_> {
    pub(super) fn add_copy(&mut self, from: &Tensor, to: &Tensor) -> Result<()> {
        let [sources, targets] = [from, to].map(Tensor::pieces);
        if sources == targets {
            return Ok(());
        }
        let open = &mut self.copies;
        if open.written.meets(&sources) || open.written.meets(&targets) || open.read.meets(&targets) {
            self.close_copies()?;
        }
        let mut own = Footprint::default();
        own.add(&sources);
        if own.meets(&targets) {
            return self.copy_through_spare(to, &sources, &targets);
        }
        let pairs = self.pairs(from, &targets)?;
        let open = &mut self.copies;
        open.pairs.extend(pairs);
        open.read.add(&sources);
        open.written.add(&targets);
        open.effects.note(&sources, true, false);
        open.effects.note(&targets, false, true);
        Ok(())
    }

    /// A copy in a step of its own, which is marked if it takes all of one variable, once.
    pub(super) fn deliver(&mut self, result: &Tensor, to: &Tensor) -> Result<()> {
        let first_superstep = self.builder.graph.supersteps.len();
        self.add_copy(result, to)?;
        self.close_copies()?;
        let Base::Variable(variable) = result.base else { return Ok(()) };
        let slot = self.slot(variable)?;
        let graph = &mut self.builder.graph;
        let made = &graph.variables[slot as usize];
        if made.is_computed() && made.len() == result.len() && graph.supersteps.len() == first_superstep + 1 {
            graph.deliveries.push(first_superstep);
        }
        Ok(())
    }

    /// Each piece of the source beside its place among `targets`.
    fn pairs(&mut self, from: &Tensor, targets: &[Piece]) -> Result<Vec<[Region; 2]>> {
        let mut pairs = Vec::new();
        for target in targets {
            let variable = self.slot(target.variable)?;
            for source in from.pieces_at(target.lattice.turned()) {
                let pair = self.pair(&source, variable)?;
                pairs.push(self.in_whole_lines(pair).unwrap_or(pair));
            }
        }
        Ok(pairs)
    }

    /// A flat copy, with the inner axes of its target's variable. So each tile's share is a box, and not a run for each row.
    fn in_whole_lines(&self, pair: [Region; 2]) -> Option<[Region; 2]> {
        let graph = &self.builder.graph;
        let [from, to] = pair.map(|region| graph.tensor(&region));
        let shape = &graph.variable(to.region()).shape;
        let reshaped = |outer: usize| {
            let line: usize = shape[outer..].iter().product();
            let is_whole =
                to.strides() == [1] && [to.len(), to.region().offset].iter().all(|count| count.is_multiple_of(line));
            let lines = is_whole.then(|| [&[to.len() / line], &shape[outer..]].concat())?;
            Some([*from.try_reshape(&lines)?.region(), *to.try_reshape(&lines)?.region()])
        };
        (1..shape.len()).find_map(reshaped)
    }

    /// One superstep cannot both read an element and write it.
    fn copy_through_spare(&mut self, like: &Tensor, sources: &[Piece], targets: &[Piece]) -> Result<()> {
        self.close_copies()?;
        let step = self.add_step("copy", "", |lowering| {
            let spare = lowering.builder.add_variable("a copy's spare", like.dtype(), &[like.len()])?.region().variable;
            let there = sources.iter().map(|piece| lowering.pair(piece, spare)).collect::<Result<Vec<_>>>()?;
            let back = targets.iter().map(|piece| lowering.pair(piece, spare).map(|[home, copy]| [copy, home]));
            let back = back.collect::<Result<Vec<_>>>()?;
            lowering.builder.copy("copy to a spare", &there)?;
            lowering.builder.copy("copy", &back)
        })?;
        let mut effects = Effects::default();
        effects.note(sources, true, false);
        self.run(step, &effects);
        Ok(())
    }

    /// Makes a step of the copies that are waiting.
    pub(super) fn close_copies(&mut self) -> Result<()> {
        let OpenCopies { pairs, effects, .. } = std::mem::take(&mut self.copies);
        if !pairs.is_empty() {
            let step = self.add_step("copy", "", |lowering| lowering.builder.copy("copy", &pairs))?;
            self.run(step, &effects);
        }
        Ok(())
    }
}
