use crate::{assert_refused, floats, load, saved};
use serde_json::json;
use tilerun_model::{Array, DType};

#[test]
fn every_everyday_spelling_gives_the_same_pattern() {
    for text in ["2, 3, 2\n0 1 2 \n0 2 \n", "\u{feff}2,3,2\r\n\r\n0\t1\t2\r\n0  2", "2 3 2\r0, 1, 2\r0, 2\r\r"] {
        assert_eq!(floats(&load("m.smtx", text, json!({})).unwrap()), [1.0, 0.0, 0.0, 0.0, 0.0, 1.0], "{text:?}");
    }
    assert_eq!(floats(&load("m.smtx", "1, 2, 3\n0 3\n1 0 1\n", json!({})).unwrap()), [1.0, 2.0]);
    assert_eq!(floats(&load("m.smtx", "1, 2, 0\n0 0", json!({})).unwrap()), [0.0, 0.0]);
}

#[test]
fn a_broken_file_is_refused_with_its_line_and_the_cause() {
    for (text, mentions) in [
        ("", ["line 1", "rows, cols, nnz"]),
        ("2, 3, 2\n0 2 1\n0 1\n", ["line 2", "1 follows 2"]),
        ("2, 3, 2\n1 1 2\n0 1\n", ["line 2", "must be 0"]),
        ("2, 3, 2\n0 1 1\n0 1\n", ["line 2", "last offset"]),
        ("2000000000, 3, 4000000000\n0 2\n", ["line 2", "2000000001 offsets, found 2"]),
        ("2, 3, 2\n0 1 2\n0 77\n", ["line 3", "column 77"]),
        ("2, 3, 2\n0 1 2\n0 -1\n", ["line 3", "`-1`"]),
        ("2, 3, 2\n0 1 2\n0\n", ["line 3", "found 1"]),
        ("2, 3, 2\n0 1 2\n0 1\n5 5\n", ["line 4", "end of the file"]),
    ] {
        assert_refused(load("m.smtx", text, json!({})), &mentions);
    }
}

#[test]
fn lines_longer_than_a_chunk_survive_writing_and_only_ones_are_written() {
    let drawn = tilerun_formats::random(&[400, 4000], DType::Float, 1, Some(0.1), 1).unwrap();
    assert_refused(saved(&drawn, "m.smtx"), &["m.smtx", "only ones"]);
    let ones = Array::sparse(drawn.outline().pattern().unwrap().clone(), vec![1f32; drawn.values().len()]).unwrap();
    assert!(load("m.smtx", saved(&ones, "m.smtx").unwrap(), json!({})).unwrap() == ones);
}
