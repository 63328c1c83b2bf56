//! Text files in pieces: chunks that never split a line, lines, and numbers.

use crate::{element::Number, message::excerpt, threads};
use encoding_rs_io::DecodeReaderBytesBuilder;
use std::{io::Read, sync::Mutex};
use tilerun_model::{Context, Error, Result, bail, ensure};

/// A chunk is parsed while it is still in the second-level cache.
const CHUNK: usize = if cfg!(fuzzing) { 48 } else { 1 << 18 };
const LONGEST_LINE: usize = 16 << 20;

/// Reads a text file a chunk at a time. Every chunk ends in a separator.
pub(crate) struct Chunks<'a> {
    input: Box<dyn Read + Send + 'a>,
    /// Read, but not handed out.
    pending: Vec<u8>,
    /// Bytes besides line ends after which a chunk may end.
    separators: &'static [u8],
}

impl<'a> Chunks<'a> {
    pub fn new(input: impl Read + Send + 'a, separators: &'static [u8]) -> Self {
        let input = Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input));
        Self { input, pending: Vec::new(), separators }
    }

    /// Replaces `chunk` with the next, or returns false at the end.
    pub fn next(&mut self, chunk: &mut Vec<u8>) -> Result<bool> {
        chunk.clear();
        chunk.append(&mut self.pending);
        loop {
            let wanted = CHUNK.max(chunk.len());
            if self.input.by_ref().take(wanted as u64).read_to_end(chunk).map_err(Error::new)? == 0 {
                if chunk.last().is_some_and(|&last| last != b'\n') {
                    chunk.push(b'\n');
                }
                return Ok(!chunk.is_empty());
            }
            // A carriage return at the very end may be half of a line end.
            let searched = chunk.strip_suffix(b"\r").unwrap_or(chunk);
            if let Some(last) = searched.iter().rposition(|byte| is_line_end(*byte) || self.separators.contains(byte)) {
                self.pending.extend(chunk.drain(last + 1..));
                return Ok(true);
            }
            ensure!(chunk.len() <= LONGEST_LINE, "a line is longer than the limit of {LONGEST_LINE} bytes");
        }
    }

    /// Shows lines to `visit` until it gives something. `number` counts them, and errors name theirs.
    pub fn find_line<T>(&mut self, number: &mut usize, visit: fn(&str) -> Result<Option<T>>) -> Result<Option<T>> {
        let mut chunk = Vec::new();
        while self.next(&mut chunk)? {
            let mut lines = Lines::new(&chunk);
            while let Some(line) = lines.next() {
                *number += 1;
                if let Some(found) = visit(&String::from_utf8_lossy(line)).context(|| format!("line {number}"))? {
                    self.pending.splice(..0, lines.rest.iter().copied());
                    return Ok(Some(found));
                }
            }
        }
        Ok(None)
    }

    /// Parses the remaining `bytes` or so on several threads, each with a clone of `state`.
    ///
    /// `parse` gets each chunk's place in the file. Of several errors the earliest is returned, with the number of
    /// the last line taken; `lines_before` were taken before this call.
    pub fn parse<S: Clone + Send + Sync>(
        self,
        lines_before: usize,
        bytes: u64,
        state: S,
        parse: &(dyn Fn(&mut S, usize, &mut Lines<'_>) -> Result<()> + Sync),
    ) -> Result<Vec<S>> {
        let progress = Mutex::new(Progress { chunks: self, line_counts: Vec::new(), failures: Vec::new() });
        let lock = || progress.lock().expect("no thread panics");
        let states = threads::run((bytes / (4 * CHUNK as u64)) as usize, &|| {
            let (mut state, mut chunk) = (state.clone(), Vec::new());
            loop {
                let Some(place) = lock().take(&mut chunk) else { return state };
                let mut lines = Lines::new(&chunk);
                let result = parse(&mut state, place, &mut lines);
                let mut progress = lock();
                progress.line_counts[place] = lines.taken;
                progress.failures.extend(result.err().map(|error| (place, error)));
            }
        });
        let progress = lock();
        let Some((place, error)) = progress.failures.iter().min_by_key(|(place, _)| place) else { return Ok(states) };
        bail!("line {}: {error}", lines_before + progress.line_counts[..=*place].iter().sum::<usize>())
    }
}

struct Progress<'a> {
    chunks: Chunks<'a>,
    /// For each chunk handed out.
    line_counts: Vec<usize>,
    failures: Vec<(usize, Error)>,
}

