//! Finds the non-zeros of a dense tensor, given as bytes at any alignment.

use tilerun_memory::check_memory;
use tilerun_model::{Array, DType, Element as Number, Pattern, Result, ensure, f16, limits};

/// As a matrix, a tensor's rows are its first dimension.
pub fn matrix_shape(shape: &[usize]) -> [usize; 2] {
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

/// How many of the elements are not zero.
pub fn count_nonzeros(dtype: DType, bytes: &[u8]) -> usize {
    fn typed<T: Number>(bytes: &[u8]) -> usize {
        elements::<T>(bytes).filter(|&element| is_nonzero(element)).count()
    }
    match dtype {
        DType::Float => typed::<f32>(bytes),
        DType::Half => typed::<f16>(bytes),
        DType::Int8 | DType::Uint8 => typed::<u8>(bytes),
        DType::Int64 => typed::<i64>(bytes),
        _ => typed::<i32>(bytes),
    }
}

/// A floating-point tensor as a sparse matrix in blocks of one.
pub fn compress(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Array> {
    fn typed<T: Number>(shape: &[usize], bytes: &[u8]) -> Result<Array> {
        let mut compressor = Compressor::<T>::new(shape);
        compressor.push(bytes)?;
        compressor.finish()
    }
    if dtype == DType::Half { typed::<f16>(shape, bytes) } else { typed::<f32>(shape, bytes) }
}

/// Makes a sparse matrix in blocks of one from a tensor's elements, which come in pieces of any length.
pub struct Compressor<T> {
    shape: [usize; 2],
    /// Where the next element is in its row.
    column: usize,
    offsets: Vec<u32>,
    columns: Vec<u32>,
    values: Vec<T>,
}

impl<T: Number> Compressor<T> {
    const WHAT: &str = "a sparse weight";

    /// For a tensor of this shape, whose first dimension gives the rows.
    pub fn new(shape: &[usize]) -> Self {
        Self { shape: matrix_shape(shape), column: 0, offsets: vec![0], columns: Vec::new(), values: Vec::new() }
    }

    /// How many elements so far were not zero.
    pub fn nonzeros(&self) -> usize {
        self.values.len()
    }

    /// Takes the next elements.
    pub fn push(&mut self, mut bytes: &[u8]) -> Result<()> {
        let mut end = self.nonzeros();
        let nonzeros = end + count_nonzeros(T::DTYPE, bytes);
        ensure!(nonzeros <= limits::BLOCKS, "a sparse weight holds at most {} numbers", limits::BLOCKS);
        if self.offsets.len() == 1 {
            check_memory((self.shape[0] * size_of::<u32>()) as u64, Self::WHAT)?;
            self.offsets.reserve_exact(self.shape[0]);
        }
        self.resize(nonzeros + 1)?;
        let columns = &mut self.columns[..];
        let values = &mut self.values[..];
        while !bytes.is_empty() {
            let rest_of_row = (self.shape[1] - self.column) * size_of::<T>();
            let (run, later) = bytes.split_at(rest_of_row.min(bytes.len()));
            // Every element is written, and only a non-zero moves the end on: a branch here could not be predicted.
            for (column, value) in (self.column..).zip(elements::<T>(run)) {
                columns[end] = column as u32;
                values[end] = value;
                end += usize::from(is_nonzero(value));
            }
            self.column = (self.column + run.len() / size_of::<T>()) % self.shape[1];
            if self.column == 0 {
                self.offsets.push(end as u32);
            }
            bytes = later;
        }
        self.resize(nonzeros)
    }

    fn resize(&mut self, length: usize) -> Result<()> {
        if length > self.values.capacity() {
            let capacity = length.max(2 * self.values.len());
            check_memory((capacity * (size_of::<u32>() + size_of::<T>())) as u64, Self::WHAT)?;
            self.columns.reserve_exact(capacity - self.columns.len());
            self.values.reserve_exact(capacity - self.values.len());
        }
        self.columns.resize(length, 0);
        self.values.resize(length, T::default());
        Ok(())
    }

    /// The matrix.
    pub fn finish(mut self) -> Result<Array> {
        self.columns.shrink_to_fit();
        self.values.shrink_to_fit();
        Array::sparse(Pattern::new(self.shape, 1, self.offsets, self.columns)?, T::into_values(self.values))
    }
}
