//! Runs encoders, and holds what they have made: for this session alone or, from a constant, for all.

use super::memory::Variables;
use crate::{
    Context, Pattern, Result,
    compile::ALIGNMENT,
    constant::Packed,
    engine::{DefaultFloatMode, Pages},
    graph::{Encoder, EncoderInput, ProgramGraph, StandIn},
};
use std::{
    mem::ManuallyDrop,
    sync::{Arc, OnceLock},
};
use tilerun_abi::{EncodeCall, Object, PatternParts, RSlice};
use tilerun_memory::check_memory;
use tilerun_sdk::__private::pattern_parts;

const NO_PATTERN: PatternParts =
    PatternParts { shape: [0; 2], block: 1, offsets: RSlice::from_slice(&[0]), columns: RSlice::EMPTY };

/// The state of each of a program's encoders.
pub(super) struct EncodedStates {
    /// As vertices see them. That of a packed constant is a second handle to the one in `packs`, which frees it.
    states: Vec<ManuallyDrop<Object>>,
    packs: Vec<Option<Arc<Packed>>>,
}

impl EncodedStates {
    /// It packs each constant that it needs and no session has yet, and points `variables` at the packed forms.
    pub fn new(graph: &ProgramGraph, numbers: bool, variables: &mut Variables) -> Result<Self> {
        let packs = pack_constants(graph, numbers)?;
        let mut states = Vec::new();
        for (encoder, packed) in graph.encoders.iter().zip(&packs) {
            let Some(packed) = packed else {
                states.push(ManuallyDrop::new((encoder.functions.new_state)()));
                continue;
            };
            // SAFETY: the copy is only ever read, is never dropped, and `packs` keeps the original alive.
            states.push(ManuallyDrop::new(unsafe { std::ptr::read(&packed.state) }));
            for (&output, &offset) in encoder.outputs.iter().zip(&packed.offsets) {
                variables.bases[output] = packed.outputs.at(offset);
            }
        }
        Ok(Self { states, packs })
    }

    pub fn for_vertices(&self) -> &[Object] {
        // SAFETY: `ManuallyDrop` is transparent.
        unsafe { std::slice::from_raw_parts(self.states.as_ptr().cast(), self.states.len()) }
    }

    /// Exchanges each planned state with its stand-in. A second call undoes that.
    pub fn swap(&mut self, stand_ins: &[StandIn]) {
        stand_ins.iter().for_each(|stand_in| self.states.swap(stand_in.planned, stand_in.actual));
    }

    /// Runs an encoder on this session's own state and variables, unless its work is shared.
    pub fn encode(
        &mut self,
        graph: &ProgramGraph,
        number: usize,
        input: Encodable,
        variables: &mut Variables,
    ) -> Result<()> {
        if self.packs[number].is_some() {
            return Ok(());
        }
        let encoder = &graph.encoders[number];
        let bytes = |output: usize| if variables.allocated[output] { graph.variables[output].bytes() } else { 0 };
        let outputs = encoder.outputs.iter().map(|&output| (variables.bases[output], bytes(output)));
        // SAFETY: the state and the variables are this encoder's, and both are borrowed exclusively.
        unsafe { run_encoder(graph, encoder, input, &mut self.states[number], outputs) }
    }
}

impl Drop for EncodedStates {
    fn drop(&mut self) {
        let own = self.states.drain(..).zip(&self.packs).filter(|(_, packed)| packed.is_none());
        own.for_each(|(state, _)| drop(ManuallyDrop::into_inner(state)));
    }
}

/// What an encoder reads.
#[derive(Clone, Copy)]
pub(super) struct Encodable<'a> {
    pub pattern: Option<&'a Pattern>,
    pub numbers: bool,
    pub values: &'a [u8],
}

/// For each encoder of a constant, its packed form. Without `numbers`, only those that the report asks about are made.
fn pack_constants(graph: &ProgramGraph, numbers: bool) -> Result<Vec<Option<Arc<Packed>>>> {
    if !numbers && graph.encoders.iter().all(|encoder| encoder.density.is_none()) {
        return Ok(vec![None; graph.encoders.len()]);
    }
    let packs: Vec<OnceLock<Arc<Packed>>> = graph.encoders.iter().map(|_| OnceLock::new()).collect();
    let fetch = |number: usize| {
        let encoder = &graph.encoders[number];
        if let EncoderInput::Constant(constant, pack) = &encoder.reads
            && (numbers || encoder.density.is_some())
        {
            let _ =
                packs[number].set(pack.get_or_fill(|| pack_one(graph, encoder, constant.array().values().bytes()))?);
        }
        crate::checkpoint()
    };
    let is_waiting =
        |encoder: &&Encoder| matches!(&encoder.reads, EncoderInput::Constant(_, pack) if pack.get().is_none());
    // Many constants are packed side by side. A few take turns, so that each can have all the threads.
    if graph.encoders.iter().filter(is_waiting).count() >= 4 * graph.threads.count {
        graph.threads.try_run(packs.len(), fetch)?;
    } else {
        (0..packs.len()).try_for_each(fetch)?;
    }
    Ok(packs.into_iter().map(OnceLock::into_inner).collect())
}

fn pack_one(graph: &ProgramGraph, encoder: &Encoder, values: &[u8]) -> Result<Packed> {
    const WHAT: &str = "a packed constant";
    let sizes: Vec<_> = encoder.outputs.iter().map(|&output| graph.variables[output].bytes()).collect();
    let mut offsets = Vec::new();
    let mut bytes = 0usize;
    for size in &sizes {
        offsets.push(bytes);
        bytes = bytes.saturating_add(size.next_multiple_of(ALIGNMENT));
    }
    check_memory(bytes as u64, WHAT)?;
    let outputs = Pages::new(bytes, WHAT)?;
    let mut state = (encoder.functions.new_state)();
    let pattern = encoder.pattern.map(|pattern| &*graph.patterns[pattern].pattern);
    let places = offsets.iter().map(|&offset| outputs.at(offset)).zip(sizes);
    // SAFETY: the state and the pages are new, and the pages have room for each output.
    unsafe { run_encoder(graph, encoder, Encodable { pattern, numbers: true, values }, &mut state, places) }?;
    Ok(Packed { state, outputs, offsets })
}

/// # Safety
/// The state must be one of this encoder's. Nothing else may be using it, or the bytes of `outputs`.
unsafe fn run_encoder(
    graph: &ProgramGraph,
    encoder: &Encoder,
    input: Encodable,
    state: &mut Object,
    outputs: impl Iterator<Item = (*mut u8, usize)>,
) -> Result<()> {
    let label = || &graph.steps[encoder.step].heading.label;
    let pattern = input.pattern.map_or(NO_PATTERN, |pattern| pattern_parts(pattern.view()));
    // The encoder's own allocations cannot fail cleanly, and it makes about one copy of what it reads.
    check_memory((input.values.len() + size_of_val(pattern.columns.as_slice())) as u64, "encoding").context(label)?;
    let (outputs, output_lens): (Vec<_>, Vec<_>) = outputs.unzip();
    let call = EncodeCall {
        pattern,
        numbers: input.numbers,
        values: input.values.into(),
        outputs: outputs.as_slice().into(),
        output_lens: output_lens.as_slice().into(),
    };
    let functions = &encoder.functions;
    let _mode = DefaultFloatMode::enter();
    // SAFETY: the closure is this encoder's, and the caller vouches for the rest.
    let encode = |error: tilerun_abi::TextSink| unsafe { (functions.encode)(&functions.closure, state, &call, error) };
    graph.plugins[encoder.plugin].attempt(encode).context(label)
}
