//! The same matrix in another arrangement: dense, in blocks, or row-major.

use crate::{
    element::{Buffer, Elements},
    memory,
    message::dimensions,
};
use tilerun_model::{Array, Context, Outline, Pattern, PatternRef, Result, Values, limits};

/// A dense copy of a sparse matrix. A dense tensor is returned as it is.
pub fn to_dense(array: &Array) -> Result<Array> {
    let Some(pattern) = array.outline().pattern() else { return Ok(array.clone()) };
    let [rows, cols] = pattern.view().shape();
    let elements = Elements::of(array.values());
    check_densifiable(array.outline())?;
    let mut dense = Buffer::zeroed(elements.dtype, rows * cols)?;
    entries(pattern.view()).for_each(|(row, column, at)| dense.set(row * cols + column, elements.bits(at)));
    Array::dense(&[rows, cols], dense)
}

pub(crate) fn check_densifiable(outline: &Outline) -> Result<()> {
    if outline.pattern().is_none() {
        return Ok(());
    }
    let bytes = limits::element_count(outline.shape()).map(|count| (count * outline.dtype().size()) as u64);
    let fits = bytes.and_then(|bytes| memory::check_memory(bytes, "it"));
    fits.context(|| format!("the sparse {} matrix is too large to make dense", dimensions(outline.shape())))
}

/// The column of every stored element in one row of elements, ascending, and its place among the values.
pub(crate) fn row_entries(pattern: PatternRef<'_>, row: usize) -> impl Iterator<Item = (usize, usize)> {
    let block = pattern.block();
    let block_row = row / block;
    let inner = row % block;
    pattern.row_range(block_row).flat_map(move |number| {
        let column = pattern.columns()[number] as usize * block;
        let at = (number * block + inner) * block;
        (0..block).map(move |step| (column + step, at + step))
    })
}

/// Where each row of elements starts in the order of [`row_entries`], and where the last ends.
pub(crate) fn row_offsets(pattern: PatternRef<'_>) -> impl Iterator<Item = usize> {
    let block = pattern.block();
    let starts = (0..pattern.shape()[0]).map(move |row| {
        let blocks = pattern.row_range(row / block);
        (blocks.start * block + blocks.len() * (row % block)) * block
    });
    starts.chain([pattern.value_count()])
}

/// The row, column and place among the values of every stored element, row by row.
pub(crate) fn entries(pattern: PatternRef<'_>) -> impl Iterator<Item = (usize, usize, usize)> {
    (0..pattern.shape()[0]).flat_map(move |row| row_entries(pattern, row).map(move |(column, at)| (row, column, at)))
}

/// Turns counts into running totals.
pub(crate) fn accumulate(counts: &mut [u32]) {
    let mut total = 0;
    for count in counts {
        total += *count;
        *count = total;
    }
}

/// Regroups an element-wise sparse matrix into blocks. A block with any entry is kept whole.
pub fn to_blocks(pattern: PatternRef<'_>, values: &Values, block: usize) -> Result<Array> {
    Pattern::check_block(pattern.shape(), block)?;
    let rows = pattern.shape()[0];
    let mut offsets = memory::zeroed(rows / block + 1)?;
    let mut columns = Vec::new();
    let mut found = Vec::new();
    for (block_row, end) in offsets[1..].iter_mut().enumerate() {
        found.clear();
        for row in block_row * block..(block_row + 1) * block {
            memory::reserve(&mut found, pattern.row(row).len(), 0)?;
            let runs = pattern.row(row).chunk_by(|a, b| a / block as u32 == b / block as u32);
            found.extend(runs.map(|run| run[0] / block as u32));
        }
        found.sort_unstable();
        found.dedup();
        memory::reserve(&mut columns, found.len(), pattern.block_count())?;
        columns.extend_from_slice(&found);
        *end = columns.len() as u32;
    }
    columns.shrink_to_fit();
    let blocked = Pattern::new(pattern.shape(), block, offsets, columns)?;
    let view = blocked.view();
    let elements = Elements::of(values);
    let mut buffer = Buffer::zeroed(elements.dtype, view.value_count())?;
    for row in 0..rows {
        let mut number = view.row_range(row / block).start;
        for (column, at) in row_entries(pattern, row) {
            while (view.columns()[number] as usize + 1) * block <= column {
                number += 1;
            }
            let inner_column = column - view.columns()[number] as usize * block;
            buffer.set((number * block + row % block) * block + inner_column, elements.bits(at));
        }
    }
    Array::sparse(blocked, buffer)
}

/// The place in row-major order of the element that has this place in column-major order.
pub(crate) fn row_major_place(shape: &[usize], mut column_major: usize) -> usize {
    let mut row_major = 0;
    for size in shape {
        row_major = row_major * size + column_major % size;
        column_major /= size;
    }
    row_major
}

/// Row-major elements from those whose first index varies fastest.
pub(crate) fn from_column_major(shape: &[usize], values: Values) -> Result<Values> {
    /// Squares of this side are read and written within the first-level cache.
    const TILE: usize = 16;

    let (&[first, ref middle @ .., last], false) = (shape, values.is_empty()) else {
        return Ok(values);
    };
    let elements = Elements::of(&values);
    let planes = middle.iter().product::<usize>();
    let mut buffer = Buffer::zeroed(elements.dtype, values.len())?;
    for from in 0..planes {
        let to = row_major_place(middle, from);
        for top in (0..first).step_by(TILE) {
            for left in (0..last).step_by(TILE) {
                for i in top..first.min(top + TILE) {
                    for j in left..last.min(left + TILE) {
                        buffer.set((i * planes + to) * last + j, elements.bits((j * planes + from) * first + i));
                    }
                }
            }
        }
    }
    Ok(buffer.into())
}
