//! Encoders: host code that turns a sparse operand or a constant into an op's own form.

use super::{Graph, Operand, Tensor, graph::call_newer, pattern_from_parts};
use crate::{
    DType, Element, PatternRef, Result, View, ensure,
    shim::{catch_panic, guard},
    vertex::State,
};
use std::{
    ffi::c_void,
    marker::PhantomData,
    sync::{Mutex, OnceLock, PoisonError},
};
use tilerun_abi::{EncodeCall, Encoder, Object, Tasks, TextSink, Threads};

/// Names the `T` that [`Graph::prepare`] or [`Graph::pack`] keeps, for [`VertexBuilder::prepared`](crate::VertexBuilder::prepared).
pub struct Encoded<T> {
    pub(super) id: u32,
    state: PhantomData<fn() -> T>,
}

impl<T> Encoded<T> {
    pub(super) fn new(id: u32) -> Self {
        Self { id, state: PhantomData }
    }
}

impl<T> Clone for Encoded<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Encoded<T> {}

/// What an encoder reads and writes.
pub struct Encoding<'a> {
    pattern: PatternRef<'a>,
    numbers: bool,
    values: Option<(DType, &'a [u8])>,
    /// Which of `values` are the operand, if it is dense.
    dense: Option<&'a Tensor>,
    outputs: Vec<(DType, Option<&'a mut [u8]>)>,
    threads: &'a EngineThreads,
}

impl<'a> Encoding<'a> {
    /// The operand's pattern as it is now. A dense operand's is empty.
    pub fn pattern(&self) -> PatternRef<'a> {
        self.pattern
    }

    /// The operand's values, if it is an input or a constant of the program and the session computes numbers.
    ///
    /// # Panics
    /// If they are not `T`s.
    #[track_caller]
    pub fn values<T: Element>(&self) -> Option<&'a [T]> {
        let (dtype, bytes) = self.values?;
        assert!(dtype == T::DTYPE, "the values are {dtype}, not {}", T::DTYPE);
        Some(if bytes.is_empty() { &[] } else { bytemuck::cast_slice(bytes) })
    }

    pub(super) fn value_bytes(&self) -> Option<&'a [u8]> {
        self.values.map(|(_, bytes)| bytes)
    }

    /// The operand, if it is a dense constant and the session computes numbers.
    ///
    /// # Panics
    /// If it does not hold `T`s.
    #[track_caller]
    pub fn dense<T: Element>(&self) -> Option<View<'a, T>> {
        let tensor = self.dense?;
        let variable = self.values::<T>()?;
        let first = variable.as_ptr().wrapping_add(tensor.region().offset);
        // SAFETY: the runtime checked that the view has its variable's type, selects no rows and lies inside it.
        Some(unsafe { View::from_raw_parts(first, tensor.shape(), tensor.strides(), None) })
    }

    /// Calls `work` once with each of `parts`, such as the chunks of an output, on the engine's threads.
    pub fn in_parallel<P: Send>(&self, parts: impl IntoIterator<Item = P>, work: impl Fn(P) + Sync) {
        let parts: Vec<_> = parts.into_iter().map(|part| Mutex::new(Some(part))).collect();
        let first_panic = OnceLock::new();
        self.threads.run(parts.len(), &|task| {
            let part = parts[task].lock().unwrap_or_else(PoisonError::into_inner).take();
            let outcome = catch_panic(|| {
                part.into_iter().for_each(&work);
                Ok(())
            });
            if let Err(panic) = outcome {
                first_panic.get_or_init(|| panic);
            }
        });
        if let Some(panic) = first_panic.get() {
            panic!("{panic}");
        }
    }

    /// Takes one of the variables to fill: zeros at first, later as the encoder last left it. It is `None` only for a
    /// floating-point variable when the session computes no numbers.
    ///
    /// # Panics
    /// If it does not hold `T`s, or was already taken.
    #[track_caller]
    pub fn output<T: Element>(&mut self, index: usize) -> Option<&'a mut [T]> {
        let dtype = self.outputs[index].0;
        assert!(dtype == T::DTYPE, "output {index} is {dtype}, not {}", T::DTYPE);
        self.output_bytes(index).map(bytemuck::cast_slice_mut)
    }

    #[track_caller]
    pub(super) fn output_bytes(&mut self, index: usize) -> Option<&'a mut [u8]> {
        let (dtype, bytes) = &mut self.outputs[index];
        let bytes = bytes.take().expect("an encoder's output can be taken once");
        (self.numbers || dtype.steers()).then_some(bytes)
    }
}

