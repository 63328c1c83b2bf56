//! A dense tensor or a sparse matrix in the runtime's memory.

use crate::{
    buffer::{Buffer, Order},
    error::OrRaise,
    work::on_own_thread,
};
use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use std::path::{Path, PathBuf};
use tilerun::{Array, DType, Error, Pattern, Result, Values};
use tilerun_formats::TensorSource;
use tilerun_memory::check_memory;
use tilerun_model::bail;

/// A sparse matrix's block side, row offsets and columns.
type PatternParts<'py> = (usize, Bound<'py, PyAny>, Bound<'py, PyAny>);

#[pyclass(name = "Array", module = "tilerun._native", frozen, from_py_object)]
#[derive(Clone)]
pub struct PyArray(pub Array);

#[pymethods]
impl PyArray {
    /// A copy of a row-major NumPy array.
    #[staticmethod]
    fn dense(values: &Bound<'_, PyAny>) -> PyResult<Self> {
        copy_values(values).and_then(|(shape, values)| Array::dense(&shape, values)).map(Self).or_raise()
    }

    /// A copy of block CSR arrays, whose columns must ascend in each row.
    #[staticmethod]
    fn sparse(
        shape: [usize; 2],
        block: usize,
        offsets: PyReadonlyArray1<'_, u32>,
        columns: PyReadonlyArray1<'_, u32>,
        values: &Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        check_memory(4 * (offsets.len()? + columns.len()?) as u64, "the pattern").or_raise()?;
        let pattern = Pattern::new(shape, block, offsets.as_slice()?.to_vec(), columns.as_slice()?.to_vec());
        pattern.and_then(|pattern| Array::sparse(pattern, copy_values(values)?.1)).map(Self).or_raise()
    }

    /// The matrix in a file, without its zeros if the file is dense. With no `dtype`, no value is rounded.
    #[staticmethod]
    fn read_sparse(
        py: Python<'_>,
        path: PathBuf,
        key: Option<String>,
        dtype: Option<&str>,
        block: usize,
    ) -> PyResult<Self> {
        let mut source = TensorSource::default();
        source.file = Some(path);
        source.key = key;
        source.dtype = dtype.map(str::parse).transpose().or_raise()?;
        source.block = Some(block);
        source.sparse = Some(true);
        on_own_thread(
            py,
            move || if source.dtype.is_some() { source.load(Path::new("")) } else { load_exactly(source) },
        )
        .map(Self)
    }

    /// The blocks that hold any entry, of a dense matrix or of a sparse one without blocks.
    fn to_sparse(&self, py: Python<'_>, block: usize) -> PyResult<Self> {
        let array = self.0.clone();
        on_own_thread(py, move || tilerun_formats::to_sparse(&array, block)).map(Self)
    }

    fn to_dense(&self, py: Python<'_>) -> PyResult<Self> {
        let array = self.0.clone();
        on_own_thread(py, move || tilerun_formats::to_dense(&array)).map(Self)
    }

    #[getter]
    fn shape(&self) -> Vec<usize> {
        self.0.outline().shape().to_vec()
    }

    #[getter]
    fn dtype(&self) -> &'static str {
        self.0.outline().dtype().name()
    }

    /// The side of a sparse matrix's blocks, or `None` for a dense tensor.
    #[getter]
    fn block(&self) -> Option<usize> {
        self.0.outline().pattern().map(|pattern| pattern.view().block())
    }

    #[getter]
    fn value_count(&self) -> usize {
        self.0.outline().value_count()
    }

    /// A copy of the stored values: in the tensor's shape if it is dense, and otherwise a vector.
    fn values<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let outline = self.0.outline();
        let flat = [self.value_count()];
        let shape = if outline.pattern().is_some() { &flat } else { outline.shape() };
        Buffer::copy_of(py, outline.dtype(), shape, self.0.values().bytes())
    }

    /// A copy of a sparse matrix's pattern.
    fn pattern<'py>(&self, py: Python<'py>) -> PyResult<PatternParts<'py>> {
        let pattern = self.0.outline().pattern().ok_or_else(|| Error::new("the tensor is dense")).or_raise()?.view();
        let copy = |indices: &[u32]| Buffer::copy_of(py, DType::Uint, &[indices.len()], bytemuck::cast_slice(indices));
        Ok((pattern.block(), copy(pattern.offsets())?, copy(pattern.columns())?))
    }
}

/// Float if that holds the file's type or its integers, and otherwise double or int64.
fn load_exactly(mut source: TensorSource) -> Result<Array> {
    let folder = Path::new("");
    source.dtype = Some(match source.exact_dtype(folder)? {
        None | Some(DType::Double) => DType::Double,
        Some(DType::Float | DType::Half) => DType::Float,
        Some(_) => DType::Int64,
    });
    let array = source.load(folder)?;
    if source.dtype != Some(DType::Int64) {
        return Ok(array);
    }
    Ok(tilerun_formats::convert(&array, DType::Float, false).unwrap_or(array))
}

fn copy_values(values: &Bound<'_, PyAny>) -> Result<(Vec<usize>, Values)> {
    let Some(buffer) = Buffer::of(values).filter(|buffer| buffer.is_in(Order::RowMajor)) else {
        bail!("expected a row-major NumPy array of one of tilerun's types");
    };
    check_memory(buffer.bytes().len() as u64, "the tensor")?;
    Ok((buffer.shape().to_vec(), Values::from_bytes(buffer.dtype, buffer.bytes())))
}
