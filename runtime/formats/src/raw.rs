//! Dense tensors stored as packed binary numbers, which is how .npy, .npz and .safetensors hold them.

use crate::{
    convert::{check_not_wiped_out, larger_magnitude},
    element::{Bits, Buffer, Conversion, Elements, Number},
    layout, memory,
};
use std::{
    fmt,
    io::{self, BufWriter, ErrorKind, Read, Write},
};
use tilerun_model::{Array, Context, DType, Error, Outline, Result, Values, bail, ensure, f16, limits};

/// Elements read at a time.
const BATCH: usize = 1 << 14;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Bool,
    Signed,
    Unsigned,
    Float,
    BrainFloat,
}

/// How a file stores one number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Encoding {
    pub kind: Kind,
    /// 1, 2, 4 or 8.
    pub size: usize,
    pub big_endian: bool,
}

impl Encoding {
    pub const fn new(kind: Kind, size: usize) -> Self {
        Self { kind, size, big_endian: false }
    }

    pub fn of(dtype: DType) -> Self {
        let kind = match dtype {
            DType::Float | DType::Half | DType::Double => Kind::Float,
            DType::Bool => Kind::Bool,
            DType::Int | DType::Short | DType::Int8 | DType::Int64 => Kind::Signed,
            _ => Kind::Unsigned,
        };
        Self::new(kind, dtype.size())
    }

    /// The dtype that it is read as unless the user chooses one.
    pub fn dtype(self) -> DType {
        match (self.kind, self.size) {
            (Kind::Float, 2) => DType::Half,
            (Kind::Float | Kind::BrainFloat, _) => DType::Float,
            (Kind::Signed, 2) => DType::Short,
            (Kind::Unsigned, 2) => DType::Ushort,
            (Kind::Unsigned, 4 | 8) => DType::Uint,
            _ => DType::Int,
        }
    }

    /// The dtype that changes none of its values. None holds a uint64 from 2⁶³ on, which int64 refuses.
    pub fn exact_dtype(self) -> DType {
        let little_endian = Self::new(self.kind, self.size);
        let same = DType::ALL.iter().copied().find(|&dtype| Self::of(dtype) == little_endian);
        same.unwrap_or(if self.kind == Kind::BrainFloat { DType::Float } else { DType::Int64 })
    }

    /// Writes an element of its [`exact_dtype`](Self::exact_dtype) that was read from such a number.
    #[inline]
    pub fn write(self, bits: Bits, out: &mut dyn Write) -> io::Result<()> {
        let bits = if self.kind == Kind::BrainFloat { bits >> 16 } else { bits };
        let bits = if self.big_endian { bits.swap_bytes() >> (64 - 8 * self.size) } else { bits };
        out.write_all(&bits.to_le_bytes()[..self.size])
    }

    /// Widens packed numbers to 64 bits each.
    fn unpack(self, bytes: &[u8], words: &mut Vec<u64>) {
        words.clear();
        match self.size {
            1 => words.extend(bytes.iter().map(|&byte| u64::from(byte))),
            2 => words.extend(bytes.as_chunks().0.iter().map(|&bytes| u64::from(u16::from_le_bytes(bytes)))),
            4 => words.extend(bytes.as_chunks().0.iter().map(|&bytes| u64::from(u32::from_le_bytes(bytes)))),
            _ => words.extend(bytes.as_chunks().0.iter().map(|&bytes| u64::from_le_bytes(bytes))),
        }
        if self.big_endian {
            words.iter_mut().for_each(|word| *word = word.swap_bytes() >> (64 - 8 * self.size));
        }
    }

    #[inline(always)]
    fn number(self, word: u64) -> Number {
        let unused = 64 - 8 * self.size;
        match (self.kind, self.size) {
            (Kind::Bool, _) => Number::Integer((word != 0).into()),
            (Kind::Signed, _) => Number::Integer((((word << unused) as i64) >> unused).into()),
            (Kind::Unsigned, _) => Number::Integer(word.into()),
            (Kind::BrainFloat, _) => Number::Real(f32::from_bits((word as u32) << 16).into()),
            (Kind::Float, 2) => Number::Real(f16::from_bits(word as u16).to_f32().into()),
            (Kind::Float, 4) => Number::Real(f32::from_bits(word as u32).into()),
            (Kind::Float, _) => Number::Real(f64::from_bits(word)),
        }
    }
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self.kind {
            Kind::Bool => return f.write_str("bool"),
            Kind::Signed => "int",
            Kind::Unsigned => "uint",
            Kind::Float => "float",
            Kind::BrainFloat => "bfloat",
        };
        write!(f, "{name}{}", 8 * self.size)
    }
}

/// A file of named dense tensors.
pub(crate) trait Bundle {
    fn names(&self) -> Vec<String>;
    fn open(&mut self, name: &str) -> Result<RawTensor<'_>>;
}

/// A tensor whose header has been read and whose elements have not.
pub(crate) struct RawTensor<'a> {
    pub shape: Vec<usize>,
    pub encoding: Encoding,
    pub column_major: bool,
    pub data: Box<dyn Read + 'a>,
}

