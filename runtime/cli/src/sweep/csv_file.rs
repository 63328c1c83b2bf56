//! A sweep's results as CSV.

use super::{Figures, Row};
use crate::{files::add_bytes, terminal::send};
use std::{
    fs::File,
    path::{Path, PathBuf},
};
use tilerun::Result;
use tilerun_formats::Staging;
use tilerun_model::Context;

/// New columns go at the end, for readers that count them.
const FIGURES: [&str; 9] =
    ["cycles", "max_tile_bytes", "error", "seconds", "compute", "exchange", "sync", "plan", "warnings"];

pub struct Csv {
    path: PathBuf,
    sink: Sink,
}

enum Sink {
    /// With no earlier table to lose, each row is written at once, so that an interrupted sweep keeps what it found.
    RowByRow(File),
    /// An earlier table is replaced only by a whole one.
    AtTheEnd(Vec<u8>),
}

impl Csv {
    pub fn create(path: &Path, keys: &[&str]) -> Result<Self> {
        let sink = if path.is_file() {
            Sink::AtTheEnd(Vec::new())
        } else {
            Sink::RowByRow(File::options().append(true).create(true).open(path).context(|| path.display())?)
        };
        let mut csv = Self { path: path.into(), sink };
        csv.record(keys.iter().copied().chain(FIGURES))?;
        Ok(csv)
    }

    pub fn write(&mut self, row: &Row) -> Result<()> {
        fn cell(figure: &Option<impl ToString>) -> String {
            figure.as_ref().map_or_else(String::new, ToString::to_string)
        }
        let Figures { step: _, cycles, max_tile_bytes, error, seconds, compute, exchange, sync, plan, warnings } =
            &row.figures;
        let figures: [_; FIGURES.len()] = [
            cell(cycles),
            cell(max_tile_bytes),
            cell(error),
            cell(seconds),
            cell(compute),
            cell(exchange),
            cell(sync),
            cell(plan),
            cell(warnings),
        ];
        self.record(row.values.iter().chain(&figures).map(String::as_str))
    }

    /// Adds the table to `files`, unless it has been written already.
    pub fn finish(self, files: &mut Staging) -> Result<()> {
        match self.sink {
            Sink::RowByRow(_) => Ok(()),
            Sink::AtTheEnd(table) => add_bytes(files, &self.path, table),
        }
    }

    fn record<'a>(&mut self, cells: impl Iterator<Item = &'a str>) -> Result<()> {
        let place = || self.path.display();
        let mut line = csv::Writer::from_writer(Vec::new());
        line.write_record(cells.map(inert)).context(place)?;
        let line = line.into_inner().context(place)?;
        match &mut self.sink {
            Sink::RowByRow(file) => send(&line, file).context(place)?,
            Sink::AtTheEnd(table) => table.extend(line),
        }
        Ok(())
    }
}

/// Puts an apostrophe before text that a spreadsheet would take for a formula.
fn inert(cell: &str) -> String {
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@']) && !cell.parse().is_ok_and(f64::is_finite);
    if is_formula { format!("'{cell}") } else { cell.into() }
}
