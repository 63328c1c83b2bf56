use super::*;
use crate::{
    dynamic_sparsity::{Usage, meta::SubGroup},
    formats::{Coo, Csc, Csr},
};
use fastrand::Rng;
use std::fmt::Debug;

const USAGES: [Usage; 4] = [
    Usage::SparseDense,
    Usage::DenseSparse,
    Usage::Layer { shared_buckets: true },
    Usage::Layer { shared_buckets: false },
];

fn bow() -> Target {
    Target::preset("bow").unwrap()
}

/// A partitioner with these parts, whatever the search would choose. `grid` is that of the stored matrix.
fn cut(usage: Usage, block: usize, grid: [usize; 2], density: f64, parts: [usize; 3]) -> Partitioner {
    let mut params = Params { block, ..Params::new(usage, grid.map(|size| size * block), 64, density) };
    params.shape = params.stored_shape();
    Partitioner { plan: Plan::new(&params, &bow(), parts) }
}

/// The matrix with blocks at these positions of the stored matrix, in random order, and no two values equal.
fn matrix(partitioner: &Partitioner, mut positions: Vec<[usize; 2]>, rng: &mut Rng) -> Coo<u32> {
    let Params { shape, block, usage, .. } = partitioner.plan.params;
    rng.shuffle(&mut positions);
    let axes = if usage == Usage::DenseSparse { [Y, X] } else { [X, Y] };
    let [rows, columns] = axes.map(|axis| positions.iter().map(|position| position[axis] as u32).collect());
    Coo { shape, block, rows, columns, values: (1..=(positions.len() * block * block) as u32).collect() }
}

fn random_positions([rows, columns]: [usize; 2], count: usize, rng: &mut Rng) -> Vec<[usize; 2]> {
    rng.choose_multiple(0..rows * columns, count).into_iter().map(|index| [index / columns, index % columns]).collect()
}

/// Takes a matrix to the device and back in every format.
fn round_trip(partitioner: &Partitioner, coo: &Coo<u32>) -> DeviceData<u32> {
    fn via<F: Format<u32> + PartialEq + Debug>(partitioner: &Partitioner, coo: &Coo<u32>, data: &DeviceData<u32>) {
        let (pattern, values) = coo.to_pattern().unwrap();
        let matrix = F::from_pattern(pattern.view(), &values).unwrap();
        assert_eq!(&partitioner.to_device(&matrix).unwrap(), data);
        assert_eq!(partitioner.from_device::<_, F>(data).unwrap(), matrix);
    }
    let data = partitioner.to_device(coo).unwrap();
    via::<Csr<u32>>(partitioner, coo, &data);
    via::<Csc<u32>>(partitioner, coo, &data);
    via::<Coo<u32>>(partitioner, coo, &data);

    let size = partitioner.bucket_size();
    assert_eq!(data.meta_info().len(), partitioner.plan.tiles() * size.meta_info_words);
    let transposed = data.grad_input_meta_info().chunks(size.grad_input_meta_info_words.max(1));
    for (forward, transposed) in data.meta_info().chunks(size.meta_info_words).zip(transposed) {
        let entries = |words| SubGroup::all(words).map(|group| (group.id(), group.load().entries)).collect::<Vec<_>>();
        assert_eq!(entries(forward), entries(transposed));
    }
    data
}

/// Runs `check` on seeded random numbers for every usage and block.
fn for_every_kind(check: impl Fn(Usage, usize, &mut Rng)) {
    for seed in 0..64 {
        check(USAGES[seed % 4], [1, 4, 8, 16][seed / 4 % 4], &mut Rng::with_seed(seed as u64));
    }
}

#[test]
fn many_short_rows_spill_within_their_partition() {
    for_every_kind(|usage, block, rng| {
        // Dealt evenly, one bucket gets all of the short rows, whose indices and counts it has no room for.
        let block = block.min(4);
        let short = rng.usize(560..600);
        let partitioner = cut(usage, block, [608, 600], 2400.0 / 608.0 / 600.0, [1, 1, 4]);
        let long = (0..3 * short).map(|entry| [600 + entry / 600, entry % 600]);
        let positions = (0..short).map(|row| [row, rng.usize(0..600)]).chain(long).collect();
        let data = round_trip(&partitioner, &matrix(&partitioner, positions, rng));
        let first: usize = SubGroup::all(data.meta_info()).map(|group| group.load().entries).sum();
        assert!(first < short, "the first bucket kept all {short} of its rows");
        assert_eq!(data.overflow().loop_counts, [1, 1, 4]);
    });
}

#[test]
fn crowded_columns_spill_along_y() {
    for_every_kind(|usage, block, rng| {
        let partitioner = cut(usage, block, [24, 48], 0.125, [2, 4, 2]);
        let half = |top: usize, rng: &mut Rng| {
            random_positions([12, 12], rng.usize(30..60), rng).into_iter().map(move |[row, column]| [top + row, column])
        };
        let positions = half(0, rng).chain(half(12, rng)).collect();
        let overflow = round_trip(&partitioner, &matrix(&partitioner, positions, rng)).overflow();
        assert!(matches!(overflow.loop_counts, [1, 2..=4, 2]), "{overflow:?}");
        assert_eq!(overflow.x_distances, [0]);
    });
}

