//! From an instruction set chosen at run time to a kernel compiled for it.

use crate::portable::{Scalar, Wide};
use crate::{Simd, portable::Portable};
use tilerun_model::Isa;

/// Code that is generic over the instruction set.
pub trait Kernel {
    /// What it returns.
    type Output;

    /// Does the work. Mark it `#[inline(always)]`.
    fn run<S: Simd>(self, simd: S) -> Self::Output;
}

/// Runs `kernel` with `isa`, or with portable code if this CPU lacks it.
#[inline]
pub fn dispatch<K: Kernel>(isa: Isa, kernel: K) -> K::Output {
    match isa {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 if let Some(simd) = crate::avx512::Avx512::new() => enter(simd, kernel),
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 if let Some(simd) = crate::avx2::Avx2::new() => enter(simd, kernel),
        #[cfg(target_arch = "aarch64")]
        Isa::Neon if let Some(simd) = crate::neon::Neon::new() => enter(simd, kernel),
        _ => enter::<Scalar, K>(Portable, kernel),
    }
}

#[inline(always)]
fn enter<S: Simd, K: Kernel>(simd: S, kernel: K) -> K::Output {
    simd.outlined(
        #[inline(always)]
        || kernel.run(simd),
    )
}

/// A token's vector registers, for planners.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Registers {
    /// [`Simd::LANES`]
    pub lanes: usize,
    /// [`Simd::REGISTERS`]
    pub count: usize,
}

impl Registers {
    /// Those of the token that [`dispatch`] picks for `isa`.
    pub fn of(isa: Isa) -> Self {
        dispatch(isa, Describe)
    }
}

struct Describe;

impl Kernel for Describe {
    type Output = Registers;

    #[inline(always)]
    fn run<S: Simd>(self, _: S) -> Registers {
        Registers { lanes: S::LANES, count: S::REGISTERS }
    }
}

/// A token to test a kernel with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Variant {
    /// One that [`dispatch`] picks.
    Native(Isa),
    /// Portable code with AVX-512's 16 lanes and 32 registers.
    Wide,
}

impl Variant {
    /// All that this CPU can run.
    pub fn all() -> impl Iterator<Item = Self> {
        Isa::available().map(Self::Native).chain([Self::Wide])
    }

    /// Runs `kernel` with this token.
    pub fn run<K: Kernel>(self, kernel: K) -> K::Output {
        match self {
            Self::Native(isa) => dispatch(isa, kernel),
            Self::Wide => enter::<Wide, K>(Portable, kernel),
        }
    }

    /// This token's registers.
    pub fn registers(self) -> Registers {
        self.run(Describe)
    }
}
