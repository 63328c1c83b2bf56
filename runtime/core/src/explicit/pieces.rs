//! Resolves a view into strided pieces of variables.

use super::tensor::{Base, Tensor, row_major_strides};
use std::cmp::Reverse;

/// Evenly spaced elements, each with an offset in some array and a *position* in whatever they are matched with.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Lattice {
    pub offset: usize,
    pub position: usize,
    pub axes: Vec<Axis>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Axis {
    pub size: usize,
    pub stride: usize,
    pub position_stride: usize,
}

/// A lattice whose offsets are in a variable. Its axes are as few as can be, in the order of their positions.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Piece {
    pub variable: usize,
    pub lattice: Lattice,
}

/// Elements that follow one another both in their array and by their positions.
#[derive(Clone, Copy)]
pub(super) struct Stretch {
    pub offset: usize,
    pub position: usize,
    pub len: usize,
}

impl Lattice {
    pub fn len(&self) -> usize {
        self.axes.iter().map(|axis| axis.size).product()
    }

    /// With its offsets and its positions exchanged.
    pub fn turned(&self) -> Self {
        let turn = |axis: &Axis| Axis { size: axis.size, stride: axis.position_stride, position_stride: axis.stride };
        Self { offset: self.position, position: self.offset, axes: self.axes.iter().map(turn).collect() }
    }

    fn tidied(mut self) -> Self {
        self.axes.retain(|axis| axis.size > 1);
        self.axes.sort_by_key(|axis| Reverse(axis.position_stride));
        self.axes.dedup_by(|inner, outer| {
            let reach = [inner.stride, inner.position_stride].map(|stride| stride * inner.size);
            let continues = [outer.stride, outer.position_stride] == reach;
            if continues {
                *outer = Axis { size: outer.size * inner.size, ..*inner };
            }
            continues
        });
        self
    }

    /// Cuts one axis after `count` entries, and returns the rest.
    fn split_off(&mut self, number: usize, count: usize) -> Self {
        let axis = self.axes[number];
        let mut rest = self.clone();
        rest.offset += count * axis.stride;
        rest.position += count * axis.position_stride;
        rest.axes[number].size -= count;
        self.axes[number].size = count;
        rest
    }

    /// Whether its positions follow one another, in the order of its axes.
    pub fn fills_its_positions(&self) -> bool {
        let sizes: Vec<_> = self.axes.iter().map(|axis| axis.size).collect();
        self.axes.iter().map(|axis| axis.position_stride).eq(row_major_strides(&sizes))
    }

    pub fn for_each_run(&self, mut visit: impl FnMut(Stretch)) {
        fn walk(axes: &[Axis], first: Stretch, visit: &mut impl FnMut(Stretch)) {
            match axes {
                [] => visit(first),
                [Axis { size, stride: 1, position_stride: 1 }] => visit(Stretch { len: *size, ..first }),
                [axis, inner @ ..] => (0..axis.size).for_each(|index| {
                    let offset = first.offset + index * axis.stride;
                    walk(
                        inner,
                        Stretch { offset, position: first.position + index * axis.position_stride, len: 1 },
                        visit,
                    );
                }),
            }
        }
        walk(&self.axes, Stretch { offset: self.offset, position: self.position, len: 1 }, &mut visit);
    }
}

impl Tensor {
    /// All its elements. Their positions are their places in its row-major order, which the pieces follow.
    pub(super) fn pieces(&self) -> Vec<Piece> {
        let mut pieces = Vec::new();
        if !self.is_empty() {
            let axes = self.shape().iter().zip(&self.strides).zip(row_major_strides(self.shape()));
            let axes = axes.map(|((&size, &stride), position_stride)| Axis { size, stride, position_stride }).collect();
            follow(&self.base, Lattice { offset: self.offset, position: 0, axes }, &mut pieces);
        }
        pieces.sort_by_key(|piece| piece.lattice.position);
        pieces
    }

    /// The elements whose places in its row-major order are the offsets of `wanted`, with the positions that that has.
    pub(super) fn pieces_at(&self, wanted: Lattice) -> Vec<Piece> {
        let mut pieces = Vec::new();
        let ends = [self.shape().first().copied().unwrap_or(1)];
        Grid { shape: self.shape(), axis: 0, parts: std::slice::from_ref(self), ends: &ends }
            .locate(wanted, &mut pieces);
        pieces
    }

