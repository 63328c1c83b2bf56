//! The dense operand and the result as the kernels see them.

use std::marker::PhantomData;
use tilerun_sdk::{
    DType, Float, f16,
    simd::{Simd, prefetch, transpose_raw},
};

pub const CACHE_LINE: usize = 64;

/// The `X` of `Y = W·X`: a whole row-major variable, or its transpose.
#[derive(Clone, Copy)]
pub struct Operand<'a, T> {
    elements: &'a [T],
    shape: [usize; 2],
    transposed: bool,
}

impl<'a, T: Float> Operand<'a, T> {
    /// `shape` is that of `X`, after any transposing.
    pub fn new(elements: &'a [T], shape: [usize; 2], transposed: bool) -> Self {
        assert_eq!(Some(elements.len()), shape[0].checked_mul(shape[1]));
        Self { elements, shape, transposed }
    }

    pub fn shape(self) -> [usize; 2] {
        self.shape
    }

    /// The elements of an operand that is not transposed.
    pub fn row_major(self) -> &'a [T] {
        assert!(!self.transposed);
        self.elements
    }

    /// Copies `height` by `width` elements to rows of `panel` that are `pitch` apart, with zeros up to a whole vector.
    #[inline(always)]
    pub fn pack<S: Simd>(self, simd: S, corner: [usize; 2], size: [usize; 2], panel: &mut [f32], pitch: usize) {
        /// Rows this far apart defeat the hardware's prefetcher.
        const ROWS_AHEAD: usize = 16;
        let ([top, left], [height, width], [rows, columns]) = (corner, size, self.shape);
        let whole = width - width % S::LANES;
        assert!(top + height <= rows && left + width <= columns);
        assert!(width.next_multiple_of(S::LANES) <= pitch && height * pitch <= panel.len());
        let (first, panel) = (self.elements.as_ptr(), panel.as_mut_ptr());
        // SAFETY: the assertions put the block inside the operand, and its padded rows inside the panel.
        unsafe {
            if self.transposed {
                for row in 0..if whole < width { height } else { 0 } {
                    simd.write(panel.add(row * pitch + whole), simd.zero());
                }
                return transpose_raw(simd, [width, height], first.add(left * rows + top), rows, panel, pitch);
            }
            for row in 0..height {
                let (from, to) = (first.add((top + row) * columns + left), panel.add(row * pitch));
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

#[inline(always)]
pub fn prefetch_span<T>(start: *const T, len: usize) {
    for line in 0..(len * size_of::<T>()).div_ceil(CACHE_LINE) {
        prefetch(start.cast::<u8>().wrapping_add(line * CACHE_LINE));
    }
}

/// One vertex's window on the `Y` of `Y = W·X`, which may be stored transposed.
pub struct Window<'a, T> {
    first: *mut T,
    shape: [usize; 2],
    stride: usize,
    transposed: bool,
    /// Whether the result is too large to stay in the caches.
    pub streamed: bool,
    elements: PhantomData<&'a mut T>,
}

impl<T: Float> Window<'_, T> {
    /// # Safety
    /// `stored[0]` runs of `stored[1]` elements, `stride` apart, must be the window's alone while it lives.
    pub unsafe fn new(first: *mut T, stored: [usize; 2], stride: usize, transposed: bool) -> Self {
        let shape = if transposed { [stored[1], stored[0]] } else { stored };
        Self { first, shape, stride, transposed, streamed: false, elements: PhantomData }
    }

    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    /// The rows, unless they are stored transposed. Call `finish_streams` after using them.
    pub fn sink(&mut self) -> Option<Sink> {
        let row_bytes = self.stride * size_of::<T>();
        let whole_lines = (self.first.addr() | row_bytes | (self.shape[1] * size_of::<T>())).is_multiple_of(CACHE_LINE);
        let store = match T::DTYPE {
            DType::Half => Store::Half,
            _ if self.streamed && whole_lines => Store::Stream,
            _ => Store::Float,
        };
        (!self.transposed).then_some(Sink { first: self.first.cast(), row_bytes, store })
    }

    /// Sets `height` by `width` elements from rows of `sums` that are `pitch` apart.
    #[inline(always)]
    pub fn unpack<S: Simd>(&mut self, simd: S, corner: [usize; 2], size: [usize; 2], sums: &[f32], pitch: usize) {
        let ([top, left], [height, width]) = (corner, size);
        assert!(top + height <= self.shape[0] && left + width <= self.shape[1]);
        assert!(width <= pitch && height * pitch <= sums.len());
        // SAFETY: the assertions put the block inside the window and inside `sums`.
        unsafe {
            if self.transposed {
                let to = self.first.add(left * self.stride + top);
                return transpose_raw(simd, size, sums.as_ptr(), pitch, to, self.stride);
            }
            for row in 0..height {
                let to = std::slice::from_raw_parts_mut(self.first.add((top + row) * self.stride + left), width);
                tilerun_sdk::simd::convert(simd, &sums[row * pitch..][..width], to);
            }
        }
    }
}
