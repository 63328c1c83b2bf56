//! The temporary files and new folders of every [`Staging`](super::Staging), listed for the whole process so that it
//! can remove them when a signal ends it and no destructor runs.

use once_cell::race::OnceBox;
use std::{
    collections::BTreeSet,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};
use tempfile::{Builder, NamedTempFile};

/// The child of a `fork` starts a list of its own, since its parent's may be locked and is not its to tidy.
struct Process {
    id: u32,
    traces: Mutex<Traces>,
    child: OnceBox<Self>,
}

pub(super) struct Traces(BTreeSet<PathBuf>);

impl Traces {
    /// While this is held, [`abandon_outputs`] waits.
    pub fn lock() -> MutexGuard<'static, Self> {
        static FIRST: OnceBox<Process> = OnceBox::new();
        let id = std::process::id();
        let new = || Box::new(Process { id, traces: Mutex::new(Self(BTreeSet::new())), child: OnceBox::new() });
        let mut process = FIRST.get_or_init(new);
        while process.id != id {
            process = process.child.get_or_init(new);
        }
        process.traces.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes an empty file with a temporary name and the permissions of any new file.
    pub fn create_file(&mut self, folder: &Path) -> io::Result<(File, PathBuf)> {
        let create = |path: &Path| File::options().read(true).write(true).create_new(true).open(path);
        self.record(temporary_name().make_in(folder, create)?)
    }

    /// Gives an existing file a second, temporary name.
    pub fn link_to(&mut self, file: &Path) -> io::Result<PathBuf> {
        let link = temporary_name().make_in(super::folder_of(file), |link| fs::hard_link(file, link))?;
        self.record(link).map(|((), path)| path)
    }

    pub fn create_folder(&mut self, folder: &Path) -> io::Result<()> {
        fs::create_dir(folder)?;
        self.0.insert(folder.into());
        Ok(())
    }

    /// Removes a temporary file, or a folder if it is empty.
    pub fn remove(&mut self, path: &Path) {
        if self.0.remove(path) {
            _ = if path.is_dir() { fs::remove_dir(path) } else { fs::remove_file(path) };
        }
    }

    /// Lets a file or a folder stay.
    pub fn keep(&mut self, path: &Path) {
        self.0.remove(path);
    }

    fn record<F>(&mut self, file: NamedTempFile<F>) -> io::Result<(F, PathBuf)> {
        let (file, path) = file.keep()?;
        self.0.insert(path.clone());
        Ok((file, path))
    }
}

fn temporary_name() -> Builder<'static, 'static> {
    let mut builder = Builder::new();
    builder.prefix(".tilerun-").suffix(".tmp");
    builder
}

/// Removes what every uncommitted [`Staging`](super::Staging) has made, and then calls `exit`, which should end the
/// process. A commit that has begun its renames is completed first, and no other begins.
#[doc(hidden)]
pub fn abandon_outputs(exit: impl FnOnce()) {
    let mut traces = Traces::lock();
    // What is in a folder sorts after the folder.
    while let Some(last) = traces.0.last().cloned() {
        traces.remove(&last);
    }
    exit();
}
