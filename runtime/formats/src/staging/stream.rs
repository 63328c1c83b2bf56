//! Outputs to devices, pipes and the process's open files. They are copied there, since renaming would replace them.

use super::folder_of;
use std::{
    fs::{self, File},
    io::{self, ErrorKind, Seek, Write},
    path::Path,
};

const STANDARD_OUTPUT: &str = "1";
const STANDARD_ERROR: &str = "2";

/// Whether this real path is a stream.
pub(super) fn is_stream(path: &Path) -> bool {
    descriptor(path).is_some() || fs::metadata(path).is_ok_and(|found| !found.is_file())
}

pub(super) fn is_standard_output(path: &Path) -> bool {
    descriptor(path) == Some(STANDARD_OUTPUT)
}

/// The number of the open file that this real path stands for, as the one that `/dev/stdout` leads to does.
pub(super) fn descriptor(path: &Path) -> Option<&str> {
    let is_descriptor = fs::canonicalize("/dev/fd").is_ok_and(|descriptors| descriptors == folder_of(path));
    path.file_name()?.to_str().filter(|_| is_descriptor)
}

/// Copies all of `content`. A reader that has stopped listening, like `head`, is no failure.
pub(super) fn send(content: &mut File, destination: &Path) -> io::Result<()> {
    // Opening a redirected standard stream again would write over what the program prints there.
    let mut stream: Box<dyn Write> = match descriptor(destination) {
        Some(STANDARD_OUTPUT) => Box::new(io::stdout()),
        Some(STANDARD_ERROR) => Box::new(io::stderr()),
        _ => Box::new(File::options().append(true).open(destination)?),
    };
    content.rewind()?;
    match io::copy(content, &mut stream).and_then(|_| stream.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        sent => sent,
    }
}
