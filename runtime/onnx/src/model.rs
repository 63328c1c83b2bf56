//! A model that runs inputs of any shape.

use crate::{
    Metadata, Options, Port,
    decided::Decided,
    file::ModelFile,
    limits,
    planner::ModelPlanner,
    rehearsal,
    text::{in_file, quoted},
};
use std::{collections::HashMap, fmt, path::Path};
use tilerun::{Engine, Profile, Program, Report, RunRecord, Session, SessionCache};
use tilerun_model::{Array, Outline, Result, Target, bail, ensure, unknown_name};

/// An ONNX model, loaded for one target. Any number of threads may run it at once, on inputs of any shapes.
///
/// It plans a program for each new set of shapes, and keeps those of the last [`limits::PLANS`]. They all share one copy
/// of the weights.
pub struct Model {
    planner: ModelPlanner,
    metadata: Metadata,
    sessions: SessionCache<Shapes>,
    /// By name. The numbers of the optional inputs follow those of the required ones.
    input_numbers: HashMap<String, usize>,
    /// What errors start with: the file's path.
    place: String,
}

/// All that a plan depends on.
#[derive(Clone, PartialEq)]
struct Shapes {
    /// The number and the shape of each input that is given, and the pattern of each sparse one.
    inputs: Vec<(usize, Outline)>,
    decided: Decided,
}

impl Eq for Shapes {}

/// What one run of a [`Model`] gave.
#[non_exhaustive]
pub struct Run {
    /// In the order of [`Model::outputs`].
    pub outputs: Vec<Array>,
    record: RunRecord,
}

impl Run {
    /// What the run cost. It is worked out only when it is asked for.
    pub fn report(&self) -> Report {
        self.record.report()
    }

    /// The run in detail.
    pub fn profile(&self) -> Profile {
        self.record.profile()
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").field("outputs", &self.outputs).finish_non_exhaustive()
    }
}

impl Model {
    /// Loads a model, with any external data from beside it. The files are not needed afterwards.
    ///
    /// If it needs anything that is not supported, the error names all of that.
    pub fn open(engine: &Engine, path: impl AsRef<Path>, target: Target, options: &Options) -> Result<Self> {
        let path = path.as_ref();
        Self::load(ModelFile::open(path), path.display().to_string(), engine, target, options)
    }

    /// Like [`open`](Self::open), from the bytes of a file that has no external data.
    pub fn from_bytes(engine: &Engine, bytes: Vec<u8>, target: Target, options: &Options) -> Result<Self> {
        Self::load(ModelFile::from_bytes(bytes), "the model".into(), engine, target, options)
    }

    fn load(
        file: Result<ModelFile>,
        place: String,
        engine: &Engine,
        target: Target,
        options: &Options,
    ) -> Result<Self> {
        let read = |file: ModelFile| Ok((ModelPlanner::new(&file, engine, target, options)?, file.metadata));
        let (planner, metadata) = in_file(file.and_then(read), &place)?;
        let is_prepared = in_file(planner.prepare_declared(), &place)?;
        in_file(rehearsal::check(&planner, is_prepared), &place)?;
        let ports = planner.network.inputs.iter().chain(&planner.network.optional_inputs);
        let input_numbers = ports.map(|port| port.name.clone()).zip(0..).collect();
        Ok(Self { planner, metadata, sessions: SessionCache::new(limits::PLANS), input_numbers, place })
    }

    /// What a run must be given.
    pub fn inputs(&self) -> &[Port] {
        &self.planner.network.inputs
    }

    /// What a run may also be given: the inputs that have defaults. Each is a constant in any run that leaves it out.
    pub fn optional_inputs(&self) -> &[Port] {
        &self.planner.network.optional_inputs
    }

    fn input(&self, number: usize) -> &Port {
        self.inputs().get(number).unwrap_or_else(|| &self.optional_inputs()[number - self.inputs().len()])
    }

    /// What a run gives.
    pub fn outputs(&self) -> &[Port] {
        &self.planner.network.outputs
    }

    /// What its file says about it.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// What it was loaded for.
    pub fn target(&self) -> &Target {
        self.planner.context.target()
    }

    /// The options that it was loaded with.
    pub fn options(&self) -> &Options {
        &self.planner.options
    }

    /// Whether some of its weights came from files beside the model's own.
    pub fn has_external_data(&self) -> bool {
        self.planner.provenance.files.len() > 1
    }

