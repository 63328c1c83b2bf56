//! No command loses a user's file.

use crate::tilerun;
use std::{
    collections::BTreeMap,
    fs::{self, File},
    os::unix::{
        fs::symlink,
        process::{CommandExt, ExitStatusExt},
    },
    path::PathBuf,
    process::{Child, Command, Stdio},
};
use tempfile::TempDir;
use tilerun_tests::{checkout, exits, plugin};

const JOB: &str = "target = { preset = 'bow', tiles = 4 }
tensors.x.file = 'x.npy'
tensors.w = { file = 'index.json', key = 'w' }
steps = [{ op = 'popops.add', inputs = ['x', 'w'], outputs = ['y'] }]
outputs.y = 'y.npy'
";

/// A job, its inputs and an earlier output.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.run(
            "tensors = { x.values = [1, 2], w.values = [3, 4] }\noutputs = { x = 'x.npy', w = 'shard.safetensors' }",
        );
        folder.write("index.json", r#"{"weight_map": {"w": "shard.safetensors"}}"#);
        folder.write("job.toml", JOB);
        folder.write("y.npy", "earlier");
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: &str) {
        fs::write(self.path(name), content).unwrap();
    }

    /// A command line, split at its spaces.
    fn command(&self, line: &str) -> Command {
        let mut command = tilerun();
        command.current_dir(&self.0).args(line.split(' '));
        command
    }

    fn run(&self, config: &str) {
        self.write("other.toml", config);
        exits(0, &mut self.command("run other.toml"));
    }

    /// Every name in the folder, with its bytes if it is a file.
    fn contents(&self) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
        let paths = self.0.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
        paths.map(|path| (path.clone(), path.is_file().then(|| fs::read(path).unwrap()))).collect()
    }

    #[track_caller]
    fn assert_refused(&self, command: &mut Command, cause: &str) {
        let before = self.contents();
        let message = exits(1, command).stderr;
        assert!(message.contains(cause), "{command:?}: {message}");
        assert!(self.contents() == before, "{command:?} changed the folder");
    }

    /// The numbers of an array, by way of a Matrix Market file.
    fn numbers(&self, file: &str, key: &str) -> Vec<f64> {
        self.run(&format!("tensors.t = {{ file = '{file}', key = '{key}' }}\noutputs.t = 't.mtx'"));
        fs::read_to_string(self.path("t.mtx")).unwrap().lines().skip(2).map(|line| line.parse().unwrap()).collect()
    }
}

const SIDE_FLAGS: [&str; 5] = [
    "run job.toml --report",
    "run job.toml --trace",
    "estimate job.toml --profile",
    "sweep job.toml --vary target.tiles=2,4 --csv",
    "sweep job.toml --vary target.tiles=2,4 --csv new.csv --plot",
];

#[test]
fn no_flag_writes_over_a_file_that_the_config_names() {
    let folder = Folder::new();
    fs::create_dir(folder.path("sub")).unwrap();
    symlink("x.npy", folder.path("soft")).unwrap();
    fs::hard_link(folder.path("job.toml"), folder.path("hard")).unwrap();
    for flag in SIDE_FLAGS {
        for (victim, role) in [
            ("job.toml", "the config job.toml"),
            ("hard", "the config job.toml"),
            ("sub/../x.npy", "the input x.npy"),
            ("unmade/../x.npy", "the input x.npy"),
            ("soft", "the input x.npy"),
            ("index.json", "the input index.json"),
            ("shard.safetensors", "shard shard.safetensors"),
            ("y.npy", "the output y.npy"),
        ] {
            folder.assert_refused(&mut folder.command(&format!("{flag} {victim}")), role);
        }
    }
    fs::copy(folder.path("x.npy"), folder.path("z.npy")).unwrap();
    folder.assert_refused(
        &mut folder.command("sweep job.toml --vary tensors.x.file=x.npy,z.npy --csv z.npy"),
        "the input",
    );
}

