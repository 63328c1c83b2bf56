//! The multiply-add at the heart of a product: of floats, or of the four bytes in each lane.

use crate::{Simd, portable::Portable, portable::Scalar};
use tilerun_model::Isa;

/// The vectors of a [`Multiplier`].
pub type VectorOf<M> = <<M as Multiplier>::Simd as Simd>::Vector;

/// A token for one way to add products to sums.
pub trait Multiplier: Copy {
    /// The token that loads and stores its vectors.
    type Simd: Simd;

    /// That token.
    fn simd(self) -> Self::Simd;
    /// As [`Simd::outlined`], with this token's further instructions.
    fn outlined<R>(self, body: impl FnOnce() -> R) -> R;
    /// `sums + weights·inputs` in each lane.
    fn multiply_add(self, weights: VectorOf<Self>, inputs: VectorOf<Self>, sums: VectorOf<Self>) -> VectorOf<Self>;
}

/// Multiplies lanes as floats.
#[derive(Clone, Copy)]
pub struct Floats<S>(pub S);

impl<S: Simd> Multiplier for Floats<S> {
    type Simd = S;

    #[inline(always)]
    fn simd(self) -> S {
        self.0
    }

    #[inline(always)]
    fn outlined<R>(self, body: impl FnOnce() -> R) -> R {
        self.0.outlined(body)
    }

    #[inline(always)]
    fn multiply_add(self, weights: S::Vector, inputs: S::Vector, sums: S::Vector) -> S::Vector {
        self.0.fma(weights, inputs, sums)
    }
}

/// Code that is generic over the [`Multiplier`].
pub trait ProductKernel {
    /// Does the work. Mark it `#[inline(always)]`.
    fn run<M: Multiplier>(self, multiplier: M);
}

/// A way that this CPU has to multiply bytes. A lane of weights is four signed bytes, a lane of inputs four bytes, and a
/// lane of sums a wrapping `i32`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ByteDots {
    isa: Isa,
    /// Whether one instruction does it.
    is_native: bool,
}

impl ByteDots {
    /// The best way with `isa`, or without its dot-product instructions unless `may_be_native`.
    pub fn new(isa: Isa, may_be_native: bool) -> Self {
        let isa = if isa.is_available() { isa } else { Isa::Scalar };
        let has_instruction = match isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => std::arch::is_x86_feature_detected!("avx512vnni"),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => std::arch::is_x86_feature_detected!("avxvnni"),
            #[cfg(target_arch = "aarch64")]
            Isa::Neon => std::arch::is_aarch64_feature_detected!("dotprod"),
            _ => false,
        };
        Self { isa, is_native: may_be_native && has_instruction }
    }

    /// The instruction set whose vectors it multiplies.
    pub fn isa(self) -> Isa {
        self.isa
    }

    /// Whether the bytes of the inputs are signed.
    pub fn has_signed_inputs(self) -> bool {
        self.isa == Isa::Neon
    }

    /// The most that the first two or the last two weights of a lane may add up to, either side of zero. Without VNNI,
    /// x86 adds such a pair of products in 16 bits, and saturates.
    pub fn pair_limit(self) -> i16 {
        if matches!(self.isa, Isa::Avx2 | Isa::Avx512) && !self.is_native { 128 } else { 256 }
    }

    /// Runs `kernel` in this way.
    pub fn run(self, kernel: impl ProductKernel) {
        match (self.isa, self.is_native) {
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx512, true) if let Some(simd) = x86::Avx512::new() => enter(x86::Avx512Vnni(simd), kernel),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx512, false) if let Some(simd) = x86::Avx512::new() => enter(x86::Avx512Pairs(simd), kernel),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx2, true) if let Some(simd) = x86::Avx2::new() => enter(x86::AvxVnni(simd), kernel),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx2, false) if let Some(simd) = x86::Avx2::new() => enter(x86::Avx2Pairs(simd), kernel),
            #[cfg(target_arch = "aarch64")]
            (Isa::Neon, true) if let Some(simd) = arm::Neon::new() => enter(arm::Dots(simd), kernel),
            #[cfg(target_arch = "aarch64")]
            (Isa::Neon, false) if let Some(simd) = arm::Neon::new() => enter(arm::Widening(simd), kernel),
            _ => enter(PortableDots, kernel),
        }
    }
}

#[inline(always)]
fn enter<M: Multiplier>(multiplier: M, kernel: impl ProductKernel) {
    multiplier.outlined(
        #[inline(always)]
        || kernel.run(multiplier),
    );
}

#[derive(Clone, Copy)]
struct PortableDots;

