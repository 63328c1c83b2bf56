//! Reads the tensors that a file holds.

use super::{
    proto::{SparseTensorProto, TensorProto},
    storage::Storage,
    weight,
};
use crate::{
    Element,
    graph::{Known, Literal, Weight, size},
    limits,
};
use tilerun_formats::check_memory;
use tilerun_model::{Array, Error, Pattern, Result, bail, ensure, limits::element_count};

/// A dense or a sparse tensor in the file.
#[derive(Clone, Copy)]
pub enum Stored<'a> {
    Dense(&'a TensorProto),
    Sparse(&'a SparseTensorProto),
}

/// Floating-point tensors up to this size are literals: scales, epsilons and the like.
const SMALL_FLOATS: usize = 64;

impl<'a> Stored<'a> {
    fn values(self) -> &'a TensorProto {
        match self {
            Self::Dense(tensor) => tensor,
            Self::Sparse(tensor) => &tensor.values,
        }
    }

    pub fn name(self) -> &'a str {
        &self.values().name
    }

    /// Its element, or else the name of its unsupported type.
    pub fn element(self) -> Result<Element, String> {
        Element::from_onnx(self.values().data_type.into())
    }

    /// The entries that a sparse tensor needs however few its values are: one for each row of a matrix, or else for
    /// each element. A broken one counts as none.
    pub fn table_entries(self) -> usize {
        let Self::Sparse(tensor) = self else { return 0 };
        let (Ok(element), Ok((shape, count))) = (self.element(), shape_of(&tensor.dims)) else { return 0 };
        if is_matrix(element, &shape) { shape[0] } else { count }
    }

    /// Copies the tensor out of the file. With `may_compress`, one that is mostly zeros is never made dense.
    pub fn read(self, storage: &Storage, may_compress: bool) -> Result<Known> {
        let element = self.element().map_err(|name| Error::new(format_args!("its type is {name}")))?;
        match self {
            Self::Dense(tensor) => read_dense(storage, tensor, element, may_compress),
            Self::Sparse(tensor) => read_sparse(storage, tensor, element),
        }
    }
}

fn is_matrix(element: Element, shape: &[usize]) -> bool {
    element.is_float() && shape.len() >= 2 && !shape.contains(&0)
}

fn shape_of(dims: &[i64]) -> Result<(Vec<usize>, usize)> {
    let shape = dims.iter().map(|&dim| size(dim)).collect::<Result<Vec<_>>>()?;
    let count = element_count(&shape)?;
    Ok((shape, count))
}

fn read_dense(storage: &Storage, tensor: &TensorProto, element: Element, may_compress: bool) -> Result<Known> {
    let (shape, count) = shape_of(&tensor.dims)?;
    if element.is_float() && count > SMALL_FLOATS || element != Element::Bool && count > Literal::LARGEST_RESULT {
        let weight = storage.read(tensor, element, count, |bytes| weight::read(element, &shape, bytes, may_compress));
        return weight.map(Known::Weight);
    }
    read_literal(storage, tensor, element).map(literal_or_weight)
}

/// A large table of integers is held as the runtime holds it, so that all plans share it.
fn literal_or_weight(literal: Literal) -> Known {
    let is_large = literal.len() > if literal.element.is_float() { SMALL_FLOATS } else { Literal::LARGEST_RESULT };
    match is_large.then(|| literal.to_array()) {
        Some(Ok(array)) => Known::Weight(Weight::new(literal.element, &literal.shape, array)),
        _ => Known::Literal(literal.into()),
    }
}

fn read_literal(storage: &Storage, tensor: &TensorProto, element: Element) -> Result<Literal> {
    let (shape, count) = shape_of(&tensor.dims)?;
    storage.read(tensor, element, count, |bytes| {
        check_memory(count as u64 * 8, "the tensor")?;
        let mut words = Vec::with_capacity(count);
        bytes.stream(|piece| {
            words.extend(Literal::from_bytes(element, &[], piece).words);
            Ok(true)
        })?;
        Ok(Literal { element, shape, words })
    })
}

fn read_sparse(storage: &Storage, tensor: &SparseTensorProto, element: Element) -> Result<Known> {
    /// In all the lists below.
    const BYTES_OF_TABLE_ENTRY: usize = 16;
    const BYTES_OF_VALUE: usize = 64;

    let (shape, count) = shape_of(&tensor.dims)?;
    let values = read_literal(storage, &tensor.values, element)?;
    ensure!(values.shape.len() == 1, "a sparse tensor's values are a list, not of shape {:?}", values.shape);
    let table_entries = Stored::Sparse(tensor).table_entries();
    ensure!(table_entries <= limits::TABLE_ENTRIES, "shape {shape:?} is above the limit for a sparse initializer");
    check_memory((table_entries * BYTES_OF_TABLE_ENTRY + values.len() * BYTES_OF_VALUE) as u64, "the tensor")?;
    let places = read_places(storage, &tensor.indices, &shape, values.len())?;
    let mut order: Vec<_> = (0..places.len()).collect();
    order.sort_by_key(|&entry| places[entry]);
    ensure!(order.is_sorted_by(|&a, &b| places[a] < places[b]), "a sparse tensor lists one position twice");

    if !is_matrix(element, &shape) {
        let mut words = vec![0; count];
        places.iter().zip(&values.words).for_each(|(&place, &word)| words[place] = word);
        return Ok(literal_or_weight(Literal { element, shape, words }));
    }
    let (rows, columns) = (shape[0], count / shape[0]);
    let mut offsets = vec![0; rows + 1];
    places.iter().for_each(|place| offsets[place / columns + 1] += 1);
    (0..rows).for_each(|row| offsets[row + 1] += offsets[row]);
    let entry_columns = order.iter().map(|&entry| (places[entry] % columns) as u32).collect();
    let pattern = Pattern::new([rows, columns], 1, offsets, entry_columns)?;
    let sorted = Literal { words: order.iter().map(|&entry| values.words[entry]).collect(), ..values };
    let matrix = Array::sparse(pattern, sorted.to_array()?.values().clone())?;
    Ok(Known::Weight(Weight::new(element, &shape, matrix)))
}

/// The row-major place of each entry. The file gives either those or a row of coordinates for each.
fn read_places(storage: &Storage, indices: &TensorProto, shape: &[usize], entries: usize) -> Result<Vec<usize>> {
    let Ok(element @ (Element::Int64 | Element::Int32)) = Stored::Dense(indices).element() else {
        bail!("a sparse tensor's indices must be integers")
    };
    let indices = read_literal(storage, indices, element)?;
    let sizes = match indices.shape[..] {
        [count] if count == entries => vec![shape.iter().product()],
        [count, rank] if count == entries && rank == shape.len() && rank > 0 => shape.to_vec(),
        _ => bail!("indices of shape {:?} do not go with {entries} values and the shape {shape:?}", indices.shape),
    };
    let place = |coordinates: &[i64]| {
        coordinates.iter().zip(&sizes).try_fold(0, |place, (&index, &size)| {
            ensure!((0..size as i64).contains(&index), "index {coordinates:?} is outside the shape {shape:?}");
            Ok(place * size + index as usize)
        })
    };
    indices.words.chunks(sizes.len()).map(place).collect()
}
