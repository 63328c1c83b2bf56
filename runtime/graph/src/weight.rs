//! A constant of a model, and the forms in which its plans share it.

use crate::compress::{compress, count_nonzeros, matrix_shape};
use std::{
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};
use tilerun::{Constant, ForkSafeCell, ForkSafeLock};
use tilerun_formats::{to_blocks, to_dense};
use tilerun_model::{Array, DType, Element, Fact, ForElement, Result, Spread, Values, bail, f16};

/// A constant tensor. Small ones are equal if their elements are, and large ones only if they are clones.
///
/// As a matrix, its rows are its first dimension.
#[derive(Clone)]
pub struct Weight(Arc<Shared>);

struct Shared {
    dtype: DType,
    shape: Vec<usize>,
    is_flag: bool,
    nonzeros: usize,
    /// Its elements, if it is small.
    small: Option<Array>,
    /// What forms are made from: the dense tensor, or the matrix in blocks of one. Either can be had from the other,
    /// so it is whichever was last wanted, and a weight that is used sparse has no dense original.
    source: ForkSafeCell<Array>,
    forms: ForkSafeLock<Vec<(Form, Constant)>>,
    spread: ForkSafeLock<Option<Spread>>,
}

/// How a step takes a weight.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Form {
    pub dtype: DType,
    /// The side of its blocks, if it is sparse.
    pub block: Option<usize>,
}

impl Weight {
    /// Integers up to this many are small: shapes, axes, positions.
    pub const SMALL_INTEGERS: usize = 4096;
    /// Likewise for real numbers: scales, epsilons.
    pub const SMALL_REALS: usize = 64;
    /// Above this density no sparse product is faster, so none is costed.
    const DENSEST_PRUNED: f64 = 0.75;

    /// From a dense array.
    pub fn new(array: Array) -> Self {
        let shape = array.outline().shape().to_vec();
        Self::shaped(&shape, array)
    }

    /// From a dense array, or from the tensor as a sparse matrix in blocks of one.
    pub fn shaped(shape: &[usize], source: Array) -> Self {
        Self::counted(shape, count_nonzeros(source.outline().dtype(), source.values().bytes()), source)
    }

    /// Like [`shaped`](Self::shaped), for a caller that has counted the elements that are not zero.
    pub fn counted(shape: &[usize], nonzeros: usize, source: Array) -> Self {
        Self::from_parts(shape, nonzeros, source, false)
    }

    fn from_parts(shape: &[usize], nonzeros: usize, source: Array, is_flag: bool) -> Self {
        let dtype = source.outline().dtype();
        let most = if dtype.is_real() { Self::SMALL_REALS } else { Self::SMALL_INTEGERS };
        let is_small = source.outline().pattern().is_none() && source.values().len() <= most;
        Self(Arc::new(Shared {
            dtype,
            shape: shape.to_vec(),
            is_flag,
            nonzeros,
            small: is_small.then(|| source.clone()),
            source: ForkSafeCell::new(source),
            forms: ForkSafeLock::default(),
            spread: ForkSafeLock::default(),
        }))
    }

    /// The same ints, known to be 0 or 1 if `is_flag`.
    #[must_use]
    pub fn flagged(self, is_flag: bool) -> Self {
        if is_flag == self.0.is_flag {
            return self;
        }
        Self::from_parts(self.shape(), self.nonzeros(), self.0.source.get(), is_flag)
    }

    /// Floats as halves, which the caller knows to hold their numbers.
    pub fn halved(&self) -> Result<Self> {
        Ok(Self::shaped(self.shape(), converted(self.0.source.get(), DType::Half)?))
    }

    /// The nearest elements to `numbers`.
    pub fn of_numbers(dtype: DType, shape: &[usize], numbers: impl IntoIterator<Item = f64>) -> Result<Self> {
        let numbers = numbers.into_iter();
        let values: Values = match dtype {
            DType::Float => numbers.map(|number| number as f32).collect::<Vec<_>>().into(),
            DType::Half => numbers.map(|number| f16::from_f32(number as f32)).collect::<Vec<_>>().into(),
            DType::Int => numbers.map(|number| number as i32).collect::<Vec<_>>().into(),
            DType::Int8 => numbers.map(|number| number as i8).collect::<Vec<_>>().into(),
            DType::Uint8 => numbers.map(|number| number as u8).collect::<Vec<_>>().into(),
            _ => return Self::of_integers(dtype, shape, numbers.map(|number| number as i64).collect()),
        };
        Array::dense(shape, values).map(Self::new)
    }

    /// From integers, of which a narrower type keeps the low bits.
    pub fn of_integers(dtype: DType, shape: &[usize], integers: Vec<i64>) -> Result<Self> {
        let values = match dtype {
            DType::Int64 => integers.into(),
            _ if dtype.is_real() => bail!("integers cannot be held as {dtype}"),
            _ => {
                let low_bytes = |integer: i64| integer.to_le_bytes().into_iter().take(dtype.size());
                Values::from_bytes(dtype, &integers.into_iter().flat_map(low_bytes).collect::<Vec<_>>())
            }
        };
        Array::dense(shape, values).map(Self::new)
    }

