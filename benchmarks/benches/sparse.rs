//! Times the sparse products on `host`. Throughput counts floating-point operations, so Gelem/s reads as GFLOP/s.

use criterion::{Criterion, Throughput};
use std::{hint::black_box, time::Duration};
use tilerun::{Array, DType, Isa, Pattern, Plugins, Program, Session, Step, Target, f16};
use tilerun_simd::{Kernel, Registers, Simd, dispatch};

/// A random sparse matrix with the same number of blocks in each row.
#[derive(Clone, Copy)]
struct Matrix {
    shape: [usize; 2],
    per_row: usize,
    block: usize,
    dtype: DType,
}

const LAYER: Matrix = Matrix { shape: [2048, 512], per_row: 51, block: 1, dtype: DType::Float };
const SQUARE: Matrix = Matrix { shape: [4096, 4096], per_row: 256, ..LAYER };
const GRAPH: Matrix = Matrix { shape: [20_000, 20_000], per_row: 6, ..LAYER };

impl Matrix {
    fn sparse(self, seed: u64) -> Array {
        let mut rng = fastrand::Rng::with_seed(seed);
        let [rows, width] = self.shape.map(|size| size / self.block);
        let mut columns = Vec::new();
        for _ in 0..rows {
            let mut row = std::collections::BTreeSet::new();
            while row.len() < self.per_row {
                row.insert(rng.u32(..width as u32));
            }
            columns.extend(row);
        }
        let offsets = (0..=rows).map(|row| (row * self.per_row) as u32).collect();
        let pattern = Pattern::new(self.shape, self.block, offsets, columns).unwrap();
        Array::sparse(pattern, self.numbers(self.value_count())).unwrap()
    }

    fn value_count(self) -> usize {
        self.shape[0] * self.per_row * self.block
    }

    fn numbers(self, count: usize) -> tilerun::Values {
        let mut rng = fastrand::Rng::with_seed(0);
        let numbers = (0..count).map(|_| rng.f32() - 0.5);
        match self.dtype {
            DType::Half => numbers.map(f16::from_f32).collect::<Vec<_>>().into(),
            _ => numbers.collect::<Vec<_>>().into(),
        }
    }

