//! Fourier transforms of frames of a signal.

use crate::{costs, fft};
use tilerun_sdk::{
    Cycles, Fields, Input, List, Output, Result, Target, Vertex, VertexKind, Worker, ensure, simd::MAX_LANES,
};

tilerun_sdk::register!(vertices: Fourier);

/// Frames are transformed together for as long as this many samples hold them, which the cache does.
const MOST_SAMPLES: usize = 1 << 16;

/// Transforms each frame. A number is `[real]` or `[real, imaginary]`.
#[derive(Fields)]
struct Fourier {
    /// `[signals.., samples, parts]`
    x: Input<f32>,
    /// None, or what each frame is multiplied by.
    window: List<Input<f32>>,
    /// `[signals.., frames, results, parts]`: the first results of each frame.
    out: Output<f32>,
    /// The roots of unity, and for some lengths a convolution's kernel and chirp.
    table: Input<f32>,
    /// The samples of a frame. Those past the signal's end are zeros.
    length: u32,
    /// The samples between the starts of two frames.
    step: u64,
    /// Whether it is the inverse transform. For a real result, x is the first half of a symmetric spectrum.
    inverse: bool,
}

impl Fourier {
    fn frames(&self) -> usize {
        self.out.shape().iter().rev().skip(2).product()
    }

    fn frames_at_once(&self) -> usize {
        (MOST_SAMPLES / fft::padded_length(self.length as usize)).min(self.frames()).clamp(1, MAX_LANES)
    }
}

impl Vertex for Fourier {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        "popnn::Fourier".into()
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let length = self.length as usize;
        let (signals, &[samples, parts]) = self.x.shape().split_last_chunk().unwrap_or((&[], &[0; 2]));
        let (outer, &[frames, results, out_parts]) = self.out.shape().split_last_chunk().unwrap_or((&[], &[0; 3]));
        let window = self.window.iter().next();
        let fits = signals == outer
            && [parts, out_parts].iter().all(|parts| (1..=2).contains(parts))
            && (1..=length).contains(&results)
            && window.is_none_or(|window| window.len() == length)
            && self.table.len() == 2 * fft::table_length(length);
        ensure!(fits, "its fields do not suit {:?} and {:?}", self.x.shape(), self.out.shape());

        let isa = worker.isa();
        let padded = fft::padded_length(length);
        let at_once = self.frames_at_once();
        let is_half_spectrum = self.inverse && out_parts == 1;
        let scale = if self.inverse { 1.0 / length as f32 } else { 1.0 };
        for (batch, out) in self.out.chunks_mut(at_once * results * out_parts).enumerate() {
            let lines = out.len() / (results * out_parts);
            let mut buffers = worker.scratch::<f32>().chunks_exact_mut(padded * lines);
            let [mut data, mut spare] = [(); 2].map(|()| [(); 2].map(|()| buffers.next().unwrap_or_default()));
            data.iter_mut().for_each(|part| part.fill(0.0));
            for line in 0..lines {
                let frame = batch * at_once + line;
                let signal = &self.x[frame / frames * samples * parts..][..samples * parts];
                let start = (frame % frames).saturating_mul(self.step as usize);
                let taken = if is_half_spectrum { length / 2 + 1 } else { length };
                for (place, number) in signal.chunks_exact(parts).skip(start).take(taken).enumerate() {
                    let factor = match window {
                        Some(window) => window[place],
                        // Its mirror image would add as much to the real part again.
                        None if is_half_spectrum && place > 0 && 2 * place < length => 2.0,
                        None => 1.0,
                    };
                    data.iter_mut().zip(number).for_each(|(part, x)| part[place * lines + line] = x * factor);
                }
            }
            if self.inverse {
                data.reverse();
            }
            fft::transform(isa, length, self.table.as_chunks().0, &mut data, &mut spare);
            if self.inverse {
                data.reverse();
            }
            for (line, out) in out.chunks_exact_mut(results * out_parts).enumerate() {
                for (place, number) in out.chunks_exact_mut(out_parts).enumerate() {
                    number.iter_mut().zip(&data).for_each(|(out, part)| *out = part[place * lines + line] * scale);
                }
            }
        }
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        // Workers share each pass. A complex product and sum takes four instructions, with its loads beside them.
        Cycles::new(costs::scalar_loop(target, self.frames() * fft::multiplications(self.length as usize), 4))
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        4 * self.frames_at_once() * fft::padded_length(self.length as usize) * size_of::<f32>()
    }
}
