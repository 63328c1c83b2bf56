//! Lays a chunk out in the order that the sliced kernel walks it.

use crate::sparse::source::{PADDING, Rows, longest_first};
use tilerun_simd::MAX_LANES;

/// The most rows in a chunk: sorting more would scatter the accesses to both dense matrices.
pub const MAX_CHUNK: usize = 1024;
/// How many neighbouring values of a block share a column number.
pub const NEIGHBOURS: usize = 4;
/// x86 scales an index by up to eight bytes for free, so doubled column numbers reach rows of four floats.
pub const COLUMN_SCALE: usize = 2;
/// Adding up a long row's lanes costs about as much as this many steps.
const FOLD_STEPS: usize = 2;
/// Column numbers may be loaded four bytes at a time.
const SPARE_COLUMNS: usize = size_of::<u32>() / size_of::<u16>();
/// The cost of a step that gathers, in the units of [`Slicing::window_cost`].
const GATHER_COST: usize = 100;

/// The choices for a sliced operand.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Slicing {
    /// The lanes of the token that will multiply it.
    pub lanes: usize,
    /// Whether the dense operand has one column. If not, column numbers are multiplied by [`COLUMN_SCALE`].
    pub one_column: bool,
    /// Whether every row counts as long, and has a column number for each [`NEIGHBOURS`] values only. One column only.
    pub in_blocks: bool,
    /// If slices may use windows, what a step costs, in percent of one that gathers. One column only.
    pub window_cost: Option<usize>,
}

impl Slicing {
    /// The most words that a matrix with this many rows, values and chunks is packed in, without windows.
    pub fn max_words(self, rows: usize, values: usize, chunks: usize) -> usize {
        // No choice of long rows costs more steps than taking those from this length on.
        const LONG: usize = 128;
        assert!(self.window_cost.is_none());
        let long_rows = if self.in_blocks { rows } else { values / LONG };
        values + self.lanes * ((1 + FOLD_STEPS) * long_rows + values.min(LONG * chunks))
    }
}

/// Rows that have a lane each.
#[derive(Clone, Copy)]
pub(super) struct Slice {
    pub steps: u32,
    pub uses_windows: bool,
}

/// Column numbers, followed by a few spare ones.
pub(super) enum Columns {
    Short(Vec<u16>),
    Wide(Vec<u32>),
}

/// A packed chunk. It has a vector of words for each step: the long rows come first, then the slices.
///
/// The kernel indexes without checks, relying on this: the steps add up to the words; `columns` has a number for each
/// word, or each run of neighbours, of a step that gathers; `windows` and `choices` have a number and a vector of them
/// for each other step; and no column, run or window reaches past the matrix's width.
pub struct Index {
    pub(super) rows: usize,
    pub(super) words: usize,
    /// The steps of each long row.
    pub(super) long: Vec<u32>,
    pub(super) slices: Vec<Slice>,
    pub(super) columns: Columns,
    /// The first column of each window.
    pub(super) windows: Vec<u32>,
    /// Each lane's place in its window.
    pub(super) choices: Vec<u8>,
    /// Where each row's sum is, then zeros up to a whole vector; or nothing if the rows are in order. The slices' sums
    /// come first.
    pub(super) places: Vec<u16>,
}

/// The rows in the order that they are packed in, and how.
struct Arrangement {
    order: Vec<u16>,
    long_rows: usize,
    slices: Vec<Slice>,
    cost: usize,
}

