//! Strided regions as boxes in their variable's own coordinates, where overlaps are easy to measure.

use super::ProgramGraph;
use std::{collections::HashMap, ops::Range, sync::Arc};
use tilerun_abi::{RANK, Region};

/// A box of a variable. On one axis it may hold only some coordinates. Axes past the variable's rank are `0..1`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Area {
    pub start: [u32; RANK],
    pub end: [u32; RANK],
    picked: Option<Picked>,
}

/// The coordinates held on `axis`, ascending, counted from the area's start.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Picked {
    axis: usize,
    offsets: Arc<[u32]>,
}

impl Area {
    /// The box of one element of a row-major variable.
    pub fn element(shape: &[usize], mut offset: usize) -> Self {
        let mut start = [0; RANK];
        for (axis, &size) in shape.iter().enumerate().rev() {
            start[axis] = (offset % size) as u32;
            offset /= size;
        }
        Self { start, end: start.map(|start| start + 1), picked: None }
    }

    /// The boxes of a strided set of a variable's elements.
    pub fn of_strided(shape: &[usize], offset: usize, dimensions: impl Iterator<Item = Dimension>) -> Vec<Self> {
        let mut areas = Vec::new();
        decompose(shape, offset, &simplify(dimensions), &mut areas);
        areas
    }

    /// The boxes that are left of this one without `other`, which meets it. Both hold all their coordinates.
    pub fn without(mut self, other: &Self) -> Vec<Self> {
        let mut rest = Vec::new();
        for axis in 0..RANK {
            if self.start[axis] < other.start[axis] {
                rest.push_mut(self.clone()).end[axis] = other.start[axis];
                self.start[axis] = other.start[axis];
            }
            if other.end[axis] < self.end[axis] {
                rest.push_mut(self.clone()).start[axis] = other.end[axis];
                self.end[axis] = other.end[axis];
            }
        }
        rest
    }

    pub fn volume(&self) -> u64 {
        self.overlap(self)
    }

    /// How many elements are in both.
    pub fn overlap(&self, other: &Self) -> u64 {
        let common = |axis: usize| self.start[axis].max(other.start[axis])..self.end[axis].min(other.end[axis]);
        let count = |axis| match (self.picks(axis, common(axis)), other.picks(axis, common(axis))) {
            (None, None) => common(axis).len(),
            (Some(picks), None) | (None, Some(picks)) => picks.len(),
            (Some(ours), Some(_)) if std::ptr::eq(self, other) => ours.len(),
            (Some(ours), Some(theirs)) => {
                let in_theirs =
                    |&&offset: &&u32| theirs.binary_search(&(offset + self.start[axis] - other.start[axis])).is_ok();
                ours.iter().filter(in_theirs).count()
            }
        };
        if (0..RANK).any(|axis| common(axis).is_empty()) {
            0
        } else {
            (0..RANK).map(|axis| count(axis) as u64).product()
        }
    }

    /// The picked offsets whose coordinates are in `range`, if this is the picked axis.
    fn picks(&self, axis: usize, range: Range<u32>) -> Option<&[u32]> {
        let offsets = &self.picked.as_ref().filter(|picked| picked.axis == axis)?.offsets;
        let below = |bound| offsets.partition_point(|&offset| self.start[axis] + offset < bound);
        Some(&offsets[below(range.start)..below(range.end)])
    }

    /// The same elements as boxes that hold all their coordinates.
    pub fn into_boxes(mut self) -> Vec<Self> {
        let Some(Picked { axis, offsets }) = self.picked.take() else { return vec![self] };
        let run = |offsets: &[u32]| {
            let mut run = self.clone();
            run.start[axis] += offsets[0];
            run.end[axis] = run.start[axis] + offsets.len() as u32;
            run
        };
        offsets.chunk_by(|&a, &b| a + 1 == b).map(run).collect()
    }
}

/// A size and a stride.
type Dimension = (usize, usize);

/// Turns regions into areas, and remembers the selections that it has sorted.
#[derive(Default)]
pub(crate) struct Geometry {
    sorted: HashMap<SelectedRows, Arc<[u32]>>,
}

/// All that the offsets of a [`Picked`] depend on.
#[derive(PartialEq, Eq, Hash)]
struct SelectedRows {
    selection: u32,
    /// The part of the selection that is used.
    start: u32,
    count: usize,
    /// The coordinates from one row to the next, and those in one row.
    step: usize,
    extent: usize,
}

