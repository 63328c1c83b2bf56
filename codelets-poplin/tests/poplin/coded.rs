//! Products with weights of a few bits.

use crate::reference::{array, indices, numbers, plugins, run_steps, target, targets};
use proptest::{prelude::*, sample::select};
use tilerun::{Array, DType, Outline, Program, Step};

const MATMUL: &str = "poplin.block_quantised_matmul";

#[derive(Debug, Clone, Copy)]
enum Zeros {
    Same,
    Bytes,
    Reals,
}

fn bytes(shape: &[usize], seed: u64, most: u8) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..shape.iter().product()).map(|_| rng.u8(..=most)).collect()
}

proptest! {
    #![proptest_config(crate::seeded(400))]

    /// All the sums are exact, in any order.
    #[test]
    fn codes_give_the_product_of_what_they_stand_for(
        m in prop_oneof![1usize..8, 1usize..40],
        k in prop_oneof![1usize..40, 1usize..300],
        n in prop_oneof![1usize..4, 1usize..150],
        bits in select(&[2usize, 4, 4, 8]),
        block_size in select(&[3usize, 16, 24, 32, 32, 256]),
        padding in select(&[1usize, 4, 4, 16]),
        zeros in select(&[Zeros::Same, Zeros::Bytes, Zeros::Reals]),
        [has_bias, is_constant, scales_are_transposed] in any::<[bool; 3]>(),
        target in targets(),
        dtype in select(&[DType::Float, DType::Half]),
    ) {
        // A chip rounds a half sum before it adds the bias, which only small sums survive.
        let has_bias = has_bias && (dtype == DType::Float || bits < 8);
        let most = u8::MAX >> (8 - bits);
        let pitch = (k * bits).div_ceil(8).next_multiple_of(padding);
        let blocks = [n, k.div_ceil(block_size)];
        let a = numbers(&[m, k], 1, 1);
        let codes = bytes(&[n, pitch], 2, u8::MAX);
        let scales = numbers(&blocks, 3, 1);
        let bias = numbers(&[n], 4, 1);
        let zero_codes = bytes(&blocks, 5, most);
        let zero = |block: usize| match zeros {
            Zeros::Same => 2.0,
            Zeros::Bytes => f32::from(zero_codes[block]),
            Zeros::Reals => f32::from(zero_codes[block]) + 0.5,
        };
        let output = |[row, feature]: [usize; 2]| {
            let term = |at: usize| {
                let code = (codes[feature * pitch + at * bits / 8] >> (at * bits % 8)) & most;
                let block = feature * blocks[1] + at / block_size;
                a[row * k + at] * (f32::from(code) - zero(block)) * scales[block]
            };
            (0..k).map(term).sum::<f32>() + if has_bias { bias[feature] } else { 0.0 }
        };
        let expected = array(dtype, &[m, n], &indices([m, n]).map(output).collect::<Vec<_>>());

        let mut steps = Vec::new();
        let scales = if scales_are_transposed {
            steps.push(Step::new("popops.permute", ["scales"], ["scales"]).option("axes", vec![1, 0]));
            let turned = indices([blocks[1], n]).map(|[block, feature]| scales[feature * blocks[1] + block]);
            array(dtype, &[blocks[1], n], &turned.collect::<Vec<_>>())
        } else {
            array(dtype, &blocks, &scales)
        };
        let zeros = match zeros {
            Zeros::Same => Array::dense(&[], vec![2u8]).unwrap(),
            Zeros::Bytes => Array::dense(&blocks, zero_codes.clone()).unwrap(),
            Zeros::Reals => array(dtype, &blocks, &(0..zero_codes.len()).map(zero).collect::<Vec<_>>()),
        };
        let arrays = [array(dtype, &[m, k], &a), Array::dense(&[n, pitch], codes).unwrap(), scales, zeros, array(dtype, &[n], &bias)];
        let names = &["a", "codes", "scales", "zeros", "bias"][..4 + usize::from(has_bias)];
        let matmul = Step::new(MATMUL, names.iter().copied(), ["y"]);
        steps.push(matmul.option("bits", bits).option("block_size", block_size).option("length", k));
        let given = names.iter().zip(&arrays).map(|(&name, array)| (name, array, is_constant && name != "a"));
        let (y, report) = run_steps(&target, steps, &given.collect::<Vec<_>>());
        prop_assert_eq!(y, expected);
        prop_assert!(target.is_host() || report.cycles.is_some_and(|cycles| cycles.total > 0));
    }
}

/// `a` times `n` rows of these codes, in blocks of 32.
fn multiply(threads: usize, a: &Array, codes: Vec<u8>, n: usize) -> Array {
    let mut host = target("host", 64);
    host.threads = threads;
    let blocks = [n, a.outline().shape()[1] / 32];
    let scales: Vec<_> = numbers(&blocks, 2, 100).iter().map(|number| 3.0 + number).collect();
    let scales = array(DType::Float, &blocks, &scales);
    let codes = Array::dense(&[n, 16 * blocks[1]], codes).unwrap();
    let zero = Array::dense(&[], vec![8u8]).unwrap();
    let arrays = [("a", a, false), ("codes", &codes, true), ("scales", &scales, true), ("zero", &zero, true)];
    run_steps(&host, vec![Step::new(MATMUL, arrays.map(|(name, ..)| name), ["y"])], &arrays).0
}

#[test]
fn the_threads_change_no_bit() {
    for rows in [1, 7, 14, 50] {
        let a = array(DType::Float, &[rows, 576], &numbers(&[rows, 576], 1, 1000));
        let [one, several] = [1, 5].map(|threads| multiply(threads, &a, bytes(&[700, 288], 3, u8::MAX), 700));
        assert_eq!(one, several);
    }
}

#[test]
fn an_infinite_input_gives_an_infinity_of_its_weights_sign() {
    for rows in [1, 20] {
        let mut a = vec![1.0; rows * 32];
        a[5] = f32::INFINITY;
        let y = multiply(1, &array(DType::Float, &[rows, 32], &a), [[0x99; 16], [0x77; 16]].concat(), 2);
        assert_eq!(y.values().as_slice::<f32>().unwrap()[..2], [f32::INFINITY, f32::NEG_INFINITY]);
    }
}

#[test]
fn operands_that_do_not_fit_are_refused() {
    let error = |depth: usize, blocks: usize, option: &str, value: usize| {
        let inputs = [
            ("a", DType::Float, [2, depth]),
            ("codes", DType::Uint8, [3, 32]),
            ("scales", DType::Float, [3, blocks]),
            ("zeros", DType::Uint8, [1, 1]),
        ];
        let mut program = Program::builder(target("host", 4));
        for (name, dtype, shape) in inputs {
            program = program.input(name, &Outline::dense(dtype, &shape).unwrap());
        }
        let step = Step::new(MATMUL, inputs.map(|(name, ..)| name), ["y"]).option(option, value);
        program.step(step).output("y").compile(&plugins()).err().expect("it is refused").to_string()
    };
    assert!(error(64, 2, "bits", 3).contains("bits must be 2, 4 or 8"));
    assert!(error(64, 2, "block_size", 0).contains("block_size"));
    assert!(error(65, 3, "length", 65).contains("cannot hold 65 codes"));
    assert!(error(60, 2, "bits", 4).contains("a has 60 columns"));
    assert!(error(64, 3, "bits", 4).contains("the scales must be"));
}