impl RawTensor<'_> {
    /// Compares the header with the number of bytes that follow it.
    pub fn check_length(&self, present: u64) -> Result<()> {
        let needed = (limits::element_count(&self.shape)? * self.encoding.size) as u64;
        let what = || format!("shape {:?} of {} takes {needed} bytes", self.shape, self.encoding);
        ensure!(present >= needed, "the file is cut short: {}, but {present} are there", what());
        ensure!(present == needed, "{}, but {present} are there; was more than one array saved to the file?", what());
        Ok(())
    }

    pub fn outline(&self, dtype: Option<DType>) -> Result<Outline> {
        Outline::dense(dtype.unwrap_or(self.encoding.dtype()), &self.shape)
    }

    pub fn read(self, dtype: Option<DType>) -> Result<Array> {
        let shape = self.shape.clone();
        let conversion = Conversion::new(dtype, self.encoding.dtype());
        Array::dense(&shape, self.convert(conversion)?)
    }

    /// The elements in row-major order.
    pub fn convert(self, conversion: Conversion) -> Result<Values> {
        let shape = self.shape.clone();
        let column_major = self.column_major;
        let values = self.convert_first(limits::element_count(&shape)?, conversion)?;
        if column_major { layout::from_column_major(&shape, values) } else { Ok(values) }
    }

    /// The first `count` elements in the order that they are stored. The rest may hold anything.
    pub fn convert_first(mut self, count: usize, conversion: Conversion) -> Result<Values> {
        let encoding = self.encoding;
        memory::check_items(count, conversion.dtype.size())?;
        let mut buffer = Buffer::zeroed(conversion.dtype, 0)?;
        let mut words = Vec::new();
        let mut largest = 0.0;
        self.for_each_batch(&mut |start, bytes| {
            if start >= count {
                return Ok(());
            }
            let end = count.min(start + bytes.len() / encoding.size);
            let bytes = &bytes[..(end - start) * encoding.size];
            buffer.grow(end, count)?;
            if encoding == Encoding::of(conversion.dtype) {
                buffer.bytes_mut()[start * encoding.size..].copy_from_slice(bytes);
                return Ok(());
            }
            encoding.unpack(bytes, &mut words);
            // The search ends with the first value that `float` keeps.
            if largest as f32 == 0.0 {
                largest = words.iter().map(|&word| encoding.number(word).to_f64()).fold(largest, larger_magnitude);
            }
            for (index, &word) in (start..).zip(&words) {
                buffer.set(index, conversion.apply(encoding.number(word)).context(|| format!("element {index}"))?);
            }
            Ok(())
        })?;
        check_not_wiped_out(largest, conversion.dtype)?;
        Ok(buffer.into())
    }

    /// Shows `visit` each number as the file has it, with its place in row-major order.
    pub fn for_each_number(mut self, mut visit: impl FnMut(usize, Number) -> Result<()>) -> Result<()> {
        let encoding = self.encoding;
        let column_major = self.column_major;
        let shape = self.shape.clone();
        let mut words = Vec::new();
        self.for_each_batch(&mut |start, bytes| {
            encoding.unpack(bytes, &mut words);
            for (stored, &word) in (start..).zip(&words) {
                let place = if column_major { layout::row_major_place(&shape, stored) } else { stored };
                visit(place, encoding.number(word)).context(|| format!("element {place}"))?;
            }
            Ok(())
        })
    }

    pub fn count_non_zeros(self) -> Result<usize> {
        let mut count = 0;
        self.for_each_number(|_, number| {
            count += usize::from(!number.is_zero());
            Ok(())
        })?;
        Ok(count)
    }

    fn for_each_batch(&mut self, visit: &mut dyn FnMut(usize, &[u8]) -> Result<()>) -> Result<()> {
        let count = limits::element_count(&self.shape)?;
        let mut bytes = vec![0; count.min(BATCH) * self.encoding.size];
        for start in (0..count).step_by(BATCH) {
            let batch = &mut bytes[..(count - start).min(BATCH) * self.encoding.size];
            match self.data.read_exact(batch) {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                    bail!("the data ends before the {count} elements of shape {:?}", self.shape)
                }
                other => other.map_err(Error::new)?,
            }
            visit(start, batch)?;
        }
        // An archive verifies its checksum on reaching the end.
        ensure!(self.data.read(&mut [0]).map_err(Error::new)? == 0, "there is more data than the {count} elements");
        Ok(())
    }
}

/// Gathers what `write` writes into large pieces.
pub(crate) fn buffered(out: impl Write, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, out);
    write(&mut out)?;
    out.flush().map_err(Error::new)
}

/// Writes all elements in row-major order, a sparse matrix's zeros included.
pub(crate) fn write_dense(array: &Array, encoding: Encoding, out: &mut dyn Write) -> Result<()> {
    let dtype = array.outline().dtype();
    let mut write = |bytes: &[u8]| {
        if encoding == Encoding::of(dtype) {
            return out.write_all(bytes).map_err(Error::new);
        }
        let elements = Elements::in_bytes(dtype, bytes);
        (0..elements.len()).try_for_each(|at| encoding.write(elements.bits(at), out)).map_err(Error::new)
    };
    let Some(pattern) = array.outline().pattern() else { return write(array.values().bytes()) };
    let [rows, cols] = pattern.view().shape();
    let elements = Elements::of(array.values());
    let mut line = Buffer::zeroed(elements.dtype, cols)?;
    for row in 0..rows {
        layout::row_entries(pattern.view(), row).for_each(|(column, at)| line.set(column, elements.bits(at)));
        write(line.bytes_mut())?;
        line.bytes_mut().fill(0);
    }
    Ok(())
}
