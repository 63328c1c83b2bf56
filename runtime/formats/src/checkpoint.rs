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
    fs::File,
    io::{BufReader, Read, Seek, SeekFrom, Write},
};
use tilerun_model::{Array, Context, Error, Result, bail, ensure};

/// The format's own limit.
const LONGEST_HEADER: u64 = 100_000_000;
const LENGTH_FIELD: usize = size_of::<u64>();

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
    pub fn new(mut file: File, length: u64) -> Result<Self> {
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
        let (needed, present) = (metadata.data_len() as u64, length - data_start);
        let fault = if present < needed { "the file is cut short" } else { "the file is too long" };
        ensure!(present == needed, "{fault}: its tensors take {needed} bytes, but {present} are there");
        Ok(Self { file, metadata, data_start })
    }
}

impl Bundle for Checkpoint {
    fn names(&self) -> Vec<String> {
        let mut names = self.metadata.offset_keys();
        names.sort_unstable();
        names
    }

    fn open(&mut self, name: &str) -> Result<RawTensor<'_>> {
        let Some(TensorInfo { dtype, shape, data_offsets: (start, end) }) = self.metadata.info(name) else {
            bail!("there is no such tensor")
        };
        let Some(&(_, encoding)) = ENCODINGS.iter().find(|(known, _)| known == dtype) else {
            bail!("the dtype {dtype} is not supported; expected booleans, integers or floats of 16 bits or more")
        };
        self.file.seek(SeekFrom::Start(self.data_start + *start as u64)).map_err(Error::new)?;
        let data = Box::new((&self.file).take((end - start) as u64));
        Ok(RawTensor { shape: shape.clone(), encoding, column_major: false, data })
    }
}

pub(crate) fn write(array: &Array, name: &str, out: &mut dyn Write) -> Result<()> {
    ensure!(name != "__metadata__", "safetensors reserves the name `{name}`; call the tensor something else");
    let (shape, encoding) = (array.outline().shape().to_vec(), Encoding::of(array.outline().dtype()));
    let &(dtype, _) = ENCODINGS.iter().find(|(_, known)| *known == encoding).expect("every dtype has an encoding");
    let data_offsets = (0, shape.iter().product::<usize>() * encoding.size);
    let metadata = Metadata::new(None, vec![(name.into(), TensorInfo { dtype, shape, data_offsets })]);
    let mut header = serde_json::to_vec(&metadata.map_err(Error::new)?).map_err(Error::new)?;
    header.resize(header.len().next_multiple_of(LENGTH_FIELD), b' ');
    out.write_all(&[&(header.len() as u64).to_le_bytes()[..], &header].concat()).map_err(Error::new)?;
    raw::write_dense(array, out)
}
