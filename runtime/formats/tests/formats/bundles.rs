//! Files of several arrays: sharded checkpoints, and writing one array among others.

use crate::{
    assert_refused,
    binary::{integers, npz, safetensors, scipy},
    floats, load, saved, source,
};
use serde_json::json;
use std::{
    fs,
    io::{Cursor, Read},
};
use tilerun_formats::{check_writable, inspect, to_sparse, write_keeping_others};
use tilerun_model::{Array, Result, Values};

fn pair() -> Array {
    Array::dense(&[1, 2], vec![7f32, 8.0]).unwrap()
}

/// What the file `name` becomes when it holds `earlier` and gets `array` as `key`.
fn updated(name: &str, earlier: impl AsRef<[u8]>, key: &str, array: &Array) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    let new = folder.path().join("new");
    fs::write(&path, earlier).unwrap();
    write_keeping_others(array, key, &path, &mut fs::File::create(&new).unwrap())?;
    Ok(fs::read(new).unwrap())
}

/// An archive's members as a reader finds them that cannot seek, sorted.
fn streamed_names(mut archive: &[u8]) -> Vec<String> {
    let mut names = Vec::new();
    while let Some(mut member) = zip::read::read_zipfile_from_stream(&mut archive).unwrap() {
        assert_eq!(member.read_to_end(&mut Vec::new()).unwrap() as u64, member.size());
        names.push(member.name().unwrap().to_string());
    }
    names.sort();
    names
}

#[test]
fn an_archive_has_no_data_descriptors() {
    const FLAGS: usize = 6;
    const HAS_DESCRIPTOR: u8 = 1 << 3;

    let content = saved(&to_sparse(&pair(), 1).unwrap(), "a.npz").unwrap();
    let mut archive = zip::ZipArchive::new(Cursor::new(&content)).unwrap();
    for index in 0..archive.len() {
        assert_eq!(content[archive.by_index(index).unwrap().header_start() as usize + FLAGS] & HAS_DESCRIPTOR, 0);
    }
    assert_eq!(streamed_names(&content), ["data.npy", "format.npy", "indices.npy", "indptr.npy", "shape.npy"]);
}

#[test]
fn an_archive_keeps_its_other_arrays() {
    let earlier = npz(&[("a", integers(&[1])), ("b", integers(&[2, 3]))]);
    let content = updated("m.npz", &earlier, "a", &pair()).unwrap();
    assert_eq!(streamed_names(&content), ["a.npy", "b.npy"]);
    assert_eq!(load("m.npz", &content, json!({"key": "a"})).unwrap(), pair());
    assert_eq!(*load("m.npz", &content, json!({"key": "b"})).unwrap().values(), Values::Int(vec![2, 3]));
    assert_refused(updated("m.npz", &earlier, "a", &to_sparse(&pair(), 1).unwrap()), &["m.npz", "`b`", "of its own"]);
}

#[test]
fn a_scipy_matrix_is_replaced_whole_and_what_is_beside_it_stays() {
    let earlier = scipy("coo", "(1,)", &[1.0], &[("row", &[0]), ("col", &[0]), ("labels", &[5, 6])]);
    let sparse = updated("m.npz", &earlier, "w", &to_sparse(&pair(), 1).unwrap()).unwrap();
    assert_eq!(floats(&load("m.npz", &sparse, json!({})).unwrap()), [7.0, 8.0]);
    let names = ["data.npy", "format.npy", "indices.npy", "indptr.npy", "labels.npy", "shape.npy"];
    assert_eq!(streamed_names(&sparse), names);
    assert_eq!(streamed_names(&updated("m.npz", &earlier, "w", &pair()).unwrap()), ["labels.npy", "w.npy"]);
}

