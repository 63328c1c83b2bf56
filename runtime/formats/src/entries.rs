//! A sparse matrix from entries in any order, with repeats.
//!
//! Entries are dealt into bands of rows as they arrive. Each band is then sorted within the cache and freed, so the
//! time per entry hardly depends on the matrix's size or order.

use crate::{
    element::{Bits, Buffer, Conversion, Number, Word},
    layout, memory,
    repeats::{Position, Repeats},
    threads,
};
use std::sync::Mutex;
use tilerun_model::{Array, Context, Pattern, Result, bail, ensure, limits};

const ENTRIES_PER_BAND: usize = if cfg!(fuzzing) { 4 } else { 1 << 15 };
/// The ends of all bands are written in turn, and should stay in the cache too.
const MOST_BANDS: usize = 256;
/// Entries dealt at a time. In a loop of their own, the cache misses overlap.
const BATCH: usize = if cfg!(fuzzing) { 3 } else { 1024 };

#[derive(Clone, Copy)]
struct Entry<W> {
    row: u32,
    column: u32,
    word: W,
}

/// What a matrix's entries become.
#[derive(Clone, Copy)]
pub(crate) struct Assembly {
    pub shape: [usize; 2],
    pub conversion: Conversion,
    /// What the file calls its first row and column.
    pub base: usize,
}

/// The entries that one thread has found.
#[derive(Clone)]
pub(crate) struct Entries<W> {
    /// A band has `1 << shift` rows.
    shift: u32,
    bands: Vec<Vec<Entry<W>>>,
    /// What a band starts with room for. Growing from nothing would leave as much again behind in the heap.
    band_capacity: usize,
    undealt: Vec<Entry<W>>,
    /// Whether the dtype could not hold some entry.
    has_misfit: bool,
}

impl<W: Word> Entries<W> {
    /// No entries yet, of about `expected` that `threads` will find between them.
    pub fn new(rows: usize, expected: usize, threads: usize) -> Result<Self> {
        memory::check_items(expected, size_of::<Entry<W>>())?;
        let height = rows.div_ceil((expected / ENTRIES_PER_BAND).clamp(1, MOST_BANDS)).next_power_of_two();
        let bands = vec![Vec::new(); rows.div_ceil(height)];
        let band_capacity = (expected + expected / 8) / (bands.len().max(1) * threads);
        Ok(Self { shift: height.ilog2(), bands, band_capacity, undealt: Vec::new(), has_misfit: false })
    }

    /// Adds an entry, which must lie inside the matrix. It has no `bits` if the dtype cannot hold it.
    #[inline(always)]
    pub fn push(&mut self, row: usize, column: usize, bits: Option<Bits>) -> Result<()> {
        if bits.is_none() {
            self.has_misfit = true;
        }
        self.undealt.push(Entry { row: row as u32, column: column as u32, word: W::holding(bits.unwrap_or(0)) });
        if self.undealt.len() < BATCH { Ok(()) } else { self.deal() }
    }

    #[inline(never)]
    fn deal(&mut self) -> Result<()> {
        self.undealt.drain(..).try_for_each(|entry| {
            let band = &mut self.bands[entry.row as usize >> self.shift];
            if band.capacity() == 0 {
                *band = memory::with_capacity(self.band_capacity)?;
            }
            memory::push(band, entry)
        })
    }

    fn len(&self) -> usize {
        self.undealt.len() + self.bands.iter().map(Vec::len).sum::<usize>()
    }
}

/// One band's entries and its share of the result.
struct Band<'a, W> {
    parts: Vec<Vec<Entry<W>>>,
    first_row: usize,
    start: usize,
    row_lengths: &'a mut [u32],
    columns: &'a mut [u32],
    values: &'a mut [W],
}

/// What sorting leaves of a band.
struct SortedBand {
    start: usize,
    /// How much of its share is used, which is less than all of it if entries repeat.
    length: usize,
    repeated: Vec<Position>,
}

/// Takes the row, the column and the number of an entry.
pub(crate) type Visit<'a> = &'a mut dyn FnMut(usize, usize, Number) -> Result<()>;

impl Assembly {
    /// Whether an element needs a [`Word`] of 64 bits.
    pub fn is_wide(self) -> bool {
        self.conversion.dtype.size() > size_of::<u32>()
    }

