//! Describes a file's tensors to a person.

use std::path::Path;
use tilerun_model::Result;

/// Lists the tensors in a file.
pub fn inspect(path: &Path) -> Result<String> {
    let source = crate::TensorSource { file: Some(path.into()), ..Default::default() };
    let (outline, _) = source.load_outline(Path::new(""))?;
    Ok(format!("{:?} {}\n", outline.shape(), outline.dtype()))
}
