//! Reading any of SciPy's formats. Each says where in the matrix an element of the array `data` belongs.

use crate::{
    element::{Conversion, Number},
    entries::{self, Assembly, check_indices, owner},
    memory,
    message::excerpt,
    npy,
    npz::Archive,
    raw::{Bundle, RawTensor},
};
use std::io::Read;
use tilerun_model::{Array, Context, DType, Error, Pattern, Result, Values, bail, ensure, limits};

pub(crate) fn read(archive: &mut Archive, dtype: Option<DType>) -> Result<Array> {
    let format = format_name(archive).context(|| "`format`")?;
    let sizes = member(archive, "shape", indices)?;
    let [rows, cols] = sizes[..] else { bail!("a sparse tensor has 2 dimensions, not {}", sizes.len()) };
    let shape = [rows as usize, cols as usize];
    limits::check_dimensions(&shape)?;

    let conversion = Conversion::new(dtype, DType::Float);
    match Layout::read(archive, &format, shape)? {
        Layout::Csr(csr) if entries::is_sorted(&csr.offsets, &csr.indices) => {
            let values = member(archive, "data", |data| data.convert_first(csr.indices.len(), conversion))?;
            Array::sparse(Pattern::new(shape, 1, csr.offsets, csr.indices)?, values)
        }
        layout => Assembly { shape, conversion, base: 0 }.build_from_list(layout.most_entries(shape), |visit| {
            member(archive, "data", |data| {
                data.for_each_number(|at, number| match layout.position(at, shape) {
                    // Zeros fill the gaps in a diagonal, so they are dropped, as SciPy drops them.
                    Some(_) if matches!(layout, Layout::Dia { .. }) && number.is_zero() => Ok(()),
                    Some((row, column)) => visit(row, column, number),
                    None => Ok(()),
                })
            })
        }),
    }
}

enum Layout {
    Csr(Compressed),
    Csc(Compressed),
    Bsr {
        blocks: Compressed,
        height: usize,
        width: usize,
    },
    Coo {
        rows: Vec<u32>,
        columns: Vec<u32>,
    },
    /// Each diagonal is a row of `data`, of this `length`, and has an element for each column.
    Dia {
        offsets: Vec<i64>,
        length: usize,
    },
}

impl Layout {
    fn read(archive: &mut Archive, format: &str, [rows, cols]: [usize; 2]) -> Result<Self> {
        let data_shape = member(archive, "data", |data| Ok(data.shape))?;
        Ok(match (format, &data_shape[..]) {
            ("csr", &[count]) => Self::Csr(Compressed::read(archive, [rows, cols], count, "column")?),
            ("csc", &[count]) => Self::Csc(Compressed::read(archive, [cols, rows], count, "row")?),
            ("bsr", &[count, height, width]) => {
                ensure!(
                    rows.checked_rem(height) == Some(0) && cols.checked_rem(width) == Some(0),
                    "blocks of {height}x{width} do not tile the shape {rows}x{cols}"
                );
                let blocks = Compressed::read(archive, [rows / height, cols / width], count, "block column")?;
                Self::Bsr { blocks, height, width }
            }
            ("coo", &[count]) if archive.has("coords") => member(archive, "coords", |coords| {
                ensure!(coords.shape == [2, count], "expected the shape [2, {count}], found {:?}", coords.shape);
                let mut both = indices(coords)?;
                check_indices(&both[..count], rows, "row")?;
                check_indices(&both[count..], cols, "column")?;
                let mut columns = memory::with_capacity(count)?;
                columns.extend_from_slice(&both[count..]);
                memory::shorten(&mut both, count);
                Ok(Self::Coo { rows: both, columns })
            })?,
            ("coo", &[count]) => Self::Coo {
                rows: checked_indices(archive, "row", count, count, rows, "row")?,
                columns: checked_indices(archive, "col", count, count, cols, "column")?,
            },
            ("dia", &[count, length]) => {
                let offsets = member(archive, "offsets", diagonal_offsets)?;
                ensure!(offsets.len() == count, "`offsets` has {} diagonals, but `data` has {count}", offsets.len());
                Self::Dia { offsets, length }
            }
            ("csr" | "csc" | "coo" | "bsr" | "dia", _) => {
                bail!("`data` of shape {data_shape:?} does not suit {format}")
            }
            _ => bail!("expected the sparse format csr, csc, coo, bsr or dia, found `{}`", excerpt(format)),
        })
    }

