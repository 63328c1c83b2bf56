//! Turns a pattern into the contents of the buckets, and back.

use super::{
    Usage,
    meta::SubGroup,
    plan::{Plan, X, Y},
    spill::{Group, fill_buckets},
};
use crate::{formats::Coo, problem::check_capacity};
use tilerun_sdk::{PatternRef, Result, ensure};

/// Marks a place in a bucket that holds no block.
pub(crate) const EMPTY: u32 = u32::MAX;

/// The words of the overflow info. The first two count propagation's shifts along x and along y.
pub(crate) const X_STEPS: usize = 0;
pub(crate) const Y_STEPS: usize = 1;
/// Not zero if propagation has anything to do.
pub(crate) const SPILLED: usize = 2;
/// From here on, bit `i` says that some sub-group lies `i` shifts along x from its partition.
pub(crate) const DISTANCE_BITS: usize = 3;

/// Everything about a pattern that the device needs, bucket after bucket.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Contents {
    pub meta: Vec<u16>,
    pub transposed_meta: Vec<u16>,
    pub overflow: Vec<u16>,
    /// For each place in a bucket, the number of its block in the pattern, or [`EMPTY`].
    pub sources: Vec<u32>,
}

pub(crate) fn overflow_words(plan: &Plan) -> usize {
    DISTANCE_BITS + plan.parts[X].div_ceil(16)
}

impl Contents {
    pub fn new(plan: &Plan, pattern: PatternRef) -> Result<Self> {
        let params = &plan.params;
        let [rows, columns] = pattern.shape();
        ensure!(
            (pattern.shape(), pattern.block()) == (params.shape, params.block),
            "the matrix is {rows}x{columns} with block = {}, but the plan is for {}x{} with block = {}",
            pattern.block(),
            params.shape[0],
            params.shape[1],
            params.block
        );
        check_capacity(pattern.grid(), pattern.block_count(), params.max_density)?;
        if params.usage != Usage::DenseSparse {
            return Self::of_stored(plan, pattern);
        }
        let (transposed, mirrored) = pattern.transposed();
        let mut contents = Self::of_stored(plan, transposed.view())?;
        contents
            .sources
            .iter_mut()
            .filter(|source| **source != EMPTY)
            .for_each(|source| *source = mirrored[*source as usize]);
        Ok(contents)
    }

    fn of_stored(plan: &Plan, pattern: PatternRef) -> Result<Self> {
        let buckets = fill_buckets(plan, pattern)?;
        let size = plan.bucket;
        let [height, width] = plan.part_grid();
        let mut meta = Vec::with_capacity(plan.tiles() * size.meta_info_words);
        let mut sources = Vec::with_capacity(plan.tiles() * size.blocks);
        let mut transposed_meta = Vec::new();
        let mut rows = Vec::new();
        let mut columns = Vec::new();
        for (bucket, groups) in buckets.iter().enumerate() {
            for Group { partition: [x, y], runs, .. } in groups {
                rows.clear();
                columns.clear();
                for run in runs {
                    let blocks = run.start..run.start + run.len;
                    let found = &pattern.columns()[blocks.start as usize..blocks.end as usize];
                    rows.push([run.row as usize - x * height, found.len()]);
                    columns.extend(found.iter().map(|&column| (column as usize - y * width) as u16));
                    sources.extend(blocks);
                }
                plan.form.write(&mut meta, [plan.id([*x, *y, 0]), *x, *y], &rows, &columns);
            }
            meta.resize((bucket + 1) * size.meta_info_words, 0);
            sources.resize((bucket + 1) * size.blocks, EMPTY);
            if plan.params.has_transposed_meta() {
                let groups = SubGroup::all(&meta[bucket * size.meta_info_words..]);
                groups.for_each(|group| plan.transposed_form().write_transposed(&mut transposed_meta, group));
                transposed_meta.resize((bucket + 1) * size.grad_input_meta_info_words, 0);
            }
        }
        Ok(Self { meta, transposed_meta, overflow: overflow(plan, &buckets), sources })
    }

    /// Puts the pattern's values in the buckets' order, and zeros in the empty places.
    pub fn scatter<T: Copy + Default>(&self, plan: &Plan, values: &[T], buckets: &mut [T]) {
        let block = plan.params.block;
        let area = plan.params.block.pow(2);
        for (&source, to) in self.sources.iter().zip(buckets.chunks_exact_mut(area)) {
            if source == EMPTY {
                to.fill(T::default());
            } else {
                copy_block(&values[source as usize * area..][..area], to, block, plan.params.usage);
            }
        }
    }

    /// The matrix that buckets with this meta-information and these values hold.
    pub fn gather<T: Copy + Default>(&self, plan: &Plan, values: &[T]) -> Coo<T> {
        let params = &plan.params;
        let [height, width] = plan.part_grid();
        let block = params.block;
        let area = params.block.pow(2);
        let mut coo = Coo { shape: params.shape, block, rows: Vec::new(), columns: Vec::new(), values: Vec::new() };
        for (meta, values) in self.meta.chunks(plan.bucket.meta_info_words).zip(values.chunks(plan.bucket_values())) {
            for (group, row) in SubGroup::all(meta).flat_map(|group| group.rows().map(move |row| (group, row))) {
                let [x, y] = group.partition();
                for (&column, from) in row.entries.iter().zip(values[row.first_value * area..].chunks(area)) {
                    coo.rows.push((x * height + row.index) as u32);
                    coo.columns.push((y * width + usize::from(column)) as u32);
                    let start = coo.values.len();
                    coo.values.resize(start + area, T::default());
                    copy_block(from, &mut coo.values[start..], block, params.usage);
                }
            }
        }
        if params.usage == Usage::DenseSparse {
            std::mem::swap(&mut coo.rows, &mut coo.columns);
        }
        coo
    }
}

fn copy_block<T: Copy>(from: &[T], to: &mut [T], block: usize, usage: Usage) {
    if usage == Usage::DenseSparse {
        to.iter_mut().enumerate().for_each(|(place, value)| *value = from[place % block * block + place / block]);
    } else {
        to.copy_from_slice(from);
    }
}

fn overflow(plan: &Plan, buckets: &[Vec<Group>]) -> Vec<u16> {
    let mut words = vec![0; overflow_words(plan)];
    for (place, groups) in plan.places().zip(buckets) {
        for Group { partition, .. } in groups {
            let [dx, dy] = [X, Y].map(|axis| (partition[axis] + plan.parts[axis] - place[axis]) % plan.parts[axis]);
            words[X_STEPS] = words[X_STEPS].max(dx as u16);
            // After a shift along x, propagation goes all the way round y.
            words[Y_STEPS] = words[Y_STEPS].max(if dx == 0 { dy } else { plan.parts[Y] - 1 } as u16);
            words[SPILLED] |= u16::from(dx + dy > 0);
            words[DISTANCE_BITS + dx / 16] |= 1 << (dx % 16);
        }
    }
    words
}
