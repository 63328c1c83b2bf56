//! The part of an image that a tile reads, as floats with the channels last and with its padding in place.

use super::block::{Grid, Runs};
use crate::{dense::Axis, matrix::Matrix};
use std::marker::PhantomData;
use tilerun_model::{DType, Float};
use tilerun_simd::{MAX_LANES, Simd};

/// Height × width × channels, with any strides.
#[derive(Clone, Copy)]
pub struct Image<'a, T> {
    first: *const T,
    shape: [usize; 3],
    strides: [usize; 3],
    elements: PhantomData<&'a [T]>,
}

impl<'a, T: Float> Image<'a, T> {
    /// # Safety
    /// Every element that the shape and the strides reach must be readable, and not be written, during `'a`.
    pub unsafe fn from_raw_parts(first: *const T, shape: [usize; 3], strides: [usize; 3]) -> Self {
        Self { first, shape, strides, elements: PhantomData }
    }

    /// Some pixels of one row, as pixels × channels. A row of whole pixels that follow one another has only one row.
    #[inline(always)]
    fn row(self, row: usize, pixels: usize) -> Matrix<'a, T> {
        let [height, width, channels] = self.shape;
        assert!(row < height && pixels <= width);
        let first = self.first.wrapping_add(row * self.strides[0]);
        let is_one_run = self.strides[1..] == [channels, 1];
        let shape = if is_one_run { [1, pixels * channels] } else { [pixels, channels] };
        // SAFETY: these are the image's own elements, as just checked.
        unsafe { Matrix::from_raw_parts(first, shape, [self.strides[1], self.strides[2]]) }
    }
}

/// The shape of a band.
#[derive(Clone, Copy)]
pub(super) struct Frame {
    axes: [Axis; 2],
    /// The rows and the columns that are read, padding included.
    size: [usize; 2],
    channels: usize,
}

impl Frame {
    /// For a kernel that computes outputs in squares of side `grain`.
    pub fn of(axes: &[Axis; 2], grain: usize, channels: usize) -> Self {
        let span = |axis: Axis| (axis.outputs().next_multiple_of(grain) - 1) * axis.stride + axis.reach(axis.kernel);
        Self { axes: *axes, size: axes.map(span), channels }
    }

    /// The floats of a copy, after which a whole vector may still be loaded.
    pub fn len(&self) -> usize {
        (self.size[0] * self.size[1] * self.channels + MAX_LANES).next_multiple_of(MAX_LANES)
    }

    fn has_padding(&self) -> bool {
        self.axes.iter().zip(self.size).any(|(axis, span)| axis.padding[0] > 0 || span > axis.size)
    }
}

/// Each pixel of a frame has its channels side by side.
#[derive(Clone, Copy)]
pub(super) struct Band<'a> {
    pub first: *const f32,
    /// From one row to the next, and from one pixel to the next.
    pub strides: [usize; 2],
    frame: Frame,
    elements: PhantomData<&'a [f32]>,
}

impl<'a> Band<'a> {
    /// The image where it lies, if it has floats with the channels last. The frame's padding is then not there to read.
    #[inline(always)]
    pub fn unpadded<T: Float>(image: Image<'a, T>, frame: Frame) -> Option<Self> {
        let Frame { axes: [down, across], channels, .. } = frame;
        assert!(image.shape == [down.size, across.size, channels]);
        let strides = [image.strides[0], image.strides[1]];
        let first =
            image.first.cast::<f32>().wrapping_sub(down.padding[0] * strides[0] + across.padding[0] * strides[1]);
        let is_in_order = T::DTYPE == DType::Float && (image.strides[2] == 1 || channels == 1);
        is_in_order.then_some(Self { first, strides, frame, elements: PhantomData })
    }

    /// The image where it lies if that will do, or else a copy of it in `room`, padded with `padding`.
    #[inline(always)]
    pub fn new<S: Simd, T: Float>(
        simd: S,
        image: Image<'a, T>,
        frame: Frame,
        padding: f32,
        room: &'a mut [f32],
    ) -> Self {
        let Frame { size: [_, columns], channels, .. } = frame;
        if let Some(band) = Self::unpadded(image, frame).filter(|_| !frame.has_padding()) {
            return band;
        }
        simd.outlined(
            #[inline(always)]
            || copy_padded(simd, image, frame, padding, room),
        );
        Self { first: room.as_ptr(), strides: [columns * channels, channels], frame, elements: PhantomData }
    }

    /// Where each output's window starts.
    #[inline(always)]
    pub fn windows(&self) -> Grid {
        let [down, across] = self.frame.axes;
        let steps = [down.stride * self.strides[0], across.stride * self.strides[1]];
        Grid::new(self.first, across.outputs(), steps)
    }

    /// A window's taps, each of which is a run of the channels.
    #[inline(always)]
    pub fn taps(&self) -> Runs {
        let [down, across] = self.frame.axes;
        let steps = [down.dilation * self.strides[0], across.dilation * self.strides[1]];
        Runs { start: 0, counts: [down.kernel, across.kernel], steps, len: self.frame.channels }
    }
}

#[inline(always)]
fn copy_padded<S: Simd, T: Float>(simd: S, image: Image<T>, frame: Frame, padding: f32, room: &mut [f32]) {
    let Frame { axes: [down, across], size: [rows, columns], channels } = frame;
    let inside_rows = down.clip(0, 1, rows).0;
    let inside = across.clip(0, 1, columns).0;
    for (row, to) in room.chunks_exact_mut(columns * channels).take(rows).enumerate() {
        if !inside_rows.contains(&row) || inside.is_empty() {
            to.fill(padding);
            continue;
        }
        to[..inside.start * channels].fill(padding);
        to[inside.end * channels..].fill(padding);
        let pixels = image.row(row - inside_rows.start, inside.len());
        pixels.copy_to(simd, &mut to[inside.start * channels..], channels);
    }
}
