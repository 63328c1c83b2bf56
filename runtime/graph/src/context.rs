//! What all the graphs of one model share.

use crate::{
    Graph, Weight,
    catalogue::Catalogue,
    memo::Memo,
    node::{Call, Node},
    passes::Choices,
};
use serde_json::Value as Json;
use tilerun::{Engine, Program, Step};
use tilerun_model::{Fact, OpInfo, Outline, Result, Target};
use tilerun_sdk::Value;

/// A model's plugins, target and options, and what its graphs have worked out so far.
pub struct Context {
    pub(crate) engine: Engine,
    pub(crate) target: Target,
    /// Where constants are worked out, whatever the target.
    pub(crate) host: Target,
    pub(crate) catalogue: Catalogue,
    /// The values of constant nodes, each by the nodes that make it.
    pub(crate) constants: Memo<Vec<Node>, Weight>,
    pub(crate) choices: Choices,
    /// Which weights are multiplied as sparse matrices.
    pub sparsity: Sparsity,
    /// Whether the model has just one shape. If not, one form of each weight serves all of them on the host.
    pub has_fixed_shapes: bool,
    /// Options that the steps get when the passes are over, so that no rule need know of them.
    pub settings: Vec<Setting>,
    /// The importer's own identity, which is tried on each new node before the ops' are.
    pub identity: fn(&mut Graph, Value) -> Option<Result<Value>>,
}

/// Whether weights are multiplied as dense or as sparse matrices.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Sparsity {
    /// Whichever costs less, for each layer.
    #[default]
    Cheaper,
    /// Always dense.
    Never,
    /// Sparse wherever an op offers it.
    Always,
}

/// An option for every step of some ops.
pub struct Setting {
    /// The ops.
    pub ops: &'static [&'static str],
    /// The option's name.
    pub option: &'static str,
    /// Its value, where null stands for the default.
    pub value: Json,
}

impl Context {
    /// For a model that has open shapes and no settings.
    pub fn new(engine: &Engine, target: Target) -> Result<Self> {
        target.check()?;
        let mut host = if target.is_host() { target.clone() } else { Target::preset("host")? };
        host.threads = target.threads;
        host.simd = target.simd;
        Ok(Self {
            engine: engine.clone(),
            target,
            host,
            catalogue: Catalogue::new(engine.plugins()),
            constants: Memo::default(),
            choices: Choices::default(),
            sparsity: Sparsity::default(),
            has_fixed_shapes: false,
            settings: Vec::new(),
            identity: |_, _| None,
        })
    }

    /// What the model is planned for.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// Its plugins and threads.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// What its plugin says of an op.
    pub fn op(&self, name: &str) -> Result<&OpInfo> {
        Ok(self.catalogue.ops[self.catalogue.find(name)?].handle.info())
    }

    /// Lets go of what none of the last few graphs has needed.
    pub(crate) fn finish_graph(&self) {
        self.constants.finish_plan();
        self.choices.finish_plan();
    }

    pub(crate) fn step(&self, call: &Call, inputs: Vec<String>, outputs: Vec<String>) -> Step {
        let name = &self.catalogue.ops[call.op].handle.info().name;
        let settings = self.settings.iter().filter(|setting| setting.ops.contains(&name.as_str()));
        let settings = settings.map(|setting| (setting.option, &setting.value)).filter(|(_, value)| !value.is_null());
        let options = settings.chain(call.options.iter().map(|(name, value)| (name.as_str(), value)));
        options.fold(Step::new(name, inputs, outputs), |step, (name, value)| step.option(name, value.clone()))
    }

    /// A program of one step.
    pub(crate) fn plan_alone(&self, call: &Call, inputs: &[Outline], results: usize) -> Result<Program> {
        let names = |word, count| (0..count).map(|number| format!("{word} {number}")).collect::<Vec<_>>();
        let input_names = names("input", inputs.len());
        let output_names = names("output", results);
        let mut program = Program::builder(self.target.clone());
        for (name, outline) in input_names.iter().zip(inputs) {
            program = program.input(name, outline);
        }
        program = program.step(self.step(call, input_names, output_names.clone()));
        self.engine.compile(&output_names.into_iter().fold(program, |program, name| program.output(name)))
    }

    /// The results of an op that has no shape rule, which only its planner knows.
    pub(crate) fn planned_results(&self, call: &Call, inputs: &[&Fact], results: usize) -> Result<Vec<Fact>> {
        let outline = |fact: &&Fact| Outline::dense(fact.dtype, &fact.fixed_shape()?);
        let outlines = inputs.iter().map(outline).collect::<Result<Vec<_>>>()?;
        Ok(self.plan_alone(call, &outlines, results)?.outputs().map(|(_, outline)| Fact::from(&outline)).collect())
    }
}
