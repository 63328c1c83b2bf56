//! Reads a tensor straight into the form in which it is held.

use super::source::TensorBytes;
use crate::Element;
use tilerun_graph::{Compressor, Weight, count_nonzeros};
use tilerun_memory::check_memory;
use tilerun_model::{Array, DType, Element as Number, Result, f16};

/// With at most one non-zero in so many, the sparse form is at most half the size, and nearly always the one chosen.
const SPARSE_ENOUGH: usize = 4;

/// With `may_compress`, a floating-point matrix that is mostly zeros is never made dense.
pub fn read(element: Element, shape: &[usize], bytes: &TensorBytes, may_compress: bool) -> Result<Weight> {
    let read = match element {
        Element::Float => read_as::<f32>,
        Element::Half => read_as::<f16>,
        Element::Int8 => read_as::<i8>,
        Element::Uint8 => read_as::<u8>,
        Element::Int32 => read_as::<i32>,
        Element::Int64 => read_as::<i64>,
        Element::Bool => return read_flags(shape, bytes),
    };
    read(shape, bytes, may_compress)
}

fn read_flags(shape: &[usize], bytes: &TensorBytes) -> Result<Weight> {
    check_memory((bytes.len() * size_of::<i32>()) as u64, "the tensor")?;
    let flags: Vec<_> = bytes.to_vec::<u8>(|_| ())?.into_iter().map(|byte| i32::from(byte != 0)).collect();
    Ok(Weight::new(Array::dense(shape, flags)?).flagged(true))
}

fn read_as<T: Number>(shape: &[usize], bytes: &TensorBytes, may_compress: bool) -> Result<Weight> {
    let most_nonzeros = bytes.len() / size_of::<T>() / SPARSE_ENOUGH;
    if may_compress && may_be_sparse(T::DTYPE, bytes, most_nonzeros)? {
        let mut compressor = Compressor::<T>::new(shape);
        if bytes.stream(|piece| compressor.push(piece).map(|()| compressor.nonzeros() <= most_nonzeros))? {
            let nonzeros = compressor.nonzeros();
            return Ok(Weight::counted(shape, nonzeros, compressor.finish()?));
        }
    }
    let mut nonzeros = 0;
    let values = bytes.to_vec::<T>(|piece| nonzeros += count_nonzeros(T::DTYPE, piece))?;
    Ok(Weight::counted(shape, nonzeros, Array::dense(shape, T::into_values(values))?))
}

/// Reads only until the start of the tensor is sparse, or has too many non-zeros for the whole to be.
fn may_be_sparse(dtype: DType, bytes: &TensorBytes, most_nonzeros: usize) -> Result<bool> {
    let mut seen = 0;
    let mut nonzeros = 0;
    let verdict = bytes.peek(|piece| {
        seen += piece.len() / dtype.size();
        nonzeros += count_nonzeros(dtype, piece);
        let is_sparse = nonzeros <= seen / SPARSE_ENOUGH;
        Ok((is_sparse || nonzeros > most_nonzeros).then_some(is_sparse))
    })?;
    Ok(verdict == Some(true))
}
