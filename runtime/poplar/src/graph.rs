//! Targets and graphs.

use crate::{
    boundary::{Handle, Sizes, Text, dtype, functions, handle, lend, list},
    describing,
};
use std::ffi::{CStr, c_char, c_void};
use tilerun::{
    CodeletOptions, Error, Pattern, Result, Scalar, Target, Values,
    explicit::{Action, Argument, ComputeSet, Graph, SparseMatrix, Tensor, Vertex},
};
use tilerun_model::{Context, ensure};

/// The fields of a target that Poplar's classes show.
#[repr(C)]
pub struct PoplarTarget {
    preset: [u8; 8],
    tiles: u64,
    ipus: u64,
    tile_bytes: u64,
    workers: u64,
    clock_hz: u64,
    exchange_bytes_per_cycle: u64,
}

impl PoplarTarget {
    fn of(target: &Target) -> Self {
        let mut preset = [0; 8];
        preset.iter_mut().zip(target.preset.bytes()).for_each(|(to, byte)| *to = byte);
        Self {
            preset,
            tiles: target.tiles as u64,
            ipus: target.ipus as u64,
            tile_bytes: target.tile_bytes as u64,
            workers: target.workers as u64,
            clock_hz: target.clock_hz,
            exchange_bytes_per_cycle: target.exchange_bytes_per_cycle,
        }
    }

    fn to_target(&self) -> Result<Target> {
        let preset = CStr::from_bytes_until_nul(&self.preset).map_err(Error::new)?;
        let mut target = Target::preset(&preset.to_string_lossy())?;
        target.tiles = self.tiles as usize;
        target.ipus = self.ipus as usize;
        target.tile_bytes = self.tile_bytes as usize;
        target.workers = self.workers as usize;
        target.clock_hz = self.clock_hz;
        target.exchange_bytes_per_cycle = self.exchange_bytes_per_cycle;
        Ok(target)
    }
}

#[repr(C)]
pub struct CallArgument<'a> {
    values: &'a Tensor,
    positions: Option<&'a Tensor>,
    shape: [usize; 2],
    /// Zero for a dense argument.
    block: usize,
    offsets: Sizes,
    columns: Sizes,
}

