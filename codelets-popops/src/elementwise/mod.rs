//! Element-wise multi-vertices. Each worker takes whole 64-bit vectors of the result, and the last also what is left.

mod chunks;
mod convert;
mod quantise;
#[cfg(test)]
mod tests;

use crate::{
    functions::{AddScaled, Clip, Cost, Function, HardSigmoid, LeakyRelu, Pow, SliceFunction, no_integer},
    number::Integer,
    powers,
};
use chunks::{Buffers, Reader};
use std::marker::PhantomData;
use tilerun_sdk::{
    Cycles, DType, Element, Fields, Input, Output, Result, Strided, Target, Vertex, VertexKind, Worker, ensure, f16,
};

// The ops register `Unary` and `Binary` for the types that they take.
tilerun_sdk::register!(vertices:
    ScaledAdd<f32>, ScaledAdd<f16>, Select<f32>, Select<f16>, Select<i32>, Select<i64>,
    RealPower<i32>, RealPower<i64>,
    Parametric<Clip, f32>, Parametric<LeakyRelu, f32>, Parametric<HardSigmoid, f32>,
    Parametric<Clip, f16>, Parametric<LeakyRelu, f16>, Parametric<HardSigmoid, f16>,
);

/// Applies a function to each element.
#[derive(Fields)]
pub(crate) struct Unary<F: SliceFunction<T, 1> + Default, T: Element> {
    /// Any shape.
    x: Strided<Input<T>>,
    /// The same shape.
    out: Strided<Output<F::Out>>,
}

impl<F: SliceFunction<T, 1> + Default, T: Element> Vertex for Unary<F, T> {
    const KIND: VertexKind = VertexKind::Multi;

    fn name() -> String {
        format!("popops::Unary<{},{}>", F::NAME, T::DTYPE.c_name())
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        apply([&self.x], &mut self.out, worker, F::default())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        unary_cycles(target, F::cost(T::DTYPE), T::DTYPE, self.out.len())
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        chunks::scratch_bytes::<T, F::Out>(1)
    }
}

/// Applies a function with two parameters to each element.
#[derive(Fields)]
struct Parametric<F: SliceFunction<T, 1, Out = T> + From<[f32; 2]>, T: Element> {
    /// Any shape.
    x: Strided<Input<T>>,
    /// The same shape.
    out: Strided<Output<T>>,
    /// The lower bound of `clip`, or the slope of another function.
    alpha: f32,
    /// The upper bound of `clip`, or the value of `hard_sigmoid` at zero.
    beta: f32,
    function: PhantomData<F>,
}

impl<F: SliceFunction<T, 1, Out = T> + From<[f32; 2]>, T: Element> Vertex for Parametric<F, T> {
    const KIND: VertexKind = VertexKind::Multi;

    fn name() -> String {
        format!("popops::Parametric<{},{}>", F::NAME, T::DTYPE.c_name())
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        apply([&self.x], &mut self.out, worker, F::from([self.alpha, self.beta]))
    }

    fn cycles(&self, target: &Target) -> Cycles {
        unary_cycles(target, F::COST, T::DTYPE, self.out.len())
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        chunks::scratch_bytes::<T, T>(1)
    }
}

/// Applies a function to each pair of elements.
#[derive(Fields)]
pub(crate) struct Binary<F: SliceFunction<T, 2> + Default, T: Element> {
    /// Any shape.
    a: Strided<Input<T>>,
    /// The same shape.
    b: Strided<Input<T>>,
    /// The same shape.
    out: Strided<Output<F::Out>>,
}

impl<F: SliceFunction<T, 2> + Default, T: Element> Vertex for Binary<F, T> {
    const KIND: VertexKind = VertexKind::Multi;

    fn name() -> String {
        format!("popops::Binary<{},{}>", F::NAME, T::DTYPE.c_name())
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        apply([&self.a, &self.b], &mut self.out, worker, F::default())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        binary_cycles(target, F::cost(T::DTYPE), T::DTYPE, self.out.len())
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        chunks::scratch_bytes::<T, F::Out>(2)
    }
}

/// Sets out to a + scale·b.
#[derive(Fields)]
struct ScaledAdd<T: Element> {
    /// Any shape.
    a: Strided<Input<T>>,
    /// The same shape.
    b: Strided<Input<T>>,
    /// The same shape.
    out: Strided<Output<T>>,
    /// What b is multiplied by.
    scale: f32,
}

impl<T: Element> Vertex for ScaledAdd<T>
where
    AddScaled: SliceFunction<T, 2, Out = T>,
{
    const KIND: VertexKind = VertexKind::Multi;

    fn name() -> String {
        format!("popops::ScaledAdd<{}>", T::DTYPE.c_name())
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        apply([&self.a, &self.b], &mut self.out, worker, AddScaled(self.scale))
    }

    fn cycles(&self, target: &Target) -> Cycles {
        binary_cycles(target, AddScaled::COST, T::DTYPE, self.out.len())
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        chunks::scratch_bytes::<T, T>(2)
    }
}

