//! The runtime's side of planning across the ABI: one `extern "C"` function for each entry of the graph table.

use super::{Builder, PatternSlot, ProgramOperand, Value, check_planning_memory};
use crate::{Context, Pattern, Result, engine::Threads, plugins::Item};
use abi_stable::prefix_type::{PrefixRef, WithMetadata};
use std::ffi::c_void;
use tilerun_abi::{
    BlockKind, Connection, Encoder, GraphTable, GraphTableRef, MatrixPart, NONE, Object, PatternParts, PlanCall,
    RSlice, RStr, Region, ValueKind,
};
use tilerun_model::bail;
use tilerun_sdk::__private::{catch_panic, dtype_from_code, pattern_parts, scalar_from_connection};

impl Builder<'_> {
    /// Runs an op's planner inside the open plan.
    pub fn plan_op(&mut self, op: Item, inputs: &[ProgramOperand], options: &str) -> Result<()> {
        let plugin = self.graph.plugins[op.plugin].clone();
        inputs.iter().try_for_each(|input| plugin.check_knows(input.values.dtype()))?;
        // A planner's own allocations cannot fail cleanly, and it may transpose a pattern to study it.
        let patterns = inputs.iter().filter_map(|input| input.pattern).map(|pattern| &self.graph.patterns[pattern]);
        let is_studied = |slot: &&PatternSlot| self.graph.target.is_host() && !slot.notes.is_empty();
        check_planning_memory(
            patterns.filter(|slot| !is_studied(slot)).map(|slot| 2 * size_of_val(slot.pattern.view().columns())).sum(),
        )?;
        let inputs: Vec<_> = inputs.iter().map(|input| input.to_abi()).collect();
        let context = std::ptr::from_ref(self.context(op.plugin)?);
        let plan = plugin.table.plan();
        let call = PlanCall {
            // SAFETY: a context is neither moved nor replaced once it is made.
            context: unsafe { &*context },
            inputs: inputs.as_slice().into(),
            options: options.into(),
            builder: std::ptr::from_mut(self).cast(),
            table: GraphTableRef(PrefixRef::from_ref(TABLE)),
        };
        // SAFETY: the context is this plugin's, and nothing else uses the builder until the call returns.
        plugin.attempt(|error| unsafe { plan(op.index as u32, &call, error) })
    }
}

/// Defines the table. Each function runs its body on the builder; if that fails, it notes the first error and returns
/// the value after `or`.
macro_rules! table {
    ($(fn $name:ident($builder:ident $(, $argument:ident: $ty:ty)*) -> $result:ty $body:block or $dud:expr;)*) => {
        const TABLE: &WithMetadata<GraphTable> = &WithMetadata::new(GraphTable { $($name),* });
        $(
            unsafe extern "C" fn $name(builder: *mut c_void $(, $argument: $ty)*) -> $result {
                // SAFETY: a planner passes back the pointer of `plan_op`, during that call and on its thread.
                let $builder = unsafe { &mut *builder.cast::<Builder>() };
                catch_panic(|| $body).unwrap_or_else(|error| {
                    $builder.open.error.get_or_insert(error);
                    $dud
                })
            }
        )*
    };
}

