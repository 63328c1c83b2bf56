//! Plans a script's steps for one set of shapes, as far as they are known before anything runs.
//!
//! On the host, planning pauses at a step whose results decide what comes next. The steps up to there are a **stage**.
//! A chip's program must be whole, so there the bodies of branches and loops are planned in place.

use super::{Action, ResolvedStep, Script, fitting::fit, options::evaluate};
use crate::{
    Context, Error, ErrorKind, ModelStep, Outline, Program, Result, Step, Target, checkpoint,
    engine::DefaultFloatMode,
    graph::{Builder, Handle, OpCall, ProgramOperand, check_planning_memory},
    step::Control,
};
use std::time::Instant;
use tilerun_model::{bail, ensure};

/// A step that only replays a plan is so quick and small that memory and interruptions are checked once for this many.
const STEPS_BETWEEN_CHECKS: usize = 64;
/// About what such a step takes.
const REPLAY_BYTES: usize = 1 << 10;

/// How a stage ends.
#[derive(Default)]
pub(crate) struct Ending {
    /// The tensor that each of its outputs is.
    pub kept: Vec<usize>,
    /// `None` if it reaches the script's end.
    pub pause: Option<Pause>,
}

pub(crate) struct Pause {
    /// The step that has to run before more can be planned.
    pub(super) step: usize,
    pub(super) symbols: Vec<i64>,
    /// If the step names a model: what the importer made of it.
    pub(super) imported: Vec<Script>,
}

/// A script on its way into a graph.
struct Walk<'a> {
    script: &'a Script,
    operands: Vec<Option<Handle>>,
    symbols: Vec<i64>,
    /// Each call with its sizes filled in, once a step has needed it.
    calls: Vec<Option<OpCall>>,
}

impl Script {
    /// Plans the stage that starts at step `start`, with each of the tensors that it is `given` by its number. An
    /// `inner` stage is run by the script itself, which holds those tensors and needs only the new ones.
    pub(super) fn compile_stage(
        &self,
        start: usize,
        given: &[(usize, Outline)],
        symbols: &[i64],
        inner: bool,
    ) -> Result<Program> {
        let started = Instant::now();
        let _mode = DefaultFloatMode::enter();
        let build = |target: &Target, tile_bytes, chip_starts| {
            let mut builder = Builder::new(target.clone(), &self.0.engine);
            builder.graph.planned_tile_bytes = tile_bytes;
            builder.chip_starts = chip_starts;
            if !self.pauses() {
                builder.reserve(self.0.steps.len(), self.0.names.len());
            }
            let mut walk = Walk::new(self, symbols);
            for (tensor, outline) in given {
                let input = builder.add_input(&self.0.names[*tensor], outline)?;
                walk.operands[*tensor] = Some(builder.handle(&input));
            }
            let pause = walk.plan_from(start, &mut builder)?;
            let kept = walk.keep(start, pause.as_ref(), inner, &mut builder)?;
            Ok((builder, Ending { kept, pause }))
        };
        let (compiled, ending) = fit(&self.0.target, build)?;
        Ok(Program { compiled: compiled.into(), ending: ending.into(), script: None, compile_time: started.elapsed() })
    }

    /// Plans all the steps as part of another script's.
    fn plan_in_place(
        &self,
        builder: &mut Builder,
        inputs: &[ProgramOperand],
        symbols: &[i64],
    ) -> Result<Vec<ProgramOperand>> {
        ensure!(inputs.len() == self.0.inputs, "its steps have {} inputs, not {}", self.0.inputs, inputs.len());
        let mut walk = Walk::new(self, symbols);
        walk.operands.iter_mut().zip(inputs).for_each(|(operand, input)| *operand = Some(builder.handle(input)));
        ensure!(walk.plan_from(0, builder)?.is_none(), "a model cannot name one whose shapes depend on values");
        Ok(walk.operands_of(&self.0.outputs, builder))
    }

    fn pauses(&self) -> bool {
        let pauses =
            |step: &ResolvedStep| matches!(&step.action, Action::Control(control, _) if control.needs_values());
        self.0.target.is_host() && self.0.steps.iter().any(pauses)
    }
}

/// What planning one step came to.
enum Outcome {
    Planned,
    /// It has to run first. If it names a model, these are that model's scripts.
    Pause(Vec<Script>),
}

