//! Describing a program, and compiling it.

use crate::{
    Array, Constant, Context, Engine, ErrorKind, ModelStep, Outline, Plugins, Profile, Report, Result, Session, Step,
    Target, checkpoint,
    compile::{Compiled, compile},
    config::{Key, Origin},
    engine::DefaultFloatMode,
    graph::{Builder, ProgramOperand, check_planning_memory},
    step::{ModelKeys, Tensors},
};
use std::{
    borrow::Borrow,
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};
use tilerun_model::{ensure, limits, unknown_name};

/// A compiled program. It never changes, so any number of [`Session`]s can run it at once; clones share it.
#[derive(Clone)]
pub struct Program {
    pub(crate) compiled: Arc<Compiled>,
    pub(crate) compile_time: Duration,
}

/// A program's inputs, steps and outputs: see [`Program::builder`].
#[derive(Debug, Clone)]
#[must_use]
pub struct ProgramBuilder {
    target: Target,
    inputs: Vec<(String, Outline)>,
    constants: Vec<(String, Constant)>,
    steps: Vec<Step>,
    outputs: Vec<String>,
    /// The config that errors point into.
    pub(crate) origin: Option<Arc<Origin>>,
}

impl Program {
    /// Starts a program for `target`.
    pub fn builder(target: Target) -> ProgramBuilder {
        ProgramBuilder {
            target,
            inputs: Vec::new(),
            constants: Vec::new(),
            steps: Vec::new(),
            outputs: Vec::new(),
            origin: None,
        }
    }

    /// What the program was planned for.
    pub fn target(&self) -> &Target {
        &self.compiled.graph.target
    }

    /// Each input's name, type and shape, and the pattern that it was planned with.
    pub fn inputs(&self) -> impl Iterator<Item = (&str, Outline)> {
        self.outlines(&self.compiled.graph.inputs)
    }

    /// Each output's name, type and shape, and the pattern that it was planned with.
    pub fn outputs(&self) -> impl Iterator<Item = (&str, Outline)> {
        self.outlines(&self.compiled.graph.outputs)
    }

    fn outlines<'a>(&'a self, operands: &'a [(String, ProgramOperand)]) -> impl Iterator<Item = (&'a str, Outline)> {
        operands.iter().map(|(name, operand)| (name.as_str(), self.compiled.graph.outline(operand)))
    }

    /// Starts a session with these inputs, by name. A dense one may be left out, and be set or bound later.
    pub fn session(&self, inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Array>)>) -> Result<Session> {
        Session::with_inputs(self, true, inputs)
    }

    /// The cycles and memory that a run would report, without any floating-point work. Only integer inputs are needed.
    pub fn estimate(&self, inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Array>)>) -> Result<Report> {
        Ok(self.estimate_profile(inputs)?.report)
    }

    /// [`estimate`](Self::estimate), in detail.
    pub fn estimate_profile(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Array>)>,
    ) -> Result<Profile> {
        let mut session = Session::with_inputs(self, false, inputs)?;
        session.run()?;
        Ok(session.profile())
    }
}

/// What a planner may keep of its own for one step, which the runtime cannot count.
const PLANNER_BYTES: usize = 128 << 10;

impl Engine {
    /// Plans every step and checks the whole: no races, and on an IPU no tile over its memory. The program's sessions
    /// run on this engine's threads.
    pub fn compile(&self, program: &ProgramBuilder) -> Result<Program> {
        let (started, _mode) = (Instant::now(), DefaultFloatMode::enter());
        Ok(Program { compiled: Arc::new(program.plan(self)?), compile_time: started.elapsed() })
    }
}

impl ProgramBuilder {
    /// Adds an input. Its values come later, with each [`Session`].
    pub fn input(mut self, name: impl Into<String>, outline: &Outline) -> Self {
        self.inputs.push((name.into(), outline.clone()));
        self
    }

    /// Adds a tensor that never changes. Steps read it as they read an input, but sessions are not given it.
    pub fn constant(mut self, name: impl Into<String>, constant: &Constant) -> Self {
        self.constants.push((name.into(), constant.clone()));
        self
    }

