//! Arm NEON.

use crate::token::{MAX_LANES, Sealed, Simd, accesses, intrinsics, outlined};
use std::arch::aarch64::{vreinterpretq_f32_u32 as floats, vreinterpretq_u32_f32 as bits, *};
use tilerun_model::{Isa, f16};

type V = float32x4_t;

#[derive(Clone, Copy)]
pub struct Neon(());

impl Neon {
    pub fn new() -> Option<Self> {
        Isa::Neon.is_available().then_some(Self(()))
    }
}

impl Sealed for Neon {}

impl Simd for Neon {
    type Vector = V;
    type Mask = uint32x4_t;
    const LANES: usize = 4;
    const REGISTERS: usize = 32;

    outlined!("neon");

    intrinsics! {
        fn splat(value: f32) -> V = vdupq_n_f32(value);
        fn add(a: V, b: V) -> V = vaddq_f32(a, b);
        fn sub(a: V, b: V) -> V = vsubq_f32(a, b);
        fn mul(a: V, b: V) -> V = vmulq_f32(a, b);
        fn div(a: V, b: V) -> V = vdivq_f32(a, b);
        fn fma(a: V, b: V, c: V) -> V = vfmaq_f32(c, a, b);
        fn sqrt(a: V) -> V = vsqrtq_f32(a);
        fn min(a: V, b: V) -> V = vbslq_f32(vcltq_f32(a, b), a, b);
        fn max(a: V, b: V) -> V = vbslq_f32(vcgtq_f32(a, b), a, b);
        fn round(a: V) -> V = vrndnq_f32(a);
        fn floor(a: V) -> V = vrndmq_f32(a);
        fn sum(a: V) -> f32 = vaddvq_f32(a);
        fn lt(a: V, b: V) -> uint32x4_t = vcltq_f32(a, b);
        fn le(a: V, b: V) -> uint32x4_t = vcleq_f32(a, b);
        fn eq(a: V, b: V) -> uint32x4_t = vceqq_f32(a, b);
        fn select(mask: uint32x4_t, yes: V, no: V) -> V = vbslq_f32(mask, yes, no);
        fn any(mask: uint32x4_t) -> bool = vmaxvq_u32(mask) != 0;
        fn and(a: V, b: V) -> V = floats(vandq_u32(bits(a), bits(b)));
        fn or(a: V, b: V) -> V = floats(vorrq_u32(bits(a), bits(b)));
        fn xor(a: V, b: V) -> V = floats(veorq_u32(bits(a), bits(b)));
        fn add_bits(a: V, b: V) -> V = floats(vaddq_u32(bits(a), bits(b)));
        fn shift_left(a: V, count: u32) -> V = floats(vshlq_u32(bits(a), vdupq_n_s32(count as i32)));
        fn shift_right(a: V, count: u32) -> V = floats(vshlq_u32(bits(a), vdupq_n_s32(-(count as i32))));
        fn float_to_int(a: V) -> V = vreinterpretq_f32_s32(vcvtq_s32_f32(a));
        fn int_to_float(a: V) -> V = vcvtq_f32_s32(vreinterpretq_s32_f32(a));
        fn transpose_square(rows: &mut [V; MAX_LANES]) -> () = {
            for _ in 0..2 {
                let [a, b, c, d, ..] = *rows;
                rows[..4].copy_from_slice(&[vzip1q_f32(a, c), vzip2q_f32(a, c), vzip1q_f32(b, d), vzip2q_f32(b, d)]);
            }
        };
    }

    accesses! {
        fn read_f32(from: *const f32) -> V = vld1q_f32(from);
        fn read_f16(from: *const f16) -> V = vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from.cast())));
        fn write_f32(to: *mut f32, value: V) -> () = vst1q_f32(to, value);
        fn write_f16(to: *mut f16, value: V) -> () = vst1_u16(to.cast(), vreinterpret_u16_f16(vcvt_f16_f32(value)));
    }
}
