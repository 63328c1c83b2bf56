//! Lays a chunk out in the order that the banded kernel walks it.

use super::layout::{Banding, OFFSET_UNIT};
use crate::sparse::source::{Rows, longest_first};

/// Where one band starts.
#[derive(Clone, Copy)]
pub(in crate::sparse) struct Start {
    pub header: usize,
    pub entry: usize,
}

/// A packed chunk. Its words are, for each step, the value of each row.
///
/// The kernel indexes without checks, relying on this: every offset names a row of the panel or the row of zeros, every
/// line number is at most the count of lines (which names the spare line), the first and last bands hold each line
/// once, and the steps of a band's groups add up to its entries.
pub struct Index {
    pub(in crate::sparse) rows: usize,
    /// For each band, and the end.
    pub(in crate::sparse) starts: Vec<Start>,
    /// For each group, its steps and then the number of each line.
    headers: Vec<u16>,
    /// For each step, the panel offset of each line, little-endian.
    pub(in crate::sparse) offsets: Vec<u16>,
}

impl Index {
    #[inline(always)]
    pub(in crate::sparse) fn headers(&self, band: usize) -> &[u16] {
        &self.headers[self.starts[band].header..self.starts[band + 1].header]
    }
}

/// The index and the words of these rows. An entry that only fills out a group has the word `padding`.
pub fn pack(rows: Rows, banding: Banding, padding: u32) -> (Index, Vec<u32>) {
    let Banding { group, strip, band } = banding;
    assert!(strip.is_multiple_of(OFFSET_UNIT) && (2..=Banding::max_band(strip)).contains(&band));
    assert!(rows.count() <= Banding::MAX_CHUNK && rows.count().is_multiple_of(group.height()));
    let height = group.height();
    let lines = rows.count() / group.height();
    let pitch = strip / OFFSET_UNIT;

    // For each band, for each line: first its length, then where its next entry goes.
    let mut cursors = vec![0; banding.bands(rows.width) * lines];
    for line in 0..lines {
        for_each_run(rows.columns(line * height), band, |number, _, run| cursors[number * lines + line] += run.len());
    }
    let (starts, headers) = form_groups(&mut cursors, lines, banding);
    let entries = starts[starts.len() - 1].entry;

    let mut offsets = vec![((band * pitch) as u16).to_le(); entries];
    let mut words = vec![padding; entries * height];
    for line in 0..lines {
        for_each_run(rows.columns(line * height), band, |number, skipped, run| {
            let first = cursors[number * lines + line];
            cursors[number * lines + line] += run.len() * group.lines();
            for (step, &column) in run.iter().enumerate() {
                offsets[first + step * group.lines()] = (((column as usize - number * band) * pitch) as u16).to_le();
            }
            for row in 0..height {
                for (step, &word) in rows.words(line * height + row)[skipped..][..run.len()].iter().enumerate() {
                    words[(first + step * group.lines()) * height + row] = word;
                }
            }
        });
    }
    (Index { rows: rows.count(), starts, headers, offsets }, words)
}

/// Groups the lines of each band, longest first, and turns their lengths into cursors.
fn form_groups(cursors: &mut [usize], lines: usize, Banding { group, .. }: Banding) -> (Vec<Start>, Vec<u16>) {
    let mut starts = Vec::new();
    let mut headers = Vec::new();
    let mut entry = 0;
    let bands = cursors.len() / lines;
    for (band, cursors) in cursors.chunks_exact_mut(lines).enumerate() {
        starts.push(Start { header: headers.len(), entry });
        let mut order = longest_first(cursors);
        // The first band clears every sum and the last one stores it.
        if band > 0 && band + 1 < bands {
            order.truncate(order.partition_point(|&line| cursors[usize::from(line)] > 0));
        }
        for members in order.chunks(group.lines()) {
            let steps = cursors[usize::from(members[0])];
            headers.push(u16::try_from(steps).expect("a line has no more entries than its band has columns"));
            headers.extend((0..group.lines()).map(|slot| members.get(slot).map_or(lines as u16, |&line| line)));
            for (slot, &line) in members.iter().enumerate() {
                cursors[usize::from(line)] = entry + slot;
            }
            entry += steps * group.lines();
        }
    }
    starts.push(Start { header: headers.len(), entry });
    headers.shrink_to_fit();
    (starts, headers)
}

/// Calls `visit(band number, entries before, columns)` for each run of `columns` that lies in one band. Whole runs are
/// several times quicker to count and to copy than single entries.
#[inline(always)]
fn for_each_run(columns: &[u32], band: usize, mut visit: impl FnMut(usize, usize, &[u32])) {
    let mut done = 0;
    while let Some(&first) = columns.get(done) {
        let number = (first / band as u32) as usize;
        let rest = &columns[done..];
        let len = rest.iter().take_while(|&&column| (column as usize).wrapping_sub(number * band) < band).count();
        visit(number, done, &rest[..len]);
        done += len;
    }
}
