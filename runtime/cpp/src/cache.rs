//! The user's cache of what has been compiled.
//!
//! A file's name is a digest of all that it was made from, and it appears whole, by a rename. So two processes that make
//! the same file at once need no lock: either one's will do.

use crate::headers::HEADERS;
use std::{
    fs,
    hash::{Hash, Hasher},
    io::Write,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};
use tempfile::TempDir;
use tilerun_model::{Context, Error, Result};
use twox_hash::XxHash3_64;

/// What has not been used for this long is removed.
const LIFETIME: Duration = Duration::from_secs(30 * 24 * 60 * 60);

#[derive(Clone)]
pub struct Cache(PathBuf);

/// It covers this crate's own sources, so that no other build's files are taken for this one's.
pub fn digest(value: impl Hash) -> String {
    let mut hasher = XxHash3_64::with_seed(tilerun_sdk::__private::source_digest!());
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

impl Cache {
    pub fn open() -> Result<Self> {
        let root = dirs::cache_dir().ok_or_else(|| Error::new("there is no folder for caches; set XDG_CACHE_HOME"))?;
        let folder = root.join("tilerun/codelets");
        fs::create_dir_all(&folder).context(|| format!("{}, which XDG_CACHE_HOME can move", folder.display()))?;
        Ok(Self(folder))
    }

    /// The path of a file, if it is there. That counts as a use.
    pub fn find(&self, name: &str) -> Option<PathBuf> {
        let path = self.0.join(name);
        // A cache that cannot be written can still be read.
        _ = fs::File::open(&path).ok()?.set_modified(SystemTime::now());
        Some(path)
    }

    pub fn read(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.find(name)?).ok()
    }

    pub fn write(&self, name: &str, content: &[u8]) -> Result<PathBuf> {
        let path = self.0.join(name);
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
            file.write_all(content)?;
            file.as_file().sync_all()?;
            file.persist(&path).map_err(|failure| failure.error)
        };
        write().context(|| path.display())?;
        Ok(path)
    }

    /// A folder for the files of one compilation.
    pub fn workshop(&self) -> Result<TempDir> {
        tempfile::tempdir_in(&self.0).context(|| self.0.display())
    }

    /// The folder of the headers.
    pub fn headers(&self) -> Result<PathBuf> {
        let name = format!("include-{}", digest(HEADERS));
        if let Some(found) = self.find(&name) {
            return Ok(found);
        }
        let workshop = self.workshop()?;
        write_headers(workshop.path())?;
        let path = self.0.join(&name);
        // It fails if another process was quicker.
        let renamed = fs::rename(workshop.path(), &path);
        self.find(&name).map_or_else(|| renamed.context(|| path.display()).map(|()| path), Ok)
    }

    pub fn remove_unused(&self) {
        for entry in self.0.read_dir().into_iter().flatten().flatten() {
            let age = entry.metadata().and_then(|found| found.modified()).ok().and_then(|used| used.elapsed().ok());
            if age > Some(LIFETIME) {
                _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
            }
        }
    }
}

fn write_headers(folder: &Path) -> Result<()> {
    for (name, text) in HEADERS {
        let path = folder.join(name);
        let written = fs::create_dir_all(path.parent().unwrap_or(folder)).and_then(|()| fs::write(&path, text));
        written.context(|| path.display())?;
    }
    Ok(())
}
