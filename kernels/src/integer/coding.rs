//! Between real numbers and the bytes that stand for them, as ONNX defines it.

use tilerun_model::Isa;
use tilerun_simd::{Kernel, MAX_LANES, Simd, dispatch};

/// A byte `q` stands for `(q - zero)·scale`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Coding {
    /// The step between two bytes.
    pub scale: f32,
    /// The byte that stands for zero.
    pub zero: f32,
    /// Whether the bytes are `i8`.
    pub is_signed: bool,
}

impl Coding {
    /// The coding in `u8` that just covers these extremes, between which zero lies.
    pub fn covering([least, most]: [f32; 2]) -> Self {
        let scale = if most == least { 1.0 } else { (most - least) / 255.0 };
        // NaN, from an infinite range, goes to the scale alone.
        let zero = (-least / scale).round_ties_even() as u8;
        Self { scale, zero: zero.into(), is_signed: false }
    }

    /// The nearest bytes, as the low bits of each lane.
    #[inline(always)]
    pub(super) fn encode<S: Simd>(self, simd: S, x: S::Vector) -> S::Vector {
        nearest_bytes(simd, simd.div(x, simd.splat(self.scale)), simd.splat(self.zero), self.is_signed)
    }

    #[inline(always)]
    fn decode<S: Simd>(self, simd: S, bytes: &[u8]) -> S::Vector {
        simd.mul(simd.sub(widen(simd, bytes, self.is_signed), simd.splat(self.zero)), simd.splat(self.scale))
    }
}

/// A [`Coding`] whose zero is one of its bytes, in the form that encodes with the fewest instructions.
pub(super) struct Requantiser<S: Simd> {
    per_step: S::Vector,
    /// The fewest and the most steps from zero that a byte holds.
    bounds: [S::Vector; 2],
    zero_bits: S::Vector,
}

impl<S: Simd> Requantiser<S> {
    #[inline(always)]
    pub fn new(simd: S, coding: Coding) -> Self {
        let least = if coding.is_signed { -128.0 } else { 0.0 };
        Self {
            per_step: simd.splat(coding.scale.recip()),
            bounds: [simd.splat(least - coding.zero), simd.splat(least + 255.0 - coding.zero)],
            zero_bits: simd.splat_bits(coding.zero as i32 as u32),
        }
    }

    /// The nearest bytes, as the low bits of each lane. NaN gives the least.
    #[inline(always)]
    pub fn encode(&self, simd: S, x: S::Vector) -> S::Vector {
        /// Floats near this are whole numbers, so adding it rounds, and leaves the result in the low bits.
        const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
        let steps = simd.min(simd.max(simd.mul(x, self.per_step), self.bounds[0]), self.bounds[1]);
        simd.add_bits(simd.add(steps, simd.splat(ROUNDER)), self.zero_bits)
    }
}

/// The bytes that are nearest to so many `steps` from `zero`. NaN gives the least.
#[inline(always)]
fn nearest_bytes<S: Simd>(simd: S, steps: S::Vector, zero: S::Vector, is_signed: bool) -> S::Vector {
    let least = if is_signed { -128.0 } else { 0.0 };
    let raised = simd.max(simd.add(simd.round(steps), zero), simd.splat(least));
    simd.float_to_int(simd.min(raised, simd.splat(least + 255.0)))
}

/// The first bytes as floats.
#[inline(always)]
fn widen<S: Simd>(simd: S, bytes: &[u8], is_signed: bool) -> S::Vector {
    let shift = if is_signed { 128 } else { 0 };
    let unsigned = simd.xor(simd.load_bytes(bytes), simd.splat_bits(shift));
    simd.sub(simd.int_to_float(unsigned), simd.splat(shift as f32))
}

/// Sets `out` to the bytes for `x`, each with its own scale and zero. All have one length.
pub fn quantise(isa: Isa, [x, scales, zeros]: [&[f32]; 3], is_signed: bool, out: &mut [u8]) {
    struct Quantise<'a>([&'a [f32]; 3], bool, &'a mut [u8]);

    impl Kernel for Quantise<'_> {
        type Output = ();

        #[inline(always)]
        fn run<S: Simd>(self, simd: S) {
            let Self([x, scales, zeros], is_signed, out) = self;
            for at in (0..out.len()).step_by(S::LANES) {
                let steps = simd.div(simd.load_partial(&x[at..]), simd.load_partial(&scales[at..]));
                simd.store_bytes(
                    &mut out[at..],
                    nearest_bytes(simd, steps, simd.load_partial(&zeros[at..]), is_signed),
                );
            }
        }
    }
    dispatch(isa, Quantise([x, scales, zeros], is_signed, out));
}

/// Sets `out` to what `bytes` stand for, each with its own scale and zero. All have one length.
pub fn dequantise(isa: Isa, bytes: &[u8], is_signed: bool, [scales, zeros]: [&[f32]; 2], out: &mut [f32]) {
    struct Dequantise<'a>(&'a [u8], bool, [&'a [f32]; 2], &'a mut [f32]);

    impl Kernel for Dequantise<'_> {
        type Output = ();

        #[inline(always)]
        fn run<S: Simd>(self, simd: S) {
            let Self(bytes, is_signed, [scales, zeros], out) = self;
            for at in (0..out.len()).step_by(S::LANES) {
                let steps = simd.sub(widen(simd, &bytes[at..], is_signed), simd.load_partial(&zeros[at..]));
                simd.store_partial(&mut out[at..], simd.mul(steps, simd.load_partial(&scales[at..])));
            }
        }
    }
    dispatch(isa, Dequantise(bytes, is_signed, [scales, zeros], out));
}

/// Sets `out` to the bytes for the sum of what `terms` stand for. `codings` are those of the terms and of the sum.
pub fn add(isa: Isa, terms: [&[u8]; 2], codings: [Coding; 3], out: &mut [u8]) {
    struct Add<'a>([&'a [u8]; 2], [Coding; 3], &'a mut [u8]);

    impl Kernel for Add<'_> {
        type Output = ();

        #[inline(always)]
        fn run<S: Simd>(self, simd: S) {
            let Self([a, b], [of_a, of_b, of_sum], out) = self;
            for at in (0..out.len()).step_by(S::LANES) {
                let sum = simd.add(of_a.decode(simd, &a[at..]), of_b.decode(simd, &b[at..]));
                simd.store_bytes(&mut out[at..], of_sum.encode(simd, sum));
            }
        }
    }
    dispatch(isa, Add(terms, codings, out));
}

/// The least and the greatest of `x` and zero. NaN is passed over.
pub fn extremes(isa: Isa, x: &[f32]) -> [f32; 2] {
    struct Extremes<'a>(&'a [f32]);

    impl Kernel for Extremes<'_> {
        type Output = [f32; 2];

        #[inline(always)]
        fn run<S: Simd>(self, simd: S) -> [f32; 2] {
            let mut least = simd.zero();
            let mut most = simd.zero();
            for chunk in self.0.chunks(S::LANES) {
                let x = simd.load_partial(chunk);
                least = simd.min(x, least);
                most = simd.max(x, most);
            }
            let mut lows = [0f32; MAX_LANES];
            let mut highs = [0f32; MAX_LANES];
            simd.store(&mut lows, least);
            simd.store(&mut highs, most);
            [lows.into_iter().fold(0.0, f32::min), highs.into_iter().fold(0.0, f32::max)]
        }
    }
    dispatch(isa, Extremes(x))
}
