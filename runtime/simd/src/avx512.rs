//! AVX-512 F, BW and VL.

use crate::token::{MAX_LANES, Sealed, Simd, accesses, intrinsics, is_half, outlined};
use std::arch::x86_64::{_mm512_castps_si512 as bits, _mm512_castsi512_ps as floats, *};
use tilerun_model::{Float, Isa, f16};

type V = __m512;

#[derive(Clone, Copy)]
pub struct Avx512(());

impl Avx512 {
    pub fn new() -> Option<Self> {
        Isa::Avx512.is_available().then_some(Self(()))
    }
}

impl Sealed for Avx512 {}

#[inline(always)]
fn first_lanes(count: usize) -> __mmask16 {
    ((1u32 << count) - 1) as __mmask16
}

impl Simd for Avx512 {
    type Vector = V;
    type Mask = __mmask16;
    const LANES: usize = 16;
    const REGISTERS: usize = 32;

    outlined!("popcnt,avx2,fma,f16c,avx512f,avx512bw,avx512vl");

    intrinsics! {
        fn splat(value: f32) -> V = _mm512_set1_ps(value);
        fn add(a: V, b: V) -> V = _mm512_add_ps(a, b);
        fn sub(a: V, b: V) -> V = _mm512_sub_ps(a, b);
        fn mul(a: V, b: V) -> V = _mm512_mul_ps(a, b);
        fn div(a: V, b: V) -> V = _mm512_div_ps(a, b);
        fn fma(a: V, b: V, c: V) -> V = _mm512_fmadd_ps(a, b, c);
        fn sqrt(a: V) -> V = _mm512_sqrt_ps(a);
        fn min(a: V, b: V) -> V = _mm512_min_ps(a, b);
        fn max(a: V, b: V) -> V = _mm512_max_ps(a, b);
        fn round(a: V) -> V = _mm512_roundscale_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(a);
        fn floor(a: V) -> V = _mm512_roundscale_ps::<{ _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC }>(a);
        fn sum(a: V) -> f32 = _mm512_reduce_add_ps(a);
        fn lt(a: V, b: V) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_LT_OQ>(a, b);
        fn le(a: V, b: V) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_LE_OQ>(a, b);
        fn eq(a: V, b: V) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(a, b);
        fn select(mask: __mmask16, yes: V, no: V) -> V = _mm512_mask_blend_ps(mask, no, yes);
        fn and(a: V, b: V) -> V = floats(_mm512_and_si512(bits(a), bits(b)));
        fn or(a: V, b: V) -> V = floats(_mm512_or_si512(bits(a), bits(b)));
        fn xor(a: V, b: V) -> V = floats(_mm512_xor_si512(bits(a), bits(b)));
        fn add_bits(a: V, b: V) -> V = floats(_mm512_add_epi32(bits(a), bits(b)));
        fn shift_left(a: V, count: u32) -> V = floats(_mm512_sllv_epi32(bits(a), _mm512_set1_epi32(count as i32)));
        fn shift_right(a: V, count: u32) -> V = floats(_mm512_srlv_epi32(bits(a), _mm512_set1_epi32(count as i32)));
        fn float_to_int(a: V) -> V = floats(_mm512_cvttps_epi32(a));
        fn int_to_float(a: V) -> V = _mm512_cvtepi32_ps(bits(a));
        fn permute(a: V, indices: V) -> V = _mm512_permutexvar_ps(bits(indices), a);
        fn permute_pair(low: V, high: V, indices: V) -> V = _mm512_permutex2var_ps(low, bits(indices), high);
        fn spread_fma(lanes: u16, packed: V, x: V, sums: V) -> V =
            _mm512_mask3_fmadd_ps(_mm512_maskz_expand_ps(lanes, packed), x, sums, lanes);
        fn transpose_square(rows: &mut [V; MAX_LANES]) -> () = {
            // Four perfect shuffles rotate an element's eight-bit place by four bits, which swaps row and column.
            let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
            for _ in 0..4 {
                let before = *rows;
                for row in 0..8 {
                    rows[2 * row] = _mm512_permutex2var_ps(before[row], low, before[row + 8]);
                    rows[2 * row + 1] = _mm512_permutex2var_ps(before[row], high, before[row + 8]);
                }
            }
        };
    }

    #[inline(always)]
    fn any(self, mask: __mmask16) -> bool {
        mask != 0
    }

    accesses! {
        fn read_f32(from: *const f32) -> V = _mm512_loadu_ps(from);
        fn read_f16(from: *const f16) -> V = _mm512_cvtph_ps(_mm256_loadu_si256(from.cast()));
        fn read_u8(from: *const u8) -> V = floats(_mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast())));
        fn read_u16(from: *const u16) -> V = floats(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast())));
        fn gather(from: *const f32, indices: V) -> V = _mm512_i32gather_ps::<4>(bits(indices), from);
        fn write_f32(to: *mut f32, value: V) -> () = _mm512_storeu_ps(to, value);
        fn stream(to: *mut f32, value: V) -> () = _mm512_stream_ps(to, value);
        fn write_f16(to: *mut f16, value: V) -> () =
            _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(value));
    }

    #[inline(always)]
    fn load_bytes(self, from: &[u8]) -> V {
        // SAFETY: the token proves the instructions, and only the slice's own bytes are read.
        unsafe {
            if from.len() >= Self::LANES {
                return self.read_u8(from.as_ptr());
            }
            floats(_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(first_lanes(from.len()), from.as_ptr().cast())))
        }
    }

    #[inline(always)]
    fn store_bytes(self, to: &mut [u8], value: V) {
        // SAFETY: the token proves the instructions, and only the slice's own bytes change.
        unsafe {
            let bytes = _mm512_cvtepi32_epi8(bits(value));
            if to.len() >= Self::LANES {
                _mm_storeu_si128(to.as_mut_ptr().cast(), bytes);
            } else {
                _mm_mask_storeu_epi8(to.as_mut_ptr().cast(), first_lanes(to.len()), bytes);
            }
        }
    }

    #[inline(always)]
    unsafe fn read_partial<T: Float>(self, from: *const T, count: usize) -> V {
        // SAFETY: the token proves the instructions, and only the `count` elements that the caller vouches for are read.
        unsafe {
            if is_half::<T>() {
                _mm512_cvtph_ps(_mm256_maskz_loadu_epi16(first_lanes(count), from.cast()))
            } else {
                _mm512_maskz_loadu_ps(first_lanes(count), from.cast())
            }
        }
    }

    #[inline(always)]
    unsafe fn write_partial<T: Float>(self, to: *mut T, count: usize, value: V) {
        // SAFETY: the token proves the instructions, and only the `count` elements that the caller vouches for change.
        unsafe {
            if is_half::<T>() {
                let halves = _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(value);
                _mm256_mask_storeu_epi16(to.cast(), first_lanes(count), halves)
            } else {
                _mm512_mask_storeu_ps(to.cast(), first_lanes(count), value)
            }
        }
    }
}
