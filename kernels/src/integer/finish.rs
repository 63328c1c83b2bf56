//! Turns a chunk's sums for one panel into results: integers, floats, or bytes again.

use super::coding::{Coding, nearest_bytes};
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
    /// That of the results, if they are bytes.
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

    /// Stores `count` lanes from a place in one of the stored runs on.
    ///
    /// # Safety
    /// Those elements must be among the results.
    #[inline(always)]
    unsafe fn put<S: Simd>(&self, simd: S, [run, start]: [usize; 2], count: usize, lanes: S::Vector) {
        let at = run * self.stride + start;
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

impl Kernel for Finish<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { sums, totals, input_coding, scaling, corner: [top, left], width, results } = self;
        let pitch = panel_width(S::LANES, S::REGISTERS);
        let results = Results { ..*results };
        assert!(top + totals.len() <= results.shape[0] && left + width <= results.shape[1] && width <= pitch);
        let coding = scaling.and_then(|scaling| scaling.coding);
        let per_step = simd.splat(coding.map_or(1.0, |coding| coding.scale.recip()));
        for (row, (sums, total)) in sums.chunks_exact_mut(pitch).zip(totals).enumerate() {
            let own = |numbers: &[f32]| numbers[(top + row).min(numbers.len() - 1)];
            let correction = simd.splat_bits(total.wrapping_mul(-input_coding.zero as i32) as u32);
            let [scale, bias] = scaling
                .map_or([1.0, 0.0], |scaling| [input_coding.scale * own(scaling.weight_scales), own(scaling.biases)]);
            for (vector, sums) in sums.chunks_exact_mut(S::LANES).enumerate().take(width.div_ceil(S::LANES)) {
                let mut lanes = simd.add_bits(simd.load(sums), correction);
                let column = vector * S::LANES;
                if let Some(scaling) = scaling {
                    let real = simd.fma(simd.int_to_float(lanes), simd.splat(scale), simd.splat(bias));
                    lanes = scaling.activation.apply(simd, real);
                }
                if let Some(coding) = coding {
                    lanes = nearest_bytes(simd, simd.mul(lanes, per_step), simd.splat(coding.zero), coding.is_signed);
                }
                if results.has_feature_rows {
                    // SAFETY: the assertion puts the block among the results.
                    unsafe { results.put(simd, [top + row, left + column], S::LANES.min(width - column), lanes) };
                } else {
                    simd.store(sums, lanes);
                }
            }
        }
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
                        unsafe { results.put(simd, [left + column + token, top + row], count, lanes) };
                    }
                }
            }
        }
    }
}
