//! Running a program.

use crate::{
    arguments::{checked, free, make, make_handle, required, slice, text},
    array::{TILERUN_DTYPE_INT, TilerunArray, with_element},
    buffer::{Buffer, Extent, Lent, TilerunInput, TilerunOutput, TilerunShapedInput, TilerunShapedOutput, check_apart},
    integers::{self, Integers},
    program::{TilerunProgram, report_json},
    status::{Result, TilerunStatus, guard, refused},
};
use std::{collections::HashMap, ffi::c_char};
use tilerun::{DType, Outline, Session, Values};

/// A program with its own inputs and memory.
pub struct TilerunSession {
    session: Session,
    input_shapes: DenseShapes,
    output_shapes: DenseShapes,
    /// Room to sort a run's buffers in.
    extents: Vec<Extent>,
    integers: Integers,
    /// Each int64 or bool output, which may be given a buffer of ints.
    narrowed: HashMap<String, Outline>,
}

/// The shape of each dense tensor, by name.
struct DenseShapes(HashMap<String, Vec<usize>>);

impl DenseShapes {
    fn new<'a>(outlines: impl Iterator<Item = (&'a str, Outline)>) -> Self {
        let dense = outlines.filter(|(_, outline)| outline.pattern().is_none());
        Self(dense.map(|(name, outline)| (name.into(), outline.shape().into())).collect())
    }

    /// The runtime itself refuses an unknown name, and counts a sparse tensor's values.
    fn check(&self, name: &str, buffer: &Lent) -> Result<()> {
        match self.0.get(name).zip(buffer.shape) {
            Some((needed, given)) if needed != given => {
                Err(refused(format_args!("`{name}` has shape {needed:?}, not {given:?}")))
            }
            _ => Ok(()),
        }
    }
}

/// Starts a session whose inputs are the config's tensors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_session_new(
    program: Option<&TilerunProgram>,
    out: *mut *mut TilerunSession,
) -> TilerunStatus {
    let start = || {
        let TilerunProgram { job, integers, .. } = required("program", program)?;
        let narrowed =
            job.program.outputs().filter(|(_, outline)| matches!(outline.dtype(), DType::Int64 | DType::Bool));
        Ok(TilerunSession {
            session: job.program.session(job.inputs.iter().cloned())?,
            input_shapes: DenseShapes::new(job.program.inputs()),
            output_shapes: DenseShapes::new(job.program.outputs()),
            extents: Vec::with_capacity(job.program.inputs().count() + job.program.outputs().count()),
            integers: *integers,
            narrowed: narrowed.map(|(name, outline)| (name.into(), outline)).collect(),
        })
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
        Ok(required("session", session)?.session.set_input(name, required("array", array)?.array())?)
    })
}

/// Runs the program once, reading and writing the caller's buffers in place. An input that is given no buffer keeps the
/// session's own values. After a run with no buffers at all, `tilerun_session_output` reads the results.
///
/// It checks only each buffer's type and count: `tilerun_session_run_shaped` checks its shape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_session_run(
    session: Option<&mut TilerunSession>,
    inputs: *const TilerunInput,
    input_count: usize,
    outputs: *const TilerunOutput,
    output_count: usize,
) -> TilerunStatus {
    // SAFETY: the header's rules.
    guard(|| unsafe { run(session, slice("inputs", inputs, input_count)?, slice("outputs", outputs, output_count)?) })
}

/// Like `tilerun_session_run`, but it refuses a buffer that has the right number of elements in another shape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_session_run_shaped(
    session: Option<&mut TilerunSession>,
    inputs: *const TilerunShapedInput,
    input_count: usize,
    outputs: *const TilerunShapedOutput,
    output_count: usize,
) -> TilerunStatus {
    // SAFETY: the header's rules.
    guard(|| unsafe { run(session, slice("inputs", inputs, input_count)?, slice("outputs", outputs, output_count)?) })
}

unsafe fn run(session: Option<&mut TilerunSession>, inputs: &[impl Buffer], outputs: &[impl Buffer]) -> Result<()> {
    let TilerunSession { session, input_shapes, output_shapes, extents, narrowed, .. } = required("session", session)?;
    extents.resize(inputs.len() + outputs.len(), Extent::default());
    // Each buffer of ints for another type, and the memory that the run writes in its place.
    let mut stand_ins = Vec::new();
    let mut run = session.bind();
    // SAFETY: the caller's promise; `check_apart` shows that nothing else borrows an output's elements.
    unsafe {
        check_apart(inputs, outputs, extents)?;
        for input in inputs {
            let input = input.lent()?;
            let name = input.name()?;
            input_shapes.check(name, &input)?;
            run = with_element!(input.dtype, T => run.input(name, slice(name, input.data.cast::<T>(), input.count)?)?);
        }
        for output in outputs {
            let output = output.lent()?;
            let name = output.name()?;
            output_shapes.check(name, &output)?;
            if let Some(outline) = narrowed.get(name).filter(|_| output.dtype == TILERUN_DTYPE_INT) {
                let ints = &mut *checked(name, output.data.cast::<i32>(), output.count)?;
                let needed = outline.value_count();
                if ints.len() != needed {
                    return Err(refused(format_args!("`{name}` has {needed} elements, not {}", ints.len())));
                }
                let values = Values::zeros(outline.dtype(), needed);
                stand_ins.push((name, ints, values));
                continue;
            }
            run = with_element!(output.dtype, T => {
                run.output(name, &mut *checked(name, output.data.cast::<T>(), output.count)?)?
            });
        }
    }
    for (name, _, values) in &mut stand_ins {
        run = match values {
            Values::Int64(wide) => run.output(name, wide)?,
            Values::Bool(flags) => run.output(name, flags)?,
            _ => run,
        };
    }
    run.run()?;
    stand_ins.iter_mut().try_for_each(|(name, ints, values)| integers::narrow(name, values, ints))
}

/// A copy of one of the last run's outputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_session_output(
    session: Option<&TilerunSession>,
    name: *const c_char,
    out: *mut *mut TilerunArray,
) -> TilerunStatus {
    // SAFETY: the header's rules.
    unsafe {
        make_handle(out, || {
            let TilerunSession { session, integers, .. } = required("session", session)?;
            let name = text("name", name)?;
            Ok(TilerunArray::new(integers.array(name, &session.output(name)?)?))
        })
    }
}

/// The last run's report, as JSON. Free it with `tilerun_string_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_session_report(
    session: Option<&TilerunSession>,
    out: *mut *mut c_char,
) -> TilerunStatus {
    // SAFETY: the header's rules.
    unsafe { make(out, || report_json(&required("session", session)?.session.report())) }
}

/// Frees a session.
#[unsafe(no_mangle)]
pub extern "C" fn tilerun_session_free(session: Option<Box<TilerunSession>>) {
    free(session);
}