    fn most_entries(&self, [rows, cols]: [usize; 2]) -> usize {
        match self {
            Self::Csr(lines) | Self::Csc(lines) => lines.indices.len(),
            Self::Bsr { blocks, height, width } => blocks.indices.len() * height * width,
            Self::Coo { rows, .. } => rows.len(),
            Self::Dia { offsets, length } => offsets.len() * rows.min(cols).min(*length),
        }
    }

    /// The row and the column of an element of `data`, unless it is padding or spare room, which may hold anything.
    #[inline]
    fn position(&self, at: usize, [rows, cols]: [usize; 2]) -> Option<(usize, usize)> {
        match self {
            Self::Csr(lines) => lines.position(at),
            Self::Csc(lines) => lines.position(at).map(|(column, row)| (row, column)),
            Self::Bsr { blocks, height, width } => {
                let (block_row, block_column) = blocks.position(at / (height * width))?;
                Some((block_row * height + at / width % height, block_column * width + at % width))
            }
            Self::Coo { rows, columns } => Some((rows[at] as usize, columns[at] as usize)),
            Self::Dia { offsets, length } => {
                let column = at % length;
                let row = usize::try_from((column as i64).checked_sub(offsets[at / length])?).ok()?;
                (row < rows && column < cols).then_some((row, column))
            }
        }
    }
}

/// The lines of a matrix, which are its rows or its columns, without any spare room after the last.
struct Compressed {
    offsets: Vec<u32>,
    indices: Vec<u32>,
}

impl Compressed {
    /// Reads `lines` lines of `size` places each, for which `data` has room for `count` entries.
    fn read(archive: &mut Archive, [lines, size]: [usize; 2], count: usize, axis: &str) -> Result<Self> {
        let offsets = member(archive, "indptr", indices)?;
        let used = entries::check_offsets(&offsets, lines).context(|| "`indptr`")?;
        ensure!(used <= count, "`indptr`: the last offset is {used}, but `data` has only {count} entries");
        Ok(Self { offsets, indices: checked_indices(archive, "indices", count, used, size, axis)? })
    }

    /// The line of an entry, and its index along that line.
    #[inline]
    fn position(&self, at: usize) -> Option<(usize, usize)> {
        self.indices.get(at).map(|&index| (owner(&self.offsets, at), index as usize))
    }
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

fn indices(raw: RawTensor<'_>) -> Result<Vec<u32>> {
    raw.convert(Conversion::new(None, DType::Uint)).map(unwrap_indices)
}

fn unwrap_indices(values: Values) -> Vec<u32> {
    let Values::Uint(indices) = values else { unreachable!("they were converted") };
    indices
}

/// The first `used` of a list of `count` indices, each of which must be below `size`.
fn checked_indices(
    archive: &mut Archive,
    name: &str,
    count: usize,
    used: usize,
    size: usize,
    axis: &str,
) -> Result<Vec<u32>> {
    let list = archive.open(name).context(|| format!("`{name}`"))?;
    let listed: usize = list.shape.iter().product();
    ensure!(listed == count, "`{name}` has {listed} entries, but `data` has {count}");
    let found = list.convert_first(used, Conversion::new(None, DType::Uint)).map(unwrap_indices);
    found.and_then(|found| check_indices(&found, size, axis).map(|()| found)).context(|| format!("`{name}`"))
}

/// How far right of the main diagonal each one is. One that lies outside the matrix may be any distance away.
fn diagonal_offsets(raw: RawTensor<'_>) -> Result<Vec<i64>> {
    let mut offsets = Vec::new();
    raw.for_each_number(|_, number| match number {
        Number::Integer(offset) => memory::push(&mut offsets, offset.try_into().unwrap_or(i64::MAX)),
        Number::Real(offset) if offset.fract() == 0.0 => memory::push(&mut offsets, offset as i64),
        Number::Real(_) => bail!("expected a whole number, found {number}"),
    })?;
    Ok(offsets)
}
