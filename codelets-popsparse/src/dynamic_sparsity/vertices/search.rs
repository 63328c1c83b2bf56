//! Finding the wanted sub-groups in a tile's buckets, and what that costs.

use crate::dynamic_sparsity::meta::SubGroup;
use tilerun_sdk::Input;

/// The buckets in a field whose last axis is one bucket's words.
pub(crate) fn buckets(meta: &Input<u16>) -> std::slice::Chunks<'_, u16> {
    meta.chunks(meta.shape().last().copied().unwrap_or(1).max(1))
}

/// How many values each bucket has, out of `values` in all. It reads only shapes.
pub(crate) fn values_per_bucket(meta: &Input<u16>, values: usize) -> usize {
    values / meta.shape().iter().rev().skip(1).product::<usize>().max(1)
}

/// The sub-groups with this id in any of the buckets.
pub(crate) fn matching(meta: &Input<u16>, id: usize) -> impl Iterator<Item = SubGroup<'_>> {
    buckets(meta).flat_map(SubGroup::all).filter(move |group| group.id() == id)
}

/// The tile cycles of a supervisor's search.
#[derive(Clone, Copy)]
pub(crate) struct Search {
    start: u64,
    /// For each sub-group of a bucket that has nothing wanted.
    skip: u64,
    /// For a bucket that has something wanted.
    found: u64,
    /// For every two sub-groups of such a bucket, of which half are passed on average.
    pair: u64,
}

impl Search {
    pub const FORWARD: Self = Self { start: 30, skip: 32, found: 46, pair: 47 };
    pub const GRAD_A: Self = Self { start: 30, skip: 32, found: 46, pair: 46 };
    pub const TRANSPOSED: Self = Self { start: 30, skip: 32, found: 68, pair: 44 };
    pub const BLOCK: Self = Self { start: 40, skip: 33, found: 56, pair: 46 };
    pub const GRAD_W: Self = Self { start: 75, skip: 0, found: 0, pair: 26 };

    fn bucket(self, groups: u64, found: bool) -> u64 {
        if found { self.found + self.pair * (groups + 1) / 2 } else { self.skip * groups }
    }

    /// For buckets that each hold one sub-group, a wanted one.
    pub fn uniform(self, buckets: usize) -> u64 {
        self.start + buckets as u64 * self.bucket(1, true)
    }

    pub fn cycles(self, meta: &Input<u16>, wanted: impl Fn(SubGroup) -> bool) -> u64 {
        let bucket = |words| {
            let (groups, found) =
                SubGroup::all(words).fold((0, false), |(count, found), group| (count + 1, found || wanted(group)));
            self.bucket(groups, found)
        };
        self.start + buckets(meta).map(bucket).sum::<u64>()
    }
}
