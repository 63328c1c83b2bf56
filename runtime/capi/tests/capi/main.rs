//! Compiles C programs against the header and the library, and runs them. Needs `cc` and `readelf`.
#![cfg(target_os = "linux")]

use std::{path::PathBuf, process::Command};
use tempfile::TempDir;
use tilerun_tests::{exits, plugin};

fn library() -> PathBuf {
    std::env::current_exe().unwrap().with_file_name("libtilerun_capi.so")
}

/// Compiles a program as the manual says to. It runs on this build's library, whichever others the environment leads to.
fn compile(source: &str, folder: &TempDir) -> PathBuf {
    let program = folder.path().join("program");
    let mut cc = Command::new("cc");
    cc.args(["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Werror", "-Iinclude", source]);
    cc.arg("-L").arg(library().parent().unwrap()).args(["-ltilerun_capi", "-o"]).arg(&program);
    exits(0, cc.args(["-Wl,--disable-new-dtags", "-Xlinker", "-rpath", "-Xlinker"]).arg(library().parent().unwrap()));
    program
}

/// Compiles a program, runs it, and returns what it printed. If `TILERUN_TEST_LEAKS` is set, valgrind runs it again.
fn run(source: &str, arguments: &[PathBuf]) -> String {
    let folder = TempDir::new().unwrap();
    let program = compile(source, &folder);
    let outcome = exits(0, Command::new(&program).args(arguments));
    assert_eq!(outcome.stderr, "", "the library never prints");
    if std::env::var_os("TILERUN_TEST_LEAKS").is_some() {
        let checks =
            ["--quiet", "--error-exitcode=9", "--leak-check=full", "--errors-for-leak-kinds=definite,indirect"];
        exits(0, Command::new("valgrind").args(checks).arg(program).args(arguments));
    }
    outcome.stdout
}

/// `UPDATE_EXPECT=1 cargo test -p tilerun-capi header` writes it again.
#[test]
fn the_header_is_current() {
    let config = cbindgen::Config::from_file("cbindgen.toml").unwrap();
    let mut header = Vec::new();
    cbindgen::Builder::new().with_config(config).with_src("src/lib.rs").generate().unwrap().write(&mut header);
    expect_test::expect_file!["../../include/tilerun.h"].assert_eq(&String::from_utf8(header).unwrap());
}

#[test]
fn the_example_multiplies_and_reports() {
    let printed = run("examples/sparse_matmul.c", &[]);
    let report = printed.strip_prefix("y = [102, 30]\ny = [104, 30]\n").expect(&printed);
    assert!(serde_json::from_str::<tilerun::Report>(report).unwrap().cycles.unwrap().total > 0);
}

#[test]
fn every_misuse_is_an_error_and_nothing_leaks() {
    let printed = run("tests/capi/api.c", &[plugin("faulty"), "tests/capi/api.toml".into()]);
    assert_eq!(printed.trim(), env!("CARGO_PKG_VERSION"));
}

#[test]
fn shapes_are_declared_listed_and_checked() {
    run("tests/capi/shapes.c", &[]);
}

#[test]
fn a_sparse_matrix_multiplies_any_width_on_either_side() {
    run("tests/capi/matrix.c", &[]);
    assert!(run("examples/any_width.c", &[]).ends_with("the first column of 3 is [8, 3]\n"));
}

#[test]
fn a_child_process_runs_and_frees_an_inherited_session() {
    let folder = TempDir::new().unwrap();
    let program = compile("tests/capi/fork.c", &folder);
    for threads in ["2", "32"] {
        exits(0, Command::new(&program).arg(threads));
    }
}

/// Programs that were linked against the first release ask for this very name.
#[test]
fn the_librarys_soname_is_its_file_name() {
    let dynamic = exits(0, Command::new("readelf").arg("--dynamic").arg(library())).stdout;
    let soname = dynamic.lines().find(|line| line.contains("SONAME")).expect(&dynamic);
    assert!(soname.ends_with("[libtilerun_capi.so]"), "{soname}");
}

#[test]
fn a_model_runs_any_batch() {
    let folder = TempDir::new().unwrap();
    let model = folder.path().join("model.onnx");
    std::fs::write(&model, tilerun_tests::model::doubling(2, "Relu")).unwrap();
    run("tests/capi/model.c", &[model]);
}

#[test]
fn a_model_gives_ints_or_its_own_types() {
    let folder = TempDir::new().unwrap();
    let model = folder.path().join("model.onnx");
    std::fs::write(&model, tilerun_tests::model::squaring()).unwrap();
    run("tests/capi/integers.c", &[model]);
}

#[test]
fn an_outputs_shape_may_depend_on_values() {
    let folder = TempDir::new().unwrap();
    let model = folder.path().join("model.onnx");
    std::fs::write(&model, tilerun_tests::model::finding_nonzeros()).unwrap();
    run("tests/capi/late_shapes.c", &[model]);
}