    /// The matrix of about `expected` entries that `list` shows. It may be called a second time: see [`Repeats`].
    pub fn build_from_list(self, expected: usize, mut list: impl FnMut(Visit<'_>) -> Result<()>) -> Result<Array> {
        if self.is_wide() { self.collect::<u64>(expected, &mut list) } else { self.collect::<u32>(expected, &mut list) }
    }

    fn collect<W: Word>(self, expected: usize, list: &mut dyn FnMut(Visit<'_>) -> Result<()>) -> Result<Array> {
        let mut entries = Entries::<W>::new(self.shape[0], expected, 1)?;
        list(&mut |row, column, number| entries.push(row, column, self.conversion.element(number)))?;
        self.build(vec![entries], |repeats| list(&mut |row, column, number| repeats.add(row, column, number)))
    }

    /// Sorts clones of one [`Entries`] into a matrix. If any repeat or do not fit, `read_again` must add the file's own
    /// numbers.
    pub fn build<W: Word>(
        self,
        mut parts: Vec<Entries<W>>,
        read_again: impl FnOnce(&mut Repeats) -> Result<()>,
    ) -> Result<Array> {
        let has_misfit = parts.iter().any(|part| part.has_misfit);
        parts.iter_mut().try_for_each(Entries::deal)?;
        let count: usize = parts.iter().map(Entries::len).sum();
        ensure!(count <= limits::BLOCKS, "{count} entries are more than the limit of {}", limits::BLOCKS);
        let mut offsets = memory::zeroed(self.shape[0] + 1)?;
        let mut columns = memory::zeroed(count)?;
        let mut values = memory::zeroed(count)?;
        let bands = sort_bands(parts, &mut offsets[1..], &mut columns, &mut values)?;

        // Repeats have left gaps between the bands.
        let mut end = 0;
        let mut repeated = memory::with_capacity(bands.iter().map(|band| band.repeated.len()).sum())?;
        for band in bands {
            if band.start != end {
                columns.copy_within(band.start..band.start + band.length, end);
                values.copy_within(band.start..band.start + band.length, end);
            }
            end += band.length;
            repeated.extend(band.repeated);
        }
        memory::shorten(&mut columns, end);
        memory::shorten(&mut values, end);
        layout::accumulate(&mut offsets);
        let pattern = Pattern::new(self.shape, 1, offsets, columns)?;

        if has_misfit || !repeated.is_empty() {
            let mut repeats = Repeats::new(repeated, self.conversion)?;
            read_again(&mut repeats)?;
            self.store_sums(repeats, &pattern, &mut values)?;
        }
        Array::sparse(pattern, Buffer::from_words(self.conversion.dtype, values)?)
    }

    fn store_sums<W: Word>(self, repeats: Repeats, pattern: &Pattern, values: &mut [W]) -> Result<()> {
        let pattern = pattern.view();
        for ((row, column), sum) in repeats.into_sums() {
            let row = row as usize;
            let at = pattern.row_range(row).start + pattern.row(row).partition_point(|&other| other < column);
            values[at] = self.conversion.apply(sum).map(W::holding).context(|| {
                format!("the sum of the entries at row {}, column {}", row + self.base, column as usize + self.base)
            })?;
        }
        Ok(())
    }
}

/// Gives each band its share of the result, and sorts the bands on several threads. Returns them in order.
fn sort_bands<W: Word>(
    mut parts: Vec<Entries<W>>,
    row_lengths: &mut [u32],
    mut free_columns: &mut [u32],
    mut free_values: &mut [W],
) -> Result<Vec<SortedBand>> {
    let thread_count = threads::count(free_columns.len() / (2 * ENTRIES_PER_BAND));
    let height = 1 << parts[0].shift;
    let mut start = 0;
    let bands = row_lengths.chunks_mut(height).enumerate().map(|(band, row_lengths)| {
        let parts: Vec<_> = parts.iter_mut().map(|part| std::mem::take(&mut part.bands[band])).collect();
        let length = parts.iter().map(Vec::len).sum();
        let columns = free_columns.split_off_mut(..length).expect("the bands add up to the count");
        let values = free_values.split_off_mut(..length).expect("the bands add up to the count");
        start += length;
        Band { parts, first_row: band * height, start: start - length, row_lengths, columns, values }
    });
    let bands = Mutex::new(bands);
    let next = || bands.lock().expect("no thread panics").next();
    let by_thread = threads::run(thread_count, &|| {
        let mut keys = Vec::new();
        std::iter::from_fn(next).map(|band| band.sort(&mut keys)).collect::<Vec<_>>()
    });
    let mut sorted = by_thread.into_iter().flatten().collect::<Result<Vec<_>>>()?;
    sorted.sort_by_key(|band| band.start);
    Ok(sorted)
}

impl<W: Word> Band<'_, W> {
    /// Fills its share of the result. `keys` is room to work in: a key is an entry's column and its word.
    fn sort(self, keys: &mut Vec<(u32, W)>) -> Result<SortedBand> {
        let Band { parts, first_row, start, row_lengths, columns, values } = self;
        if let Some(more) = columns.len().checked_sub(keys.len()) {
            memory::reserve(keys, more, columns.len())?;
            keys.resize(columns.len(), (0, W::zeroed()));
        }
        // Most files give a row's entries together, and are then counted and placed a run at a time.
        let runs = || parts.iter().flat_map(|part| part.chunk_by(|a, b| a.row == b.row));
        runs().for_each(|run| row_lengths[run[0].row as usize - first_row] += run.len() as u32);
        // Each length becomes where its row starts and, once the row is placed, where it ends.
        let mut total = 0;
        row_lengths.iter_mut().for_each(|length| total += std::mem::replace(length, total));
        runs().for_each(|run| {
            let place = &mut row_lengths[run[0].row as usize - first_row];
            for (key, entry) in keys[*place as usize..].iter_mut().zip(run) {
                *key = (entry.column, entry.word);
            }
            *place += run.len() as u32;
        });
        drop(parts);

        let mut row_start = 0;
        let mut length = 0;
        let mut repeated = Vec::new();
        for (row, slot) in (first_row..).zip(row_lengths) {
            let row_end = *slot as usize;
            let length_before = length;
            let keys = &mut keys[row_start..row_end];
            keys.sort_unstable_by_key(|&(column, _)| column);
            for same_column in keys.chunk_by(|a, b| a.0 == b.0) {
                (columns[length], values[length]) = same_column[0];
                if same_column.len() > 1 {
                    memory::push(&mut repeated, (row as u32, columns[length]))?;
                }
                length += 1;
            }
            *slot = (length - length_before) as u32;
            row_start = row_end;
        }
        Ok(SortedBand { start, length, repeated })
    }
}

/// The row or column that owns a place, going by compressed offsets that cover it.
pub(crate) fn owner(offsets: &[u32], place: usize) -> usize {
    offsets.partition_point(|&offset| offset as usize <= place) - 1
}

/// Whether the columns of every row ascend with no repeats, so that checked CSR arrays are a pattern as they are.
pub(crate) fn is_sorted(offsets: &[u32], columns: &[u32]) -> bool {
    offsets.windows(2).all(|ends| columns[ends[0] as usize..ends[1] as usize].is_sorted_by(|a, b| a < b))
}

/// Checks the offsets of `lines` compressed rows or columns, and returns how many entries they cover.
pub(crate) fn check_offsets(offsets: &[u32], lines: usize) -> Result<usize> {
    ensure!(offsets.len() == lines + 1, "expected {} offsets, found {}", lines + 1, offsets.len());
    ensure!(offsets[0] == 0, "the first offset must be 0, not {}", offsets[0]);
    if let Some(pair) = offsets.windows(2).find(|pair| pair[0] > pair[1]) {
        bail!("offsets must not fall, but {} follows {}", pair[1], pair[0]);
    }
    Ok(offsets[lines] as usize)
}

/// Checks indices that count from 0.
pub(crate) fn check_indices(indices: &[u32], size: usize, axis: &str) -> Result<()> {
    match indices.iter().find(|&&index| index as usize >= size) {
        Some(index) => bail!("{axis} {index} is outside the {size} {axis}s, which count from 0"),
        None => Ok(()),
    }
}
