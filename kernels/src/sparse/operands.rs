//! The dense operand and the result as the kernels see them.

use super::lines::{CACHE_LINE, STREAMED_SLAB_ROWS, prefetch_span, stream_transposed};
use crate::{
    dense::{Axis, Patches},
    epilogue::Epilogue,
};
use std::marker::PhantomData;
use tilerun_model::{DType, Float, Isa, f16};
use tilerun_simd::{Kernel, MAX_LANES, Simd, convert, dispatch, finish_streams, prefetch, transpose_raw};

/// The rows of sums that are transposed at a time.
const SLAB_ROWS: usize = 64;

/// The `X` of `Y = W·X`: a row-major matrix, its transpose, or the patches of an image.
#[derive(Clone, Copy)]
pub struct Factor<'a, T> {
    elements: &'a [T],
    shape: [usize; 2],
    transposed: bool,
    /// How a kernel slides over the elements, if they are an image.
    axes: Option<&'a [Axis; 2]>,
}

impl<'a, T: Float> Factor<'a, T> {
    /// `shape` is that of `X`, after any transposing.
    pub fn new(elements: &'a [T], shape: [usize; 2], transposed: bool) -> Self {
        assert_eq!(Some(elements.len()), shape[0].checked_mul(shape[1]));
        Self { elements, shape, transposed, axes: None }
    }

    /// The [`Patches`] of an image of so many channels. Only a [banded](super::Plan::is_banded) plan takes them.
    pub fn patches(image: &'a [T], channels: usize, axes @ [down, across]: &'a [Axis; 2]) -> Self {
        assert_eq!(image.len(), channels * down.size * across.size);
        let shape = [channels * down.kernel * across.kernel, down.outputs() * across.outputs()];
        Self { elements: image, shape, transposed: false, axes: (!axes.iter().all(Axis::is_pointwise)).then_some(axes) }
    }

    pub(super) fn shape(self) -> [usize; 2] {
        self.shape
    }

    /// The elements of an operand that is not transposed.
    pub(super) fn row_major(self) -> &'a [T] {
        assert!(!self.transposed && self.axes.is_none());
        self.elements
    }

    /// Sets `to` to the rows from `top` on, as floats, each padded with zeros to `pitch`, which is at most a vector.
    pub fn copy_rows(self, isa: Isa, top: usize, to: &mut [f32], pitch: usize) {
        dispatch(isa, CopyRows { from: self, top, to, pitch });
    }

    /// Copies `height` by `width` elements to rows of `panel` that are `pitch` apart, with zeros up to a whole vector.
    #[inline(always)]
    pub(super) fn pack<S: Simd>(self, simd: S, corner: [usize; 2], size: [usize; 2], panel: &mut [f32], pitch: usize) {
        /// Rows this far apart defeat the hardware's prefetcher.
        const ROWS_AHEAD: usize = 16;
        let [top, left] = corner;
        let [height, width] = size;
        let [rows, columns] = self.shape;
        let whole = width - width % S::LANES;
        assert!(top + height <= rows && left + width <= columns);
        assert!(width.next_multiple_of(S::LANES) <= pitch && height * pitch <= panel.len());
        if let Some(axes) = self.axes {
            let patches = Patches { image: self.elements, axes, first: 0 };
            return patches.copy_padded(simd, [top..top + height, left..left + width], 0, panel, pitch);
        }
        let first = self.elements.as_ptr();
        let panel = panel.as_mut_ptr();
        // SAFETY: the assertions put the block inside the operand, and its padded rows inside the panel.
        unsafe {
            if self.transposed {
                for row in 0..if whole < width { height } else { 0 } {
                    simd.write(panel.add(row * pitch + whole), simd.zero());
                }
                return transpose_raw(simd, [width, height], first.add(left * rows + top), rows, panel, pitch);
            }
            for row in 0..height {
                let from = first.add((top + row) * columns + left);
                let to = panel.add(row * pitch);
                let mut column = 0;
                while column < whole {
                    prefetch(from.wrapping_add(ROWS_AHEAD * columns + column));
                    simd.write(to.add(column), simd.read(from.add(column)));
                    column += S::LANES;
                }
                if whole < width {
                    simd.write(to.add(whole), simd.read_partial(from.add(whole), width - whole));
                }
            }
        }
    }
}

struct CopyRows<'a, T> {
    from: Factor<'a, T>,
    top: usize,
    to: &'a mut [f32],
    pitch: usize,
}

