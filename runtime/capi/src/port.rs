//! What a program or a model takes and gives.

use crate::{
    arguments::put,
    array::TilerunDType,
    integers::Integers,
    status::{Result, c_string},
};
use std::{
    ffi::{CString, c_char},
    ptr::null,
};
use tilerun::{DType, Outline};
use tilerun_sdk::__private::dtype_code;

/// As `cbindgen.toml` defines it, since cbindgen cannot write a constant of this type.
pub(crate) const TILERUN_OPEN: usize = usize::MAX;

/// An input or an output. Its pointers are valid until its program or model is freed.
#[repr(C)]
pub struct TilerunPort {
    /// Its name.
    pub name: *const c_char,
    /// The elements' type. A model's int64 and bool are `TILERUN_DTYPE_INT`, but see `tilerun_config_keep_types`.
    pub dtype: TilerunDType,
    /// The dimensions, in elements. A model's may be `TILERUN_OPEN`.
    pub shape: *const usize,
    /// For each dimension, the name that a model gives it, or NULL.
    pub dimension_names: *const *const c_char,
    /// How many dimensions there are, or `TILERUN_OPEN` if a model does not say.
    pub rank: usize,
    /// How many values are stored, or `TILERUN_OPEN` if the shape is open.
    pub value_count: usize,
    /// 0 if it is dense. Otherwise the side of its square blocks.
    pub block: usize,
}

/// One dimension of a port: its size or [`TILERUN_OPEN`], and its name if it has one.
pub(crate) type Dimension<'a> = (usize, Option<&'a str>);

/// A list of ports, and all that they point to.
#[derive(Default)]
pub(crate) struct Ports {
    list: Vec<TilerunPort>,
    texts: Vec<CString>,
    shapes: Vec<Vec<usize>>,
    dimension_names: Vec<Vec<*const c_char>>,
}

impl Ports {
    pub fn of_program<'a>(outlines: impl Iterator<Item = (&'a str, Outline)>, integers: Integers) -> Self {
        let mut ports = Self::default();
        for (name, outline) in outlines {
            let dimensions = outline.shape().iter().map(|&size| (size, None)).collect();
            let port = ports.add(name, integers.dtype(outline.dtype()), Some(dimensions));
            port.value_count = outline.value_count();
            port.block = outline.pattern().map_or(0, |pattern| pattern.view().block());
        }
        ports
    }

    /// Adds a dense port.
    pub fn add(&mut self, name: &str, dtype: DType, dimensions: Option<Vec<Dimension>>) -> &mut TilerunPort {
        let rank = dimensions.as_ref().map_or(TILERUN_OPEN, Vec::len);
        let (shape, names): (Vec<_>, Vec<_>) = dimensions.into_iter().flatten().unzip();
        let names: Vec<_> = names.into_iter().map(|name| name.map_or(null(), |name| self.keep(name))).collect();
        let is_open = rank == TILERUN_OPEN || shape.contains(&TILERUN_OPEN);
        let port = TilerunPort {
            name: self.keep(name),
            dtype: dtype_code(dtype),
            shape: shape.as_ptr(),
            dimension_names: names.as_ptr(),
            rank,
            value_count: if is_open { TILERUN_OPEN } else { element_count(&shape) },
            block: 0,
        };
        // Moving a vector leaves its elements where they are.
        self.shapes.push(shape);
        self.dimension_names.push(names);
        self.list.push_mut(port)
    }

    fn keep(&mut self, text: &str) -> *const c_char {
        self.texts.push_mut(c_string(text)).as_ptr()
    }

    /// Tells the caller where the list is.
    pub unsafe fn show(&self, ports: *mut *const TilerunPort, count: *mut usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { put("ports", ports, self.list.as_ptr()).and_then(|()| put("count", count, self.list.len())) }
    }
}

/// How many elements a shape has. One that overflows has too many for any buffer.
pub(crate) fn element_count(shape: &[usize]) -> usize {
    shape.iter().fold(1, |count, &size| count.saturating_mul(size))
}
