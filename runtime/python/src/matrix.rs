//! The products of `SparseMatrix`, straight from and into NumPy's memory.

use crate::{
    array::PyArray,
    buffer::{Buffer, Order},
    engine::{PyEngine, PyTarget},
    error::OrRaise,
    results,
    work::on_this_thread,
};
use pyo3::prelude::*;
use std::sync::{Arc, OnceLock};
use tilerun::{Array, DType, DefaultFloatMode, Element, Engine, Error, Result, Target, f16};
use tilerun_stock::SparseMatrix;

#[pyclass(name = "Matrix", module = "tilerun._native", frozen)]
pub struct PyMatrix {
    forms: Arc<Forms>,
    is_transposed: bool,
}

/// A matrix in each type that it computes in.
struct Forms {
    engine: Engine,
    target: Target,
    source: Array,
    /// Each form and its transpose. Only a thread that has the GIL sets one, so a `fork` never finds one half set.
    by_dtype: Vec<(DType, OnceLock<[SparseMatrix; 2]>)>,
}

impl Forms {
    /// The matrix as `dtype` and its transpose, if it computes in that. They are made when they are first needed.
    fn get(&self, py: Python<'_>, dtype: DType) -> PyResult<Option<&[SparseMatrix; 2]>> {
        let Some((_, form)) = self.by_dtype.iter().find(|(known, _)| *known == dtype) else { return Ok(None) };
        if form.get().is_none() {
            let matrix = on_this_thread(py, || {
                let _mode = DefaultFloatMode::enter();
                let array =
                    tilerun_formats::convert(&self.source, dtype, false).map_err(|error| error.at("the matrix"))?;
                SparseMatrix::new(&self.engine, array, self.target.clone())
            })?;
            form.get_or_init(|| [matrix.clone(), matrix.transposed()]);
        }
        Ok(form.get())
    }
}

#[pymethods]
impl PyMatrix {
    /// If it `follows_x`, it computes in float or in double, whichever `x` is. Otherwise it computes in the array's type.
    #[new]
    fn new(py: Python<'_>, engine: &PyEngine, array: PyArray, target: &PyTarget, follows_x: bool) -> PyResult<Self> {
        let own = array.0.outline().dtype();
        let dtypes = if follows_x { &[DType::Float, DType::Double][..] } else { &[own] };
        let by_dtype = dtypes.iter().map(|&dtype| (dtype, OnceLock::new())).collect();
        let forms = Forms { engine: engine.0.clone(), target: target.0.clone(), source: array.0, by_dtype };
        // One form refuses whatever the other would.
        forms.get(py, if dtypes.contains(&own) { own } else { DType::Double })?;
        Ok(Self { forms: Arc::new(forms), is_transposed: false })
    }

    fn transposed(&self) -> Self {
        Self { forms: self.forms.clone(), is_transposed: !self.is_transposed }
    }

    /// The array in a type that the matrix computes in, never transposed.
    fn array(&self, py: Python<'_>, dtype: &str) -> PyResult<PyArray> {
        let form = self.forms.get(py, dtype.parse().or_raise()?)?;
        let [matrix, _] = form.ok_or_else(|| Error::new(format_args!("the matrix is not {dtype}"))).or_raise()?;
        Ok(PyArray(matrix.array().clone()))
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
        let py = x.py();
        let Some(x) = Buffer::of(x) else { return Ok(None) };
        let dtype = x.dtype;
        let Some(forms) = self.forms.get(py, dtype)? else { return Ok(None) };
        let matrix = &forms[usize::from(self.is_transposed)];
        let [rows, columns] = matrix.shape();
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
            Order::RowMajor => (matrix, x_is_left),
            Order::ColumnMajor => (&forms[usize::from(!self.is_transposed)], !x_is_left),
        };
        let product = match dtype {
            DType::Half => product::<f16>,
            DType::Double => product::<f64>,
            _ => product::<f32>,
        };
        let x_bytes = x.bytes();
        // SAFETY: `y` is new, or was found above to be writable and apart from `x`.
        let y_bytes = unsafe { y.bytes_mut() };
        on_this_thread(py, || product(matrix, x_is_left, x_bytes, vector_count, y_bytes))?;
        Ok(Some(y.into_any()))
    }
}

fn product<T: Element>(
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
