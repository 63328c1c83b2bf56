//! Files that are broken, or that need what is not supported.

use super::sketch::{Sketch, assert_near, engine, host, literal, tensor};
use crate::{
    Model, Options,
    file::{
        ModelFile,
        proto::{EntryProto, SparseTensorProto},
    },
    limits,
    planner::ModelPlanner,
};
use std::{fs, os::unix::fs::symlink, path::Path};
use tilerun::{ErrorKind, Result};

fn linear() -> Sketch {
    Sketch::new("y = MatMul(x, w)").random_input("x", &[2, 16]).random_weight("w", &[16, 16], 1.0).outputs("y")
}

fn open(path: &Path) -> Result<Model> {
    Model::open(&engine(), path, host(), &Options::default())
}

#[test]
fn a_broken_file_is_named_with_the_cause() {
    let graph = |formula| Sketch::new(formula).random_input("x", &[2]).outputs("y").bytes();
    let with_dims = |dims: &[i64]| {
        let mut sketch = linear();
        sketch.graph.initializer[0].dims = dims.to_vec();
        sketch.bytes()
    };
    let cases = [
        (Vec::new(), "empty"),
        (linear().bytes()[..500].to_vec(), "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\n".to_vec(), "git-LFS"),
        (with_dims(&[1 << 20, 1 << 20]), "weight `w`: its shape [1048576, 1048576] needs 4398046511104 bytes"),
        (with_dims(&[-16, -16]), "not -16"),
        (graph("y = Neg(b); a = Add(x, b); b = Relu(a)"), "cycle: node `b`"),
        (graph("y = Add(x, nowhere\u{1b})"), "node `y` reads `nowhere\\u{1b}`"),
        (graph("y = Neg(x); y = Abs(x)"), "two tensors are named `y`"),
        (graph("z = Neg(x)"), "the output `y`"),
    ];
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("bad.onnx");
    assert_eq!(open(&path).unwrap_err().kind(), ErrorKind::Io);
    assert!(open(folder.path()).unwrap_err().to_string().contains("not a regular file"));
    for (content, cause) in cases {
        fs::write(&path, content).unwrap();
        let message = open(&path).unwrap_err().to_string();
        assert!(message.contains("bad.onnx") && message.contains(cause), "{message}");
    }
}

