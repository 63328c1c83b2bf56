//! `popsparse.static_matmul` on IPU targets, and its partitioner.

use crate::job::{Job, Plain, chip, dense, output, sparse};
use fastrand::Rng;
use tilerun::{Array, DType, Pattern, Step, Target};
use tilerun_popsparse::{
    PlanningCache,
    formats::{Coo, Csc, Csr, Format},
    static_sparsity::{MatMul, Partitioner},
};

const PRECISIONS: [(DType, &str); 3] = [(DType::Float, "float"), (DType::Half, "float"), (DType::Half, "half")];

fn matmul(inputs: [&str; 2]) -> Step {
    Step::new("popsparse.static_matmul", inputs, ["y"])
}

fn job<'a>(tiles: usize, w: &'a Array, x: &'a Array, steps: Vec<Step>) -> Job<'a> {
    Job { target: chip(tiles), inputs: vec![("w", w), ("x", x)], steps, outputs: &["y"] }
}

/// Checks w·x and x·w, with `w` as an input and as an earlier step's result.
fn check(tiles: usize, w: &Array, batch: usize, partials: &str, rng: &mut Rng) {
    let plain = Plain::of(w);
    let dtype = w.outline().dtype();
    let negate = Step::new("popops.scaled_add", ["w", "w"], ["minus"]).option("scale", -2.0);
    let minus = Plain::new(plain.shape, |row, column| -plain.at(row, column));
    let right = dense([plain.shape[1], batch], dtype, rng);
    let left = dense([batch, plain.shape[0]], dtype, rng);
    for (name, plain, before) in [("w", &plain, vec![]), ("minus", &minus, vec![negate])] {
        let orders = [
            ([name, "x"], &right, plain.times(&Plain::of(&right))),
            (["x", name], &left, Plain::of(&left).times(plain)),
        ];
        for (inputs, x, expected) in orders {
            let steps = [before.clone(), vec![matmul(inputs).option("partials", partials)]].concat();
            let session = job(tiles, w, x, steps).run().unwrap();
            assert!(
                output(&session, "y") == expected,
                "{inputs:?}, {:?} {dtype}, batch {batch}, {tiles} tiles",
                plain.shape
            );
        }
    }
}

fn random_matrix(dtype: DType, rng: &mut Rng) -> Array {
    let block = [1, 4, 8, 16][rng.usize(..4)];
    let grid = [(); 2].map(|()| rng.usize(1..40 / (block / 4 + 1)));
    let corner = grid.map(|size| if rng.bool() { size } else { rng.usize(1..=size) });
    sparse(grid, corner, rng.usize(..=corner[0] * corner[1]), block, dtype, rng)
}

fn random_tiles(rng: &mut Rng) -> usize {
    [1, 2, 7, 24, 300][rng.usize(..5)]
}

fn pattern_of(matrix: &Array) -> Pattern {
    Pattern::clone(matrix.outline().pattern().unwrap())
}

#[test]
fn products_match_a_plain_one() {
    let rng = &mut Rng::with_seed(1);
    for (dtype, partials) in PRECISIONS.into_iter().cycle().take(60) {
        check(random_tiles(rng), &random_matrix(dtype, rng), rng.usize(1..70), partials, rng);
    }
}

#[test]
fn empty_matrices_and_dimensions_give_zeros() {
    let rng = &mut Rng::with_seed(2);
    for (grid, batch) in [([5, 3], 4), ([0, 3], 4), ([5, 0], 4), ([5, 3], 0)] {
        for block in [1, 8] {
            check(8, &sparse(grid, grid, 0, block, DType::Float, rng), batch, "float", rng);
        }
    }
}

#[test]
fn columns_past_sixteen_bits_are_reached() {
    let rng = &mut Rng::with_seed(3);
    check(16, &sparse([3, 70_001], [3, 70_001], 2000, 1, DType::Float, rng), 3, "float", rng);
}

#[test]
fn one_tile_takes_an_s_beyond_the_reach_of_byte_offsets() {
    let rng = &mut Rng::with_seed(4);
    check(1, &sparse([20, 300], [20, 300], 2000, 1, DType::Float, rng), 100, "float", rng);
}

#[test]
fn a_skewed_pattern_is_dealt_evenly() {
    // An arrow: a full first row, thirty full columns, and a diagonal.
    let places = (0..600).flat_map(|row| (0..600).map(move |column| (row, column)));
    let (rows, columns): (Vec<_>, _) = places.filter(|&(row, column)| row == 0 || column < 30 || row == column).unzip();
    let values = vec![1f32; rows.len()];
    let (arrow, values) = Coo { shape: [600, 600], block: 1, rows, columns, values }.to_pattern().unwrap();
    check(64, &Array::sparse(arrow.clone(), values).unwrap(), 20, "float", &mut Rng::with_seed(5));
    let partitioner = Partitioner::new(arrow, MatMul::new(DType::Float, 20), &chip(64), None).unwrap();
    let runs = partitioner.tile_values();
    let bands = partitioner.bands();
    let slices = partitioner.slices();
    for (_, tiles) in &bands {
        let loads = || runs[tiles.clone()].iter().map(|run| run.len());
        assert!(tiles.len() % 2 == 0 && loads().max().unwrap() <= loads().min().unwrap() + 1);
    }
    assert_eq!((bands[0].0.start, bands.last().unwrap().0.end, slices.last().unwrap().end), (0, 600, 20));
    assert!((48..=64).contains(&(slices.len() * runs.len())));
}

