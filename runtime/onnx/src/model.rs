//! A model that runs inputs of any shape.

use crate::{
    Element, Options, Port,
    file::ModelFile,
    limits,
    planner::Planner,
    text::{in_file, quoted},
};
use std::{fmt, path::Path};
use tilerun::{Binding, Engine, Profile, Program, Report, RunRecord, Session, SessionCache};
use tilerun_formats::check_memory;
use tilerun_model::{Array, DType, Error, Outline, Result, Target, Values, bail, ensure, f16, unknown_name};

/// An ONNX model, loaded for one target. Any number of threads may run it at once, on inputs of any shapes.
///
/// It plans a program for each new set of shapes, and keeps those of the last [`limits::PLANS`]. They all share one copy
/// of the weights.
pub struct Model {
    planner: Planner,
    sessions: SessionCache<Shapes>,
    /// What errors start with: the file's path.
    place: String,
}

/// The shape of each input, and the pattern of each sparse one.
#[derive(Clone, PartialEq)]
struct Shapes(Vec<Outline>);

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
        Self::load(ModelFile::from_bytes(bytes.into()), "the model".into(), engine, target, options)
    }

    fn load(
        file: Result<ModelFile>,
        place: String,
        engine: &Engine,
        target: Target,
        options: &Options,
    ) -> Result<Self> {
        let planner = in_file(file.and_then(|file| Planner::new(&file, engine, target, options)), &place)?;
        Ok(Self { planner, sessions: SessionCache::new(limits::PLANS), place })
    }

    /// What a run must be given. Weights that the file also lists as inputs are not among them.
    pub fn inputs(&self) -> &[Port] {
        &self.planner.network.inputs
    }

    /// What a run gives.
    pub fn outputs(&self) -> &[Port] {
        &self.planner.network.outputs
    }

    /// What it was loaded for.
    pub fn target(&self) -> &Target {
        &self.planner.evaluator.target
    }

    /// The options that it was loaded with.
    pub fn options(&self) -> &Options {
        &self.planner.options
    }

    /// Whether some of its weights came from files beside the model's own.
    pub fn has_external_data(&self) -> bool {
        self.planner.has_external_data
    }

    /// Runs it on every one of its inputs, by name. Each has its port's [`dtype`](Port::dtype), and may be a sparse
    /// matrix if only `MatMul` reads it.
    pub fn run(&self, inputs: &[(&str, &Array)]) -> Result<Run> {
        let run = || {
            let (arrays, shapes) = self.accept(inputs)?;
            let program = self.program_for(&shapes)?;
            self.sessions.with_session(&shapes, || Ok(program.clone()), |session| run_in(session, &program, &arrays))
        };
        in_file(run(), &self.place)
    }

    /// The cycles and memory that a run would report, without its floating-point work.
    pub fn estimate(&self, inputs: &[(&str, &Array)]) -> Result<Profile> {
        let estimate = || self.program_for(&self.accept(inputs)?.1)?.estimate_profile(inputs.iter().copied());
        in_file(estimate(), &self.place)
    }

    /// The program for inputs of these shapes, which are in the order of [`inputs`](Self::inputs). Its inputs have the
    /// model's names, and its outputs are the model's, in order.
    pub fn program(&self, inputs: &[Outline]) -> Result<Program> {
        let program = || {
            ensure!(inputs.len() == self.inputs().len(), "it has {} inputs, not {}", self.inputs().len(), inputs.len());
            self.inputs().iter().zip(inputs).try_for_each(|(port, outline)| port.check(outline))?;
            self.program_for(&Shapes(inputs.to_vec()))
        };
        in_file(program(), &self.place)
    }

    fn program_for(&self, shapes: &Shapes) -> Result<Program> {
        self.sessions.program(shapes, || self.planner.evaluator.engine.compile(&self.planner.program(&shapes.0)?))
    }

    /// Checks the inputs, and puts them in the model's order.
    fn accept<'a>(&self, given: &[(&str, &'a Array)]) -> Result<(Vec<&'a Array>, Shapes)> {
        let ports = self.inputs();
        let mut slots = vec![None; ports.len()];
        for &(name, array) in given {
            let unknown = || unknown_name("input", name, ports.iter().map(|port| &port.name));
            let number = ports.iter().position(|port| port.name == name).ok_or_else(unknown)?;
            ensure!(slots[number].replace(array).is_none(), "input {} is given twice", quoted(name));
        }
        let mut arrays = Vec::with_capacity(ports.len());
        for (port, array) in ports.iter().zip(slots) {
            let Some(array) = array else { bail!("input {} is missing; it is {port}", quoted(&port.name)) };
            port.check(array.outline())?;
            if port.element == Element::Bool
                && let Some(other) = array.values().as_slice::<i32>()?.iter().find(|flag| !matches!(flag, 0 | 1))
            {
                bail!("input {} is bool, so it cannot hold {other}", quoted(&port.name));
            }
            arrays.push(array);
        }
        let shapes = Shapes(arrays.iter().map(|array| array.outline().clone()).collect());
        Ok((arrays, shapes))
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

/// Runs a session on the caller's inputs where they lie, and into the memory of the results.
fn run_in(session: &mut Session, program: &Program, arrays: &[&Array]) -> Result<Run> {
    let named = program.inputs().map(|(name, _)| name).zip(arrays);
    let (sparse, dense): (Vec<_>, Vec<_>) = named.partition(|(_, array)| array.outline().pattern().is_some());
    sparse.into_iter().try_for_each(|(name, array)| session.set_input(name, array))?;

    let mut results = program.outputs().map(|(name, outline)| zeros(name, &outline)).collect::<Result<Vec<_>>>()?;
    let mut binding = session.bind();
    for (name, array) in dense {
        binding = bind_input(binding, name, array.values())?;
    }
    for ((name, _), values) in program.outputs().zip(&mut results) {
        binding = bind_output(binding, name, values)?;
    }
    binding.run()?;
    let outputs = program.outputs().zip(results).map(|((_, outline), values)| Array::dense(outline.shape(), values));
    Ok(Run { outputs: outputs.collect::<Result<_>>()?, record: session.record() })
}

fn zeros(name: &str, outline: &Outline) -> Result<Values> {
    let count = outline.value_count();
    check_memory((count * outline.dtype().size()) as u64, name)?;
    Ok(match outline.dtype() {
        DType::Float => vec![0f32; count].into(),
        DType::Half => vec![f16::ZERO; count].into(),
        DType::Int8 => vec![0i8; count].into(),
        DType::Uint8 => vec![0u8; count].into(),
        _ => vec![0i32; count].into(),
    })
}

fn bind_input<'a>(binding: Binding<'a>, name: &str, values: &'a Values) -> Result<Binding<'a>> {
    match values {
        Values::Float(floats) => binding.input(name, floats),
        Values::Half(halves) => binding.input(name, halves),
        Values::Int8(bytes) => binding.input(name, bytes),
        Values::Uint8(bytes) => binding.input(name, bytes),
        other => binding.input(name, other.as_slice::<i32>()?),
    }
}

fn bind_output<'a>(binding: Binding<'a>, name: &str, values: &'a mut Values) -> Result<Binding<'a>> {
    match values {
        Values::Float(floats) => binding.output(name, floats),
        Values::Half(halves) => binding.output(name, halves),
        Values::Int(ints) => binding.output(name, ints),
        Values::Int8(bytes) => binding.output(name, bytes),
        Values::Uint8(bytes) => binding.output(name, bytes),
        other => Err(Error::new(format_args!("a model gives no {}", other.dtype()))),
    }
}
