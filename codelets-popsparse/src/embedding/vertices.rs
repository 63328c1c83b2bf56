//! The vertices that slice and update the rows that a bucket holds.

use crate::dynamic_sparsity::{
    meta::{Row, SubGroup},
    vertices::search::{Search, buckets, values_per_bucket},
};
use std::ops::Range;
use tilerun_sdk::{
    Cycles, DType, Fields, Float, InOut, Input, Result, Strided, Target, Vertex, VertexKind, Worker, ensure, f16,
};

tilerun_sdk::register!(vertices:
    Slice<f16, 0>, Slice<f16, 2>, Slice<f16, 4>, Slice<f16, 8>, Slice<f32, 0>, Slice<f32, 4>, Slice<f32, 8>,
    UpdateAdd<f16, 0>, UpdateAdd<f16, 1>, UpdateAdd<f16, 2>, UpdateAdd<f32, 0>, UpdateAdd<f32, 1>, UpdateAdd<f32, 2>,
);

/// How a vertex handles the values of a row that matches.
#[derive(Debug, Clone, Copy)]
pub(super) enum Access {
    /// Copies this many bytes at once; zero in the element-wise form.
    Slice(usize),
    /// Adds this many elements at once; zero in the element-wise form.
    Update(usize),
}

impl Access {
    /// The widest that suit blocks of this side.
    pub fn widest(side: usize) -> [Self; 2] {
        if side == 1 { [Self::Slice(0), Self::Update(0)] } else { [Self::Slice(8), Self::Update(2)] }
    }

    pub fn vertex(self, dtype: DType) -> String {
        match self {
            Self::Slice(0) => format!("popsparse::SparseDenseMultiSliceElementWise<{dtype}>"),
            Self::Slice(bytes) => format!("popsparse::SparseDenseMultiSliceBlock<{dtype},{bytes}>"),
            Self::Update(0) => format!("popsparse::SparseDenseMultiUpdateAddElementWise<{dtype}>"),
            Self::Update(elements) => format!("popsparse::SparseDenseMultiUpdateAddBlock<{dtype},{}>", elements == 2),
        }
    }

    /// The tile cycles, without the search. Each worker checks its share of the `indices` against the span of the
    /// `rows`, sorts those that lie `within` it, and meets them in one walk over the rows. Then it handles its `values`.
    pub fn cycles(
        self,
        target: &Target,
        dtype: DType,
        rows: usize,
        [indices, within]: [usize; 2],
        values: usize,
    ) -> u64 {
        let (vectors, each) = match self {
            Self::Slice(0) => (values, if dtype == DType::Float { 5 } else { 10 }),
            Self::Slice(bytes) => ((values * dtype.size()).div_ceil(bytes), 2),
            Self::Update(0) => (values, 6),
            Self::Update(elements) => (values.div_ceil(elements), 3),
        };
        let workers = target.workers;
        let own = within.div_ceil(workers);
        let walk = if own == 0 { 0 } else { 14 * rows + own * (4 + 6 * own.ilog2() as usize) };
        (workers * (20 + 4 * indices.div_ceil(workers) + walk + each * vectors.div_ceil(workers))) as u64
    }
}

/// Which of the buckets' rows a vertex wants.
struct Wanted<'a> {
    meta: &'a Input<u16>,
    indices: &'a [u32],
    y: usize,
    rows_per_x: usize,
    side: usize,
}

impl Wanted<'_> {
    /// The table's rows from a sub-group's first to its last.
    fn span(&self, group: SubGroup) -> Range<usize> {
        let top = group.partition()[0] * self.rows_per_x;
        let [first, last] = [group.rows().next(), group.rows().last()].map(|row| row.map_or(0, |row| row.index));
        top + first * self.side..top + (last + 1) * self.side
    }

    /// Calls `visit` with the place of an index and a bucket, for each stored row that holds the index's row.
    fn rows(&self, mut visit: impl FnMut(usize, usize, &Row)) {
        for (bucket, words) in buckets(self.meta).enumerate() {
            for group in SubGroup::all(words).filter(|group| group.partition()[1] == self.y) {
                let top = group.partition()[0] * self.rows_per_x;
                let held = self.span(group);
                for (place, &index) in
                    self.indices.iter().enumerate().filter(|&(_, &index)| held.contains(&(index as usize)))
                {
                    let wanted = (index as usize - top) / self.side;
                    let rows = group.rows().skip_while(|row| row.index < wanted).take_while(|row| row.index == wanted);
                    rows.for_each(|row| visit(place, bucket, &row));
                }
            }
        }
    }

    /// Calls `visit` with the place of an index, and where a block's row starts in the dense row and in the `values`.
    fn runs(&self, values: usize, mut visit: impl FnMut(usize, usize, usize)) {
        let side = self.side;
        let size = values_per_bucket(self.meta, values);
        self.rows(|place, bucket, row| {
            let within = self.indices[place] as usize % side;
            for (&column, block) in row.entries.iter().zip(row.first_value..) {
                visit(place, usize::from(column) * side, bucket * size + (block * side + within) * side);
            }
        });
    }

    fn check(&self, element_wise: bool, dense: &[usize]) -> Result<()> {
        let count = self.indices.len();
        let side = self.side;
        ensure!(side == 1 || side > 1 && !element_wise, "this vertex cannot take blocks of side {side}");
        ensure!(matches!(*dense, [rows, _] if rows == count), "{count} indices need as many dense rows, not {dense:?}");
        Ok(())
    }

    fn cycles(&self, target: &Target, access: Access, dtype: DType) -> Cycles {
        let wanted = |group: SubGroup| group.partition()[1] == self.y;
        let mut rows = 0;
        let mut within = 0;
        for group in buckets(self.meta).flat_map(SubGroup::all).filter(|&group| wanted(group)) {
            let held = self.span(group);
            rows += group.load().rows;
            within += self.indices.iter().filter(|&&index| held.contains(&(index as usize))).count();
        }
        let mut values = 0;
        self.rows(|_, _, row| values += row.entries.len() * self.side);
        Cycles::new(
            Search::FORWARD.cycles(self.meta, wanted)
                + access.cycles(target, dtype, rows, [self.indices.len(), within], values),
        )
    }
}

