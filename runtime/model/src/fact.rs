//! What is known of a tensor before it is planned.

use crate::{DType, Outline, Result, Size, bail, ensure};
use serde::{Deserialize, Serialize};

/// A tensor's type and shape, whose sizes may be open. An op's shape rule gets one for each input.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Fact {
    /// The elements' type.
    pub dtype: DType,
    /// The dimensions.
    pub shape: Vec<Size>,
    /// Whether it is a sparse matrix.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_sparse: bool,
    /// Whether it holds only 0 and 1, as a model's bool does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_flag: bool,
    /// For a result whose size depends on values: see [`counted_by`](Self::counted_by).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<Count>,
}

/// Says that only the first entries of a result's axis are filled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Count {
    /// The axis.
    pub axis: usize,
    /// The op's result, of one integer, that says how many.
    pub result: usize,
}

impl Fact {
    /// A dense tensor.
    pub fn new(dtype: DType, shape: impl IntoIterator<Item = impl Into<Size>>) -> Self {
        let shape = shape.into_iter().map(Into::into).collect();
        Self { dtype, shape, is_sparse: false, is_flag: false, count: None }
    }

    /// A dense `int` tensor of 0 and 1.
    pub fn flags(shape: impl IntoIterator<Item = impl Into<Size>>) -> Self {
        Self { is_flag: true, ..Self::new(DType::Int, shape) }
    }

    /// A dense tensor that holds some of this one's elements.
    #[must_use]
    pub fn with_shape(&self, shape: impl IntoIterator<Item = impl Into<Size>>) -> Self {
        Self { is_flag: self.is_flag, ..Self::new(self.dtype, shape) }
    }

    /// The same, with another size on one axis.
    #[must_use]
    pub fn with_size(&self, axis: usize, size: impl Into<Size>) -> Self {
        let mut fact = self.with_shape(&self.shape);
        fact.shape[axis] = size.into();
        fact
    }

    /// A result of which only the first entries of `axis` are filled: as many as the op's result number `result` says.
    /// A model goes on with those alone.
    #[must_use]
    pub fn counted_by(self, axis: usize, result: usize) -> Self {
        Self { count: Some(Count { axis, result }), ..self }
    }

    /// How many dimensions it has.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// How many elements it has.
    pub fn elements(&self) -> Size {
        self.shape.iter().product()
    }

    /// Its shape, or an error if a size is open.
    pub fn fixed_shape(&self) -> Result<Vec<usize>> {
        self.shape.iter().map(Size::fixed).collect()
    }

    /// One of its axes, which is counted from the end if it is negative.
    pub fn axis(&self, axis: i64) -> Result<usize> {
        let rank = self.rank() as i64;
        let shape = &self.shape;
        ensure!((-rank..rank).contains(&axis), "axis = {axis} is outside the shape {shape:?}, which has {rank} axes");
        Ok(axis.rem_euclid(rank) as usize)
    }

    /// Whether it may have `shape`. Only sizes that are known to differ say that it has not.
    pub fn may_have_shape(&self, shape: &[Size]) -> bool {
        self.rank() == shape.len() && self.shape.iter().zip(shape).all(|(own, other)| !own.differs(other))
    }

    /// Whether it may broadcast to exactly `shape`.
    pub fn may_stretch_to(&self, shape: &[Size]) -> bool {
        let fits = |(own, other): (&Size, &Size)| !own.differs(other) || !own.differs(&1.into());
        self.rank() <= shape.len() && self.shape.iter().rev().zip(shape.iter().rev()).all(fits)
    }
}

impl From<&Outline> for Fact {
    fn from(outline: &Outline) -> Self {
        Self { is_sparse: outline.pattern().is_some(), ..Self::new(outline.dtype(), outline.shape().iter().copied()) }
    }
}

/// The shape that NumPy broadcasts all of `shapes` to.
pub fn broadcast<'a>(shapes: impl IntoIterator<Item = &'a [Size]>) -> Result<Vec<Size>> {
    let mut common = Vec::new();
    for shape in shapes {
        let (longer, shorter) = if common.len() >= shape.len() { (&common[..], shape) } else { (shape, &common[..]) };
        let mut wider = longer.to_vec();
        for (size, other) in wider.iter_mut().rev().zip(shorter.iter().rev()) {
            let Some(both) = size.broadcast(other) else {
                bail!(
                    "the shapes {common:?} and {shape:?} do not broadcast: {size} and {other} differ, and neither is 1"
                )
            };
            *size = both;
        }
        common = wider;
    }
    Ok(common)
}
