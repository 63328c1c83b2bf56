//! Tensors in the host's memory.

use crate::{Bool, DType, Element, Error, ForElement, Pattern, Result, ensure, f16, limits};
use std::sync::Arc;

/// Elements of one type.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the variants are those of DType")]
pub enum Values {
    Float(Vec<f32>),
    Half(Vec<f16>),
    Int(Vec<i32>),
    Short(Vec<i16>),
    Uint(Vec<u32>),
    Ushort(Vec<u16>),
    Int8(Vec<i8>),
    Uint8(Vec<u8>),
    Double(Vec<f64>),
    Int64(Vec<i64>),
    Bool(Vec<Bool>),
}

impl Values {
    fn typed_bytes(&self) -> (DType, &[u8]) {
        fn erase<T: Element>(elements: &[T]) -> (DType, &[u8]) {
            (T::DTYPE, bytemuck::cast_slice(elements))
        }
        match self {
            Self::Float(elements) => erase(elements),
            Self::Half(elements) => erase(elements),
            Self::Int(elements) => erase(elements),
            Self::Short(elements) => erase(elements),
            Self::Uint(elements) => erase(elements),
            Self::Ushort(elements) => erase(elements),
            Self::Int8(elements) => erase(elements),
            Self::Uint8(elements) => erase(elements),
            Self::Double(elements) => erase(elements),
            Self::Int64(elements) => erase(elements),
            Self::Bool(elements) => erase(elements),
        }
    }

    /// Copies elements out of bytes in this machine's byte order.
    pub fn from_bytes(dtype: DType, bytes: &[u8]) -> Self {
        struct Copy<'a>(&'a [u8]);
        impl ForElement for Copy<'_> {
            type Output = Values;
            fn call<T: Element>(self) -> Values {
                T::into_values(self.0.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect())
            }
        }
        dtype.dispatch(Copy(bytes))
    }

    /// `count` zeros.
    pub fn zeros(dtype: DType, count: usize) -> Self {
        struct Zeros(usize);
        impl ForElement for Zeros {
            type Output = Values;
            fn call<T: Element>(self) -> Values {
                T::into_values(bytemuck::zeroed_vec(self.0))
            }
        }
        dtype.dispatch(Zeros(count))
    }

    /// The elements' type.
    pub fn dtype(&self) -> DType {
        self.typed_bytes().0
    }

    /// The elements as bytes in this machine's byte order.
    pub fn bytes(&self) -> &[u8] {
        self.typed_bytes().1
    }

    /// The same bytes, to change.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        use bytemuck::cast_slice_mut as erase;
        match self {
            Self::Float(elements) => erase(elements),
            Self::Half(elements) => erase(elements),
            Self::Int(elements) => erase(elements),
            Self::Short(elements) => erase(elements),
            Self::Uint(elements) => erase(elements),
            Self::Ushort(elements) => erase(elements),
            Self::Int8(elements) => erase(elements),
            Self::Uint8(elements) => erase(elements),
            Self::Double(elements) => erase(elements),
            Self::Int64(elements) => erase(elements),
            Self::Bool(elements) => erase(elements),
        }
    }

    /// How many elements there are.
    pub fn len(&self) -> usize {
        self.bytes().len() / self.dtype().size()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.bytes().is_empty()
    }

    /// The elements, if they are `T`s.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        ensure!(self.dtype() == T::DTYPE, "the values are {}, not {}", self.dtype(), T::DTYPE);
        bytemuck::try_cast_slice(self.bytes()).map_err(Error::new)
    }
}

impl<T: Element> From<Vec<T>> for Values {
    fn from(elements: Vec<T>) -> Self {
        T::into_values(elements)
    }
}

/// All that planning needs to know of a tensor: its type, shape and, if it is sparse, its pattern.
#[derive(Debug, Clone, PartialEq)]
pub struct Outline {
    dtype: DType,
    shape: Vec<usize>,
    pattern: Option<Arc<Pattern>>,
}

impl Outline {
    /// A dense, row-major tensor.
    pub fn dense(dtype: DType, shape: &[usize]) -> Result<Self> {
        limits::element_count(shape)?;
        Ok(Self { dtype, shape: shape.to_vec(), pattern: None })
    }

    /// A sparse matrix.
    pub fn sparse(dtype: DType, pattern: impl Into<Arc<Pattern>>) -> Self {
        let pattern = pattern.into();
        Self { dtype, shape: pattern.view().shape().to_vec(), pattern: Some(pattern) }
    }

    /// The elements' type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The dimensions, in elements.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The pattern of a sparse matrix.
    pub fn pattern(&self) -> Option<&Arc<Pattern>> {
        self.pattern.as_ref()
    }

    /// A dense tensor of as many elements in another shape.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        ensure!(self.pattern.is_none(), "a sparse matrix cannot be given another shape");
        let reshaped = Self::dense(self.dtype, shape)?;
        ensure!(reshaped.value_count() == self.value_count(), "shape {:?} cannot become {shape:?}", self.shape);
        Ok(reshaped)
    }

    /// How many values are stored.
    pub fn value_count(&self) -> usize {
        self.pattern.as_ref().map_or_else(|| self.shape.iter().product(), |pattern| pattern.view().value_count())
    }
}

/// A dense tensor or a sparse matrix with its values. Clones share the data.
#[derive(Debug, Clone, PartialEq)]
pub struct Array {
    outline: Outline,
    values: Arc<Values>,
}

impl Array {
    /// A dense tensor from its row-major elements.
    pub fn dense(shape: &[usize], values: impl Into<Values>) -> Result<Self> {
        let values = values.into();
        Self::new(Outline::dense(values.dtype(), shape)?, values)
    }

    /// A sparse matrix from its values in the pattern's order.
    pub fn sparse(pattern: impl Into<Arc<Pattern>>, values: impl Into<Values>) -> Result<Self> {
        let values = values.into();
        Self::new(Outline::sparse(values.dtype(), pattern), values)
    }

    fn new(outline: Outline, values: Values) -> Result<Self> {
        let needed = outline.value_count();
        let given = values.len();
        ensure!(needed == given, "a tensor of shape {:?} needs {needed} values, not {given}", outline.shape);
        Ok(Self { outline, values: Arc::new(values) })
    }

    /// The same dense elements in another shape.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        Ok(Self { outline: self.outline.reshape(shape)?, values: self.values.clone() })
    }

    /// The type, shape and pattern.
    pub fn outline(&self) -> &Outline {
        &self.outline
    }

    /// The stored values.
    pub fn values(&self) -> &Values {
        &self.values
    }
}
