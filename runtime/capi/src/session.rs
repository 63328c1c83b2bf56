//! Running a program.

use crate::{
    TilerunArray, TilerunDType, TilerunProgram,
    arguments::{checked, free, make, make_handle, required, slice, text},
    array::{dtype, with_element},
    program::report_json,
    status::{Result, TilerunStatus, guard, invalid},
};
use std::{
    ffi::{c_char, c_void},
    ops::Range,
};
use tilerun::Session;

/// A program with its own inputs, memory and threads.
pub struct TilerunSession(Session);

/// The caller's memory for a dense input of one run.
#[repr(C)]
pub struct TilerunInput {
    /// The tensor's name in the config.
    pub name: *const c_char,
    /// The elements' type.
    pub dtype: TilerunDType,
    /// Row-major. Memory aligned to 64 bytes is the fastest.
    pub data: *const c_void,
    /// How many elements there are.
    pub count: usize,
}

/// The caller's memory for an output of one run. It may overlap no input and no other output.
#[repr(C)]
pub struct TilerunOutput {
    /// The tensor's name in the config's `[outputs]`.
    pub name: *const c_char,
    /// The elements' type.
    pub dtype: TilerunDType,
    /// Row-major or, if the tensor is sparse, in its pattern's order.
    pub data: *mut c_void,
    /// How many elements there are.
    pub count: usize,
}

/// Starts a session whose inputs are the config's tensors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_session_new(
    program: Option<&TilerunProgram>,
    out: *mut *mut TilerunSession,
) -> TilerunStatus {
    let start = || {
        let TilerunProgram(job) = required("program", program)?;
        Ok(TilerunSession(job.program.session(job.inputs.iter().cloned())?))
    };
    // SAFETY: the header's rules.
    unsafe { make_handle(out, start) }
}

/// Replaces an input with one of the same type and shape. A sparse one may have new values and, if only dynamic ops take
/// it, a new pattern. If it is refused, the session keeps the old one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_session_set_input(
    session: Option<&mut TilerunSession>,
    name: *const c_char,
    array: Option<&TilerunArray>,
) -> TilerunStatus {
    guard(|| {
        // SAFETY: the header's rules.
        let name = unsafe { text("name", name) }?;
        Ok(required("session", session)?.0.set_input(name, &required("array", array)?.0)?)
    })
}

/// Runs the program once, reading and writing the caller's buffers in place. An input that is given no buffer keeps the
/// session's own values. After a run with no buffers at all, `tilerun_session_output` reads the results.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_session_run(
    session: Option<&mut TilerunSession>,
    inputs: *const TilerunInput,
    input_count: usize,
    outputs: *const TilerunOutput,
    output_count: usize,
) -> TilerunStatus {
    // SAFETY: the header's rules; `check_apart` shows that nothing else borrows an output's elements.
    guard(|| unsafe {
        let (inputs, outputs) = (slice("inputs", inputs, input_count)?, slice("outputs", outputs, output_count)?);
        check_apart(inputs, outputs)?;
        let mut run = required("session", session)?.0.bind();
        for input in inputs {
            let name = text("an input's name", input.name)?;
            run = with_element!(input.dtype, T => run.input(name, slice(name, input.data.cast::<T>(), input.count)?)?);
        }
        for output in outputs {
            let name = text("an output's name", output.name)?;
            run = with_element!(output.dtype, T => {
                run.output(name, &mut *checked(name, output.data.cast::<T>(), output.count)?)?
            });
        }
        run.run()?;
        Ok(())
    })
}

fn check_apart(inputs: &[TilerunInput], outputs: &[TilerunOutput]) -> Result<()> {
    let bytes = |code, data: *const c_void, count: usize| -> Result<Range<usize>> {
        Ok(data.addr()..data.addr().saturating_add(count.saturating_mul(dtype(code)?.size())))
    };
    for (number, output) in outputs.iter().enumerate() {
        let own = bytes(output.dtype, output.data, output.count)?;
        let read = inputs.iter().map(|input| bytes(input.dtype, input.data, input.count));
        let written = outputs[..number].iter().map(|other| bytes(other.dtype, other.data, other.count));
        for other in read.chain(written) {
            let other = other?;
            if own.start.max(other.start) < own.end.min(other.end) {
                let count = output.count;
                return Err(invalid(format_args!("output {number}, of {count} elements, overlaps another buffer")));
            }
        }
    }
    Ok(())
}

/// A copy of one of the last run's outputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_session_output(
    session: Option<&TilerunSession>,
    name: *const c_char,
    out: *mut *mut TilerunArray,
) -> TilerunStatus {
    // SAFETY: the header's rules.
    unsafe { make_handle(out, || Ok(TilerunArray(required("session", session)?.0.output(text("name", name)?)?))) }
}

/// The last run's report, as JSON. Free it with `tilerun_string_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_session_report(
    session: Option<&TilerunSession>,
    out: *mut *mut c_char,
) -> TilerunStatus {
    // SAFETY: the header's rules.
    unsafe { make(out, || report_json(&required("session", session)?.0.report())) }
}

/// Ends a session and its threads.
#[unsafe(no_mangle)]
pub extern "C" fn tilerun_session_free(session: Option<Box<TilerunSession>>) {
    free(session);
}