#[test]
fn a_checkpoint_keeps_its_other_tensors_and_its_metadata() {
    let header = json!({
        "__metadata__": {"format": "pt"},
        "scale": {"dtype": "F8_E4M3", "shape": [1], "data_offsets": [0, 1]},
        "w": {"dtype": "BF16", "shape": [1], "data_offsets": [1, 3]},
        "z": {"dtype": "BF16", "shape": [1], "data_offsets": [3, 5]},
    });
    let content = updated("m.safetensors", safetensors(header, &[1, 2, 3, 4, 5]), "w", &pair()).unwrap();
    let tensors = safetensors::SafeTensors::deserialize(&content).unwrap();
    let bytes = |name| tensors.tensor(name).unwrap().data();
    assert_eq!([bytes("scale"), bytes("z"), bytes("w")], [&[1][..], &[4, 5], pair().values().bytes()]);
    let (_, metadata) = safetensors::SafeTensors::read_metadata(&content).unwrap();
    assert_eq!(metadata.metadata().as_ref().unwrap()["format"], "pt");
    assert_eq!(metadata.info("w").unwrap().data_offsets.0 % size_of::<f32>(), 0);
}

#[test]
fn a_damaged_bundle_is_left_alone_and_any_other_file_is_replaced() {
    for name in ["m.npz", "m.safetensors"] {
        let whole = saved(&pair(), name).unwrap();
        assert_refused(updated(name, &whole[..whole.len() - 30], "y", &pair()), &[name, "left as it is"]);
        assert_eq!(updated(name, "some earlier text", "x", &pair()).unwrap(), whole);
    }
}

#[test]
fn a_sharded_checkpoint_is_read_through_its_index() {
    let folder = tempfile::tempdir().unwrap();
    let index = folder.path().join("model.safetensors.index.json");
    let shards =
        json!({"x": "2.safetensors", "y": "2.safetensors", "absent": "1.safetensors", "far": "../2.safetensors"});
    fs::write(&index, format!("\u{feff}{}", json!({"metadata": {"total_size": 8}, "weight_map": shards}))).unwrap();
    fs::write(folder.path().join("2.safetensors"), saved(&pair(), "2.safetensors").unwrap()).unwrap();

    let read = |key: Option<&str>| source(json!({"file": index, "key": key})).load("".as_ref());
    assert_eq!(read(Some("x")).unwrap(), pair());
    assert_refused(read(Some("y")), &["`y`", "2.safetensors", "no such tensor"]);
    assert_refused(read(Some("absent")), &["shard 1.safetensors"]);
    assert_refused(read(Some("far")), &["no `..`"]);
    assert_refused(read(None), &["4 arrays", "`key`"]);
    assert!(inspect(&index).unwrap().contains("1x2"));
    assert_refused(check_writable(pair().outline(), &index), &["write to a .safetensors file"]);
    assert_refused(load("config.json", "{}", json!({})), &["weight_map"]);
    assert_refused(load("m.json", r#"{"weight_map": {"w": "1.bin"}}"#, json!({})), &["1.bin", "safetensors.torch"]);
}

#[cfg(unix)]
#[test]
fn a_shard_may_be_a_link_only_into_the_folders_of_its_index() {
    use std::os::unix::fs::symlink;

    let root = tempfile::tempdir().unwrap();
    let at = |name: &str| root.path().join(name);
    ["snapshot", "blobs", "blobs-private"].iter().for_each(|folder| fs::create_dir(at(folder)).unwrap());
    for file in ["blobs/1f", "blobs-private/own.safetensors"] {
        fs::write(at(file), saved(&pair(), "a.safetensors").unwrap()).unwrap();
    }
    symlink("../blobs/1f", at("snapshot/cached.safetensors")).unwrap();
    symlink("../blobs-private/own.safetensors", at("snapshot/stolen.safetensors")).unwrap();
    symlink("../blobs-private", at("snapshot/door")).unwrap();
    symlink("../blobs/2e", at("snapshot/linked.json")).unwrap();
    let read = |index: &str, shard: &str| {
        fs::write(at("snapshot").join(index), json!({"weight_map": {"x": shard}}).to_string()).unwrap();
        source(json!({"file": index})).load(&at("snapshot"))
    };
    assert_eq!(read("linked.json", "cached.safetensors").unwrap(), pair());
    assert_refused(read("plain.json", "cached.safetensors"), &["symbolic link"]);
    assert_refused(read("linked.json", "stolen.safetensors"), &["symbolic link"]);
    assert_refused(read("linked.json", "door/own.safetensors"), &["symbolic link"]);
}
