//! Carries out one superstep on this machine's threads.

use super::{
    memory::{Lane, Lanes, Variables},
    pool::Pool,
};
use crate::{
    Context, DType, Element, Error, Result, VertexKind,
    compile::{Compiled, Dispatch, Launch},
    graph::{ComputeSet, Graph, Work},
    plugins::attempt,
};
use std::{
    ops::Range,
    ptr::null_mut,
    sync::{Arc, Mutex, OnceLock, PoisonError, atomic::AtomicU64, atomic::Ordering::Relaxed},
};
use tilerun_abi::{Data, Object, Region, VertexCall, VertexCycles};
use tilerun_model::{bail, ensure};
use tilerun_sdk::__private::{catch_panic, copy_view};

/// All that a program runs on.
pub(super) struct Machine {
    pool: Pool,
    pub state: State,
    /// The last estimate of each vertex of the compute set in hand: total and idle cycles.
    estimates: Vec<[AtomicU64; 2]>,
}

/// What the threads share.
pub(super) struct State {
    pub compiled: Arc<Compiled>,
    pub numbers: bool,
    pub variables: Variables,
    /// Each encoder's.
    pub encoded: Vec<Object>,
    lanes: Lanes,
    /// Counts supersteps, so that a scratch tag does not outlive its own.
    executions: u64,
}

impl Machine {
    pub fn new(compiled: Arc<Compiled>, numbers: bool) -> Result<Self> {
        let graph = &compiled.graph;
        let largest_set = compiled.dispatches.iter().map(|dispatch| dispatch.vertices.len()).max().unwrap_or(0);
        let estimates = (0..largest_set).map(|_| Default::default()).collect();
        let state = State {
            variables: Variables::new(&compiled, numbers)?,
            encoded: graph.encoders.iter().map(|encoder| (encoder.functions.new_state)()).collect(),
            lanes: Lanes::new(0, 0, 0)?,
            numbers,
            executions: 0,
            compiled: compiled.clone(),
        };
        Ok(Self { pool: Pool::new(graph.target.threads)?, state, estimates })
    }

    /// Asks every vertex how much scratch memory it needs, which new encoded data may have changed, and provides it.
    pub fn size_lanes(&mut self) -> Result<()> {
        let state = &self.state;
        let (graph, mut staging, mut scratch) = (&state.compiled.graph, 0, 0);
        for (superstep, dispatch) in graph.supersteps.iter().zip(&state.compiled.dispatches) {
            let Work::Compute(set) = &superstep.work else { continue };
            staging = staging.max(dispatch.staging_bytes);
            for launch in dispatch.vertices.iter().filter(|launch| state.numbers || launch.writes_integers) {
                let (ty, mut bytes) = (set.vertices[launch.vertex].ty, 0);
                let call = state.call(set, dispatch, launch, Data::NOTHING, null_mut());
                let function = graph.plugins[ty.plugin].table.scratch_bytes();
                // SAFETY: the builder matched the arguments to the vertex's fields, and the call offers no data.
                attempt(|error| unsafe { function(ty.index as u32, &call, &mut bytes, error) })
                    .context(|| describe(graph, set, launch, "vertex"))?;
                scratch = scratch.max(bytes);
            }
        }
        if scratch.max(1) > state.lanes.scratch_bytes {
            self.state.lanes = Lanes::new(graph.target.threads, staging, scratch.max(1))?;
        }
        Ok(())
    }

    pub fn execute(&mut self, superstep: usize) -> Result<()> {
        self.state.executions += 1;
        let state = &self.state;
        let (graph, dispatch) = (&state.compiled.graph, &state.compiled.dispatches[superstep]);
        let wanted = |region: &Region| state.numbers || !graph.variable(region).dtype.is_float();
        match &graph.supersteps[superstep].work {
            Work::Compute(set) if state.numbers || dispatch.vertices.iter().any(|launch| launch.writes_integers) => {
                for_each_task(&mut self.pool, state, dispatch, |lane, vertices| {
                    let mut launches =
                        dispatch.vertices[vertices].iter().filter(|launch| state.numbers || launch.writes_integers);
                    launches.try_for_each(|launch| state.compute(set, dispatch, launch, lane))
                })
            }
            Work::Copy(_) => for_each_task(&mut self.pool, state, dispatch, |_, pairs| {
                for [from, to] in dispatch.pairs[pairs].iter().filter(|[from, _]| wanted(from)) {
                    // SAFETY: the compiler proved that nothing else in this superstep writes `from` or touches `to`.
                    unsafe { state.copy(graph.variable(from).dtype, from, to, null_mut()) };
                }
                Ok(())
            }),
            Work::CopyRows(regions) if wanted(&regions[0]) => {
                for_each_task(&mut self.pool, state, dispatch, |_, rows| {
                    let copy = if graph.variable(&regions[0]).dtype.size() == 2 {
                        State::copy_rows::<u16>
                    } else {
                        State::copy_rows::<u32>
                    };
                    copy(state, regions, rows)
                })
            }
            _ => Ok(()),
        }
    }