pub(super) type Body = Box<dyn Fn(&mut Encoding, &mut State) -> Result<()> + Send + Sync>;

struct Closure {
    body: Body,
    /// The type of the values, if the host has them.
    values: Option<DType>,
    dense: Option<Tensor>,
    outputs: Vec<DType>,
    threads: EngineThreads,
}

impl Graph<'_> {
    /// An encoder as it crosses the ABI, and the variables that it fills.
    pub(super) fn encoder(&self, operand: &Operand, outputs: &[Tensor], body: Body) -> (Vec<u32>, Encoder) {
        let (dense, host_has_values) = match operand {
            Operand::Dense(tensor) => (Some(*tensor), true),
            Operand::Sparse(sparse) => (None, sparse.values().is_none()),
        };
        let closure = Closure {
            body,
            values: host_has_values.then_some(operand.dtype()),
            dense,
            outputs: outputs.iter().map(Tensor::dtype).collect(),
            threads: EngineThreads(call_newer!(self, threads())),
        };
        let variables = outputs.iter().map(|output| output.region().variable).collect();
        (variables, Encoder { closure: Object::new(closure), new_state, encode })
    }
}

/// The body of an encoder that keeps a `T` up to date.
pub(super) fn keeping_state<T: Default + Send + Sync + 'static>(
    encoder: impl Fn(&mut Encoding, &mut T) -> Result<()> + Send + Sync + 'static,
) -> Body {
    Box::new(move |encoding, state| {
        // Taken out meanwhile, so that no vertex ever sees what a failure left half made.
        let mut value: Box<T> = state.take().and_then(|value| value.downcast().ok()).unwrap_or_default();
        encoder(encoding, &mut value)?;
        *state = Some(value);
        Ok(())
    })
}

/// The threads of the program that owns an encoder.
struct EngineThreads(Threads);

// SAFETY: the runtime lets any thread use its threads.
unsafe impl Send for EngineThreads {}
// SAFETY: as above.
unsafe impl Sync for EngineThreads {}

impl EngineThreads {
    /// `task` must not panic.
    fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        unsafe extern "C" fn run_task(closure: *const c_void, number: usize) {
            // SAFETY: `closure` is the `task` below, which outlives every call.
            unsafe { (*closure.cast::<&(dyn Fn(usize) + Sync)>())(number) }
        }
        let tasks = Tasks { count: tasks, closure: std::ptr::from_ref(&task).cast(), run: run_task };
        // SAFETY: an encoder runs only while its program lives, and the closure is paired with its function.
        unsafe { (self.0.run)(self.0.handle, &tasks) }
    }
}

extern "C" fn new_state() -> Object {
    Object::new(State::None)
}

unsafe extern "C" fn encode(closure: &Object, state: &mut Object, call: &EncodeCall, error: TextSink) -> bool {
    guard(error, || {
        // SAFETY: the runtime passes back the closure of `encoder` and, exclusively, a state from `new_state`.
        let (closure, state) = unsafe { (&*closure.as_ptr().cast::<Closure>(), &mut *state.as_ptr().cast::<State>()) };
        ensure!(call.outputs.len() == closure.outputs.len(), "the runtime passed an encoder the wrong outputs");
        let outputs = closure.outputs.iter().zip(call.outputs.iter().zip(call.output_lens.iter()));
        // SAFETY: the outputs are distinct variables of these lengths, which nothing else uses while an encoder runs.
        let outputs = outputs
            .map(|(&dtype, (&bytes, &len))| (dtype, Some(unsafe { std::slice::from_raw_parts_mut(bytes, len) })));
        let mut encoding = Encoding {
            pattern: pattern_from_parts(call.pattern),
            numbers: call.numbers,
            values: closure.values.filter(|_| call.numbers).map(|dtype| (dtype, call.values.as_slice())),
            dense: closure.dense.as_ref(),
            outputs: outputs.collect(),
            threads: &closure.threads,
        };
        (closure.body)(&mut encoding, state)
    })
}