#[test]
fn one_error_names_all_that_is_unsupported() {
    let formula = "a = Frobnicate(x); b = Cast<to=11>(a); c = Relu<leak=1>(b); d, places = MaxPool(c); e = Gelu(d)
        f = vendor.Fused(e, shorts); y = Conv<kernel_shape=[1,1,1]>(f, f); unread = Twiddle(x)";
    let mut sketch = Sketch::new(formula).opset(17).random_input("x", &[2]).outputs("y");
    sketch.graph.initializer.push(crate::file::proto::TensorProto { data_type: 5, ..tensor("shorts", &literal("1")) });
    let error = sketch.load(host(), &Options::default()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    let expected = expect_test::expect![[r#"
        the model: it needs what is not supported: `Gelu` before opset 20 (node `e`)
        `MaxPool` with more than one output (node `d`)
        `Relu` with attribute `leak` (node `c`)
        operator `Frobnicate` (node `a`)
        operator `vendor.Fused`, which no loaded plugin has (node `f`)
        type double (node `b`)
        type int16 (weight `shorts`)"#]];
    expected.assert_eq(&error.to_string().replace("; ", "\n"));
    assert!(linear().opset(99).error().contains("opset 99"));
}

/// Writes `model/model.onnx` and `model/w.data`, with the weight said to be at `location`.
fn with_external_weight(folder: &Path, location: &str, offset: &str) -> Result<Model> {
    let mut sketch = linear();
    let weight = &mut sketch.graph.initializer[0];
    fs::create_dir_all(folder.join("model")).unwrap();
    fs::write(folder.join("model/w.data"), [&[0; 3], &std::mem::take(&mut weight.raw_data)[..]].concat()).unwrap();
    let entries = [("location", location), ("offset", offset)];
    weight.external_data = entries.map(|(key, value)| EntryProto { key: key.into(), value: value.into() }).to_vec();
    weight.data_location = 1;
    fs::write(folder.join("model/model.onnx"), sketch.bytes()).unwrap();
    open(&folder.join("model/model.onnx"))
}

#[test]
fn external_data_is_read_through_the_links_of_a_hub_cache_and_is_not_needed_afterwards() {
    let folder = tempfile::tempdir().unwrap();
    let plain = with_external_weight(folder.path(), "./w.data", "3").unwrap();
    let beside = crate::external_files(&folder.path().join("model/model.onnx"));
    assert_eq!(beside, [folder.path().join("model/w.data")].into());
    let snapshot = folder.path().join("snapshot");
    fs::create_dir(&snapshot).unwrap();
    for name in ["model.onnx", "w.data"] {
        symlink(Path::new("../model").join(name), snapshot.join(name)).unwrap();
    }
    let linked = open(&snapshot.join("model.onnx")).unwrap();
    assert_eq!(linked.digest(), plain.digest());
    fs::write(folder.path().join("model/w.data"), []).unwrap();
    for model in [plain, linked] {
        assert_near(&model.run(&linear().given()).unwrap().outputs, &linear().as_written(), 0.0, "y");
        assert!(!model.files_are_untouched());
    }
}

#[test]
fn no_link_leads_external_data_out_of_the_models_folders() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("model")).unwrap();
    fs::write(folder.path().join("private"), [0; 2000]).unwrap();
    symlink("../private", folder.path().join("model/file")).unwrap();
    symlink("..", folder.path().join("model/folder")).unwrap();
    for location in ["file", "folder/private"] {
        let message = with_external_weight(folder.path(), location, "3").unwrap_err().to_string();
        assert!(message.contains("leads outside"), "{message}");
    }
}

#[test]
fn a_load_is_refused_if_a_file_changes_before_it_ends() {
    for name in ["model/model.onnx", "model/w.data"] {
        let folder = tempfile::tempdir().unwrap();
        with_external_weight(folder.path(), "w.data", "3").unwrap();
        let file = ModelFile::open(&folder.path().join("model/model.onnx")).unwrap();
        let load = || ModelPlanner::new(&file, &engine(), host(), &Options::default()).map(drop);
        load().unwrap();
        let path = folder.path().join(name);
        fs::write(&path, fs::read(&path).unwrap()).unwrap();
        assert!(load().unwrap_err().to_string().contains("changed while"));
    }
}

#[test]
fn a_file_that_shrinks_during_a_load_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    fs::write(&path, linear().bytes()).unwrap();
    let file = ModelFile::open(&path).unwrap();
    fs::write(&path, []).unwrap();
    let error = ModelPlanner::new(&file, &engine(), host(), &Options::default()).map(drop).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Io);
}

/// A field that holds `content`.
fn field(tag: u8, content: &[u8]) -> Vec<u8> {
    let mut bytes = vec![(tag << 3) | 2];
    prost::encode_length_delimiter(content.len(), &mut bytes).unwrap();
    [&bytes, content].concat()
}

