//! Carries out one superstep on this machine's threads.

use super::{copies::Copier, encoded::EncodedStates, memory::Variables};
use crate::{
    Context, Result, VertexKind,
    compile::{Compiled, Dispatch, Launch},
    engine::{Pages, ThreadMemory, WorkingBytes},
    graph::{ComputeSet, Node, ProgramGraph, Work},
};
use std::{
    ptr::null_mut,
    sync::{Arc, atomic::AtomicU64, atomic::Ordering::Relaxed},
};
use tilerun_abi::{Data, Region, VertexCall, VertexCycles};
use tilerun_model::ensure;

/// All that a program runs on.
pub(super) struct Machine {
    pub compiled: Arc<Compiled>,
    pub numbers: bool,
    pub variables: Variables,
    pub encoded: EncodedStates,
    working_bytes: WorkingBytes,
    /// Tells this execution of a superstep from every other in the process, so that no scratch tag outlives its own.
    execution: u64,
    /// The last estimate of each vertex of the compute set in hand: total and idle cycles.
    estimates: Vec<[AtomicU64; 2]>,
}

impl Machine {
    pub fn new(compiled: Arc<Compiled>, numbers: bool, inherited: Option<Pages>) -> Result<Self> {
        let costed = compiled.dispatches.iter().filter(|_| compiled.chip.is_some());
        let largest_set = costed.map(|dispatch| dispatch.vertices.len()).max().unwrap_or(0);
        let mut variables = Variables::new(&compiled, numbers, inherited)?;
        Ok(Self {
            encoded: EncodedStates::new(&compiled.graph, numbers, &mut variables)?,
            variables,
            working_bytes: WorkingBytes::default(),
            execution: 0,
            estimates: (0..largest_set).map(|_| Default::default()).collect(),
            numbers,
            compiled,
        })
    }

    /// Asks every vertex how much scratch memory it needs, which new encoded data may have changed.
    pub fn size_working_memory(&mut self) -> Result<()> {
        let compiled = self.compiled.clone();
        self.working_bytes = WorkingBytes { staging: 0, scratch: 1 };
        (0..compiled.graph.supersteps.len()).try_for_each(|superstep| self.make_room_for(superstep))?;
        for node in compiled.graph.steps.iter().flat_map(|step| &step.body) {
            if let Node::Replay(stand_ins, body) = node
                && let encoders @ [_, ..] = stand_ins.encoders(&compiled.graph)
            {
                self.encoded.swap(encoders);
                let outcome = body.iter().try_for_each(|node| match *node {
                    Node::Run(superstep) => self.make_room_for(superstep),
                    _ => unreachable!("a plan with loops or branches takes no other encoders"),
                });
                self.encoded.swap(encoders);
                outcome?;
            }
        }
        Ok(())
    }

    fn make_room_for(&mut self, superstep: usize) -> Result<()> {
        let graph = &self.compiled.graph;
        let dispatch = &self.compiled.dispatches[superstep];
        let Work::Compute(set) = &graph.supersteps[superstep].work else { return Ok(()) };
        let mut needed = self.working_bytes;
        needed.staging = needed.staging.max(dispatch.staging_bytes);
        for launch in dispatch.vertices.iter().filter(|launch| self.runs(launch)) {
            let ty = set.vertices[launch.vertex].ty;
            let plugin = &graph.plugins[ty.plugin];
            let call = self.call(set, dispatch, launch, Data::NOTHING, null_mut());
            let function = plugin.table.scratch_bytes();
            let mut bytes = 0;
            // SAFETY: the builder matched the arguments to the vertex's fields, and the call offers no data.
            let outcome = plugin.attempt(|error| unsafe { function(ty.index as u32, &call, &mut bytes, error) });
            outcome.context(|| describe(graph, set, launch, "vertex"))?;
            needed.scratch = needed.scratch.max(bytes);
        }
        self.working_bytes = needed;
        Ok(())
    }