/// Sets out to a where the condition is not 0, and to b elsewhere.
#[derive(Fields)]
struct Select<T: Element> {
    /// Any shape.
    condition: Strided<Input<i32>>,
    /// The same shape.
    a: Strided<Input<T>>,
    /// The same shape.
    b: Strided<Input<T>>,
    /// The same shape.
    out: Strided<Output<T>>,
}

impl<T: Element> Vertex for Select<T> {
    const KIND: VertexKind = VertexKind::Multi;

    fn name() -> String {
        format!("popops::Select<{}>", T::DTYPE.c_name())
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        check_shapes(&[self.condition.shape(), self.a.shape(), self.b.shape()], self.out.shape())?;
        let share = worker.share::<T>(self.out.len());
        let mut buffers = Buffers::of(worker);
        let mut conditions = Reader::new(self.condition.view(), &mut buffers);
        let [mut a, mut b] = [&self.a, &self.b].map(|input| Reader::new(input.view(), &mut buffers));
        chunks::write(self.out.view_mut(), share, true, buffers, &mut |chunk, out| {
            let choices = a.read(chunk.clone()).iter().zip(b.read(chunk.clone()));
            for ((out, &condition), (&a, &b)) in out.iter_mut().zip(conditions.read(chunk)).zip(choices) {
                *out = std::hint::select_unpredictable(condition != 0, a, b);
            }
            Ok(())
        })
    }

    fn cycles(&self, target: &Target) -> Cycles {
        binary_cycles(target, Cost::SCALAR_LOOP, T::DTYPE, self.out.len())
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        chunks::scratch_bytes::<T, T>(2) + chunks::buffer_bytes::<i32>()
    }
}

/// Raises integers to powers that are floats, and cuts the results toward zero.
#[derive(Fields)]
struct RealPower<T: Integer> {
    /// Any shape.
    a: Strided<Input<T>>,
    /// The same shape.
    b: Strided<Input<f32>>,
    /// The same shape.
    out: Strided<Output<T>>,
    /// Whether a whole power that overflows keeps its low bits. If not, it is an error.
    wraps: bool,
}

impl<T: Integer> Vertex for RealPower<T> {
    const KIND: VertexKind = VertexKind::Multi;

    fn name() -> String {
        format!("popops::RealPower<{}>", T::DTYPE.c_name())
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        check_shapes(&[self.a.shape(), self.b.shape()], self.out.shape())?;
        let share = worker.share::<T>(self.out.len());
        let mut buffers = Buffers::of(worker);
        let mut bases = Reader::new(self.a.view(), &mut buffers);
        let mut exponents = Reader::new(self.b.view(), &mut buffers);
        chunks::write(self.out.view_mut(), share, true, buffers, &mut |chunk, out| {
            for ((out, &base), &exponent) in out.iter_mut().zip(bases.read(chunk.clone())).zip(exponents.read(chunk)) {
                let refusal = || no_integer(Pow::NAME, &[&base as &dyn std::fmt::Debug, &exponent], T::DTYPE);
                *out = powers::real(base, exponent, self.wraps).ok_or_else(refusal)?;
            }
            Ok(())
        })
    }

    fn cycles(&self, target: &Target) -> Cycles {
        binary_cycles(target, Pow::COST, T::DTYPE, self.out.len())
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        chunks::scratch_bytes::<T, T>(1) + chunks::buffer_bytes::<f32>()
    }
}

fn unary_cycles(target: &Target, cost: Cost, dtype: DType, elements: usize) -> Cycles {
    Cycles::new(20) + worker_cycles(target, 17, cost, dtype, elements)
}

fn binary_cycles(target: &Target, cost: Cost, dtype: DType, elements: usize) -> Cycles {
    Cycles::new(11) + worker_cycles(target, if dtype == DType::Float { 29 } else { 26 }, cost, dtype, elements)
}

fn worker_cycles(target: &Target, setup: u64, cost: Cost, dtype: DType, elements: usize) -> Cycles {
    let steps = elements.div_ceil(if cost.vectorised { Target::vector_width(dtype) } else { 1 });
    let step = cost.step[usize::from(dtype == DType::Half)];
    let workers = target.workers;
    let instructions = |worker| setup + cost.setup + step * ((steps + worker) / workers) as u64;
    Cycles::busiest((0..workers).map(|worker| workers as u64 * instructions(worker)))
}

fn check_shapes(inputs: &[&[usize]], out: &[usize]) -> Result<()> {
    for &input in inputs {
        ensure!(input == out, "an operand is {input:?}, but the result is {out:?}");
    }
    Ok(())
}

/// Computes this worker's share of `out`.
fn apply<F: SliceFunction<T, N>, T: Element, const N: usize>(
    inputs: [&Strided<Input<T>>; N],
    out: &mut Strided<Output<F::Out>>,
    worker: &mut Worker,
    function: F,
) -> Result<()> {
    check_shapes(&inputs.map(Strided::shape), out.shape())?;
    let isa = worker.isa();
    let share = worker.share::<F::Out>(out.len());
    chunks::for_each_chunk(inputs.map(Strided::view), out.view_mut(), share, Buffers::of(worker), &|inputs, out| {
        function.fill(isa, inputs, out)
    })
}
