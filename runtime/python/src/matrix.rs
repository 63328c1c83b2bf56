//! The products of `SparseMatrix`, straight from and into NumPy's memory.

use crate::{
    array::PyArray,
    buffer::{Buffer, Order},
    engine::{PyEngine, PyTarget},
    results,
    work::on_this_thread,
};
use pyo3::prelude::*;
use tilerun::{DType, Result, f16};
use tilerun_model::Float;
use tilerun_stock::SparseMatrix;

#[pyclass(name = "Matrix", module = "tilerun._native", frozen)]
pub struct PyMatrix {
    matrix: SparseMatrix,
    transposed: SparseMatrix,
}

#[pymethods]
impl PyMatrix {
    #[new]
    fn new(py: Python<'_>, engine: &PyEngine, array: PyArray, target: &PyTarget) -> PyResult<Self> {
        let matrix = on_this_thread(py, || SparseMatrix::new(&engine.0, array.0, target.0.clone()))?;
        Ok(Self { transposed: matrix.transposed(), matrix })
    }

    fn transposed(&self) -> Self {
        Self { matrix: self.transposed.clone(), transposed: self.matrix.clone() }
    }

    /// `A @ x`, or `x @ A` if `x_is_left`.
    ///
    /// Gives `None`, and does nothing, unless `x` and `out` can be used just as they are. The caller then converts them
    /// or says what is wrong, so that the usual call pays for no more than these tests.
    fn multiply<'py>(
        &self,
        x: &Bound<'py, PyAny>,
        x_is_left: bool,
        out: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let (py, dtype, [rows, columns]) = (x.py(), self.matrix.dtype(), self.matrix.shape());
        let Some(x) = Buffer::of(x).filter(|x| x.dtype == dtype) else { return Ok(None) };
        let (summed, kept) = if x_is_left { (rows, columns) } else { (columns, rows) };
        let (vector_count, y_shape): (usize, &[usize]) = match *x.shape() {
            [length] if length == summed => (1, &[kept]),
            [count, length] if x_is_left && length == summed => (count, &[count, kept]),
            [length, count] if !x_is_left && length == summed => (count, &[kept, count]),
            _ => return Ok(None),
        };
        let order = if x.is_in(Order::RowMajor) { Order::RowMajor } else { Order::ColumnMajor };
        let suits = |y: &Buffer<'py>| {
            y.dtype == dtype && y.shape() == y_shape && y.is_in(order) && y.is_writable() && !y.overlaps(&x)
        };
        let mut y = match out.map(|out| Buffer::of(out).filter(suits)) {
            None => results::empty(py, dtype, y_shape, order)?,
            Some(Some(y)) => y,
            Some(None) => return Ok(None),
        };

        // A column-major matrix is its transpose in row-major order, and (A x)ᵀ is xᵀ Aᵀ.
        let (matrix, x_is_left) = match order {
            Order::RowMajor => (&self.matrix, x_is_left),
            Order::ColumnMajor => (&self.transposed, !x_is_left),
        };
        let product = if dtype == DType::Half { product::<f16> } else { product::<f32> };
        // SAFETY: `y` is new, or was found above to be writable and apart from `x`.
        let (x_bytes, y_bytes) = (x.bytes(), unsafe { y.bytes_mut() });
        on_this_thread(py, || product(matrix, x_is_left, x_bytes, vector_count, y_bytes))?;
        Ok(Some(y.into_any()))
    }
}

fn product<T: Float>(
    matrix: &SparseMatrix,
    x_is_left: bool,
    x: &[u8],
    vector_count: usize,
    y: &mut [u8],
) -> Result<()> {
    // The bytes of an empty array need not be aligned.
    let x: &[T] = if x.is_empty() { &[] } else { bytemuck::cast_slice(x) };
    let y: &mut [T] = if y.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(y) };
    if x_is_left { matrix.multiply_left(x, vector_count, y) } else { matrix.multiply(x, vector_count, y) }
}
