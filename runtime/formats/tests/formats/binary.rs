use crate::{assert_refused, floats, load, saved};
use bytemuck::cast_slice;
use serde_json::json;
use std::io::{Cursor, Write};
use tilerun_model::{Array, Values, f16};

pub fn npy(descr: &str, order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

pub fn integers(values: &[i64]) -> Vec<u8> {
    npy("<i8", "False", &format!("({},)", values.len()), cast_slice(values))
}

pub fn npz(members: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in members {
        archive.start_file(format!("{name}.npy"), zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(content).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// A 2x4 matrix as SciPy saves it.
pub fn scipy(format: &str, data_shape: &str, data: &[f64], indices: &[(&str, &[i64])]) -> Vec<u8> {
    let mut members = vec![
        ("format", npy("|S3", "False", "()", format.as_bytes())),
        ("shape", integers(&[2, 4])),
        ("data", npy("<f8", "False", data_shape, cast_slice(data))),
    ];
    members.extend(indices.iter().map(|(name, values)| (*name, integers(values))));
    npz(&members)
}

pub fn safetensors(header: serde_json::Value, data: &[u8]) -> Vec<u8> {
    let header = header.to_string();
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

#[test]
fn npy_types_and_byte_orders_get_their_default_dtype() {
    for (descr, data, expected) in [
        ("<f8", &(-2f64).to_le_bytes()[..], Values::Float(vec![-2.0])),
        (">f4", &(-2f32).to_be_bytes(), Values::Float(vec![-2.0])),
        (">f2", &f16::NEG_ONE.to_be_bytes(), Values::Half(vec![f16::NEG_ONE])),
        (">i8", &(-2i64).to_be_bytes(), Values::Int(vec![-2])),
        (">i2", &(-2i16).to_be_bytes(), Values::Short(vec![-2])),
        ("<u2", &[1, 255], Values::Ushort(vec![0xff01])),
        ("<u8", &u64::from(u32::MAX).to_le_bytes(), Values::Uint(vec![u32::MAX])),
        ("|i1", &[254], Values::Int(vec![-2])),
        ("|b1", &[1], Values::Int(vec![1])),
    ] {
        let scalar = load("a.npy", npy(descr, "False", "()", data), json!({})).unwrap();
        assert_eq!(scalar, Array::dense(&[], expected).unwrap(), "{descr}");
    }
}

#[test]
fn fortran_order_becomes_row_major() {
    let stored: Vec<i32> = (0..17 * 2 * 3 * 19).collect();
    let array = load("a.npy", npy("<i4", "True", "(17L, 2L, 3L, 19L)", cast_slice(&stored)), json!({})).unwrap();
    let expected = stored.iter().map(|at| at / 114 + 17 * (at / 57 % 2) + 34 * (at / 19 % 3) + 102 * (at % 19));
    assert_eq!(array, Array::dense(&[17, 2, 3, 19], expected.collect::<Vec<_>>()).unwrap());
}

#[test]
fn a_broken_npy_is_refused_alone_or_in_an_archive() {
    for (content, mention) in [
        (npy("<f4", "False", "(999999999,)", &[0; 8]), "cut short"),
        (npy("<f4", "False", "(1,)", &[0; 8]), "more than one array"),
        (npy("<f4", "False", "(99999999, 99999999, 99999999)", &[]), "limit"),
        (npy("<f4", "False", "(-1,)", &[]), "expected a header"),
        (npy("|O", "False", "()", &[]), "Python objects"),
        (npy("<V2", "False", "()", &[0; 2]), "bfloat16"),
        (npy("<c8", "False", "()", &[0; 8]), "complex"),
        (npy("<f8", "False", "()", &1e60f64.to_le_bytes()), "too large for float"),
        (integers(&[1, 1 << 40]), "element 1: 1099511627776 does not fit int"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff".into(), "claims 4294967295 bytes"),
        (Vec::new(), "not a NumPy array"),
    ] {
        assert_refused(load("a.npy", &content, json!({})), &["a.npy", mention]);
        assert_refused(load("a.npz", npz(&[("w", content)]), json!({})), &["a.npz", "`w`", mention]);
    }
}

#[test]
fn a_damaged_archive_fails_its_checksum() {
    let mut content = saved(&Array::dense(&[4], vec![0x7777_7777u32; 4]).unwrap(), "a.npz").unwrap();
    let at = content.windows(16).position(|bytes| bytes == [0x77; 16]).unwrap();
    content[at] = 0;
    assert_refused(load("a.npz", content, json!({})), &["checksum"]);
}

#[test]
fn every_scipy_format_gives_the_same_matrix() {
    for content in [
        scipy("csr", "(3,)", &[1.0, 2.0, 3.0], &[("indptr", &[0, 2, 3]), ("indices", &[0, 3, 1])]),
        scipy("csr", "(4,)", &[0.5, 1.0, 1.5, 3.0], &[("indptr", &[0, 3, 4]), ("indices", &[3, 0, 3, 1])]),
        scipy("csc", "(3,)", &[1.0, 3.0, 2.0], &[("indptr", &[0, 1, 2, 2, 3]), ("indices", &[0, 1, 0])]),
        scipy("coo", "(3,)", &[3.0, 2.0, 1.0], &[("row", &[1, 0, 0]), ("col", &[1, 3, 0])]),
        scipy("bsr", "(3, 1, 2)", &[1.0, 0.0, 0.0, 2.0, 0.0, 3.0], &[("indptr", &[0, 2, 3]), ("indices", &[0, 1, 0])]),
        scipy(
            "dia",
            "(3, 4)",
            &[1.0, 3.0, 9.0, 9.0, 9.0, 9.0, 9.0, 2.0, 0.0, 9.0, 9.0, 9.0],
            &[("offsets", &[0, 3, -1])],
        ),
    ] {
        assert_eq!(floats(&load("w.npz", content, json!({})).unwrap()), [1.0, 0.0, 0.0, 2.0, 0.0, 3.0, 0.0, 0.0]);
    }
}

#[test]
fn spare_room_and_padding_may_hold_anything_and_repeats_are_rounded_once() {
    const JUNK: f64 = 1e300;
    let large = 1e9 + 4.0;
    let small = -1e9;
    let mut wide_diagonals = [JUNK; 18];
    wide_diagonals[..2].copy_from_slice(&[4.0, 5.0]);
    wide_diagonals[6..10].fill(0.0);
    for content in [
        scipy("csr", "(3,)", &[4.0, 5.0, JUNK], &[("indptr", &[0, 1, 2]), ("indices", &[0, 1, -7])]),
        scipy("csc", "(3,)", &[4.0, 5.0, JUNK], &[("indptr", &[0, 1, 2, 2, 2]), ("indices", &[0, 1, 99])]),
        scipy("bsr", "(3, 1, 1)", &[4.0, 5.0, JUNK], &[("indptr", &[0, 1, 2]), ("indices", &[0, 1, 99])]),
        scipy("dia", "(3, 6)", &wide_diagonals, &[("offsets", &[0, 1, 1 << 40])]),
        scipy("csr", "(3,)", &[large, small, 5.0], &[("indptr", &[0, 2, 3]), ("indices", &[0, 0, 1])]),
        scipy("csc", "(3,)", &[large, small, 5.0], &[("indptr", &[0, 2, 3, 3, 3]), ("indices", &[0, 0, 1])]),
        scipy("bsr", "(3, 1, 1)", &[large, small, 5.0], &[("indptr", &[0, 2, 3]), ("indices", &[0, 0, 1])]),
        scipy("coo", "(3,)", &[large, 5.0, small], &[("row", &[0, 1, 0]), ("col", &[0, 1, 0])]),
    ] {
        let matrix = load("w.npz", content, json!({})).unwrap();
        assert_eq!(floats(&matrix), [4.0, 0.0, 0.0, 0.0, 0.0, 5.0, 0.0, 0.0]);
        assert_eq!(matrix.values().len(), 2);
    }
}

#[test]
fn coordinates_and_diagonals_are_read_in_either_order() {
    let matrix = |format: &[u8], data, indices| {
        let members =
            [("format", npy("|S3", "False", "()", format)), ("shape", integers(&[2, 3])), ("data", data), indices];
        load("w.npz", npz(&members), json!({}))
    };
    let coo = |order, shape, coords: &[i64]| {
        matrix(b"coo", integers(&[4, 5]), ("coords", npy("<i8", order, shape, cast_slice(coords))))
    };
    let diagonals = npy("<i8", "True", "(2, 3)", cast_slice(&[9i64, 5, 9, 9, 4, 9]));
    for read in [
        coo("False", "(2, 2)", &[0, 1, 2, 0]),
        coo("True", "(2, 2)", &[0, 2, 1, 0]),
        matrix(b"dia", diagonals, ("offsets", integers(&[2, -1]))),
    ] {
        assert_eq!(floats(&read.unwrap()), [0.0, 0.0, 4.0, 5.0, 0.0, 0.0]);
    }
    assert_refused(coo("False", "(2, 2)", &[0, 1, 3, 0]), &["`coords`", "column 3"]);
    assert_refused(coo("False", "(1, 2)", &[0, 1]), &["`coords`", "[2, 2]"]);
}

#[test]
fn an_inconsistent_scipy_matrix_is_refused() {
    for (content, mention) in [
        (scipy("csr", "(1,)", &[1.0], &[("indptr", &[0, 1, 1]), ("indices", &[4])]), "`indices`: column 4"),
        (scipy("csr", "(1,)", &[1.0], &[("indptr", &[0, 1, 9]), ("indices", &[0])]), "`indptr`: the last offset"),
        (scipy("coo", "(1,)", &[1.0], &[("row", &[-1]), ("col", &[0])]), "`row`: element 0: -1"),
        (scipy("coo", "(1,)", &[1.0], &[("row", &[]), ("col", &[0])]), "`row` has 0 entries"),
        (scipy("bsr", "(1, 0, 2)", &[], &[]), "blocks of 0x2"),
        (scipy("csc", "(1,)", &[1.0], &[]), "`indptr`"),
        (scipy("lil", "(1,)", &[1.0], &[]), "`lil`"),
    ] {
        assert_refused(load("w.npz", content, json!({})), &["w.npz", mention]);
    }
}

#[test]
fn a_key_picks_an_unaligned_bfloat16_tensor_from_among_empty_and_unsupported_ones() {
    let header = json!({
        "__metadata__": {"format": "pt"},
        "scale": {"dtype": "F8_E4M3", "shape": [1], "data_offsets": [0, 1]},
        "unused": {"dtype": "F32", "shape": [0, 5], "data_offsets": [1, 1]},
        "weight": {"dtype": "BF16", "shape": [2], "data_offsets": [1, 5]},
    });
    let content = safetensors(header, &[7, 0xc0, 0x3f, 0xa0, 0xc1]);
    let read = |key: Option<&str>| load("m.safetensors", &content, json!({ "key": key }));
    assert_eq!(floats(&read(Some("weight")).unwrap()), [1.5, -20.0]);
    assert_eq!(read(Some("unused")).unwrap().outline().shape(), [0, 5]);
    assert_refused(read(Some("scale")), &["F8_E4M3"]);
    assert_refused(read(Some("wieght")), &["`wieght`", "did you mean `weight`"]);
    assert_refused(read(None), &["3 arrays", "`key`"]);
    assert_refused(load("m.safetensors", &content[..content.len() - 1], json!({})), &["cut short"]);
}

#[test]
fn one_tensor_of_a_huge_checkpoint_costs_only_its_size() {
    const HOLE: u64 = 1 << 38;

    let header = json!({
        "small": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]},
        "large": {"dtype": "U8", "shape": [1 << 19, 1 << 19], "data_offsets": [4, 4 + HOLE]},
    });
    let content = safetensors(header, &2f32.to_le_bytes());
    let mut file = tempfile::NamedTempFile::with_suffix(".safetensors").unwrap();
    file.write_all(&content).unwrap();
    file.as_file().set_len(content.len() as u64 + HOLE).unwrap();
    let source = |key| crate::source(json!({"file": file.path(), "key": key, "dtype": "float"}));
    assert_eq!(floats(&source("small").load("".as_ref()).unwrap()), [2.0]);
    assert_eq!(source("large").load_outline("".as_ref()).unwrap().0.shape(), [1 << 19, 1 << 19]);
}

#[test]
fn a_file_that_is_something_else_is_named_for_it() {
    assert_refused(load("m.safetensors", "version 1\noid sha256:00\nsize 12\n", json!({})), &["git lfs pull"]);
    assert_refused(load("m.npz", integers(&[1]), json!({})), &["zip", "an .npy file"]);
    assert_refused(load("m.pt", "", json!({})), &["m.pt", "safetensors.torch"]);
}
