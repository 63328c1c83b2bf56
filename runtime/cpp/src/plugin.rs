//! The functions by which the runtime calls C++ vertices, which are those of any plugin.

use crate::{
    Codelets,
    library::{Flavour, Library},
    running::{self, WORKERS},
};
use abi_stable::prefix_type::{PrefixRef, WithMetadata};
use foldhash::HashMap;
use once_cell::race::OnceBox;
use std::{
    cell::Cell,
    sync::{Arc, Mutex, PoisonError},
};
use tilerun_abi::{Object, PluginTable, PluginTableRef, TextSink, VertexCall, VertexCycles};
use tilerun_model::{Result, Target, VertexKind};
use tilerun_sdk::{
    __private::{guard, last_error_kind},
    Cycles,
};

/// A worker fetches the vertex's address, sets up its stack, calls it and reports back.
const LAUNCH_INSTRUCTIONS: u64 = 8;

/// What a file keeps for one program.
pub struct Context {
    codelets: Arc<Codelets>,
    target: Target,
    should_stop: extern "C" fn() -> bool,
    /// For each vertex, once the program has needed it.
    libraries: Vec<OnceBox<Library>>,
    /// If vertices keep their members from call to call: each instance, by the address of its arguments.
    instances: Option<Mutex<HashMap<usize, Vec<u8>>>>,
}

thread_local! {
    /// Those of the last vertex that this thread ran.
    static COUNTED: Cell<VertexCycles> = Cell::default();
}

impl Context {
    pub fn new(codelets: Arc<Codelets>, target: &Target, should_stop: extern "C" fn() -> bool) -> Self {
        let libraries = codelets.first.vertices.iter().map(|_| OnceBox::new()).collect();
        let instances = codelets.keeps_members.then(Mutex::default);
        Self { codelets, target: target.clone(), should_stop, libraries, instances }
    }

    /// # Safety
    /// The call's context must be one of these.
    unsafe fn of<'a>(call: &VertexCall<'a>) -> &'a Self {
        // SAFETY: the caller's promise.
        unsafe { &*call.context.as_ptr().cast() }
    }

    fn library(&self, vertex: u32) -> Result<&Library> {
        let flavour = Flavour { is_counted: !self.target.is_host(), isa: self.target.simd };
        self.libraries[vertex as usize]
            .get_or_try_init(|| self.codelets.library(vertex as usize, flavour).map(Box::new))
    }

    fn cycles(&self, kind: VertexKind, instructions: [u64; WORKERS]) -> VertexCycles {
        let slots = self.target.workers as u64;
        let each = instructions.map(|count| Cycles::instructions(&self.target, count + LAUNCH_INSTRUCTIONS).total());
        if kind != VertexKind::Multi {
            return VertexCycles { total: each[0], idle: 0 };
        }
        let busy: u64 = each.iter().sum();
        let total = each.into_iter().max().unwrap_or(0).max(busy.div_ceil(slots));
        VertexCycles { total, idle: total * slots - busy }
    }
}

/// A file has no ops, and the runtime has its manifest and its contexts from [`Codelets`] itself.
pub fn table() -> PluginTableRef {
    macro_rules! unused {
        ($($ty:ty),*) => {{
            extern "C" fn unused($(_: $ty,)* mut error: TextSink) -> bool {
                error.write("a C++ file has only vertices");
                false
            }
            unused
        }};
    }
    extern "C" fn forward_logs(_: tilerun_abi::Logger) {}

    const TABLE: &WithMetadata<PluginTable> = &WithMetadata::new(PluginTable {
        describe: unused!(TextSink),
        new_context: unused!(tilerun_abi::RStr, &mut Object),
        plan: unused!(u32, &tilerun_abi::PlanCall),
        scratch_bytes,
        compute,
        estimate,
        forward_logs,
        last_error_kind,
        shape_rule: unused!(u32, tilerun_abi::RStr, tilerun_abi::RStr, TextSink),
        rewrite: unused!(u32, &tilerun_abi::RewriteCall, &mut u32),
        host_seconds: unused!(u32, &tilerun_abi::TimeCall, &mut f64),
    });
    PluginTableRef(PrefixRef::from_ref(TABLE))
}

/// A session asks this before it runs anything, so it is when a vertex is compiled, or refused.
unsafe extern "C" fn scratch_bytes(vertex: u32, call: &VertexCall, bytes: &mut usize, error: TextSink) -> bool {
    *bytes = 0;
    // SAFETY: the runtime passes this plugin's context.
    guard(error, || unsafe { Context::of(call) }.library(vertex).map(drop))
}

unsafe extern "C" fn compute(vertex: u32, call: &VertexCall, error: TextSink) -> bool {
    // All the workers run in the first call, on one copy of the fields.
    if call.worker > 0 {
        return true;
    }
    guard(error, || {
        // SAFETY: the runtime passes this plugin's context.
        let context = unsafe { Context::of(call) };
        let library = context.library(vertex)?;
        let instances = || context.instances.as_ref().map(|all| all.lock().unwrap_or_else(PoisonError::into_inner));
        let address = call.arguments.as_ptr().addr();
        let mut kept = instances().map(|mut all| all.remove(&address).unwrap_or_default());
        // SAFETY: the guarantees of `VertexCall`.
        let instructions = unsafe { running::run(library, call, kept.as_mut(), context.should_stop) }?;
        instances().zip(kept).into_iter().for_each(|(mut all, bytes)| _ = all.insert(address, bytes));
        COUNTED.set(context.cycles(library.class.kind, instructions));
        Ok(())
    })
}

extern "C" fn estimate(_: u32, _: &VertexCall, cycles: &mut VertexCycles, _: TextSink) -> bool {
    *cycles = COUNTED.get();
    true
}