    /// A hash of the graph and the weights as they were read, which tells whether another load got the same.
    #[doc(hidden)]
    pub fn digest(&self) -> u64 {
        self.planner.provenance.digest
    }

    /// Whether its files show no sign of a change since they were read.
    #[doc(hidden)]
    pub fn files_are_untouched(&self) -> bool {
        self.planner.provenance.files.iter().all(|file| file.check_current().is_ok())
    }

    /// Runs it on all of its [`inputs`](Self::inputs) and any of the optional ones, by name. Each has its port's
    /// [`dtype`](Port::dtype), and may be a sparse matrix if only `MatMul` reads it.
    pub fn run(&self, inputs: &[(&str, &Array)]) -> Result<Run> {
        let run = || {
            let (arrays, mut shapes) = self.accept(inputs)?;
            let program = self.program_given(inputs, &mut shapes)?;
            let run_in =
                |session: &mut Session| Ok(Run { outputs: session.run_on(&arrays)?, record: session.record() });
            self.sessions.with_session(&shapes, || Ok(program.clone()), run_in)
        };
        in_file(run(), &self.place)
    }

    /// The cycles and memory that a run would report, without its floating-point work.
    pub fn estimate(&self, inputs: &[(&str, &Array)]) -> Result<Profile> {
        let estimate =
            || self.program_given(inputs, &mut self.accept(inputs)?.1)?.estimate_profile(inputs.iter().copied());
        in_file(estimate(), &self.place)
    }

    /// The program for inputs of these shapes, which are in the order of [`inputs`](Self::inputs). Its inputs have the
    /// model's names, and its outputs are the model's, in order.
    pub fn program(&self, inputs: &[Outline]) -> Result<Program> {
        let program = || {
            ensure!(inputs.len() == self.inputs().len(), "it has {} inputs, not {}", self.inputs().len(), inputs.len());
            self.inputs().iter().zip(inputs).try_for_each(|(port, outline)| port.check(outline))?;
            self.program_for(&Shapes {
                inputs: inputs.iter().cloned().enumerate().collect(),
                decided: Decided::default(),
            })
        };
        in_file(program(), &self.place)
    }

    /// Planning may show that the steps depend on the values of more inputs, which are then added to `shapes`.
    fn program_given(&self, given: &[(&str, &Array)], shapes: &mut Shapes) -> Result<Program> {
        loop {
            let outcome = self.program_for(shapes);
            match outcome.is_err().then(|| self.planner.decided(given)) {
                Some(more) if more.0.len() > shapes.decided.0.len() => shapes.decided = more,
                _ => return outcome,
            }
        }
    }

    fn program_for(&self, shapes: &Shapes) -> Result<Program> {
        self.sessions.program(shapes, || {
            let inputs: Vec<_> = shapes.inputs.iter().map(|(number, outline)| (self.input(*number), outline)).collect();
            self.planner.compile(&inputs, &shapes.decided)
        })
    }

    /// Checks the inputs, and puts them in the model's order.
    fn accept<'a>(&self, given: &[(&str, &'a Array)]) -> Result<(Vec<&'a Array>, Shapes)> {
        let mut numbered = Vec::with_capacity(given.len());
        for &(name, array) in given {
            let known = self.inputs().iter().chain(self.optional_inputs()).map(|port| &port.name);
            let number = self.input_numbers.get(name).ok_or_else(|| unknown_name("input", name, known))?;
            numbered.push((*number, array));
        }
        numbered.sort_unstable_by_key(|&(number, _)| number);
        if let Some(pair) = numbered.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            bail!("input {} is given twice", quoted(&self.input(pair[0].0).name));
        }
        for (number, port) in self.inputs().iter().enumerate() {
            let is_given = numbered.get(number).is_some_and(|&(given, _)| given == number);
            ensure!(is_given, "input {} is missing; it is {port}", quoted(&port.name));
        }
        let mut arrays = Vec::with_capacity(numbered.len());
        for &(number, array) in &numbered {
            let port = self.input(number);
            port.check(array.outline())?;
            arrays.push(array);
        }
        let inputs = numbered.iter().map(|(number, array)| (*number, array.outline().clone())).collect();
        Ok((arrays, Shapes { inputs, decided: self.planner.decided(given) }))
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .finish_non_exhaustive()
    }
}
