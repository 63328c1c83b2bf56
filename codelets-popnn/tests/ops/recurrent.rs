use crate::support::*;
use tilerun::Step;

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

/// The op, its gates, and whether the reset gate scales the state's product.
const LAYERS: [(&str, usize, bool); 4] =
    [("popnn.lstm", 4, false), ("popnn.gru", 3, false), ("popnn.gru", 3, true), ("popnn.rnn", 1, false)];

/// One step of one sequence. `x` gives a gate's input, and `r` its product with a state.
fn step(
    (_, gates, is_linear): (&str, usize, bool),
    x: impl Fn(usize, usize) -> f64,
    r: impl Fn(usize, usize, &[f64]) -> f64,
    vector: impl Fn(usize, usize) -> f64,
    [h, c]: [&mut Vec<f64>; 2],
) {
    let old = h.clone();
    let sum = |gate, unit| x(gate, unit) + r(gate, unit, &old);
    let reset = |unit| sigmoid(sum(1, unit));
    let scaled: Vec<_> = (0..h.len()).filter(|_| gates == 3).map(|unit| reset(unit) * old[unit]).collect();
    for unit in 0..h.len() {
        h[unit] = match gates {
            4 => {
                let gate = |gate, cell: f64| sigmoid(sum(gate, unit) + vector(gate, unit) * cell);
                c[unit] = gate(2, c[unit]) * c[unit] + gate(0, c[unit]) * sum(3, unit).tanh();
                gate(1, c[unit]) * c[unit].tanh()
            }
            3 => {
                let product = match is_linear {
                    true => reset(unit) * (r(2, unit, &old) + vector(0, unit)),
                    false => r(2, unit, &scaled) + vector(0, unit),
                };
                let update = sigmoid(sum(0, unit));
                (1.0 - update) * (x(2, unit) + product).tanh() + update * old[unit]
            }
            _ => sum(0, unit).tanh(),
        };
    }
}

#[test]
fn recurrences_follow_their_formulas_however_they_are_shared() {
    // Threads share the units of the first, and the rows of the second.
    let sizes = [[3, 1, 1, 300], [4, 9, 2, 70], [5, 2, 2, 3], [1, 5, 1, 33], [0, 2, 1, 4]];
    let mut trials = sizes.into_iter().flat_map(|sizes| LAYERS.map(|layer| (sizes, layer)));
    cases(sizes.len() * LAYERS.len(), |rng, dtype| {
        let ([steps, batch, directions, units], layer @ (op, gates, is_linear)) = trials.next().unwrap();
        let reverse = rng.bool();
        let x = Plain::random(rng, &[steps, batch, directions, gates * units]);
        let mut r = Plain::random(rng, &[directions, gates * units, units]);
        r.values.iter_mut().for_each(|weight| *weight /= 32.0);
        let [h, c] = [(); 2].map(|()| Plain::random(rng, &[directions, batch, units]));
        let vectors = Plain::random(rng, &[directions, if gates == 4 { 3 * units } else { units }]);

        let mut expected = Plain::new(&[steps, batch, directions, units], |_| 0.0);
        for (direction, row) in (0..directions).flat_map(|direction| (0..batch).map(move |row| (direction, row))) {
            let mut states = [&h, &c].map(|first| (0..units).map(|unit| first.at(&[direction, row, unit])).collect());
            for done in 0..steps {
                let time = if reverse || direction == 1 { steps - 1 - done } else { done };
                let product = |gate: usize, unit: usize, state: &[f64]| {
                    let weights = &r.values[((direction * gates + gate) * units + unit) * units..];
                    state.iter().zip(weights).map(|(state, weight)| state * weight).sum()
                };
                let input = |gate, unit| x.at(&[time, row, direction, gate * units + unit]);
                let vector = |gate, unit| vectors.at(&[direction, gate * units + unit]);
                step(layer, input, product, vector, states.each_mut());
                let start = ((time * batch + row) * directions + direction) * units;
                expected.values[start..start + units].copy_from_slice(&states[0]);
            }
        }
        let (operands, results) = match gates {
            4 => (vec![&x, &r, &h, &c, &vectors], &["y", "h", "cell"][..]),
            3 => (vec![&x, &r, &h, &vectors], &["y", "h"][..]),
            _ => (vec![&x, &r, &h], &["y", "h"][..]),
        };
        let names = ["a", "b", "c", "d", "e"].into_iter().take(operands.len());
        let layer = Step::new(op, names, results.iter().copied()).option("reverse", reverse);
        let layer = if is_linear { layer.option("linear_before_reset", true) } else { layer };
        assert_gives(rng, dtype, &operands, layer, &expected);
    });
}

#[test]
fn mistakes_are_refused() {
    let rnn = || Step::new("popnn.rnn", ["a", "b"], ["y", "h"]);
    assert_refused(&[&[2, 1, 1, 4], &[1, 3, 3]], rnn(), "x must have the shape [2, 1, 1, 3]");
    assert_refused(&[&[2, 1, 3, 3], &[3, 3, 3]], rnn(), "one direction or two");
    assert_refused(&[&[2, 1, 1, 3], &[1, 3, 3]], rnn().option("activations", ["Cube"]), "cannot be \"Cube\"");
}
