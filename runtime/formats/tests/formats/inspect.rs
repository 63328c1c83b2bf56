use crate::binary::safetensors;
use serde_json::json;
use std::fs;

fn inspect(name: &str, content: impl AsRef<[u8]>) -> String {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(name), content).unwrap();
    tilerun_formats::inspect(&folder.path().join(name)).unwrap()
}

#[test]
fn a_sparse_matrix_is_drawn_even_if_float_would_round_it() {
    let text = inspect("w.mtx", "%%MatrixMarket matrix coordinate integer general\n2 3 2\n1 1 16777217\n2 3 1\n");
    let expected = "\
tensor  shape  dtype        entries  density
w       2x3    int, sparse        2   0.3333

┌──────┐
│██    │
│    ██│
└──────┘
";
    assert_eq!(text, expected);
}

#[test]
fn a_checkpoint_is_listed_with_names_that_stay_text() {
    let header = json!({
        "a\u{1b}[2J": {"dtype": "BF16", "shape": [2], "data_offsets": [0, 4]},
        "b": {"dtype": "F16", "shape": [], "data_offsets": [4, 6]},
        "c": {"dtype": "F8_E5M2", "shape": [], "data_offsets": [6, 7]},
    });
    let expected = r"tensor      shape   dtype                  entries  density
a\u{1b}[2J  2       float (from bfloat16)        1   0.5000
b           scalar  half                         1   1.0000

`c` cannot be read: the dtype F8_E5M2 is not supported";
    let text = inspect("m.safetensors", safetensors(header, &[0, 0x80, 0, 0x40, 0, 0x40, 1]));
    assert!(text.starts_with(expected), "{text}");
}
