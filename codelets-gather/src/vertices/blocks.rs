//! Lookups in a block of some tables, and their gradient. A tile holds only some of each table's rows and columns.

use crate::costs::{self, BlockSizes};
use tilerun_sdk::{
    Bool, Cycles, Element, Fields, Float, Input, Output, Result, Strided, Target, Vertex, VertexKind, View, ViewMut,
    Worker, bail, cycles, f16,
};

tilerun_sdk::register!(vertices:
    MultiSlice<f32>, MultiSlice<f16>, MultiSlice<i32>, MultiSlice<i16>, MultiSlice<u32>, MultiSlice<u16>,
    Choose<f32>, Choose<f16>, Choose<i32>, Choose<i16>, Choose<u32>, Choose<u16>,
    MultiSlice<i8>, MultiSlice<u8>, Choose<i8>, Choose<u8>,
    MultiSlice<i64>, MultiSlice<f64>, MultiSlice<Bool>, Choose<i64>, Choose<f64>, Choose<Bool>,
    MultiUpdateAdd<f32, f32>, MultiUpdateAdd<f16, f32>, MultiUpdateAdd<f16, f16>, SumPartials<f32>, SumPartials<f16>,
);

/// The sizes of a block, `[tables, rows, columns]`, if its positions and their rows have shapes that fit it.
pub(super) fn block_sizes(block: &[usize], positions: &[usize], picked: &[usize], all_rows: u32) -> Result<BlockSizes> {
    match (block, positions) {
        (&[tables, rows, columns], &[same, lookups]) if same == tables && picked == [tables, lookups, columns] => {
            Ok(BlockSizes { tables, rows, columns, lookups, all_rows: all_rows as usize })
        }
        _ => bail!("positions of shape {positions:?} cannot pick {picked:?} from {block:?}"),
    }
}

/// Each lookup of one table, with the block's row for it if the block has that.
pub(super) fn block_rows(
    positions: View<'_, u32>,
    first_row: u32,
    rows: usize,
) -> impl Iterator<Item = (usize, Option<usize>)> {
    let row = move |lookup| positions.get([lookup]).wrapping_sub(first_row) as usize;
    (0..positions.len()).map(move |lookup| (lookup, Some(row(lookup)).filter(|&row| row < rows)))
}

/// Copies between two vectors of one length.
pub(super) fn copy_row<T: Element>(from: View<T>, mut to: ViewMut<T>) {
    match (from.as_slice(), to.reborrow().into_slice()) {
        (Some(from), Some(to)) => to.copy_from_slice(from),
        _ => (0..from.len()).for_each(|column| *to.get_mut([column]) = from.get([column])),
    }
}

/// Sets `result[t][j]` to row `positions[t][j]` of table t, or to zeros if the block lacks that row.
#[derive(Fields)]
struct MultiSlice<T: Element> {
    /// `[tables, rows, columns]`
    block: Strided<Input<T>>,
    /// `[tables, lookups]`
    positions: Strided<Input<u32>>,
    /// `[tables, lookups, columns]`
    result: Strided<Output<T>>,
    /// The position of the block's first row.
    first_row: u32,
    /// The rows of a whole table.
    all_rows: u32,
}

impl<T: Element> MultiSlice<T> {
    fn sizes(&self) -> Result<BlockSizes> {
        block_sizes(self.block.shape(), self.positions.shape(), self.result.shape(), self.all_rows)
    }
}

impl<T: Element> Vertex for MultiSlice<T> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        format!("gather::MultiSlice<{}>", T::DTYPE.c_name())
    }

    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        let sizes = self.sizes()?;
        let mut results = self.result.view_mut();
        for table in 0..sizes.tables {
            let block = self.block.view().at(table);
            let mut result = results.at(table);
            for (lookup, row) in block_rows(self.positions.view().at(table), self.first_row, sizes.rows) {
                match row {
                    Some(row) => copy_row(block.at(row), result.at(lookup)),
                    None => result.at(lookup).fill(T::default()),
                }
            }
        }
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        self.sizes().map(|sizes| sizes.slice(target, T::DTYPE).cycles(target)).unwrap_or_default()
    }
}

/// Takes, of what `MultiSlice` found in each block of a table's rows, the result of the block that has the position.
#[derive(Fields)]
struct Choose<T: Element> {
    /// `[blocks, tables, lookups, columns]`
    candidates: Strided<Input<T>>,
    /// `[tables, lookups]`: the block that has each position.
    blocks: Strided<Input<u32>>,
    /// `[tables, lookups, columns]`
    result: Strided<Output<T>>,
}

