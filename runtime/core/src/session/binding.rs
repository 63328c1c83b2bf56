//! One run on the caller's own buffers.

use super::{Given, Session};
use crate::{Array, DType, Element, Result, Values, graph::ProgramOperand};
use std::time::{Duration, Instant};
use tilerun_model::ensure;

/// A run that is being given buffers: see [`Session::bind`]. Inputs that get none keep the session's own values.
#[must_use = "nothing happens until `run` is called"]
pub struct Binding<'a>(&'a mut Session);

/// A buffer lent for one run.
pub(super) struct Loan {
    operand: ProgramOperand,
    bytes: *mut u8,
    is_output: bool,
    /// Whether it stands in for the variable. An output that cannot is copied afterwards.
    in_place: bool,
}

// SAFETY: a loan is used only while its `Binding` borrows the buffer, whose elements any thread may use.
unsafe impl Send for Loan {}
// SAFETY: as above.
unsafe impl Sync for Loan {}

impl<'a> Binding<'a> {
    pub(super) fn new(session: &'a mut Session) -> Self {
        for variable in session.loans.drain(..).filter_map(|loan| loan.operand.variable()) {
            session.is_lent[variable] = false;
        }
        Self(session)
    }

    /// Reads a dense input from `elements`, in row-major order. Buffers aligned to 64 bytes are the fastest.
    pub fn input<T: Element>(self, name: &str, elements: &'a [T]) -> Result<Self> {
        let operand = self.0.find_input(name)?.1;
        ensure!(operand.pattern.is_none(), "`{name}` is sparse, so it must be encoded: use `set_input`");
        self.lend(name, operand, T::DTYPE, std::ptr::from_ref(bytemuck::cast_slice(elements)).cast_mut(), false)
    }

    /// Writes an output to `elements`: row-major or, if it is sparse, in its pattern's order.
    pub fn output<T: Element>(self, name: &str, elements: &'a mut [T]) -> Result<Self> {
        let operand = self.0.find_output(name)?;
        self.lend(name, operand, T::DTYPE, bytemuck::cast_slice_mut(elements), true)
    }

    pub(super) fn input_array(self, name: &str, operand: ProgramOperand, array: &'a Array) -> Result<Self> {
        let given = array.outline();
        let shape = operand.values.shape();
        ensure!(given.pattern().is_none(), "input `{name}` must be dense");
        ensure!(given.shape() == shape, "input `{name}` has shape {shape:?}, not {:?}", given.shape());
        self.lend(name, operand, given.dtype(), std::ptr::from_ref(array.values().bytes()).cast_mut(), false)
    }

    pub(super) fn output_values(self, name: &str, operand: ProgramOperand, values: &'a mut Values) -> Result<Self> {
        self.lend(name, operand, values.dtype(), values.bytes_mut(), true)
    }

    /// `bytes` are elements of type `given`.
    fn lend(
        self,
        name: &str,
        operand: ProgramOperand,
        given: DType,
        bytes: *mut [u8],
        is_output: bool,
    ) -> Result<Self> {
        let dtype = operand.values.dtype();
        let needed = self.0.value_count(&operand);
        let len = bytes.len() / given.size();
        ensure!((given, len) == (dtype, needed), "`{name}` has {needed} {dtype} elements, not {len} {given}");
        let taken = operand.variable().is_some_and(|variable| self.0.is_lent[variable]);
        ensure!(is_output || !taken, "input `{name}` is bound twice");
        let computed = |variable: usize| self.0.compiled.graph.variables[variable].is_computed();
        let in_place = !is_output || (!taken && operand.pattern.is_none() && operand.variable().is_some_and(computed));
        if let Some(variable) = operand.variable().filter(|_| in_place) {
            self.0.is_lent[variable] = true;
        }
        self.0.loans.push(Loan { operand, bytes: bytes.cast(), is_output, in_place });
        Ok(self)
    }

    /// Runs the program once, and returns how long that took.
    pub fn run(self) -> Result<Duration> {
        self.0.later = None;
        self.run_stage(Session::run_rest_on_copies)
    }

    /// Runs the program as far as it was planned, and then calls `then` while the buffers are still in place.
    pub(super) fn run_stage(self, then: fn(&mut Session) -> Result<()>) -> Result<Duration> {
        let session = self.0;
        let started = Instant::now();
        for ((name, operand), given) in session.compiled.graph.inputs.iter().zip(&session.inputs) {
            let is_bound = operand.variable().is_some_and(|variable| session.is_lent[variable]);
            ensure!(is_bound || !matches!(given, Given::Nothing), "input `{name}` has not been given");
        }
        session.has_results = false;
        session.last_run = None;
        {
            let lent = Lent::new(session);
            lent.0.controller.run(&lent.0.compiled)?;
            for loan in lent.0.loans.iter().filter(|loan| !loan.in_place) {
                let bytes = lent.0.output_bytes(&loan.operand)?;
                // SAFETY: `lend` checked the buffer's length, and the binding borrows it exclusively.
                unsafe { loan.bytes.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
            }
            then(lent.0)?;
        }
        session.has_results = session.loans.is_empty();
        Ok(*session.last_run.insert(started.elapsed()))
    }
}

/// While this lives, the lent buffers stand in for their variables.
struct Lent<'a>(&'a mut Session);

impl<'a> Lent<'a> {
    fn new(session: &'a mut Session) -> Self {
        let mut lent = Self(session);
        lent.swap();
        lent
    }

    fn swap(&mut self) {
        for loan in self.0.loans.iter_mut().filter(|loan| loan.in_place) {
            if let Some(variable) = loan.operand.variable() {
                std::mem::swap(&mut loan.bytes, &mut self.0.controller.machine.variables.bases[variable]);
            }
            if !loan.is_output && loan.operand.values.dtype().steers() {
                self.0.controller.forget_costs();
            }
        }
    }
}

impl Drop for Lent<'_> {
    fn drop(&mut self) {
        self.swap();
    }
}
