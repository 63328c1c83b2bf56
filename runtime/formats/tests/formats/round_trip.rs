use crate::{assert_refused, load, saved, source};
use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use serde_json::json;
use tilerun_formats::{check_writable, to_dense};
use tilerun_model::{Array, DType, Outline, Pattern};

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn what_is_written_is_read_back(
        name in select(&["a.mtx", "a.mtx.gz", "a.npy", "a.npz", "a.safetensors"]),
        dtype in select(DType::ALL),
        (rows, cols, block) in (0..9usize, 0..9usize, 1..4usize),
        density in proptest::option::of(0.0..1.0),
        seed: u64,
    ) {
        let bound = if dtype == DType::Bool { 2 } else if dtype.size() == 1 { 128 } else { 30000 };
        let below = (!dtype.is_real()).then_some(bound);
        let random = json!({"shape": [rows * block, cols * block], "seed": seed, "density": density, "below": below});
        let keys = json!({"random": random, "dtype": dtype, "block": density.map(|_| block)});
        let array = source(keys).load("".as_ref()).unwrap();
        let stays_sparse = density.is_some() && ["a.mtx", "a.mtx.gz", "a.npz"].contains(&name);
        let keys = json!({"dtype": dtype, "block": stays_sparse.then_some(block)});
        let again = load(name, saved(&array, name).unwrap(), keys).unwrap();
        prop_assert_eq!(again, if stays_sparse { array } else { to_dense(&array).unwrap() });
    }
}

#[test]
fn matrix_market_gets_the_digits_that_a_reader_of_doubles_needs() {
    let text = saved(&Array::dense(&[3], vec![0.1f32, f32::NEG_INFINITY, 2.0]).unwrap(), "a.mtx").unwrap();
    assert_eq!(text, b"%%MatrixMarket matrix array real general\n3 1\n0.10000000149011612\n-inf\n2.0\n");
}

#[test]
fn hopeless_outputs_are_known_from_the_outline() {
    let cube = Outline::dense(DType::Float, &[2, 2, 2]).unwrap();
    assert_refused(check_writable(&cube, "y.csv".as_ref()), &["y.csv", ".npy"]);
    assert_refused(check_writable(&cube, "y.mtx".as_ref()), &["[2, 2, 2]"]);
    assert_refused(check_writable(&cube, "y.smtx".as_ref()), &["dense"]);
    let wide = Outline::sparse(DType::Float, Pattern::new([500, 2_000_000_000], 1, vec![0; 501], vec![]).unwrap());
    assert_refused(check_writable(&wide, "y.npy".as_ref()), &["too large to make dense", ".npz"]);
    assert_eq!(check_writable(&wide, "y.NPZ".as_ref()), Ok(()));
}
