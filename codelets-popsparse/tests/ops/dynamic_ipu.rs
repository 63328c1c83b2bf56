//! `popsparse.dynamic_matmul` and the layer's passes on IPU targets.

use crate::job::{Job, Plain, chip, dense, output, ran, sparse};
use fastrand::Rng;
use std::collections::BTreeSet;
use tilerun::{Array, DType, Session, Step};
use tilerun_popsparse::dynamic_sparsity::{Params, Partitioner, Usage};

const TYPES: [(DType, &str); 3] = [(DType::Float, "float"), (DType::Half, "float"), (DType::Half, "half")];

/// A random problem. Two in three crowd their blocks into a corner, so that they spill.
struct Case {
    w: Array,
    batch: usize,
    dtype: DType,
    partials: &'static str,
    tiles: usize,
}

impl Case {
    fn new(seed: usize, rng: &mut Rng) -> Self {
        let block = [1, 4, 8, 16][seed % 4];
        let (dtype, partials) = TYPES[seed / 4 % 3];
        let grid = [(); 2].map(|()| rng.usize(1..=160 / block));
        let corner = if rng.u8(..3) == 0 { grid } else { grid.map(|size| rng.usize(size.div_ceil(3)..=size)) };
        let w = sparse(grid, corner, corner[0] * corner[1] / rng.usize(2..8), block, dtype, rng);
        let batch = [rng.usize(1..40), 16 * rng.usize(1..6), rng.usize(100..200)][rng.usize(..3)];
        Self { w, batch, dtype, partials, tiles: [2, 3, 7, 24, 96][rng.usize(..5)] }
    }

    fn step(&self, op: &str, inputs: &[&str], output: &str) -> Step {
        Step::new(format!("popsparse.{op}"), inputs.iter().copied(), [output]).option("partials", self.partials)
    }
}

/// Makes `v`, a step's result that equals `w`.
fn computed_copy() -> Step {
    Step::new("popops.scaled_add", ["w", "w"], ["v"]).option("scale", 0.0)
}

#[test]
fn products_in_either_order_match_a_plain_one() {
    for seed in 0..72 {
        let rng = &mut Rng::with_seed(seed as u64);
        let case = Case::new(seed, rng);
        let source = if rng.bool() { "w" } else { "v" };
        let w = Plain::of(&case.w);
        let [right, left] =
            [[w.shape[1], case.batch], [case.batch, w.shape[0]]].map(|shape| dense(shape, case.dtype, rng));
        let steps = vec![
            computed_copy(),
            case.step("dynamic_matmul", &[source, "right"], "wx"),
            case.step("dynamic_matmul", &["left", source], "xw"),
        ];
        let inputs = vec![("w", &case.w), ("right", &right), ("left", &left)];
        let session = Job { target: chip(case.tiles), inputs, steps, outputs: &["wx", "xw"] }.run().unwrap();
        assert!(output(&session, "wx") == w.times(&Plain::of(&right)), "seed {seed}");
        assert!(output(&session, "xw") == Plain::of(&left).times(&w), "seed {seed}");
    }
}

#[test]
fn a_layers_passes_match_plain_ones_by_every_method() {
    let mut methods = BTreeSet::new();
    let mut spilled = BTreeSet::new();
    for seed in 0..240 {
        let rng = &mut Rng::with_seed(seed as u64);
        let case = Case::new(seed, rng);
        let shared = rng.bool();
        let source = if rng.bool() { "w" } else { "v" };
        let w = Plain::of(&case.w);
        let [dy, x] = w.shape.map(|features| dense([case.batch, features], case.dtype, rng));
        let passes = [
            case.step("fc_forward", &[source, "x"], "y"),
            case.step("fc_grad_input", &[source, "dy"], "dx"),
            case.step("fc_grad_weights", &[source, "x", "dy"], "dw"),
        ];
        let steps =
            [computed_copy()].into_iter().chain(passes.map(|pass| pass.option("shared_buckets", shared))).collect();
        let inputs = vec![("w", &case.w), ("x", &x), ("dy", &dy)];
        let session = Job { target: chip(case.tiles), inputs, steps, outputs: &["y", "dx", "dw"] }.run().unwrap();
        let x = Plain::of(&x);
        let dy = Plain::of(&dy);
        assert!(output(&session, "y") == x.times(&w.transposed()), "seed {seed}");
        assert!(output(&session, "dx") == dy.times(&w), "seed {seed}");
        assert!(output(&session, "dw") == dy.transposed().times(&x).on(&w), "seed {seed}");

        let report = session.report();
        let forward = &report.steps[1].plan;
        let gradient = &report.steps[3].plan;
        let method = gradient.strip_prefix(forward).expect("the passes share a plan");
        methods.insert(method.to_owned());
        spilled.extend(ran(&report, "BitIsSet").then_some(method.contains("buckets travel")));
    }
    assert_eq!(methods.len(), 4, "either side must travel, with and without the AMP: {methods:?}");
    assert_eq!(spilled.len(), 2, "either side must follow a spill along x");
}

