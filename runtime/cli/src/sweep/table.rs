//! A sweep's results as CSV and in the terminal.

use super::{Figures, Row};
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
/// New columns go at the end, for readers that count them.
const FIGURES: [&str; 8] = ["cycles", "max_tile_bytes", "error", "seconds", "compute", "exchange", "sync", "plan"];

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
        fn cell(figure: &Option<impl ToString>) -> String {
            figure.as_ref().map_or_else(String::new, ToString::to_string)
        }
        let Figures { step: _, cycles, max_tile_bytes, error, seconds, compute, exchange, sync, plan } = &row.figures;
        let figures: [_; FIGURES.len()] = [
            cell(cycles),
            cell(max_tile_bytes),
            cell(error),
            cell(seconds),
            cell(compute),
            cell(exchange),
            cell(sync),
            cell(plan),
        ];
        self.record(row.values.iter().chain(&figures).map(String::as_str))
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
    let heading = keys.iter().chain(&["cycles", "time", "fullest tile", ""]).map(|key| clipped(key, 48)).collect();
    let cells = rows.iter().take(MOST_PRINTED_ROWS).map(|row| {
        let Figures { cycles, seconds, max_tile_bytes, error, .. } = &row.figures;
        let figures = [cycles.map(Cell::count), seconds.map(Cell::time), max_tile_bytes.map(Cell::bytes)];
        let figures = figures.map(|figure| figure.map_or("-".into(), |figure| figure.text));
        let error = error.as_deref().map(|error| clipped(error, 240)).unwrap_or_default();
        row.values.iter().map(|value| clipped(value, 48)).chain(figures).chain([error]).collect()
    });
    let is_figure = |column| (keys.len()..keys.len() + 3).contains(&column);
    let mut lines = aligned(&[heading].into_iter().chain(cells).collect::<Vec<_>>(), is_figure);
    if rows.len() > MOST_PRINTED_ROWS {
        lines.push(format!("and {} in the CSV file", words::counted(rows.len() - MOST_PRINTED_ROWS, "more row")));
    }
    lines.join("\n")
}
