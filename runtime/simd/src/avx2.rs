//! AVX2 with FMA and F16C.

use crate::token::{MAX_LANES, Sealed, Simd, accesses, intrinsics, is_half, outlined, read_staged, store_few};
use std::arch::x86_64::*;
use tilerun_model::{Float, Isa, f16};

type V = __m256;

#[derive(Clone, Copy)]
pub struct Avx2(());

impl Avx2 {
    pub fn new() -> Option<Self> {
        Isa::Avx2.is_available().then_some(Self(()))
    }
}

impl Sealed for Avx2 {}

/// For each set of lanes, a byte for each lane: how many of the set come before it, or -1 if it is not in the set.
static SOURCES: [i64; 256] = {
    let mut table = [0; 256];
    let mut entry = 0;
    while entry < 256 * 8 {
        let lanes = entry / 8;
        let lane = entry % 8;
        let earlier = ((lanes & ((1 << lane) - 1)) as u8).count_ones();
        table[lanes] |= (if lanes >> lane & 1 == 1 { earlier as i64 } else { 0xff }) << (8 * lane);
        entry += 1;
    }
    table
};

impl Simd for Avx2 {
    type Vector = V;
    type Mask = V;
    const LANES: usize = 8;
    const REGISTERS: usize = 16;

    outlined!("popcnt,avx2,fma,f16c");