impl Geometry {
    /// The elements of a region. The areas overlap only where the region's own windows do.
    pub fn areas(&mut self, graph: &ProgramGraph, region: &Region) -> Vec<Area> {
        let tensor = graph.tensor(region);
        let shape = &graph.variable(region).shape;
        let mut areas = Vec::new();
        if tensor.is_empty() {
            return areas;
        }
        let rows = graph.selected_rows(region);
        let dimensions = tensor.shape().iter().copied().zip(tensor.strides().iter().copied());
        let dimensions = simplify(dimensions.skip(usize::from(rows.is_some())));
        let Some(rows) = rows else {
            decompose(shape, region.offset, &dimensions, &mut areas);
            return areas;
        };

        let (least, most) = rows.iter().fold((u32::MAX, 0), |(least, most), &row| (least.min(row), most.max(row)));
        let stride = region.strides[0];
        decompose(shape, region.offset + least as usize * stride, &dimensions, &mut areas);
        // Usually the rows are copies of one box, moved along one axis.
        if let ([area], Some((axis, axis_stride))) =
            (&mut areas[..], axes(shape).filter(|axis| stride.is_multiple_of(axis.1)).last())
        {
            let step = stride / axis_stride;
            let extent = (area.end[axis] - area.start[axis]) as usize;
            let end = area.end[axis] as usize + (most - least) as usize * step;
            if extent <= step && end <= shape[axis] {
                let selection = region.selection;
                let start = region.selection_start;
                let key = SelectedRows { selection, start, count: rows.len(), step, extent };
                let offsets = self.sorted.entry(key).or_insert_with(|| {
                    let mut rows = rows.to_vec();
                    rows.sort_unstable();
                    rows.dedup();
                    let starts = rows.into_iter().map(|row| (row - least) * step as u32);
                    starts.flat_map(|start| start..start + extent as u32).collect()
                });
                area.end[axis] = end as u32;
                let has_gaps = offsets.len() < end - area.start[axis] as usize;
                area.picked = has_gaps.then(|| Picked { axis, offsets: offsets.clone() });
                return areas;
            }
        }
        areas.clear();
        for &row in rows {
            decompose(shape, region.offset + row as usize * stride, &dimensions, &mut areas);
        }
        areas
    }
}

/// A variable's axes that have more than one entry, with their strides, from the innermost out.
fn axes(shape: &[usize]) -> impl Iterator<Item = (usize, usize)> {
    let strides = shape
        .iter()
        .enumerate()
        .rev()
        .scan(1, |stride, (axis, size)| Some((axis, std::mem::replace(stride, *stride * size))));
    strides.filter(|&(axis, _)| shape[axis] > 1)
}

/// The dimensions that reach new elements, from the innermost out, joined where one continues another.
fn simplify(dimensions: impl Iterator<Item = Dimension>) -> Vec<Dimension> {
    let mut dimensions: Vec<_> = dimensions.filter(|&(size, stride)| size > 1 && stride > 0).collect();
    dimensions.sort_unstable_by_key(|&(_, stride)| stride);
    dimensions.dedup_by(|outer, inner| {
        let continues = outer.1 == inner.0 * inner.1;
        if continues {
            inner.0 *= outer.0;
        }
        continues
    });
    dimensions
}

/// Adds the boxes of a strided set of elements.
fn decompose(shape: &[usize], offset: usize, dimensions: &[Dimension], areas: &mut Vec<Area>) {
    let mut area = Area::element(shape, offset);
    for (place, &(size, stride)) in dimensions.iter().enumerate().filter(|(_, dimension)| dimension.0 > 1) {
        let mut recurse = |skipped: usize, replacement: &[Dimension]| {
            let dimensions = [&dimensions[..place], replacement, &dimensions[place + 1..]].concat();
            decompose(shape, offset + skipped * stride, &dimensions, areas);
        };
        let free_axis = axes(shape).find(|&(axis, found)| found == stride && area.end[axis] == area.start[axis] + 1);
        let Some((axis, _)) = free_axis else {
            return (0..size).for_each(|index| recurse(index, &[]));
        };
        let length = shape[axis];
        let room = shape[axis] - area.start[axis] as usize;
        if size <= room {
            area.end[axis] = area.start[axis] + size as u32;
            continue;
        }
        // It runs off the end of the axis: the rest of this line, then whole lines, then part of one.
        let head = room % length;
        let lines = (size - head) / length;
        let tail = (size - head) % length;
        if head > 0 {
            recurse(0, &[(head, stride)]);
        }
        if lines > 0 {
            recurse(head, &[(length, stride), (lines, stride * length)]);
        }
        if tail > 0 {
            recurse(size - tail, &[(tail, stride)]);
        }
        return;
    }
    areas.push(area);
}
