//! .smtx, the format of the Deep Learning Matrix Collection: a CSR pattern in three lines.

use crate::{
    decimal,
    element::{Buffer, Conversion, Elements, Number},
    entries::{self, Assembly},
    layout, memory,
    message::excerpt,
    text::{self, Chunks},
};
use std::io::{self, Read, Write};
use tilerun_model::{Array, Context, DType, Error, Outline, Pattern, PatternRef, Result, bail, ensure, limits};

/// A line may be as long as the matrix is large, so chunks end between numbers.
const SEPARATORS: &[u8] = b" \t,";

pub(crate) fn read(input: impl Read + Send, dtype: Option<DType>) -> Result<Array> {
    let mut lines = NumberLines { chunks: Chunks::new(input, SEPARATORS), chunk: Vec::new(), at: 0, number: 1 };
    let (shape, count) = lines.next("`rows, cols, nnz`", 3, |sizes| {
        let [rows, cols, count] = sizes[..] else { bail!("expected `rows, cols, nnz`, found {} numbers", sizes.len()) };
        let shape = [rows as usize, cols as usize];
        limits::check_dimensions(&shape)?;
        Ok((shape, count as usize))
    })?;
    let offsets = lines.next("row offsets", shape[0] + 1, |offsets| {
        let last = entries::check_offsets(&offsets, shape[0])?;
        ensure!(last == count, "the last offset must be the number of entries, {count}, not {last}");
        Ok(offsets)
    })?;
    let columns = lines.next("column indices", count, |columns| {
        ensure!(columns.len() == count, "expected {count} column indices, found {}", columns.len());
        entries::check_indices(&columns, shape[1], "column")?;
        Ok(columns)
    })?;
    lines.next("the end of the file", 0, |found| {
        ensure!(found.is_empty(), "expected the end of the file after the column indices");
        Ok(())
    })?;

    let conversion = Conversion::new(dtype, DType::Float);
    let one = Number::Integer(1);
    if entries::is_sorted(&offsets, &columns) {
        let bits = conversion.apply(one)?;
        let ones = Buffer::from_fn(conversion.dtype, count, |_| bits)?;
        return Array::sparse(Pattern::new(shape, 1, offsets, columns)?, ones);
    }
    Assembly { shape, conversion, base: 0 }.build_from_list(count, |visit| {
        (0..count).try_for_each(|at| visit(entries::owner(&offsets, at), columns[at] as usize, one))
    })
}

struct NumberLines<'a> {
    chunks: Chunks<'a>,
    chunk: Vec<u8>,
    at: usize,
    /// The line that `at` is in.
    number: usize,
}

impl NumberLines<'_> {
    /// What `read` makes of the numbers of the next line that has any. There should be `claimed` many.
    fn next<T>(&mut self, what: &str, claimed: usize, read: impl FnOnce(Vec<u32>) -> Result<T>) -> Result<T> {
        self.numbers(what, claimed).and_then(read).context(|| format!("line {}", self.number))
    }

    fn numbers(&mut self, what: &str, claimed: usize) -> Result<Vec<u32>> {
        let mut numbers = Vec::new();
        loop {
            let rest = &self.chunk[self.at..];
            let Some(first) = rest.first() else {
                self.at = 0;
                if self.chunks.next(&mut self.chunk)? { continue } else { return Ok(numbers) }
            };
            let after = match text::after_line_end(rest) {
                Some(_) if !numbers.is_empty() => return Ok(numbers),
                Some(next_line) => {
                    self.number += 1;
                    next_line
                }
                None if ends_word(first) => &rest[1..],
                None => take_word(rest, what, claimed, &mut numbers)?,
            };
            self.at = self.chunk.len() - after.len();
        }
    }
}

fn ends_word(byte: &u8) -> bool {
    SEPARATORS.contains(byte) || text::is_line_end(*byte)
}

/// Appends the number at the start of `text`, and returns what follows it.
#[inline]
fn take_word<'a>(text: &'a [u8], what: &str, claimed: usize, numbers: &mut Vec<u32>) -> Result<&'a [u8]> {
    let mut after = text;
    if let Some(number) = decimal::take_size(&mut after).filter(|_| after.first().is_some_and(ends_word)) {
        memory::reserve(numbers, 1, claimed)?;
        numbers.push(number);
        return Ok(after);
    }
    // Unusual spaces, such as no-break ones, may still part it into several words.
    let (words, after) = text.split_at(text.iter().position(ends_word).unwrap_or(text.len()));
    for word in String::from_utf8_lossy(words).split(text::is_blank).filter(|word| !word.is_empty()) {
        let Some(number) = decimal::size(word).and_then(|number| number.try_into().ok()) else {
            bail!("expected {what}, found `{}`; numbers are whole, 0 to {}", excerpt(word), u32::MAX)
        };
        memory::push(numbers, number)?;
    }
    Ok(after)
}

pub(crate) fn pattern(outline: &Outline) -> Result<PatternRef<'_>> {
    match outline.pattern() {
        Some(pattern) => Ok(pattern.view()),
        None => bail!(".smtx holds a sparse pattern, but the tensor is dense; use .npy, or set `sparse = true`"),
    }
}

pub(crate) fn write(array: &Array, out: &mut dyn Write) -> Result<()> {
    let pattern = pattern(array.outline())?;
    let elements = Elements::of(array.values());
    if let Some((row, column, at)) = layout::entries(pattern).find(|&(_, _, at)| elements.value(at) != 1.0) {
        let value = elements.value(at);
        bail!(".smtx holds only ones, but row {row}, column {column} has {value:?}; use .mtx or .npz")
    }
    let [rows, cols] = pattern.shape();
    writeln!(out, "{rows}, {cols}, {}", pattern.value_count())
        .and_then(|()| write_line(layout::row_offsets(pattern), out))
        .and_then(|()| write_line(layout::entries(pattern).map(|(_, column, _)| column), out))
        .map_err(Error::new)
}

fn write_line(numbers: impl Iterator<Item = usize>, out: &mut dyn Write) -> io::Result<()> {
    numbers.enumerate().try_for_each(|(place, number)| write!(out, "{}{number}", if place == 0 { "" } else { " " }))?;
    writeln!(out)
}
