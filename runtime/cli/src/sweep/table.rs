//! A sweep's results in the terminal.

use super::{Figures, Row};
use crate::{
    terminal::aligned,
    views::words::{self, Cell, clipped},
};

const MOST_PRINTED_ROWS: usize = 40;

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
