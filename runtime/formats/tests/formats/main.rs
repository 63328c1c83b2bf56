//! The crate as its callers see it, on files written here.

mod binary;
mod bundles;
mod exactness;
mod inline;
mod inspect;
mod mtx;
mod random;
mod round_trip;
mod smtx;
mod source;
mod staging;

use serde_json::{Value, json};
use std::{fs, path::Path};
use tilerun_formats::{TensorSource, to_dense};
use tilerun_model::{Array, Result};

fn source(keys: Value) -> TensorSource {
    serde_json::from_value(keys).unwrap()
}

/// Saves `content` as `name` and loads it with these further keys.
fn load(name: &str, content: impl AsRef<[u8]>, mut keys: Value) -> Result<Array> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(name), content).unwrap();
    keys["file"] = json!(name);
    source(keys).load(folder.path())
}

/// The bytes of `array` written as `name`.
fn saved(array: &Array, name: &str) -> Result<Vec<u8>> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    tilerun_formats::write(array, "x", Path::new(name), file.as_file_mut())?;
    Ok(fs::read(file.path()).unwrap())
}

/// Every element of a `float` tensor, zeros included.
fn floats(array: &Array) -> Vec<f32> {
    to_dense(array).unwrap().values().as_slice().unwrap().to_vec()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, mentions: &[&str]) {
    let message = result.unwrap_err().to_string();
    for mention in mentions {
        assert!(message.contains(mention), "`{mention}` is not in: {message}");
    }
}
