//! The plugin's side of the ABI: one `extern "C"` function for each entry of the table.

mod logging;
mod op_graph;
mod panics;

pub use panics::catch_panic;

use crate::{Error, ErrorKind, Graph, Operand, Result, Target, Worker, register::Registry, vertex::Frame};
use abi_stable::prefix_type::{PrefixRef, WithMetadata};
use std::{cell::Cell, marker::PhantomData};
use tilerun_abi::{Entry, Object, PlanCall, PluginTable, PluginTableRef, RStr, TextSink, VertexCall, VertexCycles};

/// What a plugin keeps for one program.
pub(crate) struct ProgramContext {
    pub target: Target,
    pub memo: crate::Memo,
}

impl ProgramContext {
    /// # Safety
    /// `object` must come from this plugin's `new_context`.
    #[inline]
    unsafe fn of(object: &Object) -> &Self {
        // SAFETY: `new_context` put a `ProgramContext` there.
        unsafe { &*object.as_ptr().cast() }
    }
}

/// The entry of the plugin whose registrations are `R`'s.
pub const fn entry<R: Registry>() -> Entry {
    Entry::new(table::<R>)
}

struct Table<R>(PhantomData<R>);

impl<R: Registry> Table<R> {
    const VALUE: &WithMetadata<PluginTable> = &WithMetadata::new(PluginTable {
        describe: describe::<R>,
        new_context,
        plan: plan::<R>,
        scratch_bytes: scratch_bytes::<R>,
        compute: compute::<R>,
        estimate: estimate::<R>,
        forward_logs: logging::forward,
        last_error_kind,
        shape_rule: op_graph::shape_rule::<R>,
        rewrite: op_graph::rewrite::<R>,
        host_seconds: op_graph::host_seconds::<R>,
    });
}

extern "C" fn table<R: Registry>() -> PluginTableRef {
    PluginTableRef(PrefixRef::from_ref(Table::<R>::VALUE))
}

/// Runs plugin code, and reports its error or panic the way that the ABI asks.
#[inline]
pub fn guard(mut error: TextSink, body: impl FnOnce() -> Result<()>) -> bool {
    let Err(cause) = catch_panic(body) else { return true };
    error.write(&cause.to_string());
    LAST_ERROR_KIND.set(cause.kind());
    false
}

thread_local! {
    static LAST_ERROR_KIND: Cell<ErrorKind> = const { Cell::new(ErrorKind::Invalid) };
}

/// The kind of the error that [`guard`] last reported on this thread.
pub extern "C" fn last_error_kind() -> u32 {
    LAST_ERROR_KIND.get() as u32
}

extern "C" fn describe<R: Registry>(mut manifest: TextSink, error: TextSink) -> bool {
    guard(error, || {
        R::catalogue().mistake.clone().map_or(Ok(()), Err)?;
        manifest.write(&serde_json::to_string(&R::catalogue().manifest).map_err(Error::new)?);
        Ok(())
    })
}

extern "C" fn new_context(target: RStr, context: &mut Object, error: TextSink) -> bool {
    guard(error, || {
        let target = serde_json::from_str(target.as_str()).map_err(Error::new)?;
        *context = Object::new(ProgramContext { target, memo: crate::Memo::new() });
        Ok(())
    })
}

unsafe extern "C" fn plan<R: Registry>(op: u32, call: &PlanCall, error: TextSink) -> bool {
    guard(error, || {
        // SAFETY: the runtime passes this plugin's context, and a builder that is valid for the call.
        let mut graph = unsafe { Graph::new(call, ProgramContext::of(call.context)) };
        let inputs = call.inputs.iter().map(Operand::from_abi).collect::<Result<Vec<_>>>()?;
        let outputs = (R::catalogue().ops[op as usize].plan)(call.options.as_str(), &mut graph, &inputs);
        let subject = outputs.as_ref().err().and_then(Error::subject);
        if let Some(input) = inputs.iter().position(|input| Some(input.subject()) == subject) {
            graph.blame_input(input);
        }
        outputs?.iter().for_each(|output| graph.add_output(output));
        Ok(())
    })
}

unsafe extern "C" fn scratch_bytes<R: Registry>(
    vertex: u32,
    call: &VertexCall,
    bytes: &mut usize,
    error: TextSink,
) -> bool {
    guard(error, || {
        let function = R::catalogue().vertices[vertex as usize].scratch_bytes;
        // SAFETY: the guarantees of `VertexCall`.
        *bytes = unsafe { function(&mut Frame::new(call), &ProgramContext::of(call.context).target) }?;
        Ok(())
    })
}

unsafe extern "C" fn compute<R: Registry>(vertex: u32, call: &VertexCall, error: TextSink) -> bool {
    guard(error, || {
        let function = R::catalogue().vertices[vertex as usize].compute;
        // SAFETY: the guarantees of `VertexCall`; the scratch memory is this thread's alone.
        unsafe { function(&mut Frame::new(call), &mut Worker::new(call, &ProgramContext::of(call.context).target)) }
    })
}

unsafe extern "C" fn estimate<R: Registry>(
    vertex: u32,
    call: &VertexCall,
    cycles: &mut VertexCycles,
    error: TextSink,
) -> bool {
    guard(error, || {
        let function = R::catalogue().vertices[vertex as usize].cycles;
        // SAFETY: the guarantees of `VertexCall`.
        *cycles = unsafe { function(&mut Frame::new(call), &ProgramContext::of(call.context).target) }?.to_abi();
        Ok(())
    })
}
