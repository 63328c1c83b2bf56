//! A bucket's meta-information: sub-groups of 16-bit words, then a zero word.
//!
//! A sub-group is some rows of one partition. Its header is the id, the partition's x and y, the counts of rows and of
//! entries, the header's own length and an entry's; then the workers' shares. Each row is its index, its count and its
//! entries. The sizes are those of the IPU's kernels, since they count in exchange and memory.

use std::iter;

const COMMON_WORDS: usize = 7;
const ELEMENT_WISE_WORDS: usize = 9;
const PRODUCT_SHARE_WORDS: usize = 5;
const GRADIENT_SHARE_WORDS: usize = 4;
/// A row's index and count.
pub(crate) const ROW_WORDS: usize = 2;
/// A row costs a worker about as much as this many entries.
const ROW_WEIGHT: usize = 4;

/// Which optional parts a sub-group has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Form {
    /// The header deals rows to the workers. Block kernels split the dense columns instead.
    pub element_wise: bool,
    /// The header deals entries to the workers of a weight gradient.
    pub gradient: bool,
    /// 1 for a column; 2 for a column and the place of its value in the bucket.
    pub entry_words: usize,
    pub workers: usize,
}

impl Form {
    pub fn header_words(self) -> usize {
        let product = ELEMENT_WISE_WORDS + PRODUCT_SHARE_WORDS * self.workers;
        match (self.gradient, self.element_wise) {
            (true, _) => gradient_start(self.element_wise, self.workers) + GRADIENT_SHARE_WORDS * self.workers,
            (false, true) => product,
            (false, false) => COMMON_WORDS,
        }
    }

    /// Appends a sub-group. Each of `rows` is an index and a count, and `entries` gives their words, row after row.
    pub fn write(self, words: &mut Vec<u16>, [id, x, y]: [usize; 3], rows: &[[usize; 2]], mut entries: &[u16]) {
        let start = words.len();
        let header = self.header_words();
        let total = entries.len() / self.entry_words;
        let put = |words: &mut Vec<u16>, numbers: &[usize]| words.extend(numbers.iter().map(|&number| number as u16));
        put(words, &[id, x, y, rows.len(), total, header, self.entry_words]);
        if self.element_wise {
            words.resize(start + ELEMENT_WISE_WORDS, 0);
            deal_rows(rows, self.workers, |share| put(words, &share));
        }
        if self.gradient {
            words.resize(start + gradient_start(self.element_wise, self.workers), 0);
            deal_entries(rows, total, self.workers, |share| put(words, &share));
        }
        for &[index, count] in rows {
            put(words, &[index, count]);
            words.extend_from_slice(entries.split_off(..count * self.entry_words).expect("the counts add up"));
        }
    }

    /// Appends the transpose of a sub-group, with entries that point into that one's values.
    pub fn write_transposed(self, words: &mut Vec<u16>, group: SubGroup) {
        let mut entries = Vec::with_capacity(group.load().entries);
        for row in group.rows() {
            let places = row.entries.iter().zip(row.first_value..);
            entries.extend(places.map(|(&column, place)| (column, [row.index as u16, place as u16])));
        }
        entries.sort_unstable();
        let rows: Vec<_> = entries.chunk_by(|a, b| a.0 == b.0).map(|row| [row[0].0.into(), row.len()]).collect();
        let entries: Vec<_> = entries.iter().flat_map(|entry| entry.1).collect();
        let [x, y] = group.partition();
        self.write(words, [group.id(), x, y], &rows, &entries);
    }
}

fn gradient_start(element_wise: bool, workers: usize) -> usize {
    if element_wise { ELEMENT_WISE_WORDS + PRODUCT_SHARE_WORDS * workers + 1 } else { COMMON_WORDS }
}

/// Gives each worker its first row, its rows, their entries, and which of how many parts of the dense columns it takes.
fn deal_rows(rows: &[[usize; 2]], workers: usize, mut share: impl FnMut([usize; PRODUCT_SHARE_WORDS])) {
    if rows.len() < workers {
        let parts = workers / rows.len().max(1);
        return (0..workers).for_each(|worker| match rows.get(worker / parts) {
            Some(&[_, count]) => share([worker / parts, 1, count, worker % parts, parts]),
            None => share([0, 0, 0, 0, 1]),
        });
    }
    let weight = |row: usize| ROW_WEIGHT + rows[row][1];
    let mut next = 0;
    let mut left = (0..rows.len()).map(weight).sum::<usize>();
    for waiting in (1..=workers).rev() {
        let first = next;
        let mut taken = 0;
        // A worker takes the next row if that brings it nearer to an equal share.
        while next < rows.len() && (taken == 0 || (2 * taken + weight(next)) * waiting <= 2 * left) {
            taken += weight(next);
            next += 1;
        }
        left -= taken;
        share([first, next - first, taken - ROW_WEIGHT * (next - first), 0, 1]);
    }
}

