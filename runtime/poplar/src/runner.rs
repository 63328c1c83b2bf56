//! Compiled graphs, their streams and their reports.

use crate::{
    boundary::{Handle, Text, bytes_mut, functions, handle, lend, list},
    summary,
};
use serde_json::{Map, Value};
use std::{
    ffi::{c_char, c_void},
    path::{Path, PathBuf},
};
use tilerun::{
    Error, Result,
    explicit::{Action, Graph, Runner, Streams, Tensor},
};
use tilerun_model::{Context, ensure};

const OPTIONS_VARIABLE: &str = "POPLAR_ENGINE_OPTIONS";
const REPORT_OPTIONS: [&str; 3] =
    ["autoReport.all", "autoReport.outputExecutionProfile", "autoReport.outputGraphProfile"];

pub struct Engine {
    runner: Runner,
    /// Where its reports go, if it has been asked for any.
    report_folder: Option<PathBuf>,
}

impl Engine {
    fn write_reports(&self, folder: &Path) -> Result<()> {
        let profile = self.runner.profile();
        let report = serde_json::to_string_pretty(&profile.report).map_err(Error::new)?;
        let page = tilerun_cli::views::page::render(&profile, None, "A Poplar program");
        std::fs::create_dir_all(folder).context(|| folder.display())?;
        for (name, text) in [("report.json", report), ("profile.html", page)] {
            let path = folder.join(name);
            std::fs::write(&path, text).context(|| path.display())?;
        }
        Ok(())
    }
}

/// The environment's options override the program's own.
fn report_folder(mut options: Map<String, Value>) -> Result<Option<PathBuf>> {
    if let Some(text) = std::env::var(OPTIONS_VARIABLE).ok().filter(|text| !text.trim().is_empty()) {
        options.extend(serde_json::from_str::<Map<_, _>>(&text).context(|| OPTIONS_VARIABLE)?);
    }
    let is_set = |key: &&str| options.get(*key).is_some_and(|value| value == "true" || value == true);
    let folder = options.get("autoReport.directory").and_then(Value::as_str).unwrap_or(".");
    REPORT_OPTIONS.iter().any(is_set).then(|| std::path::absolute(folder).context(|| folder)).transpose()
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct HostStreams {
    engine: *mut c_void,
    room: extern "C" fn(*mut c_void, usize, usize) -> *mut u8,
    finish: extern "C" fn(*mut c_void, usize) -> bool,
}

/// The C++ side has the exception, and throws that in place of this.
const FAILED_STREAM: &str = "a stream failed";

impl Streams for HostStreams {
    fn source(&mut self, stream: usize, bytes: usize) -> Result<&[u8]> {
        let first = (self.room)(self.engine, stream, bytes);
        ensure!(!first.is_null(), "{FAILED_STREAM}");
        // SAFETY: `room` gives so many bytes, which last until `finish`.
        Ok(unsafe { list(first, bytes) })
    }

    fn sink(&mut self, stream: usize, bytes: usize) -> Result<&mut [u8]> {
        let first = (self.room)(self.engine, stream, bytes);
        ensure!(!first.is_null(), "{FAILED_STREAM}");
        // SAFETY: as above.
        Ok(unsafe { bytes_mut(first, bytes) })
    }

    fn finish(&mut self, stream: usize) -> Result<()> {
        ensure!((self.finish)(self.engine, stream), "{FAILED_STREAM}");
        Ok(())
    }
}

/// A destructor cannot throw, so a report that cannot be written is told of here.
#[unsafe(no_mangle)]
pub extern "C" fn tr_runner_free(engine: Handle<Engine>) {
    if let Some(engine) = engine
        && let Some(folder) = &engine.report_folder
        && let Err(error) = tilerun_sdk::__private::catch_panic(|| engine.write_reports(folder))
    {
        eprintln!("error: the reports were not written: {error}");
    }
}

functions! {
    fn tr_compile(graph: &mut Graph, programs: *const &Action, count: usize) -> Handle<Engine> {
        // SAFETY: the crate's rule.
        let programs: Vec<Action> = unsafe { list(programs, count) }.iter().copied().cloned().collect();
        Ok(handle(Engine { runner: graph.compile(&programs)?, report_folder: None }))
    }

    fn tr_set_options(engine: &mut Engine, options: *const [Text; 2], count: usize) -> bool {
        // SAFETY: the crate's rule.
        let pairs = unsafe { list(options, count) }.iter().map(|[key, value]| (key.get(), value.get().into()));
        engine.report_folder = report_folder(pairs.collect())?;
        Ok(true)
    }

    fn tr_run(engine: &mut Engine, program: usize, streams: &HostStreams) -> bool {
        engine.runner.run(program, &mut { *streams }).map(|()| true)
    }

    fn tr_read(engine: &mut Engine, tensor: &Tensor, to: *mut u8, bytes: usize) -> bool {
        // SAFETY: the crate's rule.
        engine.runner.read(tensor, unsafe { bytes_mut(to, bytes) }).map(|()| true)
    }

    fn tr_write(engine: &mut Engine, tensor: &Tensor, from: *const u8, bytes: usize) -> bool {
        // SAFETY: the crate's rule.
        engine.runner.write(tensor, unsafe { list(from, bytes) }).map(|()| true)
    }

    fn tr_set_recording(engine: &mut Engine, is_recording: bool) -> bool {
        engine.runner.set_recording(is_recording);
        Ok(true)
    }

    fn tr_forget_runs(engine: &mut Engine) -> bool {
        engine.runner.forget_runs();
        Ok(true)
    }

    fn tr_summary(engine: &mut Engine, shows_steps: bool) -> *const c_char {
        Ok(lend(&summary::render(&engine.runner.profile(), shows_steps)))
    }
}
