use super::*;
use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed},
};
use tilerun_sdk::{Isa, testing::Harness};

/// A tile's part of a product: the columns of each row of R, the rows of S, and Z.
#[derive(Debug, Clone)]
struct Case {
    rows: Vec<Vec<u16>>,
    depth: usize,
    z: usize,
}

/// Small whole numbers, whose sums are exact in half too.
fn numbers<T: Float>(count: usize, step: usize) -> Vec<T> {
    (0..count).map(|index| T::from_f32(((index * step + index / 7) % 5) as f32 - 2.0)).collect()
}

impl Case {
    fn uniform(rows: usize, length: usize, z: usize) -> Self {
        Self { rows: vec![(0..length as u16).collect(); rows], depth: length, z }
    }

    fn width<T: Float>(&self) -> usize {
        self.z.next_multiple_of(Target::vector_width(T::DTYPE))
    }

    fn harness<V: Vertex, T: Float, P: Float>(&self, side: usize, width: usize) -> Harness {
        let shape = |rows, z| if side == 1 { vec![rows, z] } else { vec![rows, side, z] };
        let lengths: Vec<_> = self.rows.iter().map(|row| row.len() as u16).collect();
        let columns = self.rows.concat();
        Harness::new::<V>()
            .shaped("q", &shape(lengths.len(), width), &vec![P::from_f32(f32::NAN); lengths.len() * side * width])
            .tensor("r", &numbers::<T>(columns.len() * side * side, 3))
            .shaped("s", &shape(self.depth, self.z), &numbers::<T>(self.depth * side * self.z, 2))
            .tensor("row_lengths", &lengths)
            .tensor("columns", &columns)
    }

    fn reference(&self, side: usize, width: usize) -> Vec<f32> {
        let r = numbers::<f32>(self.rows.concat().len() * side * side, 3);
        let s = numbers::<f32>(self.depth * side * self.z, 2);
        let mut q = vec![0.0; self.rows.len() * side * width];
        let entries = self.rows.iter().enumerate().flat_map(|(x, row)| row.iter().map(move |&y| (x, usize::from(y))));
        for ((x, y), block) in entries.zip(r.chunks(side * side)) {
            for (index, weight) in block.iter().enumerate() {
                let x = x * side + index / side;
                let y = y * side + index % side;
                (0..self.z).for_each(|z| q[x * width + z] += weight * s[y * self.z + z]);
            }
        }
        q
    }

    fn check<V: Vertex, T: Float, P: Float>(&self, side: usize) {
        let width = self.width::<T>();
        for isa in Isa::available() {
            let mut target = Target::preset("mk2").unwrap();
            target.simd = isa;
            let mut harness = self.harness::<V, T, P>(side, width).target(target);
            harness.run().unwrap();
            let q: Vec<f32> = harness.read::<P>("q").into_iter().map(P::to_f32).collect();
            assert_eq!(q, self.reference(side, width), "{} with {isa}", V::name());
        }
    }

    fn check_all<T: Float, P: Float>(&self) {
        self.check::<ElementWise<T, P>, T, P>(1);
        self.check::<Block<T, P, 4>, T, P>(4);
        self.check::<Block<T, P, 8>, T, P>(8);
        self.check::<Block<T, P, 16>, T, P>(16);
    }
}

fn cases() -> impl Strategy<Value = Case> {
    (1..9u16, prop_oneof![0..20usize, 20..150usize]).prop_flat_map(|(depth, z)| {
        vec(vec(0..depth, 0..10), 0..9).prop_map(move |rows| Case { rows, depth: depth.into(), z })
    })
}

proptest! {
    #![proptest_config(Config { cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_vertex_matches_a_plain_product(case in cases()) {
        case.check_all::<f32, f32>();
        case.check_all::<f16, f32>();
        case.check_all::<f16, f16>();
    }
}

/// The estimate when the busiest worker has `m` rows of `k` entries and `z` columns.
fn estimate<T: Float>(side: usize, [m, k, z]: [usize; 3]) -> u64 {
    let case = if side == 1 { Case::uniform(6 * m, k, z) } else { Case::uniform(m, k, 6 * z) };
    let harness = match side {
        1 => case.harness::<ElementWise<T, T>, T, T>(1, case.z),
        4 => case.harness::<Block<T, T, 4>, T, T>(4, case.z),
        8 => case.harness::<Block<T, T, 8>, T, T>(8, case.z),
        _ => case.harness::<Block<T, T, 16>, T, T>(16, case.z),
    };
    harness.cycles().unwrap()
}

#[test]
fn estimates_are_those_of_poplibs() {
    assert_eq!([4, 8, 12, 36].map(|z| estimate::<f16>(1, [7, 13, z])), [1488, 2034, 4146, 10446]);
    assert_eq!([2, 4, 6, 18].map(|z| estimate::<f32>(1, [7, 13, z])), [1392, 1944, 4050, 9846]);
    assert_eq!([4, 8, 16].map(|side| estimate::<f16>(side, [3, 5, 2])), [1311, 2097, 3447]);
    assert_eq!([4, 8, 16].map(|side| estimate::<f16>(side, [9, 4, 22])), [8619, 13563, 25443]);
    let zeroing = |side: usize| cycles::zero(&Target::preset("mk2").unwrap(), 3 * side * 6 * 4);
    assert_eq!([4, 8, 16].map(|side| estimate::<f32>(side, [3, 5, 1])), [1617, 2661 + zeroing(8), 7629 + zeroing(16)]);
}

#[test]
fn workers_halve_z_for_three_rows() {
    let cycles =
        |rows, z| Case::uniform(rows, 13, z).harness::<ElementWise<f16, f16>, f16, f16>(1, z).cycles().unwrap();
    assert_eq!(cycles(3, 32), cycles(6, 16));
    assert_eq!(cycles(4, 32), cycles(6, 32));
}

#[test]
fn half_partials_are_rounded_after_each_block_but_once_for_elements() {
    fn sum<V: Vertex>(side: usize, shape: &[usize]) -> f32 {
        let mut r = vec![f16::ZERO; 3 * side * side];
        (0..3).zip([2048.0, 1.0, 1.0]).for_each(|(block, value)| r[block * side * side] = f16::from_f32(value));
        let mut harness = Harness::new::<V>()
            .shaped("q", shape, &vec![f16::ZERO; side * 4])
            .tensor("r", &r)
            .shaped("s", shape, &vec![f16::ONE; side * 4])
            .tensor("row_lengths", &[3u16])
            .tensor("columns", &[0u16; 3]);
        harness.run().unwrap();
        harness.read::<f16>("q")[0].to_f32()
    }
    assert_eq!(sum::<ElementWise<f16, f16>>(1, &[1, 4]), 2050.0);
    assert_eq!(sum::<Block<f16, f16, 4>>(4, &[1, 4, 4]), 2048.0);
}

#[test]
fn fields_that_disagree_are_refused() {
    let message =
        |case: Case, side, width| case.harness::<Block<f32, f32, 4>, f32, f32>(side, width).run().unwrap_err();
    assert!(
        message(Case { depth: 2, ..Case::uniform(1, 3, 2) }, 4, 2).to_string().contains("column 2 is outside the 2")
    );
    assert!(message(Case::uniform(1, 3, 2), 8, 2).to_string().contains("[1, 8, 2] does not suit"));
    assert!(message(Case::uniform(1, 3, 4), 4, 2).to_string().contains("does not suit"));
}