    /// Runs a compute set's estimators. The result follows the order of its dispatch.
    pub fn estimate(&mut self, set: &ComputeSet, dispatch: &Dispatch) -> Result<impl Iterator<Item = VertexCycles>> {
        let (state, estimates) = (&self.state, &self.estimates);
        for_each_task(&mut self.pool, state, dispatch, |lane, vertices| {
            for (launch, [total, idle]) in dispatch.vertices[vertices.clone()].iter().zip(&estimates[vertices]) {
                let cycles = state.estimate(set, dispatch, launch, lane)?;
                total.store(cycles.total, Relaxed);
                idle.store(cycles.idle, Relaxed);
            }
            Ok(())
        })?;
        Ok(estimates.iter().map(|[total, idle]| VertexCycles { total: total.load(Relaxed), idle: idle.load(Relaxed) }))
    }
}

/// Runs every task of a dispatch. Of several failures it returns the first task's, whichever thread met it.
fn for_each_task(
    pool: &mut Pool,
    state: &State,
    dispatch: &Dispatch,
    body: impl Fn(&mut Lane, Range<usize>) -> Result<()> + Sync,
) -> Result<()> {
    let failure = OnceLock::<Mutex<(usize, Error)>>::new();
    pool.run(dispatch.tasks.len(), &|thread, task| {
        // SAFETY: the pool runs one task at a time on each thread, and passes that thread's number.
        if let Err(error) = catch_panic(|| body(unsafe { state.lanes.get(thread) }, dispatch.tasks[task].clone())) {
            let mut first = failure
                .get_or_init(|| Mutex::new((task, error.clone())))
                .lock()
                .unwrap_or_else(PoisonError::into_inner);
            if task < first.0 {
                *first = (task, error);
            }
        }
    });
    failure.into_inner().map_or(Ok(()), |first| Err(first.into_inner().unwrap_or_else(PoisonError::into_inner).1))
}

fn describe(graph: &Graph, set: &ComputeSet, launch: &Launch, what: &str) -> String {
    let vertex = &set.vertices[launch.vertex];
    let plugin = &graph.plugins[vertex.ty.plugin].manifest.name;
    format!("{what} {} (plugin {plugin}, tile {})", graph.vertex_info(vertex.ty).name, vertex.tile)
}