impl<'a> Walk<'a> {
    fn new(script: &'a Script, symbols: &[i64]) -> Self {
        let operands = vec![None; script.0.names.len()];
        Self { script, operands, symbols: symbols.to_vec(), calls: vec![None; script.0.calls.len()] }
    }

    fn handle_of(&self, tensor: usize) -> Handle {
        self.operands[tensor].expect("a tensor is kept until it is last read")
    }

    fn operands_of(&self, tensors: &[usize], builder: &Builder) -> Vec<ProgramOperand> {
        tensors.iter().map(|&tensor| builder.operand(self.handle_of(tensor))).collect()
    }

    fn plan_from(&mut self, start: usize, builder: &mut Builder) -> Result<Option<Pause>> {
        let script = &*self.script.0;
        for (tensor, constant) in (script.inputs..).zip(&script.constants) {
            let operand = builder.add_constant(&script.names[tensor], constant)?;
            self.operands[tensor] = Some(builder.handle(&operand));
        }
        let mut inputs = Vec::new();
        let mut results = Vec::new();
        for (number, step) in script.steps.iter().enumerate().skip(start) {
            if number.is_multiple_of(STEPS_BETWEEN_CHECKS) {
                checkpoint()?;
                check_planning_memory(STEPS_BETWEEN_CHECKS * REPLAY_BYTES).context(|| &step.heading.label)?;
            }
            inputs.clear();
            inputs.extend(step.inputs.iter().map(|&tensor| self.handle_of(tensor)));
            // A model's own steps weigh its inputs.
            if !matches!(step.action, Action::Model(_)) {
                builder.weigh(&inputs);
            }
            if let Outcome::Pause(imported) = self.plan_step(step, &inputs, &mut results, builder)? {
                return Ok(Some(Pause { step: number, symbols: self.symbols.clone(), imported }));
            }
            step.check_result_count(results.len())?;
            step.outputs
                .clone()
                .zip(results.drain(..))
                .for_each(|(tensor, result)| self.operands[tensor] = Some(result));
        }
        Ok(None)
    }

    /// Makes outputs of the tensors that are needed after the stage, and returns their numbers.
    fn keep(&self, start: usize, pause: Option<&Pause>, inner: bool, builder: &mut Builder) -> Result<Vec<usize>> {
        let script = &*self.script.0;
        let first_result = |step: usize| script.steps.get(step).map_or(script.names.len(), |step| step.outputs.start);
        let end = pause.map_or(script.steps.len(), |pause| pause.step);
        let kept = match pause {
            None if !inner => script.outputs.clone(),
            _ => (first_result(start)..first_result(end)).filter(|&tensor| script.is_read_from(tensor, end)).collect(),
        };
        for (&tensor, operand) in kept.iter().zip(self.operands_of(&kept, builder)) {
            let name = &script.names[tensor];
            let output = builder.whole_for_caller(operand).context(|| format!("output `{name}`"))?;
            builder.graph.outputs.push((name.to_string(), output));
        }
        Ok(kept)
    }

    /// It appends the step's outputs to `results`, which is empty.
    fn plan_step(
        &mut self,
        step: &ResolvedStep,
        inputs: &[Handle],
        results: &mut Vec<Handle>,
        builder: &mut Builder,
    ) -> Result<Outcome> {
        let planned = match &step.action {
            Action::Op(call) => self.plan_op(step, *call, inputs, results, builder),
            Action::Vertex(keys) => {
                builder.begin_step(step.heading.clone())?;
                let outputs = keys.plan_vertex(self.script.0.engine.plugins(), builder, &builder.operands(inputs));
                outputs.map(|outputs| *results = ended(builder, &outputs))
            }
            Action::Model(keys) => return self.plan_model(step, keys, builder.operands(inputs), results, builder),
            Action::Control(control, _) if control.needs_values() && builder.graph.target.is_host() => {
                return Ok(Outcome::Pause(Vec::new()));
            }
            Action::Control(control, bodies) => {
                self.plan_control(step, control, bodies, &builder.operands(inputs), builder).map(|made| *results = made)
            }
        };
        planned.map(|()| Outcome::Planned).context(|| &step.heading.label)
    }

