//! Output files that appear together or not at all.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, ErrorKind, Seek},
    path::{self, Path, PathBuf},
};
use tempfile::{Builder, TempPath};
use tilerun_model::{Context, Error, Result, bail, ensure};

/// A set of outputs, written under temporary names and renamed by [`commit`](Self::commit).
///
/// Dropping it instead removes what it wrote and the folders it made, and leaves earlier files as they were.
#[derive(Debug, Default)]
pub struct Staging {
    /// By the real path that each will have.
    files: BTreeMap<PathBuf, Staged<TempPath>>,
    /// Outputs to devices and pipes, which are copied there because renaming would replace them.
    streams: Vec<(PathBuf, Staged<File>)>,
    made_folders: Vec<PathBuf>,
}

#[derive(Debug)]
struct Staged<T> {
    /// The path as the user gave it.
    name: PathBuf,
    content: T,
}

impl Staging {
    /// An empty set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Has `write` fill a temporary file that is to become `path`. Missing folders are made, and links are followed.
    ///
    /// An error names `path` once, whether or not `write`'s does.
    pub fn add(&mut self, path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
        let name = path.display().to_string();
        self.stage(path, write).or_else(|error| {
            if error.to_string().starts_with(&name) { Err(error) } else { Err(error).context(|| name) }
        })
    }

    fn stage(&mut self, path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
        check_not_folder(path)?;
        let (name, earlier) = (path.to_owned(), fs::metadata(path).ok());
        let destination = self.resolve(path)?;
        if is_descriptor(&destination) || earlier.as_ref().is_some_and(|earlier| !earlier.is_file()) {
            let mut content = tempfile::tempfile().map_err(Error::new)?;
            write(&mut content)?;
            self.streams.push((destination, Staged { name, content }));
            return Ok(());
        }
        if let Some(other) = self.files.get(&destination) {
            bail!("another output, {}, goes to the same file", other.name.display());
        }
        let create = |path: &Path| File::options().read(true).write(true).create_new(true).open(path);
        let mut file = temporary_name().make_in(folder_of(&destination), create).map_err(Error::new)?;
        if let Some(earlier) = earlier {
            // Some file systems have no permissions to set.
            _ = file.as_file().set_permissions(earlier.permissions());
        }
        write(file.as_file_mut())?;
        // A full disk may show only now, and a crash must not leave the new name on an empty file.
        file.as_file().sync_data().map_err(Error::new)?;
        self.files.insert(destination, Staged { name, content: file.into_temp_path() });
        Ok(())
    }

    /// Makes the folders of `path` and follows its links, dangling ones too, to the file that is meant.
    fn resolve(&mut self, path: &Path) -> Result<PathBuf> {
        const MOST_LINKS: usize = 40;

        let mut path = path::absolute(path).map_err(Error::new)?;
        for _ in 0..MOST_LINKS {
            let (folder, name) = (folder_of(&path), path.file_name().unwrap_or_default());
            self.make_folder(folder).context(|| format!("cannot make the folder {}", folder.display()))?;
            let folder = fs::canonicalize(folder).map_err(Error::new)?;
            let real = folder.join(name);
            match fs::read_link(&real) {
                Ok(target) if !is_descriptor(&real) => path = folder.join(target),
                _ => return Ok(real),
            }
        }
        Err(Error::new("its symbolic links form a loop"))
    }

    fn make_folder(&mut self, folder: &Path) -> io::Result<()> {
        let missing: Vec<_> = folder.ancestors().take_while(|folder| !folder.is_dir()).collect();
        for folder in missing.into_iter().rev() {
            match fs::create_dir(folder) {
                Ok(()) => self.made_folders.push(folder.into()),
                Err(_) if folder.is_dir() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Gives every output its name. If one cannot have it, those already renamed are put back.
    pub fn commit(mut self) -> Result<()> {
        for (destination, file) in &self.files {
            check_not_folder(destination).context(|| file.name.display())?;
        }
        for (destination, stream) in &mut self.streams {
            send(&mut stream.content, destination).context(|| stream.name.display())?;
        }
        let mut done = Vec::new();
        for (destination, file) in std::mem::take(&mut self.files) {
            let backup = temporary_name().make_in(folder_of(&destination), |name| fs::hard_link(&destination, name));
            let existed = destination.exists();
            if let Err(failure) = file.content.persist(&destination) {
                done.into_iter().for_each(undo);
                return Err(failure.error).context(|| file.name.display());
            }
            done.push((destination, existed, backup.ok().map(|backup| backup.into_temp_path())));
        }
        self.made_folders.clear();
        Ok(())
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        self.files.clear();
        for folder in self.made_folders.iter().rev() {
            _ = fs::remove_dir(folder);
        }
    }
}

fn undo((destination, existed, backup): (PathBuf, bool, Option<TempPath>)) {
    match backup {
        Some(backup) => _ = backup.persist(destination),
        None if !existed => _ = fs::remove_file(destination),
        // Without hard links there is no backup, and the new file is better than none.
        None => {}
    }
}

fn temporary_name() -> Builder<'static, 'static> {
    let mut builder = Builder::new();
    builder.prefix(".tilerun-").suffix(".tmp");
    builder
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn check_not_folder(path: &Path) -> Result<()> {
    let ends_in_name =
        path.file_name().is_some_and(|name| path.as_os_str().as_encoded_bytes().ends_with(name.as_encoded_bytes()));
    ensure!(ends_in_name && !path.is_dir(), "this is a folder; an output needs a file name");
    Ok(())
}

/// Whether this real path is one of the process's open files, as `/dev/stdout` leads to.
fn is_descriptor(path: &Path) -> bool {
    fs::canonicalize("/dev/fd").is_ok_and(|descriptors| descriptors == folder_of(path))
}

fn send(content: &mut File, destination: &Path) -> io::Result<()> {
    content.rewind()?;
    // Opening a redirected standard stream again would write over what the program prints there.
    let sent = match destination.file_name().and_then(|name| name.to_str()).filter(|_| is_descriptor(destination)) {
        Some("1") => io::copy(content, &mut io::stdout()).and_then(|_| io::Write::flush(&mut io::stdout())),
        Some("2") => io::copy(content, &mut io::stderr()).map(drop),
        _ => io::copy(content, &mut File::options().append(true).open(destination)?).map(drop),
    };
    sent.or_else(|error| if error.kind() == ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}
