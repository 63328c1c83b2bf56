//! Deals a pattern's entries to the buckets, and spills what does not fit.

use super::{
    meta::ROW_WORDS,
    plan::{Plan, X, Y, Z},
};
use crate::problem::misfit;
use std::cmp::Reverse;
use tilerun_sdk::{PatternRef, Result};

/// Consecutive entries of one row, all in one partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RowEntries {
    pub row: u32,
    /// The first entry's number in the pattern.
    pub start: u32,
    pub len: u32,
}

impl RowEntries {
    fn take(&mut self, count: usize) -> Self {
        let taken = Self { len: self.len.min(count as u32), ..*self };
        self.start += taken.len;
        self.len -= taken.len;
        taken
    }
}

/// Some rows of a partition.
pub(super) struct Group {
    /// The partition's x and y.
    pub partition: [usize; 2],
    pub runs: Vec<RowEntries>,
    pub entries: usize,
}

impl Group {
    fn new(partition: [usize; 2]) -> Self {
        Self { partition, runs: Vec::new(), entries: 0 }
    }

    fn push(&mut self, run: RowEntries) {
        self.entries += run.len as usize;
        self.runs.push(run);
    }
}

/// The groups that each bucket holds, in the order of [`Plan::places`].
pub(super) fn fill_buckets(plan: &Plan, pattern: PatternRef) -> Result<Vec<Vec<Group>>> {
    let mut buckets = Buckets { plan, groups: plan.places().map(|_| Vec::new()).collect() };
    let mut spills: Vec<Group> = partitions(plan, pattern).into_iter().map(|group| buckets.deal(group)).collect();

    // A bucket's distance is how far it must shift to reach the partition: first none, then along y, then along x.
    let reaches = [0..1, 1..plan.parts[Y], plan.parts[Y]..plan.partitions()];
    for (distances, whole_rows) in reaches.iter().flat_map(|reach| [(reach, true), (reach, false)]) {
        spills.retain(|spill| spill.entries > 0);
        spills.sort_by_key(|spill| Reverse(spill.entries));
        for spill in &mut spills {
            let [x, y] = spill.partition;
            let earlier = |axis: usize, from: usize, by: usize| (from + plan.parts[axis] - by) % plan.parts[axis];
            let hosts = (distances.clone())
                .map(|distance| [earlier(X, x, distance / plan.parts[Y]), earlier(Y, y, distance % plan.parts[Y])]);
            for bucket in hosts.flat_map(|host| buckets_of(plan, host)) {
                buckets.absorb(bucket, spill, whole_rows);
                if spill.entries == 0 {
                    break;
                }
            }
        }
    }
    let left: usize = spills.iter().map(|spill| spill.entries).sum();
    if left > 0 {
        return Err(misfit(format_args!(
            "the pattern is so uneven that no bucket has room for {left} of its {} non-zero blocks; raise \
             meta_info_oversize above {} or max_density above {}",
            pattern.block_count(),
            plan.params.meta_info_oversize,
            plan.params.max_density
        )));
    }
    buckets.groups.iter_mut().flatten().for_each(|group| group.runs.sort_unstable());
    Ok(buckets.groups)
}

fn buckets_of(plan: &Plan, [x, y]: [usize; 2]) -> std::ops::Range<usize> {
    let first = (x * plan.parts[Y] + y) * plan.parts[Z];
    first..first + plan.parts[Z]
}

/// Each partition's rows.
fn partitions(plan: &Plan, pattern: PatternRef) -> Vec<Group> {
    let [height, width] = plan.part_grid();
    let ys = plan.parts[Y];
    let mut groups: Vec<_> = (0..plan.partitions()).map(|index| Group::new([index / ys, index % ys])).collect();
    for row in 0..pattern.grid()[0] {
        let mut columns = pattern.row(row);
        let mut start = pattern.offsets()[row];
        while let Some(&first) = columns.first() {
            let y = first as usize / width;
            let len = columns.partition_point(|&column| (column as usize) < (y + 1) * width);
            groups[row / height * ys + y].push(RowEntries { row: row as u32, start, len: len as u32 });
            columns = &columns[len..];
            start += len as u32;
        }
    }
    groups
}

struct Buckets<'a> {
    plan: &'a Plan,
    groups: Vec<Vec<Group>>,
}

impl Buckets<'_> {
    /// Deals a partition evenly to its own buckets, and returns what they shed.
    fn deal(&mut self, Group { partition, runs, entries }: Group) -> Group {
        let mut spill = Group::new(partition);
        let mut runs = runs.into_iter().peekable();
        let shares = self.plan.parts[Z];
        for (z, bucket) in buckets_of(self.plan, partition).enumerate() {
            let mut share = entries * (z + 1) / shares - entries * z / shares;
            while let Some(next) = runs.peek_mut().filter(|_| share > 0) {
                let mut run = next.take(share);
                runs.next_if(|run| run.len == 0);
                share -= run.len as usize;
                self.put(bucket, partition, run.take(self.room(bucket, partition)));
                if run.len > 0 {
                    spill.push(run);
                }
            }
        }
        spill
    }

    /// Moves rows from the end of a spill to a bucket for as long as they fit.
    fn absorb(&mut self, bucket: usize, spill: &mut Group, whole_rows: bool) {
        while let Some(run) = spill.runs.last_mut() {
            let room = self.room(bucket, spill.partition);
            if room == 0 || whole_rows && room < run.len as usize {
                return;
            }
            let taken = run.take(room);
            spill.runs.pop_if(|run| run.len == 0);
            spill.entries -= taken.len as usize;
            self.put(bucket, spill.partition, taken);
        }
    }

    /// The most entries that one more row of a partition can have in a bucket.
    fn room(&self, bucket: usize, partition: [usize; 2]) -> usize {
        let plan = self.plan;
        let groups = &self.groups[bucket];
        let own = groups.iter().find(|group| group.partition == partition).map_or(0, |group| group.entries);
        let headers = groups.len() + usize::from(own == 0);
        let entries: usize = groups.iter().map(|group| group.entries).sum();
        let rows = 1 + groups.iter().map(|group| group.runs.len()).sum::<usize>();
        let words = headers * plan.form.header_words() + ROW_WORDS * rows + entries + 1;
        let room = (plan.bucket.blocks - entries).min(plan.bucket.meta_info_words.saturating_sub(words));
        if !plan.params.has_transposed_meta() {
            return room;
        }
        // Transposed, each entry may start a row, until every column has one.
        let form = plan.transposed_form();
        let columns = plan.part_grid()[Y];
        let body = |entries: usize| form.entry_words * entries + ROW_WORDS * entries.min(columns);
        let others = groups.iter().map(|group| body(group.entries)).sum::<usize>() - body(own);
        let free = plan.bucket.grad_input_meta_info_words.saturating_sub(headers * form.header_words() + others + 1);
        let most =
            (free / (form.entry_words + ROW_WORDS)).max(free.saturating_sub(ROW_WORDS * columns) / form.entry_words);
        room.min(most.saturating_sub(own))
    }

    fn put(&mut self, bucket: usize, partition: [usize; 2], run: RowEntries) {
        let groups = &mut self.groups[bucket];
        if run.len > 0 {
            let found = groups.iter().position(|group| group.partition == partition).unwrap_or_else(|| {
                groups.push(Group::new(partition));
                groups.len() - 1
            });
            groups[found].push(run);
        }
    }
}
