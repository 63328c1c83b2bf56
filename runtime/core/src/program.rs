//! Describing a program, and compiling it.

use crate::{
    Array, Context, Error, Outline, Plugins, Profile, Report, Result, Session, Step, Target,
    compile::{Compiled, compile},
    config::{Key, Origin},
    graph::{Builder, Operand},
};
use std::{
    borrow::Borrow,
    collections::{HashMap, HashSet},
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
    steps: Vec<Step>,
    outputs: Vec<String>,
    /// The config that errors point into.
    pub(crate) origin: Option<Arc<Origin>>,
}

impl Program {
    /// Starts a program for `target`.
    pub fn builder(target: Target) -> ProgramBuilder {
        ProgramBuilder { target, inputs: Vec::new(), steps: Vec::new(), outputs: Vec::new(), origin: None }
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

    fn outlines<'a>(&'a self, operands: &'a [(String, Operand)]) -> impl Iterator<Item = (&'a str, Outline)> {
        operands.iter().map(|(name, Operand { pattern, values })| {
            let outline = match pattern {
                Some(pattern) => {
                    Outline::sparse(values.dtype(), self.compiled.graph.patterns[*pattern].pattern.clone())
                }
                None => Outline::dense(values.dtype(), values.shape()).expect("the builder checked every shape"),
            };
            (name.as_str(), outline)
        })
    }

    /// Starts a session with these inputs, by name. A dense one may be left out, and be set or bound later.
    pub fn session(&self, inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Array>)>) -> Result<Session> {
        Session::new(self, true, inputs)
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
        let mut session = Session::new(self, false, inputs)?;
        session.run()?;
        Ok(session.profile())
    }
}

impl ProgramBuilder {
    /// Adds an input. Its values come later, with each [`Session`].
    pub fn input(mut self, name: impl Into<String>, outline: &Outline) -> Self {
        self.inputs.push((name.into(), outline.clone()));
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

    /// Plans every step and checks the whole: no races, and on an IPU no tile over its memory.
    pub fn compile(&self, plugins: &Plugins) -> Result<Program> {
        let started = Instant::now();
        self.check(plugins, self.inputs.iter().map(|(name, _)| name.as_str()))?;
        let mut builder = Builder::new(self.target.clone(), plugins);
        let mut tensors = HashMap::new();
        for (name, outline) in &self.inputs {
            tensors.insert(name.clone(), builder.add_input(name, outline)?);
        }
        for (number, step) in self.steps.iter().enumerate() {
            let label = self.label(number, &[]);
            step.plan(plugins, &mut builder, &label, &mut tensors).context(|| &label)?;
        }
        let Builder { mut graph, geometry, .. } = builder;
        graph.outputs = self.outputs.iter().map(|name| (name.clone(), tensors[name.as_str()])).collect();
        Ok(Program { compiled: Arc::new(compile(graph, geometry)?), compile_time: started.elapsed() })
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
            let made = step
                .check(plugins, &exists)
                .map_err(|(keys, error)| Error::new(format_args!("{}: {error}", self.label(number, &keys))))?;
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
        format!("{place}step {step} ({})", self.steps[step].name())
    }

    fn place(&self, keys: &[Key]) -> String {
        self.origin.as_ref().map_or_else(String::new, |origin| origin.place(keys) + ": ")
    }
}