#[test]
fn nothing_writes_over_a_model_or_a_plugin() {
    let folder = Folder::new();
    fs::copy(checkout().join("config/data/encoder.onnx"), folder.path("m.onnx")).unwrap();
    fs::copy(plugin("beta"), folder.path("beta.so")).unwrap();
    symlink("m.onnx", folder.path("m.npy")).unwrap();
    for (line, role) in [
        ("estimate m.onnx --dim batch=1 --dim length=4 --report m.onnx", "the model m.onnx"),
        ("run job.toml --set steps=[{model='m.onnx'}] --trace m.onnx", "the model m.onnx"),
        ("run job.toml --set steps=[{model='m.onnx'}] --set outputs.y=m.npy", "the model m.onnx"),
        ("run job.toml --set plugins.paths=['.'] --report beta.so", "the plugin library"),
    ] {
        folder.assert_refused(&mut folder.command(line), role);
    }
}

#[test]
fn two_flags_may_not_name_one_file() {
    let folder = Folder::new();
    folder.write("a", "earlier");
    fs::hard_link(folder.path("a"), folder.path("b")).unwrap();
    symlink("new", folder.path("dangling")).unwrap();
    for (report, trace) in [("a", "b"), ("new", "./new"), ("new", "dangling"), ("/dev/stdout", "/dev/fd/1")] {
        folder.assert_refused(
            &mut folder.command(&format!("run job.toml --report {report} --trace {trace}")),
            "same file",
        );
    }
    exits(0, &mut folder.command("run job.toml --report /dev/null --trace /dev/null"));
}

#[test]
fn an_array_goes_back_under_its_key_and_the_others_stay() {
    let folder = Folder::new();
    let negate = "steps = [{ op = 'popops.neg', inputs = ['t'], outputs = ['t'] }]";
    for file in ["m.npz", "m.safetensors"] {
        folder.run(&format!("tensors.a.values = [1, 2]\noutputs.a = '{file}'"));
        // The only array of a file needs no key, and so a result of any name takes its place.
        folder.run(&format!(
            "tensors.t.file = '{file}'\nsteps = [{{ op = 'popops.add', inputs = ['t', 't'], outputs = ['u'] }}]\noutputs.u = '{file}'"
        ));
        folder.run(&format!("tensors.b.values = [3]\noutputs.b = '{file}'"));
        folder.run(&format!("tensors.t = {{ file = '{file}', key = 'b' }}\n{negate}\noutputs.t = './{file}'"));
        assert_eq!([folder.numbers(file, "a"), folder.numbers(file, "b")], [vec![2.0, 4.0], vec![-3.0]]);
    }
    folder.run(&format!("tensors.t = {{ file = 'index.json', key = 'w' }}\n{negate}\noutputs.t = 'shard.safetensors'"));
    assert_eq!(folder.numbers("index.json", "w"), [-3.0, -4.0]);
}

