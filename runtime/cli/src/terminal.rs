//! Writing to the terminal.

use std::io::{self, ErrorKind, Write};
use tilerun::{Error, Result};
use tilerun_model::Context;

/// Prints `text` and ends its last line.
pub fn print(text: &str) -> Result<()> {
    write_lines(text, io::stdout().lock()).context(|| "standard output")
}

/// Like [`print`], to standard error, for when standard output carries a file.
pub fn print_aside(text: &str) -> Result<()> {
    write_lines(text, io::stderr().lock()).context(|| "standard error")
}

fn write_lines(text: &str, output: impl Write) -> io::Result<()> {
    send(format!("{}\n", text.trim_end_matches('\n')).as_bytes(), output)
}

/// Writes and flushes. A reader that has stopped listening, like `head`, is no failure.
pub fn send(bytes: &[u8], mut output: impl Write) -> io::Result<()> {
    match output.write_all(bytes).and_then(|()| output.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        sent => sent,
    }
}

pub fn json(value: &impl serde::Serialize) -> Result<String> {
    serde_json::to_string_pretty(value).map_err(Error::new)
}

/// Text from a user's file, with the control characters that a terminal would obey spelt out.
pub fn plain(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() }).collect()
}

/// An error as plain text. Only a compiler's has several lines.
pub fn explanation(error: &Error) -> String {
    let message = error.to_string();
    if error.kind() != tilerun::ErrorKind::Compiler {
        return plain(&message);
    }
    message.lines().map(plain).collect::<Vec<_>>().join("\n")
}

/// Rows of cells in left-aligned columns.
pub fn columns<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| plain(&cell)).into()).collect();
    aligned(&rows, |_| false).into_iter().map(|line| line + "\n").collect()
}

/// The lines of a table whose rows are equally long. `is_figure` picks the columns that are aligned to the right.
pub fn aligned(rows: &[Vec<String>], is_figure: impl Fn(usize) -> bool) -> Vec<String> {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, width))| {
            if is_figure(column) { format!("{cell:>width$}") } else { format!("{cell:width$}") }
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().into()
    };
    rows.iter().map(line).collect()
}