impl<T: Float> Kernel for CopyRows<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { from: Factor { elements, shape: [rows, columns], transposed, axes }, top, to, pitch } = self;
        let height = to.len() / pitch;
        assert!(top + height <= rows && columns <= pitch && pitch <= S::LANES && axes.is_none());
        if !transposed && columns == pitch {
            return convert(simd, &elements[top * pitch..][..to.len()], to);
        }
        if !transposed {
            // Each store's spare zeros pad its row, and the next store overwrites those that go further.
            for row in 0..height {
                let from = &elements[(top + row) * columns..][..columns];
                simd.store_partial(&mut to[row * pitch..], simd.load_partial(from));
            }
            return;
        }
        if columns < pitch {
            to.fill(0.0);
        }
        let mut lanes = [0f32; MAX_LANES];
        for (first, to) in (top..).step_by(S::LANES).zip(to.chunks_mut(S::LANES * pitch)) {
            for column in 0..columns {
                simd.store(&mut lanes, simd.load_partial(&elements[column * rows + first..]));
                for (row, &element) in to.chunks_exact_mut(pitch).zip(&lanes) {
                    row[column] = element;
                }
            }
        }
    }
}

/// How a [`Sink`] stores vectors.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Store {
    Float,
    Half,
    Stream,
}

/// Rows that a kernel stores finished sums to. The type is a run-time value, since a row's store is cheap beside its
/// sums and each kernel then exists once.
#[derive(Clone, Copy)]
pub struct Sink {
    first: *mut u8,
    row_bytes: usize,
    store: Store,
}

impl Sink {
    #[inline(always)]
    pub fn floats(first: *mut f32, stride: usize) -> Self {
        Self { first: first.cast(), row_bytes: stride * size_of::<f32>(), store: Store::Float }
    }

    /// Stores the vectors side by side from `column` on, except that the last one starts `last` elements past it.
    ///
    /// # Safety
    /// Those elements of `row` must be writable. If the sink streams, each vector's column is a multiple of `LANES`.
    #[inline(always)]
    pub unsafe fn put<S: Simd, const V: usize>(
        self,
        simd: S,
        [row, column]: [usize; 2],
        last: usize,
        sums: [S::Vector; V],
    ) {
        macro_rules! each {
            ($write:ident, $element:ty) => {
                for (index, sum) in sums.into_iter().enumerate() {
                    let column = column + if index + 1 == V { last } else { index * S::LANES };
                    // SAFETY: the caller's promise; a sink streams only if its rows are aligned.
                    unsafe { simd.$write(self.first.add(row * self.row_bytes).cast::<$element>().add(column), sum) }
                }
            };
        }
        match self.store {
            Store::Float => each!(write, f32),
            Store::Half => each!(write, f16),
            Store::Stream => each!(stream, f32),
        }
    }

    /// Stores the first `count` lanes at the start of `row`.
    ///
    /// # Safety
    /// Those elements must be writable.
    #[inline(always)]
    pub unsafe fn put_partial<S: Simd>(self, simd: S, row: usize, count: usize, sum: S::Vector) {
        // SAFETY: the caller's promise.
        unsafe {
            let to = self.first.add(row * self.row_bytes);
            match self.store {
                Store::Half => simd.write_partial(to.cast::<f16>(), count, sum),
                _ => simd.write_partial(to.cast::<f32>(), count, sum),
            }
        }
    }

    /// Asks for the first `width` elements of a row that is about to be stored.
    #[inline(always)]
    pub fn prefetch(self, row: usize, width: usize) {
        let start = self.first.wrapping_add(row * self.row_bytes);
        match self.store {
            Store::Float => prefetch_span(start.cast::<f32>(), width),
            Store::Half => prefetch_span(start.cast::<f16>(), width),
            Store::Stream => {}
        }
    }
}

/// One tile's window on the `Y` of `Y = W·X`, which may be stored transposed, and what is done to sums on their way there.
pub struct Destination<'a, T> {
    first: *mut T,
    shape: [usize; 2],
    stride: usize,
    transposed: bool,
    streamed: bool,
    epilogue: Epilogue<'a, T>,
    elements: PhantomData<&'a mut T>,
}

impl<'a, T: Float> Destination<'a, T> {
    /// A window of `stored[0]` runs of `stored[1]` elements, `stride` apart. The runs are rows of `Y` or, if
    /// `transposed`, columns.
    ///
    /// # Safety
    /// Those elements must be the window's alone while it lives.
    pub unsafe fn new(first: *mut T, stored: [usize; 2], stride: usize, transposed: bool) -> Self {
        let shape = if transposed { [stored[1], stored[0]] } else { stored };
        Self { first, shape, stride, transposed, streamed: false, epilogue: Epilogue::default(), elements: PhantomData }
    }

    /// Says whether the result is too large to stay in the caches.
    #[must_use]
    pub fn streamed(self, streamed: bool) -> Self {
        Self { streamed, ..self }
    }

    /// Gives it an epilogue, whose bias has the shape of this window on `Y`.
    #[must_use]
    pub fn with_epilogue(self, epilogue: Epilogue<'a, T>) -> Self {
        Self { epilogue, ..self }
    }

    pub(super) fn shape(&self) -> [usize; 2] {
        self.shape
    }

