use crate::assert_refused;
use std::{fs, io::Write, path::Path};
use tilerun_formats::Staging;
use tilerun_model::{Error, Result};

fn add(staging: &mut Staging, path: impl AsRef<Path>) -> Result<()> {
    staging.add(path.as_ref(), |file| file.write_all(b"new").map_err(Error::new))
}

fn names(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// A folder that holds the file `a` of an earlier run, and a staging that will replace it.
fn replacing_a() -> (tempfile::TempDir, Staging) {
    let folder = tempfile::tempdir().unwrap();
    let mut staging = Staging::new();
    fs::write(folder.path().join("a"), "old").unwrap();
    add(&mut staging, folder.path().join("a")).unwrap();
    (folder, staging)
}

#[track_caller]
fn assert_holds(folder: &Path, expected: &[&str], a: &str) {
    assert_eq!(names(folder), expected);
    assert_eq!(fs::read_to_string(folder.join("a")).unwrap(), a);
}

#[test]
fn outputs_appear_on_commit_in_folders_made_for_them() {
    let (folder, mut staging) = replacing_a();
    add(&mut staging, folder.path().join("x/y/b")).unwrap();
    assert!(!folder.path().join("x/y/b").exists());
    staging.commit().unwrap();
    assert_holds(folder.path(), &["a", "x"], "new");
    assert_eq!(names(&folder.path().join("x/y")), ["b"]);
}

#[test]
fn a_failed_write_leaves_no_trace() {
    let (folder, mut staging) = replacing_a();
    assert_refused(staging.add(&folder.path().join("x/y/b"), |_| Err(Error::new("disk full"))), &["b: disk full"]);
    drop(staging);
    assert_holds(folder.path(), &["a"], "old");
}

#[test]
fn impossible_destinations_are_refused_before_anything_is_renamed() {
    let (folder, mut staging) = replacing_a();
    assert_refused(add(&mut staging, folder.path().join("x/../a")), &["same file"]);
    assert_refused(add(&mut staging, folder.path()), &["is a folder"]);
    assert_refused(add(&mut staging, folder.path().join("b/")), &["is a folder"]);
    assert_refused(add(&mut staging, folder.path().join("a/b")), &["cannot make the folder"]);
    add(&mut staging, folder.path().join("z")).unwrap();
    add(&mut staging, folder.path().join("z/inner")).unwrap();
    assert_refused(staging.commit(), &["z: this is a folder"]);
    assert_holds(folder.path(), &["a"], "old");
}

#[test]
fn a_failed_rename_puts_the_earlier_files_back() {
    let (folder, mut staging) = replacing_a();
    add(&mut staging, folder.path().join("b")).unwrap();
    add(&mut staging, folder.path().join("z/c")).unwrap();
    fs::remove_dir_all(folder.path().join("z")).unwrap();
    assert_refused(staging.commit(), &["z/c"]);
    assert_holds(folder.path(), &["a"], "old");
}

#[test]
fn a_read_only_file_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let mut staging = Staging::new();
    let path = folder.path().join("a");
    fs::write(&path, "old").unwrap();
    let mut permissions = fs::metadata(&path).unwrap().permissions();
    permissions.set_readonly(true);
    fs::set_permissions(&path, permissions).unwrap();
    assert_refused(staging.announce(&path), &["a: the file is read-only"]);
    assert_refused(add(&mut staging, &path), &["a: the file is read-only"]);
    assert_holds(folder.path(), &["a"], "old");
}

#[test]
fn announcing_finds_a_clash_and_leaves_no_trace() {
    let folder = tempfile::tempdir().unwrap();
    let mut staging = Staging::new();
    staging.announce(&folder.path().join("x/y/b")).unwrap();
    assert_refused(staging.announce(&folder.path().join("x/z/../y/b")), &["same file"]);
    drop(staging);
    assert_eq!(names(folder.path()), [""; 0]);
}

#[cfg(unix)]
mod unix {
    use super::*;
    use std::{
        io::Read,
        os::{
            fd::AsRawFd,
            unix::fs::{MetadataExt, PermissionsExt, chown, symlink},
        },
    };

    #[test]
    fn new_files_get_ordinary_permissions_and_replaced_ones_keep_theirs() {
        let folder = tempfile::tempdir().unwrap();
        let mut staging = Staging::new();
        let mode = |name| fs::metadata(folder.path().join(name)).unwrap().permissions().mode() & 0o777;
        fs::write(folder.path().join("ordinary"), "").unwrap();
        fs::File::create(folder.path().join("own")).unwrap().set_permissions(PermissionsExt::from_mode(0o604)).unwrap();
        add(&mut staging, folder.path().join("own")).unwrap();
        add(&mut staging, folder.path().join("new")).unwrap();
        staging.commit().unwrap();
        assert_eq!([mode("new"), mode("own")], [mode("ordinary"), 0o604]);
    }

    #[test]
    fn a_replaced_file_keeps_its_owner() {
        let folder = tempfile::tempdir().unwrap();
        let mut staging = Staging::new();
        let path = folder.path().join("a");
        let owner = || fs::metadata(&path).map(|found| (found.uid(), found.gid())).unwrap();
        fs::write(&path, "old").unwrap();
        // Only root can give a file away. For anyone else it stays their own.
        _ = chown(&path, Some(1234), Some(5678));
        let before = owner();
        add(&mut staging, &path).unwrap();
        staging.commit().unwrap();
        assert_eq!(owner(), before);
        assert_holds(folder.path(), &["a"], "new");
    }

    #[test]
    fn links_are_written_through() {
        let (folder, mut staging) = replacing_a();
        for (link, target) in [("to-a", "a"), ("to-b", "b"), ("loop", "loop")] {
            symlink(target, folder.path().join(link)).unwrap();
        }
        assert_refused(add(&mut staging, folder.path().join("to-a")), &["same file"]);
        assert_refused(add(&mut staging, folder.path().join("loop")), &["form a loop"]);
        add(&mut staging, folder.path().join("to-b")).unwrap();
        staging.commit().unwrap();
        assert!(folder.path().join("to-b").is_symlink());
        assert_eq!(fs::read(folder.path().join("b")).unwrap(), b"new");
    }

    #[test]
    fn pipes_and_redirected_streams_are_written_to_and_not_replaced() {
        let (mut reader, writer) = std::io::pipe().unwrap();
        let mut log = tempfile::NamedTempFile::new().unwrap();
        log.write_all(b"old ").unwrap();
        let mut staging = Staging::new();
        for descriptor in [writer.as_raw_fd(), log.as_raw_fd()] {
            add(&mut staging, format!("/dev/fd/{descriptor}")).unwrap();
        }
        staging.commit().unwrap();
        drop(writer);
        let mut piped = String::new();
        reader.read_to_string(&mut piped).unwrap();
        assert_eq!([piped, fs::read_to_string(log.path()).unwrap()], ["new", "old new"]);
    }
}
