//! Every plan for doubles against a plain product, bit for bit, on seeded random shapes.

use crate::sparse::{Doubles, DoublesMut, MultiplyDoubles, Packed, Problem, Source, Survey, Values};
use fastrand::Rng;
use std::collections::BTreeSet;
use tilerun_model::{DType, Isa, Pattern, Target};

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn pattern(rng: &mut Rng) -> Pattern {
    let block = pick(rng, &[1, 1, 1, 4, 16]);
    let grid = [0; 2].map(|_| {
        let most = pick(rng, &[3, 100, 600]) / block;
        rng.usize(..most + 2)
    });
    let per_mille = pick(rng, &[0, 2, 20, 200]);
    let mut offsets = vec![0];
    let mut columns = Vec::new();
    for _ in 0..grid[0] {
        let per_mille = per_mille * rng.usize(..4);
        columns.extend((0..grid[1] as u32).filter(|_| rng.usize(..1000) < per_mille));
        offsets.push(columns.len() as u32);
    }
    Pattern::new(grid.map(|size| size * block), block, offsets, columns).unwrap()
}

/// The row, the column and the place of each value. Each row's columns ascend, in the transpose too.
fn entries(pattern: &Pattern, transposed: bool) -> Vec<[usize; 3]> {
    let block = pattern.view().block();
    let elements = (pattern.view().positions()).flat_map(|(row, column)| {
        (0..block * block).map(move |inner| [row * block + inner / block, column * block + inner % block])
    });
    let orient = |(place, [row, column]): (usize, [usize; 2])| {
        if transposed { [column, row, place] } else { [row, column, place] }
    };
    elements.enumerate().map(orient).collect()
}

#[test]
fn every_plan_sums_in_the_order_of_the_columns() {
    let rng = &mut Rng::with_seed(1);
    let mut kinds = BTreeSet::new();
    for case in 0..400 {
        let mut target = Target::preset("host").unwrap();
        target.simd = pick(rng, &Isa::available().collect::<Vec<_>>());
        target.threads = pick(rng, &[1, 2, 5]);
        target.l1_bytes = pick(rng, &[2048, 32768]);
        target.l2_bytes = 8 * target.l1_bytes;
        let pattern = pattern(rng);
        let [transposed, batch_major, computed] = [0; 3].map(|_| rng.bool());
        let source = Source::new(pattern.view(), transposed);
        let [m, k] = source.shape();
        let n = pick(rng, &[1, 1, 2, 3, 4, 5, 8, 13, 32, 67, 130]);
        let values: Vec<f64> = (0..pattern.view().value_count()).map(|_| rng.f64() - 0.5).collect();
        let mut x: Vec<f64> = (0..k * n).map(|_| rng.f64() - 0.5).collect();
        if let Some(first) = x.first_mut() {
            // Padding must not read it.
            *first = f64::INFINITY;
        }

        let survey = Survey::new(source);
        let mut problem = Problem::new(&survey, n, &target);
        problem.dtype = DType::Double;
        problem.batch_major = batch_major;
        let plan = problem.plan();
        kinds.insert((plan.is_banded(), n.min(5)));
        let words = if computed { Values::Places } else { Values::Double(&values) };
        let w = Packed::new(&plan.form, source, words, |parts, work| (0..parts).for_each(work));

        let x_is_transposed = batch_major && plan.is_banded();
        let x_at = |row: usize, column: usize| x[if x_is_transposed { column * k + row } else { row * n + column }];
        let factor =
            if x_is_transposed { Doubles::new(&x, [n, k], k).transposed() } else { Doubles::new(&x, [k, n], n) };
        let mut y = vec![f64::MAX; m * n];
        let mut result = if batch_major {
            DoublesMut::new(&mut y, [n, m], m).transposed()
        } else {
            DoublesMut::new(&mut y, [m, n], n)
        };
        for tile in &plan.tiles {
            let multiply = MultiplyDoubles {
                w: &w,
                values: computed.then_some(&values[..]),
                chunks: tile.chunks.clone(),
                x: factor.part([0, tile.columns.start], [k, tile.columns.len()]),
                prefetch: rng.bool(),
                y: result.part([tile.rows.start, tile.columns.start], [tile.rows.len(), tile.columns.len()]),
                scratch: &mut vec![f64::NAN; MultiplyDoubles::scratch_len(&w, tile.chunks.clone())],
            };
            multiply.run(target.simd);
        }

        let mut expected = vec![0f64; m * n];
        for [row, inner, place] in entries(&pattern, transposed) {
            for column in 0..n {
                let sum = &mut expected[if batch_major { column * m + row } else { row * n + column }];
                let a = values[place];
                let b = x_at(inner, column);
                *sum = if target.simd == Isa::Scalar { a * b + *sum } else { a.mul_add(b, *sum) };
            }
        }
        assert!(y == expected, "case {case}: {m}x{k}x{n} with {} as {plan}", target.simd);
    }
    assert_eq!(kinds.len(), 10, "both kernels must meet every narrow width and a wide one: {kinds:?}");
}
