//! Describing a program, and compiling it.

use crate::{
    Array, Body, Constant, Engine, Outline, Plugins, Profile, Report, Result, Script, Session, Step, Target,
    compile::Compiled, graph::ProgramOperand, script::Ending,
};
use std::{
    borrow::Borrow,
    sync::Arc,
    time::{Duration, Instant},
};
use tilerun_model::bail;

/// A compiled program. It never changes, so any number of [`Session`]s can run it at once; clones share it.
#[derive(Clone)]
pub struct Program {
    pub(crate) compiled: Arc<Compiled>,
    pub(crate) ending: Arc<Ending>,
    /// If its planning paused at a step that has to run first: all its steps.
    pub(crate) script: Option<Script>,
    pub(crate) compile_time: Duration,
}

/// A program's inputs, steps and outputs: see [`Program::builder`].
#[derive(Debug, Clone)]
#[must_use]
pub struct ProgramBuilder {
    target: Target,
    /// One for each of the body's inputs.
    outlines: Vec<Outline>,
    pub(crate) body: Body,
}

impl Program {
    /// Starts a program for `target`.
    pub fn builder(target: Target) -> ProgramBuilder {
        ProgramBuilder::new(target, Body::default(), &[])
    }

    /// What the program was planned for.
    pub fn target(&self) -> &Target {
        &self.compiled.graph.target
    }

    /// Each input's name, type and shape, and the pattern that it was planned with.
    pub fn inputs(&self) -> impl Iterator<Item = (&str, Outline)> {
        self.outlines(&self.compiled.graph.inputs)
    }

    /// Each output's name, type and shape, and the pattern that it was planned with. There are none if its shapes
    /// depend on values: then only [`Session::output`] can tell.
    pub fn outputs(&self) -> impl Iterator<Item = (&str, Outline)> {
        self.outlines(if self.script.is_some() { &[] } else { &self.compiled.graph.outputs })
    }

    fn outlines<'a>(&'a self, operands: &'a [(String, ProgramOperand)]) -> impl Iterator<Item = (&'a str, Outline)> {
        operands.iter().map(|(name, operand)| (name.as_str(), self.compiled.graph.outline(operand)))
    }

    /// Starts a session with these inputs, by name. A dense one may be left out, and be set or bound later.
    pub fn session(&self, inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Array>)>) -> Result<Session> {
        Session::with_inputs(self, true, inputs)
    }

    /// The cycles and memory that a run would report, without any floating-point work. Only integer inputs are needed.
    ///
    /// A program with C++ vertices is the exception: their cycles are counted as they run, so it needs every input.
    pub fn estimate(&self, inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Array>)>) -> Result<Report> {
        Ok(self.estimate_profile(inputs)?.report)
    }

    /// [`estimate`](Self::estimate), in detail.
    pub fn estimate_profile(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Array>)>,
    ) -> Result<Profile> {
        if let Some((script, pause)) = self.script.as_ref().zip(self.ending.pause.as_ref()) {
            let step = script.label_of(pause);
            bail!("{step}: the steps from here depend on values, so on the host they can be run but not estimated");
        }
        let mut session = Session::with_inputs(self, self.compiled.counts_cycles(), inputs)?;
        session.run()?;
        Ok(session.profile())
    }
}

impl Engine {
    /// Plans every step and checks the whole: no races, and on an IPU no tile over its memory. The program's sessions
    /// run on this engine's threads.
    pub fn compile(&self, program: &ProgramBuilder) -> Result<Program> {
        let started = Instant::now();
        let compiled = self.resolve(&program.body, program.target.clone())?.compile(&program.outlines, &[])?;
        Ok(Program { compile_time: started.elapsed(), ..compiled })
    }
}

impl ProgramBuilder {
    /// A program that starts with the steps of `body`, whose inputs have these outlines.
    pub fn new(target: Target, body: Body, inputs: &[Outline]) -> Self {
        Self { target, outlines: inputs.to_vec(), body }
    }

    /// Adds an input. Its values come later, with each [`Session`].
    pub fn input(mut self, name: impl Into<String>, outline: &Outline) -> Self {
        self.body.inputs.push(name.into());
        self.outlines.push(outline.clone());
        self
    }

    /// Adds a tensor that never changes. Steps read it as they read an input, but sessions are not given it.
    pub fn constant(self, name: impl Into<String>, constant: &Constant) -> Self {
        Self { body: self.body.constant(name, constant), ..self }
    }

    /// Adds a step, which may read any input or earlier result. A result may take over an earlier tensor's name.
    pub fn step(self, step: Step) -> Self {
        Self { body: self.body.step(step), ..self }
    }

    /// Keeps a tensor for reading after each run. The memory of any other result is used again once it is dead.
    pub fn output(self, name: impl Into<String>) -> Self {
        Self { body: self.body.output(name), ..self }
    }

    /// [`Engine::compile`] on the process's default pool of threads.
    pub fn compile(&self, plugins: &Plugins) -> Result<Program> {
        Engine::shared(plugins.clone()).compile(self)
    }
}
