//! Presents a worker's share of strided or broadcast views as plain slices, so that each function needs one loop.
//!
//! A chunk is a range of a view's elements, counted in row-major order.

use std::ops::Range;
use tilerun_sdk::{Element, Result, View, ViewMut, Worker};

/// Elements gathered at once: few enough that every operand's stay in the level 1 cache.
const CHUNK: usize = 1024;
/// Rows of this length are worth a chunk each, which is then read where it lies.
const LONG_ROW: usize = 256;

/// The scratch memory for one operand's chunks.
pub(super) const fn buffer_bytes<T>() -> usize {
    CHUNK * size_of::<T>()
}

/// The scratch memory for some inputs of type `A` and a result of type `B`.
pub(super) const fn scratch_bytes<A, B>(inputs: usize) -> usize {
    inputs * buffer_bytes::<A>() + buffer_bytes::<B>()
}

/// Scratch memory that is not yet any operand's buffer.
pub(super) struct Buffers<'a>(pub &'a mut [u8]);

impl<'a> Buffers<'a> {
    pub fn of(worker: &'a mut Worker) -> Self {
        Self(bytemuck::cast_slice_mut(worker.scratch::<i64>()))
    }

    fn take<T: Element>(&mut self) -> &'a mut [T] {
        let bytes = self.0.split_off_mut(..buffer_bytes::<T>());
        bytemuck::cast_slice_mut(bytes.expect("the scratch has a buffer for each operand"))
    }
}

/// Reads a view a chunk at a time.
pub(super) struct Reader<'a, T> {
    view: View<'a, T>,
    elements: Option<&'a [T]>,
    buffer: &'a mut [T],
    /// For a view that repeats one element: how much of the buffer holds it already.
    repeated: Option<usize>,
}

impl<'a, T: Element> Reader<'a, T> {
    pub fn new(view: View<'a, T>, buffers: &mut Buffers<'a>) -> Self {
        let repeated = view.strides().iter().all(|&stride| stride == 0).then_some(0);
        Self { view, elements: view.as_slice(), buffer: buffers.take(), repeated }
    }

    /// Whether its chunks must fit a buffer.
    pub fn gathers(&self) -> bool {
        self.elements.is_none()
    }

    /// Unless the view is contiguous, the chunk must fit the buffer.
    pub fn read(&mut self, chunk: Range<usize>) -> &[T] {
        if let Some(elements) = self.elements {
            return &elements[chunk];
        }
        let buffer = &mut self.buffer[..chunk.len()];
        match &mut self.repeated {
            Some(filled) if *filled >= chunk.len() => return buffer,
            Some(filled) => *filled = chunk.len(),
            None if let Some(elements) = run_in_place(self.view, chunk.clone()) => return elements,
            None => {}
        }
        gather(self.view, chunk.start, buffer);
        buffer
    }
}

type Fill<'a, T> = dyn FnMut(Range<usize>, &mut [T]) -> Result<()> + 'a;
type Compute<'a, A, B, const N: usize> = dyn Fn([&[A]; N], &mut [B]) -> Result<()> + 'a;

/// Sets the elements `share` of `out` by calling `compute` on slices of one length.
pub(super) fn for_each_chunk<'a, A: Element, B: Element, const N: usize>(
    inputs: [View<'a, A>; N],
    out: ViewMut<B>,
    share: Range<usize>,
    mut buffers: Buffers<'a>,
    compute: &Compute<A, B, N>,
) -> Result<()> {
    let mut readers = inputs.map(|input| Reader::new(input, &mut buffers));
    let gathers = readers.iter().any(Reader::gathers);
    write(out, share, gathers, buffers, &mut |chunk, out| {
        compute(readers.each_mut().map(|reader| reader.read(chunk.clone())), out)
    })
}

/// Has `fill` set the elements `share` of `out`, in chunks that fit a buffer if it `gathers` any input.
pub(super) fn write<T: Element>(
    mut out: ViewMut<T>,
    share: Range<usize>,
    gathers: bool,
    mut buffers: Buffers,
    fill: &mut Fill<T>,
) -> Result<()> {
    let buffer = buffers.take();
    let row = out.shape().last().copied().unwrap_or(1);
    let is_buffered = gathers || out.view().as_slice().is_none();
    let mut start = share.start;
    while start < share.end {
        let end = match is_buffered {
            false => share.end,
            true if row < LONG_ROW => share.end.min(start + CHUNK),
            true => share.end.min(start + CHUNK.min(row - start % row)),
        };
        if let Some(elements) = out.reborrow().into_slice() {
            fill(start..end, &mut elements[start..end])?;
        } else {
            fill(start..end, &mut buffer[..end - start])?;
            scatter(&buffer[..end - start], out.reborrow(), start);
        }
        start = end;
    }
    Ok(())
}

/// A chunk that is not empty, if its elements follow one another within a row of the view.
fn run_in_place<T: Element>(view: View<'_, T>, chunk: Range<usize>) -> Option<&[T]> {
    if let Some(elements) = view.as_slice() {
        return Some(&elements[chunk]);
    }
    let width: usize = view.shape()[1..].iter().product();
    let row = chunk.start / width;
    let start = chunk.start % width;
    (start + chunk.len() <= width).then(|| run_in_place(view.at(row), start..start + chunk.len()))?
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
    let shape = view.shape();
    let strides = view.strides();
    // Rows that repeat are gathered once, and then doubled.
    let period = if strides[0] == 0 { shape[1..].iter().product() } else { buffer.len() };
    let mut filled = period.min(buffer.len());
    match (shape, strides, view.selection()) {
        (&[len], &[stride], None) => gather_rows(view, [1, len], [0, stride], start, &mut buffer[..filled]),
        (&[rows, width], &[row_stride, stride], None) => {
            gather_rows(view, [rows, width], [row_stride, stride], start, &mut buffer[..filled]);
        }
        _ => {
            parts(shape, start, filled).for_each(|(row, start, place)| gather(view.at(row), start, &mut buffer[place]))
        }
    }
    while filled < buffer.len() {
        let more = filled.min(buffer.len() - filled);
        buffer.copy_within(..more, filled);
        filled += more;
    }
}

/// [`gather`] for a view that selects no rows, and whose layout as a matrix is `shape` and `strides`. Rows may be very
/// short, so nothing is checked for each.
fn gather_rows<T: Element>(view: View<T>, shape: [usize; 2], strides: [usize; 2], start: usize, buffer: &mut [T]) {
    /// One store of this many repeats covers a short row.
    const SHORT_ROW: usize = 8;
    let [rows, width] = shape;
    let [row_stride, stride] = strides;
    assert!(start + buffer.len() <= rows * width);
    let mut row = start / width;
    let mut column = start % width;
    let mut done = 0;
    while done < buffer.len() {
        let rest = &mut buffer[done..];
        let first = view.as_ptr().wrapping_add(row * row_stride + column * stride);
        let len = rest.len().min(width - column);
        // SAFETY: by the assertion the row is one of the view's, and it has `len` elements from `column` on.
        unsafe {
            match (stride, rest.first_chunk_mut::<SHORT_ROW>()) {
                // The next rows overwrite what goes past this one's end.
                (0, Some(places)) if len <= SHORT_ROW => *places = [*first; SHORT_ROW],
                (0, _) => rest[..len].fill(*first),
                (1, _) if len > SHORT_ROW => rest[..len].copy_from_slice(std::slice::from_raw_parts(first, len)),
                _ => (0..len).for_each(|index| rest[index] = *first.add(index * stride)),
            }
        }
        row += 1;
        column = 0;
        done += len;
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
