//! `new-plugin`, and the plugin that `docs/writing-a-plugin.md` builds up, both compiled as a user would.

use crate::tilerun;
use std::{
    fs,
    path::{Path, PathBuf},
};
use tempfile::TempDir;
use tilerun::{Array, Config, Engine, Pattern, Plugins, Program, Result, Step, Target};
use tilerun_onnx::{Model, Options};
use tilerun_tests::{build, checkout, exits, model, plugin_cargo};

const GUIDE: &str = include_str!("../../../../docs/writing-a-plugin.md");

fn new_plugin(parent: &TempDir, name: &str) -> PathBuf {
    let folder = parent.path().join(name);
    exits(0, tilerun().arg("new-plugin").arg(&folder).arg("--sdk").arg(checkout()));
    folder
}

/// Runs a plugin's tests, builds it, and returns the library, where `cargo build --release` leaves it.
fn test_and_build(folder: &Path) -> PathBuf {
    // With the same versions, the dependencies that the test plugins compiled serve here too.
    fs::copy(checkout().join("Cargo.lock"), folder.join("Cargo.lock")).unwrap();
    let tests = exits(0, plugin_cargo().current_dir(folder).args(["test", "--release", "--offline"]));
    assert!(tests.stdout.contains("1 passed") && !tests.stderr.contains("warning"), "{tests:#?}");
    let built = build(plugin_cargo().current_dir(folder).args(["build", "--release", "--offline"]));
    let library = folder.join("target/release").join(built.file_name().unwrap());
    fs::create_dir_all(library.parent().unwrap()).unwrap();
    fs::copy(built, &library).unwrap();
    library
}

/// A library, and after it the stock plugins.
fn before_the_stock(library: &Path) -> Plugins {
    let mut plugins = Plugins::new();
    // SAFETY: the library is this project's own.
    unsafe { plugins.load(library) }.unwrap();
    tilerun_stock::plugins().into_iter().for_each(|plugin| plugins.register(plugin).unwrap());
    plugins
}

/// The ops that a [model of vectors](model::of_vectors) becomes, and what it makes of -3 and 1.
fn run_model(plugins: &Plugins, nodes: &[&str]) -> (String, Vec<f32>) {
    let file = model::of_vectors(nodes);
    let x = Array::dense(&[2], vec![-3f32, 1.0]).unwrap();
    let target = Target::preset("host").unwrap();
    let model = Model::from_bytes(&Engine::new(plugins.clone()), file, target, &Options::default()).unwrap();
    let run = model.run(&[("x", &x)]).unwrap();
    let ops: Vec<_> = run.report().steps.into_iter().map(|step| step.op).collect();
    (ops.join(" "), run.outputs[0].values().as_slice().unwrap().to_vec())
}

#[test]
fn a_new_plugin_builds_and_runs_untouched() {
    let parent = TempDir::new().unwrap();
    let folder = new_plugin(&parent, "2nd \"Try\"");
    let library = test_and_build(&folder);
    assert!(exits(0, tilerun().arg("check-plugin").arg(&library)).stdout.contains("2nd_try::Scale"));
    exits(0, tilerun().current_dir(&folder).args(["run", "example.toml", "--report", "report.json"]));
    let report: tilerun::Report = serde_json::from_slice(&fs::read(folder.join("report.json")).unwrap()).unwrap();
    assert_eq!(report.vertices[0].name, "2nd_try::Scale");
    assert!(report.cycles.unwrap().compute > 0 && folder.join("out/y.npy").exists());

    // The constant is folded, and the repeated node is merged.
    let nodes = [
        "two com.example.Scale one factor=2",
        "a com.example.Scale x factor=3",
        "b com.example.Scale x factor=3",
        "sum Add a b",
        "y Add sum two",
    ];
    let expected = ("2nd_try.scale popops.add popops.add".into(), vec![-16.0, 8.0]);
    assert_eq!(run_model(&before_the_stock(&library), &nodes), expected);
}

#[test]
fn new_plugin_refuses_without_touching_anything() {
    let parent = TempDir::new().unwrap();
    let precious = parent.path().join("Cargo.toml");
    fs::write(&precious, "mine").unwrap();
    for (arguments, cause) in [
        (&["."][..], "not empty"),
        (&["Cargo.toml"], "Cargo.toml"),
        (&["gather"], "would hide it"),
        (&["+++"], "letter or digit"),
        (&["fine", "--sdk", "nowhere"], "--sdk nowhere"),
    ] {
        let stderr = exits(1, tilerun().current_dir(&parent).arg("new-plugin").args(arguments)).stderr;
        assert!(stderr.contains(cause), "{stderr}");
    }
    assert_eq!(fs::read_to_string(precious).unwrap(), "mine");
    assert_eq!(parent.path().read_dir().unwrap().count(), 1);
}