    fn plan_op(
        &mut self,
        step: &ResolvedStep,
        number: usize,
        inputs: &[Handle],
        results: &mut Vec<Handle>,
        builder: &mut Builder,
    ) -> Result<()> {
        let open = &self.script.0.calls[number];
        let call = match &mut self.calls[number] {
            Some(known) => known,
            unknown => unknown.insert(builder.op_call(open.op, open.options(&self.symbols)?)),
        };
        builder.begin_step(step.heading.clone())?;
        builder.apply_op(call, inputs, results)?;
        builder.end_step(results);
        if self.script.0.drops_idle_steps {
            builder.drop_step_if_idle(inputs, results);
        }
        Ok(())
    }

    /// Plans in a model step's place the programs that the importer makes of it.
    fn plan_model(
        &self,
        step: &ResolvedStep,
        keys: &Step,
        mut operands: Vec<ProgramOperand>,
        results: &mut Vec<Handle>,
        builder: &mut Builder,
    ) -> Result<Outcome> {
        let super::Resolved { engine, target, .. } = &*self.script.0;
        let label = &step.heading.label;
        let (path, options) = keys.as_model().expect("it names a model");
        let inputs: Vec<_> = operands.iter().map(|operand| builder.graph.outline(operand)).collect();
        let model = ModelStep { path, options, inputs: &inputs, outputs: step.outputs.len(), target, engine };
        let place = format!("{label}: {}: ", path.display());
        let mut parts = Vec::new();
        for part in engine.plugins().importer()?.import(&model).context(|| label)? {
            parts.push(Script::new(engine, target, &part.body, &place, 0).context(|| label)?);
        }
        if parts.iter().any(Script::pauses) {
            return Ok(Outcome::Pause(parts));
        }
        for part in parts {
            operands = part.plan_in_place(builder, &operands, &[])?;
        }
        *results = builder.handles(&operands);
        Ok(Outcome::Planned)
    }

    fn plan_control(
        &mut self,
        step: &ResolvedStep,
        control: &Control,
        bodies: &[Script],
        inputs: &[ProgramOperand],
        builder: &mut Builder,
    ) -> Result<Vec<Handle>> {
        let plan_body = |number: usize, builder: &mut Builder, inputs: &[ProgramOperand]| {
            bodies[number].plan_in_place(builder, inputs, &self.symbols)
        };
        let results = match control {
            Control::Branch(_) => {
                builder.begin_step(step.heading.clone())?;
                builder.add_branch(inputs[0], |side, builder| plan_body(side, builder, &inputs[1..]))?
            }
            Control::Loop { carried, collected, .. } if collected.is_empty() => {
                builder.begin_step(step.heading.clone())?;
                let (first, others) = inputs.split_at(*carried);
                builder.add_loop(first, |builder, state| plan_body(0, builder, &[state, others].concat()))?
            }
            Control::Loop { .. } | Control::BindValues { .. } => {
                let message = "a shape depends on values, which only the host can run";
                return Err(Error::new(message).with_kind(ErrorKind::Unsupported));
            }
            Control::BindLength { axis, symbol } => {
                let shape = builder.graph.outline(&inputs[0]).shape().to_vec();
                let Some(&length) = shape.get(*axis) else { bail!("shape {shape:?} has no axis {axis}") };
                bind(&mut self.symbols, *symbol, length as i64);
                return Ok(Vec::new());
            }
            Control::Define { symbol, size } => {
                let value = evaluate(size, &self.symbols)?;
                bind(&mut self.symbols, *symbol, value);
                return Ok(Vec::new());
            }
            Control::Derive(derive) => {
                let names = &self.script.0.names[step.outputs.clone()];
                let constants = derive(&self.symbols)?;
                let add = |(name, made)| builder.add_constant(name, made).map(|operand| builder.handle(&operand));
                return names.iter().zip(&constants).map(add).collect();
            }
        };
        Ok(ended(builder, &results))
    }
}

/// Ends the current step with these outputs.
fn ended(builder: &mut Builder, outputs: &[ProgramOperand]) -> Vec<Handle> {
    let results = builder.handles(outputs);
    builder.end_step(&results);
    results
}

pub(super) fn bind(symbols: &mut Vec<i64>, symbol: usize, value: i64) {
    symbols.resize(symbols.len().max(symbol + 1), 0);
    symbols[symbol] = value;
}

impl ResolvedStep {
    pub(super) fn check_result_count(&self, count: usize) -> Result<()> {
        let named = self.outputs.len();
        ensure!(count == named, "{}: `outputs` must name {count}, not {named}", self.heading.label);
        Ok(())
    }
}
