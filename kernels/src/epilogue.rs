//! What a product does to its sums as it stores them: it adds a bias and perhaps a residual, then applies an activation.
//!
//! ```
//! use tilerun_kernels::epilogue::{Activation, Bias, Epilogue};
//! use tilerun_model::Isa;
//! use tilerun_simd::{Kernel, Simd, dispatch};
//!
//! struct StoreSecondRow<'a>(Epilogue<'a, f32>, &'a mut [f32]);
//!
//! impl Kernel for StoreSecondRow<'_> {
//!     type Output = ();
//!
//!     #[inline(always)]
//!     fn run<S: Simd>(self, simd: S) {
//!         self.0.store_row(simd, [1, 0], &[1.0, -30.0, 3.0], self.1);
//!     }
//! }
//!
//! // One number for each row of a 2×3 result.
//! let bias = Bias::new(&[10.0, 20.0], [2, 3], [1, 0]);
//! let mut row = [0.0; 3];
//! dispatch(Isa::best(), StoreSecondRow(Epilogue::new(Some(bias), Activation::Relu), &mut row));
//! assert_eq!(row, [21.0, 0.0, 23.0]);
//! ```

use crate::maths;
use std::marker::PhantomData;
use tilerun_model::{DType, Error, Float, Result, ensure};
use tilerun_simd::{MAX_LANES, Simd, prefetch};

/// The function that is applied to each element of a result, after the bias.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[allow(missing_docs, reason = "without comments, the variants are a plain list in an op's schema")]
pub enum Activation {
    #[default]
    None,
    Relu,
    Gelu,
    Relu6,
}

impl Activation {
    const ALL: [Self; 4] = [Self::None, Self::Relu, Self::Gelu, Self::Relu6];

    /// The number that stands for it in a vertex's field.
    pub fn code(self) -> u32 {
        self as u32
    }

    /// The activation with this [`code`](Self::code).
    pub fn from_code(code: u32) -> Result<Self> {
        Self::ALL.get(code as usize).copied().ok_or_else(|| Error::new(format_args!("no activation has code {code}")))
    }

    /// Applies it to each lane.
    #[inline(always)]
    pub fn apply<S: Simd>(self, simd: S, x: S::Vector) -> S::Vector {
        match self {
            Self::None => x,
            Self::Relu => simd.max(simd.zero(), x),
            Self::Gelu => maths::quick_gelu(simd, x),
            Self::Relu6 => maths::clip(simd, x, 0.0, 6.0),
        }
    }
}

/// A matrix that is added to a result. A stride of zero repeats it along an axis.
#[derive(Debug, Clone, Copy)]
pub struct Bias<'a, T> {
    first: *const T,
    shape: [usize; 2],
    strides: [usize; 2],
    elements: PhantomData<&'a [T]>,
}

impl<'a, T: Float> Bias<'a, T> {
    /// Element `[row, column]` is `elements[row * strides[0] + column * strides[1]]`.
    ///
    /// # Panics
    /// If the slice is too short for that.
    pub fn new(elements: &'a [T], shape: [usize; 2], strides: [usize; 2]) -> Self {
        let reach = |axis: usize| (shape[axis] - 1).saturating_mul(strides[axis]);
        assert!(shape.contains(&0) || reach(0).saturating_add(reach(1)) < elements.len(), "the bias is too short");
        Self { first: elements.as_ptr(), shape, strides, elements: PhantomData }
    }

    /// [`new`](Self::new) for a view that no slice may span.
    ///
    /// # Safety
    /// Every element that the shape and the strides reach must be readable, and not be written, during `'a`.
    pub unsafe fn from_raw_parts(first: *const T, shape: [usize; 2], strides: [usize; 2]) -> Self {
        Self { first, shape, strides, elements: PhantomData }
    }

