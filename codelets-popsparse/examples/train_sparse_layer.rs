//! Trains a sparse layer to imitate a hidden one, pruning and regrowing its weights with no replanning.
//!
//! `cargo run --release -p tilerun-popsparse --example train_sparse_layer [PRESET]`

use fastrand::Rng;
use std::collections::BTreeMap;
use tilerun::{Array, DType, Outline, Plugins, Program, Result, Step, Target};
use tilerun_popsparse::formats::{Coo, Format};

const OUTPUTS: usize = 32;
const INPUTS: usize = 64;
const BATCH: usize = 64;
const WEIGHTS: usize = OUTPUTS * INPUTS / 4;
const LEARNING_RATE: f64 = 1.5 / BATCH as f64;
const ROUNDS: usize = 24;
const STEPS_PER_ROUND: usize = 10;

/// The non-zero weights, by row and column.
type Weights = BTreeMap<(u32, u32), f32>;

/// The loss at the end of a round, and the cycles of a step if the target counts them.
type Round = (f32, Option<u64>);

fn main() -> Result<()> {
    let preset = std::env::args().nth(1).unwrap_or("bow".into());
    println!("round  loss     cycles a step");
    for (round, (loss, cycles)) in train(Target::preset(&preset)?)?.into_iter().enumerate() {
        println!("{round:5}  {loss:.5}  {}", cycles.map_or("-".into(), |cycles| cycles.to_string()));
    }
    Ok(())
}

fn train(target: Target) -> Result<Vec<Round>> {
    let rng = &mut Rng::with_seed(1);
    let hidden = grow(Weights::new(), WEIGHTS / 2, rng, |rng| 2.0 * rng.f32() - 1.0);
    let mut w = to_array(&grow(Weights::new(), WEIGHTS, rng, |_| 0.0))?;
    let mut session = compile(target, w.outline())?.session([("w", &w)])?;

    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        for _ in 0..STEPS_PER_ROUND {
            let [x, wanted] = batch(&hidden, rng)?;
            session.set_input("x", &x)?;
            session.set_input("wanted", &wanted)?;
            session.set_input("w", &w)?;
            session.run()?;
            w = session.output("next_w")?;
        }
        let error = session.output("error")?;
        let squares: f32 = error.values().as_slice::<f32>()?.iter().map(|error| error * error).sum();
        rounds.push((squares / (BATCH * OUTPUTS) as f32, session.report().cycles.map(|cycles| cycles.total)));
        w = to_array(&grow(prune(&w)?, WEIGHTS, rng, |_| 0.0))?;
    }
    Ok(rounds)
}

/// One step of gradient descent on the squared error. It is planned once, for any pattern as dense as `w`'s.
fn compile(target: Target, w: &Outline) -> Result<Program> {
    let mut plugins = Plugins::new();
    plugins.register(tilerun_popops::PLUGIN)?;
    plugins.register(tilerun_popsparse::PLUGIN)?;
    Program::builder(target)
        .input("w", w)
        .input("x", &Outline::dense(DType::Float, &[BATCH, INPUTS])?)
        .input("wanted", &Outline::dense(DType::Float, &[BATCH, OUTPUTS])?)
        .step(Step::new("popsparse.fc_forward", ["w", "x"], ["y"]))
        .step(Step::new("popops.sub", ["y", "wanted"], ["error"]))
        .step(Step::new("popsparse.fc_grad_weights", ["w", "x", "error"], ["gradient"]))
        .step(Step::new("popops.scaled_add", ["w", "gradient"], ["next_w"]).option("scale", -LEARNING_RATE))
        .output("error")
        .output("next_w")
        .compile(&plugins)
}

/// Random inputs, and what the hidden layer makes of them.
fn batch(hidden: &Weights, rng: &mut Rng) -> Result<[Array; 2]> {
    let x: Vec<f32> = (0..BATCH * INPUTS).map(|_| 2.0 * rng.f32() - 1.0).collect();
    let mut y = vec![0.0; BATCH * OUTPUTS];
    for (x, y) in x.chunks(INPUTS).zip(y.chunks_mut(OUTPUTS)) {
        hidden.iter().for_each(|(&(row, column), weight)| y[row as usize] += weight * x[column as usize]);
    }
    Ok([Array::dense(&[BATCH, INPUTS], x)?, Array::dense(&[BATCH, OUTPUTS], y)?])
}

/// The larger half of the weights.
fn prune(w: &Array) -> Result<Weights> {
    let positions = w.outline().pattern().into_iter().flat_map(|pattern| pattern.view().positions());
    let positions = positions.map(|(row, column)| (row as u32, column as u32));
    let mut weights: Vec<_> = positions.zip(w.values().as_slice::<f32>()?.iter().copied()).collect();
    weights.sort_by(|(_, a), (_, b)| b.abs().total_cmp(&a.abs()));
    Ok(weights.into_iter().take(WEIGHTS / 2).collect())
}

/// Adds weights at random free places until there are `count`.
fn grow(mut weights: Weights, count: usize, rng: &mut Rng, value: impl Fn(&mut Rng) -> f32) -> Weights {
    while weights.len() < count {
        weights.entry((rng.u32(..OUTPUTS as u32), rng.u32(..INPUTS as u32))).or_insert_with(|| value(rng));
    }
    weights
}

fn to_array(weights: &Weights) -> Result<Array> {
    let (rows, columns) = weights.keys().copied().unzip();
    let coo = Coo { shape: [OUTPUTS, INPUTS], block: 1, rows, columns, values: weights.values().copied().collect() };
    let (pattern, values) = coo.to_pattern()?;
    Array::sparse(pattern, values)
}

/// The first round fits the first pattern, which has a quarter of the hidden weights. The rest takes new patterns.
#[test]
fn the_loss_falls_far_below_what_the_first_pattern_allows() {
    for preset in ["host", "bow"] {
        let mut target = Target::preset(preset).unwrap();
        target.tiles = 24;
        let rounds = train(target).unwrap();
        assert!(rounds[ROUNDS - 1].0 < rounds[0].0 / 5.0, "{preset}: {rounds:?}");
    }
}