#[test]
fn new_values_need_no_new_plan() {
    let rng = &mut Rng::with_seed(6);
    let w = sparse([9, 7], [9, 7], 25, 4, DType::Float, rng);
    let x = dense([28, 5], DType::Float, rng);
    let zeros = Array::sparse(pattern_of(&w), vec![0f32; w.values().len()]).unwrap();
    let mut session = job(12, &zeros, &x, vec![matmul(["w", "x"])]).run().unwrap();
    session.set_input("w", &w).unwrap();
    session.run().unwrap();
    assert_eq!(output(&session, "y"), Plain::of(&w).times(&Plain::of(&x)));
}

#[test]
fn a_product_that_does_not_fit_says_what_to_change() {
    let rng = &mut Rng::with_seed(7);
    let w = sparse([400; 2], [400; 2], 80_000, 1, DType::Float, rng);
    let x = dense([400, 64], DType::Float, rng);
    let message = job(2, &w, &x, vec![matmul(["w", "x"]).option("available_memory", 0.01)]).refusal();
    assert!(message.contains("bytes of temporaries, but available_memory allows 6389"), "{message}");
    let mut small = job(2, &w, &x, vec![matmul(["w", "x"])]);
    small.target.tile_bytes = 100_000;
    assert!(small.refusal().contains("bytes, but has 100000; use more tiles"));
}

#[test]
fn the_pattern_counts_as_tile_memory() {
    let rng = &mut Rng::with_seed(8);
    let w = sparse([64; 2], [64; 2], 4096, 1, DType::Half, rng);
    let x = dense([64, 4], DType::Half, rng);
    let report = job(1, &w, &x, vec![matmul(["w", "x"])]).run().unwrap().report();
    // Values and columns, S, float partials and Q.
    assert!(report.memory.max_tile_bytes.unwrap() >= 4096 * (2 + 2) + 64 * 4 * (2 + 4 + 2));
}

/// The measurements are those of Li et al., arXiv:2303.16999.
#[test]
fn cycles_are_near_those_measured_on_a_bow() {
    let rng = &mut Rng::with_seed(9);
    for (size, batch, block, one_in, measured) in
        [(1024, 4, 1, 4, 2770), (1024, 64, 1, 32, 4859), (1024, 1024, 4, 4, 47_100), (8192, 4, 16, 16, 5763)]
    {
        let grid = [size / block; 2];
        let w = sparse(grid, grid, grid[0] * grid[1] / one_in, block, DType::Half, rng);
        let x = dense([size, batch], DType::Half, rng);
        let job = job(1472, &w, &x, vec![matmul(["w", "x"]).option("partials", "half")]);
        let cycles = job.compile().unwrap().estimate(job.inputs).unwrap().cycles.unwrap();
        let ratio = (cycles.compute + cycles.exchange) as f64 / f64::from(measured);
        assert!((0.85..1.15).contains(&ratio), "{size}, batch {batch}, block {block}: {ratio}");
    }
}

#[test]
fn every_format_survives_the_trip_to_the_device_and_back() {
    let rng = &mut Rng::with_seed(10);
    for _ in 0..100 {
        let pattern = pattern_of(&random_matrix(DType::Half, rng));
        let mut matmul = MatMul::new(DType::Half, rng.usize(..70));
        matmul.dense_first = rng.bool();
        let partitioner = Partitioner::new(pattern.clone(), matmul, &chip(random_tiles(rng)), None).unwrap();
        let values = Vec::from_iter(0..pattern.view().value_count());
        let pattern = pattern.view();
        let csr = Csr::from_pattern(pattern, &values).unwrap();
        let csc = Csc::from_pattern(pattern, &values).unwrap();
        let coo = Coo::from_pattern(pattern, &values).unwrap();
        let device = partitioner.to_device(&csr).unwrap();
        assert_eq!(partitioner.to_device(&csc).unwrap(), device);
        assert_eq!(partitioner.to_device(&coo).unwrap(), device);
        assert_eq!(partitioner.from_device(&device), Ok(csr));
        assert_eq!(partitioner.from_device(&device), Ok(csc));
        assert_eq!(partitioner.from_device(&device), Ok(coo));
    }
}

#[test]
fn the_partitioner_refuses_what_it_was_not_planned_for() {
    let diagonal = Pattern::new([4, 4], 1, (0..5).collect(), (0..4).collect()).unwrap();
    let cache = PlanningCache::new();
    let plan = |matmul, target: &Target| Partitioner::new(diagonal.clone(), matmul, target, Some(&cache));
    let partitioner = plan(MatMul::new(DType::Float, 8), &chip(4)).unwrap();
    let mirrored =
        Coo { shape: [4, 4], block: 1, rows: vec![0, 1, 2, 3], columns: vec![3, 2, 1, 0], values: vec![1; 4] };
    assert!(partitioner.to_device(&mirrored).unwrap_err().to_string().contains("does not have the pattern"));
    assert!(partitioner.from_device::<_, Csr<_>>(&[1; 3]).unwrap_err().to_string().contains("need 4 values, not 3"));
    assert!(plan(MatMul::new(DType::Int, 8), &chip(4)).unwrap_err().to_string().contains("float or half, not int"));
    assert!(plan(MatMul::new(DType::Float, 8), &Target::preset("host").unwrap()).is_err());
    // The cache tells problems apart.
    assert_eq!(plan(MatMul::new(DType::Float, 3), &chip(4)).unwrap().slices().last().unwrap().end, 3);
    assert_eq!(plan(MatMul::new(DType::Float, 8), &chip(1)).unwrap().tile_values().len(), 1);
}
