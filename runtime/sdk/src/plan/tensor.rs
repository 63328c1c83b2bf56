//! Views of the graph's variables.

use crate::DType;
use std::ops::Range;
use tilerun_abi::{NONE, RANK, Region};

/// A strided view of a variable. It holds no data; making one moves none.
///
/// The methods panic on an axis or a range that is out of bounds, which fails the step with the place and the cause.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tensor {
    dtype: DType,
    region: Region,
}

/// A list of row numbers, from [`Graph::selection`](crate::Graph::selection), for [`Tensor::select`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Selection {
    pub(super) id: u32,
    pub(super) len: usize,
    /// One more than the largest row number.
    pub(super) bound: usize,
}

pub(crate) fn row_major_strides(shape: &[usize]) -> [usize; RANK] {
    let mut strides = [0; RANK];
    let mut stride = 1usize;
    for (axis, &size) in shape.iter().enumerate().rev() {
        strides[axis] = stride;
        stride = stride.saturating_mul(size.max(1));
    }
    strides
}

impl Tensor {
    /// The most dimensions that a tensor has.
    pub const MAX_RANK: usize = RANK;

    #[doc(hidden)]
    #[track_caller]
    pub fn whole(variable: u32, dtype: DType, shape: &[usize]) -> Self {
        let region = Region {
            variable,
            rank: 0,
            selection: NONE,
            selection_start: 0,
            offset: 0,
            shape: [0; RANK],
            strides: [0; RANK],
        };
        assert!(shape.len() <= RANK, "a tensor has at most {RANK} dimensions, not {}", shape.len());
        Self { dtype, region }.with_dimensions(shape.iter().copied().zip(row_major_strides(shape)))
    }

    #[doc(hidden)]
    pub fn from_region(dtype: DType, region: Region) -> Self {
        Self { dtype, region }
    }

    #[doc(hidden)]
    pub fn region(&self) -> &Region {
        &self.region
    }

    /// The elements' type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// How many dimensions there are.
    pub fn rank(&self) -> usize {
        self.region.rank as usize
    }

    /// The dimensions.
    pub fn shape(&self) -> &[usize] {
        &self.region.shape[..self.rank()]
    }

    /// How many elements apart the entries of each dimension are.
    pub fn strides(&self) -> &[usize] {
        &self.region.strides[..self.rank()]
    }

    /// How many elements there are.
    pub fn len(&self) -> usize {
        self.shape().iter().product()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.shape().contains(&0)
    }

    /// Whether the elements follow one another in the variable, in row-major order.
    pub fn is_contiguous(&self) -> bool {
        let dense = row_major_strides(self.shape());
        !self.is_selected()
            && (self.is_empty()
                || self.dimensions().zip(dense).all(|((size, stride), dense)| size == 1 || stride == dense))
    }

    /// A range of one axis.
    #[must_use]
    #[track_caller]
    pub fn slice(mut self, axis: usize, range: Range<usize>) -> Self {
        let fits = self.shape().get(axis).is_some_and(|&size| range.start <= range.end && range.end <= size);
        assert!(fits, "{range:?} is outside axis {axis} of {:?}", self.shape());
        if axis == 0 && self.is_selected() {
            self.region.selection_start += range.start as u32;
        } else {
            self.region.offset += range.start * self.region.strides[axis];
        }
        self.region.shape[axis] = range.len();
        self
    }

    /// A range of each of the first axes.
    #[must_use]
    #[track_caller]
    pub fn window(mut self, ranges: &[Range<usize>]) -> Self {
        for (axis, range) in ranges.iter().enumerate() {
            self = self.slice(axis, range.clone());
        }
        self
    }

    /// One entry of an axis, which the result lacks.
    #[must_use]
    #[track_caller]
    pub fn at(self, axis: usize, index: usize) -> Self {
        self.assert_rows_stay(axis != 0);
        let entry = self.slice(axis, index..index + 1);
        entry.with_dimensions(entry.dimensions().enumerate().filter(|&(other, _)| other != axis).map(|(_, kept)| kept))
    }

    /// Every `step`th entry of an axis, from the first.
    #[must_use]
    #[track_caller]
    pub fn step_by(mut self, axis: usize, step: usize) -> Self {
        assert!(axis < self.rank() && step > 0, "cannot step by {step} along axis {axis} of {:?}", self.shape());
        self.assert_rows_stay(axis != 0);
        self.region.shape[axis] = self.region.shape[axis].div_ceil(step);
        if self.region.shape[axis] > 1 {
            self.region.strides[axis] *= step;
        }
        self
    }

    /// The axes in another order: the result's axis `i` is `axes[i]`.
    #[must_use]
    #[track_caller]
    pub fn permute(self, axes: &[usize]) -> Self {
        let valid = axes.len() == self.rank() && (0..self.rank()).all(|axis| axes.contains(&axis));
        assert!(valid, "{axes:?} is not an order of the axes of {:?}", self.shape());
        self.assert_rows_stay(axes.first() == Some(&0));
        self.with_dimensions(axes.iter().map(|&axis| (self.region.shape[axis], self.region.strides[axis])))
    }

    /// A matrix with its rows and columns swapped.
    #[must_use]
    #[track_caller]
    pub fn transpose(self) -> Self {
        self.permute(&[1, 0])
    }

