use super::{convert::Convert, *};
use crate::{
    functions::*,
    number::Number,
    testing::{Scattered, harnesses, random_shape},
};
use fastrand::Rng;
use tilerun_sdk::{Float, divide_work, simd::Variant, testing::Harness};

const EDGES: [f32; 12] =
    [0.0, 1e-45, 1e-39, f32::MIN_POSITIVE, 1.0, 9.0, 88.72, 88.73, 103.9, f32::MAX, f32::INFINITY, f32::NAN];

fn edges() -> impl Iterator<Item = f32> + Clone {
    EDGES.into_iter().flat_map(|edge| [edge, -edge])
}

/// Every half; or floats from each binade, the edges, and a fine grid where the functions bend.
fn samples<T: Float>() -> Vec<T> {
    let samples: Vec<f32> = if T::DTYPE == DType::Half {
        (0..=u16::MAX).map(|bits| f16::from_bits(bits).to_f32()).collect()
    } else {
        let grid = (-50_000..50_000).map(|step| step as f32 * 0.000_311);
        (0..=u32::MAX).step_by(21_481).map(f32::from_bits).chain(edges()).chain(grid).collect()
    };
    samples.into_iter().map(T::from_f32).collect()
}

#[track_caller]
fn assert_near<T: Float>(got: T, exact: f64, what: impl Fn() -> String) {
    let (relative, smallest) = if T::DTYPE == DType::Half { (5e-4, 6e-8) } else { (1e-6, 1.5e-45) };
    let got = f64::from(got.to_f32());
    let rounded = f64::from(T::from_f32(exact as f32).to_f32());
    let near = got == rounded || (rounded.is_finite() && (got - exact).abs() <= relative * exact.abs() + smallest);
    let right = if exact.is_nan() { got.is_nan() } else { near && got.is_sign_negative() == exact.is_sign_negative() };
    assert!(right, "{} gave {got:e}, not {exact:e}", what());
}

fn check_kernel<F: VectorFunction<N>, T: Float, const N: usize>(
    function: F,
    inputs: [&[T]; N],
    exact: impl Fn([f64; N]) -> f64,
) {
    for variant in Variant::all() {
        let mut out = vec![T::default(); inputs[0].len()];
        variant.run(Apply { function, inputs, out: &mut out });
        for (index, &got) in out.iter().enumerate() {
            let operands = inputs.map(|input| f64::from(input[index].to_f32()));
            assert_near(got, exact(operands), || format!("{}{operands:?} on {variant:?}", F::NAME));
        }
    }
}

/// The harness also checks that no two workers share a word.
fn check_vertex<T: Float, const N: usize>(vertex: Harness, fields: [&str; N], exact: impl Fn([f64; N]) -> f64) {
    let mut rng = Rng::with_seed(2);
    let inputs = fields.map(|_| [(); 283].map(|()| T::from_f32(0.25 + 4.0 * rng.f32())));
    let vertex = fields.iter().zip(&inputs).fold(vertex, |vertex, (field, input)| vertex.tensor(field, input));
    let mut vertex = vertex.tensor("out", &[T::default(); 283]);
    vertex.run().unwrap();
    for (index, got) in vertex.read::<T>("out").into_iter().enumerate() {
        assert_near(got, exact(inputs.each_ref().map(|input| input[index].to_f32().into())), || {
            format!("element {index}")
        });
    }
}

fn check_unary<F: VectorFunction<1> + Default>(exact: fn(f64) -> f64) {
    fn typed<F: VectorFunction<1> + SliceFunction<T, 1> + Default, T: Float>(exact: fn(f64) -> f64) {
        check_kernel(F::default(), [&samples::<T>()], |[x]| exact(x));
        harnesses::<Unary<F, T>>().for_each(|vertex| check_vertex::<T, 1>(vertex, ["x"], |[x]| exact(x)));
    }
    typed::<F, f32>(exact);
    typed::<F, f16>(exact);
}

fn check_binary<F: VectorFunction<2> + Default>(exact: fn(f64, f64) -> f64) {
    fn typed<F: VectorFunction<2> + SliceFunction<T, 2> + Default, T: Float>(exact: fn(f64, f64) -> f64) {
        let (a, b): (Vec<_>, Vec<_>) =
            edges().flat_map(|a| edges().map(move |b| (T::from_f32(a), T::from_f32(b)))).unzip();
        check_kernel(F::default(), [&a, &b], |[a, b]| exact(a, b));
        harnesses::<Binary<F, T>>().for_each(|vertex| check_vertex::<T, 2>(vertex, ["a", "b"], |[a, b]| exact(a, b)));
    }
    typed::<F, f32>(exact);
    typed::<F, f16>(exact);
}

