//! Whatever a file holds, reading gives a printable error, or a tensor that survives being written and read again.
//!
//! `FORMAT` names the extension. For `npz` an input is `NAME.npy=BYTES` members joined by `|||`, which are zipped
//! here so that checksums do not stop every mutation at the door.
#![no_main]

use std::{
    alloc::{GlobalAlloc, Layout, System},
    env, fs,
    io::{Cursor, Write},
    path::Path,
    sync::LazyLock,
};
use tilerun_formats::{TensorSource, inspect, write};
use tilerun_model::{Array, DType, Result};

/// A machine with little memory, on which an unchecked allocation aborts.
struct Frugal;

// SAFETY: every request goes to the system's allocator unchanged, or fails.
unsafe impl GlobalAlloc for Frugal {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        if layout.size() > 1 << 20 { std::ptr::null_mut() } else { unsafe { System.alloc(layout) } }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the pointer came from `System` with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Frugal = Frugal;
static FORMAT: LazyLock<String> = LazyLock::new(|| env::var("FORMAT").expect("set FORMAT to an extension"));

fn zipped(mut members: &[u8]) -> Option<Vec<u8>> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let options = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    while !members.is_empty() {
        let end = members.windows(3).position(|window| window == b"|||").unwrap_or(members.len());
        let mut parts = members[..end].splitn(2, |&byte| byte == b'=');
        archive.start_file(String::from_utf8_lossy(parts.next()?), options).ok()?;
        archive.write_all(parts.next()?).ok()?;
        members = members.get(end + 3..).unwrap_or_default();
    }
    Some(archive.finish().ok()?.into_inner())
}

fn load(path: &Path, dtype: Option<DType>) -> Result<Array> {
    let mut source = TensorSource::default();
    source.file = Some(path.into());
    source.dtype = dtype;
    source.load(Path::new(""))
}

/// Equal, taking every NaN as equal to every other.
fn same(a: &Array, b: &Array) -> bool {
    a.outline() == b.outline() && format!("{:?}", a.values()) == format!("{:?}", b.values())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some(content) = (if *FORMAT == "npz" { zipped(input) } else { Some(input.to_vec()) }) else { return };
    let mut file = tempfile::NamedTempFile::with_suffix(format!(".{}", *FORMAT)).unwrap();
    let path = file.path().to_owned();
    file.write_all(&content).unwrap();
    let shown = inspect(&path).unwrap_or_else(|error| error.to_string());
    assert!(!shown.contains(|c: char| c.is_control() && c != '\n'), "{shown:?}");

    let dtype = DType::ALL.get(input.len() % (DType::ALL.len() + 2)).copied();
    let Ok(array) = load(&path, dtype) else { return };
    if write(&array, "x", &path, &mut fs::File::create(&path).unwrap()).is_ok() {
        match load(&path, Some(array.outline().dtype())) {
            Ok(again) => assert!(same(&array, &again), "{array:?} came back as {again:?}"),
            Err(error) => assert!(error.to_string().contains("of memory"), "{error}"),
        }
    }
});
