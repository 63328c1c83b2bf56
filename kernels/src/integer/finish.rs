//! Turns a chunk's sums for one panel into results: integers, floats, or bytes again.

use super::coding::{Coding, Requantiser};
use crate::{dense::panel_width, epilogue::Activation};
use std::{marker::PhantomData, slice::from_raw_parts_mut};
use tilerun_model::Element;
use tilerun_simd::{Kernel, MAX_LANES, Simd};

/// A result is `activation(sum·input_scale·weight_scale + bias)`, and is quantised if there is a coding for that.
#[derive(Clone, Copy)]
pub struct Scaling<'a> {
    /// One for all features, or one for each of the tile's.
    pub weight_scales: &'a [f32],
    /// Likewise.
    pub biases: &'a [f32],
    /// What follows the bias.
    pub activation: Activation,
    /// That of the results, if they are bytes. Its zero is one of them.
    pub coding: Option<Coding>,
}

/// A tile's part of the result.
pub struct Results<'a> {
    first: *mut u8,
    element_bytes: usize,
    /// Its features and its columns.
    pub(super) shape: [usize; 2],
    stride: usize,
    has_feature_rows: bool,
    elements: PhantomData<&'a mut u8>,
}

impl Results<'_> {
    /// `stored[0]` runs of `stored[1]` elements, `stride` apart. A run is a feature if `has_feature_rows`, else a token.
    ///
    /// # Safety
    /// Those elements must be aligned, and this value's alone while it lives.
    pub unsafe fn new<T: Element>(first: *mut T, stored: [usize; 2], stride: usize, has_feature_rows: bool) -> Self {
        let shape = if has_feature_rows { stored } else { [stored[1], stored[0]] };
        assert!(matches!(size_of::<T>(), 1 | 4));
        Self {
            first: first.cast(),
            element_bytes: size_of::<T>(),
            shape,
            stride,
            has_feature_rows,
            elements: PhantomData,
        }
    }

    /// Stores vectors from a place in one of the stored runs on. Of the last, it stores `last_count` lanes.
    ///
    /// # Safety
    /// Those elements must be among the results.
    #[inline(always)]
    unsafe fn put<S: Simd, const V: usize>(
        &self,
        simd: S,
        [run, start]: [usize; 2],
        last_count: usize,
        vectors: [S::Vector; V],
    ) {
        let first = run * self.stride + start;
        for (index, lanes) in vectors.into_iter().enumerate() {
            let at = first + index * S::LANES;
            let count = if index + 1 == V { last_count } else { S::LANES };
            // SAFETY: the caller's promise; an `i32` is stored as the float of its bits.
            unsafe {
                if self.element_bytes == 1 {
                    simd.store_bytes(from_raw_parts_mut(self.first.add(at), count), lanes);
                } else {
                    simd.store_partial(from_raw_parts_mut(self.first.cast::<f32>().add(at), count), lanes);
                }
            }
        }
    }
}

pub(super) struct Finish<'a, 'b> {
    /// A row of a panel's width for each feature.
    pub sums: &'a mut [f32],
    /// The sum of each feature's weights.
    pub totals: &'a [i32],
    /// That of the inputs, with its zero as the panels hold it.
    pub input_coding: Coding,
    pub scaling: Option<Scaling<'a>>,
    /// The first feature and the first column, among the tile's.
    pub corner: [usize; 2],
    pub width: usize,
    pub results: &'a mut Results<'b>,
}

impl Finish<'_, '_> {
    /// Finishes `V` vectors of each feature. They go to the results if those have a row for it, and else back to the sums.
    ///
    /// # Safety
    /// The block must be among the results.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant bounds unroll, which keeps the lanes in registers")]
    unsafe fn features<S: Simd, const V: usize>(&mut self, simd: S) {
        let Self { totals, input_coding, scaling, corner: [top, left], width, .. } = *self;
        let pitch = panel_width(S::LANES, S::REGISTERS);
        let results = Results { ..*self.results };
        let requantiser = scaling.and_then(|scaling| scaling.coding).map(|coding| Requantiser::new(simd, coding));
        let minus_zero = -input_coding.zero as i32;
        let last_count = S::LANES.min(width - (V - 1) * S::LANES);
        for (row, (sums, total)) in self.sums.chunks_exact_mut(pitch).zip(totals).enumerate() {
            let correction = simd.splat_bits(total.wrapping_mul(minus_zero) as u32);
            let mut lanes = [simd.zero(); V];
            for vector in 0..V {
                lanes[vector] = simd.add_bits(simd.load(&sums[vector * S::LANES..]), correction);
            }
            if let Some(scaling) = scaling {
                let own = |numbers: &[f32]| numbers[(top + row).min(numbers.len() - 1)];
                let scale = simd.splat(input_coding.scale * own(scaling.weight_scales));
                let bias = simd.splat(own(scaling.biases));
                for vector in 0..V {
                    lanes[vector] = simd.fma(simd.int_to_float(lanes[vector]), scale, bias);
                }
                if scaling.activation != Activation::None {
                    for vector in 0..V {
                        lanes[vector] = scaling.activation.apply(simd, lanes[vector]);
                    }
                }
            }
            if let Some(requantiser) = &requantiser {
                for vector in 0..V {
                    lanes[vector] = requantiser.encode(simd, lanes[vector]);
                }
            }
            if results.has_feature_rows {
                // SAFETY: the caller's promise.
                unsafe { results.put(simd, [top + row, left], last_count, lanes) };
            } else {
                for vector in 0..V {
                    simd.store(&mut sums[vector * S::LANES..], lanes[vector]);
                }
            }
        }
    }
}

impl Kernel for Finish<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        let pitch = panel_width(S::LANES, S::REGISTERS);
        let Self { totals, corner: [top, left], width, .. } = self;
        let results = Results { ..*self.results };
        assert!(top + totals.len() <= results.shape[0] && left + width <= results.shape[1] && width <= pitch);
        // SAFETY: the assertion puts the block among the results.
        unsafe {
            match width.div_ceil(S::LANES) {
                1 => self.features::<S, 1>(simd),
                2 => self.features::<S, 2>(simd),
                3 => self.features::<S, 3>(simd),
                _ => self.features::<S, 4>(simd),
            }
        }
        let sums = self.sums;
        if results.has_feature_rows {
            return;
        }
        for column in (0..width).step_by(S::LANES) {
            for row in (0..totals.len()).step_by(S::LANES) {
                let mut square = [simd.zero(); MAX_LANES];
                let sums = &sums[row * pitch + column..][..S::LANES * pitch];
                for (lanes, sums) in square.iter_mut().zip(sums.chunks_exact(pitch)) {
                    *lanes = simd.load(sums);
                }
                simd.transpose_square(&mut square);
                let count = S::LANES.min(totals.len() - row);
                for (token, &lanes) in square[..S::LANES].iter().enumerate() {
                    if column + token < width {
                        // SAFETY: the assertion puts the block among the results.
                        unsafe { results.put(simd, [left + column + token, top + row], count, [lanes]) };
                    }
                }
            }
        }
    }
}
