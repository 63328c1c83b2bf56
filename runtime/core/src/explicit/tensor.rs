//! Views of a graph's variables.

use crate::{DType, Result};
use std::{ops::Range, sync::Arc};
use tilerun_model::{bail, ensure, limits};

/// Views of views are resolved recursively, so their depth is bounded.
const DEEPEST_VIEW: usize = 256;

/// Some elements of a graph's variables, in a shape. No view copies anything, and none lists single elements: each is
/// an offset and strides into a variable, or into a row-major join of other views.
#[derive(Debug, Clone)]
pub struct Tensor {
    /// The graph that it belongs to.
    pub(super) graph: u64,
    dtype: DType,
    pub(super) base: Base,
    pub(super) offset: usize,
    shape: Vec<usize>,
    pub(super) strides: Vec<usize>,
}

#[derive(Debug, Clone)]
pub(super) enum Base {
    Variable(usize),
    Joined(Arc<Joined>),
}

#[derive(Debug)]
pub(super) struct Joined {
    pub shape: Vec<usize>,
    pub axis: usize,
    pub parts: Vec<Tensor>,
    /// Where each part ends along the axis.
    pub ends: Vec<usize>,
    depth: usize,
}

pub(super) fn row_major_strides(shape: &[usize]) -> Vec<usize> {
    let mut strides = vec![1; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis];
    }
    strides
}

fn element_count(shape: &[usize]) -> Result<usize> {
    let bound = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size.max(1)));
    ensure!(bound.is_some_and(|count| count <= limits::ELEMENTS), "a tensor of shape {shape:?} is too large");
    Ok(shape.iter().product())
}

impl Tensor {
    pub(super) fn whole(graph: u64, dtype: DType, base: Base, shape: &[usize]) -> Self {
        Self { graph, dtype, base, offset: 0, shape: shape.into(), strides: row_major_strides(shape) }
    }

