//! Builds Poplar programs as their users do, with the SDK that `scripts/poplar-sdk` makes.

use serde_json::Value;
use std::{fs, path::Path, process::Command};
use tempfile::TempDir;
use tilerun_tests::{Outcome, checkout, exits};

/// A folder with an SDK, and with copies of a folder's files.
struct Workshop(TempDir);

impl Workshop {
    fn new(sources: &str) -> Self {
        let workshop = Self(tempfile::tempdir().unwrap());
        let built = workshop.0.path().join("built");
        // Cargo leaves a library that it builds for tests beside them.
        let library = std::env::current_exe().unwrap().with_file_name("libpoplar.so");
        fs::create_dir(&built).unwrap();
        for file in [&library, Path::new(env!("CARGO_BIN_EXE_popc"))] {
            std::os::unix::fs::symlink(file, built.join(file.file_name().unwrap())).unwrap();
        }
        exits(0, Command::new(checkout().join("scripts/poplar-sdk")).arg(workshop.0.path().join("the sdk")).arg(built));
        exits(0, Command::new("cp").arg("-R").arg(checkout().join(sources).join(".")).arg(workshop.0.path()));
        workshop
    }

    #[track_caller]
    fn shell(&self, code: i32, line: &str) -> Outcome {
        let mut command = Command::new("bash");
        command.current_dir(&self.0).env("XDG_CACHE_HOME", self.0.path().join("cache"));
        command.env_remove("TILERUN_TARGET").env_remove("POPLAR_ENGINE_OPTIONS");
        exits(code, command.args(["-c", &format!("source 'the sdk/enable.sh' && {line}")]))
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }
}

#[test]
#[ignore = "needs g++ and clang"]
fn a_program_checks_each_part_of_the_api() {
    let workshop = Workshop::new("runtime/poplar/tests/programs");
    workshop
        .shell(0, "g++ -std=c++11 -Wall -Wextra -Werror api.cpp -lpoplar -lpopops -lpoplin -lpopnn -lpopsparse -o api");
    let checked = workshop.shell(0, "./api").stdout;
    assert_eq!(checked, "views vertices control loops memory streams popops types products mistakes\n");
}

#[test]
#[ignore = "needs g++ and clang"]
fn the_example_builds_with_its_makefile_and_gets_a_profile_of_its_chips() {
    let workshop = Workshop::new("config/cpp");
    workshop.shell(0, "make -B");
    let options = r#"POPLAR_ENGINE_OPTIONS='{"autoReport.all": "true", "autoReport.directory": "out"}'"#;
    let printed = workshop.shell(0, &format!("{options} TILERUN_TARGET=bow ./main 2")).stdout;

    let report: Value = serde_json::from_str(&workshop.read("out/report.json")).unwrap();
    let steps = report["steps"].as_array().unwrap();
    let timed = steps.iter().filter(|step| step["name"] == "smooth" || step["op"] == "copy");
    let cycles: u64 = timed.map(|step| step["cycles"]["total"].as_u64().unwrap()).sum();
    assert_eq!(printed, format!("The pixels still add up to 1, after {cycles} cycles.\n"));
    assert_eq!(report["target"]["preset"], "bow");
    assert!(report["cycles"]["links"].as_u64().unwrap() > 0);
    assert!(["chip 0", "chip 1", "Smooth"].iter().all(|name| workshop.read("out/profile.html").contains(name)));

    let refusal = workshop.shell(1, "echo 'int x = unheard_of;' >broken.cpp && popc broken.cpp -o broken.gp").stderr;
    assert!(refusal.contains("broken.cpp:1:9: error"), "{refusal}");
}