    /// Its type and shape.
    pub fn fact(&self) -> Fact {
        let mut fact = Fact::new(self.dtype(), self.shape().iter().copied());
        fact.is_flag = self.0.is_flag;
        fact
    }

    /// Its elements' type.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// Its dimensions.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// How many elements it has.
    pub fn elements(&self) -> usize {
        self.shape().iter().product()
    }

    /// How many of its elements are not zero.
    pub fn nonzeros(&self) -> usize {
        self.0.nonzeros
    }

    /// Its elements, each as the nearest `f64`.
    pub fn numbers(&self) -> Result<Vec<f64>> {
        Ok(self.dtype().dispatch(WithNumbers(self.dense()?.values(), |numbers: Numbers| numbers.collect())))
    }

    /// Its elements, if they are integers.
    pub fn integers(&self) -> Result<Vec<i64>> {
        match self.dtype() {
            dtype if dtype.is_real() => bail!("it must hold integers, not {dtype}"),
            DType::Int64 => Ok(self.dense()?.values().as_slice()?.to_vec()),
            _ => Ok(self.numbers()?.into_iter().map(|number| number as i64).collect()),
        }
    }

    /// As a dense array.
    pub fn dense(&self) -> Result<Array> {
        to_dense(&self.0.source.get())?.reshape(self.shape())
    }

    pub(crate) fn is_small(&self) -> bool {
        self.0.small.is_some()
    }

    pub(crate) fn matrix_shape(&self) -> [usize; 2] {
        matrix_shape(self.shape())
    }

    pub(crate) fn is_pruned(&self) -> bool {
        self.nonzeros() as f64 <= Self::DENSEST_PRUNED * self.elements() as f64
    }

    /// The range of its elements, which is found once.
    pub fn spread(&self) -> Spread {
        self.0.spread.with(|known| *known).unwrap_or_else(|| {
            let source = self.0.source.get();
            let unstored_zero = (source.values().len() < self.elements()).then_some(0.0);
            let spread = WithNumbers(source.values(), |numbers: Numbers| Spread::of(numbers.chain(unstored_zero)));
            let found = self.dtype().dispatch(spread);
            self.0.spread.with(|known| *known.insert(found))
        })
    }

    /// The sparse matrix, in blocks of one.
    pub(crate) fn compressed(&self) -> Result<Array> {
        let source = self.0.source.get();
        if source.outline().pattern().is_some() {
            return Ok(source);
        }
        let matrix = compress(self.dtype(), self.shape(), source.values().bytes())?;
        self.0.source.set(matrix.clone());
        Ok(matrix)
    }

    /// The weight in one form, which is made once.
    pub(crate) fn constant(&self, form: Form) -> Result<Constant> {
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
        let keep =
            |forms: &mut Vec<_>| find(forms).unwrap_or_else(|| forms.push_mut((form, Constant::new(array))).1.clone());
        let constant = self.0.forms.with(keep);
        if form == (Form { dtype: self.dtype(), block: None }) {
            self.0.source.set(constant.array().clone());
        }
        Ok(constant)
    }

    /// The bytes of the distinct arrays that it holds.
    pub fn held_bytes(&self) -> usize {
        let forms = self.0.forms.with(|forms| forms.clone());
        let source = self.0.source.get();
        let arrays = forms.iter().map(|(_, constant)| constant.array()).chain([&source]);
        let distinct: std::collections::HashSet<_> =
            arrays.map(|array| (array.values().bytes().as_ptr(), array.values().bytes().len())).collect();
        distinct.into_iter().map(|(_, bytes)| bytes).sum()
    }

    /// All that tells a small weight from another.
    fn content(&self) -> Option<(DType, &[usize], bool, &[u8])> {
        let array = self.0.small.as_ref()?;
        Some((self.dtype(), self.shape(), self.0.is_flag, array.values().bytes()))
    }
}

type Numbers<'a, 'b> = &'a mut (dyn Iterator<Item = f64> + 'b);

/// Gives a function the elements of any type as numbers.
struct WithNumbers<'a, F>(&'a Values, F);

impl<R, F: FnOnce(Numbers) -> R> ForElement for WithNumbers<'_, F> {
    type Output = R;

    fn call<T: Element>(self) -> R {
        (self.1)(&mut bytemuck::cast_slice::<_, T>(self.0.bytes()).iter().map(|element| element.widen()))
    }
}

impl PartialEq for Weight {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.is_small() && self.content() == other.content()
    }
}

impl Eq for Weight {}

impl Hash for Weight {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self.content() {
            Some(content) => content.hash(state),
            None => Arc::as_ptr(&self.0).hash(state),
        }
    }
}

impl fmt::Debug for Weight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.dtype(), self.shape())
    }
}

/// A matrix in blocks of one, in blocks of `block`.
pub(crate) fn in_blocks(matrix: Array, block: usize) -> Result<Array> {
    match matrix.outline().pattern() {
        Some(pattern) if block > 1 => to_blocks(pattern.view(), matrix.values(), block),
        _ => Ok(matrix),
    }
}

/// A floating-point array in another such type, which the caller knows to hold its numbers.
pub(crate) fn converted(array: Array, dtype: DType) -> Result<Array> {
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
