//! Random chains of stock ops, views and constants, on random targets, against a plain reference.
//!
//! `TILERUN_CHAINS=5000` tries more of them, and `TILERUN_CHAINS=17..18` repeats one.

mod generate;
mod reference;

use fastrand::Rng;
use generate::{Chain, Link};
use reference::Dense;
use tilerun::{Array, DType, Isa, Plugins, Program, Result, Session, Target};

fn random_target(rng: &mut Rng) -> Target {
    let mut target = Target::preset(rng.choice(["host", "host", "mk1", "mk2", "bow", "c600"]).unwrap()).unwrap();
    target.tiles = rng.choice([1, 2, 3, 7, 24, 100, target.tiles]).unwrap();
    target.workers = rng.choice([1, 4, target.workers, target.workers, target.workers]).unwrap();
    target.simd = rng.choice(Isa::available().collect::<Vec<_>>()).unwrap();
    // Room for any chain, even on one tile.
    target.tile_bytes = 1 << 24;
    target
}

/// Runs the chain twice, so that nothing may count on fresh memory, and checks the estimate.
fn run(chain: &Chain, target: &Target, outputs: &[Link], plugins: &Plugins) -> Result<Session> {
    let inputs = || chain.inputs.iter().filter(|(name, _)| !chain.constants.contains_key(name)).cloned();
    let builder =
        inputs().fold(Program::builder(target.clone()), |builder, (name, array)| builder.input(name, array.outline()));
    let builder = chain.constants.iter().fold(builder, |builder, (name, constant)| builder.constant(name, constant));
    let builder = chain.links.iter().fold(builder, |builder, link| builder.step(link.step.clone()));
    let program = outputs.iter().fold(builder, |builder, link| builder.output(&link.result.name)).compile(plugins)?;
    let mut session = program.session(inputs())?;
    crate::poison::run_twice(&program, &mut session)?;
    let ran = session.report();
    let estimated = program.estimate(inputs())?;
    assert_eq!((ran.cycles, ran.memory.max_tile_bytes), (estimated.cycles, estimated.memory.max_tile_bytes));
    Ok(session)
}

/// Checks a step against the inputs that it really had, so that rounding does not build up along the chain.
fn check_link(link: &Link, tensor: impl Fn(&str) -> Array) {
    let got = tensor(&link.result.name);
    let inputs = link.inputs.iter().map(|name| Dense::of(&tensor(name)));
    assert_eq!((got.outline().dtype(), got.outline().shape()), (link.result.dtype, &link.result.shape[..]));
    let inputs: Vec<_> = inputs.collect();
    let expected = Dense::from_fn(&link.result.shape, |index| (link.formula)(&inputs, index));
    let scale = expected.largest().max(inputs.iter().map(|input| input.largest().max(1.0)).product());
    let rounding = if link.result.dtype == DType::Half { 1e-3 } else { 0.0 };
    for (at, (got, expected)) in Dense::of(&got).elements.into_iter().zip(expected.elements).enumerate() {
        let close = (got - expected).abs() <= 1e-5 * scale + rounding * expected.abs();
        assert!(close, "element {at} of {} is {got}, not {expected}", link.result.name);
    }
}

fn check(chain: &Chain, target: &Target, plugins: &Plugins) -> Result<()> {
    let everything = run(chain, target, &chain.links, plugins)?;
    let tensor = |name: &str| match chain.inputs.iter().find(|(input, _)| input == name) {
        Some((_, array)) => array.clone(),
        None => everything.output(name).unwrap(),
    };
    chain.links.iter().for_each(|link| check_link(link, tensor));

    // With one output, dead tensors' memory is used again. Neither that nor the threads may change a bit.
    let mut target = target.clone();
    let last = &chain.links[chain.links.len() - 1..];
    target.threads = 3;
    assert!(run(chain, &target, last, plugins)?.output(&last[0].result.name)? == tensor(&last[0].result.name));
    Ok(())
}

#[test]
fn random_chains_match_the_reference() {
    let plugins = crate::stock_plugins();
    let seeds = std::env::var("TILERUN_CHAINS").unwrap_or("200".into());
    let (first, end) = seeds.split_once("..").unwrap_or(("0", &seeds));
    let failures = (first.parse().unwrap()..end.parse().unwrap()).filter(|&seed| {
        let chain = Chain::random(seed);
        let mut target = random_target(&mut Rng::with_seed(!seed));
        target.threads = 1;
        let attempt = std::panic::AssertUnwindSafe(|| check(&chain, &target, &plugins).unwrap());
        let failed = std::panic::catch_unwind(attempt).is_err();
        if failed {
            let Target { preset, tiles, workers, simd, .. } = target;
            eprintln!("chain {seed} on {preset} with {tiles} tiles of {workers} workers, {simd}:");
            chain.links.iter().for_each(|link| eprintln!("  {:?} gives {:?}", link.step, link.result.shape));
        }
        failed
    });
    assert_eq!(failures.take(10).collect::<Vec<u64>>(), [0; 0], "these chains failed");
}
