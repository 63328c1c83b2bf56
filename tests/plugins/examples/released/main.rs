//! A plugin as the first release built them. It uses none of today's crates, so it has that release's tables, types
//! and JSON. Its op negates a dense tensor, or the stored values of a sparse one.

mod abi;
mod json;

use abi::*;
use abi_stable::prefix_type::PrefixTypeTrait;
use json::{DTYPES, Target};

#[unsafe(no_mangle)]
extern "C" fn tilerun_plugin_entry() -> &'static Entry {
    static ENTRY: Entry = Entry::new(table);
    &ENTRY
}

extern "C" fn table() -> PluginTableRef {
    PluginTable { describe, new_context, plan, scratch_bytes, compute, estimate, forward_logs }.leak_into_prefix()
}

fn report(outcome: Result<(), String>, mut error: TextSink) -> bool {
    outcome.map_err(|cause| error.write(&cause)).is_ok()
}

extern "C" fn describe(mut manifest: TextSink, _: TextSink) -> bool {
    manifest.write(include_str!("manifest.json"));
    true
}

extern "C" fn forward_logs(_: Logger) {}

extern "C" fn new_context(target: RStr, context: &mut Object, error: TextSink) -> bool {
    let target = serde_json::from_str::<Target>(target.as_str()).map_err(|cause| cause.to_string());
    report(target.map(|target| *context = Object::new(target)), error)
}

/// # Safety
/// `context` must come from `new_context`.
unsafe fn target(context: &Object) -> &Target {
    // SAFETY: the caller's promise.
    unsafe { &*context.as_ptr().cast() }
}

/// Calls one of the runtime's graph functions.
macro_rules! graph {
    ($call:expr, $function:ident($($argument:expr),*)) => {
        // SAFETY: the builder is valid for the call, and the runtime checks every other argument.
        unsafe { $call.table.$function()($call.builder, $($argument),*) }
    };
}

unsafe extern "C" fn plan(_: u32, call: &PlanCall, error: TextSink) -> bool {
    report(plan_negation(call), error)
}

fn plan_negation(call: &PlanCall) -> Result<(), String> {
    let input = &call.inputs[0];
    match DTYPES.get(input.dtype as usize) {
        Some(&"float") => {}
        Some(other) => return Err(format!("expected float, not {other}")),
        None => return Err(format!("element type {} is newer than this build", input.dtype)),
    }
    let x = if input.pattern == NONE { input.values } else { stored_values(call, input) };
    if x != whole(x.variable, shape(&x)) {
        return Err(format!("ABI 1.0 promises a whole row-major variable, not {x:?}"));
    }

    let y = whole(graph!(call, add_variable("y".into(), input.dtype, shape(&x).into())), shape(&x));
    let set = graph!(call, add_compute_set("negate".into()));
    let connections = ["x", "y"].map(|field| Connection { field: field.into(), kind: ValueKind::REGIONS, bits: 1 });
    let mut len = 0;
    let pieces = graph!(call, pieces(&x, &mut len));
    // SAFETY: the runtime returned `len` numbers, and has not been called since.
    let pieces = unsafe { std::slice::from_raw_parts(pieces, len) }.to_vec();
    for piece in pieces.chunks(1 + 2 * x.rank as usize) {
        let (tile, regions) = (piece[0], [x, y].map(|region| window(region, &piece[1..])));
        graph!(call, map(&regions[1], tile));
        graph!(call, add_vertex(set, tile, "released::Negate".into(), connections[..].into(), regions[..].into()));
    }
    graph!(call, execute(set));
    graph!(call, add_output(&Operand { dtype: input.dtype, pattern: NONE, values: y }));

    // SAFETY: the runtime passes this plugin's context.
    let Target { preset, simd, .. } = unsafe { target(call.context) };
    graph!(call, describe_plan(format!("{preset} with {simd:?}").to_lowercase().as_str().into(), 0.0));
    Ok(())
}

/// A vector that an encoder fills with a sparse input's values.
fn stored_values(call: &PlanCall, input: &Operand) -> Region {
    extern "C" fn new_state() -> Object {
        Object::default()
    }

    unsafe extern "C" fn encode(_: &Object, _: &mut Object, call: &EncodeCall, _: TextSink) -> bool {
        if call.numbers {
            // SAFETY: the output has this length, and is the encoder's alone.
            unsafe { std::slice::from_raw_parts_mut(call.outputs[0], call.output_lens[0]) }
                .copy_from_slice(&call.values);
        }
        true
    }

    let pattern = graph!(call, pattern(input.pattern));
    let shape = [pattern.columns.len() * pattern.block * pattern.block];
    let variable = graph!(call, add_variable("values".into(), input.dtype, shape[..].into()));
    let encoder = Encoder { closure: Object::default(), new_state, encode };
    graph!(call, add_encoder(input, [variable][..].into(), encoder));
    whole(variable, &shape)
}

fn shape(region: &Region) -> &[usize] {
    &region.shape[..region.rank as usize]
}

fn whole(variable: u32, sizes: &[usize]) -> Region {
    let (mut shape, mut strides) = ([0; RANK], [0; RANK]);
    for (axis, &size) in sizes.iter().enumerate() {
        (shape[axis], strides[axis]) = (size, sizes[axis + 1..].iter().product());
    }
    Region { variable, rank: sizes.len() as u32, selection: NONE, selection_start: 0, offset: 0, shape, strides }
}

/// `bounds` has a start and an end for each axis.
fn window(mut region: Region, bounds: &[usize]) -> Region {
    for (axis, &[start, end]) in bounds.as_chunks().0.iter().enumerate() {
        region.offset += start * region.strides[axis];
        region.shape[axis] = end - start;
    }
    region
}

/// The first element of a field that is in one piece, and how many it has.
fn field(call: &VertexCall, number: usize) -> (*mut f32, usize) {
    let region = &call.regions[call.arguments[number].value as usize];
    let base = if region.variable == NONE { call.staging } else { call.variables[region.variable as usize] };
    (base.cast::<f32>().wrapping_add(region.offset), shape(region).iter().product())
}

unsafe extern "C" fn scratch_bytes(_: u32, _: &VertexCall, bytes: &mut usize, _: TextSink) -> bool {
    *bytes = 0;
    true
}

unsafe extern "C" fn compute(_: u32, call: &VertexCall, _: TextSink) -> bool {
    let ((x, len), (y, _)) = (field(call, 0), field(call, 1));
    for at in 0..len {
        // SAFETY: the guarantees of `VertexCall`; the planner gave both fields one shape.
        unsafe { *y.add(at) = -*x.add(at) };
    }
    true
}

unsafe extern "C" fn estimate(_: u32, call: &VertexCall, cycles: &mut VertexCycles, _: TextSink) -> bool {
    // SAFETY: the runtime passes this plugin's context.
    cycles.total = (field(call, 0).1 * unsafe { target(call.context) }.workers) as u64;
    true
}
