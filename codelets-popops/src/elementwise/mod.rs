//! Element-wise multi-vertices. Each worker takes whole 64-bit vectors of the result, and the last also what is left.

mod chunks;
mod convert;
pub(crate) mod functions;
#[cfg(test)]
mod tests;

use functions::{AddScaled, Cost, Function};
use std::marker::PhantomData;
use tilerun_sdk::{
    Cycles, DType, Fields, Float, Input, Output, Result, Strided, Target, Vertex, VertexKind, Worker, ensure, f16,
    simd::{self, Kernel, Simd},
};

tilerun_sdk::register!(vertices: ScaledAdd<f32>, ScaledAdd<f16>);

/// Applies a function to each element.
#[derive(Fields)]
struct Unary<F: Function<1> + Default, T: Float> {
    /// Any shape.
    x: Strided<Input<T>>,
    /// The same shape.
    out: Strided<Output<T>>,
    function: PhantomData<F>,
}

impl<F: Function<1> + Default, T: Float> Vertex for Unary<F, T> {
    const KIND: VertexKind = VertexKind::Multi;

    fn name() -> String {
        format!("popops::Unary<{},{}>", F::NAME, T::DTYPE.c_name())
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        apply(F::default(), [&self.x], &mut self.out, worker)
    }

    fn cycles(&self, target: &Target) -> Cycles {
        Cycles::new(20) + worker_cycles(target, 17, F::COST, T::DTYPE, self.out.len())
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        chunks::scratch_bytes(1)
    }
}

/// Applies a function to each pair of elements.
#[derive(Fields)]
struct Binary<F: Function<2> + Default, T: Float> {
    /// Any shape.
    a: Strided<Input<T>>,
    /// The same shape.
    b: Strided<Input<T>>,
    /// The same shape.
    out: Strided<Output<T>>,
    function: PhantomData<F>,
}

impl<F: Function<2> + Default, T: Float> Vertex for Binary<F, T> {
    const KIND: VertexKind = VertexKind::Multi;

    fn name() -> String {
        format!("popops::Binary<{},{}>", F::NAME, T::DTYPE.c_name())
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        apply(F::default(), [&self.a, &self.b], &mut self.out, worker)
    }

    fn cycles(&self, target: &Target) -> Cycles {
        binary_cycles(target, F::COST, T::DTYPE, self.out.len())
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        chunks::scratch_bytes(2)
    }
}

/// Sets out to a + scale·b.
#[derive(Fields)]
struct ScaledAdd<T: Float> {
    /// Any shape.
    a: Strided<Input<T>>,
    /// The same shape.
    b: Strided<Input<T>>,
    /// The same shape.
    out: Strided<Output<T>>,
    /// What b is multiplied by.
    scale: f32,
}

impl<T: Float> Vertex for ScaledAdd<T> {
    const KIND: VertexKind = VertexKind::Multi;

    fn name() -> String {
        format!("popops::ScaledAdd<{}>", T::DTYPE.c_name())
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        apply(AddScaled(self.scale), [&self.a, &self.b], &mut self.out, worker)
    }

    fn cycles(&self, target: &Target) -> Cycles {
        binary_cycles(target, AddScaled::COST, T::DTYPE, self.out.len())
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        chunks::scratch_bytes(2)
    }
}

fn binary_cycles(target: &Target, cost: Cost, dtype: DType, elements: usize) -> Cycles {
    Cycles::new(11) + worker_cycles(target, if dtype == DType::Float { 29 } else { 26 }, cost, dtype, elements)
}

fn worker_cycles(target: &Target, setup: u64, cost: Cost, dtype: DType, elements: usize) -> Cycles {
    let steps = elements.div_ceil(if cost.vectorised { Target::vector_width(dtype) } else { 1 });
    let (step, workers) = (cost.step[usize::from(dtype == DType::Half)], target.workers);
    let instructions = |worker| setup + cost.setup + step * ((steps + worker) / workers) as u64;
    Cycles::busiest((0..workers).map(|worker| workers as u64 * instructions(worker)))
}

/// Computes this worker's share of `out`.
fn apply<F: Function<N>, T: Float, const N: usize>(
    function: F,
    inputs: [&Strided<Input<T>>; N],
    out: &mut Strided<Output<T>>,
    worker: &mut Worker,
) -> Result<()> {
    for input in inputs {
        ensure!(input.shape() == out.shape(), "an operand is {:?}, but the result is {:?}", input.shape(), out.shape());
    }
    let (isa, share) = (worker.isa(), worker.share::<T>(out.len()));
    chunks::for_each_chunk(inputs.map(Strided::view), out.view_mut(), share, worker.scratch(), &|inputs, out| {
        simd::dispatch(isa, Apply { function, inputs, out });
        Ok(())
    })
}

struct Apply<'a, F, T, const N: usize> {
    function: F,
    inputs: [&'a [T]; N],
    out: &'a mut [T],
}

impl<F: Function<N>, T: Float, const N: usize> Kernel for Apply<'_, F, T, N> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (mut operands, whole) = ([simd.zero(); N], self.out.len() / S::LANES * S::LANES);
        let (vectors, rest) = self.out.split_at_mut(whole);
        for (index, out) in vectors.chunks_exact_mut(S::LANES).enumerate() {
            for (operand, input) in operands.iter_mut().zip(self.inputs) {
                *operand = simd.load(&input[index * S::LANES..]);
            }
            simd.store(out, self.function.apply(simd, operands));
        }
        if !rest.is_empty() {
            for (operand, input) in operands.iter_mut().zip(self.inputs) {
                *operand = simd.load_partial(&input[whole..]);
            }
            simd.store_partial(rest, self.function.apply(simd, operands));
        }
    }
}
