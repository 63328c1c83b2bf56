//! The usual ways to store a sparse matrix, and their conversions to and from a [`Pattern`] with values in its order.
//!
//! In all three, `shape` counts elements, indices count blocks of side `block` (1 for single elements), and each
//! block's values are row-major. Entries may come in any order, but no position twice.
//!
//! ```
//! use tilerun_popsparse::formats::{Coo, Csr, Format};
//!
//! let coo = Coo { shape: [2, 3], block: 1, rows: vec![1, 0], columns: vec![0, 2], values: vec![5.0, 7.0] };
//! let (pattern, values) = coo.to_pattern()?;
//! let csr = Csr::from_pattern(pattern.view(), &values)?;
//! assert_eq!((csr.offsets, csr.columns, csr.values), (vec![0, 1, 2], vec![2, 0], vec![7.0, 5.0]));
//! # Ok::<(), tilerun_sdk::Error>(())
//! ```

use tilerun_sdk::{Pattern, PatternRef, Result, bail, ensure};

/// A way to store a sparse matrix of `T`s.
pub trait Format<T>: Sized {
    /// Checks the matrix, and returns its pattern and its values in that pattern's order.
    fn to_pattern(&self) -> Result<(Pattern, Vec<T>)>;

    /// The matrix with this pattern and these values, its entries sorted.
    fn from_pattern(pattern: PatternRef, values: &[T]) -> Result<Self>;
}

/// Compressed sparse rows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Csr<T> {
    /// Rows and columns, in elements.
    pub shape: [usize; 2],
    /// The side of a block.
    pub block: usize,
    /// Where each block row starts in `columns`, and where the last ends.
    pub offsets: Vec<u32>,
    /// The block column of each block.
    pub columns: Vec<u32>,
    /// The blocks' values, one block after another.
    pub values: Vec<T>,
}

/// Compressed sparse columns.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Csc<T> {
    /// Rows and columns, in elements.
    pub shape: [usize; 2],
    /// The side of a block.
    pub block: usize,
    /// Where each block column starts in `rows`, and where the last ends.
    pub offsets: Vec<u32>,
    /// The block row of each block.
    pub rows: Vec<u32>,
    /// The blocks' values, one block after another.
    pub values: Vec<T>,
}

/// A list of coordinates.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Coo<T> {
    /// Rows and columns, in elements.
    pub shape: [usize; 2],
    /// The side of a block.
    pub block: usize,
    /// The block row of each block.
    pub rows: Vec<u32>,
    /// The block column of each block.
    pub columns: Vec<u32>,
    /// The blocks' values, one block after another.
    pub values: Vec<T>,
}

impl<T: Copy> Format<T> for Csr<T> {
    fn to_pattern(&self) -> Result<(Pattern, Vec<T>)> {
        Pattern::check_block(self.shape, self.block)?;
        let rows = expand("row", &self.offsets, self.shape[0] / self.block, self.columns.len())?;
        sorted(self.shape, self.block, &rows, &self.columns, &self.values)
    }

    fn from_pattern(pattern: PatternRef, values: &[T]) -> Result<Self> {
        check_values(pattern.block_count(), pattern.block(), values.len())?;
        let offsets = pattern.offsets().to_vec();
        let columns = pattern.columns().to_vec();
        Ok(Self { shape: pattern.shape(), block: pattern.block(), offsets, columns, values: values.to_vec() })
    }
}

impl<T: Copy> Format<T> for Csc<T> {
    fn to_pattern(&self) -> Result<(Pattern, Vec<T>)> {
        Pattern::check_block(self.shape, self.block)?;
        let columns = expand("column", &self.offsets, self.shape[1] / self.block, self.rows.len())?;
        sorted(self.shape, self.block, &self.rows, &columns, &self.values)
    }

    fn from_pattern(pattern: PatternRef, values: &[T]) -> Result<Self> {
        let shape = pattern.shape();
        let block = pattern.block();
        check_values(pattern.block_count(), block, values.len())?;
        let (transposed, sources) = pattern.transposed();
        let offsets = transposed.view().offsets().to_vec();
        let rows = transposed.view().columns().to_vec();
        Ok(Self { shape, block, offsets, rows, values: pick_blocks(values, block, &sources) })
    }
}

impl<T: Copy> Format<T> for Coo<T> {
    fn to_pattern(&self) -> Result<(Pattern, Vec<T>)> {
        Pattern::check_block(self.shape, self.block)?;
        let rows = self.rows.len();
        let columns = self.columns.len();
        ensure!(rows == columns, "there are {rows} row indices but {columns} column indices");
        sorted(self.shape, self.block, &self.rows, &self.columns, &self.values)
    }

    fn from_pattern(pattern: PatternRef, values: &[T]) -> Result<Self> {
        let Csr { shape, block, columns, values, .. } = Csr::from_pattern(pattern, values)?;
        Ok(Self { shape, block, rows: pattern.positions().map(|(row, _)| row as u32).collect(), columns, values })
    }
}

/// The blocks numbered by `sources`, in that order.
pub(crate) fn pick_blocks<T: Copy>(values: &[T], block: usize, sources: &[u32]) -> Vec<T> {
    let area = block * block;
    let mut picked = Vec::with_capacity(sources.len() * area);
    sources.iter().for_each(|&source| picked.extend_from_slice(&values[source as usize * area..][..area]));
    picked
}

