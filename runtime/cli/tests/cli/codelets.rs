//! Poplar C++ files as plugins, and their vertices as steps.

use crate::tilerun;
use serde_json::Value;
use std::{
    fs,
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Command, Stdio},
};
use tempfile::TempDir;
use tilerun_tests::{Outcome, checkout, exits};

const CHIP: &str = "--set=target.preset=mk2";
const HOST: &str = "--set=target.preset=host";

/// A copy of `codelets.cpp`, with a cache of its own.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("my codelets.cpp", include_str!("codelets.cpp"));
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    fn tilerun(&self) -> Command {
        let mut command = tilerun();
        command.current_dir(&self.0).env("XDG_CACHE_HOME", self.path("cache")).env_remove("TILERUN_CXXFLAGS");
        command
    }

    /// A command that runs one vertex. `x` is the TOML of its input, and `rest` is any more of the step's.
    fn job(&self, vertex: &str, x: &str, rest: &str) -> Command {
        let config = format!(
            "plugins.paths = ['my codelets.cpp']\ntensors.x = {{ {x} }}\noutputs.y = 'y.mtx'\n\
             [[steps]]\nop = '{vertex}'\ninputs = ['x']\noutputs = ['y']\n{rest}"
        );
        self.write("job.toml", &config);
        let mut command = self.tilerun();
        command.args(["run", "job.toml", "--report", "report.json"]);
        command
    }

    fn on_ints(&self, vertex: &str, x: &[i32]) -> Command {
        self.job(vertex, &format!("values = {x:?}, dtype = 'int'"), "")
    }

    /// Runs a command that must succeed, and reads `y`.
    fn result(&self, command: &mut Command) -> Vec<f64> {
        exits(0, command);
        let text = fs::read_to_string(self.path("y.mtx")).unwrap();
        text.lines().filter(|line| !line.starts_with('%')).skip(1).map(|line| line.parse().unwrap()).collect()
    }

    fn compute_cycles(&self, command: &mut Command) -> f64 {
        exits(0, command.args([CHIP, "--set=target.tiles=1"]));
        let report: Value = serde_json::from_slice(&fs::read(self.path("report.json")).unwrap()).unwrap();
        assert_eq!(report["steps"][0]["compared_with"], "counted");
        report["cycles"]["compute"].as_f64().unwrap()
    }
}

#[track_caller]
fn assert_refused(command: &mut Command, mentions: &[&str]) {
    let Outcome { stderr, .. } = exits(1, command);
    assert!(mentions.iter().all(|mention| stderr.contains(mention)), "{mentions:?} are not all in: {stderr}");
}

#[test]
fn without_a_compiler_the_error_says_what_to_install() {
    let folder = Folder::new();
    assert_refused(folder.on_ints("Gain", &[1]).env("PATH", "").env_remove("TILERUN_CLANG"), &["apt install clang-16"]);
    assert_refused(folder.on_ints("Gain", &[1]).env("TILERUN_CLANG", "true"), &["clang 16 or later", "TILERUN_CLANG"]);
}

#[test]
#[ignore = "needs clang"]
fn each_kind_of_field_and_of_vertex_gives_the_same_on_the_host_and_on_a_chip() {
    let folder = Folder::new();
    for target in [HOST, CHIP] {
        let x = [1, 2, 3, 4, 5, 6, 7];
        assert_eq!(folder.result(folder.on_ints("Workers", &x).arg(target)), [10., 21., 32., 43., 54., 65., 70.]);
        assert_eq!(folder.result(folder.on_ints("Barrier", &x[..2]).arg(target)), [1., 2.]);
        assert_eq!(folder.result(folder.on_ints("UpToTheEnd", &[3, 1, 15]).arg(target)), [2., 0., 0.]);
        assert_eq!(folder.result(folder.on_ints("Updates", &[3]).arg(target)), [81.]);
        let mut halves = folder.job("HalfFields", "values = [3], dtype = 'half'", "");
        assert_eq!(folder.result(halves.arg(target)), [12.]);
        assert!(exits(0, folder.on_ints("Print", &[7, -8]).arg(target)).stdout.contains("<7><-8>"));
        // The second instance's share starts between two multiples of eight bytes.
        let mut squares = folder.job("Squares", "values = [1, 2, 3, 4, 5, 6]", "options.vertices = 2");
        assert_eq!(folder.result(squares.arg(target)), [1., 4., 9., 16., 25., 36.]);

        for (vertex, dtype, sums) in [("half,true", "half", [94., 158.]), ("int,false", "int", [106., 242.])] {
            let x = format!("values = [[1, 2], [3, 4]], dtype = '{dtype}'");
            let options = "options.values = { scale = 2, repeats = [1, 3] }";
            let mut command = folder.job(&format!("demo::Accumulate<{vertex}>"), &x, options);
            command.args([target, "--set=steps.0.inputs=['x','sums']"]);
            command.arg(format!("--set=tensors.sums={{ values = [100, 200], dtype = '{dtype}' }}"));
            assert_eq!(folder.result(&mut command), sums);
        }
    }
}

