//! Sparse matrices as `scipy.sparse.save_npz` lays them out in an .npz archive.

use crate::{
    element::{Conversion, Elements},
    entries::{Assembly, Entries, check_indices, check_offsets},
    layout, memory,
    message::excerpt,
    npy,
    npz::{Archive, Writer},
    raw::{Bundle, Encoding, Kind, RawTensor},
};
use std::io::{Read, Write};
use tilerun_model::{Array, Context, DType, Error, PatternRef, Result, Values, bail, ensure, limits};

pub(crate) fn is_sparse(archive: &Archive) -> bool {
    ["format", "shape", "data"].iter().all(|name| archive.has(name))
}

pub(crate) fn read(mut archive: Archive, dtype: Option<DType>) -> Result<Array> {
    let format = format_name(&mut archive).context(|| "`format`")?;
    let sizes = indices(&mut archive, "shape")?;
    let [rows, cols] = sizes[..] else { bail!("a sparse tensor has 2 dimensions, not {}", sizes.len()) };
    let shape = [rows as usize, cols as usize];
    limits::check_dimensions(&shape)?;

    let conversion = Conversion::new(dtype, DType::Float);
    let (kind, (data_shape, data)) =
        member(&mut archive, "data", |raw| Ok((raw.encoding.kind, raw.convert(conversion)?)))?;
    let assembly = Assembly { shape, conversion, integers: kind != Kind::Float, base: 0 };
    let mut matrix = Matrix { archive, assembly, data };
    let entries = match (format.as_str(), &data_shape[..]) {
        ("csr", &[count]) => {
            let (offsets, columns) = matrix.compressed(shape, count, "column")?;
            return assembly.build_csr(offsets, columns, matrix.data);
        }
        ("csc", &[count]) => matrix.csc(count),
        ("coo", &[count]) => matrix.coo(count),
        ("bsr", &[count, height, width]) => matrix.bsr(count, height, width),
        ("dia", &[count, length]) => matrix.dia(count, length),
        ("csr" | "csc" | "coo" | "bsr" | "dia", _) => bail!("`data` of shape {data_shape:?} does not suit {format}"),
        _ => bail!("expected the sparse format csr, csc, coo, bsr or dia, found `{}`", excerpt(&format)),
    }?;
    drop(matrix);
    assembly.build(vec![entries])
}

fn format_name(archive: &mut Archive) -> Result<String> {
    const LONGEST: u64 = 64;

    let (mut data, _) = archive.member("format")?;
    npy::Header::read(&mut data)?;
    let mut bytes = Vec::new();
    data.take(LONGEST).read_to_end(&mut bytes).map_err(Error::new)?;
    // The name is ASCII, saved as bytes or as UTF-32 of either byte order.
    Ok(bytes.into_iter().filter(|&byte| byte != 0).map(char::from).collect())
}

