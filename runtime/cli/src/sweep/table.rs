//! A sweep's results as CSV and in the terminal.

use super::Row;
use crate::{
    terminal::aligned,
    views::words::{self, Cell, clipped},
};
use std::{
    borrow::Cow,
    fs::File,
    io::ErrorKind,
    path::{Path, PathBuf},
};
use tilerun::Result;
use tilerun_model::Context;

const MOST_PRINTED_ROWS: usize = 40;
const FIGURES: [&str; 3] = ["cycles", "max_tile_bytes", "error"];

/// A CSV file that is flushed row by row, so that an interrupted sweep keeps what it found.
pub struct Csv {
    path: PathBuf,
    writer: csv::Writer<File>,
}

impl Csv {
    pub fn create(path: &Path, keys: &[&str]) -> Result<Self> {
        let file = std::fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| File::create(path));
        let mut csv = Self { path: path.into(), writer: csv::Writer::from_writer(file.context(|| path.display())?) };
        csv.record(keys.iter().copied().chain(FIGURES))?;
        Ok(csv)
    }

    pub fn write(&mut self, row: &Row) -> Result<()> {
        let figures = [row.cycles, row.max_tile_bytes].map(|figure| figure.map_or(String::new(), |n| n.to_string()));
        let error = row.error.as_deref().unwrap_or_default();
        self.record(row.values.iter().chain(&figures).map(String::as_str).chain([error]))
    }

    fn record<'a>(&mut self, cells: impl Iterator<Item = &'a str>) -> Result<()> {
        let written = self.writer.write_record(cells.map(|cell| inert(cell).into_owned()));
        match written.and_then(|()| Ok(self.writer.flush()?)) {
            Err(error) if matches!(error.kind(), csv::ErrorKind::Io(io) if io.kind() == ErrorKind::BrokenPipe) => {
                Ok(())
            }
            other => other.context(|| self.path.display()),
        }
    }
}

/// Puts an apostrophe before text that a spreadsheet would take for a formula.
fn inert(cell: &str) -> Cow<'_, str> {
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@']) && !cell.parse().is_ok_and(f64::is_finite);
    if is_formula { format!("'{cell}").into() } else { cell.into() }
}

pub fn render(keys: &[&str], rows: &[Row]) -> String {
    let heading = keys.iter().chain(&["cycles", "fullest tile", ""]).map(|key| clipped(key, 48)).collect();
    let cells = rows.iter().take(MOST_PRINTED_ROWS).map(|row| {
        let figures = [row.cycles.map(Cell::count), row.max_tile_bytes.map(Cell::bytes)];
        let figures = figures.map(|figure| figure.map_or("-".into(), |figure| figure.text));
        let error = row.error.as_deref().map(|error| clipped(error, 240)).unwrap_or_default();
        row.values.iter().map(|value| clipped(value, 48)).chain(figures).chain([error]).collect()
    });
    let is_figure = |column| (keys.len()..keys.len() + 2).contains(&column);
    let mut lines = aligned(&[heading].into_iter().chain(cells).collect::<Vec<_>>(), is_figure);
    if rows.len() > MOST_PRINTED_ROWS {
        lines.push(format!("and {} in the CSV file", words::counted(rows.len() - MOST_PRINTED_ROWS, "more row")));
    }
    lines.join("\n")
}