    /// Adds a step, which may read any input or earlier result. A result may take over an earlier tensor's name.
    pub fn step(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    /// Keeps a tensor for reading after each run. The memory of any other result is used again once it is dead.
    pub fn output(mut self, name: impl Into<String>) -> Self {
        self.outputs.push(name.into());
        self
    }

    /// [`Engine::compile`] on the process's default pool of threads.
    pub fn compile(&self, plugins: &Plugins) -> Result<Program> {
        Engine::shared(plugins.clone()).compile(self)
    }

    /// A planner knows nothing of what the other steps keep on the tiles. If the plans together overfill one, the
    /// planners are asked again for smaller tiles, so that they use less temporary memory.
    fn plan(&self, engine: &Engine) -> Result<Compiled> {
        self.check_given(engine.plugins())?;
        let Builder { graph, geometry, .. } = self.build(engine, self.target.tile_bytes)?;
        let misfit = match compile(graph, geometry) {
            Err(error) if error.kind() == ErrorKind::DoesNotFit => error,
            other => return other,
        };
        for quarters in [3, 2] {
            let smaller = self.build(engine, (self.target.tile_bytes * quarters).div_ceil(4));
            match smaller.and_then(|builder| compile(builder.graph, builder.geometry)) {
                // A planner may refuse a size that the user never asked for, and not every plugin gives errors a kind.
                Err(error) if matches!(error.kind(), ErrorKind::DoesNotFit | ErrorKind::Invalid) => {}
                other => return other,
            }
        }
        Err(misfit)
    }

    /// Plans every step, for tiles of this size.
    fn build<'a>(&self, engine: &'a Engine, tile_bytes: usize) -> Result<Builder<'a>> {
        let mut builder = Builder::new(self.target.clone(), engine);
        builder.graph.planned_tile_bytes = tile_bytes;
        let inputs =
            self.inputs.iter().map(|(name, outline)| builder.add_input(name, outline)).collect::<Result<_>>()?;
        let tensors = self.plan_steps(engine, &mut builder, inputs, "")?;
        for name in &self.outputs {
            let output = builder.whole_for_caller(tensors[name]).context(|| format!("output `{name}`"))?;
            builder.graph.outputs.push((name.clone(), output));
        }
        Ok(builder)
    }

    /// Adds the constants and the steps to a graph that has the `inputs`. Errors about a step start with `place`.
    fn plan_steps(
        &self,
        engine: &Engine,
        builder: &mut Builder,
        inputs: Vec<ProgramOperand>,
        place: &str,
    ) -> Result<Tensors> {
        let mut tensors: Tensors = self.inputs.iter().map(|(name, _)| name.clone()).zip(inputs).collect();
        for (name, constant) in &self.constants {
            tensors.insert(name.clone(), builder.add_constant(name, constant)?);
        }
        for (number, step) in self.steps.iter().enumerate() {
            let label = format!("{place}{}", self.label(number, &[]));
            checkpoint()?;
            check_planning_memory(PLANNER_BYTES).context(|| &label)?;
            match step.as_model() {
                Some(model) => self.plan_model(&model, engine, builder, &label, &mut tensors)?,
                None => step.plan(engine.plugins(), builder, &label, &mut tensors).context(|| &label)?,
            }
        }
        Ok(tensors)
    }

    /// Plans in a model step's place the programs that the importer makes of it.
    fn plan_model(
        &self,
        model: &ModelKeys,
        engine: &Engine,
        builder: &mut Builder,
        label: &str,
        tensors: &mut Tensors,
    ) -> Result<()> {
        let mut operands: Vec<_> = model.inputs.iter().map(|name| tensors[name]).collect();
        let inputs: Vec<_> = operands.iter().map(|operand| builder.graph.outline(operand)).collect();
        let ModelKeys { path, options, outputs, .. } = *model;
        let step = ModelStep { path, options, inputs: &inputs, outputs: outputs.len(), target: &self.target, engine };
        for part in engine.plugins().importer()?.import(&step).context(|| label)? {
            part.check_given(engine.plugins()).context(|| label)?;
            ensure!(part.inputs.len() == operands.len(), "{label}: the importer's programs do not join up");
            let inner = part.plan_steps(engine, builder, operands, &format!("{label}: {}: ", path.display()))?;
            operands = part.outputs.iter().map(|name| inner[name]).collect();
        }
        ensure!(
            operands.len() == outputs.len(),
            "{label}: `outputs` must name {}, not {}",
            operands.len(),
            outputs.len()
        );
        tensors.extend(outputs.iter().cloned().zip(operands));
        Ok(())
    }

    fn check_given(&self, plugins: &Plugins) -> Result<()> {
        let given = self.inputs.iter().map(|(name, _)| name).chain(self.constants.iter().map(|(name, _)| name));
        self.check(plugins, given.map(String::as_str))
    }

    /// Checks all that needs no data: the target, and every name.
    pub(crate) fn check<'a>(&self, plugins: &Plugins, inputs: impl Iterator<Item = &'a str>) -> Result<()> {
        self.target.check()?;
        ensure!(
            self.steps.len() <= limits::STEPS,
            "a program has at most {} steps, not {}",
            limits::STEPS,
            self.steps.len()
        );
        let (mut names, mut known) = (Vec::new(), HashSet::new());
        for name in inputs {
            ensure!(known.insert(name.to_owned()), "there are two inputs named `{name}`");
            names.push(name.to_owned());
        }
        for (number, step) in self.steps.iter().enumerate() {
            let exists =
                |name: &str| if known.contains(name) { Ok(()) } else { Err(unknown_name("tensor", name, &names)) };
            let made = step.check(plugins, &exists).map_err(|(keys, error)| error.at(self.label(number, &keys)))?;
            names.extend(made.iter().cloned());
            known.extend(made);
        }
        match self.outputs.iter().find(|name| !known.contains(name.as_str())) {
            Some(name) => Err(unknown_name("tensor", name, names))
                .context(|| self.place(&["outputs".into(), name.as_str().into()]) + "outputs"),
            None => Ok(()),
        }
    }

    /// How errors name a step, or one of its keys.
    fn label(&self, step: usize, keys: &[Key]) -> String {
        let place = self.place(&[&["steps".into(), Key::Index(step)], keys].concat());
        place + &self.steps[step].label(step)
    }

    fn place(&self, keys: &[Key]) -> String {
        self.origin.as_ref().map_or_else(String::new, |origin| origin.place(keys) + ": ")
    }
}