impl Progress<'_> {
    fn take(&mut self, chunk: &mut Vec<u8>) -> Option<usize> {
        if !self.failures.is_empty() {
            return None;
        }
        let place = self.line_counts.len();
        // A failure to read belongs to the first line that was not read.
        self.line_counts.push(1);
        self.chunks.next(chunk).map_err(|error| self.failures.push((place, error))).ok()?.then_some(place)
    }
}

pub(crate) fn is_line_end(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// The lines of a chunk, ended by LF, CRLF or CR.
pub(crate) struct Lines<'a> {
    rest: &'a [u8],
    taken: usize,
}

impl<'a> Lines<'a> {
    pub fn new(chunk: &'a [u8]) -> Self {
        Self { rest: chunk, taken: 0 }
    }

    /// Takes the next line if `read` gets through all of it. This is the quick way, for lines as programs write them.
    #[inline(always)]
    pub fn take_plain<T>(&mut self, read: impl FnOnce(&mut &'a [u8]) -> Option<T>) -> Option<T> {
        let mut rest = self.rest;
        let found = read(&mut rest)?;
        self.rest = after_line_end(after_blanks(rest))?;
        self.taken += 1;
        Some(found)
    }
}

impl<'a> Iterator for Lines<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let (line, rest) = self.rest.split_at(self.rest.iter().position(|&byte| is_line_end(byte))?);
        self.rest = after_line_end(rest)?;
        self.taken += 1;
        Some(line)
    }
}

#[inline(always)]
pub(crate) fn after_line_end(text: &[u8]) -> Option<&[u8]> {
    match text {
        [b'\n', rest @ ..] | [b'\r', b'\n', rest @ ..] | [b'\r', rest @ ..] => Some(rest),
        _ => None,
    }
}

#[inline(always)]
pub(crate) fn after_blanks(mut text: &[u8]) -> &[u8] {
    while let [b' ' | b'\t', rest @ ..] = text {
        text = rest;
    }
    text
}

/// Takes 1 to 15 digits. Eight are converted at once, with no branch on how many there are.
#[inline(always)]
pub(crate) fn take_digits(text: &mut &[u8]) -> Option<u64> {
    const ONES: u64 = u64::MAX / 255;
    const POWERS: [u64; 8] = [1, 10, 100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000];

    #[inline(always)]
    fn up_to_eight(text: &[u8]) -> Option<(u64, usize)> {
        let digits = u64::from_le_bytes(*text.first_chunk()?) ^ (ONES * b'0' as u64);
        let others = (digits.wrapping_add(ONES * (0x80 - 10)) | digits) & (ONES * 0x80);
        let count = others.trailing_zeros() / 8;
        let digits = digits.unbounded_shl(64 - 8 * count);
        let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
        let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
        Some((fours.wrapping_mul(10_000 << 32 | 1) >> 32, count as usize))
    }

    let (mut value, mut count) = up_to_eight(text)?;
    if count == 8 {
        let (low, more) = up_to_eight(&text[8..])?;
        (value, count) = (value * POWERS.get(more)? + low, 8 + more);
    }
    *text = &text[count..];
    (count > 0).then_some(value)
}

#[inline(always)]
pub(crate) fn take_integer(text: &mut &[u8]) -> Option<Number> {
    let negative = *text.first()? == b'-';
    *text = &text[usize::from(negative)..];
    take_digits(text).map(|size| Number::Integer(if negative { -i128::from(size) } else { size.into() }))
}

#[inline(always)]
pub(crate) fn take_real(text: &mut &[u8]) -> Option<Number> {
    let (value, length) = fast_float2::parse_partial::<f64, _>(*text).ok()?;
    *text = &text[length..];
    value.is_finite().then_some(Number::Real(value))
}

/// A real number in any common spelling, Fortran's `.15D+01` included.
pub(crate) fn real(word: &str) -> Result<Number> {
    let Ok(value) = word.replace(['d', 'D'], "e").parse::<f64>() else {
        let hint = if word.contains(',') { "; write a decimal point, and no separator of thousands" } else { "" };
        bail!("expected a number, found `{}`{hint}", excerpt(word))
    };
    let overflowed = value.is_infinite() && word.contains(|c: char| c.is_ascii_digit());
    ensure!(!overflowed, "{} is too large for float or any other dtype", excerpt(word));
    Ok(Number::Real(value))
}

/// A whole number, also where a program has written it as `2.0` or `2.000e+00`.
pub(crate) fn integer(word: &str) -> Option<i128> {
    const EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    word.parse().ok().or_else(|| match real(word) {
        Ok(Number::Real(value)) if value.fract() == 0.0 && value.abs() < EXACT => Some(value as i128),
        _ => None,
    })
}

/// A count or a dimension.
pub(crate) fn size(word: &str) -> Option<usize> {
    integer(word)?.try_into().ok()
}
