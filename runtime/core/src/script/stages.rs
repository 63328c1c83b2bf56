//! Runs a script whose course or shapes depend on values, a stage at a time.

use super::{
    Action, Ending, Script,
    planning::{Pause, bind},
};
use crate::{
    Array, Context, DType, Element, Fact, Outline, Profile, Result, RunRecord, Session, Values, checkpoint,
    step::Control,
};
use std::sync::Arc;
use tilerun_model::{ForElement, bail, ensure};

/// All that a stage's plan depends on.
#[derive(Clone, PartialEq)]
pub(super) struct StageKey {
    given: Vec<(usize, Outline)>,
    symbols: Vec<i64>,
}

impl Eq for StageKey {}

/// What the stages of one run cost. It stays small however long a loop runs.
#[derive(Clone, Default)]
pub(crate) struct StageLog {
    /// The earliest, which have let go of their programs.
    pub summed: Option<Profile>,
    pub records: Vec<RunRecord>,
}

impl StageLog {
    const MOST_RECORDS: usize = 64;

    fn add(&mut self, record: RunRecord) {
        if self.records.iter_mut().rev().any(|earlier| earlier.add_run_of_same_program(&record)) {
            return;
        }
        if self.records.len() == Self::MOST_RECORDS {
            let oldest = self.records.remove(0).profile();
            match &mut self.summed {
                Some(summed) => summed.absorb(oldest),
                None => self.summed = Some(oldest),
            }
        }
        self.records.push(record);
    }
}

/// A script as it runs.
struct RunningScript<'a> {
    script: &'a Script,
    /// Those that a later step reads, but for the constants.
    tensors: Vec<Option<Array>>,
    log: &'a mut StageLog,
}

impl Script {
    /// Runs what follows a first stage, which had these inputs and outputs, and returns the script's outputs.
    pub(crate) fn finish(
        &self,
        ending: &Ending,
        inputs: Vec<Array>,
        outputs: Vec<Array>,
        log: &mut StageLog,
    ) -> Result<Vec<Array>> {
        let mut run = RunningScript::new(self, inputs, log)?;
        run.hold(ending.kept.iter().copied(), outputs);
        let Some(pause) = &ending.pause else { return Ok(run.outputs()) };
        let symbols = run.run_paused_step(pause)?;
        run.run_from(pause.step + 1, symbols)
    }

    fn run(&self, inputs: Vec<Array>, symbols: &[i64], log: &mut StageLog) -> Result<Vec<Array>> {
        RunningScript::new(self, inputs, log)?.run_from(0, symbols.to_vec())
    }
}

impl<'a> RunningScript<'a> {
    fn new(script: &'a Script, inputs: Vec<Array>, log: &'a mut StageLog) -> Result<Self> {
        ensure!(inputs.len() == script.0.inputs, "its steps have {} inputs, not {}", script.0.inputs, inputs.len());
        let mut run = Self { script, tensors: vec![None; script.0.names.len()], log };
        run.hold(0.., inputs);
        Ok(run)
    }

    fn hold(&mut self, tensors: impl Iterator<Item = usize>, arrays: Vec<Array>) {
        tensors.zip(arrays).for_each(|(tensor, array)| self.tensors[tensor] = Some(array));
    }

    fn arrays(&self, tensors: &[usize]) -> Vec<Array> {
        let array = |&tensor: &usize| match self.script.0.constant(tensor) {
            Some(constant) => constant.array().clone(),
            None => self.tensors[tensor].clone().expect("a tensor is kept until it is last read"),
        };
        tensors.iter().map(array).collect()
    }

    fn outputs(&self) -> Vec<Array> {
        self.arrays(&self.script.0.outputs)
    }

    fn run_from(mut self, mut start: usize, mut symbols: Vec<i64>) -> Result<Vec<Array>> {
        while start < self.script.0.steps.len() {
            let ending = self.run_stage(start, symbols)?;
            let Some(pause) = &ending.pause else { break };
            symbols = self.run_paused_step(pause)?;
            start = pause.step + 1;
        }
        Ok(self.outputs())
    }

    fn run_stage(&mut self, start: usize, symbols: Vec<i64>) -> Result<Arc<Ending>> {
        let script = self.script;
        for (tensor, held) in self.tensors.iter_mut().enumerate() {
            held.take_if(|_| !script.0.is_read_from(tensor, start));
        }
        let held = || self.tensors.iter().enumerate().filter_map(|(tensor, array)| Some((tensor, array.as_ref()?)));
        let key =
            StageKey { given: held().map(|(tensor, array)| (tensor, array.outline().clone())).collect(), symbols };
        let inputs: Vec<_> = held().map(|(_, array)| array).collect();
        let compile = || script.compile_stage(start, &key.given, &key.symbols, true);
        let run =
            |session: &mut Session| Ok((session.run_stage_on(&inputs)?, session.record(), session.ending.clone()));
        let (outputs, record, ending) = script.0.stages[start].with_session(&key, compile, run)?;
        self.hold(ending.kept.iter().copied(), outputs);
        self.log.add(record);
        Ok(ending)
    }