    /// The same elements in another shape. Axes can always be split, and joined where the strides allow it.
    #[must_use]
    #[track_caller]
    pub fn reshape(self, shape: &[usize]) -> Self {
        match self.try_reshape(shape) {
            Some(reshaped) => reshaped,
            None => panic!("{:?} with strides {:?} cannot be viewed as {shape:?}", self.shape(), self.strides()),
        }
    }

    /// [`reshape`](Self::reshape), or `None` if no strides describe the result.
    pub fn try_reshape(self, shape: &[usize]) -> Option<Self> {
        if shape.len() > RANK || shape.iter().try_fold(1usize, |len, &size| len.checked_mul(size))? != self.len() {
            return None;
        }
        let kept = usize::from(self.is_selected());
        if self.shape()[..kept] != *shape.get(..kept)? {
            return None;
        }
        let mut strides = row_major_strides(shape);
        strides[..kept].copy_from_slice(&self.strides()[..kept]);
        if !self.is_empty() {
            // From the innermost axis out, new axes use up a run of elements, which grows by joining old axes.
            let mut old = self.dimensions().skip(kept).rev().filter(|&(size, _)| size != 1);
            let mut left = 1;
            let mut stride = 1;
            for axis in (kept..shape.len()).rev() {
                while left % shape[axis] != 0 {
                    let (next_size, next_stride) = old.next()?;
                    if left == 1 {
                        stride = next_stride;
                    } else if next_stride != left * stride {
                        return None;
                    }
                    left *= next_size;
                }
                strides[axis] = stride;
                left /= shape[axis];
                stride *= shape[axis];
            }
        }
        Some(self.with_dimensions(shape.iter().copied().zip(strides)))
    }

    /// The same elements in one dimension.
    #[must_use]
    #[track_caller]
    pub fn flatten(self) -> Self {
        self.reshape(&[self.len()])
    }

    /// Repeated to fill `shape`, by NumPy's rules. The result can only be read.
    #[must_use]
    #[track_caller]
    pub fn broadcast(self, shape: &[usize]) -> Self {
        let added = shape.len().saturating_sub(self.rank());
        let fits = (self.rank()..=RANK).contains(&shape.len())
            && self.shape().iter().zip(&shape[added..]).all(|(&size, &wanted)| size == wanted || size == 1);
        assert!(fits, "{:?} cannot be broadcast to {shape:?}", self.shape());
        self.assert_rows_stay(added == 0 && shape.first() == self.shape().first());
        let old = std::iter::repeat_n((1, 0), added).chain(self.dimensions());
        self.with_dimensions(
            old.zip(shape).map(|((size, stride), &wanted)| (wanted, if size == wanted { stride } else { 0 })),
        )
    }

    /// Some entries of the first axis, in any order. Only these are exchanged, and only these count as used.
    ///
    /// The result can be sliced, but its first axis must stay first.
    #[must_use]
    #[track_caller]
    pub fn select(mut self, selection: Selection) -> Self {
        self.assert_rows_stay(false);
        let fits = self.shape().first().is_some_and(|&rows| selection.bound <= rows);
        assert!(fits, "the selection needs {} rows, but the shape is {:?}", selection.bound, self.shape());
        self.region.selection = selection.id;
        self.region.shape[0] = selection.len;
        self
    }

    fn is_selected(&self) -> bool {
        self.region.selection != NONE
    }

    #[track_caller]
    fn assert_rows_stay(&self, they_do: bool) {
        assert!(they_do || !self.is_selected(), "selected rows can be sliced, but not rearranged");
    }

    fn dimensions(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> + ExactSizeIterator {
        self.shape().iter().copied().zip(self.strides().iter().copied())
    }

    fn with_dimensions(mut self, dimensions: impl Iterator<Item = (usize, usize)>) -> Self {
        self.region.rank = 0;
        self.region.shape = [0; RANK];
        self.region.strides = [0; RANK];
        for (axis, (size, stride)) in dimensions.enumerate() {
            self.region.shape[axis] = size;
            self.region.strides[axis] = stride;
            self.region.rank += 1;
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(tensor: Tensor) -> (usize, Vec<usize>, Vec<usize>) {
        (tensor.region.offset, tensor.shape().to_vec(), tensor.strides().to_vec())
    }

    #[test]
    fn views_compose() {
        let matrix = Tensor::whole(0, DType::Float, &[6, 8]);
        let window = matrix.window(&[2..6, 4..8]);
        assert_eq!(layout(window.transpose()), (20, vec![4, 4], vec![1, 8]));
        assert_eq!(layout(window.at(1, 1).step_by(0, 3)), (21, vec![2], vec![24]));
        assert_eq!(layout(matrix.at(0, 1).broadcast(&[3, 8])), (8, vec![3, 8], vec![0, 1]));
        assert!(matrix.slice(0, 1..3).is_contiguous() && !window.is_contiguous());
    }

    #[test]
    fn reshaping_splits_always_and_joins_only_what_is_adjacent() {
        let matrix = Tensor::whole(0, DType::Float, &[6, 8]);
        let window = matrix.slice(1, 0..4);
        assert_eq!(layout(matrix.reshape(&[4, 12])), (0, vec![4, 12], vec![12, 1]));
        assert_eq!(layout(window.reshape(&[3, 2, 2, 2])), (0, vec![3, 2, 2, 2], vec![16, 8, 2, 1]));
        assert_eq!(window.try_reshape(&[24]), None);
        assert_eq!(matrix.transpose().try_reshape(&[48]), None);
        assert_eq!(matrix.try_reshape(&[47]), None);
    }
}
