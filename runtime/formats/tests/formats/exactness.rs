//! No value is lost: the widest types, sums of entries that do not fit, and tensors that go back to their file.

use crate::{
    assert_refused,
    binary::{npy, npz, safetensors, scipy},
    floats, load, saved, source,
};
use bytemuck::cast_slice;
use serde_json::{Value, json};
use std::fs;
use tilerun_formats::{convert, inspect, random, to_dense, to_sparse};
use tilerun_model::{Array, Bool, DType, Result, Values, f16};

fn mtx(kind: &str, body: &str, dtype: Option<&str>) -> Result<Array> {
    load("m.mtx", format!("%%MatrixMarket matrix {kind}\n{body}\n% padding"), json!({ "dtype": dtype }))
}

#[test]
fn double_int64_and_bool_survive_every_format() {
    for values in [
        Values::Double(vec![1.0 + f64::EPSILON, 0.0, 5e-324, -f64::MAX]),
        Values::Int64(vec![(1 << 53) + 1, 0, i64::MIN, i64::MAX]),
        Values::Bool([true, false, true, true].map(Bool::from).into()),
    ] {
        let dense = Array::dense(&[2, 2], values).unwrap();
        for name in ["a.mtx", "a.npy", "a.npz", "a.safetensors"] {
            for array in [&dense, &to_sparse(&dense, 1).unwrap()] {
                let again = load(name, saved(array, name).unwrap(), json!({"dtype": dense.outline().dtype()}));
                assert_eq!(to_dense(&again.unwrap()).unwrap(), dense, "{name}");
            }
        }
    }
}

#[test]
fn int64_is_summed_mirrored_and_pruned_exactly() {
    const ODD: i64 = (1 << 60) + 1;
    let skew = mtx("coordinate integer skew-symmetric", &format!("2 2 2\n2 1 {ODD}\n2 1 2"), Some("int64"));
    assert_eq!(*skew.unwrap().values(), Values::Int64(vec![-ODD - 2, ODD + 2]));
    let real = mtx("array real general", &format!("1 1\n{ODD}"), Some("int64"));
    assert_eq!(*real.unwrap().values(), Values::Int64(vec![ODD]));
    assert_refused(mtx("array real general", "1 1\n9.223372036854775808e18", Some("int64")), &["does not fit"]);
    let pruned = source(json!({"values": [[ODD - 1, ODD]], "dtype": "int64", "keep": 0.5})).load("".as_ref());
    assert_eq!(*pruned.unwrap().values(), Values::Int64(vec![ODD]));
}

#[test]
fn only_the_sum_of_repeats_has_to_fit() {
    let thousand = Values::Half(vec![f16::from_f32(1000.0)]);
    let text = mtx("coordinate real general", "1 1 2\n1 1 70000\n1 1 -69000", Some("half"));
    assert_eq!(*text.unwrap().values(), thousand);
    let archive = |columns| scipy("coo", "(2,)", &[70000.0, -69000.0], &[("row", &[0, 0]), ("col", columns)]);
    assert_eq!(*load("w.npz", archive(&[1, 1]), json!({"dtype": "half"})).unwrap().values(), thousand);
    assert_refused(load("w.npz", archive(&[1, 2]), json!({"dtype": "half"})), &["element 0", "70000"]);

    let skew = mtx("coordinate integer skew-symmetric", "2 2 2\n2 1 -128\n2 1 1", Some("int8"));
    assert_eq!(*skew.unwrap().values(), Values::Int8(vec![127, -127]));
    assert_refused(mtx("coordinate integer skew-symmetric", "2 2 1\n2 1 -128", Some("int8")), &["line 3", "mirrored"]);
    assert_refused(mtx("coordinate real general", "1 2 3\n1 1 1\n1 1 2\n1 2 7e4", Some("half")), &["line 5", "70000"]);
}

