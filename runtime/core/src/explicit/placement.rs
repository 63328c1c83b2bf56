//! Which tile each element of a variable has been given. A later mapping replaces an earlier one.

use super::pieces::{Axis, Lattice};
use crate::graph::{Area, AreaIndex};
use std::{
    ops::{ControlFlow, Range},
    sync::OnceLock,
};

#[derive(Default)]
pub(super) struct Placement {
    boxes: Vec<(Area, usize)>,
    /// The mapped elements as runs, in order, each with its tile.
    runs: OnceLock<Vec<(Range<usize>, usize)>>,
}

impl Placement {
    pub fn is_empty(&self) -> bool {
        self.boxes.is_empty()
    }

    /// `shape` is the variable's.
    pub fn add(&mut self, shape: &[usize], elements: &Lattice, tile: usize) {
        let areas = Area::of_strided(shape, elements.offset, elements.axes.iter().map(|axis| (axis.size, axis.stride)));
        self.boxes.extend(areas.into_iter().map(|area| (area, tile)));
        self.runs.take();
    }

    /// Boxes that do not overlap.
    pub fn settled(&self, rank: usize) -> Vec<(Area, usize)> {
        let index = AreaIndex::new(rank, self.boxes.iter().map(|(area, _)| area.clone()).zip(0..).collect());
        let mut settled = Vec::with_capacity(self.boxes.len());
        for (order, (area, tile)) in self.boxes.iter().enumerate() {
            let mut pending = vec![area.clone()];
            while let Some(area) = pending.pop() {
                let later = index.meeting(&area, |entry, _| match &index.entries()[entry] {
                    (other, other_order) if *other_order > order => ControlFlow::Break(other),
                    _ => ControlFlow::Continue(()),
                });
                match later {
                    Some(other) => pending.extend(area.without(other)),
                    None => settled.push((area, *tile)),
                }
            }
        }
        settled
    }

    /// Visits the mapped parts of a run of the variable's elements, each with its tile.
    pub fn look_up(&self, shape: &[usize], wanted: Range<usize>, mut visit: impl FnMut(Range<usize>, usize)) {
        let runs = self.runs.get_or_init(|| self.sorted_runs(shape));
        let first = runs.partition_point(|(run, _)| run.end <= wanted.start);
        for (run, tile) in runs[first..].iter().take_while(|(run, _)| run.start < wanted.end) {
            visit(run.start.max(wanted.start)..run.end.min(wanted.end), *tile);
        }
    }

    fn sorted_runs(&self, shape: &[usize]) -> Vec<(Range<usize>, usize)> {
        let strides = super::tensor::row_major_strides(shape);
        let mut runs = Vec::new();
        for (area, tile) in self.settled(shape.len()) {
            let offset = strides.iter().zip(area.start).map(|(stride, start)| stride * start as usize).sum();
            let axis = |number: usize| {
                let stride = strides[number];
                Axis { size: (area.end[number] - area.start[number]) as usize, stride, position_stride: stride }
            };
            let elements = Lattice { offset, position: offset, axes: (0..shape.len()).map(axis).collect() };
            elements.for_each_run(|run| runs.push((run.offset..run.offset + run.len, tile)));
        }
        runs.sort_unstable_by_key(|(run, _)| run.start);
        runs
    }
}

/// A few lattices whose offsets are these runs. A tile's part of a grid has a run for each row, but is one lattice.
pub(super) fn gather_runs(runs: &[Range<usize>]) -> Vec<Lattice> {
    let lattice_of = |run: &Range<usize>| Lattice {
        offset: run.start,
        position: 0,
        axes: vec![Axis { size: run.len(), stride: 1, position_stride: 0 }],
    };
    let mut lattices: Vec<_> = runs.iter().filter(|run| !run.is_empty()).map(lattice_of).collect();
    loop {
        let count = lattices.len();
        lattices = stack_alike(lattices);
        if lattices.len() == count {
            return lattices;
        }
    }
}

/// Gives each series of like lattices that are evenly spaced one more axis.
fn stack_alike(lattices: Vec<Lattice>) -> Vec<Lattice> {
    let mut stacked = Vec::new();
    let mut rest = lattices.into_iter().peekable();
    while let Some(mut first) = rest.next() {
        let stride = rest.peek().map_or(0, |second| second.offset.saturating_sub(first.offset));
        let mut size = 1;
        while rest
            .next_if(|next| stride > 0 && next.axes == first.axes && next.offset == first.offset + size * stride)
            .is_some()
        {
            size += 1;
        }
        if size > 1 {
            first.axes.insert(0, Axis { size, stride, position_stride: 0 });
        }
        stacked.push(first);
    }
    stacked
}
