//! Writing, which is always as CSR.

use crate::{
    element::{Bits, Elements},
    layout, npy,
    npz::Writer,
    raw::{Encoding, Kind},
};
use std::io::Write;
use tilerun_model::{DType, Error, PatternRef, Result, Values};

/// Writes element-wise CSR. SciPy has no sparse halves, so they become floats.
pub(crate) fn write(
    pattern: PatternRef<'_>,
    values: &Values,
    encoding: Encoding,
    archive: &mut Writer<'_>,
) -> Result<()> {
    let elements = Elements::of(values);
    let count = pattern.value_count();
    let index = Encoding::new(Kind::Signed, if i32::try_from(count).is_ok() { 4 } else { 8 });
    let places = || layout::entries(pattern).map(|(_, _, at)| at);
    archive.add("format", &|out| {
        npy::write_header("|S3", &[], out).and_then(|()| out.write_all(b"csr")).map_err(Error::new)
    })?;
    archive.add("shape", &|out| indices(Encoding::new(Kind::Signed, 8), 2, pattern.shape().into_iter(), out))?;
    archive.add("indptr", &|out| indices(index, pattern.shape()[0] + 1, layout::row_offsets(pattern), out))?;
    archive.add("indices", &|out| indices(index, count, layout::entries(pattern).map(|(_, column, _)| column), out))?;
    archive.add("data", &|out| match elements.dtype {
        DType::Half => {
            let floats = places().map(|at| (elements.value(at) as f32).to_bits().into());
            vector(Encoding::of(DType::Float), count, floats, out)
        }
        _ => vector(encoding, count, places().map(|at| elements.bits(at)), out),
    })
}

fn indices(encoding: Encoding, count: usize, indices: impl Iterator<Item = usize>, out: &mut dyn Write) -> Result<()> {
    vector(encoding, count, indices.map(|index| index as Bits), out)
}

/// Writes a .npy file of `count` elements, given as their bits.
fn vector(encoding: Encoding, count: usize, mut bits: impl Iterator<Item = Bits>, out: &mut dyn Write) -> Result<()> {
    npy::write_header(&npy::descr(encoding), &[count], out)
        .and_then(|()| bits.try_for_each(|bits| encoding.write(bits, out)))
        .map_err(Error::new)
}
