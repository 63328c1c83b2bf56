//! Buckets made by hand, for testing vertices against plain references.

mod cycles;
mod numbers;

use crate::dynamic_sparsity::meta::{Form, SubGroup};
use fastrand::Rng;
use tilerun_sdk::{Float, Isa, Target};

/// The id of the sub-groups that a test wants, whose x and y are these.
pub(crate) const WANTED: [usize; 3] = [5, 1, 1];
const OTHER: [usize; 3] = [4, 1, 0];

/// A sub-group: whether it is wanted, and the index and the columns of each row.
pub(crate) type Group = (bool, Vec<(usize, Vec<u16>)>);

pub(crate) struct Buckets {
    pub groups: Vec<Vec<Group>>,
    pub side: usize,
}

impl Buckets {
    /// Buckets whose sub-groups, wanted or not, lie in `grid` blocks. The first has a wanted one.
    pub fn random(count: usize, grid: [usize; 2], side: usize, rng: &mut Rng) -> Self {
        let group = |wanted: bool, rng: &mut Rng| {
            let mut indices = rng.choose_multiple(0..grid[0], rng.clone().usize(1..=grid[0]));
            indices.sort_unstable();
            let row = |index| (index, rng.choose_multiple(0..grid[1] as u16, rng.clone().usize(1..=grid[1])));
            (wanted, indices.into_iter().map(row).collect())
        };
        let bucket = |bucket| vec![group(false, rng), group(bucket == 0 || rng.bool(), rng), group(false, rng)];
        Self { groups: (0..count).map(bucket).collect(), side }
    }

    /// The shape and the words of the meta-information, which is that of the transposed matrix if asked.
    pub fn meta(&self, transposed: bool) -> ([usize; 2], Vec<u16>) {
        let form = Form { element_wise: self.side == 1, gradient: true, entry_words: 1, workers: 6 };
        let encode = |groups: &Vec<Group>| {
            let mut words = Vec::new();
            let mut mirrored = Vec::new();
            for (wanted, rows) in groups {
                let counts: Vec<_> = rows.iter().map(|(index, columns)| [*index, columns.len()]).collect();
                let columns: Vec<_> = rows.iter().flat_map(|(_, columns)| columns).copied().collect();
                form.write(&mut words, if *wanted { WANTED } else { OTHER }, &counts, &columns);
            }
            SubGroup::all(&words)
                .for_each(|group| Form { entry_words: 2, ..form }.write_transposed(&mut mirrored, group));
            if transposed { mirrored } else { words }
        };
        let mut buckets: Vec<_> = self.groups.iter().map(encode).collect();
        let len = buckets.iter().map(Vec::len).max().unwrap() + 1;
        buckets.iter_mut().for_each(|words| words.resize(len, 0));
        ([buckets.len(), len], buckets.concat())
    }

    /// The values in each bucket.
    pub fn size(&self) -> usize {
        let blocks =
            |groups: &Vec<Group>| groups.iter().flat_map(|(_, rows)| rows).map(|row| row.1.len()).sum::<usize>();
        self.groups.iter().map(blocks).max().unwrap() * self.side.pow(2)
    }

    pub fn values(&self, rng: &mut Rng) -> Vec<f32> {
        whole_numbers(self.groups.len() * self.size(), rng)
    }

    /// The row, the column and the value's place of every wanted element.
    pub fn wanted(&self) -> Vec<[usize; 3]> {
        let side = self.side;
        let mut elements = Vec::new();
        for (bucket, groups) in self.groups.iter().enumerate() {
            let mut place = bucket * self.size();
            for (wanted, (row, columns)) in
                groups.iter().flat_map(|(wanted, rows)| rows.iter().map(move |row| (wanted, row)))
            {
                for (&column, within) in
                    columns.iter().flat_map(|column| (0..side * side).map(move |within| (column, within)))
                {
                    elements.extend(wanted.then_some([
                        row * side + within / side,
                        usize::from(column) * side + within % side,
                        place,
                    ]));
                    place += 1;
                }
            }
        }
        elements
    }
}

/// Numbers whose sums are exact in any order, in half too.
pub(crate) fn whole_numbers(count: usize, rng: &mut Rng) -> Vec<f32> {
    (0..count).map(|_| rng.i8(-2..=2).into()).collect()
}

pub(crate) fn cast<T: Float>(numbers: &[f32]) -> Vec<T> {
    numbers.iter().map(|&number| T::from_f32(number)).collect()
}

/// An `mk2` for each instruction set of this CPU.
fn targets() -> impl Iterator<Item = Target> {
    Isa::available().map(|isa| {
        let mut target = Target::preset("mk2").unwrap();
        target.simd = isa;
        target
    })
}
