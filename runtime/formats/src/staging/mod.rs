//! Output files that appear together or not at all.

mod replace;
mod stream;
mod traces;

pub use replace::is_same_file;
pub use traces::abandon_outputs;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io,
    path::{self, Path, PathBuf},
};
use tilerun_model::{Context, Error, Result, bail, ensure};
use traces::Traces;

/// A set of outputs, written under temporary names and renamed by [`commit`](Self::commit).
///
/// Dropping it instead removes what it wrote and the folders it made, and leaves earlier files as they were.
#[derive(Debug, Default)]
pub struct Staging {
    /// The name that the user gave to each announced output, by its real path.
    announced: BTreeMap<PathBuf, PathBuf>,
    files: Vec<Staged<PathBuf>>,
    streams: Vec<Staged<File>>,
    made_folders: Vec<PathBuf>,
}

#[derive(Debug)]
struct Staged<T> {
    /// The path as the user gave it.
    name: PathBuf,
    /// The real path that it leads to.
    destination: PathBuf,
    /// The temporary file.
    content: T,
}

impl Staging {
    /// An empty set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Refuses a `path` that [`add`](Self::add) would refuse, or that leads to the same file as one announced before,
    /// so that this is known before any long work. Missing folders are made.
    pub fn announce(&mut self, path: &Path) -> Result<()> {
        self.rehearse(path).context(|| path.display())
    }

    fn rehearse(&mut self, path: &Path) -> Result<()> {
        let destination = self.resolve(path)?;
        check_unclaimed(&destination, self.announced.iter())?;
        if !stream::is_stream(&destination) {
            let (file, temporary) = Traces::lock().create_file(folder_of(&destination)).map_err(Error::new)?;
            Traces::lock().remove(&temporary);
            replace::inherit(&file, &destination)?;
        }
        self.announced.insert(destination, path.into());
        Ok(())
    }

    /// Whether an announced output goes to standard output, where nothing else should then be printed.
    pub fn uses_standard_output(&self) -> bool {
        self.announced.keys().any(|destination| stream::is_standard_output(destination))
    }

    /// Has `write` fill a temporary file that is to become `path`. Missing folders are made, and links are followed.
    ///
    /// An earlier file passes on its owner and its permissions, and is refused if it is read-only. An error names
    /// `path` once, whether or not `write`'s does.
    pub fn add(&mut self, path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
        let name = path.display().to_string();
        self.stage(path, write)
            .map_err(|error| if error.to_string().starts_with(&name) { error } else { error.at(name) })
    }

    fn stage(&mut self, path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
        let name = path.to_owned();
        let destination = self.resolve(path)?;
        if stream::is_stream(&destination) {
            let mut content = tempfile::tempfile().map_err(Error::new)?;
            write(&mut content)?;
            self.streams.push(Staged { name, destination, content });
            return Ok(());
        }
        check_unclaimed(&destination, self.files.iter().map(|file| (&file.destination, &file.name)))?;
        let (mut file, content) = Traces::lock().create_file(folder_of(&destination)).map_err(Error::new)?;
        let written = replace::inherit(&file, &destination).and_then(|()| {
            write(&mut file)?;
            // A full disk may show only now, and a crash must not leave the new name on an empty file.
            file.sync_all().map_err(Error::new)
        });
        match written {
            Ok(()) => self.files.push(Staged { name, destination, content }),
            Err(_) => Traces::lock().remove(&content),
        }
        written
    }

    /// Makes the folders of `path` and follows its links, dangling ones too, to the file that is meant.
    fn resolve(&mut self, path: &Path) -> Result<PathBuf> {
        const MOST_LINKS: usize = 40;

        check_not_folder(path)?;
        let mut path = path::absolute(path).map_err(Error::new)?;
        for _ in 0..MOST_LINKS {
            let folder = folder_of(&path);
            let name = path.file_name().unwrap_or_default();
            self.make_folder(folder).context(|| format!("cannot make the folder {}", folder.display()))?;
            let folder = fs::canonicalize(folder).map_err(Error::new)?;
            let real = folder.join(name);
            match fs::read_link(&real) {
                Ok(target) if stream::descriptor(&real).is_none() => path = folder.join(target),
                _ => return Ok(real),
            }
        }
        Err(Error::new("its symbolic links form a loop"))
    }

