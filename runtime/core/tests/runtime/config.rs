use crate::fixture::*;
use tilerun::{Config, Result};

const CONFIG: &str = r#"[target]
preset = "bow"
tiles = 4

[tensors.input]
random = { shape = [8], seed = 1 }

[[steps]]
op = "test.planned"
inputs = ["input"]
outputs = ["y"]
options = { colour = 1 }

[outputs]
y = "y.npy"
"#;

fn parse(text: &str, settings: &[(&str, &str)]) -> Result<Config> {
    let settings: Vec<_> = settings.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    let config = Config::parse(text, "jobs/a.toml", &settings)?;
    config.check(&plugins()).map(|()| config)
}

#[test]
fn a_mistake_is_given_its_line_and_the_nearest_name() {
    for (right, wrong, expected) in [
        ("\"bow\"", "\"bwo\"", "a.toml:2: unknown value of preset `bwo`; did you mean `bow`?"),
        ("tiles =", "tilez =", "a.toml:3: unknown key `tilez`; did you mean `tiles`?"),
        ("tiles = 4", "tiles = 0", "a.toml:3: target.tiles must be 1 to 65536, not 0"),
        ("tiles = 4", "tiles = 4.5", "a.toml:3: target.tiles: invalid type"),
        ("tiles = 4", "tiles = inf", "a.toml:3: target.tiles cannot be inf"),
        ("tiles = 4", "tiles 4", "a.toml:3: "),
        ("seed =", "sead =", "a.toml:6: unknown key `sead`; did you mean `seed`?"),
        (
            "planned\"",
            "planed\"",
            "a.toml:9: step 0 (test.planed): unknown op `test.planed`; did you mean `test.planned`?",
        ),
        (
            "[\"input\"]",
            "[\"inptu\"]",
            "a.toml:10: step 0 (test.planned): unknown tensor `inptu`; did you mean `input`?",
        ),
        ("[\"input\"]", "[]", "a.toml:10: step 0 (test.planned): `inputs` must name 1 (x), not 0"),
        ("colour", "color", "a.toml:12: step 0 (test.planned): unknown option `color`; did you mean `colour`?"),
        ("y = ", "z = ", "a.toml:15: outputs: unknown tensor `z`"),
        ("[outputs]", "[output]", "a.toml:14: unknown key `output`; did you mean `outputs`?"),
    ] {
        assert_refused(parse(&CONFIG.replace(right, wrong), &[]), expected);
    }
}

#[test]
fn settings_are_toml_or_bare_strings_and_are_added_if_absent() {
    let settings = [
        ("target.preset", "mk1"),
        ("target.clock_hz", "1.5e9"),
        ("outputs.input", "out/in.npy"),
        ("plugins.paths", "['p']"),
    ];
    let config = parse(CONFIG, &settings).unwrap();
    assert_eq!((&*config.target.preset, config.target.tiles, config.target.clock_hz), ("mk1", 4, 1_500_000_000));
    assert_eq!(config.outputs().collect::<Vec<_>>(), [("input", "jobs/out/in.npy".into()), ("y", "jobs/y.npy".into())]);
    assert_eq!(config.plugin_paths(), [std::path::PathBuf::from("jobs/p")]);

    assert_refused(parse(CONFIG, &[("steps.0.options.color", "2")]), "with steps.0.options.color set: step 0");
    assert_refused(parse(CONFIG, &[("steps.1.op", "x")]), "`steps` has 1 entries");
    assert_refused(parse(CONFIG, &[("target.tiles.x", "1")]), "has no key `x`");
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let folder = tempfile::tempdir().unwrap();
    let text = format!("\u{feff}{}", CONFIG.replace('\n', "\r\n"));
    for bytes in [text.clone().into_bytes(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        std::fs::write(folder.path().join("a.toml"), bytes).unwrap();
        assert_eq!(Config::open(folder.path().join("a.toml")).unwrap().target, parse(CONFIG, &[]).unwrap().target);
    }
}