#[test]
fn unary_functions_are_accurate_over_the_whole_range() {
    check_unary::<Neg>(|x| -x);
    check_unary::<Abs>(f64::abs);
    check_unary::<Sqrt>(f64::sqrt);
    check_unary::<Exp>(f64::exp);
    check_unary::<Log>(f64::ln);
    check_unary::<Tanh>(f64::tanh);
    check_unary::<Sigmoid>(|x| 1.0 / (1.0 + (-x).exp()));
    check_unary::<Reciprocal>(f64::recip);
    check_unary::<Floor>(f64::floor);
    check_unary::<Ceil>(f64::ceil);
    check_unary::<Round>(f64::round_ties_even);
    check_unary::<Sign>(|x| if x == 0.0 { x } else { x.signum() });
    check_unary::<Expm1>(f64::exp_m1);
    check_unary::<Softplus>(|x| x.max(0.0) + (-x.abs()).exp().ln_1p());
    check_unary::<Sin>(f64::sin);
    check_unary::<Cos>(f64::cos);
    check_unary::<Erf>(libm::erf);
    check_unary::<Relu>(|x| if x <= 0.0 { 0.0 } else { x });
    check_unary::<Gelu>(|x| x * libm::erfc(-x / 2f64.sqrt()) / 2.0);
}

#[test]
fn scalar_functions_are_accurate_over_the_whole_range() {
    fn check<F: SliceFunction<f32, 1, Out = f32>>(function: F, exact: fn(f64) -> f64) {
        let x = samples::<f32>();
        let mut out = x.clone();
        function.fill(tilerun_sdk::Isa::best(), [&x], &mut out).unwrap();
        x.iter().zip(out).for_each(|(&x, got)| assert_near(got, exact(x.into()), || format!("{}({x})", F::NAME)));
    }
    check(Tan {}, libm::tan);
    check(Asin {}, libm::asin);
    check(Acos {}, libm::acos);
    check(Atan {}, libm::atan);
    check(Sinh {}, libm::sinh);
    check(Cosh {}, libm::cosh);
    check(Asinh {}, libm::asinh);
    check(Acosh {}, |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) });
    check(Atanh {}, libm::atanh);
}

#[test]
fn binary_functions_follow_ieee_754() {
    check_binary::<Add>(|a, b| a + b);
    check_binary::<Sub>(|a, b| a - b);
    check_binary::<Mul>(|a, b| a * b);
    check_binary::<Div>(|a, b| a / b);
    check_binary::<Min>(libm::fminimum);
    check_binary::<Max>(libm::fmaximum);
    check_binary::<Pow>(f64::powf);
    check_binary::<Fmod>(|a, b| a % b);
    let exact = |[a, b]: [f64; 2]| a + 0.75 * b;
    harnesses::<ScaledAdd<f32>>()
        .for_each(|vertex| check_vertex::<f32, 2>(vertex.scalar("scale", 0.75), ["a", "b"], exact));
    harnesses::<ScaledAdd<f16>>()
        .for_each(|vertex| check_vertex::<f16, 2>(vertex.scalar("scale", 0.75), ["a", "b"], exact));
}

#[test]
fn workers_shares_cover_any_layout() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..400 {
        let shape = random_shape(&mut rng, 4);
        let workers = rng.usize(1..7);
        let [a, b] = [(); 2].map(|()| Scattered::random(&mut rng, &shape, true, |rng| rng.i16(0..)));
        let expected: Vec<_> = a.elements().iter().zip(b.elements()).map(|(a, b)| i32::from(a - b)).collect();
        Scattered::random(&mut rng, &shape, false, |rng| rng.i32(..)).assert_written(&expected, |mut out| {
            for share in (0..workers).map(|worker| divide_work(expected.len(), 2, worker, workers)) {
                let scratch = &mut vec![0u32; chunks::scratch_bytes::<i16, i32>(2) / 4];
                let buffers = Buffers(bytemuck::cast_slice_mut(scratch));
                chunks::for_each_chunk([a.view(), b.view()], out.reborrow(), share, buffers, &|[a, b], out| {
                    (0..out.len()).for_each(|index| out[index] = (a[index] - b[index]).into());
                    Ok(())
                })
                .unwrap();
            }
        });
    }
}

