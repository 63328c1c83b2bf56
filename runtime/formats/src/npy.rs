//! NumPy's .npy: a magic string, a Python dictionary and packed numbers.

use crate::{
    message::excerpt,
    raw::{self, Encoding, Kind, RawTensor},
};
use std::io::{self, Read, Write};
use tilerun_model::{Array, Error, Result, bail, ensure};

const MAGIC: &[u8] = b"\x93NUMPY";
/// Only arrays of records have longer headers.
const LONGEST_HEADER: usize = u16::MAX as usize;
const ALIGNMENT: usize = 64;

/// What precedes the elements.
pub(crate) struct Header {
    /// NumPy's name of the element type, such as `<f4`.
    descr: String,
    shape: Vec<usize>,
    fortran_order: bool,
    /// Bytes before the first element.
    length: usize,
}

impl Header {
    pub fn read(input: &mut dyn Read) -> Result<Self> {
        let mut take = |count: usize| {
            let mut bytes = Vec::new();
            input.take(count as u64).read_to_end(&mut bytes).map_err(Error::new).map(|_| bytes)
        };
        let start = take(MAGIC.len() + 2)?;
        let field = match start.strip_prefix(MAGIC) {
            Some([1, _]) => 2,
            Some([2 | 3, _]) => 4,
            Some([major, minor]) => bail!("version {major}.{minor} of the .npy format is not supported"),
            _ => bail!("not a NumPy array, which starts with `\\x93NUMPY` and a version"),
        };
        let length = take(field)?.iter().rev().fold(0, |length, &byte| length << 8 | usize::from(byte));
        ensure!(length <= LONGEST_HEADER, "the header claims {length} bytes, more than the limit of {LONGEST_HEADER}");
        let text = take(length)?;
        ensure!(length > 0 && text.len() == length, "the file is cut short in its header");
        let text = String::from_utf8_lossy(&text);
        Self::parse(&text, start.len() + field + length).ok_or_else(|| {
            Error::new(format_args!(
                "expected a header with `descr`, `fortran_order` and `shape`, found `{}`",
                excerpt(text.trim())
            ))
        })
    }

    fn parse(text: &str, length: usize) -> Option<Self> {
        let text = text.replace('"', "'").replace(char::is_whitespace, "");
        let value = |key: &str| Some(text.split_once(&format!("'{key}':"))?.1);
        let descr = match value("descr")? {
            fields if fields.starts_with('[') => "records",
            quoted => quoted.strip_prefix('\'')?.split_once('\'')?.0,
        };
        let fortran_order = match value("fortran_order")?.split([',', '}']).next()? {
            "True" => true,
            "False" => false,
            _ => return None,
        };
        let sizes = value("shape")?.strip_prefix('(')?.split_once(')')?.0.split_terminator(',');
        // Python 2 wrote `3L`.
        let shape = sizes.map(|size| size.trim_end_matches('L').parse().ok()).collect::<Option<_>>()?;
        Some(Self { descr: descr.into(), shape, fortran_order, length })
    }

    fn encoding(&self) -> Result<Encoding> {
        let code = self.descr.trim_start_matches(['<', '>', '=', '|']);
        let (kind, size) = match code.as_bytes() {
            b"b1" => (Kind::Bool, b'1'),
            [b'i', size @ (b'1' | b'2' | b'4' | b'8')] => (Kind::Signed, *size),
            [b'u', size @ (b'1' | b'2' | b'4' | b'8')] => (Kind::Unsigned, *size),
            [b'f', size @ (b'2' | b'4' | b'8')] => (Kind::Float, *size),
            other => {
                let what = match other {
                    b"records" => bail!("the array holds records; save one field as an array of its own"),
                    b"V2" => bail!(
                        "the array holds two raw bytes for each element, `{}`, which is how NumPy saves bfloat16; \
                         save `array.astype(numpy.float32)` instead, or use .safetensors, which knows bfloat16",
                        excerpt(&self.descr)
                    ),
                    [b'O', ..] => "pickled Python objects (a sparse matrix is saved with scipy.sparse.save_npz)",
                    [b'c', ..] => "complex numbers",
                    [b'S' | b'U', ..] => "text",
                    _ => "an unsupported type",
                };
                let descr = excerpt(&self.descr);
                bail!("the array holds {what}, `{descr}`; expected booleans, integers or floats of up to 64 bits")
            }
        };
        Ok(Encoding { kind, size: usize::from(size - b'0'), big_endian: self.descr.starts_with('>') })
    }
}

/// Reads the header of an array of `length` bytes.
pub(crate) fn open<'a>(mut data: Box<dyn Read + 'a>, length: u64) -> Result<RawTensor<'a>> {
    let header = Header::read(&mut data)?;
    let tensor =
        RawTensor { encoding: header.encoding()?, shape: header.shape, column_major: header.fortran_order, data };
    tensor.check_length(length.saturating_sub(header.length as u64))?;
    Ok(tensor)
}

pub(crate) fn write(array: &Array, encoding: Encoding, out: &mut dyn Write) -> Result<()> {
    write_header(&descr(encoding), array.outline().shape(), out).map_err(Error::new)?;
    raw::write_dense(array, encoding, out)
}

pub(crate) fn descr(encoding: Encoding) -> String {
    let letter = match encoding.kind {
        Kind::Bool => 'b',
        Kind::Signed => 'i',
        Kind::Unsigned => 'u',
        _ => 'f',
    };
    let order = match (encoding.size, encoding.big_endian) {
        (1, _) => '|',
        (_, true) => '>',
        (_, false) => '<',
    };
    format!("{order}{letter}{}", encoding.size)
}

pub(crate) fn write_header(descr: &str, shape: &[usize], out: &mut dyn Write) -> io::Result<()> {
    let sizes: String = shape.iter().map(|size| format!("{size},")).collect();
    let text = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({sizes}), }}");
    let start = MAGIC.len() + 4;
    let length = (start + text.len() + 1).next_multiple_of(ALIGNMENT) - start;
    out.write_all(&[MAGIC, &[1, 0], &(length as u16).to_le_bytes()].concat())?;
    writeln!(out, "{text:width$}", width = length - 1)
}
