use super::*;
use crate::dynamic_sparsity::vertices::tests::{Buckets, WANTED, cast, whole_numbers};
use fastrand::Rng;
use tilerun_sdk::testing::Harness;

const GRID: [usize; 2] = [5, 4];

/// A bucket of the second partition of rows, and indices into the first three, some of them repeated.
struct Case {
    buckets: Buckets,
    indices: Vec<u32>,
    values: Vec<f32>,
    dense: Vec<f32>,
}

impl Case {
    fn new(side: usize, rng: &mut Rng) -> Self {
        let buckets = Buckets::random(1, GRID, side, rng);
        let indices: Vec<u32> = (0..40).map(|_| rng.usize(0..3 * GRID[0] * side) as u32).collect();
        Self {
            values: buckets.values(rng),
            dense: whole_numbers(indices.len() * GRID[1] * side, rng),
            buckets,
            indices,
        }
    }

    /// The places in `dense` and in `values` that belong together.
    fn matches(&self) -> Vec<(usize, usize)> {
        let [height, width] = GRID.map(|blocks| blocks * self.buckets.side);
        let found = self.buckets.wanted().into_iter().flat_map(|[row, column, place]| {
            let hits = self.indices.iter().enumerate().filter(move |&(_, &index)| index as usize == height + row);
            hits.map(move |(index, _)| (index * width + column, place))
        });
        found.collect()
    }

    fn harness<V: Vertex, T: Float>(&self, dense_field: &str) -> Harness {
        let side = self.buckets.side;
        (Harness::new::<V>().tensor("meta", &self.buckets.meta(false).1).tensor("indices", &self.indices))
            .shaped(dense_field, &[self.indices.len(), GRID[1] * side], &cast::<T>(&self.dense))
            .scalar("rows_per_x", GRID[0] * side)
            .scalar("block", side)
    }
}

fn cases(element_wise: bool) -> impl Iterator<Item = Case> {
    (0..9).map(move |seed| Case::new(if element_wise { 1 } else { 4 << (seed % 3) }, &mut Rng::with_seed(seed)))
}

#[test]
fn slices_copy_the_rows_that_match_and_leave_the_rest() {
    fn check<T: Float, const BYTES: usize>() {
        for case in cases(BYTES == 0) {
            let mut expected = case.dense.clone();
            case.matches().into_iter().for_each(|(dense, place)| expected[dense] = case.values[place]);
            let harness = case.harness::<Slice<T, BYTES>, T>("out");
            let mut harness = harness.tensor("values", &cast::<T>(&case.values)).scalar("y", WANTED[2]);
            harness.run().unwrap();
            assert_eq!(harness.read::<T>("out"), cast::<T>(&expected));
        }
    }
    let checks = [
        check::<f16, 0>,
        check::<f16, 2>,
        check::<f16, 4>,
        check::<f16, 8>,
        check::<f32, 0>,
        check::<f32, 4>,
        check::<f32, 8>,
    ];
    checks.iter().for_each(|check| check());
}

#[test]
fn updates_add_up_over_repeated_indices() {
    fn check<T: Float, const ELEMENTS: usize>() {
        for case in cases(ELEMENTS == 0) {
            let mut expected = case.values.clone();
            case.matches().into_iter().for_each(|(dense, place)| expected[place] -= 0.5 * case.dense[dense]);
            let harness = case.harness::<UpdateAdd<T, ELEMENTS>, T>("updates").tensor("values", &case.values);
            let mut harness = harness.tensor("y", &[WANTED[2] as u32]).scalar("scale", -0.5);
            harness.run().unwrap();
            assert_eq!(harness.read::<f32>("values"), expected);
        }
    }
    let checks = [check::<f16, 0>, check::<f16, 1>, check::<f16, 2>, check::<f32, 0>, check::<f32, 1>, check::<f32, 2>];
    checks.iter().for_each(|check| check());
}

#[test]
fn cycles_follow_the_rows_compared_and_the_values_that_match() {
    let buckets = Buckets { groups: vec![vec![(true, vec![(0, vec![0, 1, 2, 3]), (2, vec![1])])]], side: 1 };
    let case = Case { buckets, indices: vec![5, 5, 0, 6, 7, 0, 0], values: vec![0.0; 5], dense: vec![0.0; 28] };
    let harness = case.harness::<Slice<f32, 0>, f32>("out").tensor("values", &case.values).scalar("y", WANTED[2]);
    // The search, two indices for each worker to check, two rows against the one of those that is near, and nine values.
    assert_eq!(harness.cycles(), Ok(123 + 6 * (20 + 4 * 2 + 2 * 14 + 4 + 5 * 2)));
}
