//! Files that another program may rewrite while they are read.

use std::{
    fs::{self, File, Metadata},
    io,
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};
use tilerun_model::{Error, ErrorKind, Result, ensure};

/// Two writes within one tick of the system's clock may leave a file the same times.
const LONGEST_TICK: Duration = Duration::from_millis(10);

/// One version of the file at a path.
#[doc(hidden)]
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FileVersion {
    path: PathBuf,
    /// The device and the inode.
    identity: [u64; 2],
    length: u64,
    modified: Option<SystemTime>,
    /// No program can put this time back. But it also moves when the file gains or loses a name.
    changed: Duration,
    names: u64,
}

impl FileVersion {
    fn new(path: &Path, status: &Metadata) -> Self {
        Self {
            path: path.into(),
            identity: [status.dev(), status.ino()],
            length: status.len(),
            modified: status.modified().ok(),
            changed: Duration::new(status.ctime().max(0) as u64, status.ctime_nsec() as u32),
            names: status.nlink(),
        }
    }

    /// Where it was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Fails unless the path still leads to this version.
    pub fn check_current(&self) -> Result<()> {
        let status = fs::metadata(&self.path).map_err(|_| changed())?;
        if Self::new(&self.path, &status) == *self { Ok(()) } else { Err(changed()) }
    }

    /// Opens the file again, if it is still this version.
    pub fn reopen(&self) -> Result<WatchedFile> {
        let file = WatchedFile::open_at_once(&self.path)?;
        if file.version == *self { Ok(file) } else { Err(changed()) }
    }
}

/// An open file that can tell whether all that was read from it is of one version.
#[doc(hidden)]
pub struct WatchedFile {
    file: File,
    version: FileVersion,
}

impl WatchedFile {
    /// Opens a regular file. Any write that is not complete when this returns will be noticed.
    pub fn open(path: &Path) -> Result<Self> {
        let opened = Self::open_at_once(path)?;
        let age = SystemTime::UNIX_EPOCH.elapsed().ok().and_then(|now| now.checked_sub(opened.version.changed));
        if let Some(rest) = age.and_then(|age| LONGEST_TICK.checked_sub(age)) {
            std::thread::sleep(rest);
        }
        // A write sets the file's times as it begins. Unlike a read, this seek waits for it to end.
        #[cfg(target_os = "linux")]
        let _ = rustix::fs::seek(&opened.file, rustix::fs::SeekFrom::Data(0));
        Ok(opened)
    }

    fn open_at_once(path: &Path) -> Result<Self> {
        // Opening a pipe would wait for a writer.
        ensure!(fs::metadata(path).map_err(failed)?.is_file(), "it is not a regular file");
        let file = File::open(path).map_err(failed)?;
        let path = std::path::absolute(path).map_err(failed)?;
        let version = FileVersion::new(&path, &file.metadata().map_err(failed)?);
        Ok(Self { file, version })
    }

    /// What was opened.
    pub fn version(&self) -> &FileVersion {
        &self.version
    }

    /// How many bytes it had when it was opened.
    pub fn length(&self) -> u64 {
        self.version.length
    }

    /// Fills `bytes` from a place within its [`length`](Self::length). Threads may do so at once.
    pub fn read_at(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let explain = |error: io::Error| match error.kind() {
            io::ErrorKind::UnexpectedEof => changed(),
            _ => failed(error),
        };
        self.file.read_exact_at(bytes, offset).map_err(explain)
    }

    /// Fails if it has been written to since it was opened. Another file may have taken its name.
    pub fn check_unchanged(&self) -> Result<()> {
        let then = &self.version;
        let now = FileVersion::new(&then.path, &self.file.metadata().map_err(failed)?);
        let looks_the_same = now.length == then.length && now.modified == then.modified;
        let has_only_other_names = now.names != then.names && looks_the_same;
        if now == *then || has_only_other_names { Ok(()) } else { Err(changed()) }
    }
}

fn failed(error: io::Error) -> Error {
    Error::new(error).with_kind(ErrorKind::Io)
}

fn changed() -> Error {
    Error::new("the file changed while it was being read").with_kind(ErrorKind::Io)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_is_noticed_though_it_keeps_the_size_and_the_time() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("data");
        fs::write(&path, "old").unwrap();
        let watched = WatchedFile::open(&path).unwrap();
        assert!(watched.check_unchanged().is_ok() && watched.version().reopen().is_ok());

        fs::write(&path, "new").unwrap();
        File::open(&path).unwrap().set_modified(watched.version.modified.unwrap()).unwrap();
        assert!(watched.check_unchanged().is_err());
        assert!(watched.version().check_current().is_err() && watched.version().reopen().is_err());

        fs::write(&path, "").unwrap();
        assert_eq!(watched.read_at(0, &mut [0; 3]), Err(changed()));
    }

    #[test]
    fn a_file_that_is_replaced_whole_can_still_be_read() {
        let folder = tempfile::tempdir().unwrap();
        let [path, other] = ["data", "other"].map(|name| folder.path().join(name));
        fs::write(&path, "old").unwrap();
        fs::write(&other, "new").unwrap();
        let watched = WatchedFile::open(&path).unwrap();
        fs::rename(other, path).unwrap();
        let mut content = [0; 3];
        watched.read_at(0, &mut content).unwrap();
        assert_eq!(&content, b"old");
        assert!(watched.check_unchanged().is_ok() && watched.version().check_current().is_err());
    }
}