    pub fn execute(&mut self, superstep: usize) -> Result<()> {
        static EXECUTIONS: AtomicU64 = AtomicU64::new(0);
        self.execution = EXECUTIONS.fetch_add(1, Relaxed);
        let graph = &self.compiled.graph;
        let dispatch = &self.compiled.dispatches[superstep];
        let threads = &graph.threads;
        let tasks = &dispatch.tasks;
        let wanted = |region: &Region| self.numbers || graph.variable(region).dtype.steers();
        match &graph.supersteps[superstep].work {
            Work::Compute(set) if dispatch.vertices.iter().any(|launch| self.runs(launch)) => {
                threads.try_run(tasks.len(), |task| {
                    ThreadMemory::lend(self.working_bytes, |memory| {
                        for place in tasks[task].clone().filter(|&place| self.runs(&dispatch.vertices[place])) {
                            self.compute(set, dispatch, &dispatch.vertices[place], memory)?;
                            if dispatch.vertices[place].is_counted {
                                self.note_estimate(set, dispatch, place, memory)?;
                            }
                        }
                        Ok(())
                    })
                })
            }
            Work::Copy(pairs) if pairs.iter().any(|[from, _]| wanted(from)) => threads.try_run(tasks.len(), |task| {
                for [from, to] in dispatch.pairs[tasks[task].clone()].iter().filter(|[from, _]| wanted(from)) {
                    // SAFETY: the compiler proved that nothing else in this superstep writes `from` or touches `to`.
                    unsafe { self.copier().copy(from, to, null_mut()) };
                }
                Ok(())
            }),
            Work::CopyRows(regions) if wanted(&regions[0]) => {
                threads.try_run(tasks.len(), |task| self.copier().copy_rows(regions, tasks[task].clone()))
            }
            _ => Ok(()),
        }
    }

    /// Runs a compute set's estimators, but for the vertices whose cycles are counted as they run.
    pub fn estimate(&mut self, set: &ComputeSet, dispatch: &Dispatch) -> Result<()> {
        if dispatch.vertices.iter().all(|launch| launch.is_counted) {
            return Ok(());
        }
        self.compiled.graph.threads.try_run(dispatch.tasks.len(), |task| {
            let mut places = dispatch.tasks[task].clone().filter(|&place| !dispatch.vertices[place].is_counted);
            ThreadMemory::lend(self.working_bytes, |memory| {
                places.try_for_each(|place| self.note_estimate(set, dispatch, place, memory))
            })
        })
    }

    fn note_estimate(
        &self,
        set: &ComputeSet,
        dispatch: &Dispatch,
        place: usize,
        memory: &mut ThreadMemory,
    ) -> Result<()> {
        let cycles = self.estimate_vertex(set, dispatch, &dispatch.vertices[place], memory)?;
        self.estimates[place][0].store(cycles.total, Relaxed);
        self.estimates[place][1].store(cycles.idle, Relaxed);
        Ok(())
    }

    /// Those of the compute set that has just been estimated and run, in the order of its dispatch.
    pub fn estimates(&self) -> impl Iterator<Item = VertexCycles> {
        self.estimates.iter().map(|[total, idle]| VertexCycles { total: total.load(Relaxed), idle: idle.load(Relaxed) })
    }

    pub fn copier(&self) -> Copier<'_> {
        Copier { graph: &self.compiled.graph, variables: &self.variables }
    }

    fn runs(&self, launch: &Launch) -> bool {
        self.numbers || launch.steers
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        ThreadMemory::trim();
    }
}

fn describe(graph: &ProgramGraph, set: &ComputeSet, launch: &Launch, what: &str) -> String {
    let vertex = &set.vertices[launch.vertex];
    let plugin = &graph.plugins[vertex.ty.plugin].manifest.name;
    format!("{what} {} (plugin {plugin}, tile {})", graph.vertex_info(vertex.ty).name, vertex.tile)
}

