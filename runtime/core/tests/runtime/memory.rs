use crate::fixture::*;
use tilerun::{Program, Result, Step, Target};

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