    intrinsics! {
        fn splat(value: f32) -> V = _mm256_set1_ps(value);
        fn add(a: V, b: V) -> V = _mm256_add_ps(a, b);
        fn sub(a: V, b: V) -> V = _mm256_sub_ps(a, b);
        fn mul(a: V, b: V) -> V = _mm256_mul_ps(a, b);
        fn div(a: V, b: V) -> V = _mm256_div_ps(a, b);
        fn fma(a: V, b: V, c: V) -> V = _mm256_fmadd_ps(a, b, c);
        fn sqrt(a: V) -> V = _mm256_sqrt_ps(a);
        fn min(a: V, b: V) -> V = _mm256_min_ps(a, b);
        fn max(a: V, b: V) -> V = _mm256_max_ps(a, b);
        fn round(a: V) -> V = _mm256_round_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(a);
        fn floor(a: V) -> V = _mm256_floor_ps(a);
        fn sum(a: V) -> f32 = {
            let four = _mm_add_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps::<1>(a));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        };
        fn lt(a: V, b: V) -> V = _mm256_cmp_ps::<_CMP_LT_OQ>(a, b);
        fn le(a: V, b: V) -> V = _mm256_cmp_ps::<_CMP_LE_OQ>(a, b);
        fn eq(a: V, b: V) -> V = _mm256_cmp_ps::<_CMP_EQ_OQ>(a, b);
        fn select(mask: V, yes: V, no: V) -> V = _mm256_blendv_ps(no, yes, mask);
        fn any(mask: V) -> bool = _mm256_movemask_ps(mask) != 0;
        fn and(a: V, b: V) -> V = _mm256_and_ps(a, b);
        fn or(a: V, b: V) -> V = _mm256_or_ps(a, b);
        fn xor(a: V, b: V) -> V = _mm256_xor_ps(a, b);
        fn add_bits(a: V, b: V) -> V = _mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(a), _mm256_castps_si256(b)));
        fn shift_left(a: V, count: u32) -> V =
            _mm256_castsi256_ps(_mm256_sllv_epi32(_mm256_castps_si256(a), _mm256_set1_epi32(count as i32)));
        fn shift_right(a: V, count: u32) -> V =
            _mm256_castsi256_ps(_mm256_srlv_epi32(_mm256_castps_si256(a), _mm256_set1_epi32(count as i32)));
        fn float_to_int(a: V) -> V = _mm256_castsi256_ps(_mm256_cvttps_epi32(a));
        fn int_to_float(a: V) -> V = _mm256_cvtepi32_ps(_mm256_castps_si256(a));
        fn spread_fma(lanes: u16, packed: V, x: V, sums: V) -> V = {
            let sources = _mm256_cvtepi8_epi32(_mm_cvtsi64_si128(SOURCES[usize::from(lanes as u8)]));
            let products = _mm256_fmadd_ps(_mm256_permutevar8x32_ps(packed, sources), x, sums);
            _mm256_blendv_ps(products, sums, _mm256_castsi256_ps(sources))
        };
        fn permute(a: V, indices: V) -> V = _mm256_permutevar8x32_ps(a, _mm256_castps_si256(indices));
        fn permute_pair(low: V, high: V, indices: V) -> V = {
            let indices = _mm256_castps_si256(indices);
            let is_high = _mm256_castsi256_ps(_mm256_slli_epi32::<28>(indices));
            _mm256_blendv_ps(_mm256_permutevar8x32_ps(low, indices), _mm256_permutevar8x32_ps(high, indices), is_high)
        };
        fn transpose_square(rows: &mut [V; MAX_LANES]) -> () = {
            // Transpose the four 4x4 quarters in place, then swap the two off the diagonal.
            for top in [0, 4] {
                let [a, b, c, d] = [rows[top], rows[top + 1], rows[top + 2], rows[top + 3]];
                let ab_low = _mm256_unpacklo_ps(a, b);
                let ab_high = _mm256_unpackhi_ps(a, b);
                let cd_low = _mm256_unpacklo_ps(c, d);
                let cd_high = _mm256_unpackhi_ps(c, d);
                rows[top] = _mm256_shuffle_ps::<0x44>(ab_low, cd_low);
                rows[top + 1] = _mm256_shuffle_ps::<0xee>(ab_low, cd_low);
                rows[top + 2] = _mm256_shuffle_ps::<0x44>(ab_high, cd_high);
                rows[top + 3] = _mm256_shuffle_ps::<0xee>(ab_high, cd_high);
            }
            for row in 0..4 {
                let upper = rows[row];
                let lower = rows[row + 4];
                rows[row] = _mm256_permute2f128_ps::<0x20>(upper, lower);
                rows[row + 4] = _mm256_permute2f128_ps::<0x31>(upper, lower);
            }
        };
    }

    accesses! {
        fn read_f32(from: *const f32) -> V = _mm256_loadu_ps(from);
        fn read_f16(from: *const f16) -> V = _mm256_cvtph_ps(_mm_loadu_si128(from.cast()));
        fn read_u8(from: *const u8) -> V = _mm256_castsi256_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
        fn read_u16(from: *const u16) -> V = _mm256_castsi256_ps(_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast())));
        fn gather(from: *const f32, indices: V) -> V = _mm256_i32gather_ps::<4>(from, _mm256_castps_si256(indices));
        fn write_f32(to: *mut f32, value: V) -> () = _mm256_storeu_ps(to, value);
        fn stream(to: *mut f32, value: V) -> () = _mm256_stream_ps(to, value);
        fn write_f16(to: *mut f16, value: V) -> () =
            _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(value));
    }

    #[inline(always)]
    fn splat_of_four(self, values: &[f32; 4], index: usize) -> V {
        #[target_feature(enable = "avx")]
        #[inline]
        fn opaque(mut vector: V) -> V {
            // SAFETY: there is no instruction. It only keeps the compiler from turning the shuffles back into loads.
            unsafe {
                std::arch::asm!("/* {} */", inout(ymm_reg) vector, options(pure, nomem, nostack, preserves_flags))
            };
            vector
        }
        // SAFETY: the token proves the instructions, and the array is as long as the load.
        unsafe {
            let four = _mm_loadu_ps(values.as_ptr());
            let both = opaque(_mm256_set_m128(four, four));
            match index {
                0 => _mm256_permute_ps::<0x00>(both),
                1 => _mm256_permute_ps::<0x55>(both),
                2 => _mm256_permute_ps::<0xaa>(both),
                _ => _mm256_permute_ps::<0xff>(both),
            }
        }
    }

    #[inline(always)]
    fn store_bytes(self, to: &mut [u8], value: V) {
        let mut bytes = [0; MAX_LANES];
        // SAFETY: the token proves the instructions, and the array is as long as the store.
        unsafe {
            let low = _mm256_and_si256(_mm256_castps_si256(value), _mm256_set1_epi32(0xff));
            let words = _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256::<1>(low));
            _mm_storeu_si128(bytes.as_mut_ptr().cast(), _mm_packus_epi16(words, words));
        }
        store_few::<Self>(&bytes, to);
    }

    // Stores stay staged: AMD's masked store is microcoded and slower than that.
    #[inline(always)]
    unsafe fn read_partial<T: Float>(self, from: *const T, count: usize) -> V {
        // SAFETY: the token proves the instructions, and only the `count` elements that the caller vouches for are read.
        unsafe {
            if is_half::<T>() {
                return read_staged(self, from, count);
            }
            let mask = _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
            _mm256_maskload_ps(from.cast(), mask)
        }
    }
}
