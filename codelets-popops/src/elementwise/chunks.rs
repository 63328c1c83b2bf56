//! Presents a worker's share of strided or broadcast views as plain slices, so that each function needs one loop.

use std::ops::Range;
use tilerun_sdk::{Element, Result, View, ViewMut};

/// Elements staged at once: few enough that every operand's stay in the level 1 cache.
const CHUNK: usize = 1024;

/// The scratch memory that [`for_each_chunk`] needs. No element is larger than 4 bytes.
pub(super) const fn scratch_bytes(inputs: usize) -> usize {
    (inputs + 1) * CHUNK * size_of::<u32>()
}

type Compute<'a, A, B, const N: usize> = dyn Fn([&[A]; N], &mut [B]) -> Result<()> + 'a;

/// Sets the elements `share` of `out`, counted in row-major order, by calling `compute` on slices of one length.
pub(super) fn for_each_chunk<A: Element, B: Element, const N: usize>(
    inputs: [View<A>; N],
    mut out: ViewMut<B>,
    share: Range<usize>,
    scratch: &mut [u32],
    compute: &Compute<A, B, N>,
) -> Result<()> {
    let (out_buffer, buffers) = scratch.split_at_mut(CHUNK);
    let slices = inputs.map(View::as_slice);
    let staged = slices.iter().any(Option::is_none) || out.view().as_slice().is_none();
    let step = if staged { CHUNK } else { share.len().max(1) };
    for start in share.clone().step_by(step) {
        let chunk = start..share.end.min(start + step);
        let mut buffers = buffers.chunks_exact_mut(CHUNK).map(bytemuck::cast_slice_mut::<u32, A>);
        let operands = std::array::from_fn(|index| match slices[index] {
            Some(elements) => &elements[chunk.clone()],
            None => {
                let buffer = &mut buffers.next().expect("the scratch has a chunk for each input")[..chunk.len()];
                gather(inputs[index], start, buffer);
                &*buffer
            }
        });
        if let Some(elements) = out.reborrow().into_slice() {
            compute(operands, &mut elements[chunk])?;
        } else {
            let buffer = &mut bytemuck::cast_slice_mut(out_buffer)[..chunk.len()];
            compute(operands, buffer)?;
            scatter(buffer, out.reborrow(), start);
        }
    }
    Ok(())
}

/// Cuts `len` elements from `start` on at the ends of rows. Gives each part's row, its start there, and its place.
fn parts(shape: &[usize], start: usize, len: usize) -> impl Iterator<Item = (usize, usize, Range<usize>)> + use<> {
    let width: usize = shape[1..].iter().product();
    (start / width..(start + len).div_ceil(width)).map(move |row| {
        let from = start.max(row * width);
        (row, from - row * width, from - start..len.min((row + 1) * width - start))
    })
}

/// Fills `buffer`, which is not empty, with the view's elements from `start` on.
fn gather<T: Element>(view: View<T>, start: usize, buffer: &mut [T]) {
    if let Some(elements) = view.as_slice() {
        return buffer.copy_from_slice(&elements[start..][..buffer.len()]);
    }
    let (shape, repeats) = (view.shape(), view.strides()[0] == 0);
    match shape {
        [_] if repeats => buffer.fill(view.get([0])),
        [_] => buffer.iter_mut().zip(start..).for_each(|(element, index)| *element = view.get([index])),
        _ => {
            let period = if repeats { shape[1..].iter().product() } else { buffer.len() };
            let mut filled = period.min(buffer.len());
            parts(shape, start, filled).for_each(|(row, start, place)| gather(view.at(row), start, &mut buffer[place]));
            while filled < buffer.len() {
                let more = filled.min(buffer.len() - filled);
                buffer.copy_within(..more, filled);
                filled += more;
            }
        }
    }
}

/// Sets the view's elements from `start` on.
fn scatter<T: Element>(buffer: &[T], mut view: ViewMut<T>, start: usize) {
    if let Some(elements) = view.reborrow().into_slice() {
        return elements[start..][..buffer.len()].copy_from_slice(buffer);
    }
    match view.shape() {
        [_] => buffer.iter().zip(start..).for_each(|(element, index)| *view.get_mut([index]) = *element),
        shape => parts(shape, start, buffer.len())
            .for_each(|(row, start, place)| scatter(&buffer[place], view.at(row), start)),
    }
}
