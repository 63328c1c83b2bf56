use crate::{assert_refused, floats, source};
use serde_json::{Value, json};
use tilerun_model::{Array, Result};

fn load(keys: Value) -> Result<Array> {
    source(keys).load("".as_ref())
}

#[test]
fn lists_within_lists_give_the_shape_and_the_elements() {
    assert_eq!(
        load(json!({"values": [[1, 2.5, 3], [4, 5, -6]]})),
        Array::dense(&[2, 3], vec![1f32, 2.5, 3., 4., 5., -6.])
    );
    assert_eq!(load(json!({"values": [true, false, 7], "dtype": "short"})), Array::dense(&[3], vec![1i16, 0, 7]));
    assert_eq!(load(json!({"values": 2})), Array::dense(&[], vec![2f32]));
    assert_eq!(load(json!({"values": [[], []]})), Array::dense(&[2, 0], Vec::<f32>::new()));
}

#[test]
fn a_shape_is_filled_by_a_lone_number_and_regroups_a_list() {
    assert_eq!(load(json!({"values": 1, "shape": [2, 2], "dtype": "int"})), Array::dense(&[2, 2], vec![1i32; 4]));
    assert_eq!(load(json!({"values": [1, 2], "shape": [2, 1]})), Array::dense(&[2, 1], vec![1f32, 2.0]));
}

#[test]
fn they_become_sparse_as_a_files_do() {
    let sparse = load(json!({"values": [[1, 0], [0, -2]], "sparse": true})).unwrap();
    assert_eq!(sparse.values().as_slice::<f32>().unwrap(), [1.0, -2.0]);
    assert_eq!(floats(&load(json!({"values": [[1, 0], [0, -2]], "keep": 0.25})).unwrap()), [0.0, 0.0, 0.0, -2.0]);
}

#[test]
fn a_mistake_is_named_with_its_place() {
    assert_refused(load(json!({"values": [[1, 2], [3]]})), &["values[1] is a list of 1", "list of 2"]);
    assert_refused(load(json!({"values": [[1, 2], 3]})), &["values[1]: expected a list of 2, not `3`"]);
    assert_refused(load(json!({"values": [1, [2]]})), &["values[1]: expected a number, not `[2]`"]);
    assert_refused(load(json!({"values": "1 2"})), &["values: expected a number"]);
    assert_refused(load(json!({"values": [[0, 1.5]], "dtype": "int"})), &["values[0][1]: 1.5 does not fit int"]);
    assert_refused(load(json!({"values": [1e5], "dtype": "half"})), &["too large for half"]);
    assert_refused(load(json!({"values": [16_777_217]})), &["would round", "int"]);
    assert_refused(load(json!({"values": [[[[[[[[[1]]]]]]]]]})), &["values", "8"]);
    assert_refused(load(json!({"values": 0, "shape": [1 << 20, 1 << 20]})), &["memory"]);
    assert_refused(load(json!({"values": [1, 2], "shape": [3]})), &["cannot become [3]"]);
    assert_refused(load(json!({"values": 1, "file": "w.npy"})), &["neither `file`"]);
    assert_refused(load(json!({"values": 1, "key": "w"})), &["`key`"]);
}
