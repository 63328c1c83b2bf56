//! Lays a sparse operand out in the order that the banded kernel walks it.

use super::{BLOCK_LINE, Group, Layout, OFFSET_UNIT};
use crate::host::source::{PADDING, Source, Values, refill, sort_by_length};
use tilerun_sdk::{Result, ensure};

/// Where one band of one chunk starts.
#[derive(Clone, Copy)]
pub(super) struct Start {
    pub header: usize,
    pub entry: usize,
}

/// An encoded operand.
///
/// The kernel indexes without checks, relying on this: every offset names a row of the panel or the row of zeros, every
/// line number is at most its chunk's count of lines (which names the spare line), a chunk's first and last bands hold
/// each of its lines once, and the steps of a band's groups add up to its entries.
#[derive(Default)]
pub struct Banded {
    pub(super) layout: Layout,
    pub(super) columns: usize,
    /// The first row of each chunk, and the end of the last.
    pub(super) cuts: Vec<usize>,
    /// For each chunk, for each band; and the end.
    pub(super) starts: Vec<Start>,
    /// For each group, its steps and then the number of each line in its chunk.
    pub(super) headers: Vec<u16>,
    /// For each step, the panel offset of each line, little-endian.
    pub(super) offsets: Vec<u16>,
    /// For each step, the value of each row.
    pub(super) words: Vec<u32>,
    /// For each band, for each line: first its length, then where its next entry goes.
    cursors: Vec<u32>,
}

impl Banded {
    pub fn words(&self) -> &[u32] {
        &self.words
    }

    pub(super) fn bands(&self) -> usize {
        self.columns.div_ceil(self.layout.band).max(1)
    }

    /// Replaces the content. `cuts` are the first row of each chunk and the end of the last.
    pub fn encode(&mut self, source: Source, values: Values, layout: Layout, cuts: &[usize]) -> Result<()> {
        let ([rows, columns], height) = (source.shape(), layout.group.height());
        assert!(
            layout.strip.is_multiple_of(OFFSET_UNIT) && (2..=Layout::max_band(layout.strip)).contains(&layout.band)
        );
        assert!(
            cuts.first() == Some(&0) && cuts.last() == Some(&rows) && source.pattern.block().is_multiple_of(height)
        );
        assert!(cuts.is_sorted_by(|a, b| a <= b && b - a <= Layout::MAX_CHUNK && b.is_multiple_of(height)));
        (self.layout, self.columns) = (layout, columns);
        cuts.clone_into(&mut self.cuts);
        match layout.group {
            Group::Block => self.encode_lines::<BLOCK_LINE>(source, values),
            _ => self.encode_lines::<1>(source, values),
        }
    }

    fn encode_lines<const HEIGHT: usize>(&mut self, source: Source, values: Values) -> Result<()> {
        let (lines, bands) = (source.shape()[0] / HEIGHT, self.bands());
        let Layout { group, strip, band } = self.layout;
        refill(&mut self.cursors, bands * lines, 0);
        let lengths = &mut self.cursors[..];
        for_each_run::<HEIGHT>(
            source,
            band,
            #[inline(always)]
            move |line, number, columns, _| lengths[number * lines + line] += columns.len() as u32,
        );
        let entries = self.form_groups(lines);
        ensure!(entries <= u32::MAX as usize, "the sparse matrix needs {entries} entries, but at most 2^32 - 1 fit");

        let (pitch, step, row_step) = (strip / OFFSET_UNIT, group.lines(), source.row_step());
        refill(&mut self.offsets, entries, ((band * pitch) as u16).to_le());
        refill(&mut self.words, entries * HEIGHT, PADDING);
        let (cursors, offsets) = (&mut self.cursors[..], &mut self.offsets[..]);
        let (words, _) = self.words.as_chunks_mut::<HEIGHT>();
        for_each_run::<HEIGHT>(
            source,
            band,
            #[inline(always)]
            move |line, number, columns, first_place| {
                let cursor = &mut cursors[number * lines + line];
                let mut entry = *cursor as usize;
                for (place, &column) in (first_place..).zip(columns) {
                    offsets[entry] = (((column as usize - number * band) * pitch) as u16).to_le();
                    for (row, word) in words[entry].iter_mut().enumerate() {
                        *word = values.word(place + row * row_step);
                    }
                    entry += step;
                }
                *cursor = entry as u32;
            },
        );
        Ok(())
    }

    /// Groups the lines of each band of each chunk, longest first, and turns their lengths into cursors. Returns the
    /// number of entries.
    fn form_groups(&mut self, lines: usize) -> usize {
        let (bands, group) = (self.bands(), self.layout.group);
        let (mut entry, mut order, mut tally) = (0, Vec::new(), Vec::new());
        self.starts.clear();
        self.headers.clear();
        for chunk in self.cuts.windows(2) {
            for band in 0..bands {
                self.starts.push(Start { header: self.headers.len(), entry });
                let cursors = &mut self.cursors[band * lines..][chunk[0] / group.height()..chunk[1] / group.height()];
                let filled = sort_by_length(cursors, &mut order, &mut tally);
                // The first band clears every sum and the last one stores it.
                let listed = if band == 0 || band + 1 == bands { order.len() } else { filled };
                for members in order[..listed].chunks(group.lines()) {
                    let steps = cursors[members[0] as usize] as usize;
                    self.headers.push(steps as u16);
                    for slot in 0..group.lines() {
                        self.headers.push(members.get(slot).map_or(cursors.len() as u16, |&line| line));
                    }
                    for (slot, &line) in members.iter().enumerate() {
                        cursors[line as usize] = (entry + slot) as u32;
                    }
                    entry += steps * group.lines();
                }
            }
        }
        self.starts.push(Start { header: self.headers.len(), entry });
        entry
    }
}

/// Calls `visit(line, band number, columns, first place)` for runs of a line's entries that lie in one band and follow
/// one another in the pattern. Whole runs are several times quicker to count and to copy than single entries.
#[inline(always)]
fn for_each_run<const HEIGHT: usize>(source: Source, band: usize, mut visit: impl FnMut(usize, usize, &[u32], usize)) {
    // Exact for 32-bit columns, and several times quicker than dividing.
    let reciprocal = u128::from(u64::MAX / band as u64 + 1);
    let band_of = move |column: usize| ((reciprocal * column as u128) >> 64) as usize;
    if HEIGHT > 1 || source.transposed || source.pattern.block() > 1 {
        return source.for_each::<HEIGHT>(
            #[inline(always)]
            move |line, column, place| visit(line, band_of(column), &[column as u32], place),
        );
    }
    for row in 0..source.shape()[0] {
        let (mut rest, mut place) = (source.pattern.row(row), source.pattern.row_range(row).start);
        while let Some(&first) = rest.first() {
            let number = band_of(first as usize);
            let len = rest.iter().take_while(|&&column| (column as usize).wrapping_sub(number * band) < band).count();
            visit(row, number, &rest[..len], place);
            (rest, place) = (&rest[len..], place + len);
        }
    }
}