fn member<T>(archive: &mut Archive, name: &str, read: impl FnOnce(RawTensor<'_>) -> Result<T>) -> Result<T> {
    archive.open(name).and_then(read).context(|| format!("`{name}`"))
}

fn indices(archive: &mut Archive, name: &str) -> Result<Vec<u32>> {
    match member(archive, name, |raw| raw.convert(Conversion::new(None, DType::Uint)))? {
        (_, Values::Uint(indices)) => Ok(indices),
        _ => unreachable!("they were converted"),
    }
}

struct Matrix {
    archive: Archive,
    assembly: Assembly,
    data: Values,
}

impl Matrix {
    fn entries(&self) -> Result<(Entries, Elements<'_>)> {
        Ok((Entries::new(self.assembly.shape[0], self.data.len(), 1)?, Elements::of(&self.data)))
    }

    fn checked_indices(&mut self, name: &str, count: usize, size: usize, axis: &str) -> Result<Vec<u32>> {
        let found = indices(&mut self.archive, name)?;
        ensure!(found.len() == count, "`{name}` has {} entries, but `data` has {count}", found.len());
        check_indices(&found, size, axis).context(|| format!("`{name}`")).map(|()| found)
    }

    /// The offsets of `lines` rows or columns of `size` places each, and the `count` indices along them.
    fn compressed(&mut self, [lines, size]: [usize; 2], count: usize, axis: &str) -> Result<(Vec<u32>, Vec<u32>)> {
        let offsets = indices(&mut self.archive, "indptr")?;
        check_offsets(&offsets, lines, count).context(|| "`indptr`")?;
        Ok((offsets, self.checked_indices("indices", count, size, axis)?))
    }

    fn csc(&mut self, count: usize) -> Result<Entries> {
        let [rows, cols] = self.assembly.shape;
        let (offsets, found) = self.compressed([cols, rows], count, "row")?;
        let (mut entries, data) = self.entries()?;
        owners(&offsets).try_for_each(|(column, at)| entries.push(found[at] as usize, column, data.bits(at)))?;
        Ok(entries)
    }

    fn coo(&mut self, count: usize) -> Result<Entries> {
        /// The indices are as large as the result, so they are freed in this many steps as they are used.
        const STEPS: usize = 16;

        let [rows, cols] = self.assembly.shape;
        let mut row = self.checked_indices("row", count, rows, "row")?;
        let mut column = self.checked_indices("col", count, cols, "column")?;
        let (mut entries, data) = self.entries()?;
        for start in (0..STEPS).rev().map(|step| count / STEPS * step) {
            (start..row.len()).try_for_each(|at| entries.push(row[at] as usize, column[at] as usize, data.bits(at)))?;
            [&mut row, &mut column].into_iter().for_each(|indices| memory::shorten(indices, start));
        }
        Ok(entries)
    }

    fn bsr(&mut self, count: usize, height: usize, width: usize) -> Result<Entries> {
        let [rows, cols] = self.assembly.shape;
        ensure!(
            rows.checked_rem(height) == Some(0) && cols.checked_rem(width) == Some(0),
            "blocks of {height}x{width} do not tile the shape {rows}x{cols}"
        );
        let (offsets, found) = self.compressed([rows / height, cols / width], count, "block column")?;
        let (mut entries, data) = self.entries()?;
        for (block_row, block) in owners(&offsets) {
            for row in 0..height {
                for column in 0..width {
                    let bits = data.bits((block * height + row) * width + column);
                    entries.push(block_row * height + row, found[block] as usize * width + column, bits)?;
                }
            }
        }
        Ok(entries)
    }

    /// Zeros pad the diagonals, so they are dropped, as SciPy drops them.
    fn dia(&mut self, count: usize, length: usize) -> Result<Entries> {
        let [rows, cols] = self.assembly.shape;
        let (_, offsets) = member(&mut self.archive, "offsets", |raw| raw.convert(Conversion::new(None, DType::Int)))?;
        ensure!(offsets.len() == count, "`offsets` has {} diagonals, but `data` has {count}", offsets.len());
        let (mut entries, data) = self.entries()?;
        for (diagonal, &offset) in offsets.as_slice::<i32>()?.iter().enumerate() {
            for column in 0..length.min(cols) {
                let (row, at) = (column.wrapping_sub(offset as usize), diagonal * length + column);
                if row < rows && data.value(at) != 0.0 {
                    entries.push(row, column, data.bits(at))?;
                }
            }
        }
        Ok(entries)
    }
}

/// For each place that compressed offsets cover, the row or column that owns it, and the place.
fn owners(offsets: &[u32]) -> impl Iterator<Item = (usize, usize)> {
    offsets.windows(2).enumerate().flat_map(|(line, ends)| (ends[0]..ends[1]).map(move |at| (line, at as usize)))
}

/// Writes element-wise CSR. SciPy has no sparse halves, so they become floats.
pub(crate) fn write(pattern: PatternRef<'_>, values: &Values, archive: &mut Writer<'_>) -> Result<()> {
    let (elements, count) = (Elements::of(values), pattern.value_count());
    let index = Encoding::new(Kind::Signed, if i32::try_from(count).is_ok() { 4 } else { 8 });
    let places = || layout::entries(pattern).map(|(_, _, at)| at);
    archive.add("format", &|out| {
        npy::write_header("|S3", &[], out).and_then(|()| out.write_all(b"csr")).map_err(Error::new)
    })?;
    archive.add("shape", &|out| vector(Encoding::new(Kind::Signed, 8), 2, pattern.shape().into_iter(), out))?;
    archive.add("indptr", &|out| vector(index, pattern.shape()[0] + 1, layout::row_offsets(pattern), out))?;
    archive.add("indices", &|out| vector(index, count, layout::entries(pattern).map(|(_, column, _)| column), out))?;
    archive.add("data", &|out| match elements.dtype {
        DType::Half => {
            let floats = places().map(|at| (elements.value(at) as f32).to_bits() as usize);
            vector(Encoding::of(DType::Float), count, floats, out)
        }
        dtype => vector(Encoding::of(dtype), count, places().map(|at| elements.bits(at) as usize), out),
    })
}

/// Writes a .npy file of `count` elements, given as their bits.
fn vector(encoding: Encoding, count: usize, mut bits: impl Iterator<Item = usize>, out: &mut dyn Write) -> Result<()> {
    npy::write_header(&npy::descr(encoding), &[count], out)
        .and_then(|()| bits.try_for_each(|bits| out.write_all(&bits.to_le_bytes()[..encoding.size])))
        .map_err(Error::new)
}
