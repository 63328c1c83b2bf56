use super::{
    super::{
        block::Block,
        control::{BitIsSet, BufferIndexUpdate, LoopIndexUpdate},
        element_wise::ElementWise,
        gather::Gather,
        gradient::GradW,
        rearrange::{BlockTranspose, amp_group},
    },
    *,
};
use tilerun_sdk::{f16, testing::Harness};

const BATCHES: [usize; 5] = [1, 4, 23, 48, 250];

fn transposed(matrix: &[f32], columns: usize) -> Vec<f32> {
    (0..columns).flat_map(|column| matrix[column..].iter().step_by(columns).copied()).collect()
}

/// Sets a field to a `[features, batch]` matrix, or in a block vertex to its transpose.
fn dense<T: Float>(harness: Harness, field: &str, matrix: &[f32], batch: usize, side: usize) -> Harness {
    match side {
        1 => harness.shaped(field, &[matrix.len() / batch, batch], &cast::<T>(matrix)),
        _ => harness.shaped(field, &[batch, matrix.len() / batch], &cast::<T>(&transposed(matrix, batch))),
    }
}

fn check_product<T: Float, P: Float>(vertex: fn() -> Harness, side: usize, backward: bool, own_meta: bool) {
    let rng = &mut Rng::with_seed(side as u64);
    for (target, batch) in targets().flat_map(|target| BATCHES.map(|batch| (target.clone(), batch))) {
        let grid = if side == 1 { [13, 9] } else { [3, 2] };
        let buckets = Buckets::random(3, grid, side, rng);
        let [outputs, inputs] = if backward { [grid[1], grid[0]] } else { grid }.map(|blocks| blocks * side);
        let values = buckets.values(rng);
        let input = whole_numbers(inputs * batch, rng);
        let before = whole_numbers(outputs * batch, rng);
        let zero = rng.usize(0..=outputs);
        let mut expected = before.clone();
        expected[..zero * batch].fill(0.0);
        for [row, column, place] in buckets.wanted() {
            let (to, from) = if backward { (column, row) } else { (row, column) };
            (0..batch).for_each(|z| expected[to * batch + z] += values[place] * input[from * batch + z]);
        }

        let stored = if backward {
            values.chunks(side * side).flat_map(|block| transposed(block, side)).collect()
        } else {
            values
        };
        let (shape, meta) = buckets.meta(own_meta);
        let harness = vertex().target(target).shaped("meta", &shape, &meta).tensor("values", &cast::<T>(&stored));
        let harness = dense::<P>(dense::<T>(harness, "dense", &input, batch, side), "out", &before, batch, side);
        let mut harness = harness.scalar("id", WANTED[0]).scalar("zero", zero).scalar("rearrange", true);
        harness.run().unwrap();
        let expected = if side == 1 { expected } else { transposed(&expected, batch) };
        assert_eq!(harness.read::<P>("out"), cast::<P>(&expected), "side {side}, batch {batch}");
    }
}

/// Lays out a `[features, batch]` matrix for the AMP with the vertex, and checks it against the definition.
fn rearranged<T: Float>(matrix: &[f32], batch: usize, side: usize) -> ([usize; 4], Vec<T>) {
    let group = amp_group(T::DTYPE);
    let shape = [matrix.len() / batch / side, batch / group, side, group];
    let harness = dense::<T>(Harness::new::<BlockTranspose<T>>(), "from", matrix, batch, side);
    let mut harness = harness.shaped("to", &shape, &vec![T::default(); matrix.len()]);
    harness.run().unwrap();
    let piece = |rows: &[f32], start: usize| {
        rows.chunks(batch).flat_map(|row| row[start..start + group].to_vec()).collect::<Vec<_>>()
    };
    let pieces = matrix
        .chunks(side * batch)
        .flat_map(|rows| (0..batch).step_by(group).flat_map(move |start| piece(rows, start)));
    assert_eq!(harness.read::<T>("to"), cast::<T>(&pieces.collect::<Vec<_>>()));
    (shape, harness.read("to"))
}

fn check_gradient<T: Float, P: Float>(vertex: fn() -> Harness, side: usize, amp: bool) {
    let rng = &mut Rng::with_seed(side as u64);
    let batches = if amp { [1, 2, 3, 4, 5].map(|groups| groups * amp_group(T::DTYPE)) } else { BATCHES };
    for (target, batch) in targets().flat_map(|target| batches.map(|batch| (target.clone(), batch))) {
        let grid = if side < 8 { [8, 7] } else { [2, 3] };
        let buckets = Buckets::random(1, grid, side, rng);
        let before = buckets.values(rng);
        let [gradient, input] = grid.map(|blocks| whole_numbers(blocks * side * batch, rng));
        let zero = rng.usize(0..=before.len());
        let mut expected = before.clone();
        expected[..zero].fill(0.0);
        for [row, column, place] in buckets.wanted() {
            expected[place] += (0..batch).map(|z| gradient[row * batch + z] * input[column * batch + z]).sum::<f32>();
        }

        let mut harness =
            vertex().target(target).tensor("meta", &buckets.meta(false).1).tensor("out", &cast::<P>(&before));
        for (field, matrix) in [("gradient", &gradient), ("dense", &input)] {
            harness = if amp {
                let (shape, elements) = rearranged::<T>(matrix, batch, side);
                harness.shaped(field, &shape, &elements)
            } else {
                dense::<T>(harness, field, matrix, batch, side)
            };
        }
        let mut harness = harness.tensor("id", &[WANTED[0] as u32]).scalar("zero", zero);
        harness.run().unwrap();
        assert_eq!(harness.read::<P>("out"), cast::<P>(&expected), "side {side}, batch {batch}");
    }
}