    /// The inputs that `names` lists: `w`; `b`, which `w` multiplies; and a layer's `x` and `dy`.
    fn inputs(self, names: &[&'static str], n: usize) -> Vec<(&'static str, Array)> {
        let dense = |shape: [usize; 2]| Array::dense(&shape, self.numbers(shape[0] * shape[1])).unwrap();
        let input = |name| match name {
            "w" => self.sparse(1),
            "b" => dense([self.shape[1], n]),
            "x" => dense([n, self.shape[1]]),
            _ => dense([n, self.shape[0]]),
        };
        names.iter().map(|&name| (name, input(name))).collect()
    }
}

fn plugins() -> Plugins {
    let mut plugins = Plugins::new();
    plugins.register(tilerun_popsparse::PLUGIN).unwrap();
    plugins.register(tilerun_popops::PLUGIN).unwrap();
    plugins
}

fn start(plugins: &Plugins, target: &Target, op: &str, inputs: &[(&'static str, Array)]) -> Session {
    let builder = Program::builder(target.clone());
    let builder = inputs.iter().fold(builder, |builder, (name, array)| builder.input(*name, array.outline()));
    let step = Step::new(format!("popsparse.{op}"), inputs.iter().map(|(name, _)| *name), ["y"]);
    let program = builder.step(step).output("y").compile(plugins).unwrap();
    program.session(inputs.iter().map(|(name, array)| (*name, array))).unwrap()
}

fn products(criterion: &mut Criterion, plugins: &Plugins, target: &Target) {
    let mut time = |group: &str, name: &str, op: &str, names: &[&'static str], matrix: Matrix, n: usize| {
        let mut group = criterion.benchmark_group(group);
        let mut session = None;
        group.throughput(Throughput::Elements(2 * (matrix.value_count() * n) as u64));
        group.bench_function(name, |bencher| {
            let session = session.get_or_insert_with(|| start(plugins, target, op, &matrix.inputs(names, n)));
            bencher.iter(|| session.run().unwrap());
        });
    };
    let mut product = |group, name: &str, matrix, n| time(group, name, "static_matmul", &["w", "b"], matrix, n);
    for percent in [2, 10, 30] {
        product("density", &format!("{percent}%"), Matrix { per_row: 512 * percent / 100, ..LAYER }, 256);
    }
    product("density", "10% half", Matrix { dtype: DType::Half, ..LAYER }, 256);
    for block in [1, 4, 8, 16] {
        product("block", &block.to_string(), Matrix { block, per_row: SQUARE.per_row / block, ..SQUARE }, 256);
    }
    for n in [1, 3, 8, 33, 255, 1024] {
        product("columns", &n.to_string(), LAYER, n);
    }
    for n in [1, 64] {
        product("graph", &n.to_string(), GRAPH, n);
    }
    product("graph", "large", Matrix { shape: [500_000; 2], per_row: 12, ..GRAPH }, 32);
    time("layer", "forward", "fc_forward", &["w", "x"], LAYER, 256);
    time("layer", "grad_input", "fc_grad_input", &["w", "dy"], LAYER, 256);
    time("layer", "grad_weights", "fc_grad_weights", &["w", "x", "dy"], LAYER, 256);
}

/// What is paid once for each program or pattern. Compare with `block/1`, which is one run of the same product.
fn preparation(criterion: &mut Criterion, plugins: &Plugins, target: &Target) {
    let mut group = criterion.benchmark_group("prepare");
    let inputs = SQUARE.inputs(&["w", "b"], 256);
    group.bench_function("compile and start", |bencher| {
        bencher.iter(|| start(plugins, target, "static_matmul", &inputs))
    });
    for (name, names) in [("swap pattern", ["w", "b"]), ("swap transposed pattern", ["dy", "w"])] {
        let mut session = start(plugins, target, "dynamic_matmul", &SQUARE.inputs(&names, 256));
        let patterns = [SQUARE.sparse(2), SQUARE.sparse(3)];
        let mut patterns = patterns.iter().cycle();
        group
            .bench_function(name, |bencher| bencher.iter(|| session.set_input("w", patterns.next().unwrap()).unwrap()));
    }
}

/// Independent FMAs on registers, enough to hide their latency.
struct Peak;

impl Peak {
    const CHAINS: usize = 12;
    const STEPS: usize = 2_000_000;
}

impl Kernel for Peak {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (mut chains, half) = black_box(([simd.zero(); Self::CHAINS], simd.splat(0.5)));
        for _ in 0..Self::STEPS {
            for chain in &mut chains {
                *chain = simd.fma(*chain, half, half);
            }
        }
        for chain in chains {
            black_box(chain);
        }
    }
}

fn peak(criterion: &mut Criterion, isa: Isa, threads: usize) {
    let mut group = criterion.benchmark_group("peak");
    group
        .throughput(Throughput::Elements((2 * Peak::CHAINS * Peak::STEPS * Registers::of(isa).lanes * threads) as u64));
    group.bench_function(format!("{isa} on {threads} threads"), |bencher| {
        bencher.iter(|| {
            std::thread::scope(|scope| {
                (1..threads).for_each(|_| drop(scope.spawn(|| dispatch(isa, Peak))));
                dispatch(isa, Peak);
            });
        });
    });
}

fn main() {
    let brief = Criterion::default().warm_up_time(Duration::from_millis(200)).measurement_time(Duration::from_secs(1));
    let mut criterion = brief.sample_size(10).configure_from_args();
    let plugins = plugins();
    let target = Target::preset("host").unwrap();
    peak(&mut criterion, target.simd, target.threads);
    products(&mut criterion, &plugins, &target);
    preparation(&mut criterion, &plugins, &target);
    criterion.final_summary();
}