    /// Returns the symbols as they are afterwards.
    fn run_paused_step(&mut self, pause: &Pause) -> Result<Vec<i64>> {
        let step = &self.script.0.steps[pause.step];
        let inputs = self.arrays(&step.inputs);
        let mut symbols = pause.symbols.clone();
        let results = match &step.action {
            Action::Control(control, bodies) => {
                run_control(control, bodies, inputs, &mut symbols, self.log).context(|| &step.heading.label)?
            }
            _ => pause.imported.iter().try_fold(inputs, |inputs, part| part.run(inputs, &[], self.log))?,
        };
        step.check_result_count(results.len())?;
        self.hold(step.outputs.clone(), results);
        Ok(symbols)
    }
}

fn run_control(
    control: &Control,
    bodies: &[Script],
    mut inputs: Vec<Array>,
    symbols: &mut Vec<i64>,
    log: &mut StageLog,
) -> Result<Vec<Array>> {
    match control {
        Control::Branch(_) => {
            let side = usize::from(!is_set(&inputs.remove(0))?);
            bodies[side].run(inputs, symbols, log)
        }
        Control::Loop { carried, collected, .. } => {
            let mut stacks: Vec<_> = collected.iter().map(|_| Stack::default()).collect();
            while is_set(&inputs[0])? {
                checkpoint()?;
                let mut results = bodies[0].run(inputs.clone(), symbols, log)?;
                stacks.iter_mut().zip(results.split_off(*carried)).try_for_each(|(stack, entry)| stack.push(&entry))?;
                inputs.splice(..*carried, results);
            }
            inputs.truncate(*carried);
            for (stack, fact) in stacks.into_iter().zip(collected) {
                inputs.push(stack.finish(fact, symbols)?);
            }
            Ok(inputs)
        }
        Control::BindValues { first_symbol, count } => {
            let values = integers(&inputs[0])?;
            ensure!(values.len() == *count, "it needs {count} integers, not {}", values.len());
            (*first_symbol..).zip(values).for_each(|(symbol, value)| bind(symbols, symbol, value));
            Ok(Vec::new())
        }
        Control::BindLength { .. } | Control::Define { .. } | Control::Derive(_) => unreachable!("it needs no values"),
    }
}

fn integers(array: &Array) -> Result<Vec<i64>> {
    struct Widen<'a>(&'a Values);
    impl ForElement for Widen<'_> {
        type Output = Result<Vec<i64>>;
        fn call<T: Element>(self) -> Self::Output {
            Ok(self.0.as_slice::<T>()?.iter().map(|value| value.widen() as i64).collect())
        }
    }
    match array.outline().dtype() {
        dtype if !dtype.steers() || array.outline().pattern().is_some() => bail!("it needs integers, not {dtype}"),
        DType::Int64 => Ok(array.values().as_slice()?.to_vec()),
        dtype => dtype.dispatch(Widen(array.values())),
    }
}

fn is_set(flag: &Array) -> Result<bool> {
    match integers(flag)?[..] {
        [flag] => Ok(flag != 0),
        _ => bail!("a loop or a branch needs one integer, not shape {:?}", flag.outline().shape()),
    }
}

/// One of a loop's results from each of its rounds.
#[derive(Default)]
struct Stack {
    entry: Option<Outline>,
    count: usize,
    bytes: Vec<u8>,
}

impl Stack {
    fn push(&mut self, array: &Array) -> Result<()> {
        let given = array.outline();
        let first = self.entry.get_or_insert_with(|| given.clone());
        ensure!(given.pattern().is_none(), "a loop cannot collect sparse matrices");
        ensure!(first == given, "it collects shape {:?} and then {:?}", first.shape(), given.shape());
        let bytes = array.values().bytes();
        if self.bytes.capacity() - self.bytes.len() < bytes.len() {
            tilerun_memory::check_memory(2 * (self.bytes.len() + bytes.len()) as u64, "a loop's results")?;
        }
        self.bytes.extend(bytes);
        self.count += 1;
        Ok(())
    }

    /// If there was no round, `fact` says what an entry would have been.
    fn finish(self, fact: &Fact, symbols: &[i64]) -> Result<Array> {
        let size = |size: &crate::Size| size.evaluate(symbols).and_then(|size| size.try_into().ok()).unwrap_or(0);
        let (dtype, mut shape) = match self.entry {
            Some(entry) => (entry.dtype(), entry.shape().to_vec()),
            None => (fact.dtype, fact.shape.iter().map(size).collect()),
        };
        shape.insert(0, self.count);
        Array::dense(&shape, Values::from_bytes(dtype, &self.bytes))
    }
}
