//! The operations that every instruction set offers.

use tilerun_model::{DType, Float, f16};

/// No token has more lanes than this.
pub const MAX_LANES: usize = 16;

pub trait Sealed {}

/// Proof that the CPU has an instruction set, and the operations on its vectors of `f32`.
///
/// Loads and stores take `f32` or `f16`, converting as they go, and need no alignment.
pub trait Simd: Sealed + Copy + Send + Sync + 'static {
    /// [`LANES`](Self::LANES) values of `f32`.
    type Vector: Copy;
    /// One truth value for each lane.
    type Mask: Copy;

    /// The lanes in a vector: 4, 8 or 16.
    const LANES: usize;
    /// How many vectors the CPU holds in registers.
    const REGISTERS: usize;

    /// Runs `body`, an `#[inline(always)]` closure, as a function of its own that has this token's instructions.
    /// This keeps a large kernel quick to compile, and gives a hot loop all the registers.
    fn outlined<R>(self, body: impl FnOnce() -> R) -> R;

    /// `value` in every lane.
    fn splat(self, value: f32) -> Self::Vector;
    /// `a + b`
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `a - b`
    fn sub(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `a * b`
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `a / b`
    fn div(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `a * b + c`, rounded once, except by the portable tokens, which round twice.
    fn fma(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector;
    /// The square root.
    fn sqrt(self, a: Self::Vector) -> Self::Vector;
    /// `if a < b { a } else { b }`, so `b` if either is NaN.
    fn min(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `if a > b { a } else { b }`, so `b` if either is NaN.
    fn max(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// The nearest integer, ties to even.
    fn round(self, a: Self::Vector) -> Self::Vector;
    /// The greatest integer that is not above `a`.
    fn floor(self, a: Self::Vector) -> Self::Vector;
    /// The sum of the lanes, in an order that is fixed for each token.
    fn sum(self, a: Self::Vector) -> f32;

    /// `a < b`; false for NaN.
    fn lt(self, a: Self::Vector, b: Self::Vector) -> Self::Mask;
    /// `a <= b`; false for NaN.
    fn le(self, a: Self::Vector, b: Self::Vector) -> Self::Mask;
    /// `a == b`; false for NaN.
    fn eq(self, a: Self::Vector, b: Self::Vector) -> Self::Mask;
    /// `if mask { yes } else { no }`
    fn select(self, mask: Self::Mask, yes: Self::Vector, no: Self::Vector) -> Self::Vector;
    /// Whether any lane is true.
    fn any(self, mask: Self::Mask) -> bool;

    /// The bits of `a & b`.
    fn and(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// The bits of `a | b`.
    fn or(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// The bits of `a ^ b`.
    fn xor(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// The wrapping sum of the bits, taken as integers.
    fn add_bits(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// The bits shifted left by `count`, which is below 32.
    fn shift_left(self, a: Self::Vector, count: u32) -> Self::Vector;
    /// The bits shifted right by `count`, which is below 32; zeros come in.
    fn shift_right(self, a: Self::Vector, count: u32) -> Self::Vector;
    /// The bits of `a as i32`. Unspecified for NaN and for values that do not fit.
    fn float_to_int(self, a: Self::Vector) -> Self::Vector;
    /// The bits, taken as an `i32`, converted to `f32`.
    fn int_to_float(self, a: Self::Vector) -> Self::Vector;

    /// Transposes the square that the first `LANES` vectors form.
    fn transpose_square(self, rows: &mut [Self::Vector; MAX_LANES]);

    #[doc(hidden)]
    unsafe fn read_f32(self, from: *const f32) -> Self::Vector;
    #[doc(hidden)]
    unsafe fn read_f16(self, from: *const f16) -> Self::Vector;
    #[doc(hidden)]
    unsafe fn write_f32(self, to: *mut f32, value: Self::Vector);
    #[doc(hidden)]
    unsafe fn write_f16(self, to: *mut f16, value: Self::Vector);

    /// [`splat`](Self::splat) of one of four values. Where loads are scarcer than shuffles, the four calls for one
    /// array share a load.
    #[inline(always)]
    fn splat_of_four(self, values: &[f32; 4], index: usize) -> Self::Vector {
        self.splat(values[index])
    }

    /// The lanes of `a` that the bits of `indices` name, modulo `LANES`.
    #[inline(always)]
    fn permute(self, a: Self::Vector, indices: Self::Vector) -> Self::Vector {
        self.permute_pair(a, a, indices)
    }

    /// The lanes of `low` followed by `high` that the bits of `indices` name, modulo twice `LANES`.
    #[inline(always)]
    fn permute_pair(self, low: Self::Vector, high: Self::Vector, indices: Self::Vector) -> Self::Vector {
        let mut table = [0f32; 2 * MAX_LANES];
        self.store(&mut table, low);
        self.store(&mut table[Self::LANES..], high);
        let indices = self.and(indices, self.splat_bits(2 * Self::LANES as u32 - 1));
        // SAFETY: the indices were just cut down to the table.
        unsafe { gather_staged(self, table.as_ptr(), indices) }
    }

    /// `sums`, plus in each lane whose bit is set in `lanes` the product of `x` and the next unused lane of `packed`.
    #[inline(always)]
    fn spread_fma(self, lanes: u16, packed: Self::Vector, x: Self::Vector, sums: Self::Vector) -> Self::Vector {
        let mut sources = [0f32; MAX_LANES];
        let mut are_set = [0f32; MAX_LANES];
        for lane in 0..Self::LANES {
            sources[lane] = f32::from_bits((lanes & ((1 << lane) - 1)).count_ones());
            are_set[lane] = f32::from(lanes >> lane & 1);
        }
        let spread = self.permute(packed, self.load(&sources));
        self.select(self.lt(self.zero(), self.load(&are_set)), self.fma(spread, x, sums), sums)
    }

    /// Loads the elements that the bits of `indices` name, with the CPU's gather instruction if it has one. On many
    /// CPUs that is slower than plain loads.
    ///
    /// # Safety
    /// They must be readable, and each index must be below 2^31.
    #[inline(always)]
    unsafe fn gather(self, from: *const f32, indices: Self::Vector) -> Self::Vector {
        // SAFETY: the caller's promise.
        unsafe { gather_staged(self, from, indices) }
    }

    /// Loads `LANES` bytes, each as the bits of a lane.
    ///
    /// # Safety
    /// They must be readable.
    #[inline(always)]
    unsafe fn read_u8(self, from: *const u8) -> Self::Vector {
        // SAFETY: the caller's promise.
        unsafe { widen_staged(self, from) }
    }

    /// Loads `LANES` 16-bit numbers, each as the bits of a lane.
    ///
    /// # Safety
    /// They must be readable.
    #[inline(always)]
    unsafe fn read_u16(self, from: *const u16) -> Self::Vector {
        // SAFETY: the caller's promise.
        unsafe { widen_staged(self, from) }
    }

    /// Loads up to `LANES` bytes, each as the bits of a lane; lanes past the slice's end are zero.
    #[inline(always)]
    fn load_bytes(self, from: &[u8]) -> Self::Vector {
        let mut staged = [0; MAX_LANES];
        // SAFETY: either source has a whole vector of bytes, and no more than the slice's length is copied.
        unsafe {
            if from.len() >= Self::LANES {
                return self.read_u8(from.as_ptr());
            }
            copy_few(from.as_ptr(), staged.as_mut_ptr(), from.len());
            self.read_u8(staged.as_ptr())
        }
    }

    /// Stores the low byte of the bits of as many lanes as fit in the slice.
    #[inline(always)]
    fn store_bytes(self, to: &mut [u8], value: Self::Vector) {
        let mut lanes = [0f32; MAX_LANES];
        let mut bytes = [0; MAX_LANES];
        self.store(&mut lanes, value);
        for lane in 0..Self::LANES {
            bytes[lane] = lanes[lane].to_bits() as u8;
        }
        store_few::<Self>(&bytes, to);
    }

    /// Zero in every lane.
    #[inline(always)]
    fn zero(self) -> Self::Vector {
        self.splat(0.0)
    }

    /// These bits in every lane.
    #[inline(always)]
    fn splat_bits(self, bits: u32) -> Self::Vector {
        self.splat(f32::from_bits(bits))
    }

    /// `|a|`
    #[inline(always)]
    fn abs(self, a: Self::Vector) -> Self::Vector {
        self.and(a, self.splat_bits(!0 >> 1))
    }

    /// `-a`
    #[inline(always)]
    fn neg(self, a: Self::Vector) -> Self::Vector {
        self.xor(a, self.splat(-0.0))
    }

    /// Loads `LANES` elements.
    ///
    /// # Safety
    /// They must be readable.
    #[inline(always)]
    unsafe fn read<T: Float>(self, from: *const T) -> Self::Vector {
        // SAFETY: the caller's promise; `Float` is sealed to these two types.
        unsafe { if is_half::<T>() { self.read_f16(from.cast()) } else { self.read_f32(from.cast()) } }
    }

    /// Stores `LANES` elements.
    ///
    /// # Safety
    /// They must be writable.
    #[inline(always)]
    unsafe fn write<T: Float>(self, to: *mut T, value: Self::Vector) {
        // SAFETY: the caller's promise; `Float` is sealed to these two types.
        unsafe { if is_half::<T>() { self.write_f16(to.cast(), value) } else { self.write_f32(to.cast(), value) } }
    }

    /// Stores `LANES` elements past the caches where the CPU can, which saves reading lines that are wholly overwritten.
    ///
    /// # Safety
    /// They must be writable, `to` must be aligned to their size, and this thread must call [`finish_streams`] before
    /// anything else uses them.
    #[inline(always)]
    unsafe fn stream(self, to: *mut f32, value: Self::Vector) {
        // SAFETY: the caller's promise.
        unsafe { self.write(to, value) }
    }

    /// Loads `count` elements, at most `LANES`; the other lanes are zero.
    ///
    /// # Safety
    /// They must be readable.
    #[inline(always)]
    unsafe fn read_partial<T: Float>(self, from: *const T, count: usize) -> Self::Vector {
        // SAFETY: the caller's promise.
        unsafe { read_staged(self, from, count) }
    }

    /// Stores the first `count` lanes, at most `LANES`.
    ///
    /// # Safety
    /// That many elements must be writable.
    #[inline(always)]
    unsafe fn write_partial<T: Float>(self, to: *mut T, count: usize, value: Self::Vector) {
        // SAFETY: the caller's promise.
        unsafe { write_staged(self, to, count, value) }
    }

    /// Loads the first `LANES` elements. Panics if there are fewer.
    #[inline(always)]
    fn load<T: Float>(self, from: &[T]) -> Self::Vector {
        // SAFETY: the slicing checks the length.
        unsafe { self.read(from[..Self::LANES].as_ptr()) }
    }

    /// Stores to the first `LANES` elements. Panics if there are fewer.
    #[inline(always)]
    fn store<T: Float>(self, to: &mut [T], value: Self::Vector) {
        // SAFETY: the slicing checks the length.
        unsafe { self.write(to[..Self::LANES].as_mut_ptr(), value) }
    }

    /// Loads up to `LANES` elements; lanes past the slice's end are zero.
    #[inline(always)]
    fn load_partial<T: Float>(self, from: &[T]) -> Self::Vector {
        if from.len() >= Self::LANES {
            self.load(from)
        } else {
            // SAFETY: no more than the slice's length is read.
            unsafe { self.read_partial(from.as_ptr(), from.len()) }
        }
    }

    /// Stores as many lanes as fit in the slice.
    #[inline(always)]
    fn store_partial<T: Float>(self, to: &mut [T], value: Self::Vector) {
        if to.len() >= Self::LANES {
            self.store(to, value)
        } else {
            // SAFETY: no more than the slice's length is written.
            unsafe { self.write_partial(to.as_mut_ptr(), to.len(), value) }
        }
    }
}

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults and changes no state.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// [`prefetch`] into the level 2 cache only, for data that is needed later and must not crowd the level 1 cache now.
#[inline(always)]
pub fn prefetch_to_l2<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults and changes no state.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Orders this thread's [`Simd::stream`] stores before whatever it does next.
#[inline(always)]
pub fn finish_streams() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

#[inline(always)]
pub(crate) const fn is_half<T: Float>() -> bool {
    matches!(T::DTYPE, DType::Half)
}

/// Copies up to `MAX_LANES` elements in pieces of fixed sizes, since a call to `memcpy` would spill every register.
#[inline(always)]
unsafe fn copy_few<T>(from: *const T, to: *mut T, count: usize) {
    for piece in [16, 8, 4, 2, 1] {
        if count & piece != 0 {
            let start = count & !(2 * piece - 1);
            // SAFETY: the pieces tile `0..count`, for which the caller vouches.
            unsafe { from.add(start).copy_to_nonoverlapping(to.add(start), piece) };
        }
    }
}

/// Copies a vector's worth of bytes, or as many as fit.
#[inline(always)]
pub(crate) fn store_few<S: Simd>(bytes: &[u8; MAX_LANES], to: &mut [u8]) {
    match to.get_mut(..S::LANES) {
        Some(to) => to.copy_from_slice(&bytes[..S::LANES]),
        // SAFETY: the slice is shorter than the array.
        None => unsafe { copy_few(bytes.as_ptr(), to.as_mut_ptr(), to.len()) },
    }
}

/// [`Simd::gather`] with plain loads.
#[inline(always)]
unsafe fn gather_staged<S: Simd>(simd: S, from: *const f32, indices: S::Vector) -> S::Vector {
    let mut lanes = [0f32; MAX_LANES];
    simd.store(&mut lanes, indices);
    for lane in &mut lanes[..S::LANES] {
        // SAFETY: the caller vouches for every index.
        *lane = unsafe { *from.add(lane.to_bits() as usize) };
    }
    simd.load(&lanes)
}

/// [`Simd::read_u8`] and [`Simd::read_u16`] where there is no widening load.
#[inline(always)]
unsafe fn widen_staged<S: Simd, I: Into<u32>>(simd: S, from: *const I) -> S::Vector {
    let mut lanes = [0f32; MAX_LANES];
    for (index, lane) in lanes[..S::LANES].iter_mut().enumerate() {
        // SAFETY: the caller vouches for `LANES` numbers.
        *lane = f32::from_bits(unsafe { from.add(index).read_unaligned() }.into());
    }
    simd.load(&lanes)
}

/// [`Simd::read_partial`] where there is no masked load.
#[inline(always)]
pub(crate) unsafe fn read_staged<S: Simd, T: Float>(simd: S, from: *const T, count: usize) -> S::Vector {
    let mut staged = [T::default(); MAX_LANES];
    // SAFETY: the caller vouches for `count` elements, and `staged` holds a whole vector.
    unsafe {
        copy_few(from, staged.as_mut_ptr(), count);
        simd.read(staged.as_ptr())
    }
}

/// [`Simd::write_partial`] where there is no quick masked store.
#[inline(always)]
pub(crate) unsafe fn write_staged<S: Simd, T: Float>(simd: S, to: *mut T, count: usize, value: S::Vector) {
    let mut staged = [T::default(); MAX_LANES];
    // SAFETY: the caller vouches for `count` elements, and `staged` holds a whole vector.
    unsafe {
        simd.write(staged.as_mut_ptr(), value);
        copy_few(staged.as_ptr(), to, count);
    }
}

/// Defines token methods whose bodies are intrinsics that touch no memory.
macro_rules! intrinsics {
    ($(fn $name:ident($($argument:ident: $kind:ty),*) -> $result:ty = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $kind),*) -> $result {
            // SAFETY: the token exists only if the CPU has these instructions.
            unsafe { $body }
        }
    )*};
}

/// Defines token methods whose bodies are intrinsics that touch the memory for which the caller vouches.
macro_rules! accesses {
    ($(fn $name:ident($($argument:ident: $kind:ty),*) -> $result:ty = $body:expr;)*) => {$(
        #[inline(always)]
        unsafe fn $name(self, $($argument: $kind),*) -> $result {
            // SAFETY: the token proves the instructions and the caller vouches for the memory.
            unsafe { $body }
        }
    )*};
}

/// Defines [`Simd::outlined`] for a token that proves these target features.
macro_rules! outlined {
    ($features:literal) => {
        #[inline(always)]
        fn outlined<R>(self, body: impl FnOnce() -> R) -> R {
            #[target_feature(enable = $features)]
            fn enabled<R>(body: impl FnOnce() -> R) -> R {
                body()
            }
            // `inline(never)` is not honoured on a function with target features, so hide which one is called.
            let enabled: unsafe fn(_) -> R = std::hint::black_box(enabled);
            // SAFETY: the token exists only if the CPU has these features.
            unsafe { enabled(body) }
        }
    };
}

pub(crate) use {accesses, intrinsics, outlined};