    #[inline(always)]
    fn covers(&self, [top, left]: [usize; 2], [height, width]: [usize; 2]) -> bool {
        top + height <= self.shape[0] && left + width <= self.shape[1]
    }

    #[inline(always)]
    fn at(&self, [row, column]: [usize; 2]) -> *const T {
        self.first.wrapping_add(row * self.strides[0] + column * self.strides[1])
    }

    /// `count` elements of a row, at most a vector's worth. The other lanes hold anything.
    ///
    /// # Safety
    /// They must be within the shape.
    #[inline(always)]
    unsafe fn load<S: Simd>(&self, simd: S, place: [usize; 2], count: usize) -> S::Vector {
        // SAFETY: the caller's promise.
        unsafe {
            let from = self.at(place);
            match self.strides[1] {
                0 => simd.splat((*from).to_f32()),
                1 => simd.load_partial(std::slice::from_raw_parts(from, count)),
                step => {
                    let mut lanes = [T::default(); MAX_LANES];
                    for (index, lane) in lanes[..count].iter_mut().enumerate() {
                        *lane = *from.add(index * step);
                    }
                    simd.load(&lanes)
                }
            }
        }
    }
}

/// An [`Epilogue`] of floats that is simple enough for a kernel to apply before its sums leave the registers.
#[derive(Clone, Copy)]
pub(crate) struct Finish<'a> {
    /// The first element of each, and the stride of its contiguous rows.
    pub addends: [Option<(*const f32, usize)>; 2],
    /// The least and the greatest result.
    pub bounds: [f32; 2],
    elements: PhantomData<&'a [f32]>,
}

impl Finish<'_> {
    pub const NOTHING: Self =
        Self { addends: [None; 2], bounds: [f32::NEG_INFINITY, f32::INFINITY], elements: PhantomData };

    /// That of the results from a row and a column on.
    #[inline(always)]
    pub fn from(mut self, [row, column]: [usize; 2]) -> Self {
        for (first, stride) in self.addends.iter_mut().flatten() {
            *first = first.wrapping_add(row * *stride + column);
        }
        self
    }
}

/// A bias and an activation. Places are `[row, column]` of the bias, and vectors run along its rows.
#[derive(Debug, Clone, Copy, Default)]
pub struct Epilogue<'a, T> {
    /// The bias, then the residual.
    addends: [Option<Bias<'a, T>>; 2],
    activation: Activation,
}

impl<'a, T: Float> Epilogue<'a, T> {
    /// Adds `bias`, if there is one, and then applies `activation`.
    pub fn new(bias: Option<Bias<'a, T>>, activation: Activation) -> Self {
        Self { addends: [bias, None], activation }
    }

    /// Adds each of `addends` in turn, such as a bias and a residual, and then applies `activation`.
    pub fn adding(mut addends: impl ExactSizeIterator<Item = Bias<'a, T>>, activation: Activation) -> Result<Self> {
        ensure!(addends.len() <= 2, "a result takes a bias and a residual, not {} addends", addends.len());
        Ok(Self { addends: [addends.next(), addends.next()], activation })
    }

