//! Deals a pattern's non-zeros to tiles.

use super::census::{Census, tiles_of_bands};
use std::ops::Range;
use tilerun_sdk::{PatternRef, fits};

/// Who multiplies what. Every slice of Z has its own tiles and deals R to them in the same way.
///
/// Rows, columns and entries count blocks. The *device order* of the entries is band by band, and row by row in each.
#[derive(Debug)]
pub(super) struct Partition {
    pub slices: usize,
    /// The columns of Z in a vector, of which a slice has a whole number.
    grain: usize,
    pub bands: Vec<BandTiles>,
    /// One for each tile of a slice.
    pub runs: Vec<TileRun>,
    /// For each entry in device order, its number in the pattern.
    pub sources: Vec<u32>,
    /// For each entry in device order, its column's place among those of its run.
    pub local_columns: Vec<u16>,
    /// For each row of partial sums, the row of Q that it adds to.
    pub partial_rows: Vec<u32>,
    /// For each row of partial sums, how many entries it has.
    pub row_lengths: Vec<u16>,
}

#[derive(Debug)]
pub(super) struct BandTiles {
    /// The columns of R, but for nearly empty ones, which all belong to the last bands.
    pub columns: Range<usize>,
    pub tiles: Range<usize>,
}

/// One tile's part of R.
#[derive(Debug)]
pub(super) struct TileRun {
    pub entries: Range<usize>,
    pub partial_rows: Range<usize>,
    /// The columns whose rows of S the tile receives, ascending.
    pub columns: Vec<u32>,
}

/// What one tile has to do, in blocks.
#[derive(Debug, Clone, Copy)]
pub(super) struct RunSize {
    pub entries: usize,
    pub rows: usize,
    pub columns: usize,
}

impl Partition {
    /// Cuts the columns into bands and deals each band's entries in equal runs to its share of `tiles` tiles.
    pub fn new(pattern: PatternRef, census: &Census, bands: usize, tiles: usize, slices: usize, grain: usize) -> Self {
        let bands = census.bands(bands);
        let order = &census.columns.order;
        let mut band_of = vec![0u8; order.len()];
        let mut next = Vec::new();
        let mut start = 0;
        for (number, band) in bands.iter().enumerate() {
            order[band.places.clone()].iter().for_each(|&column| band_of[column as usize] = number as u8);
            next.push(start);
            start += band.entries;
        }
        let mut sources = vec![0; pattern.block_count()];
        let mut rows = vec![0; pattern.block_count()];
        for &row in &census.rows.order {
            for (source, &column) in pattern.row_range(row as usize).zip(pattern.row(row as usize)) {
                let place = &mut next[usize::from(band_of[column as usize])];
                sources[*place] = source as u32;
                rows[*place] = row;
                *place += 1;
            }
        }

        let mut partition = Self {
            slices,
            grain,
            bands: Vec::new(),
            runs: Vec::new(),
            local_columns: Vec::with_capacity(sources.len()),
            sources,
            partial_rows: Vec::new(),
            row_lengths: Vec::new(),
        };
        let mut places = vec![None; order.len()];
        let first_column = |place: usize| match place {
            0 => 0,
            _ => order[..census.columns.heavy].get(place).map_or(order.len(), |&column| column as usize),
        };
        for ((band, tiles), end) in bands.iter().zip(tiles_of_bands(&bands, tiles)).zip(next) {
            let columns = first_column(band.places.start)..first_column(band.places.end);
            partition.bands.push(BandTiles { columns, tiles: partition.runs.len()..partition.runs.len() + tiles });
            let mut all = order[band.places.clone()].to_vec();
            all.sort_unstable();
            for tile in 0..tiles {
                partition.add_run(pattern, even_part(end - band.entries..end, tile, tiles), &rows, &all, &mut places);
            }
        }
        partition
    }

    /// `band` is all the band's columns. `places` has a `None` for each column of R, before and after.
    fn add_run(
        &mut self,
        pattern: PatternRef,
        entries: Range<usize>,
        rows: &[u32],
        band: &[u32],
        places: &mut [Option<u16>],
    ) {
        let first_row = self.partial_rows.len();
        for row in rows[entries.clone()].chunk_by(|a, b| a == b) {
            self.partial_rows.push(row[0]);
            self.row_lengths.push(row.len() as u16);
        }
        let used = self.sources[entries.clone()].iter().map(|&source| pattern.columns()[source as usize]);
        let mut columns: Vec<u32> =
            used.clone().filter(|&column| places[column as usize].replace(0).is_none()).collect();
        if pattern.block() == 1 && columns.len() as f64 >= fits::NEARLY_ALL_OF_A_BAND * band.len() as f64 {
            columns = band.to_vec();
        }
        columns.sort_unstable();
        // The search refuses a partition whose places or lengths do not fit their words.
        columns.iter().enumerate().for_each(|(place, &column)| places[column as usize] = Some(place as u16));
        self.local_columns.extend(used.map(|column| places[column as usize].unwrap_or(0)));
        columns.iter().for_each(|&column| places[column as usize] = None);
        self.runs.push(TileRun { entries, partial_rows: first_row..self.partial_rows.len(), columns });
    }

    pub fn loads(&self) -> impl Iterator<Item = RunSize> {
        let load = |run: &TileRun| RunSize {
            entries: run.entries.len(),
            rows: run.partial_rows.len(),
            columns: run.columns.len(),
        };
        self.runs.iter().map(load)
    }

    /// For each tile of a slice, in elements: the smallest box of R that has all its values, and how many those are.
    pub fn boxes(&self, block: usize) -> impl Iterator<Item = ([Range<usize>; 2], usize)> {
        self.runs.iter().map(move |run| {
            let rows = self.partial_rows[run.partial_rows.clone()].iter().copied();
            let columns = self.local_columns[run.entries.clone()].iter().map(|&place| run.columns[usize::from(place)]);
            ([extent(rows, block), extent(columns, block)], run.entries.len() * block * block)
        })
    }

    /// The columns in a slice of a Z of length `batch`, padding included.
    pub fn width(&self, batch: usize) -> usize {
        slice_width(batch, self.slices, self.grain)
    }

    /// The columns that each slice has. A batch that is shorter than the one planned for may leave the last ones out.
    pub fn slice_ranges(&self, batch: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let width = self.width(batch);
        (0..batch.max(1)).step_by(width.max(1)).map(move |start| start..batch.min(start + width))
    }
}

/// The elements from the least to the greatest of some places of blocks.
fn extent(places: impl Iterator<Item = u32> + Clone, block: usize) -> Range<usize> {
    let ends = places.clone().min().zip(places.max());
    ends.map_or(0..0, |(least, most)| least as usize * block..(most as usize + 1) * block)
}

/// The columns in each of `slices` slices of `batch`, in whole vectors of `grain`.
pub(super) fn slice_width(batch: usize, slices: usize, grain: usize) -> usize {
    batch.div_ceil(slices).next_multiple_of(grain)
}

/// Part `part` of `parts` nearly equal ones.
pub(super) fn even_part(whole: Range<usize>, part: usize, parts: usize) -> Range<usize> {
    let cut = |part: usize| whole.start + (whole.len() * part).div_ceil(parts);
    cut(part)..cut(part + 1)
}
