//! A sparse matrix from entries in any order, with repeats.
//!
//! Entries are dealt into bands of rows as they arrive. Each band is then sorted within the cache and freed, so the
//! time per entry hardly depends on the matrix's size or order.

use crate::{
    element::{Bits, Buffer, Conversion, Elements, Number, decode},
    layout, memory, threads,
};
use std::sync::Mutex;
use tilerun_model::{Array, Context, Pattern, Result, Values, bail, ensure, limits};

const ENTRIES_PER_BAND: usize = if cfg!(fuzzing) { 4 } else { 1 << 15 };
/// The ends of all bands are written in turn, and should stay in the cache too.
const MOST_BANDS: usize = 256;
/// Entries dealt at a time. In a loop of their own, the cache misses overlap.
const BATCH: usize = if cfg!(fuzzing) { 3 } else { 1024 };

#[derive(Clone, Copy)]
struct Entry {
    row: u32,
    column: u32,
    bits: Bits,
}

/// What a matrix's entries become.
#[derive(Clone, Copy)]
pub(crate) struct Assembly {
    pub shape: [usize; 2],
    pub conversion: Conversion,
    /// Whether the file holds integers, whose sums must be exact too.
    pub integers: bool,
    /// What the file calls its first row and column.
    pub base: usize,
}

/// The entries that one thread has found.
#[derive(Clone)]
pub(crate) struct Entries {
    /// A band has `1 << shift` rows.
    shift: u32,
    bands: Vec<Vec<Entry>>,
    /// What a band starts with room for. Growing from nothing would leave as much again behind in the heap.
    band_capacity: usize,
    undealt: Vec<Entry>,
}

impl Entries {
    /// No entries yet, of about `expected` that `threads` will find between them.
    pub fn new(rows: usize, expected: usize, threads: usize) -> Result<Self> {
        memory::check_items(expected, size_of::<Entry>())?;
        let height = rows.div_ceil((expected / ENTRIES_PER_BAND).clamp(1, MOST_BANDS)).next_power_of_two();
        let bands = vec![Vec::new(); rows.div_ceil(height)];
        let band_capacity = (expected + expected / 8) / (bands.len().max(1) * threads);
        Ok(Self { shift: height.ilog2(), bands, band_capacity, undealt: Vec::new() })
    }

    /// Adds an entry, which must lie inside the matrix.
    #[inline(always)]
    pub fn push(&mut self, row: usize, column: usize, bits: Bits) -> Result<()> {
        self.undealt.push(Entry { row: row as u32, column: column as u32, bits });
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

    pub fn len(&self) -> usize {
        self.undealt.len() + self.bands.iter().map(Vec::len).sum::<usize>()
    }
}

/// One band's entries and its share of the result.
struct Band<'a> {
    parts: Vec<Vec<Entry>>,
    first_row: usize,
    start: usize,
    row_lengths: &'a mut [u32],
    columns: &'a mut [u32],
    values: &'a mut [Bits],
}

impl Assembly {
    /// Sorts clones of one [`Entries`] into a matrix, summing repeats. The order of arrival makes no difference.
    pub fn build(self, mut parts: Vec<Entries>) -> Result<Array> {
        parts.iter_mut().try_for_each(Entries::deal)?;
        let count: usize = parts.iter().map(Entries::len).sum();
        ensure!(count <= limits::BLOCKS, "{count} entries are more than the limit of {}", limits::BLOCKS);
        let mut offsets = memory::zeroed(self.shape[0] + 1)?;
        let (mut columns, mut values) = (memory::zeroed(count)?, memory::zeroed(count)?);

        let height = 1 << parts[0].shift;
        let (mut start, mut free_columns, mut free_values) = (0, &mut columns[..], &mut values[..]);
        let bands = offsets[1..].chunks_mut(height).enumerate().map(|(band, row_lengths)| {
            let parts: Vec<_> = parts.iter_mut().map(|part| std::mem::take(&mut part.bands[band])).collect();
            let length = parts.iter().map(Vec::len).sum();
            let columns = free_columns.split_off_mut(..length).expect("the bands add up to the count");
            let values = free_values.split_off_mut(..length).expect("the bands add up to the count");
            start += length;
            Band { parts, first_row: band * height, start: start - length, row_lengths, columns, values }
        });
        let bands = Mutex::new(bands);
        let next = || bands.lock().expect("no thread panics").next();
        let sorted = threads::run(threads::count(count / (2 * ENTRIES_PER_BAND)), &|| {
            let mut keys = Vec::new();
            std::iter::from_fn(next).map(|band| (band.start, self.sort(band, &mut keys))).collect::<Vec<_>>()
        });
        let mut sorted: Vec<_> = sorted.into_iter().flatten().collect();
        sorted.sort_by_key(|(start, _)| *start);

        // Summed repeats have left gaps between the bands.
        let mut end = 0;
        for (start, length) in sorted {
            let length = length?;
            if start != end {
                columns.copy_within(start..start + length, end);
                values.copy_within(start..start + length, end);
            }
            end += length;
        }
        memory::shorten(&mut columns, end);
        memory::shorten(&mut values, end);
        layout::accumulate(&mut offsets);
        Array::sparse(Pattern::new(self.shape, 1, offsets, columns)?, Buffer::from_bits(self.conversion.dtype, values)?)
    }

