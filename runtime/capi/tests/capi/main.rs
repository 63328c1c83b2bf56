//! Compiles C programs against the header and the library, and runs them. Needs `cc` and `valgrind`.
#![cfg(target_os = "linux")]

use std::{path::PathBuf, process::Command};
use tempfile::TempDir;
use tilerun_tests::{exits, plugin};

/// Compiles a program, runs it as it is and then under valgrind, and returns what it printed the first time.
fn run(source: &str, arguments: &[PathBuf]) -> String {
    let folder = TempDir::new().unwrap();
    let program = folder.path().join("program");
    let library = std::env::current_exe().unwrap().with_file_name("libtilerun_capi.so");
    let mut cc = Command::new("cc");
    cc.args(["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Werror", "-Iinclude", source]);
    exits(0, cc.arg(library).arg("-o").arg(&program));

    let outcome = exits(0, Command::new(&program).args(arguments));
    assert_eq!(outcome.stderr, "", "the library never prints");
    let mut valgrind = Command::new("valgrind");
    valgrind.args(["--quiet", "--error-exitcode=9", "--leak-check=full", "--errors-for-leak-kinds=definite,indirect"]);
    exits(0, valgrind.arg(program).args(arguments));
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
