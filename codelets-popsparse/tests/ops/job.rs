//! Seeded matrices of small whole numbers, whose sums are exact in half too, and a way to run steps on them.

use fastrand::Rng;
use tilerun::{Array, DType, Pattern, Plugins, Program, Report, Result, Session, Step, Target, Values, f16};

pub fn chip(tiles: usize) -> Target {
    let mut target = Target::preset("bow").unwrap();
    target.tiles = tiles;
    target
}

fn values(numbers: impl Iterator<Item = f32>, dtype: DType) -> Values {
    match dtype {
        DType::Half => numbers.map(f16::from_f32).collect::<Vec<_>>().into(),
        _ => numbers.collect::<Vec<_>>().into(),
    }
}

pub fn dense(shape: [usize; 2], dtype: DType, rng: &mut Rng) -> Array {
    Array::dense(&shape, values((0..shape[0] * shape[1]).map(|_| rng.i8(-2..=2).into()), dtype)).unwrap()
}

/// A matrix of `grid` blocks, of which `count` are stored, all of them in the `corner` at its top left.
pub fn sparse(grid: [usize; 2], corner: [usize; 2], count: usize, block: usize, dtype: DType, rng: &mut Rng) -> Array {
    let mut chosen = rng.choose_multiple(0..corner[0] * corner[1], count);
    chosen.sort_unstable();
    let offsets = (0..=grid[0]).map(|row| chosen.partition_point(|&place| place < row * corner[1]) as u32).collect();
    let columns = chosen.iter().map(|place| (place % corner[1]) as u32).collect();
    let pattern = Pattern::new(grid.map(|size| size * block), block, offsets, columns).unwrap();
    let numbers = (0..pattern.view().value_count()).map(|_| [-2.0, -1.0, 1.0, 2.0][rng.usize(..4)]);
    Array::sparse(pattern, values(numbers, dtype)).unwrap()
}

/// A dense or sparse matrix with every element spelt out.
#[derive(Debug, Clone, PartialEq)]
pub struct Plain {
    pub shape: [usize; 2],
    pub elements: Vec<f32>,
}

impl Plain {
    pub fn of(array: &Array) -> Self {
        let shape: [usize; 2] = array.outline().shape().try_into().unwrap();
        let stored: Vec<f32> = match array.values().as_slice::<f16>() {
            Ok(halves) => halves.iter().map(|half| half.to_f32()).collect(),
            Err(_) => array.values().as_slice().unwrap().to_vec(),
        };
        let Some(pattern) = array.outline().pattern() else { return Self { shape, elements: stored } };
        let side = pattern.view().block();
        let mut elements = vec![0.0; shape[0] * shape[1]];
        for ((row, column), block) in pattern.view().positions().zip(stored.chunks(side * side)) {
            for (within, line) in block.chunks(side).enumerate() {
                elements[(row * side + within) * shape[1] + column * side..][..side].copy_from_slice(line);
            }
        }
        Self { shape, elements }
    }

    pub fn new(shape: [usize; 2], element: impl Fn(usize, usize) -> f32) -> Self {
        Self {
            shape,
            elements: (0..shape[0] * shape[1]).map(|place| element(place / shape[1], place % shape[1])).collect(),
        }
    }

    pub fn at(&self, row: usize, column: usize) -> f32 {
        self.elements[row * self.shape[1] + column]
    }

    pub fn transposed(&self) -> Self {
        Self::new([self.shape[1], self.shape[0]], |row, column| self.at(column, row))
    }

    pub fn times(&self, other: &Self) -> Self {
        let dot = |row, column| (0..self.shape[1]).map(|inner| self.at(row, inner) * other.at(inner, column)).sum();
        Self::new([self.shape[0], other.shape[1]], dot)
    }

    /// The elements at which `mask` is not zero.
    pub fn on(&self, mask: &Self) -> Self {
        Self::new(self.shape, |row, column| if mask.at(row, column) == 0.0 { 0.0 } else { self.at(row, column) })
    }
}

/// Steps, the inputs that they read and the outputs to keep.
pub struct Job<'a> {
    pub target: Target,
    pub inputs: Vec<(&'a str, &'a Array)>,
    pub steps: Vec<Step>,
    pub outputs: &'a [&'a str],
}

impl Job<'_> {
    pub fn compile(&self) -> Result<Program> {
        let mut plugins = Plugins::new();
        plugins.register(tilerun_popops::PLUGIN)?;
        plugins.register(tilerun_popsparse::PLUGIN)?;
        let mut builder = Program::builder(self.target.clone());
        builder = self.inputs.iter().fold(builder, |builder, (name, array)| builder.input(*name, array.outline()));
        builder = self.steps.iter().cloned().fold(builder, |builder, step| builder.step(step));
        self.outputs.iter().fold(builder, |builder, name| builder.output(*name)).compile(&plugins)
    }

    /// Runs the job, and checks that estimating it gives the same cycles.
    pub fn run(&self) -> Result<Session> {
        let program = self.compile()?;
        let mut session = program.session(self.inputs.clone())?;
        session.run()?;
        assert_eq!(program.estimate(self.inputs.clone())?.cycles, session.report().cycles);
        Ok(session)
    }

    pub fn refusal(&self) -> String {
        self.run().err().expect("the job must be refused").to_string()
    }
}

pub fn output(session: &Session, name: &str) -> Plain {
    Plain::of(&session.output(name).unwrap())
}

pub fn ran(report: &Report, vertex: &str) -> bool {
    report.vertices.iter().any(|found| found.name.contains(vertex) && found.cycles > Some(0))
}
