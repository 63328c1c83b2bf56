use crate::fixture::*;
use tilerun::{Array, Constant, DType, Pattern, Program, Result, Step, Target};
use tilerun_sdk::ensure;

/// Doubles 1,024 floats `length` times.
fn chain(target: Target, length: usize) -> Result<Program> {
    let name = |step: usize| {
        if step == 0 {
            "x".into()
        } else if step == length {
            "y".into()
        } else {
            format!("t{step}")
        }
    };
    let steps = (0..length)
        .map(|step| Step::vertex("test::Scale").field("x", name(step)).field("y", name(step + 1)).field("factor", 2));
    build(
        steps
            .fold(Program::builder(target).input("x", counting(&[1024]).outline()), |builder, step| builder.step(step)),
    )
}

#[test]
fn a_dead_tensors_bytes_are_used_again_on_the_chip_and_on_this_machine() {
    let [(_, short), (y, long)] =
        [3, 20].map(|length| run::<f32>(&chain(chip(4), length).unwrap(), &counting(&[1024])));
    assert_eq!(y[3], 3.0 * (1 << 20) as f32);
    assert_eq!(short.memory.max_tile_bytes, Some(3 * 1024 + 20));
    assert_eq!((long.memory, long.host.tensor_bytes), (short.memory, 3 * 4096));
}

#[test]
fn a_program_fits_to_the_byte() {
    let with = |bytes| {
        let mut target = chip(4);
        target.tile_bytes = bytes;
        chain(target, 3)
    };
    with(3092).unwrap();
    assert_refused(with(3091), "needs 3092 bytes, but tile_bytes is 3091");
}

fn one_tile_of(bytes: usize) -> Target {
    let mut target = chip(1);
    target.tile_bytes = bytes;
    target
}

#[test]
fn a_planner_that_refuses_smaller_tiles_does_not_hide_the_misfit() {
    let program = planned(one_tile_of(4000), &counting(&[1, 1000]), |graph, x| {
        ensure!(graph.target().tile_bytes == 4000, "the tiles are too small");
        Ok(doubled(graph, x.dense()?))
    });
    assert_refused(program, "but tile_bytes is 4000");
}

#[test]
fn what_was_remembered_for_larger_tiles_is_not_used_for_smaller_ones() {
    plan_modern(|graph, _, inputs| {
        let room = graph.target().tile_bytes;
        let floats = graph.remember(&inputs[0].sparse()?, "floats", |_| room / 8);
        let x = graph.variable("x", DType::Float, &[1, floats]);
        Ok(doubled(graph, x))
    });
    let w = Constant::new(Array::sparse(Pattern::new([1, 1], 1, vec![0, 1], vec![0]).unwrap(), vec![1f32]).unwrap());
    let program = build(Program::builder(one_tile_of(4000)).constant("w", &w).step(modern("", &["w"], "y"))).unwrap();
    let report = program.estimate(None::<(&str, Array)>).unwrap();
    assert!(report.warnings.iter().any(|warning| warning.contains("as if tiles had 3000 bytes")), "{report:?}");
}