/// Calls into the plugins.
impl Machine {
    fn call<'a>(
        &'a self,
        set: &'a ComputeSet,
        dispatch: &'a Dispatch,
        launch: &Launch,
        data: Data,
        staging: *mut u8,
    ) -> VertexCall<'a> {
        let graph = &self.compiled.graph;
        let vertex = &set.vertices[launch.vertex];
        VertexCall {
            context: graph.contexts[vertex.ty.plugin].as_ref().expect("adding a vertex makes its plugin's context"),
            arguments: set.arguments[vertex.arguments.clone()].into(),
            regions: dispatch.regions.as_ref().unwrap_or(&set.regions).as_slice().into(),
            variables: self.variables.bases.as_slice().into(),
            selections: self.variables.selections.as_slice().into(),
            states: self.encoded.for_vertices().into(),
            staging,
            scratch: null_mut(),
            data,
            worker: 0,
            workers: if graph.vertex_info(vertex.ty).kind == VertexKind::Multi {
                graph.target.workers as u32
            } else {
                1
            },
        }
    }

    /// Gathers the scattered tensors that a vertex reads.
    fn stage(&self, dispatch: &Dispatch, launch: &Launch, data: Data, memory: &mut ThreadMemory) {
        for staged in dispatch.staged[launch.staged.clone()].iter().filter(|staged| staged.reads) {
            if data == Data::ALL || self.compiled.graph.variable(&staged.home).dtype.steers() {
                // SAFETY: no other vertex writes what this one reads, and the staging area is this thread's.
                unsafe { self.copier().copy(&staged.home, &staged.copy, memory.staging) };
            }
        }
    }

    fn compute(&self, set: &ComputeSet, dispatch: &Dispatch, launch: &Launch, memory: &mut ThreadMemory) -> Result<()> {
        let graph = &self.compiled.graph;
        let ty = set.vertices[launch.vertex].ty;
        self.stage(dispatch, launch, Data::ALL, memory);
        if memory.tagged_by.replace((self.execution, ty)) != memory.tagged_by {
            memory.scratch.tag = 0;
        }
        let mut call = self.call(set, dispatch, launch, Data::ALL, memory.staging);
        call.scratch = &raw mut memory.scratch;
        let plugin = &graph.plugins[ty.plugin];
        let function = plugin.table.compute();
        for worker in 0..call.workers {
            call.worker = worker;
            // SAFETY: the builder and the race check established the guarantees of `VertexCall`.
            let outcome = plugin.attempt(|error| unsafe { function(ty.index as u32, &call, error) });
            outcome.context(|| describe(graph, set, launch, "vertex"))?;
        }
        for staged in dispatch.staged[launch.staged.clone()].iter().filter(|staged| staged.writes) {
            // SAFETY: no other vertex touches what this one writes, and the staging area is this thread's.
            unsafe { self.copier().copy(&staged.copy, &staged.home, memory.staging) };
        }
        Ok(())
    }

    fn estimate_vertex(
        &self,
        set: &ComputeSet,
        dispatch: &Dispatch,
        launch: &Launch,
        memory: &mut ThreadMemory,
    ) -> Result<VertexCycles> {
        let graph = &self.compiled.graph;
        let ty = set.vertices[launch.vertex].ty;
        self.stage(dispatch, launch, Data::INTEGERS, memory);
        let call = self.call(set, dispatch, launch, Data::INTEGERS, memory.staging);
        let plugin = &graph.plugins[ty.plugin];
        let mut cycles = VertexCycles::default();
        let function = plugin.table.estimate();
        // SAFETY: as in `compute`; what steers has memory in every session.
        let outcome = plugin.attempt(|error| unsafe { function(ty.index as u32, &call, &mut cycles, error) });
        let checked = outcome.and_then(|()| {
            // Far beyond any real vertex, and far enough from overflow for the sums that follow.
            ensure!(cycles.total < 1 << 44 && cycles.idle < 1 << 49, "{} cycles cannot be right", cycles.total);
            Ok(cycles)
        });
        checked.context(|| describe(graph, set, launch, "the estimator of"))
    }
}
