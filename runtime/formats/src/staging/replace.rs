//! What it takes for a new file to replace an earlier one with nothing lost.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    path::Path,
};
use tilerun_model::{Context, Error, Result, ensure};

/// Whether two paths lead to one ordinary file, by any spelling, symbolic link or hard link.
#[doc(hidden)]
pub fn is_same_file(a: &Path, b: &Path) -> bool {
    // The test opens both, which a pipe would notice.
    a.is_file() && b.is_file() && same_file::is_same_file(a, b).unwrap_or(false)
}

/// Gives `new` the owner and the permissions of the file at `path`, if there is one. A rename asks only for the right
/// to write to the folder, so this also refuses a file that may not be written to.
pub(super) fn inherit(new: &File, path: &Path) -> Result<()> {
    let Ok(earlier) = fs::metadata(path) else { return Ok(()) };
    ensure!(!earlier.permissions().readonly(), "the file is read-only; make it writable, or choose another name");
    File::options().write(true).open(path).map_err(Error::new)?;
    #[cfg(unix)]
    inherit_owner(new, &earlier)
        .context(|| "replacing the file would change its owner or group, so remove it or choose another name")?;
    // Some file systems have no permissions to set.
    _ = new.set_permissions(earlier.permissions());
    Ok(())
}

#[cfg(unix)]
fn inherit_owner(new: &File, earlier: &fs::Metadata) -> io::Result<()> {
    use std::os::unix::fs::{MetadataExt, fchown};

    let current = new.metadata()?;
    if (current.uid(), current.gid()) == (earlier.uid(), earlier.gid()) {
        return Ok(());
    }
    fchown(new, Some(earlier.uid()), Some(earlier.gid()))
}

/// Makes the renames in a folder outlast a crash.
pub(super) fn sync_folder(folder: &Path) -> io::Result<()> {
    use ErrorKind::{InvalidInput, PermissionDenied, Unsupported};

    match File::open(folder).and_then(|folder| folder.sync_all()) {
        // Some file systems cannot sync a folder, and one that may be written to but not read cannot be opened.
        Err(error) if matches!(error.kind(), InvalidInput | Unsupported | PermissionDenied) => Ok(()),
        synced => synced,
    }
}