/// A session planned for density 0.1, a uniform matrix and a lopsided one, and the dense operand.
fn swappable() -> (Session, [Array; 2], Plain) {
    let rng = &mut Rng::with_seed(1);
    let matrices = [[512; 2], [180; 2]].map(|corner| sparse([512; 2], corner, 24_000, 1, DType::Float, rng));
    let x = dense([512, 8], DType::Float, rng);
    let steps = vec![Step::new("popsparse.dynamic_matmul", ["w", "x"], ["y"]).option("max_density", 0.1)];
    let job = Job { target: chip(32), inputs: vec![("w", &matrices[0]), ("x", &x)], steps, outputs: &["y"] };
    (job.run().unwrap(), matrices, Plain::of(&x))
}

#[test]
fn spills_cost_cycles_but_no_memory_and_no_new_plan() {
    let (mut session, [even, lopsided], x) = swappable();
    let before = session.report();
    assert!(!ran(&before, "BufferIndexUpdate"));
    session.set_input("w", &lopsided).unwrap();
    session.run().unwrap();
    let after = session.report();
    assert!(output(&session, "y") == Plain::of(&lopsided).times(&x));
    assert!(ran(&after, "BufferIndexUpdate") && after.memory == before.memory);
    assert!(after.cycles.unwrap().total > 2 * before.cycles.unwrap().total);

    session.set_input("w", &even).unwrap();
    session.run().unwrap();
    assert_eq!(session.report().cycles, before.cycles);
}

#[test]
fn a_refused_pattern_leaves_the_old_one_in_place() {
    let (mut session, [even, _], x) = swappable();
    let too_dense = sparse([512; 2], [512; 2], 65_536, 1, DType::Float, &mut Rng::with_seed(2));
    let message = session.set_input("w", &too_dense).unwrap_err().to_string();
    assert!(message.ends_with("raise max_density to 0.25"), "{message}");
    session.run().unwrap();
    assert!(output(&session, "y") == Plain::of(&even).times(&x));
}

#[test]
fn the_partitioner_shows_the_plan_that_the_op_makes() {
    let partitioner = Partitioner::new(Params::new(Usage::SparseDense, [512; 2], 8, 0.1), &chip(32), None).unwrap();
    let [x, y, z] = partitioner.partitions().map(|cuts| cuts.len() - 1);
    let blocks = partitioner.bucket_size().blocks;
    assert_eq!(
        swappable().0.report().steps[0].plan,
        format!("dynamic: {x}x{y}x{z} tiles, buckets of {blocks} non-zeros")
    );
}

#[test]
fn empty_matrices_and_dimensions_give_zeros() {
    let rng = &mut Rng::with_seed(0);
    for (grid, batch, block) in [([5, 3], 4), ([0, 3], 4), ([5, 0], 4), ([5, 3], 0)]
        .into_iter()
        .flat_map(|(grid, batch)| [1, 4].map(|block| (grid, batch, block)))
    {
        let w = sparse(grid, [1, 1], 0, block, DType::Float, rng);
        let [dy, x] = grid.map(|blocks| dense([batch, blocks * block], DType::Float, rng));
        let steps = vec![
            Step::new("popsparse.fc_forward", ["w", "x"], ["y"]),
            Step::new("popsparse.dynamic_matmul", ["dy", "w"], ["dx"]),
            Step::new("popsparse.fc_grad_weights", ["w", "x", "dy"], ["dw"]),
        ];
        let inputs = vec![("w", &w), ("x", &x), ("dy", &dy)];
        let outputs = &["y", "dx", "dw"];
        let session = Job { target: chip(8), inputs, steps, outputs }.run().unwrap();
        for (name, like) in [("y", &dy), ("dx", &x), ("dw", &w)] {
            assert_eq!(output(&session, name), Plain::new(Plain::of(like).shape, |_, _| 0.0));
        }
    }
}

#[test]
fn a_tight_tile_gets_a_smaller_plan_and_then_a_refusal_with_the_bytes() {
    let rng = &mut Rng::with_seed(0);
    let w = sparse([256; 2], [256; 2], 20_000, 1, DType::Float, rng);
    let x = dense([256, 64], DType::Float, rng);
    let steps = vec![Step::new("popsparse.dynamic_matmul", ["w", "x"], ["y"])];
    let mut job = Job { target: chip(16), inputs: vec![("w", &w), ("x", &x)], steps, outputs: &["y"] };
    job.target.tile_bytes = job.run().unwrap().report().memory.max_tile_bytes.unwrap() as usize * 19 / 20;
    assert!(output(&job.run().unwrap(), "y") == Plain::of(&w).times(&Plain::of(&x)));
    job.target.tile_bytes = 10_000;
    assert!(job.refusal().contains("bytes, but tile_bytes is 10000"));
}
