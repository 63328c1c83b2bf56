//! Writing: `coordinate` for a sparse matrix and `array` for a dense one.

use crate::{element::Elements, layout};
use std::io::{self, Write};
use tilerun_model::{Array, Error, Outline, Result, bail};

/// The matrix that a tensor is written as; a vector is one column.
pub(crate) fn shape(outline: &Outline) -> Result<[usize; 2]> {
    match *outline.shape() {
        [] => Ok([1, 1]),
        [rows] => Ok([rows, 1]),
        [rows, cols] => Ok([rows, cols]),
        ref shape => bail!("Matrix Market holds at most 2 dimensions, but the shape is {shape:?}; use .npy"),
    }
}

pub(crate) fn write(array: &Array, out: &mut dyn Write) -> Result<()> {
    write_lines(array, shape(array.outline())?, out).map_err(Error::new)
}

fn write_lines(array: &Array, [rows, cols]: [usize; 2], out: &mut dyn Write) -> io::Result<()> {
    let elements = Elements::of(array.values());
    let field = if elements.dtype.is_float() { "real" } else { "integer" };
    // Readers parse doubles, so the digits are those of the equal double, not the fewer that identify a float.
    let end_line = |out: &mut dyn Write, at: usize| match elements.dtype.is_float() {
        true => writeln!(out, "{:?}", elements.value(at)),
        false => writeln!(out, "{}", elements.value(at) as i64),
    };
    let Some(pattern) = array.outline().pattern() else {
        writeln!(out, "%%MatrixMarket matrix array {field} general\n{rows} {cols}")?;
        return (0..elements.len()).try_for_each(|place| end_line(out, place % rows * cols + place / rows));
    };
    writeln!(out, "%%MatrixMarket matrix coordinate {field} general\n{rows} {cols} {}", elements.len())?;
    layout::entries(pattern.view()).try_for_each(|(row, column, at)| {
        write!(out, "{} {} ", row + 1, column + 1)?;
        end_line(out, at)
    })
}