    /// Its elements' type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Its sizes.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// How many elements it has.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn size(&self, axis: usize) -> Result<usize> {
        let Some(&size) = self.shape.get(axis) else { bail!("shape {:?} has no axis {axis}", self.shape) };
        Ok(size)
    }

    /// A range of one axis.
    pub fn slice(&self, axis: usize, range: Range<usize>) -> Result<Self> {
        let fits = range.start <= range.end && range.end <= self.size(axis)?;
        ensure!(fits, "cannot take {range:?} of axis {axis} of shape {:?}", self.shape);
        let mut slice = self.clone();
        slice.offset += range.start * self.strides[axis];
        slice.shape[axis] = range.len();
        Ok(slice)
    }

    /// Every `step`th entry of one axis.
    pub fn step_by(&self, axis: usize, step: usize) -> Result<Self> {
        ensure!(step > 0, "a step cannot be zero");
        let size = self.size(axis)?;
        let mut stepped = self.clone();
        stepped.shape[axis] = size.div_ceil(step);
        stepped.strides[axis] *= step.min(size);
        Ok(stepped)
    }

    /// The view whose axes are these of this one.
    pub fn permute(&self, axes: &[usize]) -> Result<Self> {
        let rank = self.shape.len();
        let is_order = axes.len() == rank && (0..rank).all(|axis| axes.contains(&axis));
        ensure!(is_order, "{axes:?} is no order of the axes of shape {:?}", self.shape);
        let [shape, strides] = [&self.shape, &self.strides].map(|old| axes.iter().map(|&axis| old[axis]).collect());
        Ok(Self { shape, strides, ..self.clone() })
    }

    /// Stretches it to `shape`, by NumPy's rules.
    pub fn broadcast(&self, shape: &[usize]) -> Result<Self> {
        element_count(shape)?;
        let fits = shape.len() >= self.shape.len()
            && self.shape.iter().rev().zip(shape.iter().rev()).all(|(&own, &wanted)| own == wanted || own == 1);
        ensure!(fits, "cannot broadcast shape {:?} to {shape:?}", self.shape);
        let mut strides = vec![0; shape.len() - self.shape.len()];
        strides.extend(self.shape.iter().zip(&self.strides).map(|(&size, &stride)| if size == 1 { 0 } else { stride }));
        Ok(Self { shape: shape.into(), strides, ..self.clone() })
    }

    /// One axis in the opposite order.
    pub fn reverse(&self, axis: usize) -> Result<Self> {
        let entries = (0..self.size(axis)?).rev().map(|index| self.slice(axis, index..index + 1));
        if self.is_empty() { Ok(self.clone()) } else { Self::concat(&entries.collect::<Result<Vec<_>>>()?, axis) }
    }

    /// The same elements in row-major order, in another shape.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        ensure!(element_count(shape)? == self.len(), "cannot reshape {:?} to {shape:?}", self.shape);
        if let Some(strides) = self.strides_for(shape) {
            return Ok(Self { shape: shape.into(), strides, ..self.clone() });
        }
        let base = Self::join(vec![self.clone()], 0, self.shape.clone())?.base;
        Ok(Self::whole(self.graph, self.dtype, base, shape))
    }

    /// The strides that reach its elements in another shape, if any do.
    fn strides_for(&self, shape: &[usize]) -> Option<Vec<usize>> {
        let mut strides = row_major_strides(shape);
        if self.is_empty() {
            return Some(strides);
        }
        let mut old_axes = self.shape.iter().zip(&self.strides).rev().filter(|&(&size, _)| size > 1);
        // What is left of the run of evenly spaced elements in hand.
        let mut left = 1;
        let mut stride = 1;
        for (axis, &size) in shape.iter().enumerate().rev() {
            while left % size != 0 {
                let (&old_size, &old_stride) = old_axes.next()?;
                if left == 1 {
                    stride = old_stride;
                } else if old_stride != left * stride {
                    return None;
                }
                left *= old_size;
            }
            strides[axis] = stride;
            left /= size;
            stride *= size;
        }
        Some(strides)
    }

    /// Joins tensors along an axis.
    pub fn concat(tensors: &[Self], axis: usize) -> Result<Self> {
        let Some(first) = tensors.first() else { bail!("there are no tensors to concatenate") };
        first.size(axis)?;
        let mut shape = first.shape.clone();
        shape[axis] = 0;
        let mut parts = Vec::with_capacity(tensors.len());
        for tensor in tensors {
            let agrees = |own: usize| own == axis || tensor.shape[own] == shape[own];
            let fits = tensor.shape.len() == shape.len() && (0..shape.len()).all(agrees);
            ensure!(fits, "cannot concatenate shapes {:?} and {:?} along axis {axis}", first.shape, tensor.shape);
            ensure!(tensor.dtype == first.dtype, "cannot concatenate {} and {}", first.dtype, tensor.dtype);
            ensure!(tensor.graph == first.graph, "cannot concatenate tensors of two graphs");
            shape[axis] += tensor.shape[axis];
            match &tensor.base {
                Base::Joined(joined) if joined.axis == axis && tensor.is_all_of(joined) => {
                    parts.extend_from_slice(&joined.parts)
                }
                _ => parts.extend((tensor.shape[axis] > 0).then(|| tensor.clone())),
            }
        }
        element_count(&shape)?;
        match &parts[..] {
            [] => Ok(first.clone()),
            [only] => Ok(only.clone()),
            _ => Self::join(parts, axis, shape),
        }
    }

    fn is_all_of(&self, joined: &Joined) -> bool {
        self.shape == joined.shape && self.strides == row_major_strides(&joined.shape)
    }

    fn join(parts: Vec<Self>, axis: usize, shape: Vec<usize>) -> Result<Self> {
        let depth_of = |part: &Self| if let Base::Joined(joined) = &part.base { joined.depth } else { 0 };
        let depth = 1 + parts.iter().map(depth_of).max().unwrap_or(0);
        ensure!(depth <= DEEPEST_VIEW, "concatenations and reshapes nest at most {DEEPEST_VIEW} deep");
        let ends = parts.iter().scan(0, |end, part| {
            *end += part.shape[axis];
            Some(*end)
        });
        let Self { graph, dtype, .. } = parts[0];
        let joined = Joined { shape: shape.clone(), axis, ends: ends.collect(), parts, depth };
        Ok(Self::whole(graph, dtype, Base::Joined(joined.into()), &shape))
    }
}
