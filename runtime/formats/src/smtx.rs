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
use tilerun_model::{Array, Context, DType, Error, Outline, PatternRef, Result, bail, ensure, limits};

/// A line may be as long as the matrix is large, so chunks end between numbers.
const SEPARATORS: &[u8] = b" \t,";

pub(crate) fn read(input: impl Read + Send, dtype: Option<DType>) -> Result<Array> {
    let mut lines = NumberLines { chunks: Chunks::new(input, SEPARATORS), chunk: Vec::new(), at: 0, number: 1 };
    let (shape, count) = lines
        .next("`rows, cols, nnz`", 3, |sizes| {
            let &[rows, cols, count] = sizes else {
                bail!("expected `rows, cols, nnz`, found {} numbers", sizes.len())
            };
            let shape = [rows as usize, cols as usize];
            limits::check_dimensions(&shape).map(|()| (shape, count as usize))
        })?
        .1;
    let (offsets, ()) =
        lines.next("row offsets", shape[0] + 1, |found| entries::check_offsets(found, shape[0], count))?;
    let (columns, ()) = lines.next("column indices", count, |found| {
        ensure!(found.len() == count, "expected {count} column indices, found {}", found.len());
        entries::check_indices(found, shape[1], "column")
    })?;
    lines.next("the end of the file", 0, |found| {
        ensure!(found.is_empty(), "expected the end of the file after the column indices");
        Ok(())
    })?;
    let conversion = Conversion::new(dtype, DType::Float);
    let one = conversion.apply(Number::Integer(1))?;
    let ones = Buffer::from_fn(conversion.dtype, count, |_| one)?;
    Assembly { shape, conversion, integers: true, base: 0 }.build_csr(offsets, columns, ones.into())
}

struct NumberLines<'a> {
    chunks: Chunks<'a>,
    chunk: Vec<u8>,
    at: usize,
    /// The line that `at` is in.
    number: usize,
}

impl NumberLines<'_> {
    /// The numbers of the next line that has any, which should be `claimed` many, and what `check` makes of them.
    fn next<T>(&mut self, what: &str, claimed: usize, check: impl Fn(&[u32]) -> Result<T>) -> Result<(Vec<u32>, T)> {
        let numbers = self.numbers(what, claimed);
        numbers
            .and_then(|numbers| check(&numbers).map(|made| (numbers, made)))
            .context(|| format!("line {}", self.number))
    }

    fn numbers(&mut self, what: &str, claimed: usize) -> Result<Vec<u32>> {
        let is_end = |byte: &u8| SEPARATORS.contains(byte) || text::is_line_end(*byte);
        let mut numbers = Vec::new();
        loop {
            let rest = &self.chunk[self.at..];
            let mut after = rest;
            let Some(first) = rest.first() else {
                self.at = 0;
                if self.chunks.next(&mut self.chunk)? { continue } else { return Ok(numbers) }
            };
            if let Some(next_line) = text::after_line_end(rest) {
                if !numbers.is_empty() {
                    return Ok(numbers);
                }
                (after, self.number) = (next_line, self.number + 1);
            } else if is_end(first) {
                after = &rest[1..];
            } else {
                if let Some(number) = decimal::take_size(&mut after).filter(|_| after.first().is_some_and(is_end)) {
                    memory::reserve(&mut numbers, 1, claimed).map(|()| numbers.push(number))?;
                } else {
                    let words;
                    (words, after) = rest.split_at(rest.iter().position(is_end).unwrap_or(rest.len()));
                    for word in String::from_utf8_lossy(words).split_whitespace().filter(|word| *word != "\x1a") {
                        let Some(number) = decimal::size(word).and_then(|number| number.try_into().ok()) else {
                            bail!("expected {what}, found `{}`; numbers are whole, 0 to {}", excerpt(word), u32::MAX)
                        };
                        memory::push(&mut numbers, number)?;
                    }
                }
            }
            self.at = self.chunk.len() - after.len();
        }
    }
}

pub(crate) fn pattern(outline: &Outline) -> Result<PatternRef<'_>> {
    match outline.pattern() {
        Some(pattern) => Ok(pattern.view()),
        None => bail!(".smtx holds a sparse pattern, but the tensor is dense; use .npy, or set `sparse = true`"),
    }
}

pub(crate) fn write(array: &Array, out: &mut dyn Write) -> Result<()> {
    let (pattern, elements) = (pattern(array.outline())?, Elements::of(array.values()));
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
