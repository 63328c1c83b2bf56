//! Reads the tensors that a file holds.

use super::{
    proto::{SparseTensorProto, TensorProto},
    storage::Storage,
    weight,
};
use crate::{
    Element,
    limits::{self, size},
};
use tilerun_graph::Weight;
use tilerun_memory::check_memory;
use tilerun_model::{Array, Error, Pattern, Result, Values, bail, ensure, limits::element_count};

/// A dense or a sparse tensor in the file.
#[derive(Clone, Copy)]
pub enum Stored<'a> {
    Dense(&'a TensorProto),
    Sparse(&'a SparseTensorProto),
}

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
    pub fn read(self, storage: &Storage, may_compress: bool) -> Result<Weight> {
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

pub fn shape_of(dims: &[i64]) -> Result<(Vec<usize>, usize)> {
    let shape = dims.iter().map(|&dim| size(dim)).collect::<Result<Vec<_>>>()?;
    let count = element_count(&shape)?;
    Ok((shape, count))
}

fn read_dense(storage: &Storage, tensor: &TensorProto, element: Element, may_compress: bool) -> Result<Weight> {
    let (shape, count) = shape_of(&tensor.dims)?;
    let may_compress = may_compress && is_matrix(element, &shape) && count > Weight::SMALL_REALS;
    storage.read(tensor, element, count, |bytes| weight::read(element, &shape, bytes, may_compress))
}

fn read_sparse(storage: &Storage, tensor: &SparseTensorProto, element: Element) -> Result<Weight> {
    /// In all the lists below.
    const BYTES_OF_TABLE_ENTRY: usize = 16;
    const BYTES_OF_VALUE: usize = 64;

    let (shape, count) = shape_of(&tensor.dims)?;
    let values = read_dense(storage, &tensor.values, element, false)?.dense()?;
    let &[entries] = values.outline().shape() else {
        bail!("a sparse tensor's values are a list, not of shape {:?}", values.outline().shape())
    };
    let table_entries = Stored::Sparse(tensor).table_entries();
    ensure!(table_entries <= limits::TABLE_ENTRIES, "shape {shape:?} is above the limit for a sparse initializer");
    check_memory((table_entries * BYTES_OF_TABLE_ENTRY + entries * BYTES_OF_VALUE) as u64, "the tensor")?;
    let places = read_places(storage, &tensor.indices, &shape, entries)?;
    let mut order: Vec<_> = (0..places.len()).collect();
    order.sort_by_key(|&entry| places[entry]);
    ensure!(order.is_sorted_by(|&a, &b| places[a] < places[b]), "a sparse tensor lists one position twice");

    let dtype = element.held();
    let listed: Vec<_> = values.values().bytes().chunks(dtype.size()).collect();
    if !is_matrix(element, &shape) {
        let mut bytes = vec![0; count * dtype.size()];
        for (place, value) in places.iter().zip(listed) {
            bytes[place * dtype.size()..][..dtype.size()].copy_from_slice(value);
        }
        let array = Array::dense(&shape, Values::from_bytes(dtype, &bytes))?;
        return Ok(Weight::new(array).flagged(element == Element::Bool));
    }
    let rows = shape[0];
    let columns = count / shape[0];
    let mut offsets = vec![0; rows + 1];
    places.iter().for_each(|place| offsets[place / columns + 1] += 1);
    (0..rows).for_each(|row| offsets[row + 1] += offsets[row]);
    let entry_columns = order.iter().map(|&entry| (places[entry] % columns) as u32).collect();
    let pattern = Pattern::new([rows, columns], 1, offsets, entry_columns)?;
    let sorted: Vec<_> = order.iter().flat_map(|&entry| listed[entry]).copied().collect();
    Ok(Weight::shaped(&shape, Array::sparse(pattern, Values::from_bytes(dtype, &sorted))?))
}

/// The row-major place of each entry. The file gives either those or a row of coordinates for each.
fn read_places(storage: &Storage, indices: &TensorProto, shape: &[usize], entries: usize) -> Result<Vec<usize>> {
    let Ok(element @ (Element::Int64 | Element::Int32)) = Stored::Dense(indices).element() else {
        bail!("a sparse tensor's indices must be integers")
    };
    let indices = read_dense(storage, indices, element, false)?;
    let sizes = match *indices.shape() {
        [count] if count == entries => vec![shape.iter().product()],
        [count, rank] if count == entries && rank == shape.len() && rank > 0 => shape.to_vec(),
        _ => bail!("indices of shape {:?} do not go with {entries} values and the shape {shape:?}", indices.shape()),
    };
    let place = |coordinates: &[i64]| {
        coordinates.iter().zip(&sizes).try_fold(0, |place, (&index, &size)| {
            ensure!((0..size as i64).contains(&index), "index {coordinates:?} is outside the shape {shape:?}");
            Ok(place * size + index as usize)
        })
    };
    indices.integers()?.chunks(sizes.len()).map(place).collect()
}