/// The index and the words of these rows.
pub fn pack(rows: Rows, slicing: Slicing) -> (Index, Vec<u32>) {
    assert!(rows.count() <= MAX_CHUNK && slicing.lanes <= MAX_LANES && rows.width <= i32::MAX as usize);
    let window_cost = slicing.window_cost.filter(|_| rows.width >= 2 * slicing.lanes);
    let slicing = Slicing { window_cost, ..slicing };
    let sorted = arrange_sorted(rows, slicing);
    let Arrangement { order, long_rows, slices, .. } = arrange_in_order(rows, slicing, sorted.cost).unwrap_or(sorted);

    let lanes = slicing.lanes;
    let mut packing = Packing::default();
    let long = order[..long_rows].iter().map(|&row| packing.add_long(rows, row.into(), slicing)).collect();
    for (members, slice) in order[long_rows..].chunks(lanes).zip(&slices) {
        if slice.uses_windows {
            packing.add_windows(rows, members, lanes);
        } else {
            packing.add_gathers(rows, members, lanes, slice.steps as usize);
        }
    }

    let mut places = Vec::new();
    if long_rows > 0 || !order.is_sorted() {
        places.resize(rows.count().next_multiple_of(lanes), 0);
        for (rank, &row) in order.iter().enumerate() {
            let place = if rank < long_rows { slices.len() * lanes + rank } else { rank - long_rows };
            places[usize::from(row)] = place as u16;
        }
    }
    let Packing { words, columns, mut windows, mut choices } = packing;
    let scale = if slicing.one_column { 1 } else { COLUMN_SCALE };
    let scaled = columns.into_iter().map(|column| column * scale as u32).chain([0; SPARE_COLUMNS]);
    let columns = if rows.width * scale <= 1 << u16::BITS {
        Columns::Short(scaled.map(|column| column as u16).collect())
    } else {
        Columns::Wide(scaled.collect())
    };
    windows.shrink_to_fit();
    choices.shrink_to_fit();
    (Index { rows: rows.count(), words: words.len(), long, slices, columns, windows, choices, places }, words)
}

/// Longest row first, with as many long rows as is cheapest.
fn arrange_sorted(rows: Rows, Slicing { lanes, in_blocks, window_cost, .. }: Slicing) -> Arrangement {
    let lengths: Vec<usize> = (0..rows.count()).map(|row| rows.columns(row).len()).collect();
    let order = longest_first(&lengths);
    let length_at = |rank: usize| lengths[usize::from(order[rank])];

    // The steps if the rows from each rank on form slices, and if those before it are long.
    let mut sliced_from = vec![0; order.len() + lanes];
    let mut long_before = vec![0];
    for rank in (0..order.len()).rev() {
        sliced_from[rank] = length_at(rank) + sliced_from[rank + lanes];
    }
    for rank in 0..order.len() {
        long_before.push(long_before[rank] + length_at(rank).div_ceil(lanes) + FOLD_STEPS);
    }
    // Long rows always gather, so they must save more where slices are cheap.
    let cost_with = |long_rows: &usize| {
        long_before[*long_rows] * GATHER_COST
            + sliced_from[*long_rows] * window_cost.unwrap_or(GATHER_COST).midpoint(GATHER_COST)
    };
    let long_rows = if in_blocks { order.len() } else { (0..=order.len()).min_by_key(cost_with).unwrap_or(0) };

    let mut slices = Vec::new();
    let mut cost = long_before[long_rows] * GATHER_COST;
    for members in order[long_rows..].chunks(lanes) {
        let (slice, slice_cost) = cheapest_slice(rows, members, lanes, window_cost);
        slices.push(slice);
        cost += slice_cost;
    }
    // Putting the sums back in order gathers once for each slice.
    Arrangement { cost: cost + slices.len() * GATHER_COST, order, long_rows, slices }
}

/// The rows as they come, if that costs less than `budget`. Neighbouring rows often share their windows.
fn arrange_in_order(rows: Rows, Slicing { lanes, window_cost, .. }: Slicing, budget: usize) -> Option<Arrangement> {
    window_cost?;
    let order: Vec<u16> = (0..rows.count() as u16).collect();
    let mut slices = Vec::new();
    let mut cost = 0;
    for members in order.chunks(lanes) {
        let (slice, slice_cost) = cheapest_slice(rows, members, lanes, window_cost);
        // A loop whose length differs from the last one's is likely to be mispredicted.
        let surprise = slices.last().is_some_and(|last: &Slice| last.steps != slice.steps);
        slices.push(slice);
        cost += slice_cost + usize::from(surprise) * GATHER_COST;
        if cost >= budget {
            return None;
        }
    }
    Some(Arrangement { order, long_rows: 0, slices, cost })
}

