//! .safetensors. The header is the `safetensors` crate's; elements are streamed, so one tensor costs only its size.

use crate::{
    message::printable,
    raw::{self, Bundle, Encoding, Kind, RawTensor},
};
use safetensors::{
    Dtype,
    tensor::{Metadata, TensorInfo},
};
use std::{
    cmp::Reverse,
    collections::HashMap,
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom, Take, Write},
};
use tilerun_model::{Array, Context, Error, Result, bail, ensure};

/// The format's own limit.
const LONGEST_HEADER: u64 = 100_000_000;
pub(crate) const LENGTH_FIELD: usize = size_of::<u64>();

const ENCODINGS: [(Dtype, Encoding); 13] = [
    (Dtype::BOOL, Encoding::new(Kind::Bool, 1)),
    (Dtype::I8, Encoding::new(Kind::Signed, 1)),
    (Dtype::I16, Encoding::new(Kind::Signed, 2)),
    (Dtype::I32, Encoding::new(Kind::Signed, 4)),
    (Dtype::I64, Encoding::new(Kind::Signed, 8)),
    (Dtype::U8, Encoding::new(Kind::Unsigned, 1)),
    (Dtype::U16, Encoding::new(Kind::Unsigned, 2)),
    (Dtype::U32, Encoding::new(Kind::Unsigned, 4)),
    (Dtype::U64, Encoding::new(Kind::Unsigned, 8)),
    (Dtype::BF16, Encoding::new(Kind::BrainFloat, 2)),
    (Dtype::F16, Encoding::new(Kind::Float, 2)),
    (Dtype::F32, Encoding::new(Kind::Float, 4)),
    (Dtype::F64, Encoding::new(Kind::Float, 8)),
];

pub(crate) struct Checkpoint {
    file: File,
    metadata: Metadata,
    data_start: u64,
}

impl Checkpoint {
    pub fn new(mut file: File) -> Result<Self> {
        let length = file.metadata().map_err(Error::new)?.len();
        let mut field = [0; LENGTH_FIELD];
        ensure!(length >= LENGTH_FIELD as u64, "{length} bytes are too few for a safetensors header");
        file.read_exact(&mut field).map_err(Error::new)?;
        let claimed = u64::from_le_bytes(field);
        ensure!(claimed <= LONGEST_HEADER, "not a safetensors file, which starts with the length of its header");
        let data_start = LENGTH_FIELD as u64 + claimed;
        ensure!(data_start <= length, "the file is cut short in its header of {claimed} bytes");
        let metadata: Metadata = serde_json::from_reader(BufReader::new((&file).take(claimed)))
            .map_err(|error| printable(&error.to_string()))
            .context(|| "the safetensors header is broken")?;
        let needed = metadata.data_len() as u64;
        let present = length - data_start;
        let fault = if present < needed { "the file is cut short" } else { "the file is too long" };
        ensure!(present == needed, "{fault}: its tensors take {needed} bytes, but {present} are there");
        Ok(Self { file, metadata, data_start })
    }

    fn bytes(&self, tensor: &TensorInfo) -> Result<Take<&File>> {
        let mut file = &self.file;
        let (start, end) = tensor.data_offsets;
        file.seek(SeekFrom::Start(self.data_start + start as u64)).map_err(Error::new)?;
        Ok(file.take((end - start) as u64))
    }
}

impl Bundle for Checkpoint {
    fn names(&self) -> Vec<String> {
        let mut names = self.metadata.offset_keys();
        names.sort_unstable();
        names
    }

    fn open(&mut self, name: &str) -> Result<RawTensor<'_>> {
        let Some(tensor) = self.metadata.info(name) else { bail!("there is no such tensor") };
        let Some(&(_, encoding)) = ENCODINGS.iter().find(|(known, _)| *known == tensor.dtype) else {
            let dtype = tensor.dtype;
            bail!("the dtype {dtype} is not supported; expected booleans, integers or floats of 16 bits or more")
        };
        let data = Box::new(self.bytes(tensor)?);
        Ok(RawTensor { shape: tensor.shape.clone(), encoding, column_major: false, data })
    }
}

/// Writes a checkpoint that holds `array` as `name`, with the other tensors and the metadata of an `earlier` one.
pub(crate) fn write(
    array: &Array,
    encoding: Encoding,
    name: &str,
    earlier: Option<&Checkpoint>,
    out: &mut dyn Write,
) -> Result<()> {
    ensure!(name != "__metadata__", "safetensors reserves the name `{name}`; call the tensor something else");
    let mut tensors: Vec<_> = earlier.iter().flat_map(|earlier| earlier.metadata.tensors()).collect();
    let new = describe(array, encoding);
    tensors.retain(|(other, _)| other != name);
    tensors.push((name.into(), &new));
    // With the widest elements first, every tensor is aligned.
    tensors.sort_by_key(|(name, tensor)| (Reverse(tensor.dtype.bitsize()), name.clone()));

    write_header(&tensors, earlier.and_then(|earlier| earlier.metadata.metadata().clone()), out)?;
    for (tensor_name, tensor) in tensors {
        match earlier.filter(|_| tensor_name != name) {
            Some(earlier) => {
                let mut bytes = earlier.bytes(tensor)?;
                io::copy(&mut bytes, out).map_err(Error::new)?;
                ensure!(bytes.limit() == 0, "the file became shorter while its other tensors were being copied");
            }
            None => raw::write_dense(array, encoding, out)?,
        }
    }
    Ok(())
}

/// The header's entry for an array at the start of the data.
fn describe(array: &Array, encoding: Encoding) -> TensorInfo {
    let shape = array.outline().shape().to_vec();
    let &(dtype, _) = ENCODINGS.iter().find(|(_, known)| *known == encoding).expect("every dtype has an encoding");
    let data_offsets = (0, shape.iter().product::<usize>() * encoding.size);
    TensorInfo { dtype, shape, data_offsets }
}

/// Writes the header for these tensors, each placed right after the one before.
fn write_header(
    tensors: &[(String, &TensorInfo)],
    notes: Option<HashMap<String, String>>,
    out: &mut dyn Write,
) -> Result<()> {
    let mut end = 0;
    let placed = tensors.iter().map(|(name, tensor)| {
        let start = end;
        end += tensor.data_offsets.1 - tensor.data_offsets.0;
        (name.clone(), TensorInfo { data_offsets: (start, end), ..(*tensor).clone() })
    });
    let metadata = Metadata::new(notes, placed.collect()).map_err(Error::new)?;
    let mut header = serde_json::to_vec(&metadata).map_err(Error::new)?;
    header.resize(header.len().next_multiple_of(LENGTH_FIELD), b' ');
    out.write_all(&[&(header.len() as u64).to_le_bytes()[..], &header].concat()).map_err(Error::new)
}
