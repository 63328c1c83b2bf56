//! Pooling.

use crate::support::*;
use tilerun::Step;

#[test]
fn windows_slide_as_in_pytorch() {
    cases(80, |rng, dtype| {
        let [kernel, stride, dilation] = [5, 4, 3].map(|most| [rng.usize(1..most), rng.usize(1..most)]);
        let padding = [(); 4].map(|()| rng.usize(..3));
        let reach = [0, 1].map(|axis| (kernel[axis] - 1) * dilation[axis] + 1);
        let shape =
            [rng.usize(..6).div_ceil(2), rng.usize(1..7), reach[0] + rng.usize(..12), reach[1] + rng.usize(..40)];
        let mut x = Plain::random(rng, &shape);
        let [mean, ceil, count_padding] = [(); 3].map(|()| rng.bool());
        rng.choice(&mut x.values).into_iter().for_each(|value| *value = f64::NAN);

        let padded = |axis: usize| padding[axis] + shape[2 + axis] + padding[2 + axis];
        let [rows, columns] = [0, 1].map(|axis| {
            let room = padded(axis) - reach[axis];
            let stride = stride[axis];
            let last = if ceil { room.div_ceil(stride) } else { room / stride };
            if ceil && last * stride >= padding[axis] + shape[2 + axis] { last } else { last + 1 }
        });
        let expected = Plain::new(&[shape[0], shape[1], rows, columns], |index| {
            // Each tap within the padded image, and its input if it has one.
            let taps = |axis: usize| {
                let places = (0..kernel[axis]).map(move |tap| index[2 + axis] * stride[axis] + tap * dilation[axis]);
                let input = move |place: usize| place.checked_sub(padding[axis]).filter(|&at| at < shape[2 + axis]);
                places.filter(move |&place| place < padded(axis)).map(input)
            };
            let window: Vec<_> = taps(0).flat_map(|row| taps(1).map(move |column| row.zip(column))).collect();
            let inputs = window.iter().flatten().map(|&(row, column)| x.at(&[index[0], index[1], row, column]));
            match mean {
                true => inputs.clone().sum::<f64>() / if count_padding { window.len() } else { inputs.count() } as f64,
                false => inputs.fold(f64::NEG_INFINITY, |most, x| if x > most || x.is_nan() { x } else { most }),
            }
        });
        let step = (Step::new("popnn.pool", ["a"], ["y"]).option("with", if mean { "mean" } else { "max" }))
            .option("kernel", kernel)
            .option("stride", stride)
            .option("dilation", dilation)
            .option("padding", padding)
            .option("ceil", ceil)
            .option("count_padding", count_padding);
        assert_gives(rng, dtype, &[&x], step, &expected);
    });
}

#[test]
fn mistakes_are_refused_with_their_numbers() {
    let pool = Step::new("popnn.pool", ["a"], ["y"]).option("kernel", [2, 4]);
    assert_refused(&[&[3, 3]], pool.clone(), "must be N×C×H×W, but their shape is [3, 3]");
    assert_refused(&[&[1, 1, 3, 3]], pool.clone(), "the window's width is 4, but the padded image's is only 3");
    assert_refused(&[&[1, 1, 4, 4]], pool.option("stride", [0, 1]), "stride must be 1 to");
}
