//! Running a step on every target, and plain tensors to compare its result with.

use fastrand::Rng;
use tilerun::{Array, Plugins, Program, Result, Step, Target};
use tilerun_sdk::{DType, Isa, f16};

/// A row-major tensor of any rank.
#[derive(Clone)]
pub struct Plain {
    pub shape: Vec<usize>,
    pub values: Vec<f64>,
}

impl Plain {
    pub fn new(shape: &[usize], mut value: impl FnMut(&[usize]) -> f64) -> Self {
        let indices = shape.iter().fold(vec![vec![]], |outer: Vec<Vec<_>>, &size| {
            outer.iter().flat_map(|outer| (0..size).map(move |entry| [&outer[..], &[entry]].concat())).collect()
        });
        Self { shape: shape.to_vec(), values: indices.iter().map(|index| value(index)).collect() }
    }

    /// Values from -2 to 2 that half holds exactly.
    pub fn random(rng: &mut Rng, shape: &[usize]) -> Self {
        Self::new(shape, |_| f64::from(rng.i16(-512..512)) / 256.0)
    }

    /// The element at an index of this shape, or of one that it broadcasts to.
    pub fn at(&self, index: &[usize]) -> f64 {
        let own = index[index.len() - self.shape.len()..].iter().zip(&self.shape);
        self.values[own.fold(0, |offset, (entry, size)| offset * size + entry % size)]
    }

    pub fn array(&self, dtype: DType) -> Array {
        let floats = self.values.iter().map(|&value| value as f32);
        match dtype {
            DType::Half => Array::dense(&self.shape, floats.map(f16::from_f32).collect::<Vec<_>>()),
            _ => Array::dense(&self.shape, floats.collect::<Vec<_>>()),
        }
        .unwrap()
    }
}

pub fn compile(target: &Target, inputs: &[(String, Array)], steps: &[Step]) -> Result<Program> {
    let mut plugins = Plugins::new();
    plugins.register(tilerun_popops::PLUGIN)?;
    plugins.register(tilerun_popnn::PLUGIN)?;
    let builder = Program::builder(target.clone());
    let builder = inputs.iter().fold(builder, |builder, (name, array)| builder.input(name, array.outline()));
    steps.iter().cloned().fold(builder, |builder, step| builder.step(step)).output("y").compile(&plugins)
}

/// The output `y`. An estimate must give the run's cycles.
fn run(target: &Target, inputs: &[(String, Array)], steps: &[Step]) -> Result<Array> {
    let program = compile(target, inputs, steps)?;
    let inputs = inputs.iter().map(|(name, array)| (name, array));
    let mut session = program.session(inputs.clone())?;
    session.run()?;
    assert_eq!(program.estimate(inputs)?.cycles, session.report().cycles);
    session.output("y")
}

fn floats(array: &Array) -> Vec<f32> {
    let halves = || array.values().as_slice::<f16>().unwrap().iter().map(|half| half.to_f32()).collect();
    if array.outline().dtype() == DType::Half { halves() } else { array.values().as_slice::<f32>().unwrap().to_vec() }
}

/// Checks a step whose inputs are named a to e, and are given as views with their axes in a random order. On the
/// host, the number of threads must change no bit.
#[track_caller]
pub fn assert_gives(rng: &mut Rng, dtype: DType, operands: &[&Plain], step: Step, expected: &Plain) {
    let mut inputs = Vec::new();
    let mut steps = Vec::new();
    for (name, operand) in ["a", "b", "c", "d", "e"].into_iter().zip(operands) {
        let mut order: Vec<_> = (0..operand.shape.len()).collect();
        if rng.bool() {
            rng.shuffle(&mut order);
        }
        let mut shape = operand.shape.clone();
        order.iter().zip(&operand.shape).for_each(|(&place, &size)| shape[place] = size);
        let stored =
            Plain::new(&shape, |index| operand.at(&order.iter().map(|&place| index[place]).collect::<Vec<_>>()));
        inputs.push((format!("stored {name}"), stored.array(dtype)));
        steps.push(Step::new("popops.permute", [format!("stored {name}")], [name]).option("axes", order));
    }
    steps.push(step);

    let result = |preset: &str, tiles, simd, threads| {
        let mut target = Target::preset(preset).unwrap();
        target.tiles = tiles;
        target.simd = simd;
        target.threads = threads;
        let y = run(&target, &inputs, &steps).unwrap_or_else(|error| panic!("{error} on {preset}: {steps:?}"));
        assert_eq!((y.outline().shape(), y.outline().dtype()), (&expected.shape[..], dtype));
        let tolerance = if dtype == DType::Half { 1e-3 } else { 1e-5 };
        for (got, &exact) in floats(&y).into_iter().map(f64::from).zip(&expected.values) {
            let is_near = got == exact || (exact.is_finite() && (got - exact).abs() <= tolerance * (0.5 + exact.abs()));
            assert!(is_near || (got.is_nan() && exact.is_nan()), "{got}, not {exact}, on {preset}, {simd}: {steps:?}");
        }
        floats(&y).into_iter().map(|value| if value.is_nan() { 0 } else { value.to_bits() }).collect::<Vec<_>>()
    };
    for simd in Isa::available() {
        assert!(result("host", 65536, simd, 1) == result("host", 65536, simd, 5), "{steps:?}");
    }
    result("mk1", 12, Isa::best(), 2);
    result("bow", 300, Isa::best(), 2);
}

#[track_caller]
pub fn assert_refused(shapes: &[&[usize]], step: Step, cause: &str) {
    let input = |(name, shape): (&str, &&[usize])| (name.into(), Plain::new(shape, |_| 0.0).array(DType::Float));
    let inputs: Vec<_> = ["a", "b", "c", "d"].into_iter().zip(shapes).map(input).collect();
    let error = run(&Target::preset("host").unwrap(), &inputs, &[step]).unwrap_err().to_string();
    assert!(error.contains(cause), "{error}");
}

/// Half and float in turn, `count` times in all.
pub fn cases(count: usize, mut check: impl FnMut(&mut Rng, DType)) {
    let mut rng = Rng::with_seed(1);
    [DType::Float, DType::Half].into_iter().cycle().take(count).for_each(|dtype| check(&mut rng, dtype));
}

/// The logarithm of each element's softmax, with NaN where NumPy's formula gives it.
pub fn log_softmax(row: &[f64]) -> Vec<f64> {
    let greatest = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let sum: f64 = row.iter().map(|x| (x - greatest).exp()).sum();
    row.iter().map(|x| x - greatest - sum.ln()).collect()
}
