//! How a loop over a tensor is cut among a chip's tiles or the host's threads.

use std::ops::Range;
use tilerun_model::Target;

/// On the host, this many additions take about as long as handing a piece to a thread.
const LEAST_HOST_WORK: usize = 4096;
/// Ctrl-C is noticed only between pieces, so none has much more work than this.
const MOST_HOST_WORK: usize = 1 << 25;
/// Enough that a thread that starts late or is interrupted holds the others up only a little.
const PIECES_PER_THREAD: usize = 4;
/// On a chip, the additions for each worker that are worth starting it for.
const LEAST_WORKER_WORK: usize = 8;

/// Among how many pieces to share `work`, counted in additions of two elements.
///
/// On the host it follows the number of threads, so it is only for loops whose results do not depend on the cut.
pub fn count(target: &Target, work: usize) -> usize {
    let worthwhile = match (target.is_host(), target.threads) {
        (false, _) => work / (LEAST_WORKER_WORK * target.workers),
        (true, 1) => work / MOST_HOST_WORK,
        (true, threads) => (work / LEAST_HOST_WORK).min(PIECES_PER_THREAD * threads).max(work / MOST_HOST_WORK),
    };
    worthwhile.clamp(1, target.tiles)
}

/// Cuts `shape` into at most `count` boxes of nearly one size, in row-major order. An empty shape has none.
///
/// An axis is cut only at multiples of its `grain`, and outer axes are preferred.
pub fn cut(shape: &[usize], count: usize, grain: impl Fn(usize) -> usize) -> Vec<Vec<Range<usize>>> {
    if shape.contains(&0) {
        return Vec::new();
    }
    let grains: Vec<_> = shape.iter().enumerate().map(|(axis, size)| size.div_ceil(grain(axis))).collect();
    let mut boxes = vec![Vec::new()];
    for (axis, parts) in choose_parts(&grains, count.max(1)).0.into_iter().enumerate() {
        let ranges: Vec<_> = (0..parts).map(|index| part(shape[axis], grain(axis), index, parts)).collect();
        let mut finer = Vec::with_capacity(boxes.len() * parts);
        for outer in &boxes {
            finer.extend(ranges.iter().map(|range| [outer, std::slice::from_ref(range)].concat()));
        }
        boxes = finer;
    }
    boxes
}

/// One of `parts` nearly even ranges of `0..size`, which meet at multiples of `grain`.
pub fn part(size: usize, grain: usize, index: usize, parts: usize) -> Range<usize> {
    let start = |index: usize| size.min(size.div_ceil(grain) * index / parts * grain);
    start(index)..start(index + 1)
}

/// The parts of each axis, and the volume of the largest box.
fn choose_parts(shape: &[usize], count: usize) -> (Vec<usize>, usize) {
    let Some((&size, inner)) = shape.split_first() else { return (Vec::new(), 1) };
    // Cutting further in makes shorter runs of elements, so it has to gain more than an eighth.
    let is_worse = |volume: usize, other: usize| volume > other + other / 8;
    let ideal = shape.iter().product::<usize>().div_ceil(count);
    let mut best = (Vec::new(), usize::MAX);
    let mut most = size.min(count);
    while most > 0 && is_worse(best.1, ideal) {
        let length = size.div_ceil(most);
        let parts = size.div_ceil(length);
        let (inner_parts, inner_volume) = choose_parts(inner, count / parts);
        if is_worse(best.1, length * inner_volume) {
            best = ([&[parts], &inner_parts[..]].concat(), length * inner_volume);
        }
        most = parts - 1;
    }
    best
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn boxes_cover_the_shape_and_are_nearly_even() {
        for shape in [&[][..], &[1], &[3, 1000], &[12, 128, 64], &[5, 7, 3, 11], &[4, 0]] {
            for count in [1, 4, 7, 1472] {
                let boxes = cut(shape, count, |_| 1);
                let volumes = || boxes.iter().map(|ranges| ranges.iter().map(Range::len).product::<usize>());
                let whole: usize = shape.iter().product();
                assert_eq!(volumes().sum::<usize>(), whole);
                assert!(boxes.len() <= count && volumes().all(|volume| 2 * volume <= 3 * whole.div_ceil(count)));
            }
        }
        assert_eq!(cut(&[2, 40], 6, |axis| [2, 16][axis]), [[0..2, 0..16], [0..2, 16..32], [0..2, 32..40]]);
    }

    #[test]
    fn long_work_is_cut_however_few_the_threads() {
        let mut target = Target::preset("host").unwrap();
        for threads in [1, 2] {
            target.threads = threads;
            assert_eq!(count(&target, 100 * MOST_HOST_WORK), 100);
        }
    }

    #[test]
    fn only_the_host_follows_the_threads() {
        let counts = |preset| {
            let mut target = Target::preset(preset).unwrap();
            [1, 2, 64].map(|threads| {
                target.threads = threads;
                count(&target, 1 << 20)
            })
        };
        assert_eq!((counts("host"), counts("bow")), ([1, 8, 256], [1472; 3]));
    }
}