/// Checks that `values` values fill `blocks` blocks.
pub(crate) fn check_values(blocks: usize, block: usize, values: usize) -> Result<()> {
    let needed = blocks * block * block;
    ensure!(values == needed, "{blocks} blocks of {block}x{block} need {needed} values, not {values}");
    Ok(())
}

/// The row or column of each entry, from where each of the `lines` rows or columns starts.
fn expand(axis: &str, offsets: &[u32], lines: usize, entries: usize) -> Result<Vec<u32>> {
    ensure!(offsets.len() == lines + 1, "{lines} block {axis}s need {} offsets, not {}", lines + 1, offsets.len());
    ensure!(
        offsets[0] == 0 && offsets.is_sorted() && offsets[lines] as usize == entries,
        "{axis} offsets must rise from 0 to the number of entries, {entries}"
    );
    let runs = (0..).zip(offsets.windows(2));
    Ok(runs.flat_map(|(line, ends)| std::iter::repeat_n(line, (ends[1] - ends[0]) as usize)).collect())
}

fn sorted<T: Copy>(
    shape: [usize; 2],
    block: usize,
    rows: &[u32],
    columns: &[u32],
    values: &[T],
) -> Result<(Pattern, Vec<T>)> {
    check_values(rows.len(), block, values.len())?;
    let (pattern, sources) = sort_positions(shape, block, rows, columns)?;
    Ok((pattern, pick_blocks(values, block, &sources)))
}

/// The pattern of these positions, and for each of its blocks the entry that it came from.
fn sort_positions(shape: [usize; 2], block: usize, rows: &[u32], columns: &[u32]) -> Result<(Pattern, Vec<u32>)> {
    let Ok(count) = u32::try_from(rows.len()) else { bail!("{} entries are too many", rows.len()) };
    let [height, width] = shape.map(|size| size / block);
    let mut offsets = vec![0; height + 1];
    for (entry, (&row, &column)) in rows.iter().zip(columns).enumerate() {
        ensure!(
            (row as usize) < height && (column as usize) < width,
            "entry {entry} is at ({row}, {column}), outside the {height}x{width} blocks of the matrix"
        );
        offsets[row as usize + 1] += 1;
    }
    (0..height).for_each(|row| offsets[row + 1] += offsets[row]);
    let position = |&entry: &u32| (rows[entry as usize], columns[entry as usize]);
    let mut sources: Vec<u32> = (0..count).collect();
    sources.sort_by_key(position);
    if let Some([first, second]) = sources.array_windows().find(|[a, b]| position(a) == position(b)) {
        bail!("entries {first} and {second} are both at {:?}", position(first));
    }
    let columns = sources.iter().map(|&entry| columns[entry as usize]).collect();
    Ok((Pattern::new(shape, block, offsets, columns)?, sources))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Three blocks, listed in neither row nor column order.
    fn unsorted() -> Coo<u8> {
        let values = (0..12).collect();
        Coo { shape: [4, 6], block: 2, rows: vec![1, 1, 0], columns: vec![2, 0, 2], values }
    }

    #[test]
    fn every_format_holds_the_same_matrix() {
        let canonical @ (pattern, values) = &unsorted().to_pattern().unwrap();
        let csr = Csr::from_pattern(pattern.view(), values).unwrap();
        assert_eq!((&csr.offsets[..], &csr.columns[..]), (&[0, 1, 3][..], &[2, 0, 2][..]));
        assert_eq!(csr.values, [8, 9, 10, 11, 4, 5, 6, 7, 0, 1, 2, 3]);
        let csc = Csc::from_pattern(pattern.view(), values).unwrap();
        assert_eq!((&csc.offsets[..], &csc.rows[..]), (&[0, 1, 1, 3][..], &[1, 0, 1][..]));
        assert_eq!(csc.values, [4, 5, 6, 7, 8, 9, 10, 11, 0, 1, 2, 3]);
        let coo = Coo::from_pattern(pattern.view(), values).unwrap();
        assert_eq!(coo.rows, [0, 1, 1]);
        for back in [csr.to_pattern(), csc.to_pattern(), coo.to_pattern()] {
            assert_eq!(&back.unwrap(), canonical);
        }
    }

    #[test]
    fn broken_matrices_are_refused_with_the_cause() {
        let message = |coo: Coo<u8>| coo.to_pattern().unwrap_err().to_string();
        assert!(message(Coo { block: 4, ..unsorted() }).contains("block = 4 does not divide"));
        assert!(message(Coo { rows: vec![1], ..unsorted() }).contains("1 row indices but 3"));
        assert!(message(Coo { rows: vec![1, 2, 0], ..unsorted() }).contains("entry 1 is at (2, 0), outside the 2x3"));
        assert_eq!(message(Coo { rows: vec![1; 3], ..unsorted() }), "entries 0 and 2 are both at (1, 2)");
        assert!(message(Coo { values: vec![0], ..unsorted() }).contains("need 12 values, not 1"));
        let csc = |offsets: &[u32]| {
            let csc = Csc { shape: [1, 2], block: 1, offsets: offsets.to_vec(), rows: vec![0], values: vec![1] };
            csc.to_pattern().unwrap_err().to_string()
        };
        assert_eq!(csc(&[0, 1]), "2 block columns need 3 offsets, not 2");
        assert!(csc(&[0, 2, 1]).contains("column offsets must rise"));
    }
}
