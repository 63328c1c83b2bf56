//! Write a kernel once and run it with AVX-512, AVX2, NEON or portable code.
//!
//! A value of a [`Simd`] type is a token: it proves that the CPU has the instructions, so its methods are safe.
//!
//! ```
//! use tilerun_model::Isa;
//! use tilerun_simd::{Kernel, Simd, dispatch};
//!
//! struct Double<'a>(&'a mut [f32]);
//!
//! impl Kernel for Double<'_> {
//!     type Output = ();
//!
//!     #[inline(always)]
//!     fn run<S: Simd>(self, simd: S) {
//!         for chunk in self.0.chunks_mut(S::LANES) {
//!             let x = simd.load_partial(chunk);
//!             simd.store_partial(chunk, simd.add(x, x));
//!         }
//!     }
//! }
//!
//! let mut numbers = [1.0, 2.0, 3.0];
//! dispatch(Isa::best(), Double(&mut numbers));
//! assert_eq!(numbers, [2.0, 4.0, 6.0]);
//! ```
//!
//! Mark [`Kernel::run`] and every function or closure that it hands the token to `#[inline(always)]`. Code that is
//! not inlined is compiled without the instructions: it stays correct but runs up to a hundred times slower. That
//! includes closures given to `map`, `fold` or `array::from_fn`, so prefer `for` loops.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod dispatch;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
#[doc(hidden)]
pub mod products;
mod slices;
mod token;

pub use dispatch::{Kernel, Registers, Variant, dispatch};
pub use slices::{convert, transpose, transpose_raw};
pub use token::{MAX_LANES, Simd, finish_streams, prefetch, prefetch_to_l2};
