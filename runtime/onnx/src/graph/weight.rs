//! A large constant of a model, and the forms in which its plans share it.

use crate::Element;
use std::{
    fmt,
    hash::{Hash, Hasher},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};
use tilerun::Constant;
use tilerun_formats::{check_memory, to_blocks, to_dense};
use tilerun_model::{Array, DType, Element as Number, Pattern, Result, Values, bail, ensure, f16, limits};

/// Clones are one weight, and no two others are equal. As a matrix, its rows are its first dimension.
#[derive(Clone)]
pub struct Weight(Arc<Shared>);

struct Shared {
    element: Element,
    shape: Vec<usize>,
    nonzeros: usize,
    held: Mutex<Held>,
}

struct Held {
    /// What forms are made from: the dense tensor, or the matrix in blocks of one. Either can be had from the other,
    /// so it is whichever was last wanted, and a weight that is used sparse has no dense original.
    source: Array,
    forms: Vec<(Form, Constant)>,
}

/// How a step takes a weight.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Form {
    pub dtype: DType,
    /// The side of its blocks, if it is sparse.
    pub block: Option<usize>,
}

impl Weight {
    /// Up to this density the sparse form is at most half the size, and nearly always the one that is chosen.
    const COMPRESSED_AT_ONCE: f64 = 0.25;
    /// Above this density no sparse product is faster, so none is costed.
    const DENSEST_PRUNED: f64 = 0.75;

    /// `source` is dense, or a sparse matrix in blocks of one.
    pub fn new(element: Element, shape: &[usize], source: Array) -> Self {
        let nonzeros = count_nonzeros(element.dtype(), source.values().bytes());
        Self::counted(element, shape, nonzeros, source)
    }

    fn counted(element: Element, shape: &[usize], nonzeros: usize, source: Array) -> Self {
        let held = Mutex::new(Held { source, forms: Vec::new() });
        Self(Arc::new(Shared { element, shape: shape.to_vec(), nonzeros, held }))
    }

