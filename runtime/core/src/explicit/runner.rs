//! A compiled graph, with the memory of its variables.

use super::{Tensor, lowering::Event};
use crate::{Array, Error, Profile, Report, Result, Session, Values, session::Controller};
use tilerun_model::{bail, ensure};

/// The host's ends of a program's streams, by the numbers that its actions give them.
pub trait Streams {
    /// The next `bytes` that a stream brings to the device.
    fn source(&mut self, stream: usize, bytes: usize) -> Result<&[u8]>;

    /// Room for the next `bytes` that a stream takes from the device.
    fn sink(&mut self, stream: usize, bytes: usize) -> Result<&mut [u8]>;

    /// Called once the bytes have been moved, in either direction.
    fn finish(&mut self, stream: usize) -> Result<()> {
        let _ = stream;
        Ok(())
    }
}

/// For programs that have no streams.
pub struct NoStreams;

impl Streams for NoStreams {
    fn source(&mut self, stream: usize, _: usize) -> Result<&[u8]> {
        bail!("stream {stream} is not connected")
    }

    fn sink(&mut self, stream: usize, _: usize) -> Result<&mut [u8]> {
        bail!("stream {stream} is not connected")
    }
}

/// Runs the programs of one graph, in any order.
pub struct Runner {
    session: Session,
    graph: u64,
    /// The step of each program.
    roots: Vec<usize>,
    variables: Variables,
    is_kept: Vec<bool>,
    events: Vec<Event>,
    /// The time at which each event last happened.
    clocks: Vec<u64>,
}

/// The session's variable for each of the graph's that is used.
struct Variables(Vec<Option<u32>>);

impl Variables {
    fn slot(&self, variable: usize) -> usize {
        self.0[variable].expect("a variable that is used or kept has been lowered") as usize
    }

    fn read(&self, memory: &Controller, tensor: &Tensor, to: &mut [u8]) -> Result<()> {
        let size = check_len(tensor, to.len())?;
        for piece in tensor.pieces() {
            let from = memory.variable(self.slot(piece.variable));
            piece.lattice.for_each_run(|run| {
                to[run.position * size..][..run.len * size]
                    .copy_from_slice(&from[run.offset * size..][..run.len * size]);
            });
        }
        Ok(())
    }

    fn bytes(&self, memory: &Controller, tensor: &Tensor) -> Result<Vec<u8>> {
        let mut bytes = vec![0; byte_count(tensor)];
        self.read(memory, tensor, &mut bytes).map(|()| bytes)
    }

    fn write(&self, memory: &mut Controller, tensor: &Tensor, from: &[u8]) -> Result<()> {
        let size = check_len(tensor, from.len())?;
        for piece in tensor.pieces() {
            let to = memory.variable_mut(self.slot(piece.variable))?;
            piece.lattice.for_each_run(|run| {
                to[run.offset * size..][..run.len * size]
                    .copy_from_slice(&from[run.position * size..][..run.len * size]);
            });
        }
        Ok(())
    }
}

fn byte_count(tensor: &Tensor) -> usize {
    tensor.len() * tensor.dtype().size()
}

/// Returns the bytes of one element.
fn check_len(tensor: &Tensor, bytes: usize) -> Result<usize> {
    ensure!(bytes == byte_count(tensor), "the tensor has {} bytes, but the buffer has {bytes}", byte_count(tensor));
    Ok(tensor.dtype().size())
}

impl Runner {
    pub(super) fn new(
        session: Session,
        graph: u64,
        roots: Vec<usize>,
        (slots, is_kept): (Vec<Option<u32>>, Vec<bool>),
        events: Vec<Event>,
    ) -> Self {
        Self { session, graph, roots, variables: Variables(slots), is_kept, clocks: vec![0; events.len()], events }
    }

    /// Runs one program.
    pub fn run(&mut self, program: usize, streams: &mut dyn Streams) -> Result<()> {
        let Self { session, roots, variables, events, clocks, .. } = self;
        let Some(&root) = roots.get(program) else { bail!("there is no program {program}: there are {}", roots.len()) };
        session.run_step(root, &mut |memory, number| {
            clocks[number] = memory.clock;
            match &mut events[number] {
                Event::Receive(stream, tensor) => {
                    variables.write(memory, tensor, streams.source(*stream, byte_count(tensor))?)?;
                    return streams.finish(*stream).map(|()| byte_count(tensor) as u64);
                }
                Event::Send(stream, tensor) => {
                    variables.read(memory, tensor, streams.sink(*stream, byte_count(tensor))?)?;
                    return streams.finish(*stream).map(|()| byte_count(tensor) as u64);
                }
                Event::StartClock => {}
                Event::ReadClock(start, tensor) => {
                    let cycles = memory.clock - start.map_or(0, |start| clocks[start]);
                    variables.write(memory, tensor, &cycles.to_le_bytes())?;
                }
                Event::Encode { matrix, pattern, last } => {
                    let positions = matrix.positions.as_ref().map(|tensor| variables.bytes(memory, tensor));
                    let now = (variables.bytes(memory, &matrix.values)?, positions.transpose()?);
                    if last.take().is_none_or(|before| before != now) {
                        memory.encode(*pattern, &matrix.array(now.0.clone(), now.1.clone())?)?;
                    }
                    *last = Some(now);
                }
                Event::Fail(message) => return Err(Error::new(message)),
            }
            Ok(0)
        })
    }

    fn check_kept(&self, tensor: &Tensor) -> Result<()> {
        let is_kept = tensor.graph == self.graph
            && tensor.pieces().iter().all(|piece| self.is_kept.get(piece.variable) == Some(&true));
        ensure!(is_kept, "the host can reach a tensor only if its graph was told to keep it before compiling");
        Ok(())
    }

    /// Copies out a tensor that the graph [keeps](super::Graph::keep), in row-major order.
    pub fn read(&mut self, tensor: &Tensor, to: &mut [u8]) -> Result<()> {
        self.check_kept(tensor)?;
        self.variables.read(self.session.controller(), tensor, to)
    }

    /// The same, as an array.
    pub fn array(&mut self, tensor: &Tensor) -> Result<Array> {
        let mut values = Values::zeros(tensor.dtype(), tensor.len());
        self.read(tensor, values.bytes_mut())?;
        Array::dense(tensor.shape(), values)
    }

    /// Sets a tensor that the graph keeps.
    pub fn write(&mut self, tensor: &Tensor, from: &[u8]) -> Result<()> {
        self.check_kept(tensor)?;
        self.variables.write(self.session.controller(), tensor, from)
    }

    /// Says whether the runs from now on count toward the report, as they do at first.
    pub fn set_recording(&mut self, is_recording: bool) {
        self.session.controller().is_recording = is_recording;
    }

    /// Starts the report afresh.
    pub fn forget_runs(&mut self) {
        self.session.forget_runs();
    }

    /// What all the runs so far have cost.
    pub fn report(&self) -> Report {
        self.session.report()
    }

    /// The same, in detail.
    pub fn profile(&self) -> Profile {
        self.session.profile()
    }
}
