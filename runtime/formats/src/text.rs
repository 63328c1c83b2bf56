//! Text files in pieces: chunks that never split a line, and their lines.

use crate::threads;
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use flate2::read::MultiGzDecoder;
use std::{
    fs::File,
    io::{Read, Seek},
    sync::Mutex,
};
use tilerun_model::{Context, Error, Result, bail, ensure};

/// A chunk is parsed while it is still in the second-level cache.
const CHUNK: usize = if cfg!(fuzzing) { 48 } else { 1 << 18 };
const LONGEST_LINE: usize = 16 << 20;

/// A text file, which may be compressed with gzip.
pub(crate) struct TextFile {
    pub file: File,
    pub length: u64,
    pub is_gzipped: bool,
}

impl TextFile {
    pub fn read_from_start(&self) -> Result<Box<dyn Read + Send + '_>> {
        let mut file = &self.file;
        file.rewind().map_err(Error::new)?;
        Ok(if self.is_gzipped { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) })
    }

    /// About how long the text is. This only sizes buffers and chooses the number of threads.
    pub fn estimated_length(&self) -> u64 {
        const USUAL_COMPRESSION: u64 = 4;
        if self.is_gzipped { self.length.saturating_mul(USUAL_COMPRESSION) } else { self.length }
    }
}

/// Text without its byte order mark, as UTF-8 if the mark says that it is UTF-16.
pub(crate) fn decoded<R: Read>(input: R) -> DecodeReaderBytes<R, Vec<u8>> {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}

/// How many threads a file of this length is worth.
pub(crate) fn threads_for(bytes: u64) -> usize {
    threads::count((bytes / (4 * CHUNK as u64)) as usize)
}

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
        Self { input: Box::new(decoded(input)), pending: Vec::new(), separators }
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

    /// Parses the rest on several threads, each with a clone of `state`.
    ///
    /// `parse` gets each chunk's place in the file. Of several errors the earliest is returned, with the number of
    /// the last line taken; `lines_before` were taken before this call.
    pub fn parse<S: Clone + Send + Sync>(
        self,
        lines_before: usize,
        threads: usize,
        state: S,
        parse: &(dyn Fn(&mut S, usize, &mut Lines<'_>) -> Result<()> + Sync),
    ) -> Result<Vec<S>> {
        let progress = Mutex::new(Progress { chunks: self, line_counts: Vec::new(), failures: Vec::new() });
        let lock = || progress.lock().expect("no thread panics");
        let states = threads::run(threads, &|| {
            let mut state = state.clone();
            let mut chunk = Vec::new();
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

/// Whether this is a space of any kind, or the Ctrl-Z with which DOS editors end a file.
pub(crate) fn is_blank(character: char) -> bool {
    character.is_whitespace() || character == '\x1a'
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
