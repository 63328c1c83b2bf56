//! A sparse matrix that is prepared once, and then multiplies any width.

use crate::{
    arguments::{checked, free, make_handle, put, required, slice},
    array::{TilerunArray, with_element},
    buffer::{Buffer, Extent, Lent, TilerunShapedInput, TilerunShapedOutput, check_apart},
    config::{TilerunConfig, target_of},
    plugins::TilerunPlugins,
    status::{Result, TilerunStatus, guard, refused},
};
use std::slice::from_ref;
use tilerun::f16;
use tilerun_stock::SparseMatrix;

/// A sparse matrix of floats, halves or doubles that is packed once, and multiplies any width on either side.
pub struct TilerunSparseMatrix(SparseMatrix);

/// Prepares a sparse array. Only the target and the threads of `config` count; NULL means this machine and all its cores.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_sparse_matrix_new(
    array: Option<&TilerunArray>,
    config: Option<&TilerunConfig>,
    plugins: Option<&TilerunPlugins>,
    out: *mut *mut TilerunSparseMatrix,
) -> TilerunStatus {
    let prepare = || {
        let array = required("array", array)?.array();
        let TilerunPlugins(engine) = required("plugins", plugins)?;
        Ok(TilerunSparseMatrix(SparseMatrix::new(engine, array.clone(), target_of(config)?)?))
    };
    // SAFETY: the header's rules.
    unsafe { make_handle(out, prepare) }
}

/// The transpose of a matrix. It shares everything with the matrix, and is freed on its own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_sparse_matrix_transposed(
    matrix: Option<&TilerunSparseMatrix>,
    out: *mut *mut TilerunSparseMatrix,
) -> TilerunStatus {
    // SAFETY: the header's rules.
    unsafe { make_handle(out, || Ok(TilerunSparseMatrix(required("matrix", matrix)?.0.transposed()))) }
}

/// How many rows and columns a matrix has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_sparse_matrix_shape(
    matrix: Option<&TilerunSparseMatrix>,
    rows: *mut usize,
    columns: *mut usize,
) -> TilerunStatus {
    guard(|| {
        let shape = required("matrix", matrix)?.0.shape();
        // SAFETY: the header's rules.
        unsafe { put("rows", rows, shape[0]).and_then(|()| put("columns", columns, shape[1])) }
    })
}

/// Sets `y` to the matrix times `x`. Both are matrices, or both are vectors, of the matrix's type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_sparse_matrix_multiply(
    matrix: Option<&TilerunSparseMatrix>,
    x: Option<&TilerunShapedInput>,
    y: Option<&TilerunShapedOutput>,
) -> TilerunStatus {
    // SAFETY: the header's rules.
    guard(|| unsafe { multiply(&required("matrix", matrix)?.0, Side::Right, required("x", x)?, required("y", y)?) })
}

/// Like `tilerun_sparse_matrix_multiply`, with `x` on the left: sets `y` to `x` times the matrix.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_sparse_matrix_multiply_left(
    matrix: Option<&TilerunSparseMatrix>,
    x: Option<&TilerunShapedInput>,
    y: Option<&TilerunShapedOutput>,
) -> TilerunStatus {
    // SAFETY: the header's rules.
    guard(|| unsafe { multiply(&required("matrix", matrix)?.0, Side::Left, required("x", x)?, required("y", y)?) })
}

/// Frees a sparse matrix.
#[unsafe(no_mangle)]
pub extern "C" fn tilerun_sparse_matrix_free(matrix: Option<Box<TilerunSparseMatrix>>) {
    free(matrix);
}

/// Where the dense operand stands.
#[derive(Clone, Copy)]
enum Side {
    Left,
    Right,
}

unsafe fn multiply(matrix: &SparseMatrix, side: Side, x: &TilerunShapedInput, y: &TilerunShapedOutput) -> Result<()> {
    // SAFETY: the caller's promise; `check_apart` shows that nothing else borrows the output's elements.
    unsafe {
        check_apart(from_ref(x), from_ref(y), &mut <[Extent; 2]>::default())?;
        let x = x.lent()?;
        let y = y.lent()?;
        let vectors = vector_count(matrix, side, &x, &y)?;
        with_element!(x.dtype, T => {
            let x = slice("x", x.data.cast::<T>(), x.count)?;
            let y = &mut *checked("y", y.data.cast::<T>(), y.count)?;
            match side {
                Side::Left => Ok(matrix.multiply_left(x, vectors, y)?),
                Side::Right => Ok(matrix.multiply(x, vectors, y)?),
            }
        }, Float f32, Half f16, Double f64)
    }
}

/// Checks the operands' types and shapes, and returns how many vectors `x` holds.
fn vector_count(matrix: &SparseMatrix, side: Side, x: &Lent, y: &Lent) -> Result<usize> {
    for (name, buffer) in [("x", x), ("y", y)] {
        let needed = matrix.dtype();
        let given = crate::array::dtype(buffer.dtype)?;
        if needed != given {
            return Err(refused(format_args!("the matrix is {needed}, so {name} cannot be {given}")));
        }
    }
    let [rows, columns] = matrix.shape();
    let [x_shape, y_shape] = [x, y].map(|buffer| buffer.shape.unwrap_or_default());
    let (vectors, result): (_, &[usize]) = match (side, x_shape) {
        (Side::Right, &[inner]) if inner == columns => (1, &[rows]),
        (Side::Right, &[inner, width]) if inner == columns => (width, &[rows, width]),
        (Side::Left, &[inner]) if inner == rows => (1, &[columns]),
        (Side::Left, &[height, inner]) if inner == rows => (height, &[height, columns]),
        (Side::Right, _) => return Err(refused(format_args!("cannot multiply [{rows}, {columns}] by {x_shape:?}"))),
        (Side::Left, _) => return Err(refused(format_args!("cannot multiply {x_shape:?} by [{rows}, {columns}]"))),
    };
    if y_shape != result {
        return Err(refused(format_args!("the product has shape {result:?}, but y has {y_shape:?}")));
    }
    Ok(vectors)
}