/// A slice of these rows, and its cost.
fn cheapest_slice(rows: Rows, members: &[u16], lanes: usize, window_cost: Option<usize>) -> (Slice, usize) {
    let longest = members.iter().map(|&row| rows.columns(row.into()).len()).max().unwrap_or(0);
    if let Some(window_cost) = window_cost {
        let affordable = longest * GATHER_COST / window_cost;
        let steps = Windows::new(rows, members, lanes).take(affordable).count();
        if steps < affordable {
            return (Slice { steps: steps as u32, uses_windows: true }, steps * window_cost);
        }
    }
    (Slice { steps: longest as u32, uses_windows: false }, longest * GATHER_COST)
}

/// The windows of a slice. Each starts at the least column that is still to come, so none takes more steps.
struct Windows<'a> {
    /// The columns of each lane that are still to come.
    rest: [&'a [u32]; MAX_LANES],
    span: u32,
    last_start: u32,
}

impl<'a> Windows<'a> {
    fn new(rows: Rows<'a>, members: &[u16], lanes: usize) -> Self {
        let rest = std::array::from_fn(|lane| members.get(lane).map_or(&[][..], |&row| rows.columns(row.into())));
        Self { rest, span: 2 * lanes as u32, last_start: (rows.width - 2 * lanes) as u32 }
    }
}

impl Iterator for Windows<'_> {
    /// The window's first column, and a bit for each lane that takes its next entry from it.
    type Item = (u32, u32);

    fn next(&mut self) -> Option<(u32, u32)> {
        let heads = self.rest.map(|columns| columns.first().map_or(u32::MAX, |&column| column));
        let start = heads.into_iter().min().filter(|&least| least < u32::MAX)?.min(self.last_start);
        let mut takers = 0;
        for (lane, rest) in self.rest.iter_mut().enumerate() {
            let takes = heads[lane] - start < self.span;
            *rest = &rest[usize::from(takes)..];
            takers |= u32::from(takes) << lane;
        }
        Some((start, takers))
    }
}

#[derive(Default)]
struct Packing {
    words: Vec<u32>,
    columns: Vec<u32>,
    windows: Vec<u32>,
    choices: Vec<u8>,
}

impl Packing {
    /// Returns its steps.
    fn add_long(&mut self, rows: Rows, row: usize, Slicing { lanes, in_blocks, .. }: Slicing) -> u32 {
        let columns = rows.columns(row);
        let run = if in_blocks { NEIGHBOURS } else { 1 };
        let steps = columns.len().div_ceil(lanes);
        let ends = (self.words.len() + steps * lanes, self.columns.len() + steps * lanes / run);
        assert!(columns.iter().step_by(run).all(|&column| column as usize + run <= rows.width));
        self.words.extend_from_slice(rows.words(row));
        self.columns.extend(columns.iter().step_by(run));
        self.words.resize(ends.0, PADDING);
        self.columns.resize(ends.1, 0);
        steps as u32
    }

    fn add_gathers(&mut self, rows: Rows, members: &[u16], lanes: usize, steps: usize) {
        let first_word = self.words.len();
        let first_column = self.columns.len();
        self.words.resize(first_word + steps * lanes, PADDING);
        self.columns.resize(first_column + steps * lanes, 0);
        for (lane, &row) in members.iter().enumerate() {
            for (step, (&column, &word)) in rows.columns(row.into()).iter().zip(rows.words(row.into())).enumerate() {
                self.words[first_word + step * lanes + lane] = word;
                self.columns[first_column + step * lanes + lane] = column;
            }
        }
    }

    fn add_windows(&mut self, rows: Rows, members: &[u16], lanes: usize) {
        let mut taken = [0; MAX_LANES];
        for (start, mut takers) in Windows::new(rows, members, lanes) {
            let first_word = self.words.len();
            let first_choice = self.choices.len();
            self.words.resize(first_word + lanes, PADDING);
            self.choices.resize(first_choice + lanes, 0);
            self.windows.push(start);
            while takers != 0 {
                let lane = takers.trailing_zeros() as usize;
                let row = usize::from(members[lane]);
                self.words[first_word + lane] = rows.words(row)[taken[lane]];
                self.choices[first_choice + lane] = (rows.columns(row)[taken[lane]] - start) as u8;
                taken[lane] += 1;
                takers &= takers - 1;
            }
        }
    }
}
