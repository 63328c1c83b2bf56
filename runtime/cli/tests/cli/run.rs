//! `run`: the main job, and what a failure leaves behind.

use crate::tilerun;
use std::{fs, path::Path, process::Command};
use tilerun_tests::{checkout, exits};

const RANDOM: &str = "tensors.y.random = { shape = [100000], seed = 1 }\noutputs.y = 'y.npy'\n";

fn job_with_an_earlier_output(folder: &Path) -> std::path::PathBuf {
    fs::write(folder.join("y.npy"), "earlier").unwrap();
    fs::write(folder.join("job.toml"), RANDOM).unwrap();
    folder.join("job.toml")
}

fn assert_untouched(folder: &Path) {
    assert_eq!(fs::read_to_string(folder.join("y.npy")).unwrap(), "earlier");
    assert_eq!(folder.read_dir().unwrap().count(), 2);
}

#[test]
fn the_main_job_shows_this_cpu_and_a_bow() {
    let folder = tempfile::tempdir().unwrap();
    let output = format!("outputs.y={}", folder.path().join("y.npy").display());
    let mut command = tilerun();
    command.current_dir(checkout()).args(["run", "config/sparse-matmul.toml", "--compare", "bow", "--set", &output]);
    let summary = exits(0, &mut command).stdout;
    for expected in ["host: ", "on this CPU", "bow: 1,472 tiles", "cycles", "fullest tile"] {
        assert!(summary.contains(expected), "{expected:?} is not in {summary}");
    }
    assert!(fs::metadata(folder.path().join("y.npy")).unwrap().len() > 256 * 256 * 4);
}

#[test]
fn a_wrong_config_exits_1_and_a_wrong_command_line_2() {
    let folder = tempfile::tempdir().unwrap();
    let job = job_with_an_earlier_output(folder.path());
    assert!(exits(1, tilerun().arg("run").arg(&job).args(["--set", "target.tilez=1"])).stderr.contains("`tiles`"));
    exits(2, tilerun().arg("run").arg(&job).args(["--threads", "0"]));
    assert_untouched(folder.path());
}

#[cfg(unix)]
#[test]
fn a_file_that_cannot_grow_leaves_the_earlier_one() {
    let folder = tempfile::tempdir().unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"ulimit -f 8 && exec "$0" run "$1""#]).arg(tilerun().get_program());
    assert!(exits(1, shell.arg(job_with_an_earlier_output(folder.path()))).stderr.contains("y.npy"));
    assert_untouched(folder.path());
}

#[test]
fn a_closed_pipe_ends_the_program_quietly() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let outcome = exits(0, tilerun().env("RUST_LOG", "error").arg("vertices").stdout(writer));
    assert_eq!(outcome.stderr, "");
}

#[test]
fn a_report_of_schema_1_opens_whole() {
    let stored: serde_json::Value = serde_json::from_str(include_str!("report-1.json")).unwrap();
    let report: tilerun::Report = serde_json::from_value(stored.clone()).unwrap();
    assert_holds(&serde_json::to_value(report).unwrap(), &stored);
}

/// Later releases may add keys.
fn assert_holds(whole: &serde_json::Value, part: &serde_json::Value) {
    match part {
        serde_json::Value::Object(keys) => keys.iter().for_each(|(key, part)| assert_holds(&whole[key], part)),
        serde_json::Value::Array(items) => {
            items.iter().enumerate().for_each(|(index, part)| assert_holds(&whole[index], part))
        }
        _ => assert_eq!(whole, part),
    }
}
