//! From plugins and a config to a compiled program.

use crate::{
    arguments::{free, make, make_handle, required},
    config::TilerunConfig,
    integers::Integers,
    plugins::TilerunPlugins,
    port::{Ports, TilerunPort},
    status::{Result, TilerunStatus, c_string, guard},
};
use std::ffi::{CString, c_char};
use tilerun::{Error, Job, Report};

/// A compiled program, with the inputs that its config gave it. It serves any number of sessions at once.
pub struct TilerunProgram {
    pub(crate) job: Job,
    pub(crate) integers: Integers,
    inputs: Ports,
    outputs: Ports,
}

/// Reads a config's tensors and compiles its program.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_program_compile(
    config: Option<&TilerunConfig>,
    plugins: Option<&TilerunPlugins>,
    out: *mut *mut TilerunProgram,
) -> TilerunStatus {
    let compile = || {
        let &TilerunConfig(ref config, integers) = required("config", config)?;
        let job = config.compile(required("plugins", plugins)?.0.plugins())?;
        let inputs = Ports::of_program(job.program.inputs(), Integers::Kept);
        let outputs = Ports::of_program(job.program.outputs(), integers);
        Ok(TilerunProgram { job, integers, inputs, outputs })
    };
    // SAFETY: the header's rules.
    unsafe { make_handle(out, compile) }
}

/// Lists a program's inputs, with the patterns' sizes as they were planned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_program_inputs(
    program: Option<&TilerunProgram>,
    ports: *mut *const TilerunPort,
    count: *mut usize,
) -> TilerunStatus {
    // SAFETY: the header's rules.
    guard(|| unsafe { required("program", program)?.inputs.show(ports, count) })
}

/// Lists a program's outputs, so that their buffers can be made before any run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_program_outputs(
    program: Option<&TilerunProgram>,
    ports: *mut *const TilerunPort,
    count: *mut usize,
) -> TilerunStatus {
    // SAFETY: the header's rules.
    guard(|| unsafe { required("program", program)?.outputs.show(ports, count) })
}

/// The report that a run would give, as JSON, without any floating-point work. Free it with `tilerun_string_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_program_estimate(
    program: Option<&TilerunProgram>,
    out: *mut *mut c_char,
) -> TilerunStatus {
    let estimate = || {
        let TilerunProgram { job, .. } = required("program", program)?;
        report_json(&job.program.estimate(job.inputs.iter().cloned())?)
    };
    // SAFETY: the header's rules.
    unsafe { make(out, estimate) }
}

/// Frees a program. Its sessions keep what they need.
#[unsafe(no_mangle)]
pub extern "C" fn tilerun_program_free(program: Option<Box<TilerunProgram>>) {
    free(program);
}

pub(crate) fn report_json(report: &Report) -> Result<*mut c_char> {
    Ok(c_string(&serde_json::to_string(report).map_err(Error::new)?).into_raw())
}

/// Frees a report.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_string_free(string: *mut c_char) {
    if !string.is_null() {
        // SAFETY: the caller passes back what `report_json` made.
        drop(unsafe { CString::from_raw(string) });
    }
}
