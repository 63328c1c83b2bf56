use super::*;
use crate::testing::{Scattered, harnesses, random_shape};
use fastrand::Rng;
use tilerun_sdk::{Isa, testing::Harness};

/// Sums of these are exact in any order, and need rounding in `half`.
fn eighths<T: Float>(rng: &mut Rng) -> T {
    T::from_f32(rng.i16(-2000..2000) as f32 / 8.0)
}

fn cases(mut check: impl FnMut(&mut Rng, Isa)) {
    let mut rng = Rng::with_seed(1);
    Isa::available().for_each(|isa| (0..100).for_each(|_| check(&mut rng, isa)));
}

#[test]
fn zeroing_and_transposing_move_exactly_the_views_bits() {
    fn check<T: Element>(element: fn(&mut Rng) -> T) {
        cases(|rng, isa| {
            let shape = random_shape(rng, 3);
            let zeros = vec![T::default(); shape.iter().product()];
            Scattered::random(rng, &shape, false, element).assert_written(&zeros, copy::zero);

            let matrices = rng.usize(..3);
            let rows = rng.usize(..40);
            let columns = rng.usize(1..40);
            let from = Scattered::random(rng, &[matrices, rows, columns], true, element);
            let source = |at| from.view().get([at / (rows * columns), at % rows, at / rows % columns]);
            let expected: Vec<_> = (0..from.view().len()).map(source).collect();
            let to = Scattered::random(rng, &[matrices, columns, rows], false, element);
            to.assert_written(&expected, |to| copy::transpose(isa, from.view(), to));
        });
    }
    check::<f32>(eighths);
    check::<f16>(eighths);
    check(|rng| rng.i32(..));
    check(|rng| rng.u32(..));
    check(|rng| rng.i16(..));
    check(|rng| rng.u16(..));
}

fn check_fold<C: Combine, P: Float, O: Float>(reference: fn(f32, f32) -> f32) {
    cases(|rng, isa| {
        let row = random_shape(rng, 2);
        let by_rows = rng.bool();
        let counts: Vec<_> =
            if by_rows { (0..rng.u8(..20)).map(|_| rng.u16(..4)).collect() } else { vec![rng.u16(..160)] };
        let depth = counts.iter().sum::<u16>().into();
        let partials = Scattered::<P>::random(rng, &[&[depth], &row[..]].concat(), true, eighths);

        let elements = partials.elements();
        let width = row.iter().product::<usize>();
        let mut next = 0;
        let mut expected = Vec::new();
        for &count in &counts {
            let rows = next..next + usize::from(count);
            let column =
                |at: usize| rows.clone().map(|row| elements[row * width + at].to_f32()).fold(C::IDENTITY, reference);
            expected.extend((0..width).map(column).map(O::from_f32));
            next = rows.end;
        }
        let shape = if by_rows { [&[counts.len()], &row[..]].concat() } else { row };
        let counts = by_rows.then_some(&counts[..]);
        let scratch = &mut vec![f32::NAN; expected.len()];
        Scattered::random(rng, &shape, false, eighths)
            .assert_written(&expected, |out| fold::fold::<C, P, O>(isa, partials.view(), counts, out, scratch));
    });
}

#[test]
fn casts_and_sums_match_a_plain_loop_in_any_layout() {
    fn check<A: Float, B: Float>() {
        check_fold::<Add, A, B>(|a, b| a + b);
        cases(|rng, isa| {
            let shape = random_shape(rng, 3);
            let from = Scattered::random(rng, &shape, true, |rng| A::from_f32(rng.f32()));
            let expected: Vec<_> = from.elements().into_iter().map(|x| B::from_f32(x.to_f32())).collect();
            let to = Scattered::random(rng, &shape, false, eighths);
            to.assert_written(&expected, |to| copy::convert(isa, from.view(), to));
        });
    }
    check::<f32, f32>();
    check::<f32, f16>();
    check::<f16, f32>();
    check::<f16, f16>();
}

#[test]
fn extremes_match_a_plain_loop_and_keep_a_nan() {
    check_fold::<Max, f32, f32>(f32::max);
    check_fold::<Max, f16, f16>(f32::max);
    check_fold::<Min, f32, f32>(f32::min);
    check_fold::<Min, f16, f16>(f32::min);
    for place in [0, 5, 36] {
        let mut partials = [1f32; 37];
        partials[place] = f32::NAN;
        for harness in harnesses::<Reduce<f32, f32, Max>>().chain(harnesses::<Reduce<f32, f32, Min>>()) {
            let mut harness = harness.tensor("partials", &partials).shaped("out", &[], &[0f32]);
            harness.run().unwrap();
            assert!(harness.read::<f32>("out")[0].is_nan());
        }
    }
}

#[test]
fn rows_are_summed_by_their_counts_and_shapes_are_checked() {
    let vertex = |counts: &[u16]| {
        let partials = Harness::new::<ReduceRows<f32, f32>>().shaped("partials", &[3, 2], &[1f32, 2., 3., 4., 5., 6.]);
        partials.tensor("counts", counts).shaped("out", &[3, 2], &[9f32; 6])
    };
    let mut good = vertex(&[2, 0, 1]);
    good.run().unwrap();
    assert_eq!(good.read::<f32>("out"), [4., 6., 0., 0., 5., 6.]);
    assert_eq!(good.cycles().unwrap(), 6 * (16 + 1 + 10));
    let error = vertex(&[2, 2, 1]).run().unwrap_err().to_string();
    assert_eq!(error, "3 counts that add up to 5 cannot reduce [3, 2] to [3, 2]");

    let three = [0f32; 3];
    let two = [0f32; 2];
    assert!(Harness::new::<Cast<f32, f32>>().tensor("from", &three).tensor("to", &two).run().is_err());
    assert!(Harness::new::<Transpose<f32>>().tensor("from", &two).tensor("to", &two).run().is_err());
    assert!(Harness::new::<Reduce<f32, f32>>().tensor("partials", &three).tensor("out", &two).run().is_err());
}

#[test]
fn workers_share_one_long_sum() {
    let vertex = Harness::new::<Reduce<f32, f32>>().tensor("partials", &[0f32; 1200]).shaped("out", &[], &[0f32]);
    assert_eq!(vertex.cycles().unwrap(), 6 * (17 + 12 + 100) + 90 + 100 + 6 * (16 + 6 + 10));
}