/// Wherever a sub-group of one y holds row `indices[i]`, copies its values to row `i` of `out`. It zeroes nothing.
/// The number in a block form's name is the bytes copied at once.
#[derive(Fields)]
pub(super) struct Slice<T: Float, const BYTES: usize> {
    /// `[buckets, words]`
    meta: Input<u16>,
    /// `[buckets, values]`
    values: Input<T>,
    /// Rows of the whole table.
    indices: Input<u32>,
    /// `[indices, columns of the partition]`
    out: Strided<InOut<T>>,
    /// The partition of the columns.
    y: usize,
    /// The table's rows in each partition.
    rows_per_x: usize,
    /// The side of a block; 1 in the element-wise form.
    block: usize,
}

impl<T: Float, const BYTES: usize> Vertex for Slice<T, BYTES> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        Access::Slice(BYTES).vertex(T::DTYPE)
    }

    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        let Self { meta, values, indices, out, y, rows_per_x, block: side } = self;
        let wanted = Wanted { meta, indices, y: *y, rows_per_x: *rows_per_x, side: *side };
        wanted.check(BYTES == 0, out.shape())?;
        let mut out = out.view_mut();
        wanted.runs(values.len(), |place, column, value| {
            out.row(place)[column..][..*side].copy_from_slice(&values[value..][..*side])
        });
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        let wanted = Wanted {
            meta: &self.meta,
            indices: &self.indices,
            y: self.y,
            rows_per_x: self.rows_per_x,
            side: self.block,
        };
        wanted.cycles(target, Access::Slice(BYTES), T::DTYPE)
    }
}

/// Wherever a sub-group of one y holds row `indices[i]`, adds `scale` times row `i` of `updates` to its values. `true` in
/// a block form's name means two elements at once.
#[derive(Fields)]
pub(super) struct UpdateAdd<T: Float, const ELEMENTS: usize> {
    /// `[buckets, words]`
    meta: Input<u16>,
    /// `[buckets, values]`, float whatever the updates are.
    values: InOut<f32>,
    /// Rows of the whole table.
    indices: Input<u32>,
    /// `[indices, columns of the partition]`
    updates: Strided<Input<T>>,
    /// One element: the partition of the columns. It is a tensor so that it can travel with the updates.
    y: Input<u32>,
    /// What the updates are multiplied by.
    scale: f32,
    /// The table's rows in each partition.
    rows_per_x: usize,
    /// The side of a block; 1 in the element-wise form.
    block: usize,
}

impl<T: Float, const ELEMENTS: usize> Vertex for UpdateAdd<T, ELEMENTS> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        Access::Update(ELEMENTS).vertex(T::DTYPE)
    }

    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        let Self { meta, values, indices, updates, y, scale, rows_per_x, block: side } = self;
        ensure!(y.len() == 1, "`y` must have one element, not {}", y.len());
        let wanted = Wanted { meta, indices, y: y[0] as usize, rows_per_x: *rows_per_x, side: *side };
        wanted.check(ELEMENTS == 0, updates.shape())?;
        wanted.runs(values.len(), |place, column, value| {
            let updates = &updates.view().row(place)[column..][..*side];
            values[value..][..*side]
                .iter_mut()
                .zip(updates)
                .for_each(|(value, update)| *value += *scale * update.to_f32());
        });
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        let y = self.y.first().map_or(0, |&y| y as usize);
        let wanted =
            Wanted { meta: &self.meta, indices: &self.indices, y, rows_per_x: self.rows_per_x, side: self.block };
        wanted.cycles(target, Access::Update(ELEMENTS), T::DTYPE)
    }
}

#[cfg(test)]
mod tests;