#[test]
fn crowded_rows_spill_along_x() {
    for_every_kind(|usage, block, rng| {
        let partitioner = cut(usage, block, [40, 30], 0.04, [20, 2, 1]);
        let positions = random_positions([2, 30], rng.usize(20..=48), rng);
        let overflow = round_trip(&partitioner, &matrix(&partitioner, positions, rng)).overflow();
        assert!(matches!(overflow.loop_counts, [2..=20, 2, 1]), "{overflow:?}");
        assert_eq!(overflow.x_distances, (0..overflow.loop_counts[X]).collect::<Vec<_>>());
    });
}

#[test]
fn searched_plans_hold_uniform_cornered_and_banded_patterns() {
    for_every_kind(|usage, block, rng| {
        let grid = [rng.usize(1..60), rng.usize(1..60)];
        let mut target = bow();
        target.tiles = rng.usize(1..200);
        let corner = grid.map(|size| rng.usize(1..=size));
        let width = rng.usize(1..=grid[Y].div_ceil(4));
        let band =
            (0..grid[X] * width).map(|entry| [entry / width, (entry / width + entry % width) % grid[Y]]).collect();
        let uniform = random_positions(grid, rng.usize(0..=grid[X] * grid[Y] / 3), rng);
        for positions in [uniform, random_positions(corner, corner[X] * corner[Y] / 2, rng), band] {
            let density = positions.len() as f64 / (grid[X] * grid[Y]) as f64;
            let params = Params { batch: rng.usize(1..40), ..cut(usage, block, grid, density, [1; 3]).plan.params };
            let partitioner = Partitioner::new(params, &target, None).unwrap();
            assert!(partitioner.plan.tiles() <= target.tiles);
            round_trip(&partitioner, &matrix(&partitioner, positions, rng));
        }
    });
}

#[test]
fn a_plan_leaves_a_uniform_pattern_of_few_blocks_room_to_vary() {
    let params = Params { block: 16, ..Params::new(Usage::SparseDense, [2048; 2], 64, 1.0 / 16.0) };
    let partitioner = Partitioner::new(params, &bow(), None).unwrap();
    let spills = |&seed: &u64| {
        let rng = &mut Rng::with_seed(seed);
        let data = partitioner.to_device(&matrix(&partitioner, random_positions([128; 2], 1024, rng), rng)).unwrap();
        data.overflow().loop_counts[X] > 1
    };
    assert!((0..10).filter(spills).count() <= 1);
}

#[test]
fn partitions_cover_the_problem_and_a_cache_gives_the_same_plan() {
    let params = Params { block: 4, ..Params::new(Usage::DenseSparse, [400, 1000], 24, 0.1) };
    let cache = PlanningCache::new();
    let plans = [None, Some(&cache), Some(&cache)].map(|cache| Partitioner::new(params, &bow(), cache).unwrap());
    assert!(plans.iter().all(|other| other.plan == plans[0].plan));
    assert_ne!(Partitioner::new(Params { batch: 1, ..params }, &bow(), Some(&cache)).unwrap().plan, plans[0].plan);
    for (cuts, (extent, grain)) in plans[0].partitions().iter().zip([(1000, 4), (400, 4), (24, 1)]) {
        assert_eq!((cuts[0], cuts[cuts.len() - 1]), (0, extent));
        assert!(cuts.is_sorted_by(|a, b| a < b) && cuts.iter().all(|cut| cut % grain == 0), "{cuts:?}");
    }
}

#[test]
fn refusals_say_which_number_to_change() {
    let rng = &mut Rng::with_seed(0);
    let partitioner = cut(Usage::SparseDense, 1, [8, 8], 0.25, [2, 2, 1]);
    let refusal = |partitioner: &Partitioner, coo: Coo<u32>| partitioner.to_device(&coo).unwrap_err().to_string();
    let dense = matrix(&partitioner, random_positions([8, 8], 32, rng), rng);
    assert!(refusal(&partitioner, dense.clone()).ends_with("raise max_density to 0.5"));
    assert!(refusal(&partitioner, Coo { shape: [8, 9], ..dense }).contains("the plan is for 8x8"));

    // Seven partitions each shed an entry, and the one bucket with room runs out of headers.
    let params = Params { meta_info_oversize: 0.0, ..Params::new(Usage::SparseDense, [8, 64], 2, 0.125) };
    let tight = Partitioner { plan: Plan::new(&params, &bow(), [8, 1, 1]) };
    let uneven = matrix(&tight, (0..63).map(|entry| [entry / 9, entry % 9]).collect(), rng);
    assert!(refusal(&tight, uneven).contains("raise meta_info_oversize above 0"));

    let data = tight.to_device(&matrix(&tight, vec![[0, 0]], rng)).unwrap();
    assert!(partitioner.from_device::<_, Coo<u32>>(&data).unwrap_err().to_string().contains("another plan"));
    let unplanned = |params| Partitioner::new(params, &bow(), None).unwrap_err().to_string();
    assert!(unplanned(Params { block: 16, ..params }).contains("block = 16 does not divide the shape 8x64"));
    assert!(unplanned(Params { max_density: f64::NAN, ..params }).contains("max_density must be 0 to 1"));
    assert!(unplanned(Params { shape: [1 << 30; 2], ..params }).contains("needs more than 1472 tiles"));
}
