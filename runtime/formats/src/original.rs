//! A tensor just as its file has it, so that it can go back there without losing its type or a digit.

use crate::{
    TensorSource,
    format::{self, Spelling},
    output,
    raw::Encoding,
};
use std::{fs::File, path::Path};
use tilerun_model::{Array, Context, DType, Result, bail};

/// A tensor with its file's own values, and the way that the file spells them.
#[doc(hidden)]
pub struct Original {
    array: Array,
    spelling: Spelling,
}

impl TensorSource {
    /// The dtype that holds every value of the file exactly. It is `None` for a pipe, which can be read only once.
    #[doc(hidden)]
    pub fn exact_dtype(&self, folder: &Path) -> Result<Option<DType>> {
        Ok(self.spelling(folder)?.map(exact_dtype))
    }

    /// Reads the tensor as [`load`](Self::load) does, but in its file's own type, whatever its `dtype`.
    #[doc(hidden)]
    pub fn load_original(&self, folder: &Path) -> Result<Original> {
        let Some(spelling) = self.spelling(folder)? else { bail!("the tensor does not come from a regular file") };
        let exact = Self { dtype: Some(exact_dtype(spelling)), ..self.clone() };
        Ok(Original { array: exact.load(folder)?, spelling })
    }

    fn spelling(&self, folder: &Path) -> Result<Option<Spelling>> {
        let path = self.file.as_ref().map(|file| folder.join(file)).filter(|path| path.is_file());
        path.map(|path| format::spelling(&path, self.key.as_deref()).context(|| path.display())).transpose()
    }
}

fn exact_dtype(spelling: Spelling) -> DType {
    match spelling {
        Spelling::Numbers(encoding) => Encoding::exact_dtype(encoding),
        Spelling::Ones => DType::Float,
    }
}

impl Original {
    /// The tensor.
    pub fn array(&self) -> &Array {
        &self.array
    }

    /// Like [`write_keeping_others`](crate::write_keeping_others), in the type that it was read from.
    pub fn write_back(&self, name: &str, path: &Path, file: &mut File) -> Result<()> {
        output::write_among_others(&self.array, self.spelling, name, path, file)
    }
}