    pub(super) fn epilogue(&self) -> Epilogue<'a, T> {
        self.epilogue
    }

    fn streams(&self) -> bool {
        let ends = self.first.addr() | (self.stride * size_of::<T>()) | (self.shape[1] * size_of::<T>());
        self.streamed && T::DTYPE == DType::Float && ends.is_multiple_of(CACHE_LINE)
    }

    /// The elements from `[top, left]` on, if sums go there as they are. Call `finish_streams` after using them.
    pub(super) fn sink(&mut self, [top, left]: [usize; 2]) -> Option<Sink> {
        let store = match T::DTYPE {
            DType::Half => Store::Half,
            _ if self.streams() => Store::Stream,
            _ => Store::Float,
        };
        let first = self.first.wrapping_add(top * self.stride + left).cast();
        let sink = Sink { first, row_bytes: self.stride * size_of::<T>(), store };
        (!self.transposed && self.epilogue.is_empty()).then_some(sink)
    }

    /// A column, if its elements follow one another.
    pub(super) fn column(&mut self, column: usize) -> Option<&mut [T]> {
        assert!(column < self.shape[1]);
        let is_contiguous = self.transposed || self.stride == 1 || self.shape[0] == 1;
        let offset = if self.transposed { column * self.stride } else { column };
        // SAFETY: the column lies inside the window, whose elements are its own.
        is_contiguous.then(|| unsafe { std::slice::from_raw_parts_mut(self.first.add(offset), self.shape[0]) })
    }

    /// All rows of a window that is not transposed, if they follow one another.
    pub(super) fn rows(&mut self) -> Option<&mut [T]> {
        let [rows, columns] = self.shape;
        let is_contiguous = !self.transposed && self.stride == columns;
        // SAFETY: these are exactly the window's elements, which are its own.
        is_contiguous.then(|| unsafe { std::slice::from_raw_parts_mut(self.first, rows * columns) })
    }

    /// A row of a window that is not transposed.
    #[inline(always)]
    pub(super) fn row(&mut self, row: usize) -> &mut [T] {
        assert!(!self.transposed && row < self.shape[0]);
        // SAFETY: the row lies inside the window, whose elements are its own.
        unsafe { std::slice::from_raw_parts_mut(self.first.add(row * self.stride), self.shape[1]) }
    }

    /// Sets `size` elements from `corner` on, from rows of `sums` that are `pitch` apart, which it may change.
    #[inline(always)]
    pub(super) fn store<S: Simd>(
        &mut self,
        simd: S,
        corner: [usize; 2],
        size: [usize; 2],
        sums: &mut [f32],
        pitch: usize,
    ) {
        simd.outlined(
            #[inline(always)]
            || self.store_inline(simd, corner, size, sums, pitch),
        );
    }

    #[inline(always)]
    fn store_inline<S: Simd>(&mut self, simd: S, corner: [usize; 2], size: [usize; 2], sums: &mut [f32], pitch: usize) {
        let [top, left] = corner;
        let [height, width] = size;
        let epilogue = self.epilogue;
        assert!(top + height <= self.shape[0] && left + width <= self.shape[1]);
        assert!(width <= pitch && height * pitch <= sums.len());
        if !self.transposed {
            let to = (self.first.wrapping_add(top * self.stride + left), self.stride);
            // SAFETY: the assertions put the block inside the window and inside `sums`.
            return unsafe { epilogue.store_block(simd, corner, size, (sums.as_ptr(), pitch), to) };
        }
        // Slabs of rows are finished and transposed while they are in the level 1 cache. The first is cut short so that
        // the stores of the others split no cache lines.
        let streams = self.streamed && T::DTYPE == DType::Float;
        let slab_rows = if streams { STREAMED_SLAB_ROWS } else { SLAB_ROWS };
        let first = self.first.wrapping_add(left * self.stride + top);
        let unaligned = first.align_offset(CACHE_LINE);
        let mut start = 0;
        let mut end = if unaligned > 0 && height > slab_rows { unaligned } else { slab_rows };
        while start < height {
            let rows = end.min(height) - start;
            if !epilogue.is_empty() {
                let slab = sums[start * pitch..].as_mut_ptr();
                // SAFETY: the assertions put the slab inside `sums`.
                unsafe { epilogue.store_block(simd, [top + start, left], [rows, width], (slab, pitch), (slab, pitch)) };
            }
            for column in (0..width).step_by(S::LANES) {
                let size = [rows, S::LANES.min(width - column)];
                // SAFETY: the assertions put the block inside the window and inside `sums`. Only floats are streamed.
                unsafe {
                    let from = sums.as_ptr().add(start * pitch + column);
                    let to = first.add(column * self.stride + start);
                    if streams {
                        stream_transposed(simd, size, (from, pitch), (to.cast(), self.stride));
                    } else {
                        transpose_raw(simd, size, from, pitch, to, self.stride);
                    }
                }
            }
            start = end;
            end += slab_rows;
        }
        if streams {
            finish_streams();
        }
    }
}