impl CallArgument<'_> {
    fn to_argument(&self) -> Result<Argument> {
        let values = self.values.clone();
        if self.block == 0 {
            return Ok(values.into());
        }
        let narrowed = |sizes: &Sizes| {
            sizes.get().iter().map(|&size| u32::try_from(size).map_err(Error::new)).collect::<Result<_>>()
        };
        let pattern = Pattern::new(self.shape, self.block, narrowed(&self.offsets)?, narrowed(&self.columns)?)?;
        Ok(Argument::Sparse(SparseMatrix { pattern: pattern.into(), values, positions: self.positions.cloned() }))
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn tr_graph_free(_: Handle<Graph>) {}

functions! {
    fn tr_preset(name: Text, target: &mut PoplarTarget) -> bool {
        let found = Target::preset(&name.get())?;
        ensure!(!found.is_host(), "a Poplar program needs the preset of a chip, such as mk2");
        *target = PoplarTarget::of(&found);
        Ok(true)
    }

    fn tr_graph_new(target: &PoplarTarget) -> Handle<Graph> {
        tilerun_cli::start_logging();
        Graph::new(target.to_target()?, tilerun_stock::engine()?.plugins().clone()).map(handle)
    }

    fn tr_add_codelets(graph: &mut Graph, path: Text, flags: Text) -> bool {
        let flags = shlex::split(&flags.get()).ok_or_else(|| Error::new("the compiler's flags have a quote that is not closed"))?;
        let mut options = CodeletOptions::from_popc_flags(flags.into_iter().map(Into::into))?;
        options.keeps_members = true;
        graph.plugins_mut().set_codelet_options(options);
        // SAFETY: the program asks for this file's code to be run.
        unsafe { graph.plugins_mut().load(path.get()) }.map(|_| true)
    }

    fn tr_add_variable(graph: &mut Graph, name: Text, code: usize, shape: Sizes, first: usize, end: usize) -> Handle<Tensor> {
        let name = name.get();
        match end {
            0 => graph.add_variable(&name, dtype(code)?, shape.get()).map(handle),
            _ => graph.add_unplaced(&name, dtype(code)?, shape.get(), first..end).map(handle),
        }
    }

    fn tr_add_constant(graph: &mut Graph, name: Text, code: usize, shape: Sizes, values: *const u8, bytes: usize) -> Handle<Tensor> {
        // SAFETY: the crate's rule.
        let values = Values::from_bytes(dtype(code)?, unsafe { list(values, bytes) });
        graph.add_constant(&name.get(), shape.get(), values).map(handle)
    }

    fn tr_map(graph: &mut Graph, tensor: &Tensor, tile: usize) -> bool {
        graph.map(tensor, tile).map(|()| true)
    }

    fn tr_map_runs(graph: &mut Graph, tensor: &Tensor, runs: Sizes, tile: usize) -> bool {
        let runs: Vec<_> = runs.get().as_chunks().0.iter().map(|&[start, end]| start..end).collect();
        graph.map_runs(tensor, &runs, tile).map(|()| true)
    }

    fn tr_map_evenly(graph: &mut Graph, tensor: &Tensor, first: usize, end: usize, least: usize, grain: usize) -> bool {
        graph.map_evenly(tensor, first..end, least, grain).map(|()| true)
    }

    fn tr_mapping(graph: &mut Graph, tensor: &Tensor, context: *mut c_void, visit: extern "C" fn(*mut c_void, usize, Sizes)) -> bool {
        for (tile, runs) in graph.mapping(tensor)?.into_iter().enumerate().filter(|(_, runs)| !runs.is_empty()) {
            let ends: Vec<_> = runs.into_iter().flat_map(|run| [run.start, run.end]).collect();
            visit(context, tile, Sizes::of(&ends));
        }
        Ok(true)
    }

    fn tr_is_unplaced(graph: &mut Graph, tensor: &Tensor) -> bool {
        graph.is_unplaced(tensor)
    }

    fn tr_keep(graph: &mut Graph, tensor: &Tensor) -> bool {
        graph.keep(tensor).map(|()| true)
    }

    fn tr_set_first_values(graph: &mut Graph, tensor: &Tensor, values: *const u8, bytes: usize) -> bool {
        // SAFETY: the crate's rule.
        graph.set_first_values(tensor, Values::from_bytes(tensor.dtype(), unsafe { list(values, bytes) })).map(|()| true)
    }

    fn tr_add_compute_set(graph: &mut Graph, name: Text) -> usize {
        Ok(graph.add_compute_set(&name.get()).0)
    }

    fn tr_add_sequel(graph: &mut Graph, set: usize, sequel: &Action) -> bool {
        graph.add_sequel(ComputeSet(set), sequel.clone()).map(|()| true)
    }

    fn tr_add_vertex(graph: &mut Graph, set: usize, name: Text) -> usize {
        Ok(graph.add_vertex(ComputeSet(set), &name.get())?.0)
    }

    fn tr_map_vertex(graph: &mut Graph, vertex: usize, tile: usize) -> bool {
        graph.map_vertex(Vertex(vertex), tile).map(|()| true)
    }

    fn tr_connect(graph: &mut Graph, vertex: usize, field: Text, entry: usize, tensor: &Tensor) -> bool {
        graph.connect(Vertex(vertex), &field.get(), (entry != usize::MAX).then_some(entry), tensor).map(|()| true)
    }

    fn tr_resize_field(graph: &mut Graph, vertex: usize, field: Text, count: usize) -> bool {
        graph.resize_field(Vertex(vertex), &field.get(), count).map(|()| true)
    }

    fn tr_set_values(graph: &mut Graph, vertex: usize, field: Text, first: usize, reals: *const f64, wholes: *const i64, count: usize) -> bool {
        // SAFETY: the crate's rule.
        let values: Vec<Scalar> = unsafe {
            match reals.is_null() {
                true => list(wholes, count).iter().map(|&whole| whole.into()).collect(),
                false => list(reals, count).iter().map(|&real| real.into()).collect(),
            }
        };
        graph.set_values(Vertex(vertex), &field.get(), first, &values).map(|()| true)
    }

    fn tr_call(
        graph: &mut Graph,
        first: usize,
        end: usize,
        name: Text,
        op: Text,
        arguments: *const CallArgument,
        count: usize,
        options: Text,
        result: &mut Handle<Tensor>,
    ) -> Handle<Action> {
        // SAFETY: the crate's rule.
        let arguments = unsafe { list(arguments, count) }.iter().map(CallArgument::to_argument).collect::<Result<Vec<_>>>()?;
        let options = serde_json::from_str(&options.get()).context(|| format!("the options of {}", op.get()))?;
        let (action, results) = graph.call_on(first..end, &name.get(), &op.get(), &arguments, options)?;
        *result = results.into_iter().next().map(Box::new);
        Ok(handle(action))
    }

    fn tr_describe(graph: &mut Graph, format: usize) -> *const c_char {
        let outline = graph.outline();
        Ok(lend(&if format == 0 { outline.to_string() } else { describing::graphviz(&outline, format > 1) }))
    }
}