#[test]
fn element_wise_vertices_match_the_reference() {
    fn check<T: Float>() {
        check_product::<T, f32>(Harness::new::<ElementWise<T, 0>>, 1, false, false);
        check_product::<T, f32>(Harness::new::<ElementWise<T, 1>>, 1, true, true);
        check_product::<T, f32>(Harness::new::<ElementWise<T, 2>>, 1, true, false);
        check_gradient::<T, f32>(Harness::new::<GradW<T, f32, 1, false>>, 1, false);
    }
    check::<f32>();
    check::<f16>();
}

#[test]
fn block_vertices_match_the_reference() {
    fn check<T: Float, P: Float, const SIDE: usize>() {
        check_product::<T, P>(Harness::new::<Block<T, P, SIDE, false>>, SIDE, false, false);
        check_product::<T, P>(Harness::new::<Block<T, P, SIDE, true>>, SIDE, true, false);
        check_gradient::<T, P>(Harness::new::<GradW<T, P, SIDE, false>>, SIDE, false);
        check_gradient::<T, P>(Harness::new::<GradW<T, P, SIDE, true>>, SIDE, true);
    }
    fn every_side<T: Float, P: Float>() {
        check::<T, P, 4>();
        check::<T, P, 8>();
        check::<T, P, 16>();
    }
    every_side::<f32, f32>();
    every_side::<f16, f32>();
    every_side::<f16, f16>();
}

#[test]
fn half_partials_are_rounded_after_each_block() {
    // Halves from 2048 up are even, so adding one twice changes nothing.
    let buckets = Buckets { groups: vec![vec![(true, vec![(0, vec![0, 1])])]], side: 4 };
    let mut harness = Harness::new::<Block<f16, f16, 4, false>>()
        .tensor("meta", &buckets.meta(false).1)
        .tensor("values", &cast::<f16>(&[0.25; 32]))
        .shaped("dense", &[1, 8], &[f16::ONE; 8])
        .shaped("out", &[1, 4], &cast::<f16>(&[2048.0, 0.0, 0.0, 0.0]))
        .scalar("id", WANTED[0])
        .scalar("zero", 0)
        .scalar("rearrange", false);
    harness.run().unwrap();
    assert_eq!(harness.read::<f16>("out"), cast::<f16>(&[2048.0, 2.0, 2.0, 2.0]));
}

/// A gather of `offsets` from the numbers 0 to 49.
pub(super) fn gather<T: Float>(offsets: &[u16]) -> Harness {
    let len = offsets.len();
    let width = Target::vector_width(T::DTYPE);
    Harness::new::<Gather<T>>()
        .tensor("values", &(0..50).map(|value| T::from_f32(value as f32)).collect::<Vec<_>>())
        .tensor("offsets", offsets)
        .tensor("out", &vec![T::default(); len])
        .scalar("num_indices", width * (len / width / 6) + len % width)
        .scalar("worker_offsets", (1 << (len / width % 6)) - 1)
}

#[test]
fn gathering_follows_byte_offsets() {
    fn check<T: Float>() {
        let rng = &mut Rng::with_seed(0);
        let size = size_of::<T>() as u16;
        for len in 0..60 {
            let picks: Vec<u16> = (0..len).map(|_| rng.u16(0..50)).collect();
            let mut harness = gather::<T>(&picks.iter().map(|pick| pick * size).collect::<Vec<_>>());
            harness.run().unwrap();
            assert_eq!(
                harness.read::<T>("out"),
                picks.iter().map(|&pick| T::from_f32(pick.into())).collect::<Vec<_>>()
            );
        }
        for offset in [1, 50 * size] {
            assert!(gather::<T>(&[offset]).run().unwrap_err().to_string().ends_with(&format!("at byte {offset}")));
        }
    }
    check::<f32>();
    check::<f16>();
}

#[test]
fn control_vertices_swap_count_and_use_all_sixteen_bits() {
    let after = |harness: Harness, index: u32| {
        let mut harness = harness.tensor("index", &[index]);
        harness.run().unwrap();
        (harness.read::<u32>("index")[0], harness.cycles().unwrap())
    };
    assert_eq!([0, 1].map(|index| after(Harness::new::<BufferIndexUpdate>(), index)), [(1, 36), (0, 36)]);
    assert_eq!(after(Harness::new::<LoopIndexUpdate>(), 7), (8, 36));

    let test = |index: u32| {
        Harness::new::<BitIsSet>().tensor("bits", &[0x8004u16, 0x0101]).tensor("index", &[index]).tensor("out", &[9u32])
    };
    let is_set = |&index: &u32| {
        let mut harness = test(index);
        harness.run().unwrap();
        harness.read::<u32>("out") != [0]
    };
    assert_eq!((0..32).filter(is_set).collect::<Vec<_>>(), [2, 15, 16, 24]);
    assert_eq!(test(0).cycles(), Ok(48));
    assert!(test(32).run().unwrap_err().to_string().contains("none numbered 32"));
}