    /// From floating-point or 8-bit elements at any alignment.
    pub fn from_bytes(element: Element, shape: &[usize], bytes: &[u8], may_compress: bool) -> Result<Self> {
        let dtype = element.dtype();
        let nonzeros = count_nonzeros(dtype, bytes);
        let is_mostly_zeros = (nonzeros * dtype.size()) as f64 <= Self::COMPRESSED_AT_ONCE * bytes.len() as f64;
        let source = if may_compress && is_mostly_zeros && shape.len() >= 2 {
            compress(dtype, shape, bytes, nonzeros)?
        } else {
            check_memory(bytes.len() as u64, "the tensor")?;
            Array::dense(shape, Values::from_bytes(dtype, bytes))?
        };
        Ok(Self::counted(element, shape, nonzeros, source))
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

    /// The lock is never held over any work, so callers do not wait for each other.
    fn held(&self) -> MutexGuard<'_, Held> {
        self.0.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn dense(&self) -> Result<Array> {
        let source = self.held().source.clone();
        to_dense(&source)?.reshape(self.shape())
    }

    /// The sparse matrix, in blocks of one.
    pub fn compressed(&self) -> Result<Array> {
        let source = self.held().source.clone();
        if source.outline().pattern().is_some() {
            return Ok(source);
        }
        let matrix = compress(self.element().dtype(), self.shape(), source.values().bytes(), self.nonzeros())?;
        self.held().source = matrix.clone();
        Ok(matrix)
    }

    /// The weight in one form, which is made once.
    pub fn constant(&self, form: Form) -> Result<Constant> {
        let find = |held: &Held| held.forms.iter().find(|(known, _)| *known == form).map(|(_, found)| found.clone());
        if let Some(constant) = find(&self.held()) {
            return Ok(constant);
        }
        let array = match form.block {
            None => self.dense()?,
            Some(block) => in_blocks(self.compressed()?, block)?,
        };
        let array = converted(array, form.dtype)?;
        let mut held = self.held();
        if form == (Form { dtype: self.element().dtype(), block: None }) {
            held.source = array.clone();
        }
        // Another caller may have made it meanwhile.
        Ok(find(&held).unwrap_or_else(|| {
            let constant = Constant::new(array);
            held.forms.push((form, constant.clone()));
            constant
        }))
    }

    /// The bytes of the distinct arrays that it holds.
    #[cfg(test)]
    pub fn held_bytes(&self) -> usize {
        let held = self.held();
        let arrays = held.forms.iter().map(|(_, constant)| constant.array()).chain([&held.source]);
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

/// A floating-point array in another such type.
///
/// Exporters mask with float's extremes, or with some large negative number. Those become half's extremes, which mask as
/// well, whereas an infinity times zero would be NaN. Any other number that half cannot hold is an error.
pub fn converted(array: Array, dtype: DType) -> Result<Array> {
    const STANDS_FOR_INFINITY: f32 = 1e30;

    let values: Values = match (array.values(), dtype) {
        (Values::Half(halves), DType::Float) => halves.iter().map(|half| half.to_f32()).collect::<Vec<_>>().into(),
        (Values::Float(floats), DType::Half) => {
            let most = f16::MAX.to_f32();
            let too_large = floats.iter().find(|&&float| float > most && float < STANDS_FOR_INFINITY);
            if let Some(float) = too_large {
                bail!("the constant {float} is too large for precision = \"half\"");
            }
            let halve = |&float: &f32| f16::from_f32(if float.is_finite() { float.clamp(-most, most) } else { float });
            floats.iter().map(halve).collect::<Vec<_>>().into()
        }
        _ => return Ok(array),
    };
    match array.outline().pattern() {
        Some(pattern) => Array::sparse(pattern.clone(), values),
        None => Array::dense(array.outline().shape(), values),
    }
}

fn matrix_shape(shape: &[usize]) -> [usize; 2] {
    [shape[0], shape[1..].iter().product()]
}

fn elements<T: Number>(bytes: &[u8]) -> impl Iterator<Item = T> {
    bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned)
}

/// Pruning by a mask leaves negative zeros, which count as zeros. The bits are tested, since a comparison of a subnormal
/// number depends on the thread's floating-point mode.
fn is_nonzero<T: Number>(element: T) -> bool {
    match T::DTYPE {
        DType::Float => bytemuck::cast::<T, u32>(element) << 1 != 0,
        DType::Half => bytemuck::cast::<T, u16>(element) << 1 != 0,
        _ => element != T::default(),
    }
}

fn count_nonzeros(dtype: DType, bytes: &[u8]) -> usize {
    fn typed<T: Number>(bytes: &[u8]) -> usize {
        elements::<T>(bytes).filter(|&element| is_nonzero(element)).count()
    }
    match dtype {
        DType::Float => typed::<f32>(bytes),
        DType::Half => typed::<f16>(bytes),
        DType::Int8 | DType::Uint8 => typed::<u8>(bytes),
        _ => typed::<i32>(bytes),
    }
}

fn compress(dtype: DType, shape: &[usize], bytes: &[u8], nonzeros: usize) -> Result<Array> {
    fn typed<T: Number>(shape: [usize; 2], bytes: &[u8], nonzeros: usize) -> Result<Array> {
        // Every element is written, and only a non-zero moves the end on: a branch here could not be predicted.
        let (mut columns, mut values) = (vec![0; nonzeros + 1], vec![T::default(); nonzeros + 1]);
        let (mut offsets, mut end) = (vec![0], 0);
        for row in bytes.chunks_exact(shape[1] * size_of::<T>()) {
            for (column, value) in elements::<T>(row).enumerate() {
                (columns[end], values[end]) = (column as u32, value);
                end += usize::from(is_nonzero(value));
            }
            offsets.push(end as u32);
        }
        columns.truncate(end);
        values.truncate(end);
        Array::sparse(Pattern::new(shape, 1, offsets, columns)?, values)
    }
    ensure!(nonzeros <= limits::BLOCKS, "a sparse weight holds at most {} numbers", limits::BLOCKS);
    check_memory(nonzeros as u64 * 8, "a sparse weight")?;
    let compress = if dtype == DType::Half { typed::<f16> } else { typed::<f32> };
    compress(matrix_shape(shape), bytes, nonzeros)
}
