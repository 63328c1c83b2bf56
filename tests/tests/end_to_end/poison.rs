//! Runs that show an output element which is never written, or is added to.

use tilerun::{Outline, Program, Result, Session, Values};

/// With every bit set, an element is NaN or an integer that no index or count is.
fn poisoned(outline: &Outline) -> Values {
    Values::from_bytes(outline.dtype(), &vec![0xff; outline.value_count() * outline.dtype().size()])
}

/// Runs into poisoned buffers, and then on the session's own memory, which keeps the results. The two must agree.
pub fn run_twice(program: &Program, session: &mut Session) -> Result<()> {
    let mut buffers: Vec<_> = program.outputs().map(|(name, outline)| (name, poisoned(&outline))).collect();
    let mut run = session.bind();
    for (name, buffer) in &mut buffers {
        run = match buffer {
            Values::Float(elements) => run.output(name, elements),
            Values::Half(elements) => run.output(name, elements),
            Values::Int(elements) => run.output(name, elements),
            Values::Short(elements) => run.output(name, elements),
            Values::Uint(elements) => run.output(name, elements),
            Values::Ushort(elements) => run.output(name, elements),
            other => panic!("this test must learn to bind {}", other.dtype()),
        }?;
    }
    run.run()?;
    session.run()?;
    for (name, buffer) in buffers {
        assert!(session.output(name)?.values().bytes() == buffer.bytes(), "`{name}` depends on what its buffer held");
    }
    Ok(())
}
