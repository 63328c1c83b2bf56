use crate::support::*;
use std::f64::consts::TAU;
use tilerun::Step;

/// One part of one frequency, by the definition.
fn transform(length: usize, frequency: f64, part: usize, sample: impl Fn(usize) -> [f64; 2]) -> f64 {
    let term = |place: usize| {
        let [real, imaginary] = sample(place);
        let (sine, cosine) = (-TAU * frequency * place as f64 / length as f64).sin_cos();
        [real * cosine - imaginary * sine, real * sine + imaginary * cosine][part]
    };
    (0..length).map(term).sum()
}

/// Small enough that a long sum's rounding is within the tolerance.
fn quiet(rng: &mut fastrand::Rng, shape: &[usize]) -> Plain {
    let mut signal = Plain::random(rng, shape);
    signal.values.iter_mut().for_each(|value| *value /= 16.0);
    signal
}

#[test]
fn any_length_is_transformed_either_way() {
    let mut lengths = [1, 2, 16, 45, 61, 67, 134, 200].into_iter().cycle();
    cases(24, |rng, dtype| {
        let length = lengths.next().unwrap();
        let inverse = rng.bool();
        let onesided = rng.bool();
        let samples = rng.usize(1..length + 5);
        let parts = if onesided { 1 + usize::from(inverse) } else { rng.usize(1..3) };
        let x = quiet(rng, &[samples, 19, parts]);
        let shape = match (onesided, inverse) {
            (true, true) => [length, 19, 1],
            (true, false) => [length / 2 + 1, 19, 2],
            _ => [length, 19, 2],
        };
        let expected = Plain::new(&shape, |index| {
            let at = |place, part| if place < samples && part < parts { x.at(&[place, index[1], part]) } else { 0.0 };
            let sample = |place: usize| match onesided && inverse && 2 * place > length {
                true => [at(length - place, 0), -at(length - place, 1)],
                false => [at(place, 0), at(place, 1)],
            };
            match inverse {
                true => transform(length, -(index[0] as f64), index[2], sample) / length as f64,
                false => transform(length, index[0] as f64, index[2], sample),
            }
        });
        let step = Step::new("popnn.dft", ["a"], ["y"]).option("axis", 0).option("length", length);
        assert_gives(rng, dtype, &[&x], step.option("inverse", inverse).option("onesided", onesided), &expected);
    });
}

#[test]
fn frames_are_windowed_and_transformed() {
    cases(4, |rng, dtype| {
        let step = rng.usize(1..30);
        let signal = quiet(rng, &[2, 300, 1]);
        let window = Plain::random(rng, &[20]);
        let expected = Plain::new(&[2, 280 / step + 1, 11, 2], |index| {
            let sample = |place| [signal.at(&[index[0], index[1] * step + place, 0]) * window.at(&[place]), 0.0];
            transform(20, index[2] as f64, index[3], sample)
        });
        let stft = Step::new("popnn.stft", ["a", "b"], ["y"]).option("frame_step", step);
        assert_gives(rng, dtype, &[&signal, &window], stft, &expected);
    });
}

#[test]
fn mistakes_are_refused() {
    let stft = |step: i32| Step::new("popnn.stft", ["a", "b"], ["y"]).option("frame_step", step);
    assert_refused(&[&[1, 8, 1], &[4]], stft(0), "frame_step must be at least 1");
    assert_refused(&[&[1, 8, 1], &[9]], stft(1), "the signal has only 8");
    assert_refused(&[&[8, 3]], Step::new("popnn.dft", ["a"], ["y"]), "1 or 2 parts");
}
