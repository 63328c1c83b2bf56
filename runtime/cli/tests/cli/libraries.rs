//! What only a whole process shows of the plugin boundary: what is printed, and how it exits.

use crate::tilerun;
use std::{fs, path::Path, process::Command};
use tempfile::TempDir;
use tilerun_tests::{exits, plugin};

/// `tilerun run` on one step, with plugins from `path`. The folder holds the config.
fn command(path: &Path, step: &str) -> (Command, TempDir) {
    let folder = TempDir::new().unwrap();
    let config = format!(
        "target.preset = 'mk2'\nplugins.paths = [{path:?}]\ntensors.x.random = {{ shape = [512, 512], seed = 1 }}\n\
         steps = [{{ inputs = ['x'], outputs = ['y'], {step} }}]"
    );
    fs::write(folder.path().join("job.toml"), config).unwrap();
    let mut command = tilerun();
    command.current_dir(&folder).args(["run", "job.toml"]);
    (command, folder)
}

#[test]
fn the_command_reports_a_panic_in_one_line() {
    // Half of the random input is negative, so with no other fault it is the vertex that panics.
    for fault in ["", "planner", "scratch size"] {
        let (mut command, _folder) =
            command(&plugin("faulty"), &format!("op = 'faulty.apply', options.fault = '{fault}'"));
        let stderr = exits(1, command.env("RUST_BACKTRACE", "1")).stderr;
        assert!(stderr.contains("faulty.rs:") && !stderr.contains("panicked"), "{stderr}");
        assert_eq!(stderr.lines().count(), 1, "{stderr}");
    }
}

#[test]
fn a_plugin_with_thread_locals_exits_cleanly() {
    for threads in ["1", "4"] {
        let (mut command, _folder) = command(&plugin("alpha"), "op = 'alpha.apply'");
        assert!(exits(0, command.args(["--threads", threads])).stderr.contains("a thread of alpha ends"));
    }
}

#[test]
fn log_lines_obey_rust_log() {
    for (filter, shown) in [
        (None, [true, false, false]),
        (Some("off"), [false; 3]),
        (Some("info"), [true, true, false]),
        (Some("alpha=debug"), [true; 3]),
        (Some("beta=debug"), [false; 3]),
    ] {
        let (mut command, _folder) = command(&plugin("alpha"), "op = 'alpha.apply'");
        let stderr = exits(0, command.envs(filter.map(|filter| ("RUST_LOG", filter)))).stderr;
        let lines = ["alpha warns", "alpha is planning", "alpha explains"];
        assert_eq!(lines.map(|line| stderr.contains(line)), shown, "{filter:?}: {stderr}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_foreign_file_is_an_error_if_named_and_a_warning_if_met() {
    let folder = TempDir::new().unwrap();
    let file = |name: &str, bytes: &[u8]| {
        let path = folder.path().join(name);
        fs::write(&path, bytes).unwrap();
        path
    };
    let compiled = |name: &str, source: &str| {
        let library = folder.path().join(name);
        exits(0, Command::new("cc").args(["-shared", "-fPIC", "-o"]).arg(&library).arg(file("c.c", source.as_bytes())));
        library
    };
    let mut other_cpu = fs::read(plugin("beta")).unwrap();
    file("libbeta.so", &other_cpu);
    // The ELF header's e_machine: MIPS.
    other_cpu[18] = 8;

    let foreign = [
        (file("libempty.so", b""), "not a whole shared library"),
        (file("libtext.so", b"INPUT(libc.so.6)"), "not a whole shared library"),
        (file("libmips.so", &other_cpu), "built for another kind of CPU"),
        (compiled("libother.so", "__attribute__((constructor)) void start(void) { __builtin_trap(); }"), "not export"),
        (compiled("libnull.so", "void *tilerun_plugin_entry(void) { return 0; }"), "not a tilerun plugin"),
        (compiled("libdata.so", "int tilerun_plugin_entry;"), "not a tilerun plugin"),
        (compiled("libzeros.so", "long z[32]; void *tilerun_plugin_entry(void) { return z; }"), "not a tilerun plugin"),
        (compiled("libunmet.so", "void *lost(void); void *tilerun_plugin_entry(void) { return lost(); }"), "lost"),
    ];
    let (mut scan, _folder) = command(folder.path(), "op = 'beta.apply'");
    let warnings = exits(0, &mut scan).stderr;
    for (library, cause) in foreign {
        let error = exits(1, tilerun().arg("check-plugin").arg(&library)).stderr;
        assert!(error.contains(library.to_str().unwrap()) && error.contains(cause), "{error}");
        assert!(warnings.contains(error.strip_prefix("error: ").unwrap()), "{warnings}");
    }
}

#[test]
fn a_function_that_an_older_table_lacks_is_not_called() {
    for (name, forwards_logs) in [("beta", true), ("older", false)] {
        let (mut command, _folder) = command(&plugin(name), &format!("op = '{name}.apply'"));
        assert_eq!(exits(0, command.env("RUST_LOG", "info")).stderr.contains("is planning"), forwards_logs);
    }
}

#[test]
fn check_plugin_looks_for_what_a_plugin_requires() {
    let mut check = tilerun();
    check.arg("check-plugin").arg(plugin("needy"));
    assert!(exits(1, &mut check).stderr.contains("plugin needy requires plugin `beta`"));
    exits(0, check.env("TILERUN_PLUGIN_PATH", plugin("beta")));
}
