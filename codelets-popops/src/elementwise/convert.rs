//! Converts between any two element types, and refuses a value that the new one cannot hold.

use super::chunks;
use crate::number::Number;
use tilerun_sdk::{
    Cycles, Fields, Input, Isa, Output, Result, Strided, Target, Vertex, VertexKind, Worker, cycles, ensure, f16,
    simd::{self, Kernel, Simd},
};

macro_rules! register_from {
    ($($from:ty),*) => {
        tilerun_sdk::register!(vertices: $(
            Convert<$from, f32>, Convert<$from, f16>, Convert<$from, i32>,
            Convert<$from, i16>, Convert<$from, u32>, Convert<$from, u16>, Convert<$from, i8>, Convert<$from, u8>
        ),*);
    };
}
register_from!(f32, f16, i32, i16, u32, u16, i8, u8);

/// Converts each element. Floating-point results are rounded to nearest. It is an error if a finite value would
/// become infinite, or if an integer type cannot hold a value cut toward zero.
#[derive(Fields)]
pub(crate) struct Convert<A: Number, B: Number> {
    /// Any shape.
    x: Strided<Input<A>>,
    /// The same shape.
    out: Strided<Output<B>>,
}

impl<A: Number, B: Number> Vertex for Convert<A, B> {
    const KIND: VertexKind = VertexKind::Multi;

    fn name() -> String {
        format!("popops::Convert<{},{}>", A::DTYPE.c_name(), B::DTYPE.c_name())
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let (from, to) = (self.x.shape(), self.out.shape());
        ensure!(from == to, "cannot convert the shape {from:?} to {to:?}");
        let share = worker.share::<B>(self.out.len());
        let isa = worker.isa();
        chunks::for_each_chunk([self.x.view()], self.out.view_mut(), share, chunks::Buffers::of(worker), &|[x], out| {
            if convert_floats(isa, x, out) { Ok(()) } else { convert_each(x, out) }
        })
    }

    fn cycles(&self, target: &Target) -> Cycles {
        Cycles::new(cycles::cast(target, self.out.len()))
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        chunks::scratch_bytes::<A, B>(1)
    }
}

fn convert_each<A: Number, B: Number>(x: &[A], out: &mut [B]) -> Result<()> {
    for (&x, out) in x.iter().zip(out) {
        *out = B::holding(x.to_exact(), x)?;
    }
    Ok(())
}

/// Converts between `float` and `half` with vectors. False for other types, or if any value may not fit.
fn convert_floats<A: Number, B: Number>(isa: Isa, x: &[A], out: &mut [B]) -> bool {
    use bytemuck::{cast_slice, cast_slice_mut};
    use tilerun_sdk::DType::{Float, Half};
    match (A::DTYPE, B::DTYPE) {
        (Float, Half) => simd::dispatch(isa, Floats::<f32, f16>(cast_slice(x), cast_slice_mut(out))),
        (Half, Float) => simd::dispatch(isa, Floats::<f16, f32>(cast_slice(x), cast_slice_mut(out))),
        _ => false,
    }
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