fn convert<A: Number, B: Number>(x: &[A]) -> Result<Vec<B>, String> {
    let mut results = harnesses::<Convert<A, B>>().map(|vertex| {
        let mut vertex = vertex.tensor("x", x).tensor("out", &vec![B::default(); x.len()]);
        vertex.run().map(|()| vertex.read::<B>("out")).map_err(|error| error.to_string())
    });
    let first = results.next().unwrap();
    results.for_each(|other| assert_eq!(format!("{other:?}"), format!("{first:?}")));
    first
}

#[test]
fn every_type_converts_to_every_other() {
    fn from<A: Number>() {
        fn whole<T: Number>() -> Vec<T> {
            (0..2048).step_by(3).map(|value| T::from_integer(value).0).collect()
        }
        macro_rules! to {
            ($($to:ty),*) => { $(assert_eq!(convert::<A, $to>(&whole()), Ok(whole()));)* };
        }
        to!(f32, f16, i32, i16, u32, u16);
    }
    [from::<f32>, from::<f16>, from::<i32>, from::<i16>, from::<u32>, from::<u16>].iter().for_each(|check| check());
}

#[test]
fn nothing_wraps_or_turns_infinite() {
    assert_eq!(convert(&[65519f32, f32::NEG_INFINITY, 1e-9]), Ok(vec![f16::MAX, f16::NEG_INFINITY, f16::ZERO]));
    assert_eq!(convert(&[-2147483648f32, -0.0, 2.9, -2.9]), Ok(vec![i32::MIN, 0, 2, -2]));
    assert_eq!(convert(&[u32::MAX]), Ok(vec![4294967296f32]));
    assert!(convert::<f32, f16>(&[f32::NAN]).unwrap()[0].is_nan());

    let error = convert::<f32, f16>(&[-65520.0, f32::NAN]).unwrap_err();
    assert_eq!(error, "-65520.0 does not fit half, which holds magnitudes up to 65504");
    let error = convert::<i32, i16>(&[1, 32768]).unwrap_err();
    assert_eq!(error, "32768 does not fit short, which holds whole numbers from -32768 to 32767");
    for value in [2147483648.0, f32::NAN, f32::INFINITY] {
        assert!(convert::<f32, i32>(&[value]).is_err());
    }
    assert!(convert::<i16, u32>(&[-1]).is_err() && convert::<u32, i32>(&[1 << 31]).is_err());
    assert!(convert::<u16, f16>(&[u16::MAX]).is_err());
}

#[test]
fn wide_numbers_are_rounded_once_or_not_at_all() {
    let above_a_tie = 1.0 + 2f64.powi(-11) + 2f64.powi(-40);
    assert_eq!(convert(&[above_a_tie]), Ok(vec![f16::from_f32(1.0 + 2f32.powi(-10))]));
    assert_eq!(convert(&[(1i64 << 60) + (1 << 36) + 1]), Ok(vec![2f32.powi(60) + 2f32.powi(37)]));
    assert_eq!(convert(&[i64::MAX, i64::MIN + 1]), Ok(vec![i64::MAX, i64::MIN + 1]));
    assert_eq!(convert(&[-(2f64.powi(63))]), Ok(vec![i64::MIN]));
    assert!(convert::<f64, i64>(&[2f64.powi(63)]).is_err() && convert::<f64, f32>(&[1e39]).is_err());
    assert_eq!(convert(&[f32::NAN, -0.0, 0.5]), Ok([true, false, true].map(tilerun_sdk::Bool::from).to_vec()));
}

#[test]
fn cycles_are_those_worked_by_hand() {
    fn cycles<V: Vertex, T: Float>(fields: &[&str]) -> u64 {
        fields
            .iter()
            .fold(Harness::new::<V>(), |vertex, field| vertex.tensor(field, &[T::default(); 283]))
            .cycles()
            .unwrap()
    }
    assert_eq!(cycles::<Unary<Exp, f16>, f16>(&["x", "out"]), 20 + 6 * (17 + 16 + 4 * 12));
    assert_eq!(cycles::<Unary<Gelu, f32>, f32>(&["x", "out"]), 20 + 6 * (17 + 22 * 48));
    assert_eq!(cycles::<Binary<Div, f32>, f32>(&["a", "b", "out"]), 11 + 6 * (29 + 10 * 24));
    assert_eq!(cycles::<Binary<Max, f16>, f16>(&["a", "b", "out"]), 11 + 6 * (26 + 4 * 12));
}