impl State {
    fn call<'a>(
        &'a self,
        set: &'a ComputeSet,
        dispatch: &'a Dispatch,
        launch: &Launch,
        data: Data,
        staging: *mut u8,
    ) -> VertexCall<'a> {
        let (graph, vertex) = (&self.compiled.graph, &set.vertices[launch.vertex]);
        VertexCall {
            context: graph.contexts[vertex.ty.plugin].as_ref().expect("adding a vertex makes its plugin's context"),
            arguments: set.arguments[vertex.arguments.clone()].into(),
            regions: dispatch.regions.as_ref().unwrap_or(&set.regions).as_slice().into(),
            variables: self.variables.bases.as_slice().into(),
            selections: self.variables.selections.as_slice().into(),
            states: self.encoded.as_slice().into(),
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
    fn stage(&self, dispatch: &Dispatch, launch: &Launch, data: Data, lane: &mut Lane) {
        for staged in dispatch.staged[launch.staged.clone()].iter().filter(|staged| staged.reads) {
            let dtype = self.compiled.graph.variable(&staged.home).dtype;
            if data == Data::ALL || !dtype.is_float() {
                // SAFETY: no other vertex writes what this one reads, and the staging area is this thread's.
                unsafe { self.copy(dtype, &staged.home, &staged.copy, lane.staging) };
            }
        }
    }

    fn compute(&self, set: &ComputeSet, dispatch: &Dispatch, launch: &Launch, lane: &mut Lane) -> Result<()> {
        let (graph, ty) = (&self.compiled.graph, set.vertices[launch.vertex].ty);
        self.stage(dispatch, launch, Data::ALL, lane);
        if std::mem::replace(&mut lane.tagged_by, (self.executions, Some(ty))) != lane.tagged_by {
            lane.scratch.tag = 0;
        }
        let mut call = self.call(set, dispatch, launch, Data::ALL, lane.staging);
        call.scratch = &raw mut lane.scratch;
        let function = graph.plugins[ty.plugin].table.compute();
        for worker in 0..call.workers {
            call.worker = worker;
            // SAFETY: the builder and the race check established the guarantees of `VertexCall`.
            attempt(|error| unsafe { function(ty.index as u32, &call, error) })
                .context(|| describe(graph, set, launch, "vertex"))?;
        }
        for staged in dispatch.staged[launch.staged.clone()].iter().filter(|staged| staged.writes) {
            // SAFETY: no other vertex touches what this one writes, and the staging area is this thread's.
            unsafe { self.copy(graph.variable(&staged.home).dtype, &staged.copy, &staged.home, lane.staging) };
        }
        Ok(())
    }

    fn estimate(
        &self,
        set: &ComputeSet,
        dispatch: &Dispatch,
        launch: &Launch,
        lane: &mut Lane,
    ) -> Result<VertexCycles> {
        let (graph, ty) = (&self.compiled.graph, set.vertices[launch.vertex].ty);
        self.stage(dispatch, launch, Data::INTEGERS, lane);
        let (call, mut cycles) =
            (self.call(set, dispatch, launch, Data::INTEGERS, lane.staging), VertexCycles::default());
        let function = graph.plugins[ty.plugin].table.estimate();
        // SAFETY: as in `compute`; integers have memory in every session.
        attempt(|error| unsafe { function(ty.index as u32, &call, &mut cycles, error) })
            .and_then(|()| {
                // Far beyond any real vertex, and far enough from overflow for the sums that follow.
                ensure!(cycles.total < 1 << 44 && cycles.idle < 1 << 49, "{} cycles cannot be right", cycles.total);
                Ok(cycles)
            })
            .context(|| describe(graph, set, launch, "the estimator of"))
    }

    /// # Safety
    /// As for [`Variables::view`] and [`Variables::view_mut`].
    unsafe fn copy(&self, dtype: DType, from: &Region, to: &Region, staging: *mut u8) {
        let (graph, variables) = (&self.compiled.graph, &self.variables);
        // SAFETY: the caller's promise. Only the size of an element matters to a copy.
        unsafe {
            match dtype.size() {
                2 => copy_view::<u16>(variables.view(graph, from, staging), variables.view_mut(graph, to, staging)),
                _ => copy_view::<u32>(variables.view(graph, from, staging), variables.view_mut(graph, to, staging)),
            }
        }
    }

    fn copy_rows<T: Element>(&self, [from, numbers, to]: &[Region; 3], rows: Range<usize>) -> Result<()> {
        let (graph, variables) = (&self.compiled.graph, &self.variables);
        let to = *graph.tensor(to).slice(0, rows.clone()).region();
        // SAFETY: the compiler proved that the sources are apart from `to`, and each task has its own rows of that.
        let (from, mut to) =
            unsafe { (variables.view::<T>(graph, from, null_mut()), variables.view_mut::<T>(graph, &to, null_mut())) };
        let single = from.shape()[1] == 1;
        for (place, number) in self.row_numbers(numbers, rows).enumerate() {
            match number as usize {
                _ if number == u32::MAX => to.at(place).fill(T::default()),
                row if row >= from.shape()[0] => bail!("cannot copy row {row} of {}", from.shape()[0]),
                row if single => *to.get_mut([place, 0]) = from.get([row, 0]),
                row => copy_view(from.at(row), to.at(place)),
            }
        }
        Ok(())
    }

    /// Some of the row numbers of a [`Work::CopyRows`].
    pub fn row_numbers<'a>(&'a self, numbers: &'a Region, rows: Range<usize>) -> impl Iterator<Item = u32> {
        // SAFETY: the builder checked that they are `uint`s, and the compiler that their copy does not write them.
        let numbers = unsafe { self.variables.view::<u32>(&self.compiled.graph, numbers, null_mut()) };
        rows.map(move |row| numbers.get([row]))
    }

    /// The integer of a [`Work::Read`].
    pub fn read(&self, region: &Region) -> i64 {
        fn only<T: Element + Into<i64>>(state: &State, region: &Region) -> i64 {
            let mut value = [T::default()];
            // SAFETY: the builder checked that this is one integer, and nothing runs between supersteps.
            unsafe { state.variables.view::<T>(&state.compiled.graph, region, null_mut()) }.copy_to(&mut value);
            value[0].into()
        }
        match self.compiled.graph.variable(region).dtype {
            DType::Int => only::<i32>(self, region),
            DType::Short => only::<i16>(self, region),
            DType::Ushort => only::<u16>(self, region),
            _ => only::<u32>(self, region),
        }
    }
}
