//! Plain arrays, for any CPU. The compiler vectorises them with whatever the platform always has.

use crate::token::{MAX_LANES, Sealed, Simd, accesses};
use tilerun_model::f16;

#[derive(Clone, Copy)]
pub struct Portable<const LANES: usize, const REGISTERS: usize>;

/// What `--simd scalar` runs.
pub type Scalar = Portable<4, 16>;
/// The shape of AVX-512, so that its kernels can be tested on any CPU.
pub type Wide = Portable<16, 32>;

impl<const N: usize, const R: usize> Sealed for Portable<N, R> {}

macro_rules! lanewise {
    ($(fn $name:ident($($vector:ident),* $(; $scalar:ident: $kind:ty)?) -> $lane:ty = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name(self, $($vector: [f32; N],)* $($scalar: $kind)?) -> [$lane; N] {
            let mut result = [<$lane>::default(); N];
            for lane in 0..N {
                $(let $vector = $vector[lane];)*
                result[lane] = $body;
            }
            result
        }
    )*};
}

impl<const N: usize, const R: usize> Simd for Portable<N, R> {
    type Vector = [f32; N];
    type Mask = [bool; N];
    const LANES: usize = N;
    const REGISTERS: usize = R;

    #[inline(never)]
    fn outlined<T>(self, body: impl FnOnce() -> T) -> T {
        body()
    }

    lanewise! {
        fn splat(; value: f32) -> f32 = value;
        fn add(a, b) -> f32 = a + b;
        fn sub(a, b) -> f32 = a - b;
        fn mul(a, b) -> f32 = a * b;
        fn div(a, b) -> f32 = a / b;
        fn fma(a, b, c) -> f32 = a * b + c;
        fn sqrt(a) -> f32 = a.sqrt();
        fn min(a, b) -> f32 = if a < b { a } else { b };
        fn max(a, b) -> f32 = if a > b { a } else { b };
        fn round(a) -> f32 = a.round_ties_even();
        fn floor(a) -> f32 = a.floor();
        fn lt(a, b) -> bool = a < b;
        fn le(a, b) -> bool = a <= b;
        fn eq(a, b) -> bool = a == b;
        fn and(a, b) -> f32 = f32::from_bits(a.to_bits() & b.to_bits());
        fn or(a, b) -> f32 = f32::from_bits(a.to_bits() | b.to_bits());
        fn xor(a, b) -> f32 = f32::from_bits(a.to_bits() ^ b.to_bits());
        fn add_bits(a, b) -> f32 = f32::from_bits(a.to_bits().wrapping_add(b.to_bits()));
        fn shift_left(a; count: u32) -> f32 = f32::from_bits(a.to_bits() << count);
        fn shift_right(a; count: u32) -> f32 = f32::from_bits(a.to_bits() >> count);
        fn float_to_int(a) -> f32 = f32::from_bits(a as i32 as u32);
        fn int_to_float(a) -> f32 = a.to_bits() as i32 as f32;
    }

    #[inline(always)]
    fn sum(self, a: [f32; N]) -> f32 {
        a.iter().sum()
    }

    #[inline(always)]
    fn select(self, mask: [bool; N], yes: [f32; N], no: [f32; N]) -> [f32; N] {
        std::array::from_fn(|lane| if mask[lane] { yes[lane] } else { no[lane] })
    }

    #[inline(always)]
    fn any(self, mask: [bool; N]) -> bool {
        mask.contains(&true)
    }

    #[inline]
    fn transpose_square(self, rows: &mut [[f32; N]; MAX_LANES]) {
        let before = *rows;
        for (index, row) in rows[..N].iter_mut().enumerate() {
            *row = std::array::from_fn(|lane| before[lane][index]);
        }
    }

    accesses! {
        fn read_f32(from: *const f32) -> [f32; N] = from.cast::<[f32; N]>().read();
        fn read_f16(from: *const f16) -> [f32; N] = widen(from.cast::<[f16; N]>().read());
        fn write_f32(to: *mut f32, value: [f32; N]) -> () = to.cast::<[f32; N]>().write(value);
        fn write_f16(to: *mut f16, value: [f32; N]) -> () = to.cast::<[f16; N]>().write(narrow(value));
    }
}

// Software conversion is long, and unrolled kernels would hold hundreds of copies of it.
#[inline(never)]
fn widen<const N: usize>(halves: [f16; N]) -> [f32; N] {
    halves.map(f16::to_f32)
}

#[inline(never)]
fn narrow<const N: usize>(floats: [f32; N]) -> [f16; N] {
    floats.map(f16::from_f32)
}