    /// Fills a band's share of the result and returns how much of it is used.
    fn sort(self, band: Band<'_>, keys: &mut Vec<u64>) -> Result<usize> {
        let Band { parts, first_row, row_lengths, columns, values, .. } = band;
        if let Some(more) = columns.len().checked_sub(keys.len()) {
            memory::reserve(keys, more, columns.len())?;
            keys.resize(columns.len(), 0);
        }
        // Most files give a row's entries together, and are then counted and placed a run at a time.
        let runs = || parts.iter().flat_map(|part| part.chunk_by(|a, b| a.row == b.row));
        runs().for_each(|run| row_lengths[run[0].row as usize - first_row] += run.len() as u32);
        let mut total = 0;
        row_lengths.iter_mut().for_each(|length| total += std::mem::replace(length, total));
        runs().for_each(|run| {
            let place = &mut row_lengths[run[0].row as usize - first_row];
            for (key, entry) in keys[*place as usize..].iter_mut().zip(run) {
                // With the value in the key, repeats are summed in an order that threads cannot change.
                *key = u64::from(entry.column) << 32 | u64::from(entry.bits);
            }
            *place += run.len() as u32;
        });
        drop(parts);
        let (mut start, mut used) = (0, 0);
        for (row, end) in (first_row..).zip(row_lengths) {
            let (keys, before) = (&mut keys[start..*end as usize], used);
            keys.sort_unstable();
            for repeats in keys.chunk_by(|a, b| a >> 32 == b >> 32) {
                columns[used] = (repeats[0] >> 32) as u32;
                values[used] = if let [only] = repeats { *only as Bits } else { self.sum(row, repeats)? };
                used += 1;
            }
            (start, *end) = (*end as usize, (used - before) as u32);
        }
        Ok(used)
    }

    fn sum(self, row: usize, repeats: &[u64]) -> Result<Bits> {
        let values = repeats.iter().map(|&key| decode(self.conversion.dtype, key as Bits));
        let sum = match self.integers {
            true => Number::Integer(values.map(|value| value as i128).sum()),
            false => Number::Real(values.sum()),
        };
        let (row, column) = (row + self.base, (repeats[0] >> 32) as usize + self.base);
        self.conversion.apply(sum).context(|| format!("the sum of the entries at row {row}, column {column}"))
    }

    /// A matrix from checked CSR arrays, whose rows may be unsorted or repeat a column.
    pub fn build_csr(self, offsets: Vec<u32>, columns: Vec<u32>, values: Values) -> Result<Array> {
        let rows = || offsets.windows(2).map(|ends| ends[0] as usize..ends[1] as usize);
        if rows().all(|row| columns[row].is_sorted_by(|a, b| a < b)) {
            return Array::sparse(Pattern::new(self.shape, 1, offsets, columns)?, values);
        }
        let mut entries = Entries::new(self.shape[0], columns.len(), 1)?;
        for (row, mut places) in rows().enumerate() {
            places.try_for_each(|at| entries.push(row, columns[at] as usize, Elements::of(&values).bits(at)))?;
        }
        drop((offsets, columns, values));
        self.build(vec![entries])
    }
}

/// Checks the offsets of `lines` compressed rows or columns that hold `count` entries.
pub(crate) fn check_offsets(offsets: &[u32], lines: usize, count: usize) -> Result<()> {
    ensure!(offsets.len() == lines + 1, "expected {} offsets, found {}", lines + 1, offsets.len());
    ensure!(offsets[0] == 0, "the first offset must be 0, not {}", offsets[0]);
    if let Some(pair) = offsets.windows(2).find(|pair| pair[0] > pair[1]) {
        bail!("offsets must not fall, but {} follows {}", pair[1], pair[0]);
    }
    let last = offsets[lines];
    ensure!(last as usize == count, "the last offset must be the number of entries, {count}, not {last}");
    Ok(())
}

/// Checks indices that count from 0.
pub(crate) fn check_indices(indices: &[u32], size: usize, axis: &str) -> Result<()> {
    match indices.iter().find(|&&index| index as usize >= size) {
        Some(index) => bail!("{axis} {index} is outside the {size} {axis}s, which count from 0"),
        None => Ok(()),
    }
}