    /// Whether its elements follow one another in one variable.
    pub fn is_contiguous(&self) -> bool {
        let mut end = None;
        self.pieces().into_iter().all(|Piece { variable, lattice }| {
            let is_run = matches!(lattice.axes[..], [] | [Axis { stride: 1, position_stride: 1, .. }]);
            let before = end.replace((variable, lattice.offset + lattice.len()));
            is_run && before.is_none_or(|before| before == (variable, lattice.offset))
        })
    }
}

fn follow(base: &Base, lattice: Lattice, pieces: &mut Vec<Piece>) {
    match base {
        Base::Variable(variable) => pieces.push(Piece { variable: *variable, lattice: lattice.tidied() }),
        Base::Joined(joined) => {
            Grid { shape: &joined.shape, axis: joined.axis, parts: &joined.parts, ends: &joined.ends }
                .locate(lattice, pieces);
        }
    }
}

/// A row-major array that is made of views, side by side along one axis.
struct Grid<'a> {
    shape: &'a [usize],
    axis: usize,
    parts: &'a [Tensor],
    ends: &'a [usize],
}

impl Grid<'_> {
    fn coordinates(&self, mut offset: usize) -> Vec<usize> {
        let mut coordinates = vec![0; self.shape.len()];
        for axis in (1..self.shape.len()).rev() {
            coordinates[axis] = offset % self.shape[axis];
            offset /= self.shape[axis];
        }
        coordinates.first_mut().into_iter().for_each(|outermost| *outermost = offset);
        coordinates
    }

    /// A lattice that neither runs off the end of an axis nor leaves its part is a lattice of that part's base too. Any
    /// other is cut until its bits are such.
    fn locate(&self, whole: Lattice, pieces: &mut Vec<Piece>) {
        let mut pending = vec![whole];
        while let Some(mut lattice) = pending.pop() {
            lattice.axes.retain(|axis| axis.size > 1);
            let mut start = self.coordinates(lattice.offset);
            let steps: Vec<_> = lattice.axes.iter().map(|axis| self.coordinates(axis.stride)).collect();
            let number = start.get(self.axis).map_or(0, |&along| self.ends.partition_point(|&end| end <= along));
            let limit = |axis: usize| if axis == self.axis { self.ends[number] } else { self.shape[axis] };
            let travel = |own: usize, axis: usize| (lattice.axes[own].size - 1) * steps[own][axis];
            let reach = |axis: usize| start[axis] + (0..steps.len()).map(|own| travel(own, axis)).sum::<usize>();

            if let Some(axis) = (0..self.shape.len()).rev().find(|&axis| reach(axis) >= limit(axis)) {
                let own = (0..steps.len()).max_by_key(|&own| travel(own, axis)).expect("one element stays in its part");
                let overrun = Overrun { own, step: steps[own][axis], others: reach(axis) - travel(own, axis) };
                pending.extend(overrun.cut(lattice, self.shape[axis], limit(axis)));
                continue;
            }
            let part = &self.parts[number];
            if number > 0 {
                start[self.axis] -= self.ends[number - 1];
            }
            let in_base =
                |coordinates: &[usize]| coordinates.iter().zip(&part.strides).map(|(a, b)| a * b).sum::<usize>();
            lattice.offset = part.offset + in_base(&start);
            lattice.axes.iter_mut().zip(&steps).for_each(|(axis, step)| axis.stride = in_base(step));
            follow(&part.base, lattice, pieces);
        }
    }
}

/// The axis of a lattice that does most to carry it past a limit on an axis of a grid.
struct Overrun {
    own: usize,
    /// How far each of its entries goes along the grid's axis.
    step: usize,
    /// How far the lattice gets without it.
    others: usize,
}

impl Overrun {
    /// `length` is that of the grid's axis.
    fn cut(&self, mut lattice: Lattice, length: usize, limit: usize) -> Vec<Lattice> {
        let axis = lattice.axes[self.own];
        let period = length / self.step;
        // An axis that sweeps whole lines of the grid becomes two, which keeps all those lines in one lattice.
        if length.is_multiple_of(self.step) && self.others < self.step && (2..axis.size).contains(&period) {
            let lines = axis.size / period;
            let rest = (lines * period < axis.size).then(|| lattice.split_off(self.own, lines * period));
            lattice.axes[self.own].size = period;
            lattice.axes.push(Axis {
                size: lines,
                stride: axis.stride * period,
                position_stride: axis.position_stride * period,
            });
            return rest.into_iter().chain([lattice]).collect();
        }
        let within = limit.saturating_sub(self.others).div_ceil(self.step).max(1);
        let rest = lattice.split_off(self.own, within);
        vec![rest, lattice]
    }
}
