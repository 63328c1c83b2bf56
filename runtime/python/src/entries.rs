//! CSR arrays from a matrix's entries, in any order and with repeats.
//!
//! Repeats are summed as `f64` in the order given, or as exact integers. The sum is rounded once, as it is for a file.

use crate::work::on_this_thread;
use numpy::{Element, IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;
use tilerun::{Error, Result, checkpoint};
use tilerun_memory::check_memory;
use tilerun_model::{ensure, limits};

/// Entries or rows between two checkpoints.
const BATCH: usize = 1 << 12;

type Vector<'py, T> = Bound<'py, PyArray1<T>>;

#[derive(FromPyObject)]
pub enum Addends<'py> {
    Real(PyReadonlyArray1<'py, f64>),
    Whole(PyReadonlyArray1<'py, i64>),
}

trait Addend: Element + Copy + Default + Send + Sync {
    fn total(addends: impl Iterator<Item = Self>) -> Result<Self>;
}

impl Addend for f64 {
    fn total(addends: impl Iterator<Item = Self>) -> Result<Self> {
        Ok(addends.sum())
    }
}

impl Addend for i64 {
    fn total(addends: impl Iterator<Item = Self>) -> Result<Self> {
        let sum: i128 = addends.map(i128::from).sum();
        sum.try_into()
            .map_err(|_| Error::new(format_args!("repeated entries add up to {sum}, which does not fit int64")))
    }
}

/// The row offsets, the columns and the sums.
type Sums<'py> = (Vector<'py, u32>, Vector<'py, u32>, Bound<'py, PyAny>);

#[pyfunction]
pub fn sum_entries<'py>(
    py: Python<'py>,
    shape: [usize; 2],
    rows: PyReadonlyArray1<'py, u32>,
    columns: PyReadonlyArray1<'py, u32>,
    values: Addends<'py>,
) -> PyResult<Sums<'py>> {
    match values {
        Addends::Real(values) => sum(py, shape, rows.as_slice()?, columns.as_slice()?, values.as_slice()?),
        Addends::Whole(values) => sum(py, shape, rows.as_slice()?, columns.as_slice()?, values.as_slice()?),
    }
}

fn sum<'py, T: Addend>(
    py: Python<'py>,
    shape: [usize; 2],
    rows: &[u32],
    columns: &[u32],
    values: &[T],
) -> PyResult<Sums<'py>> {
    let csr = on_this_thread(py, || group_by_row(shape, rows, columns, values)?.sum_repeats())?;
    Ok((csr.offsets.into_pyarray(py), csr.columns.into_pyarray(py), csr.values.into_pyarray(py).into_any()))
}

struct Csr<T> {
    offsets: Vec<u32>,
    columns: Vec<u32>,
    values: Vec<T>,
}

/// Each row's columns and values, in the order given.
struct Grouped<T> {
    /// Where each row's entries end.
    ends: Vec<u32>,
    entries: Vec<(u32, T)>,
}

fn group_by_row<T: Addend>(shape: [usize; 2], rows: &[u32], columns: &[u32], values: &[T]) -> Result<Grouped<T>> {
    let count = values.len();
    limits::check_dimensions(&shape)?;
    ensure!(count <= limits::BLOCKS, "{count} entries are more than the limit of {}", limits::BLOCKS);
    ensure!(
        rows.len() == count && columns.len() == count,
        "there are {count} values, but {} rows and {} columns for them",
        rows.len(),
        columns.len()
    );
    // Each entry and each row is held twice: in `Grouped` and in `Csr`.
    let entry_bytes = size_of::<(u32, T)>() + size_of::<u32>() + size_of::<T>();
    let row_bytes = 2 * size_of::<u32>();
    check_memory((count * entry_bytes + shape[0] * row_bytes) as u64, "sorting the matrix")?;

    // For each row: first its length, then where its next entry goes, and so at last its end.
    let mut places = vec![0u32; shape[0]];
    for batch in rows.chunks(BATCH) {
        checkpoint()?;
        for &row in batch {
            ensure!((row as usize) < shape[0], "row {row} is outside the {} rows, which count from 0", shape[0]);
            places[row as usize] += 1;
        }
    }
    let mut start = 0;
    for place in &mut places {
        start += std::mem::replace(place, start);
    }
    let mut entries = vec![(0, T::default()); count];
    for (number, &row) in rows.iter().enumerate() {
        if number.is_multiple_of(BATCH) {
            checkpoint()?;
        }
        let place = &mut places[row as usize];
        entries[*place as usize] = (columns[number], values[number]);
        *place += 1;
    }
    Ok(Grouped { ends: places, entries })
}

impl<T: Addend> Grouped<T> {
    fn sum_repeats(mut self) -> Result<Csr<T>> {
        let count = self.entries.len();
        let mut csr = Csr { offsets: vec![0], columns: Vec::with_capacity(count), values: Vec::with_capacity(count) };
        let mut start = 0;
        let mut next_checkpoint = 0;
        for end in self.ends.iter().map(|&end| end as usize) {
            if end >= next_checkpoint {
                checkpoint()?;
                next_checkpoint = end + BATCH;
            }
            let row = &mut self.entries[start..end];
            row.sort_by_key(|&(column, _)| column);
            for repeats in row.chunk_by(|a, b| a.0 == b.0) {
                csr.columns.push(repeats[0].0);
                csr.values.push(T::total(repeats.iter().map(|&(_, value)| value))?);
            }
            csr.offsets.push(csr.columns.len() as u32);
            start = end;
        }
        Ok(csr)
    }
}
