use crate::{assert_refused, floats, load};
use serde_json::json;
use std::fmt::Write;
use tilerun_model::{Array, Result, Values, f16};

const PLAIN: &str = "%%MatrixMarket matrix coordinate real general\n2 3 2\n1 1 1.5\n2 3 -20\n";

fn read(kind: &str, body: &str, dtype: Option<&str>) -> Result<Array> {
    load("m.mtx", format!("%%MatrixMarket matrix {kind}\n{body}"), json!({ "dtype": dtype }))
}

#[test]
fn every_everyday_spelling_gives_the_same_matrix() {
    let utf16 = format!("\u{feff}{PLAIN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1 = PLAIN.replacen('\n', "\n% Z\u{fc}rich\n", 1).chars().map(|c| c as u8).collect();
    let texts = [
        PLAIN.to_uppercase(),
        format!("\u{feff}{}", PLAIN.replace('\n', "\r\n")),
        PLAIN.replace('\n', "\r"),
        format!("\n  {}", PLAIN.replace('\n', " \n\n\t").replace(' ', " \t ")),
        PLAIN.replace(' ', "\u{a0}"),
        PLAIN.trim_end().into(),
        PLAIN[1..].into(),
        format!("{PLAIN}\x1a"),
        PLAIN.replace("1.5\n", "1.5 % first\n% between\n"),
        PLAIN.replace("1.5", "+.15D+01").replace("-20", "-2.E1"),
        PLAIN.replace("1 1 ", "1.000e+00 01 "),
        PLAIN.replace("2\n1 1 1.5", "3\n2 3 -5\n1 1 1.5").replace("-20", "-15"),
    ];
    for content in texts.map(String::into_bytes).into_iter().chain([utf16, latin1]) {
        let matrix = load("Wé ights.MTX", &content, json!({})).unwrap();
        assert_eq!(floats(&matrix), [1.5, 0.0, 0.0, 0.0, 0.0, -20.0], "{}", content.escape_ascii());
        assert_eq!(matrix.values().len(), 2);
    }
}

#[test]
fn every_layout_and_symmetry_is_expanded() {
    for (kind, body, expected) in [
        ("array real general", "2 2\n1\n2\n3\n4", [1, 3, 2, 4]),
        ("array integer symmetric", "2 2\n1\n2\n3", [1, 2, 2, 3]),
        ("array real skew-symmetric", "2 2\n5", [0, -5, 5, 0]),
        ("coordinate pattern symmetric", "2 2 2\n2 1\n2 2", [0, 1, 1, 1]),
        ("coordinate real symmetric", "2 2 1\n1 2 7", [0, 7, 7, 0]),
        ("coordinate integer skew-symmetric", "2 2 2\n2 1 -3\n1 1 0", [0, 3, -3, 0]),
        ("coordinate pattern general", "2 2 2\n1 2\n1 2", [0, 2, 0, 0]),
        ("coordinate real general", "2 2 0", [0; 4]),
    ] {
        assert_eq!(floats(&read(kind, body, None).unwrap()), expected.map(|value| value as f32), "{kind}");
    }
}

#[test]
fn stored_zeros_stay_in_the_pattern() {
    let matrix = read("coordinate real general", "1 3 3\n1 1 0\n1 3 2\n1 3 -2", None).unwrap();
    assert_eq!(matrix.outline().pattern().unwrap().view().columns(), [0, 2]);
}

#[test]
fn repeats_are_summed_before_they_are_rounded() {
    for (kind, body, dtype, expected) in [
        ("real general", "2 2 3\n1 2 1000000004\n2 1 5\n1 2 -1e9", None, [0, 4, 5, 0]),
        ("real general", "2 2 2\n1 1 0.30\n1 1 -3e-1", None, [0; 4]),
        ("real symmetric", "2 2 2\n2 1 1000000004\n2 1 -1e9", None, [0, 4, 4, 0]),
        ("real skew-symmetric", "2 2 2\n2 1 1000000004\n2 1 -1e9", None, [0, -4, 4, 0]),
        ("integer general", "2 2 2\n2 2 9007199254740993\n2 2 -9007199254740992", Some("float"), [0, 0, 0, 1]),
    ] {
        for padding in ["", "\n% so that the quick parser takes the last line too"] {
            let matrix = read(&format!("coordinate {kind}"), &format!("{body}{padding}"), dtype).unwrap();
            assert_eq!(floats(&matrix), expected.map(|value| value as f32), "{kind}: {body}");
        }
    }
    let halves = read("coordinate real general", "1 1 2\n1 1 2049\n1 1 -2048", Some("half")).unwrap();
    assert_eq!(*halves.values(), Values::Half(vec![f16::ONE]));
}

#[cfg(unix)]
#[test]
fn repeats_are_summed_from_a_pipe_too() {
    let folder = tempfile::tempdir().unwrap();
    let (reader, mut writer) = std::io::pipe().unwrap();
    let text = "%%MatrixMarket matrix coordinate real general\n1 1 2\n1 1 1000000004\n1 1 -1e9";
    std::io::Write::write_all(&mut writer, text.as_bytes()).unwrap();
    drop(writer);
    let descriptor = std::os::fd::AsRawFd::as_raw_fd(&reader);
    std::os::unix::fs::symlink(format!("/dev/fd/{descriptor}"), folder.path().join("m.mtx")).unwrap();
    assert_eq!(floats(&crate::source(json!({"file": "m.mtx"})).load(folder.path()).unwrap()), [4.0]);
}

#[test]
fn a_file_may_be_gzipped_or_end_in_mm() {
    let gzipped = |text: &str| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        std::io::Write::write_all(&mut encoder, text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    };
    let whole = gzipped(PLAIN);
    let in_two_members = [gzipped(&PLAIN[..50]), gzipped(&PLAIN[50..])].concat();
    for (name, content) in [("m.mm", PLAIN.as_bytes()), ("m.mtx.gz", &whole), ("M.MM.GZ", &in_two_members)] {
        assert_eq!(floats(&load(name, content, json!({})).unwrap()), [1.5, 0.0, 0.0, 0.0, 0.0, -20.0], "{name}");
    }
    assert_refused(load("m.mtx.gz", &whole[..whole.len() - 4], json!({})), &["m.mtx.gz"]);
    assert_refused(load("m.mtx.gz", PLAIN, json!({})), &["a plain .mtx file"]);
    assert_refused(load("m.mtx", &whole, json!({})), &["add .gz"]);
    assert_refused(load("m.tar.gz", &whole, json!({})), &["unpack"]);
}

#[test]
fn integers_are_rounded_only_on_request() {
    let read = |body, dtype| read("coordinate integer general", body, dtype);
    assert_refused(read("1 1 1\n1 1 16777217\n% padding", None), &["line 3", "16777217", "\"int\""]);
    assert_refused(read("1 1 1\n1 1 9007199254740993", None), &["9007199254740993"]);
    assert_refused(read("1 1 2\n1 1 16777216\n1 1 1", None), &["sum", "row 1, column 1", "16777217"]);
    assert_refused(read("1 1 1\n1 1 -1", Some("uint")), &["-1 does not fit uint"]);
    assert_refused(read("1 1 2\n1 1 30000\n1 1 30000", Some("short")), &["60000 does not fit short"]);
    assert_eq!(*read("1 1 1\n1 1 16777217", Some("int")).unwrap().values(), Values::Int(vec![16777217]));
    assert_eq!(floats(&read("1 1 1\n1 1 16777217", Some("float")).unwrap()), [16777216.0]);
}

#[test]
fn values_round_once_to_the_nearest() {
    // A tie, then a hair above and below it, which rounding through `f32` would take for ties too.
    let halves = read("array real general", "4 1\n2049\n2049.00000001\n2050.99999999\n65519.999999", Some("half"));
    assert_eq!(*halves.unwrap().values(), Values::Half([2048.0, 2050.0, 2050.0, 65504.0].map(f16::from_f32).into()));
    let singles = read("array real general", "5 1\n16777217.0\n16777217.00000001\n1e-45\n-inf\n1e-400", None);
    assert_eq!(floats(&singles.unwrap()), [16777216.0, 16777218.0, 1e-45, f32::NEG_INFINITY, 0.0]);
}

#[test]
fn a_broken_file_is_refused_with_its_line_and_the_cause() {
    let real = "coordinate real general";
    for (kind, body, mentions) in [
        (real, "2 3 17\n1 1 1", &["line 2", "17", "has 1"][..]),
        (real, "2 3 1\n1 1 1\n2 2 2", &["has 2"]),
        (real, "2 3 1\n0 1 1", &["line 3", "counts from 1"]),
        (real, "2 3 1\n\n% note\n1 4 1", &["line 5", "column 4"]),
        (real, "2 3 1\n1 1 1,5", &["`1,5`", "decimal point"]),
        (real, "2 3 1\n1 1 1 5", &["`1 1 1 5`"]),
        (real, "2 3 1\n1 1.5", &["a value"]),
        (real, "2 3 1\n1 1 1e60", &["1e60", "float"]),
        (real, "2 3 1\n1 1 1e999", &["1e999"]),
        (real, "2 3 1\n1 1 \x1b[2J", &["\\u{1b}[2J"]),
        (real, "9 9 999999999999\n1 1 1", &["limit"]),
        (real, "9 9 4000000000\n1 1 1", &["cut short"]),
        (real, "3000000000 1 0", &["limit"]),
        (real, "0 0 1\n1 1 1", &["row 1"]),
        (real, "% no size", &["ends after line 2"]),
        ("coordinate integer general", "1 1 1\n1 1 2.5", &["`2.5`"]),
        ("coordinate pattern general", "1 1 1\n1 1 2", &["pattern"]),
        ("coordinate complex general", "1 1 1\n1 1 1 2", &["line 1", "complex"]),
        ("coordinate real symmetric", "2 3 0", &["square"]),
        ("coordinate real symmetric", "2 2 2\n1 2 5\n2 1 5", &["both sides", "general"]),
        ("coordinate real skew-symmetric", "2 2 1\n2 2 5", &["diagonal", "row 2"]),
        ("array real general", "2 2\n1 2\n3 4", &["one value to a line"]),
        ("array real general", "1000000 1000000\n1", &["cut short"]),
    ] {
        // The quick parser leaves the last bytes of a file to the careful one, so each case is tried both ways.
        assert_refused(read(kind, body, None), &[&["m.mtx"], mentions].concat());
        assert_refused(read(kind, &format!("{body}{:20}", ""), None), mentions);
    }
    assert_refused(load("m.mtx", "", json!({})), &["empty"]);
    assert_refused(load("m.mtx", "<!DOCTYPE html>", json!({})), &["web page"]);
}

#[test]
fn a_file_of_many_chunks_keeps_its_entries_and_its_line_numbers() {
    const SIDE: usize = 500;
    const LINES: usize = 300_000;

    let mut body = format!("{SIDE} {SIDE} {LINES}\r\n");
    let mut expected = vec![0.0; SIDE * SIDE];
    for line in 0..LINES {
        let place = line * 7919 % (SIDE * SIDE);
        let value = (line % 1000) as f32 / 8.0;
        expected[place] += value;
        write!(body, "{} {} {value:e}\r\n", place / SIDE + 1, place % SIDE + 1).unwrap();
    }
    assert!(floats(&read("coordinate real general", &body, None).unwrap()) == expected);
    let broken = format!("{body}1 1 first\r\n{body}");
    assert_refused(read("coordinate real general", &broken, None), &[&format!("line {}:", LINES + 3), "first"]);
}
