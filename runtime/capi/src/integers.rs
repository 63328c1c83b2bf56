//! The types in which a caller gets int64 and bool outputs.
//!
//! C reads an array through a bare pointer, so a caller who expects ints would misread any other type unseen.

use crate::status::{Result, refused};
use tilerun::{Array, DType, Values};

#[derive(Clone, Copy, Default)]
pub(crate) enum Integers {
    #[default]
    AsInt,
    Kept,
}

impl Integers {
    pub fn dtype(self, own: DType) -> DType {
        match (self, own) {
            (Self::AsInt, DType::Int64 | DType::Bool) => DType::Int,
            _ => own,
        }
    }

    pub fn array(self, name: &str, own: &Array) -> Result<Array> {
        let outline = own.outline();
        if self.dtype(outline.dtype()) == outline.dtype() {
            return Ok(own.clone());
        }
        let mut ints = vec![0; outline.value_count()];
        narrow(name, own.values(), &mut ints)?;
        Ok(match outline.pattern() {
            Some(pattern) => Array::sparse(pattern.clone(), ints)?,
            None => Array::dense(outline.shape(), ints)?,
        })
    }
}

/// Copies int64 or bool values to as many ints.
pub(crate) fn narrow(name: &str, values: &Values, ints: &mut [i32]) -> Result<()> {
    if let Values::Bool(flags) = values {
        ints.iter_mut().zip(flags).for_each(|(int, flag)| *int = flag.get().into());
        return Ok(());
    }
    for (int, &wide) in ints.iter_mut().zip(values.as_slice::<i64>()?) {
        let refusal =
            |_| refused(format_args!("`{name}` has {wide}, which does not fit int; see tilerun_config_keep_types"));
        *int = wide.try_into().map_err(refusal)?;
    }
    Ok(())
}
