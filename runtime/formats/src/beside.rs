//! Files that another file names, such as a checkpoint's shards and a model's external weights.

use std::path::{Component, Path, PathBuf};
use tilerun_model::{Error, Result, ensure};

/// The real path of the file that the file `owner` calls `location`.
///
/// Whoever wrote `owner` must not get to read the user's other files. So once all links are followed, the file has to be
/// within `owner`'s folder, or within the folder that `owner`'s own link leads to, as it is in Hugging Face's cache.
pub fn resolve_beside(owner: &Path, location: &str) -> Result<PathBuf> {
    let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    let rule = format!("it must be in the folder of {}", owner.display());
    ensure!(Path::new(location).components().all(descends), "{rule}, with no `..`");
    let folder = owner.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let folder = folder.canonicalize().map_err(Error::new)?;
    let real = folder.join(location).canonicalize().map_err(Error::new)?;
    let real_owner = owner.canonicalize().ok();
    let linked_folder = real_owner.as_deref().and_then(Path::parent);
    let is_inside = real.starts_with(&folder) || linked_folder.is_some_and(|linked| real.starts_with(linked));
    ensure!(is_inside, "{rule}, but a symbolic link leads outside it");
    Ok(real)
}
