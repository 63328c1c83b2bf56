//! Vectors of doubles, and the choice among them at run time.

use super::{banded, direct};
#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;
use tilerun_model::Isa;

/// One kind of vector. Its functions are unsafe because the CPU must have its instructions.
pub trait Lanes {
    type Vector: Copy;
    const COUNT: usize = size_of::<Self::Vector>() / size_of::<f64>();
    /// The vectors that a kernel may count on holding in registers.
    const REGISTERS: usize;

    /// Runs `body`, an `#[inline(always)]` closure, as a function of its own that has the instructions.
    unsafe fn outlined(body: impl FnOnce());
    unsafe fn splat(value: f64) -> Self::Vector;
    /// `a * b + c`
    unsafe fn multiply_add(a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector;

    #[inline(always)]
    unsafe fn read(from: *const f64) -> Self::Vector {
        // SAFETY: the caller vouches for a vector of elements.
        unsafe { from.cast::<Self::Vector>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn write(to: *mut f64, vector: Self::Vector) {
        // SAFETY: the caller vouches for a vector of elements.
        unsafe { to.cast::<Self::Vector>().write_unaligned(vector) }
    }
}

macro_rules! lanes {
    ($name:ident: $registers:literal x $vector:ty, #[$outlining:meta], $splat:expr, $multiply_add:expr) => {
        struct $name;

        #[allow(
            unused_unsafe,
            clippy::redundant_closure_call,
            reason = "some kinds have intrinsics, and some closures"
        )]
        impl Lanes for $name {
            type Vector = $vector;
            const REGISTERS: usize = $registers;

            #[$outlining]
            unsafe fn outlined(body: impl FnOnce()) {
                body();
            }

            #[inline(always)]
            unsafe fn splat(value: f64) -> $vector {
                // SAFETY: the caller vouches for the instructions.
                unsafe { $splat(value) }
            }

            #[inline(always)]
            unsafe fn multiply_add(a: $vector, b: $vector, c: $vector) -> $vector {
                // SAFETY: the caller vouches for the instructions.
                unsafe { $multiply_add(a, b, c) }
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
lanes!(Avx512: 32 x __m512d, #[target_feature(enable = "avx2,fma,avx512f,avx512vl")], _mm512_set1_pd, _mm512_fmadd_pd);
#[cfg(target_arch = "x86_64")]
lanes!(Avx2: 16 x __m256d, #[target_feature(enable = "avx2,fma")], _mm256_set1_pd, _mm256_fmadd_pd);
#[cfg(target_arch = "x86_64")]
lanes!(Fused: 8 x f64, #[target_feature(enable = "avx2,fma")], f64::from, f64::mul_add);
#[cfg(target_arch = "aarch64")]
lanes!(Neon: 32 x float64x2_t, #[inline(never)], vdupq_n_f64, |a, b, c| vfmaq_f64(c, a, b));
#[cfg(target_arch = "aarch64")]
lanes!(Fused: 8 x f64, #[inline(never)], f64::from, f64::mul_add);
lanes!(Pair: 16 x [f64; 2], #[inline(never)], |value| [value; 2], multiply_add_pairs);
lanes!(Single: 8 x f64, #[inline(never)], f64::from, |a: f64, b: f64, c: f64| a * b + c);

#[inline(always)]
fn multiply_add_pairs(a: [f64; 2], b: [f64; 2], c: [f64; 2]) -> [f64; 2] {
    [a[0] * b[0] + c[0], a[1] * b[1] + c[1]]
}

/// The inner loops for one kind of vector, which this CPU has.
#[derive(Clone, Copy)]
pub struct Loops {
    pub lanes: usize,
    pub banded: unsafe fn(&banded::Pass),
    pub direct: unsafe fn(&direct::Pass),
}

impl Loops {
    /// Those for the widest vectors of `isa` that have at most `width` lanes.
    pub fn widest(isa: Isa, width: usize) -> Self {
        match if isa.is_available() { isa } else { Isa::Scalar } {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 if width >= Avx512::COUNT => Self::of::<Avx512>(),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 | Isa::Avx2 if width >= Avx2::COUNT => Self::of::<Avx2>(),
            #[cfg(target_arch = "aarch64")]
            Isa::Neon if width >= Neon::COUNT => Self::of::<Neon>(),
            #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
            Isa::Avx512 | Isa::Avx2 | Isa::Neon => Self::of::<Fused>(),
            _ if width >= Pair::COUNT => Self::of::<Pair>(),
            _ => Self::of::<Single>(),
        }
    }

    fn of<L: Lanes>() -> Self {
        Self { lanes: L::COUNT, banded: banded::run::<L>, direct: direct::run::<L> }
    }
}
