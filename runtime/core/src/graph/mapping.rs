//! Which tile holds each element of a variable.

use super::{Area, AreaIndex, Geometry, ProgramGraph, Variable, check_planning_memory};
use crate::{DType, Result, Target};
use std::{
    collections::{HashMap, HashSet},
    ops::{ControlFlow, Range},
    sync::Arc,
};
use tilerun_abi::Region;
use tilerun_model::{bail, ensure};
use tilerun_sdk::Tensor;

/// An even spread gives a tile no less than this, since a smaller share costs more to launch than to compute.
const LEAST_TILE_BYTES: usize = 128;
/// On the host: a piece that is worth a thread's claim, and the most pieces.
const LEAST_HOST_BYTES: usize = 32 << 10;
const MOST_HOST_PIECES: usize = 256;

/// In an even spread over a chip: the fewest elements that a tile gets, and what its share is a multiple of.
pub(crate) fn even_grains(dtype: DType) -> [usize; 2] {
    [LEAST_TILE_BYTES / dtype.size(), Target::vector_width(dtype)]
}

/// Boxes of a variable, each with its tile.
#[derive(Clone, Default)]
pub(crate) enum Mapping {
    #[default]
    None,
    /// A planner is still adding to it.
    Open(Vec<(Area, usize)>),
    /// It covers every element once.
    Settled(Arc<AreaIndex<usize>>),
}

/// One copy of each settled mapping, so that equal ones take no more memory and are known by their address.
#[derive(Default)]
pub(super) struct KnownMappings {
    all: HashSet<Arc<AreaIndex<usize>>>,
    /// By the size of an element and the shape.
    even_spreads: HashMap<(usize, Arc<[usize]>), Mapping>,
}

impl KnownMappings {
    pub fn forget_spreads(&mut self) {
        self.even_spreads.clear();
    }

    fn share(&mut self, index: AreaIndex<usize>) -> Arc<AreaIndex<usize>> {
        self.all.get(&index).cloned().unwrap_or_else(|| {
            let index = Arc::new(index);
            self.all.insert(index.clone());
            index
        })
    }
}

impl Mapping {
    pub fn index(&self) -> Option<&AreaIndex<usize>> {
        match self {
            Self::Settled(index) => Some(index),
            _ => None,
        }
    }

    pub fn boxes(&self) -> &[(Area, usize)] {
        self.index().map_or(&[], AreaIndex::entries)
    }

    /// The box that holds one element, and its tile.
    pub fn holder(&self, element: &Area) -> Option<&(Area, usize)> {
        let index = self.index()?;
        index.meeting(element, |entry, _| ControlFlow::Break(&index.entries()[entry]))
    }
}

impl Variable {
    /// Closes a mapping that a planner has begun.
    fn settle(&mut self, known: &mut KnownMappings) -> Result<()> {
        let Mapping::Open(boxes) = &mut self.mapping else { return Ok(()) };
        check_planning_memory(2 * size_of_val(boxes.as_slice()))?;
        let index = AreaIndex::new(self.shape.len(), std::mem::take(boxes));
        let name = &self.name;
        let entries = index.entries();
        for (own, (area, tile)) in entries.iter().enumerate() {
            let other = |entry: usize, _| {
                if entry == own { ControlFlow::Continue(()) } else { ControlFlow::Break(entries[entry].1) }
            };
            if let Some(other) = index.meeting(area, other) {
                bail!("some of `{name}` is mapped twice, to tiles {tile} and {other}");
            }
        }
        let mapped: u64 = entries.iter().map(|(area, _)| area.volume()).sum();
        ensure!(mapped == self.len() as u64, "only {mapped} of the {} elements of `{name}` are mapped", self.len());
        self.mapping = Mapping::Settled(known.share(index));
        Ok(())
    }

    /// How many elements each tile gets in an even spread.
    fn even_share(&self, target: &Target, tiles: usize) -> usize {
        let size = self.dtype.size();
        if !target.is_host() {
            let [least, grain] = even_grains(self.dtype);
            return self.len().div_ceil(tiles).max(least).next_multiple_of(grain);
        }
        let share = self.len().div_ceil(tiles.min(MOST_HOST_PIECES)).max(LEAST_HOST_BYTES / size);
        // Whole rows, or whole cache lines of a long one.
        share.next_multiple_of(self.shape.last().copied().filter(|row| (1..=share).contains(row)).unwrap_or(64 / size))
    }
}

