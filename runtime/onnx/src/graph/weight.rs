//! A large constant of a model, and the forms in which its plans share it.

use super::{
    Magnitudes,
    compress::{compress, count_nonzeros, matrix_shape},
};
use crate::Element;
use std::{
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};
use tilerun::{Constant, ForkSafeCell, ForkSafeLock};
use tilerun_formats::{to_blocks, to_dense};
use tilerun_model::{Array, DType, Result, Values, f16};

/// Clones are one weight, and no two others are equal. As a matrix, its rows are its first dimension.
#[derive(Clone)]
pub struct Weight(Arc<Shared>);

struct Shared {
    element: Element,
    shape: Vec<usize>,
    nonzeros: usize,
    /// What forms are made from: the dense tensor, or the matrix in blocks of one. Either can be had from the other,
    /// so it is whichever was last wanted, and a weight that is used sparse has no dense original.
    source: ForkSafeCell<Array>,
    forms: ForkSafeLock<Vec<(Form, Constant)>>,
    magnitudes: ForkSafeLock<Option<Magnitudes>>,
}

/// How a step takes a weight.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Form {
    pub dtype: DType,
    /// The side of its blocks, if it is sparse.
    pub block: Option<usize>,
}

impl Weight {
    /// Above this density no sparse product is faster, so none is costed.
    const DENSEST_PRUNED: f64 = 0.75;

    /// `source` is dense, or a sparse matrix in blocks of one.
    pub fn new(element: Element, shape: &[usize], source: Array) -> Self {
        let nonzeros = count_nonzeros(element.held(), source.values().bytes());
        Self::counted(element, shape, nonzeros, source)
    }

    pub fn counted(element: Element, shape: &[usize], nonzeros: usize, source: Array) -> Self {
        let source = ForkSafeCell::new(source);
        Self(Arc::new(Shared {
            element,
            shape: shape.to_vec(),
            nonzeros,
            source,
            forms: ForkSafeLock::default(),
            magnitudes: ForkSafeLock::default(),
        }))
    }

    pub fn element(&self) -> Element {
        self.0.element
    }

    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    pub fn matrix_shape(&self) -> [usize; 2] {
        matrix_shape(self.shape())
    }

    pub fn nonzeros(&self) -> usize {
        self.0.nonzeros
    }

    /// The share of its elements that are not zero.
    pub fn density(&self) -> f64 {
        self.0.nonzeros as f64 / self.shape().iter().product::<usize>().max(1) as f64
    }

    pub fn is_pruned(&self) -> bool {
        self.density() <= Self::DENSEST_PRUNED
    }

    /// They are found once.
    pub fn magnitudes(&self) -> Magnitudes {
        self.0
            .magnitudes
            .with(|known| *known.get_or_insert_with(|| Magnitudes::of_values(self.0.source.get().values())))
    }

    pub fn dense(&self) -> Result<Array> {
        let source = self.0.source.get();
        to_dense(&source)?.reshape(self.shape())
    }

    /// The sparse matrix, in blocks of one.
    pub fn compressed(&self) -> Result<Array> {
        let source = self.0.source.get();
        if source.outline().pattern().is_some() {
            return Ok(source);
        }
        let matrix = compress(self.element().dtype(), self.shape(), source.values().bytes())?;
        self.0.source.set(matrix.clone());
        Ok(matrix)
    }

    /// The weight in one form, which is made once.
    pub fn constant(&self, form: Form) -> Result<Constant> {
        let find = |forms: &[(Form, Constant)]| forms.iter().find(|made| made.0 == form).map(|made| made.1.clone());
        if let Some(constant) = self.0.forms.with(|forms| find(forms)) {
            return Ok(constant);
        }
        let array = match form.block {
            None => self.dense()?,
            Some(block) => in_blocks(self.compressed()?, block)?,
        };
        let array = converted(array, form.dtype)?;
        // Another caller may have made it meanwhile.
        let constant = self
            .0
            .forms
            .with(|forms| find(forms).unwrap_or_else(|| forms.push_mut((form, Constant::new(array))).1.clone()));
        if form == (Form { dtype: self.element().held(), block: None }) {
            self.0.source.set(constant.array().clone());
        }
        Ok(constant)
    }

    /// The bytes of the distinct arrays that it holds.
    #[cfg(test)]
    pub fn held_bytes(&self) -> usize {
        let forms = self.0.forms.with(|forms| forms.clone());
        let source = self.0.source.get();
        let arrays = forms.iter().map(|(_, constant)| constant.array()).chain([&source]);
        let distinct: std::collections::HashSet<_> =
            arrays.map(|array| (array.values().bytes().as_ptr(), array.values().bytes().len())).collect();
        distinct.into_iter().map(|(_, bytes)| bytes).sum()
    }
}

impl PartialEq for Weight {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Weight {}

impl Hash for Weight {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl fmt::Debug for Weight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.element(), self.shape())
    }
}

/// A matrix in blocks of one, in blocks of `block`.
pub fn in_blocks(matrix: Array, block: usize) -> Result<Array> {
    match matrix.outline().pattern() {
        Some(pattern) if block > 1 => to_blocks(pattern.view(), matrix.values(), block),
        _ => Ok(matrix),
    }
}

/// A floating-point array in another such type, which the caller knows to hold its numbers.
pub fn converted(array: Array, dtype: DType) -> Result<Array> {
    let values: Values = match (array.values(), dtype) {
        (Values::Half(halves), DType::Float) => halves.iter().map(|half| half.to_f32()).collect::<Vec<_>>().into(),
        (Values::Float(floats), DType::Half) => floats.iter().copied().map(f16::from_f32).collect::<Vec<_>>().into(),
        _ => return Ok(array),
    };
    match array.outline().pattern() {
        Some(pattern) => Array::sparse(pattern.clone(), values),
        None => Array::dense(array.outline().shape(), values),
    }
}