table! {
    fn add_variable(builder, name: RStr, dtype: u32, shape: RSlice<usize>) -> u32 {
        Ok(builder.add_variable(name.as_str(), dtype_from_code(dtype)?, &shape)?.region().variable)
    } or NONE;
    fn set_constant(builder, variable: u32, bytes: RSlice<u8>) -> () { builder.set_literal(variable, &bytes) } or ();
    fn add_selection(builder, rows: RSlice<u32>) -> u32 { builder.add_selection(&rows) } or NONE;
    fn map(builder, region: &Region, tile: usize) -> () { builder.map(region, tile) } or ();
    fn is_mapped(builder, variable: u32) -> bool { Ok(builder.is_mapped(variable)) } or false;
    fn pieces(builder, region: &Region, len: &mut usize) -> *const usize {
        let mut numbers = Vec::new();
        *len = 0;
        builder.pieces(region, |tile, ranges| {
            numbers.push(tile);
            numbers.extend(ranges.iter().flat_map(|range| [range.start, range.end]));
        })?;
        (*len, builder.open.pieces) = (numbers.len(), numbers);
        Ok(builder.open.pieces.as_ptr())
    } or std::ptr::dangling();
    fn add_compute_set(builder, name: RStr) -> u32 { Ok(builder.add_compute_set(&name) as u32) } or NONE;
    fn add_vertex(builder, set: u32, tile: usize, name: RStr, connections: RSlice<Connection>, regions: RSlice<Region>) -> () {
        builder.add_vertex(set as usize, tile, &name, &values(&connections, &regions)?)
    } or ();
    fn execute(builder, set: u32) -> () { builder.execute(set as usize) } or ();
    fn copy(builder, name: RStr, pairs: RSlice<[Region; 2]>) -> () { builder.copy(&name, &pairs) } or ();
    fn copy_rows(builder, name: RStr, regions: &[Region; 3]) -> () { builder.copy_rows(&name, regions) } or ();
    fn begin_block(builder, kind: BlockKind, count: u64, scalar: Option<&Region>) -> () {
        builder.begin_block(kind, count, scalar)
    } or ();
    fn end_block(builder) -> () { builder.end_block() } or ();
    fn pattern(builder, pattern: u32) -> PatternParts<'static> {
        // SAFETY: the graph keeps every pattern, behind an `Arc`, for longer than the planner runs.
        Ok(pattern_parts(unsafe { &*std::ptr::from_ref(builder.pattern(pattern)?) }.view()))
    } or PatternParts { shape: [0; 2], block: 1, offsets: RSlice::from_slice(&[0]), columns: RSlice::EMPTY };
    fn add_pattern(builder, parts: PatternParts) -> u32 {
        check_planning_memory(size_of_val(parts.offsets.as_slice()) + size_of_val(parts.columns.as_slice()))?;
        let pattern = Pattern::new(parts.shape, parts.block, parts.offsets.to_vec(), parts.columns.to_vec())?;
        Ok(builder.add_pattern(pattern.into(), None) as u32)
    } or NONE;
    fn allow_new_patterns(builder, pattern: u32) -> () {
        builder.allow_new_patterns(pattern);
        Ok(())
    } or ();
    fn add_encoder(builder, operand: &tilerun_abi::Operand, outputs: RSlice<u32>, encoder: Encoder) -> u32 {
        builder.add_encoder(builder.operand_from_abi(operand)?, None, &outputs, encoder)
    } or NONE;
    fn add_output(builder, operand: &tilerun_abi::Operand) -> () {
        builder.add_output(builder.operand_from_abi(operand)?);
        Ok(())
    } or ();
    fn describe_plan(builder, plan: RStr, flops: f64) -> () {
        builder.describe_plan(&plan, flops);
        Ok(())
    } or ();
    fn describe_partition(builder, pattern: u32, rows: RSlice<usize>, columns: RSlice<usize>) -> () {
        builder.describe_partition(pattern, &rows, &columns)
    } or ();
    fn describe_parts(builder, pattern: u32, parts: RSlice<MatrixPart>, if_overfull: RStr) -> () {
        builder.describe_parts(pattern, &parts, &if_overfull)
    } or ();
    fn blame_input(builder, input: usize) -> () {
        builder.open.blamed_input = Some(input);
        Ok(())
    } or ();
    fn describe_density(builder, encoder: u32, probe: tilerun_abi::DensityProbe) -> () {
        builder.describe_density(encoder as usize, probe)
    } or ();
    fn describe_likeness(builder, pattern: u32, likeness: u64) -> () {
        builder.pattern(pattern)?;
        builder.open.likeness = Some((pattern as usize, likeness));
        Ok(())
    } or ();
    fn keep_variable(builder, variable: u32) -> () {
        builder.fresh_variable(variable).map(|variable| variable.source = super::Source::State)
    } or ();
    fn is_constant(builder, operand: &tilerun_abi::Operand) -> bool {
        Ok(builder.operand_from_abi(operand).is_ok_and(|operand| builder.is_constant(&operand)))
    } or false;
    fn add_packer(builder, operand: &tilerun_abi::Operand, layout: RStr, outputs: RSlice<u32>, encoder: Encoder) -> u32 {
        builder.add_encoder(builder.operand_from_abi(operand)?, Some(&layout), &outputs, encoder)
    } or NONE;
    fn recall(builder, pattern: u32, key: RStr) -> *const Object {
        Ok(builder.recall(pattern, &key)?.unwrap_or(std::ptr::null()))
    } or std::ptr::null();
    fn remember(builder, pattern: u32, key: RStr, note: Object) -> () { builder.remember(pattern, &key, note) } or ();
    fn threads(builder) -> tilerun_abi::Threads { Ok(lend(&builder.graph.threads)) } or lend(&builder.graph.threads);
    fn call_op(builder, name: RStr, inputs: RSlice<tilerun_abi::Operand>, options: RStr, len: &mut usize) -> *const tilerun_abi::Operand {
        let inputs = inputs.iter().map(|input| builder.operand_from_abi(input)).collect::<Result<_>>();
        let outputs = inputs.and_then(|inputs| builder.call_op(&name, inputs, &options)).context(|| format!("calling {name}"))?;
        (*len, builder.open.called_outputs) = (outputs.len(), outputs.iter().map(|output| output.to_abi()).collect());
        Ok(builder.open.called_outputs.as_ptr())
    } or std::ptr::null();
}

fn lend(threads: &Threads) -> tilerun_abi::Threads {
    unsafe extern "C" fn run(handle: *const c_void, tasks: &tilerun_abi::Tasks) {
        // SAFETY: the handle is a living program's, and the plugin paired the closure with its function.
        unsafe { (*handle.cast::<Threads>()).run(tasks.count, &|task| (tasks.run)(tasks.closure, task)) }
    }
    tilerun_abi::Threads { handle: std::ptr::from_ref(threads).cast(), run }
}

fn values<'a>(connections: &[Connection<'a>], mut regions: &'a [Region]) -> Result<Vec<(&'a str, Value<'a>)>> {
    let value = |connection: &Connection<'a>| {
        let value = match connection.kind {
            ValueKind::REGIONS => regions.split_off(..connection.bits as usize).map(Value::Tensors),
            ValueKind::STATE => Some(Value::State(connection.bits)),
            _ => scalar_from_connection(connection).map(Value::Scalar),
        };
        let Some(value) = value else { bail!("field `{}` was given a value of no known kind", connection.field) };
        Ok((connection.field.as_str(), value))
    };
    connections.iter().map(value).collect()
}