    fn make_folder(&mut self, folder: &Path) -> io::Result<()> {
        let missing: Vec<_> = folder.ancestors().take_while(|folder| !folder.is_dir()).collect();
        for folder in missing.into_iter().rev() {
            // The real path sorts just before the temporary files within it, as `abandon_outputs` needs.
            let real = fs::canonicalize(folder_of(folder))?.join(folder.file_name().unwrap_or_default());
            match Traces::lock().create_folder(&real) {
                Ok(()) => self.made_folders.push(real),
                Err(_) if folder.is_dir() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Gives every output its name. If one cannot have it, those already renamed are put back.
    pub fn commit(mut self) -> Result<()> {
        for file in &self.files {
            check_not_folder(&file.destination).context(|| file.name.display())?;
        }
        for stream in &mut self.streams {
            stream::send(&mut stream.content, &stream.destination).context(|| stream.name.display())?;
        }
        let mut traces = Traces::lock();
        let mut renames = Vec::new();
        let outcome = self.rename_all(&mut traces, &mut renames).and_then(|()| self.sync_folders());
        if outcome.is_ok() {
            self.made_folders.iter().for_each(|folder| traces.keep(folder));
        } else {
            renames.iter().for_each(Rename::undo);
        }
        renames.iter().flat_map(|rename| &rename.backup).for_each(|backup| traces.remove(backup));
        outcome
    }

    fn rename_all(&self, traces: &mut Traces, done: &mut Vec<Rename>) -> Result<()> {
        for Staged { name, destination, content } in &self.files {
            let existed = destination.exists();
            let backup = traces.link_to(destination).ok();
            if let Err(error) = fs::rename(content, destination) {
                backup.inspect(|backup| traces.remove(backup));
                return Err(error).context(|| name.display());
            }
            traces.keep(content);
            done.push(Rename { destination: destination.clone(), existed, backup });
        }
        Ok(())
    }

    fn sync_folders(&self) -> Result<()> {
        let new_names = self.files.iter().map(|file| &file.destination).chain(&self.made_folders);
        let folders: BTreeSet<_> = new_names.map(|path| folder_of(path)).collect();
        folders.into_iter().try_for_each(|folder| replace::sync_folder(folder).context(|| folder.display()))
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let mut traces = Traces::lock();
        self.files.iter().for_each(|file| traces.remove(&file.content));
        self.made_folders.iter().rev().for_each(|folder| traces.remove(folder));
    }
}

/// An output that has been given its name.
struct Rename {
    destination: PathBuf,
    existed: bool,
    /// Another name for the earlier file.
    backup: Option<PathBuf>,
}

impl Rename {
    fn undo(&self) {
        match &self.backup {
            Some(backup) => _ = fs::rename(backup, &self.destination),
            None if !self.existed => _ = fs::remove_file(&self.destination),
            // Without hard links there is no backup, and the new file is better than none.
            None => {}
        }
    }
}

/// Refuses a real path that another output has. Each of `others` is a real path and the name that the user gave it.
fn check_unclaimed<'a>(destination: &Path, mut others: impl Iterator<Item = (&'a PathBuf, &'a PathBuf)>) -> Result<()> {
    if destination == Path::new("/dev/null") {
        return Ok(());
    }
    match others.find(|(other, _)| *other == destination) {
        Some((_, name)) => bail!("another output, {}, goes to the same file", name.display()),
        None => Ok(()),
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn check_not_folder(path: &Path) -> Result<()> {
    // `file_name` overlooks a `/` or `/.` at the end.
    let ends_in_name =
        path.file_name().is_some_and(|name| path.as_os_str().as_encoded_bytes().ends_with(name.as_encoded_bytes()));
    ensure!(ends_in_name && !path.is_dir(), "this is a folder; an output needs a file name");
    Ok(())
}
