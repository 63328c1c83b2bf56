//! Converts between any two element types.
//!
//! There is a vertex for each pair of types, so each does as little as it can. Values go by way of the widest type of
//! their kind, which takes one loop to widen each type and one to narrow to it.

use super::chunks::{self, Buffers, Reader};
use crate::number::Number;
use bytemuck::{cast_slice, cast_slice_mut};
use std::ops::Range;
use tilerun_sdk::{
    Bool, Cycles, DType, Fields, Input, Isa, Output, Result, Strided, Target, Vertex, VertexKind, ViewMut, Worker,
    cycles, ensure, f16,
    simd::{self, Kernel, Simd},
};

macro_rules! register_pairs {
    ($($types:ty),*) => { register_pairs!(@each [$($types),*] [$($types),*]); };
    (@each [$($from:ty),*] $all:tt) => { $(register_pairs!(@from $from, $all);)* };
    (@from $from:ty, [$($to:ty),*]) => { tilerun_sdk::register!(vertices: $(Convert<$from, $to>),*); };
}
register_pairs!(f32, f16, f64, i64, i32, i16, u32, u16, i8, u8, Bool);
tilerun_sdk::register!(vertices:
    Narrow<f64, f32>, Narrow<f64, f16>, Narrow<i64, f16>,
    Narrow<i64, i32>, Narrow<i64, i16>, Narrow<i64, u32>, Narrow<i64, u16>, Narrow<i64, i8>, Narrow<i64, u8>,
);

/// The elements that are widened at once.
const BLOCK: usize = 256;

/// Converts each element. Floating-point results are rounded to nearest, and integer ones are cut toward zero. A value
/// that is outside the new type's range is an error for `Convert`. For `Narrow` it becomes infinite, or keeps its low
/// bits.
#[derive(Fields)]
pub(crate) struct Convert<A: Number, B: Number, const MAY_OVERFLOW: bool = false> {
    /// Any shape.
    x: Strided<Input<A>>,
    /// The same shape.
    out: Strided<Output<B>>,
}

type Narrow<A, B> = Convert<A, B, true>;

impl<A: Number, B: Number, const MAY_OVERFLOW: bool> Vertex for Convert<A, B, MAY_OVERFLOW> {
    const KIND: VertexKind = VertexKind::Multi;

    fn name() -> String {
        name(A::DTYPE, B::DTYPE, MAY_OVERFLOW)
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        check_shapes(self.x.shape(), self.out.shape())?;
        let share = worker.share::<B>(self.out.len());
        let isa = worker.isa();
        let mut buffers = Buffers::of(worker);
        let mut source = Reader::new(self.x.view(), &mut buffers);
        let conversion = Conversion { isa, from: A::DTYPE, gathers: source.gathers(), may_overflow: MAY_OVERFLOW };
        conversion.run(&mut source, self.out.view_mut(), share, buffers)
    }

    fn cycles(&self, target: &Target) -> Cycles {
        Cycles::new(cycles::cast(target, self.out.len()))
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        chunks::scratch_bytes::<A, B>(1)
    }
}

fn name(from: DType, to: DType, may_overflow: bool) -> String {
    let family = if may_overflow { "Narrow" } else { "Convert" };
    format!("popops::{family}<{},{}>", from.c_name(), to.c_name())
}

fn check_shapes(from: &[usize], to: &[usize]) -> Result<()> {
    ensure!(from == to, "cannot convert the shape {from:?} to {to:?}");
    Ok(())
}

/// Elements of any type.
trait Source {
    fn bytes(&mut self, chunk: Range<usize>) -> &[u8];
    /// Sets `words` to the `i64` of each integer, or to the bits of each real's `f64`.
    fn widen(&mut self, chunk: Range<usize>, words: &mut [i64]);
    fn element(&mut self, index: usize) -> &dyn std::fmt::Debug;
}

impl<A: Number> Source for Reader<'_, A> {
    fn bytes(&mut self, chunk: Range<usize>) -> &[u8] {
        cast_slice(self.read(chunk))
    }

    fn widen(&mut self, chunk: Range<usize>, words: &mut [i64]) {
        for (word, x) in words.iter_mut().zip(self.read(chunk)) {
            *word = if A::DTYPE.is_real() { x.to_real().to_bits() as i64 } else { x.to_integer() };
        }
    }

    fn element(&mut self, index: usize) -> &dyn std::fmt::Debug {
        &self.read(index..index + 1)[0]
    }
}

#[derive(Clone, Copy)]
struct Conversion {
    isa: Isa,
    from: DType,
    gathers: bool,
    may_overflow: bool,
}

impl Conversion {
    #[inline(never)]
    fn run<B: Number>(self, x: &mut dyn Source, out: ViewMut<B>, share: Range<usize>, buffers: Buffers) -> Result<()> {
        chunks::write(out, share, self.gathers, buffers, &mut |chunk, out| {
            if self.by_vectors(x, chunk.clone(), B::DTYPE, cast_slice_mut(out)) {
                return Ok(());
            }
            let mut words = [0; BLOCK];
            for (start, out) in chunk.step_by(BLOCK).zip(out.chunks_mut(BLOCK)) {
                let words = &mut words[..out.len()];
                x.widen(start..start + out.len(), words);
                let misfit = if self.from.is_real() {
                    narrow(cast_slice(words), out, B::from_real)
                } else {
                    narrow(words, out, B::from_integer)
                };
                if let Some(place) = misfit.filter(|_| !self.may_overflow) {
                    return Err(B::refusal(x.element(start + place)));
                }
            }
            Ok(())
        })
    }

    /// Converts between `float` and `half` with vectors. False for other types, or if any value may not fit.
    fn by_vectors(self, x: &mut dyn Source, chunk: Range<usize>, to: DType, out: &mut [u8]) -> bool {
        match (self.from, to) {
            (DType::Float, DType::Half) => {
                simd::dispatch(self.isa, Floats::<f32, f16>(cast_slice(x.bytes(chunk)), cast_slice_mut(out)))
            }
            (DType::Half, DType::Float) => {
                simd::dispatch(self.isa, Floats::<f16, f32>(cast_slice(x.bytes(chunk)), cast_slice_mut(out)))
            }
            _ => false,
        }
    }
}

/// Converts every value, and gives the place of the first that does not fit. The first loop has no branch.
fn narrow<W: Copy, B>(wide: &[W], out: &mut [B], convert: impl Fn(W) -> (B, bool)) -> Option<usize> {
    let mut all_fit = true;
    for (out, &value) in out.iter_mut().zip(wide) {
        let (converted, fits) = convert(value);
        *out = converted;
        all_fit &= fits;
    }
    if all_fit { None } else { wide.iter().position(|&value| !convert(value).1) }
}

struct Floats<'a, A, B>(&'a [A], &'a mut [B]);

impl<A: tilerun_sdk::Float, B: tilerun_sdk::Float> Kernel for Floats<'_, A, B> {
    type Output = bool;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> bool {
        let mut largest = simd.zero();
        for (x, out) in self.0.chunks(S::LANES).zip(self.1.chunks_mut(S::LANES)) {
            let x = simd.load_partial(x);
            largest = simd.max(simd.abs(x), largest);
            simd.store_partial(out, x);
        }
        !simd.any(simd.lt(simd.splat(f16::MAX.to_f32()), largest))
    }
}