impl<T: Element> Choose<T> {
    /// Every lookup finds its row, as if one block held the whole table.
    fn sizes(&self) -> Result<BlockSizes> {
        let candidate = self.candidates.shape().get(1..).unwrap_or_default();
        let sizes = block_sizes(candidate, self.blocks.shape(), self.result.shape(), 0)?;
        Ok(BlockSizes { all_rows: sizes.rows, ..sizes })
    }
}

impl<T: Element> Vertex for Choose<T> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        format!("gather::Choose<{}>", T::DTYPE.c_name())
    }

    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        let sizes = self.sizes()?;
        let mut result = self.result.view_mut();
        for table in 0..sizes.tables {
            for lookup in 0..sizes.lookups {
                let block = self.blocks.view().get([table, lookup]);
                copy_row(self.candidates.view().at(block as usize).at(table).at(lookup), result.at(table).at(lookup));
            }
        }
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        Cycles::new(self.sizes().map_or(0, |sizes| sizes.slice(target, T::DTYPE).mean(target)))
    }
}

/// Sets each row of a block to the sum of the `grad[t][j]` whose `positions[t][j]` is that row's. Sums in `float`, and
/// rounds once.
#[derive(Fields)]
struct MultiUpdateAdd<T: Float, O: Float> {
    /// `[tables, lookups, columns]`, each row contiguous.
    grad: Strided<Input<T>>,
    /// `[tables, lookups]`
    positions: Strided<Input<u32>>,
    /// `[tables, rows, columns]`, each row contiguous.
    block: Strided<Output<O>>,
    /// The position of the block's first row.
    first_row: u32,
    /// The rows of a whole table.
    all_rows: u32,
}

impl<T: Float, O: Float> MultiUpdateAdd<T, O> {
    fn sizes(&self) -> Result<BlockSizes> {
        block_sizes(self.block.shape(), self.positions.shape(), self.grad.shape(), self.all_rows)
    }
}

impl<T: Float, O: Float> Vertex for MultiUpdateAdd<T, O> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        format!("gather::MultiUpdateAdd<{},{}>", T::DTYPE.c_name(), O::DTYPE.c_name())
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let BlockSizes { tables, rows, columns, .. } = self.sizes()?;
        let sums = &mut worker.scratch::<f32>()[..rows * columns];
        let mut blocks = self.block.view_mut();
        for table in 0..tables {
            sums.fill(0.0);
            let grad = self.grad.view().at(table);
            for (lookup, row) in block_rows(self.positions.view().at(table), self.first_row, rows) {
                if let Some(row) = row {
                    add_row(&mut sums[row * columns..], grad.row(lookup));
                }
            }
            let mut block = blocks.at(table);
            (0..rows).for_each(|row| round_row(&sums[row * columns..], block.row(row)));
        }
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        let cycles = |sizes: BlockSizes| sizes.update(target, O::DTYPE).cycles(target);
        Cycles::new(cycles::zero(target, self.block.len() * size_of::<O>()))
            + self.sizes().map(cycles).unwrap_or_default()
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        self.sizes().map_or(0, |sizes| sizes.rows * sizes.columns * size_of::<f32>())
    }
}

/// Adds up the blocks that `MultiUpdateAdd` made of different lookups.
#[derive(Fields)]
struct SumPartials<T: Float> {
    /// `[partials, tables, rows, columns]`, each row contiguous.
    partials: Strided<Input<f32>>,
    /// `[tables, rows, columns]`, each row contiguous.
    block: Strided<Output<T>>,
}

impl<T: Float> Vertex for SumPartials<T> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        format!("gather::SumPartials<{}>", T::DTYPE.c_name())
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let partials = self.partials.view();
        let mut block = self.block.view_mut();
        let (depth, [tables, rows, columns]) = match *partials.shape() {
            [depth, tables, rows, columns] if block.shape() == [tables, rows, columns] => {
                (depth, [tables, rows, columns])
            }
            _ => bail!("cannot add up {:?} to {:?}", partials.shape(), block.shape()),
        };
        let sums = &mut worker.scratch::<f32>()[..columns];
        for table in 0..tables {
            for row in 0..rows {
                sums.fill(0.0);
                (0..depth).for_each(|partial| add_row(sums, partials.at(partial).at(table).row(row)));
                round_row(sums, block.at(table).row(row));
            }
        }
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        Cycles::new(costs::sum_partials(target, self.partials.len()))
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        self.block.shape().last().map_or(0, |columns| columns * size_of::<f32>())
    }
}

fn add_row<T: Float>(sums: &mut [f32], terms: &[T]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term.to_f32());
}

fn round_row<T: Float>(sums: &[f32], row: &mut [T]) {
    row.iter_mut().zip(sums).for_each(|(element, &sum)| *element = T::from_f32(sum));
}
