//! Running steps on every target, and plain tensors to compare their results with.

use fastrand::Rng;
use tilerun::{Array, Plugins, Program, Result, Step, Target};
use tilerun_sdk::{DType, f16};

pub fn targets() -> [Target; 4] {
    [("host", 65536), ("mk2", 1), ("mk1", 7), ("bow", 200)].map(|(preset, tiles)| {
        let mut target = Target::preset(preset).unwrap();
        target.tiles = tiles;
        target.tile_bytes = 1 << 24;
        target.threads = 3;
        target
    })
}

pub fn compile(target: &Target, inputs: &[(&str, &Array)], steps: &[Step]) -> Result<Program> {
    let mut plugins = Plugins::new();
    plugins.register(tilerun_popops::PLUGIN)?;
    let builder = Program::builder(target.clone());
    let builder = inputs.iter().fold(builder, |builder, (name, array)| builder.input(*name, array.outline()));
    steps.iter().cloned().fold(builder, |builder, step| builder.step(step)).output("y").compile(&plugins)
}

/// The output `y`, or the error. An estimate must give the run's cycles.
pub fn run_on(target: &Target, inputs: &[(&str, &Array)], steps: &[Step]) -> Result<Array> {
    let program = compile(target, inputs, steps)?;
    let mut session = program.session(inputs.iter().copied())?;
    session.run()?;
    assert_eq!(program.estimate(inputs.iter().copied())?.cycles, session.report().cycles);
    session.output("y")
}

/// The output `y`, or the error, which must be the same on every target.
#[track_caller]
pub fn run(inputs: &[(&str, &Array)], steps: &[Step]) -> Result<Array> {
    let [host, ipus @ ..] = targets().map(|target| run_on(&target, inputs, steps));
    ipus.iter()
        .for_each(|ipu| assert_eq!(ipu.as_ref().ok(), host.as_ref().ok(), "{:?}: {steps:?}", ipu.as_ref().err()));
    host
}

#[track_caller]
pub fn assert_refused(inputs: &[(&str, &Array)], step: Step, cause: &str) {
    let error = run(inputs, &[step]).unwrap_err().to_string();
    assert!(error.contains(cause), "{error}");
}

pub fn array(dtype: DType, shape: &[usize], values: impl IntoIterator<Item = f32>) -> Array {
    let values = values.into_iter();
    match dtype {
        DType::Half => Array::dense(shape, values.map(f16::from_f32).collect::<Vec<_>>()),
        DType::Short => Array::dense(shape, values.map(|value| value as i16).collect::<Vec<_>>()),
        DType::Int => Array::dense(shape, values.map(|value| value as i32).collect::<Vec<_>>()),
        DType::Int64 => Array::dense(shape, values.map(|value| value as i64).collect::<Vec<_>>()),
        _ => Array::dense(shape, values.collect::<Vec<_>>()),
    }
    .unwrap()
}

/// Small whole numbers, whose sums are exact in any order.
pub fn whole_numbers(rng: &mut Rng, shape: &[usize]) -> Vec<f32> {
    (0..shape.iter().product()).map(|_| rng.i8(-9..10).into()).collect()
}

pub fn cases(mut check: impl FnMut(&mut Rng, DType, Vec<usize>)) {
    let mut rng = Rng::with_seed(1);
    for case in 0..60 {
        let mut shape: Vec<_> = (0..rng.usize(..5)).map(|_| rng.choice([0, 1, 2, 3, 3, 5, 8, 13]).unwrap()).collect();
        if let Some(size) = rng.choice(&mut shape) {
            *size = rng.usize(..700);
        }
        check(&mut rng, [DType::Float, DType::Half][case % 2], shape);
    }
}

/// A row-major tensor of any rank.
#[derive(Clone)]
pub struct Plain {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

/// Every index of a shape, in row-major order.
pub fn indices(shape: &[usize]) -> Vec<Vec<usize>> {
    shape.iter().fold(vec![vec![]], |outer, &size| {
        outer.iter().flat_map(|outer| (0..size).map(move |entry| [&outer[..], &[entry]].concat())).collect()
    })
}

impl Plain {
    pub fn new(shape: &[usize], mut value: impl FnMut(&[usize]) -> f32) -> Self {
        Self { shape: shape.to_vec(), values: indices(shape).iter().map(|index| value(index)).collect() }
    }

    pub fn at(&self, index: &[usize]) -> f32 {
        self.values[index.iter().zip(&self.shape).fold(0, |offset, (entry, size)| offset * size + entry)]
    }

    pub fn array(&self, dtype: DType) -> Array {
        array(dtype, &self.shape, self.values.iter().copied())
    }
}

/// A tensor `x` that is a view of an input: perhaps permuted, cut out of a larger one, or broadcast.
pub struct Viewed {
    pub x: Plain,
    pub dtype: DType,
    input: Array,
    steps: Vec<Step>,
}

impl Viewed {
    fn random(rng: &mut Rng, dtype: DType, shape: &[usize]) -> Self {
        let mut order: Vec<_> = (0..shape.len()).collect();
        if rng.bool() {
            rng.shuffle(&mut order);
        }
        let sizes: Vec<_> = shape.iter().map(|&size| if rng.u8(..8) == 0 { 1 } else { size }).collect();
        let starts: Vec<_> = shape.iter().map(|_| usize::from(rng.u8(..5) == 0)).collect();
        let mut stored = vec![0; shape.len()];
        (0..shape.len()).for_each(|axis| stored[order[axis]] = starts[axis] + sizes[axis]);
        let input = Plain::new(&stored, |_| rng.i8(-9..10).into());
        let x = Plain::new(shape, |index| {
            let mut place = vec![0; shape.len()];
            (0..shape.len()).for_each(|axis| place[order[axis]] = starts[axis] + index[axis] % sizes[axis]);
            input.at(&place)
        });
        let steps = vec![
            Step::new("popops.permute", ["input"], ["permuted"]).option("axes", order),
            Step::new("popops.slice", ["permuted"], ["sliced"]).option("starts", starts).option("sizes", sizes),
            Step::new("popops.broadcast", ["sliced"], ["x"]).option("shape", shape),
        ];
        Self { x, dtype, input: input.array(dtype), steps }
    }

    /// The output `y` of steps that read `x`.
    #[track_caller]
    pub fn run(&self, steps: &[Step]) -> Result<Array> {
        run(&[("input", &self.input)], &[&self.steps, steps].concat())
    }

    #[track_caller]
    pub fn assert_gives(&self, steps: &[Step], expected: &Plain) {
        assert_eq!(self.run(steps), Ok(expected.array(self.dtype)), "{steps:?} after {:?}", self.steps);
    }
}

/// Views of every rank up to four, empty ones among them, in each of `dtypes`.
pub fn views(dtypes: &[DType], mut check: impl FnMut(&mut Rng, &Viewed)) {
    let mut rng = Rng::with_seed(4);
    for &dtype in dtypes.iter().cycle().take(90) {
        let mut shape: Vec<_> = (0..rng.usize(..5)).map(|_| rng.choice([1, 2, 2, 3, 5]).unwrap()).collect();
        if let Some(size) = rng.choice(&mut shape) {
            *size = rng.choice([0, 1, 4, 17, 40, 150, 300]).unwrap();
        }
        let viewed = Viewed::random(&mut rng, dtype, &shape);
        check(&mut rng, &viewed);
    }
}
