use crate::{assert_refused, floats, load, saved, source};
use serde_json::{Value, json};
use std::fs;
use tilerun_formats::random;
use tilerun_model::{Array, DType, Result};

const MATRIX: [f32; 12] = [1.0, -2.0, 0.0, 0.0, 0.0, -5.0, 2.0, 2.0, 0.0, -0.0, 0.0, 0.0];

fn from_dense(keys: Value) -> Result<Array> {
    load("w.npy", saved(&Array::dense(&[2, 6], MATRIX.to_vec())?, "w.npy")?, keys)
}

#[test]
fn sparse_drops_zeros_and_a_block_with_any_entry_is_kept_whole() {
    let elements = from_dense(json!({"sparse": true})).unwrap();
    assert_eq!(elements.values().as_slice::<f32>().unwrap(), [1.0, -2.0, -5.0, 2.0, 2.0]);
    let blocks = from_dense(json!({"sparse": true, "block": 2})).unwrap();
    assert_eq!(blocks.values().as_slice::<f32>().unwrap(), [1.0, -2.0, 2.0, 2.0, 0.0, -5.0, 0.0, 0.0]);
    let file = saved(&elements, "w.mtx").unwrap();
    assert_eq!(load("w.mtx", &file, json!({"block": 2})).unwrap(), blocks);
    assert_eq!(load("w.mtx", &file, json!({"sparse": false})), from_dense(json!({})));
}

#[test]
fn keep_takes_the_heaviest_blocks_and_the_first_of_equal_ones() {
    let kept = |keys| floats(&from_dense(keys).unwrap());
    assert_eq!(kept(json!({"keep": 0.25})), [0.0, -2.0, 0.0, 0.0, 0.0, -5.0, 2.0, 0.0, 0.0, 0.0, 0.0, 0.0]);
    assert_eq!(kept(json!({"keep": 0.3, "block": 2})), [1.0, -2.0, 0.0, 0.0, 0.0, 0.0, 2.0, 2.0, 0.0, 0.0, 0.0, 0.0]);
    assert_eq!(kept(json!({"keep": 0})), [0.0; 12]);
    assert_eq!(from_dense(json!({"keep": 1})).unwrap().values().len(), 12);
}

#[test]
fn keep_agrees_with_sorting() {
    let dense = random(&[50, 40], DType::Float, 2, None, 1).unwrap();
    let mut magnitudes: Vec<_> = floats(&dense).iter().map(|value| value.abs()).collect();
    magnitudes.sort_by(f32::total_cmp);
    let expected: Vec<_> = floats(&dense).into_iter().filter(|value| value.abs() >= magnitudes[1800]).collect();
    let pruned = load("w.npy", saved(&dense, "w.npy").unwrap(), json!({"keep": 0.1})).unwrap();
    assert_eq!(pruned.values().as_slice::<f32>().unwrap(), expected);
}

#[test]
fn an_outline_agrees_with_loading_in_success_and_failure() {
    let folder = tempfile::tempdir().unwrap();
    let dense = from_dense(json!({})).unwrap();
    for name in ["w.npy", "w.npz", "w.safetensors", "w.mtx"] {
        fs::write(folder.path().join(name), saved(&dense, name).unwrap()).unwrap();
    }
    let origins = json!([
        {"file": "w.npy"}, {"file": "w.npz"}, {"file": "w.safetensors"}, {"file": "w.mtx"}, {"file": "none.npy"},
        {"random": {"shape": [4, 6]}},
        {"random": {"shape": [4, 6], "density": 0.5}},
        {"random": {"shape": [4, 6], "below": 9}},
        {"values": [[1, 0], [0, 2]]},
    ]);
    let options = json!([
        {}, {"dtype": "half"}, {"dtype": "int"}, {"block": 2}, {"block": 0}, {"sparse": true, "block": 2},
        {"sparse": false}, {"keep": 0.5}, {"key": "x"},
    ]);
    for origin in origins.as_array().unwrap() {
        for option in options.as_array().unwrap() {
            let keys = [origin, option].into_iter().flat_map(|keys| keys.as_object().unwrap().clone());
            let source = source(Value::Object(keys.collect()));
            let expected = source.load(folder.path()).map(|array| {
                (array.outline().clone(), Some(array).filter(|array| !array.outline().dtype().is_float()))
            });
            assert_eq!(source.load_outline(folder.path()), expected, "{source:?}");
        }
    }
}

#[test]
fn keys_that_make_no_sense_are_refused() {
    assert_refused(source(json!({})).load("".as_ref()), &["`file` or `random`"]);
    assert_refused(from_dense(json!({"random": {"shape": []}})), &["not both"]);
    assert_refused(from_dense(json!({"key": "w"})), &["w.npy", "`key`"]);
    assert_refused(from_dense(json!({"keep": 10})), &["keep", "10"]);
    assert_refused(from_dense(json!({"block": 2})), &["sparse = true"]);
    assert_refused(from_dense(json!({"block": 4, "sparse": true})), &["block = 4", "2x6"]);
    assert_refused(load("w.smtx", "1, 1, 1\n0 1\n0", json!({"keep": 0.5})), &["sparse already"]);
}

#[test]
fn shape_regroups_a_dense_file_before_it_is_pruned() {
    assert_eq!(from_dense(json!({"shape": [3, 4]})), Array::dense(&[3, 4], MATRIX.to_vec()));
    let column = from_dense(json!({"shape": [12, 1], "sparse": true})).unwrap();
    assert_eq!((column.outline().shape(), column.values().len()), (&[12, 1][..], 5));
    assert!(from_dense(json!({"shape": [5]})).unwrap_err().to_string().contains("[2, 6] cannot become [5]"));
}