#[test]
fn lists_that_expand_in_memory_are_refused_before_they_are_decoded() {
    let empties = |tag, count| field(tag, &[]).repeat(count);
    let graphs = [
        (empties(1, limits::NODES), "more nodes"),
        (field(1, &empties(1, limits::GRAPH_ENTRIES)), "more names"),
        (empties(11, limits::PORTS), "inputs or outputs"),
    ];
    for (graph, cause) in graphs {
        let bytes = [linear().bytes(), field(7, &graph)].concat();
        let message = Model::from_bytes(&engine(), bytes, host(), &Options::default()).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn tables_that_are_too_long_together_are_refused() {
    let mut sketch = linear();
    let dims = vec![limits::TABLE_ENTRIES as i64, 1];
    let values = tensor("empty", &literal("[1.0]"));
    let empty = SparseTensorProto { values, indices: tensor("", &literal("[0]")), dims };
    sketch.graph.sparse_initializer = vec![empty; 5];
    assert!(sketch.error().contains("its sparse tensors: the model's tables"));
}

#[test]
fn bad_external_data_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let absolute = folder.path().join("model/w.data");
    let cases = [
        ("other.data", "3", "No such file"),
        ("w.data", "4", "it has 1027 bytes"),
        ("w.data", "-1", "offset `-1`"),
        ("../model/w.data", "3", "no `..`"),
        (absolute.to_str().unwrap(), "3", "in the folder of"),
    ];
    for (location, offset, cause) in cases {
        let message = with_external_weight(folder.path(), location, offset).unwrap_err().to_string();
        assert!(message.contains("weight `w`") && message.contains(location) && message.contains(cause), "{message}");
    }
    let bytes = fs::read(folder.path().join("model/model.onnx")).unwrap();
    assert!(Model::from_bytes(&engine(), bytes, host(), &Options::default()).is_err());
}

/// The fuzz target's property, on a few thousand seeded mutations of models that have every operator between them.
#[test]
fn a_mutated_file_gives_a_result_or_a_printable_error() {
    const EXTREMES: [i64; 9] = [0, -1, 1, 2, -5, 9, 1 << 40, i64::MAX, i64::MIN];

    let mut rng = fastrand::Rng::with_seed(1);
    let mut results = 0;
    let rounds = std::env::var("MUTATIONS").map_or(4000, |rounds| rounds.parse().unwrap());
    let sketches: Vec<_> = super::operators::sketches().map(|(sketch, x, _)| sketch.input("x", &x)).collect();
    for round in 0..rounds {
        let mut sketch = sketches[round % sketches.len()].clone();
        let graph = &mut sketch.graph;
        let extreme = rng.choice(EXTREMES).unwrap();
        let other = &rng.choice(&sketches).unwrap().graph;
        let is_structural = rng.bool();
        match rng.usize(..5) {
            _ if !is_structural => {}
            0 => graph.node[0].op_type = other.node[0].op_type.clone(),
            1 => sketch.feeds = rng.choice(&sketches).unwrap().feeds.clone(),
            2 => rng.shuffle(&mut graph.node[0].input),
            3 => {
                let integers =
                    graph.node[0].attribute.iter_mut().flat_map(|one| one.ints.iter_mut().chain([&mut one.int]));
                integers.filter(|_| rng.bool()).for_each(|integer| *integer = extreme);
            }
            _ => {
                for weight in graph.initializer.iter_mut().filter(|weight| weight.data_type == 7) {
                    let mutate = |word: &[u8]| if rng.bool() { word.to_vec() } else { extreme.to_le_bytes().to_vec() };
                    weight.raw_data = weight.raw_data.chunks(8).flat_map(mutate).collect();
                }
            }
        }
        let mut bytes = sketch.bytes();
        for _ in 0..if is_structural { 0 } else { rng.usize(1..3) } {
            let at = rng.usize(..bytes.len());
            bytes[at] = if rng.bool() { rng.u8(..10) } else { bytes[at] ^ (1 << rng.u8(..8)) };
        }
        // Planning is enough: a mutated size may ask, quite validly, for a run of gigabytes.
        let outlines: Vec<_> = sketch.feeds.iter().map(|(_, array)| array.outline().clone()).collect();
        match Model::from_bytes(&engine(), bytes, host(), &Options::default())
            .and_then(|model| model.program(&outlines))
        {
            Ok(_) => results += 1,
            Err(error) => {
                assert_ne!(error.kind(), ErrorKind::Panic, "round {round}: {error}");
                assert!(!error.to_string().contains(char::is_control), "round {round}: {error:?}");
            }
        }
    }
    assert!((rounds / 10..rounds * 9 / 10).contains(&results), "{results} mutations were valid");
}