#[test]
fn a_file_on_standard_output_has_it_to_itself() {
    let folder = Folder::new();
    let run = exits(0, &mut folder.command("run job.toml --report /dev/stdout"));
    assert_eq!(serde_json::from_str::<serde_json::Value>(&run.stdout).unwrap()["schema"], 1);
    assert!(run.stderr.contains("cycles"));
    let sweep = exits(0, &mut folder.command("sweep job.toml --vary target.tiles=2,4 --csv /dev/stdout"));
    let first_cells: Vec<_> = sweep.stdout.lines().map(|line| line.split(',').next().unwrap()).collect();
    assert_eq!(first_cells, ["target.tiles", "2", "4"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_summary_that_cannot_be_printed_leaves_the_earlier_files() {
    let folder = Folder::new();
    folder.write("side", "earlier");
    for line in ["run job.toml --report side", "sweep job.toml --vary target.tiles=2,4 --csv side"] {
        let full = File::options().write(true).open("/dev/full").unwrap();
        folder.assert_refused(folder.command(line).stdout(full), "standard output");
    }
}

#[test]
fn a_file_that_cannot_be_written_whole_leaves_the_earlier_one() {
    let folder = Folder::new();
    folder.write("table.csv", "earlier");
    folder.run("tensors.a.values = [1]\noutputs.a = 'm.npz'");
    let many_tiles: Vec<_> = (1..=40).map(|tiles| tiles.to_string()).collect();
    let sweep = format!("sweep job.toml --csv table.csv --vary target.tiles={}", many_tiles.join(","));
    let run = "run job.toml --set tensors.big.random.shape=[9999] --set outputs.big=m.npz";
    for (line, file) in [(&*sweep, "table.csv"), (run, "m.npz")] {
        let mut shell = Command::new("sh");
        shell.current_dir(&folder.0).args(["-c", r#"ulimit -f 1 && exec "$0" "$@""#]).arg(tilerun().get_program());
        folder.assert_refused(shell.args(line.split(' ')), &format!("error: {file}"));
    }
}

/// Starts a run whose report goes to a pipe that nobody reads yet, and waits until its output has a temporary file.
fn start_stalled_run(folder: &Folder, signal: i32, disposition: libc::sighandler_t) -> Child {
    let mut command = folder.command("run job.toml --set outputs.y=new/y.npy --report pipe");
    // SAFETY: `signal` may be called between `fork` and `exec`.
    unsafe { command.pre_exec(move || Ok(_ = libc::signal(signal, disposition))) };
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    // The summary is printed once all files are staged.
    std::io::Read::read_exact(child.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    assert_eq!(folder.path("new").read_dir().unwrap().count(), 1);
    child
}

fn send(signal: i32, child: &Child) {
    // SAFETY: the call takes no pointers, and the child has not been waited for, so the id is still its own.
    assert_eq!(unsafe { libc::kill(child.id() as i32, signal) }, 0);
}

#[test]
fn a_signal_leaves_no_temporary_file_unless_it_is_ignored() {
    let folder = Folder::new();
    exits(0, Command::new("mkfifo").arg(folder.path("pipe")));
    let before = folder.contents();
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        let mut child = start_stalled_run(&folder, signal, libc::SIG_DFL);
        send(signal, &child);
        assert_eq!(child.wait().unwrap().signal(), Some(signal));
        assert!(folder.contents() == before);
    }
    let mut child = start_stalled_run(&folder, libc::SIGHUP, libc::SIG_IGN);
    send(libc::SIGHUP, &child);
    assert!(fs::read_to_string(folder.path("pipe")).unwrap().contains("schema"));
    assert!(child.wait().unwrap().success() && folder.path("new/y.npy").is_file());
}

#[test]
fn a_tensor_goes_back_to_its_file_with_its_digits_unless_it_is_converted() {
    const BANNER: &str = "%%MatrixMarket matrix array real general\n1 2\n";
    let folder = Folder::new();
    let written_back = |numbers: &str, keys: &str, steps: &str| {
        folder.write("w.mtx", &format!("{BANNER}{numbers}"));
        folder.run(&format!("tensors.w = {{ file = 'w.mtx'{keys} }}\nsteps = [{steps}]\noutputs.w = 'w.mtx'"));
        fs::read_to_string(folder.path("w.mtx")).unwrap().replace(BANNER, "")
    };
    let negate = |result| format!("{{ op = 'popops.neg', inputs = ['w'], outputs = ['{result}'] }}");
    assert_eq!(written_back("1e300\n0.1\n", ", keep = 0.5, sparse = false", ""), "1e300\n0.0\n");
    assert_eq!(written_back("0.1\n0.5\n", ", dtype = 'half'", &negate("y")), "0.1\n0.5\n");
    assert_eq!(written_back("0.1\n0.5\n", ", dtype = 'half'", ""), "0.0999755859375\n0.5\n");
    assert_eq!(written_back("2\n0.5\n", "", &negate("w")), "-2.0\n-0.5\n");
}
