//! Cutting a dimension into parts.

use std::ops::Range;
use tilerun_sdk::divide_work;

/// Part `index` of `range`, cut into `parts` that differ by at most one `grain`. Earlier parts are the larger.
pub(crate) fn cut(range: Range<usize>, grain: usize, parts: usize, index: usize) -> Range<usize> {
    let grains = divide_work(range.len().div_ceil(grain), 1, index, parts);
    let edge = |grains: usize| range.end.min(range.start + grains * grain);
    edge(grains.start)..edge(grains.end)
}

/// The numbers of parts, up to `most`, worth cutting `grains` into: the fewest that give each size of part.
pub(crate) fn part_counts(grains: usize, most: usize) -> impl Iterator<Item = usize> {
    let next = move |&parts: &usize| Some(grains.div_ceil(parts) - 1).filter(|&size| size > 0);
    std::iter::successors(Some(1), move |parts| next(parts).map(|size| grains.div_ceil(size)))
        .take_while(move |&parts| parts <= most)
}
