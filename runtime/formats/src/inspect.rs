//! Describes a file's tensors to a person.

use crate::{
    element::Elements,
    format::{self, Contents, Stored},
    message::{dimensions, printable},
    raw::Encoding,
};
use std::path::Path;
use tilerun_model::{Context, DType, PatternRef, Result};

const HEADINGS: [&str; 5] = ["tensor", "shape", "dtype", "entries", "density"];

/// A table of the tensors in a file, with a picture of a sparse one's pattern.
///
/// A dense tensor's entries are its non-zeros, and a sparse one's are those stored. Tensors are streamed, so a
/// checkpoint need not fit in memory.
pub fn inspect(path: &Path) -> Result<String> {
    describe(path).context(|| path.display())
}

fn describe(path: &Path) -> Result<String> {
    // Values that `float` cannot hold are no reason not to show a file.
    let contents = format::open(path, None, None).or_else(|error| {
        let mut others = [DType::Int, DType::Int64, DType::Double].into_iter().filter(|_| path.is_file());
        others.find_map(|dtype| format::open(path, None, Some(dtype)).ok()).ok_or(error)
    })?;
    let mut rows = vec![HEADINGS.map(String::from)];
    let mut below = String::new();
    match contents {
        Contents::One(stored) => {
            if let Stored::Parsed(array) = &stored
                && let Some(pattern) = array.outline().pattern()
            {
                below = picture(pattern.view());
            }
            let unpacked = if format::is_gzipped(path) { &path.with_extension("") } else { path };
            rows.push(row(&unpacked.file_stem().unwrap_or_default().to_string_lossy(), stored)?);
        }
        Contents::Named(mut bundle) => {
            for name in bundle.names() {
                match bundle.open(&name).and_then(|raw| row(&name, Stored::Raw(raw))) {
                    Ok(row) => rows.push(row),
                    Err(error) => below += &format!("`{}` cannot be read: {error}\n", printable(&name)),
                }
            }
        }
    }
    Ok(table(&rows) + if below.is_empty() { "" } else { "\n" } + &below)
}

fn row(name: &str, stored: Stored<'_>) -> Result<[String; 5]> {
    let (shape, dtype, entries) = match stored {
        Stored::Parsed(array) => {
            let outline = array.outline();
            let elements = Elements::of(array.values());
            let (kind, entries) = match outline.pattern() {
                Some(_) => (", sparse", elements.len()),
                None => ("", (0..elements.len()).filter(|&at| elements.value(at) != 0.0).count()),
            };
            (outline.shape().to_vec(), format!("{}{kind}", outline.dtype()), entries)
        }
        Stored::Raw(raw) => {
            let dtype = raw.encoding.dtype();
            let stored =
                if raw.encoding == Encoding::of(dtype) { String::new() } else { format!(" (from {})", raw.encoding) };
            (raw.shape.clone(), format!("{dtype}{stored}"), raw.count_non_zeros()?)
        }
    };
    let density = entries as f64 / shape.iter().map(|&size| size as f64).product::<f64>().max(1.0);
    let density = if density == 0.0 || density >= 0.001 { format!("{density:.4}") } else { format!("{density:.1e}") };
    Ok([printable(name), dimensions(&shape), dtype, entries.to_string(), density])
}

fn table(rows: &[[String; 5]]) -> String {
    /// One very long name does not push every row aside.
    const WIDEST: usize = 100;

    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(WIDEST);
    let [names, shapes, dtypes, counts, densities] = std::array::from_fn(width);
    let line = |[name, shape, dtype, entries, density]: &[String; 5]| {
        format!("{name:names$}  {shape:shapes$}  {dtype:dtypes$}  {entries:>counts$}  {density:>densities$}\n")
    };
    rows.iter().map(line).collect()
}

/// The pattern in a frame, darker where it is denser. Only an empty cell is blank.
fn picture(pattern: PatternRef<'_>) -> String {
    const WIDEST: usize = 64;
    const TALLEST: usize = 24;
    /// So that a long, thin matrix still shows something.
    const LEAST: usize = 4;
    const SHADES: [char; 5] = [' ', '░', '▒', '▓', '█'];

    if pattern.block_count() == 0 {
        return String::new();
    }
    // A character is about twice as tall as it is wide, so the columns count double.
    let [rows, cols] = pattern.grid();
    let step = rows.div_ceil(TALLEST).max((2 * cols).div_ceil(WIDEST));
    let height = rows.div_ceil(step).max(LEAST.min(rows));
    let width = (2 * cols).div_ceil(step).max(LEAST.min(cols));
    // A line has this many cells, each of which is drawn `repeat` characters wide.
    let (cells, repeat) = if width > cols { (cols, 2) } else { (width, 1) };
    let mut counts = vec![0usize; height * cells];
    for (row, column) in pattern.positions() {
        let line = row * height / rows;
        let cell = column * cells / cols;
        counts[line * cells + cell] += 1;
    }
    // How many of `size` rows or columns fall to one of `parts` lines or cells.
    let span =
        |part: usize, parts: usize, size: usize| ((part + 1) * size).div_ceil(parts) - (part * size).div_ceil(parts);
    let area = |cell: usize| span(cell / cells, height, rows) * span(cell % cells, cells, cols);
    let densities: Vec<_> = counts.iter().enumerate().map(|(cell, &count)| count as f64 / area(cell) as f64).collect();
    let densest = densities.iter().copied().fold(0.0, f64::max);

    let shade = |density: &f64| SHADES[(density / densest * (SHADES.len() - 1) as f64).ceil() as usize];
    let line = |line: &[f64]| line.iter().flat_map(|cell| std::iter::repeat_n(shade(cell), repeat)).collect::<String>();
    let lines: String = densities.chunks(cells).map(|cells| format!("│{}│\n", line(cells))).collect();
    let edge = "─".repeat(cells * repeat);
    format!("┌{edge}┐\n{lines}└{edge}┘\n")
}