#[test]
fn a_tensor_that_float_would_wipe_out_is_refused() {
    let tiny = Array::dense(&[1, 3], vec![1e-50, 0.0, -3e-60]).unwrap();
    for array in [&tiny, &to_sparse(&tiny, 1).unwrap()] {
        for name in ["a.mtx", "a.npy", "a.npz", "a.safetensors"] {
            assert_refused(load(name, saved(array, name).unwrap(), json!({})), &["1e-50", "\"double\""]);
        }
        assert_refused(convert(array, DType::Float, true), &["\"double\""]);
    }
    assert_refused(source(json!({"values": [1e-50]})).load("".as_ref()), &["\"double\""]);
    assert_eq!(floats(&mtx("array real general", "2 1\n1e-50\n1", None).unwrap()), [0.0, 1.0]);
    assert_eq!(floats(&mtx("array real general", "2 1\n0\n0", None).unwrap()), [0.0, 0.0]);

    let file = tempfile::NamedTempFile::with_suffix(".mtx").unwrap();
    fs::write(file.path(), saved(&tiny, "a.mtx").unwrap()).unwrap();
    assert!(inspect(file.path()).unwrap().contains("double"));
}

#[test]
fn a_seeds_doubles_are_its_floats_with_more_digits() {
    let [doubles, singles] = [DType::Double, DType::Float].map(|dtype| random(&[99], dtype, 5, None, 1).unwrap());
    for (double, single) in doubles.values().as_slice::<f64>().unwrap().iter().zip(floats(&singles)) {
        let more = double - f64::from(single);
        assert!(0.0 < more && more < f32::EPSILON.into());
    }
}

/// What the file `name` becomes when its tensor is read with these keys and written back.
fn written_back(name: &str, content: impl AsRef<[u8]>, mut keys: Value) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let [path, new] = [name, "new"].map(|name| folder.path().join(name));
    fs::write(&path, content).unwrap();
    keys["file"] = json!(name);
    let original = source(keys).load_original(folder.path()).unwrap();
    original.write_back("w", &path, &mut fs::File::create(&new).unwrap()).unwrap();
    fs::read(new).unwrap()
}

fn contains(content: &[u8], part: impl AsRef<[u8]>) -> bool {
    content.windows(part.as_ref().len()).any(|window| window == part.as_ref())
}

#[test]
fn pruning_in_place_keeps_the_type_and_the_digits() {
    let prune = || json!({"keep": 0.5, "sparse": false});
    for (descr, kept, dropped) in [
        ("<f8", &(1.0 + f64::EPSILON).to_le_bytes()[..], &1f64.to_le_bytes()[..]),
        (">f8", &1e300f64.to_be_bytes(), &1f64.to_be_bytes()),
        ("<i8", &i64::MAX.to_le_bytes(), &(i64::MAX - 1).to_le_bytes()),
        ("<u8", &(1u64 << 62).to_le_bytes(), &7u64.to_le_bytes()),
        (">i2", &(-300i16).to_be_bytes(), &2i16.to_be_bytes()),
        ("|i1", &[0x80], &[3]),
        ("|b1", &[1], &[0]),
    ] {
        let file = npy(descr, "False", "(1, 2)", &[dropped, kept].concat());
        let expected = [b"\n", &vec![0; kept.len()][..], kept].concat();
        for content in
            [written_back("w.npz", npz(&[("w", file.clone())]), prune()), written_back("w.npy", file, prune())]
        {
            assert!(contains(&content, descr) && contains(&content, &expected), "{descr}");
        }
    }
    let header = json!({"w": {"dtype": "BF16", "shape": [1, 2], "data_offsets": [0, 4]}});
    let content = written_back("w.safetensors", safetensors(header, &[0xc0, 0x3f, 0xa1, 0xc1]), json!({"keep": 0.5}));
    assert!(contains(&content, "BF16") && content.ends_with(&[0, 0, 0xa1, 0xc1]));
}

#[test]
fn a_sparse_or_text_file_that_is_written_back_keeps_its_values() {
    for body in [
        "coordinate real general\n1 2 1\n1 2 0.1\n",
        "coordinate integer general\n1 2 1\n1 2 9007199254740993\n",
        "coordinate pattern general\n1 2 1\n1 2\n",
        "array real general\n1 1\n1e-60\n",
    ] {
        let text = format!("%%MatrixMarket matrix {body}");
        assert_eq!(written_back("w.mtx", &text, json!({})), text.as_bytes());
    }
    let content = written_back("w.npz", scipy("coo", "(1,)", &[0.1], &[("row", &[1]), ("col", &[2])]), json!({}));
    assert!(contains(&content, "<f8") && contains(&content, cast_slice::<f64, u8>(&[0.1])));
}