#[test]
#[ignore = "needs clang"]
fn a_vertexs_mistake_is_an_error_that_says_where() {
    let folder = Folder::new();
    let mistakes: [(_, &[_], _); 13] = [
        ("ReadsPast", &[1, 2, 3], "reads element 3 of field `x`, which has 3"),
        ("Indexes", &[0, -2], "writes element -2 of field `y`"),
        ("Indexes", &[0, 1 << 30], "writes element 1073741824 of field `y`"),
        ("WritesInput", &[1], "writes to `x`, which it may only read"),
        ("LocalArray", &[0, 3], "byte 12 of an array that is no field"),
        ("ConstantArray", &[0, 1 << 28], "reads byte 1073741824 of an array that is no field, which has 12"),
        ("StaticArray", &[0, 3], "writes byte 24 of an array that is no field, which has 24"),
        ("MemberArray", &[0, 1 << 28], "of its own object"),
        ("Asserts", &[1, 3], "my codelets.cpp:"),
        ("Fails", &[1], "returned false"),
        ("Divide", &[1, 0], "divided an integer by zero"),
        ("Recurses", &[1], "nest more deeply"),
        ("Assembly", &[1], "inline assembly"),
    ];
    for (number, (vertex, x, mention)) in mistakes.into_iter().enumerate() {
        assert_refused(folder.on_ints(vertex, x).arg([HOST, CHIP][number % 2]), &[vertex, "tile 0", mention]);
    }
}

#[test]
#[ignore = "needs clang"]
fn cycles_follow_the_two_pipelines() {
    let folder = Folder::new();
    let per_element = |vertex, dtype, options| {
        let [few, many] = [1200, 2400].map(|len| {
            let x = format!("values = {:?}, dtype = '{dtype}'", vec![3; len]);
            folder.compute_cycles(&mut folder.job(vertex, &x, options))
        });
        (many - few) / 1200.0
    };
    // One worker issues in every sixth cycle. A term is two elements, and takes two loads, a product and a sum.
    assert_eq!(per_element("Dot", "float", "options.shapes = [[1]]"), 6.0 * 4.0 / 2.0);
    assert_eq!(per_element("Dot", "float", "options = { shapes = [[6]], vertices = 6 }"), 4.0 / 2.0);
    assert_eq!(per_element("Squares", "float", ""), 2.0 * per_element("PairedSquares", "float", ""));
    assert!(per_element("Divide", "int", "") > 20.0 * per_element("Gain", "int", "options.vertices = 1"));
}

#[test]
#[ignore = "needs clang"]
fn defines_folders_and_edits_are_noticed_and_two_processes_share_the_cache() {
    let folder = Folder::new();
    folder.on_ints("Gain", &[5]);
    let start = |_| folder.tilerun().args(["estimate", "job.toml", CHIP]).stdout(Stdio::null()).spawn().unwrap();
    assert_eq!([0, 1].map(start).map(|mut child| child.wait().unwrap().success()), [true; 2]);
    assert_eq!(folder.result(folder.on_ints("Gain", &[5]).arg("--set=plugins.defines=['GAIN=3']")), [15.]);

    fs::create_dir(folder.path("more")).unwrap();
    folder.write("my codelets.cpp", &format!("#include <gain.h>\n{}", include_str!("codelets.cpp")));
    let with_header = |gain: &str| {
        folder.write("more/gain.h", &format!("#define GAIN {gain}\r\n"));
        let mut command = folder.on_ints("Gain", &[5]);
        command.arg("--set=plugins.include=['more']");
        command
    };
    assert_eq!(folder.result(&mut with_header("4")), [20.]);
    assert_eq!(folder.result(&mut with_header("6")), [30.]);
    assert_refused(&mut with_header("unheard_of"), &["my codelets.cpp:", "undeclared identifier 'unheard_of'\n"]);
    assert_refused(folder.tilerun().arg("vertices").env("TILERUN_PLUGIN_PATH", "my codelets.cpp"), &["gain.h"]);
}

#[test]
#[ignore = "needs clang"]
fn ctrl_c_stops_a_vertex_that_never_ends() {
    let folder = Folder::new();
    for (vertex, x) in [("Endless", &[1][..]), ("Circles", &[0; 256])] {
        let mut child = folder.on_ints(vertex, x).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        assert_eq!(BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "started");
        exits(0, Command::new("kill").args(["-INT", &child.id().to_string()]));
        assert!(!child.wait().unwrap().success());
    }
}

#[test]
#[ignore = "needs clang"]
fn checking_a_file_compiles_its_vertices_and_names_those_that_cannot_run() {
    let folder = Folder::new();
    let example = checkout().join("config/cpp/smooth.cpp");
    assert!(exits(0, folder.tilerun().arg("check-plugin").arg(&example)).stdout.contains("Smooth"));
    let text = fs::read_to_string(example).unwrap().replace("return true;", "asm(\"exitz $mzero\");");
    folder.write("assembled.cpp", &text);
    assert_refused(folder.tilerun().args(["check-plugin", "assembled.cpp"]), &["Smooth", "inline assembly"]);
}