/// Gives each worker its first row, the rows that it touches, its entries and the first of them.
fn deal_entries(
    rows: &[[usize; 2]],
    total: usize,
    workers: usize,
    mut share: impl FnMut([usize; GRADIENT_SHARE_WORDS]),
) {
    let mut row = 0;
    let mut row_start = 0;
    let mut row_of = |entry: usize| {
        while entry >= row_start + rows[row][1] {
            row_start += rows[row][1];
            row += 1;
        }
        row
    };
    for worker in 0..workers {
        let start = total * worker / workers;
        let end = total * (worker + 1) / workers;
        if start == end {
            share([0; GRADIENT_SHARE_WORDS]);
        } else {
            let first = row_of(start);
            share([first, row_of(end - 1) + 1 - first, end - start, start]);
        }
    }
}

/// An amount of work: rows, and the entries in all of them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Load {
    pub rows: usize,
    pub entries: usize,
}

impl iter::Sum for Load {
    fn sum<I: Iterator<Item = Self>>(loads: I) -> Self {
        loads
            .fold(Self::default(), |sum, load| Self { rows: sum.rows + load.rows, entries: sum.entries + load.entries })
    }
}

/// One sub-group of a bucket.
#[derive(Clone, Copy)]
pub(crate) struct SubGroup<'a> {
    header: &'a [u16],
    body: &'a [u16],
    first_value: usize,
}

/// One row of a sub-group.
pub(crate) struct Row<'a> {
    pub index: usize,
    /// The place in the bucket of the first entry's value or block.
    pub first_value: usize,
    pub entries: &'a [u16],
}

impl<'a> SubGroup<'a> {
    /// The sub-groups of one bucket.
    #[inline]
    pub fn all(mut words: &'a [u16]) -> impl Iterator<Item = Self> {
        let mut first_value = 0;
        iter::from_fn(move || {
            words.first().filter(|&&id| id != 0)?;
            let [rows, entries, header, entry_words] = [3, 4, 5, 6].map(|word| usize::from(words[word]));
            let (header, rest) = words.split_at(header.max(COMMON_WORDS));
            let body;
            (body, words) = rest.split_at(ROW_WORDS * rows + entry_words * entries);
            first_value += entries;
            Some(Self { header, body, first_value: first_value - entries })
        })
    }

    #[inline]
    pub fn id(self) -> usize {
        self.header[0].into()
    }

    /// The partition's x and y.
    #[inline]
    pub fn partition(self) -> [usize; 2] {
        [self.header[1].into(), self.header[2].into()]
    }

    #[inline]
    pub fn load(self) -> Load {
        Load { rows: self.header[3].into(), entries: self.header[4].into() }
    }

    #[inline(always)]
    pub fn rows(self) -> Rows<'a> {
        Rows { words: self.body, entry_words: self.header[6].into(), first_value: self.first_value }
    }

    /// Each worker's load in an element-wise product, and into how many parts its dense columns are cut.
    pub fn product_shares(self, workers: usize) -> impl Iterator<Item = (Load, usize)> + 'a {
        let shares = self.header[ELEMENT_WISE_WORDS..][..PRODUCT_SHARE_WORDS * workers].as_chunks().0;
        shares
            .iter()
            .map(|&[_, rows, entries, _, parts]| (Load { rows: rows.into(), entries: entries.into() }, parts.into()))
    }

    /// Each worker's load in a weight gradient. There are none unless the form has them.
    pub fn gradient_shares(self, element_wise: bool, workers: usize) -> impl ExactSizeIterator<Item = Load> + 'a {
        let shares = self.header.get(gradient_start(element_wise, workers)..).unwrap_or_default().as_chunks().0;
        shares.iter().map(|&[_, rows, entries, _]| Load { rows: rows.into(), entries: entries.into() })
    }
}

/// The rows of a sub-group, by ascending index. A row that was spilled in parts may come more than once.
pub(crate) struct Rows<'a> {
    words: &'a [u16],
    entry_words: usize,
    first_value: usize,
}

impl<'a> Iterator for Rows<'a> {
    type Item = Row<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Row<'a>> {
        let (&[index, count], rest) = self.words.split_first_chunk()?;
        let (first_value, entries);
        (entries, self.words) = rest.split_at(usize::from(count) * self.entry_words);
        first_value = self.first_value;
        self.first_value += usize::from(count);
        Some(Row { index: index.into(), first_value, entries })
    }
}