impl ProgramGraph {
    /// Settles a variable's mapping; if it has none, deals its elements to the tiles in order.
    pub(super) fn place(&mut self, variable: usize, geometry: &mut Geometry, known: &mut KnownMappings) -> Result<()> {
        let found = &self.variables[variable];
        if !matches!(found.mapping, Mapping::None) {
            return self.variables[variable].settle(known);
        }
        let key = (found.dtype.size(), found.shape.clone());
        if let Some(spread) = known.even_spreads.get(&key) {
            self.variables[variable].mapping = spread.clone();
            return Ok(());
        }
        let len = found.len();
        let share = found.even_share(&self.target, self.planned_tiles.len());
        let all = Tensor::whole(variable as u32, found.dtype, &[len]);
        let mut boxes = Vec::new();
        for (tile, start) in self.planned_tiles.clone().zip((0..len).step_by(share)) {
            let part = all.slice(0, start..len.min(start + share));
            boxes.extend(geometry.areas(self, part.region()).into_iter().map(|area| (area, tile)));
        }
        let placed = &mut self.variables[variable];
        placed.mapping = Mapping::Open(boxes);
        placed.settle(known)?;
        known.even_spreads.insert(key, placed.mapping.clone());
        Ok(())
    }

    /// Cuts a region of a placed variable into windows that each lie on one tile.
    pub fn pieces(&self, region: &Region, geometry: &mut Geometry, mut visit: impl FnMut(usize, &[Range<usize>])) {
        let tensor = self.tensor(region);
        let variable = self.variable(region);
        let mut pending = vec![tensor.shape().iter().map(|&size| 0..size).collect::<Vec<_>>()];
        while let Some(mut ranges) = pending.pop().filter(|_| !tensor.is_empty()) {
            let window = tensor.window(&ranges);
            let Some((home, tile)) = variable.mapping.holder(&self.element(window.region(), 0, 0)) else { return };
            let Some((axis, kept)) = self.cut(&window, home, geometry) else {
                visit(*tile, &ranges);
                continue;
            };
            let mut rest = ranges.clone();
            rest[axis].start += kept;
            ranges[axis].end = rest[axis].start;
            pending.extend([rest, ranges]);
        }
    }

    /// Where to cut a window whose first element is in `home`: an axis and a count. `None` if all of it is there.
    fn cut(&self, window: &Tensor, home: &Area, geometry: &mut Geometry) -> Option<(usize, usize)> {
        let region = window.region();
        let shape = window.shape();
        let mut axes: Vec<_> = (0..window.rank()).filter(|&axis| shape[axis] > 1).collect();
        axes.sort_by_key(|&axis| std::cmp::Reverse(region.strides[axis]));
        for &axis in &axes {
            // Gallop, then bisect, to the first step along the axis that leaves home.
            let inside = |index| index < shape[axis] && home.overlap(&self.element(region, axis, index)) > 0;
            let mut outside = 1;
            while inside(outside) {
                outside *= 2;
            }
            let mut last = outside / 2;
            while last + 1 < outside {
                let middle = last.midpoint(outside);
                *(if inside(middle) { &mut last } else { &mut outside }) = middle;
            }
            if outside < shape[axis] {
                return Some((axis, outside));
            }
        }
        // The edges stay at home, but a reshaped or selected window may stray between them.
        let strays = geometry.areas(self, region).iter().any(|area| home.overlap(area) < area.volume());
        axes.first().filter(|_| strays).map(|&axis| (axis, shape[axis] / 2))
    }

    /// The element of a region that is `index` steps along `axis` from the first.
    pub fn element(&self, region: &Region, axis: usize, index: usize) -> Area {
        let (row, inner) = if axis == 0 { (index, 0) } else { (0, index * region.strides[axis]) };
        let row = self.selected_rows(region).map_or(row, |rows| rows[row] as usize);
        Area::element(&self.variable(region).shape, region.offset + row * region.strides[0] + inner)
    }
}