#[test]
#[cfg(unix)]
fn the_place_of_the_sdk_stays_text() {
    let parent = TempDir::new().unwrap();
    let odd = parent.path().canonicalize().unwrap().join("a \"b' \\c\n[d] PLUGIN_NAME");
    let sdk = odd.join("runtime/sdk");
    fs::create_dir_all(&sdk).unwrap();
    fs::write(sdk.join("Cargo.toml"), "").unwrap();
    let dependency = |name: &str, sdk: &[&str]| {
        exits(0, tilerun().current_dir(&parent).args(["new-plugin", name]).args(sdk));
        let manifest = fs::read_to_string(parent.path().join(name).join("Cargo.toml")).unwrap();
        manifest.parse::<toml::Table>().unwrap()["dependencies"]["tilerun-sdk"].clone()
    };
    assert_eq!(dependency("a", &["--sdk", odd.to_str().unwrap()])["path"].as_str(), sdk.to_str());
    assert_eq!(dependency("b", &["--sdk", "file:///a\"b"])["git"].as_str(), Some("file:///a\"b"));
    assert_eq!(dependency("c", &[]).as_str(), Some(env!("CARGO_PKG_VERSION")));
}

fn guide_blocks(language: &str) -> Vec<&'static str> {
    GUIDE.split("```").filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

#[test]
fn the_guide_is_a_plugin_that_does_what_it_says() -> Result<()> {
    let parent = TempDir::new().unwrap();
    let folder = new_plugin(&parent, "demo");
    fs::write(folder.join("src/lib.rs"), guide_blocks("rust").concat()).unwrap();
    let plugins = before_the_stock(&test_and_build(&folder));

    let mut describe = tilerun();
    describe.current_dir(&folder).env("TILERUN_PLUGIN_PATH", "target/release").args(["describe", "demo"]);
    assert!(exits(0, &mut describe).stdout.contains("demo.scale"));

    let configs = guide_blocks("toml");
    assert!(!configs.is_empty());
    for config in configs {
        fs::write(folder.join("guide.toml"), config).unwrap();
        exits(0, tilerun().current_dir(&folder).args(["run", "guide.toml"]));
        let job = Config::parse(config, "guide.toml", &[])?.compile(&plugins)?;
        assert!(job.program.estimate(job.inputs)?.vertices[0].name.starts_with("demo::"));
    }

    let x = Array::dense(&[2, 3], vec![1f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
    let w = Array::sparse(Pattern::new([3, 3], 1, vec![0, 2, 2, 3], vec![0, 2, 1])?, vec![1f32, 2.0, 7.0])?;
    let step = |op| Step::new(op, ["x"], ["y"]);
    for preset in ["host", "mk2"] {
        for (step, x, expected) in [
            (step("demo.scale").option("factor", 3), &x, &[3f32, 6.0, 9.0, 12.0, 15.0, 18.0][..]),
            (step("demo.column_sums"), &x, &[5.0, 7.0, 9.0]),
            (step("demo.centre"), &x, &[-1.5, -1.5, -1.5, 1.5, 1.5, 1.5]),
            (step("demo.square").option("times", 2), &x, &[1.0, 16.0, 81.0, 256.0, 625.0, 1296.0]),
            (step("demo.turn"), &x, &[1.0, 4.0, 2.0, 5.0, 3.0, 6.0]),
            (step("demo.row_sums"), &w, &[3.0, 0.0, 7.0]),
        ] {
            let builder = Program::builder(Target::preset(preset)?).input("x", x.outline());
            let program = builder.step(step).output("y").compile(&plugins)?;
            let mut session = program.session([("x", x)])?;
            session.run()?;
            assert_eq!(session.output("y")?.values().as_slice::<f32>()?, expected);
            assert_eq!(program.estimate([("x", x)])?.cycles, session.report().cycles);
        }
    }

    let softsign = ("demo.softsign".to_owned(), vec![-0.75, 0.5]);
    assert_eq!(run_model(&plugins, &["y Softsign x"]), softsign);
    assert_eq!(run_model(&plugins, &["size Abs x", "more Add size one", "y Div x more"]), softsign);
    assert_eq!(run_model(&plugins, &["y Neg x"]), ("demo.negate".into(), vec![3.0, -1.0]));
    assert_eq!(run_model(&plugins, &["a Neg x", "b Neg a", "y Exp b"]).0, "popops.exp");
    // popops serves the integers that the replacement refuses.
    let of_integers = ["n Shape x", "back Neg n", "end Neg back", "start Sub n n", "y Slice x start end"];
    assert_eq!(run_model(&plugins, &of_integers), (String::new(), vec![-3.0, 1.0]));
    Ok(())
}
