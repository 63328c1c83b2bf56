//! Finds which of many areas meet another, without trying each.

use super::Area;
use std::ops::ControlFlow;
use tilerun_abi::RANK;

const LEAF: usize = 4;

/// A tree of bounding boxes. Node `i` has children `2i + 1` and `2i + 2`, which take half of its entries each.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct AreaIndex<T> {
    entries: Vec<(Area, T)>,
    bounds: Vec<Bounds>,
    rank: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Bounds {
    start: [u32; RANK],
    end: [u32; RANK],
}

impl<T> AreaIndex<T> {
    pub fn new(rank: usize, mut entries: Vec<(Area, T)>) -> Self {
        let mut bounds = vec![Bounds::default(); 2 * entries.len().div_ceil(LEAF).next_power_of_two()];
        build(rank, &mut entries, 0, &mut bounds);
        Self { entries, bounds, rank }
    }

    /// In the tree's order, by which [`meeting`](Self::meeting) numbers them.
    pub fn entries(&self) -> &[(Area, T)] {
        &self.entries
    }

    /// Visits the number of each entry that shares elements with `area`, and how many it shares.
    pub fn meeting<B>(&self, area: &Area, mut visit: impl FnMut(usize, u64) -> ControlFlow<B>) -> Option<B> {
        self.search(0, 0, self.entries.len(), area, &mut visit).break_value()
    }

    fn search<B>(
        &self,
        node: usize,
        first: usize,
        count: usize,
        area: &Area,
        visit: &mut impl FnMut(usize, u64) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        let Bounds { start, end } = &self.bounds[node];
        if (0..self.rank).any(|axis| end[axis] <= area.start[axis] || area.end[axis] <= start[axis]) {
            return ControlFlow::Continue(());
        }
        if count <= LEAF {
            let shares = (first..first + count).map(|entry| (entry, self.entries[entry].0.overlap(area)));
            return shares.filter(|&(_, shared)| shared > 0).try_for_each(|(entry, shared)| visit(entry, shared));
        }
        self.search(2 * node + 1, first, count / 2, area, visit)?;
        self.search(2 * node + 2, first + count / 2, count - count / 2, area, visit)
    }
}

fn build<T>(rank: usize, entries: &mut [(Area, T)], node: usize, bounds: &mut [Bounds]) {
    let mut own = Bounds { start: [u32::MAX; RANK], end: [0; RANK] };
    let mut extents = [0.0; RANK];
    for (area, _) in entries.iter() {
        for (axis, extent) in extents.iter_mut().enumerate().take(rank) {
            own.start[axis] = own.start[axis].min(area.start[axis]);
            own.end[axis] = own.end[axis].max(area.end[axis]);
            *extent += f64::from(area.end[axis] - area.start[axis]);
        }
    }
    bounds[node] = own;
    if entries.len() > LEAF {
        // Split where the most areas fit side by side.
        let abreast = |axis: usize| f64::from(own.end[axis] - own.start[axis]) / extents[axis];
        let axis = (0..rank).max_by(|&a, &b| abreast(a).total_cmp(&abreast(b))).unwrap_or(0);
        let half = entries.len() / 2;
        entries.select_nth_unstable_by_key(half, |(area, _)| (area.start[axis], area.start));
        let (low, high) = entries.split_at_mut(half);
        build(rank, low, 2 * node + 1, bounds);
        build(rank, high, 2 * node + 2, bounds);
    }
}