    /// Whether it changes nothing.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.addends[0].is_none() && self.activation == Activation::None
    }

    /// What it does to a result of this shape, if that can be done in registers.
    pub(crate) fn in_registers(&self, shape: [usize; 2]) -> Option<Finish<'a>> {
        assert!(self.covers([0, 0], shape), "outside the bias");
        let bounds = match self.activation {
            Activation::None => Finish::NOTHING.bounds,
            Activation::Relu => [0.0, f32::INFINITY],
            Activation::Relu6 => [0.0, 6.0],
            Activation::Gelu => return None,
        };
        let have_rows = self.addends.iter().flatten().all(|addend| addend.strides[1] == 1 || shape[1] == 1);
        let addends = self.addends.map(|addend| addend.map(|addend| (addend.first.cast(), addend.strides[0])));
        (T::DTYPE == DType::Float && have_rows).then_some(Finish { addends, bounds, elements: PhantomData })
    }

    /// The same for the transposed result.
    #[must_use]
    pub fn transposed(mut self) -> Self {
        for bias in self.addends.iter_mut().flatten() {
            bias.shape.reverse();
            bias.strides.reverse();
        }
        self
    }

    /// Finishes the sums of the `count` elements from `place` on, which are the first lanes of `sums`.
    ///
    /// This inlines every activation. A kernel with many register blocks stays small by leaving its sums in the cache
    /// and calling [`store_row`](Self::store_row) from one [`outlined`](Simd::outlined) function.
    ///
    /// # Panics
    /// If there is a bias and those elements are outside it.
    #[inline(always)]
    pub fn apply<S: Simd>(&self, simd: S, place: [usize; 2], count: usize, sums: S::Vector) -> S::Vector {
        assert!(count <= S::LANES && self.covers(place, [1, count]), "outside the bias");
        // SAFETY: as just checked.
        self.activation.apply(simd, unsafe { self.add(simd, place, count, sums) })
    }

    #[inline(always)]
    fn covers(&self, corner: [usize; 2], size: [usize; 2]) -> bool {
        self.addends.iter().flatten().all(|addend| addend.covers(corner, size))
    }

    /// # Safety
    /// As for [`Bias::load`].
    #[inline(always)]
    unsafe fn add<S: Simd>(&self, simd: S, place: [usize; 2], count: usize, mut sums: S::Vector) -> S::Vector {
        for addend in &self.addends {
            let Some(addend) = addend else { break };
            // SAFETY: the caller's promise.
            sums = simd.add(sums, unsafe { addend.load(simd, place, count) });
        }
        sums
    }

    /// Sets `to`, the elements of a row from `place` on, to the finished first elements of `sums`.
    #[inline(always)]
    pub fn store_row<S: Simd, U: Float>(&self, simd: S, place: [usize; 2], sums: &[f32], to: &mut [U]) {
        // SAFETY: both are slices of that length.
        unsafe { self.store_block(simd, place, [1, to.len()], (sums[..to.len()].as_ptr(), 0), (to.as_mut_ptr(), 0)) }
    }

    /// Finishes `sums`, the elements of a row from `place` on, where they lie.
    #[inline(always)]
    pub fn finish_row<S: Simd, U: Float>(&self, simd: S, place: [usize; 2], sums: &mut [U]) {
        let len = sums.len();
        let sums = sums.as_mut_ptr();
        // SAFETY: it is a slice of that length.
        unsafe { self.store_block(simd, place, [1, len], (sums, 0), (sums, 0)) }
    }

    /// Sets the `size` elements from `corner` on to finished sums. Each pointer comes with the stride of its rows.
    ///
    /// # Safety
    /// The block of sums must be readable and the other writable. They are the same, or apart.
    #[inline(always)]
    pub unsafe fn store_block<S: Simd, A: Float, B: Float>(
        &self,
        simd: S,
        corner @ [top, left]: [usize; 2],
        size @ [height, width]: [usize; 2],
        (sums, sums_stride): (*const A, usize),
        (to, to_stride): (*mut B, usize),
    ) {
        /// The rows of a block are too short for the hardware's prefetcher.
        const ROWS_AHEAD: usize = 6;
        assert!(self.covers(corner, size), "outside the bias");
        // The usual addends are a number for each row, and a matrix of rows.
        let (of_rows, matrix, other) = match self.addends {
            [Some(first), second] if first.strides[1] == 0 => (Some(first), second, None),
            [first, second] => (None, first, second),
        };
        let is_usual = matrix.is_none_or(|matrix| matrix.strides[1] == 1) && other.is_none();
        let whole = if is_usual { width - width % S::LANES } else { 0 };
        for row in 0..height {
            // SAFETY: the caller's promise, and the assertion for the addends.
            unsafe {
                let sums = sums.add(row * sums_stride);
                let to = to.add(row * to_stride);
                let place = [top + row, left];
                let constant =
                    simd.splat(of_rows.filter(|_| width > 0).map_or(-0.0, |bias| (*bias.at(place)).to_f32()));
                for column in (0..whole).step_by(S::LANES) {
                    let mut lanes = simd.add(simd.read(sums.add(column)), constant);
                    if let Some(matrix) = matrix {
                        let from = matrix.at(place).add(column);
                        prefetch(from.wrapping_add(ROWS_AHEAD * matrix.strides[0]));
                        lanes = simd.add(lanes, simd.read(from));
                    }
                    prefetch(to.wrapping_add(ROWS_AHEAD * to_stride + column));
                    simd.write(to.add(column), self.activation.apply(simd, lanes));
                }
                for column in (whole..width).step_by(S::LANES) {
                    let count = S::LANES.min(width - column);
                    let lanes = simd.load_partial(std::slice::from_raw_parts(sums.add(column), count));
                    let lanes = self.activation.apply(simd, self.add(simd, [top + row, left + column], count, lanes));
                    simd.store_partial(std::slice::from_raw_parts_mut(to.add(column), count), lanes);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tilerun_simd::{Kernel, Variant};

    struct Row<'a>(Epilogue<'a, f32>, [usize; 2], &'a [f32]);

    impl Kernel for Row<'_> {
        type Output = Vec<f32>;

        #[inline(always)]
        fn run<S: Simd>(self, simd: S) -> Vec<f32> {
            let Self(epilogue, place, sums) = self;
            let mut stored = vec![f32::NAN; sums.len()];
            let mut in_place = sums.to_vec();
            epilogue.store_row(simd, place, sums, &mut stored);
            epilogue.finish_row(simd, place, &mut in_place);
            assert_eq!(stored, in_place);
            stored
        }
    }

    #[test]
    fn a_bias_of_any_strides_comes_before_the_activation() {
        let elements: Vec<f32> = (0..120).map(|index| index as f32).collect();
        let sums: Vec<f32> = (0..37).map(|index| -3.0 * index as f32).collect();
        for variant in Variant::all() {
            for strides in [[0, 0], [1, 0], [0, 1], [40, 1], [1, 3]] {
                let bias = |column: usize| elements[2 * strides[0] + column * strides[1]];
                let expected: Vec<f32> = (3..).zip(&sums).map(|(column, sum)| (sum + bias(column)).max(0.0)).collect();
                let upright = Epilogue::new(Some(Bias::new(&elements, [3, 40], strides)), Activation::Relu);
                let flipped = Bias::new(&elements, [40, 3], [strides[1], strides[0]]);
                for epilogue in [upright, Epilogue::new(Some(flipped), Activation::Relu).transposed()] {
                    assert_eq!(variant.run(Row(epilogue, [2, 3], &sums)), expected, "{variant:?}, {strides:?}");
                }
            }
        }
    }

    #[test]
    fn gelu_is_near_enough_over_its_whole_range() {
        let sums: Vec<f32> =
            (-4000..4000).map(|step| step as f32 / 256.0).chain([1e-20, -1e30, f32::INFINITY]).collect();
        for variant in Variant::all() {
            for (&x, got) in sums.iter().zip(variant.run(Row(Epilogue::new(None, Activation::Gelu), [0, 0], &sums))) {
                let exact = f64::from(x) * libm::erfc(-f64::from(x) / std::f64::consts::SQRT_2) / 2.0;
                assert!(f64::from(got) == exact || (f64::from(got) - exact).abs() <= 3e-7 * f64::from(x.abs()), "{x}");
            }
        }
    }

    #[test]
    fn codes_name_their_activations() {
        assert!(Activation::ALL.iter().all(|&known| Activation::from_code(known.code()) == Ok(known)));
        assert!(Activation::from_code(99).is_err());
    }
}
