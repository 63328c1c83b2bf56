//! Writing: `coordinate` for a sparse matrix and `array` for a dense one.

use crate::{element::Elements, format::Spelling, layout};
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

pub(crate) fn write(array: &Array, spelling: Spelling, out: &mut dyn Write) -> Result<()> {
    write_lines(array, spelling, shape(array.outline())?, out).map_err(Error::new)
}

fn write_lines(array: &Array, spelling: Spelling, [rows, cols]: [usize; 2], out: &mut dyn Write) -> io::Result<()> {
    let elements = Elements::of(array.values());
    let field = if elements.dtype.is_real() { "real" } else { "integer" };
    // Readers parse doubles, so the digits are those of the equal double, not the fewer that identify a float.
    let end_line = |out: &mut dyn Write, at: usize| writeln!(out, "{}", elements.number(at));
    let Some(pattern) = array.outline().pattern() else {
        writeln!(out, "%%MatrixMarket matrix array {field} general\n{rows} {cols}")?;
        return (0..elements.len()).try_for_each(|place| end_line(out, place % rows * cols + place / rows));
    };
    // Repeats and the zeros in blocks can give a pattern other values.
    if spelling == Spelling::Ones && (0..elements.len()).all(|at| elements.value(at) == 1.0) {
        writeln!(out, "%%MatrixMarket matrix coordinate pattern general\n{rows} {cols} {}", elements.len())?;
        return layout::entries(pattern.view())
            .try_for_each(|(row, column, _)| writeln!(out, "{} {}", row + 1, column + 1));
    }
    writeln!(out, "%%MatrixMarket matrix coordinate {field} general\n{rows} {cols} {}", elements.len())?;
    layout::entries(pattern.view()).try_for_each(|(row, column, at)| {
        write!(out, "{} {} ", row + 1, column + 1)?;
        end_line(out, at)
    })
}