impl Multiplier for PortableDots {
    type Simd = Scalar;

    #[inline(always)]
    fn simd(self) -> Scalar {
        Portable
    }

    #[inline(never)]
    fn outlined<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }

    #[inline(always)]
    fn multiply_add(self, weights: [f32; 4], inputs: [f32; 4], mut sums: [f32; 4]) -> [f32; 4] {
        for lane in 0..4 {
            let weights = weights[lane].to_le_bytes();
            let inputs = inputs[lane].to_le_bytes();
            let mut sum = sums[lane].to_bits();
            for byte in 0..4 {
                sum = sum.wrapping_add_signed(i32::from(weights[byte] as i8) * i32::from(inputs[byte]));
            }
            sums[lane] = f32::from_bits(sum);
        }
        sums
    }
}

/// Defines a token that [`ByteDots::run`] makes only if the CPU has these features.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! byte_multiplier {
    ($name:ident($simd:ty), $features:literal, |$weights:ident, $inputs:ident, $sums:ident| $body:expr) => {
        #[derive(Clone, Copy)]
        pub struct $name(pub $simd);

        impl super::Multiplier for $name {
            type Simd = $simd;

            #[inline(always)]
            fn simd(self) -> $simd {
                self.0
            }

            crate::token::outlined!($features);

            #[inline(always)]
            fn multiply_add(
                self,
                $weights: VectorOf<Self>,
                $inputs: VectorOf<Self>,
                $sums: VectorOf<Self>,
            ) -> VectorOf<Self> {
                // SAFETY: the token exists only if the CPU has these instructions.
                unsafe { $body }
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::VectorOf;
    pub use crate::{avx2::Avx2, avx512::Avx512};
    use std::arch::x86_64::{
        _mm256_castps_si256 as bits256, _mm256_castsi256_ps as lanes256, _mm512_castps_si512 as bits512,
        _mm512_castsi512_ps as lanes512, *,
    };

    byte_multiplier!(
        Avx512Vnni(Avx512),
        "avx2,fma,f16c,avx512f,avx512bw,avx512vl,avx512vnni",
        |weights, inputs, sums| lanes512(_mm512_dpbusd_epi32(bits512(sums), bits512(inputs), bits512(weights)))
    );
    byte_multiplier!(Avx512Pairs(Avx512), "avx2,fma,f16c,avx512f,avx512bw,avx512vl", |weights, inputs, sums| {
        let pairs = _mm512_maddubs_epi16(bits512(inputs), bits512(weights));
        lanes512(_mm512_add_epi32(bits512(sums), _mm512_madd_epi16(pairs, _mm512_set1_epi16(1))))
    });
    byte_multiplier!(AvxVnni(Avx2), "avx2,fma,f16c,avxvnni", |weights, inputs, sums| {
        lanes256(_mm256_dpbusd_avx_epi32(bits256(sums), bits256(inputs), bits256(weights)))
    });
    byte_multiplier!(Avx2Pairs(Avx2), "avx2,fma,f16c", |weights, inputs, sums| {
        let pairs = _mm256_maddubs_epi16(bits256(inputs), bits256(weights));
        lanes256(_mm256_add_epi32(bits256(sums), _mm256_madd_epi16(pairs, _mm256_set1_epi16(1))))
    });
}

#[cfg(target_arch = "aarch64")]
mod arm {
    use super::VectorOf;
    pub use crate::neon::Neon;
    use std::arch::aarch64::*;

    /// Rust has no stable intrinsic for the instruction.
    #[target_feature(enable = "neon,dotprod")]
    #[inline]
    fn sdot(weights: float32x4_t, inputs: float32x4_t, mut sums: float32x4_t) -> float32x4_t {
        // SAFETY: it changes only its first register.
        unsafe {
            std::arch::asm!(
                "sdot {:v}.4s, {:v}.16b, {:v}.16b",
                inout(vreg) sums, in(vreg) inputs, in(vreg) weights,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        sums
    }

    byte_multiplier!(Dots(Neon), "neon,dotprod", |weights, inputs, sums| sdot(weights, inputs, sums));
    byte_multiplier!(Widening(Neon), "neon", |weights, inputs, sums| {
        let weights = vreinterpretq_s8_f32(weights);
        let inputs = vreinterpretq_s8_f32(inputs);
        let low = vpaddlq_s16(vmull_s8(vget_low_s8(weights), vget_low_s8(inputs)));
        let high = vpaddlq_s16(vmull_high_s8(weights, inputs));
        vreinterpretq_f32_s32(vaddq_s32(vreinterpretq_s32_f32(sums), vpaddq_s32(low, high)))
    });
}
