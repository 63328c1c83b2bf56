//! What a product does to its sums as it stores them: it adds a bias, then applies an activation.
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
use tilerun_model::{Error, Float, Result};
use tilerun_simd::{MAX_LANES, Simd};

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
}

impl Activation {
    const ALL: [Self; 3] = [Self::None, Self::Relu, Self::Gelu];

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
            Self::Relu => maths::relu(simd, x),
            Self::Gelu => maths::gelu(simd, x),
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

    /// `count` elements of a row, at most a vector's worth. The other lanes hold anything.
    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, [row, column]: [usize; 2], count: usize) -> S::Vector {
        let [rows, columns] = self.shape;
        assert!(row < rows && column < columns && count <= S::LANES.min(columns - column), "outside the bias");
        // SAFETY: the elements are within the shape, as just checked.
        unsafe {
            let from = self.first.add(row * self.strides[0] + column * self.strides[1]);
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

/// A bias and an activation. Places are `[row, column]` of the bias, and vectors run along its rows.
#[derive(Debug, Clone, Copy, Default)]
pub struct Epilogue<'a, T> {
    bias: Option<Bias<'a, T>>,
    activation: Activation,
}

impl<'a, T: Float> Epilogue<'a, T> {
    /// Adds `bias`, if there is one, and then applies `activation`.
    pub fn new(bias: Option<Bias<'a, T>>, activation: Activation) -> Self {
        Self { bias, activation }
    }

    /// Whether it changes nothing.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.bias.is_none() && self.activation == Activation::None
    }

    /// The same for the transposed result.
    #[must_use]
    pub fn transposed(mut self) -> Self {
        if let Some(bias) = &mut self.bias {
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
        let biased = match &self.bias {
            Some(bias) => simd.add(sums, bias.load(simd, place, count)),
            None => sums,
        };
        self.activation.apply(simd, biased)
    }

    /// Sets `to`, the elements of a row from `place` on, to the finished first elements of `sums`.
    #[inline(always)]
    pub fn store_row<S: Simd, U: Float>(&self, simd: S, [row, column]: [usize; 2], sums: &[f32], to: &mut [U]) {
        for (index, to) in to.chunks_mut(S::LANES).enumerate() {
            let start = index * S::LANES;
            let sums = simd.load_partial(&sums[start..]);
            simd.store_partial(to, self.apply(simd, [row, column + start], to.len(), sums));
        }
    }

    /// Finishes `sums`, the elements of a row from `place` on, where they lie.
    #[inline(always)]
    pub fn finish_row<S: Simd, U: Float>(&self, simd: S, [row, column]: [usize; 2], sums: &mut [U]) {
        for (index, sums) in sums.chunks_mut(S::LANES).enumerate() {
            let finished = self.apply(simd, [row, column + index * S::LANES], sums.len(), simd.load_partial(sums));
            simd.store_partial(sums, finished);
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
            let (mut stored, mut in_place) = (vec![f32::NAN; sums.len()], sums.to_vec());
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
    fn codes_name_their_activations() {
        assert!(Activation::ALL.iter().all(|&known| Activation::from_code(known.code()) == Ok(known)));
        assert!(Activation::from_code(99).is_err());
    }
}
