//! The vertices that zero, move and sum whole blocks. Other plugins' ops use them by name.
//!
//! Their fields are strided, so a transposed or selected view costs no gathering. Each is a supervisor vertex: a
//! block is a few short rows, and one call for it is far quicker to simulate than one for each worker.

mod copy;
mod fold;
#[cfg(test)]
mod tests;
mod walk;

use crate::functions::{Add, Max, Min};
use fold::Combine;
use std::marker::PhantomData;
use tilerun_sdk::{
    Bool, Cycles, DType, Element, Fields, Float, Input, List, Output, Result, Strided, Target, Traffic, Vertex,
    VertexKind, Worker, cycles, ensure, f16,
};

tilerun_sdk::register!(vertices:
    Zero<f32>, Zero<f16>, Zero<i32>, Zero<i16>, Zero<u32>, Zero<u16>, Zero<i8>, Zero<u8>, Zero<i64>,
    Transpose<f32>, Transpose<f16>, Transpose<i32>, Transpose<i16>, Transpose<u32>, Transpose<u16>,
    Rearrange<f32>, Rearrange<f16>, Rearrange<i32>, Rearrange<i16>, Rearrange<u32>, Rearrange<u16>,
    Transpose<i8>, Transpose<u8>, Rearrange<i8>, Rearrange<u8>,
    Transpose<f64>, Transpose<i64>, Transpose<Bool>, Rearrange<f64>, Rearrange<i64>, Rearrange<Bool>,
    Cast<f32, f32>, Cast<f32, f16>, Cast<f16, f32>, Cast<f16, f16>,
    Reduce<f32, f32>, Reduce<f32, f16>, Reduce<f16, f32>, Reduce<f16, f16>,
    Reduce<f32, f32, Max>, Reduce<f16, f16, Max>, Reduce<f32, f32, Min>, Reduce<f16, f16, Min>,
    ReduceAdd<f32, f32>, ReduceAdd<f32, f16>, ReduceAdd<f16, f32>, ReduceAdd<f16, f16>,
    ReduceMean<f32, f32>, ReduceMean<f32, f16>, ReduceMean<f16, f16>,
    ReduceRows<f32, f32>, ReduceRows<f32, f16>, ReduceRows<f16, f32>, ReduceRows<f16, f16>,
);

/// Sets tensors to zero.
#[derive(Fields)]
struct Zero<T: Element> {
    /// Any number of tensors.
    out: List<Strided<Output<T>>>,
}

impl<T: Element> Vertex for Zero<T> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        format!("popops::Zero<{}>", T::DTYPE.c_name())
    }

    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        (0..self.out.len()).for_each(|index| copy::zero(self.out.get_mut(index)));
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        let elements: usize = (0..self.out.len()).map(|index| self.out.shape(index).iter().product::<usize>()).sum();
        Cycles::new(cycles::zero(target, elements * size_of::<T>()))
    }
}

/// Converts between `float` and `half`, rounding to nearest. A value too large for `half` becomes an infinity.
#[derive(Fields)]
struct Cast<T: Float, O: Float> {
    /// Any shape.
    from: Strided<Input<T>>,
    /// The same shape.
    to: Strided<Output<O>>,
}

impl<T: Float, O: Float> Vertex for Cast<T, O> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        format!("popops::Cast<{},{}>", T::DTYPE.c_name(), O::DTYPE.c_name())
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let from = self.from.shape();
        let to = self.to.shape();
        ensure!(from == to, "cannot cast the shape {from:?} to {to:?}");
        copy::convert(worker.isa(), self.from.view(), self.to.view_mut());
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        Cycles::new(cycles::cast(target, self.to.len()))
    }
}

/// Copies between any two layouts of one shape.
#[derive(Fields)]
struct Rearrange<T: Element> {
    /// Any shape.
    from: Strided<Input<T>>,
    /// The same shape.
    to: Strided<Output<T>>,
}

impl<T: Element> Vertex for Rearrange<T> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        format!("popops::Rearrange<{}>", T::DTYPE.c_name())
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let from = self.from.shape();
        let to = self.to.shape();
        ensure!(from == to, "cannot copy the shape {from:?} to {to:?}");
        copy::copy(worker.isa(), self.from.view(), self.to.view_mut());
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        Cycles::new(target.copy_cycles((self.to.len() * size_of::<T>()) as u64))
    }
}

/// Transposes matrices.
#[derive(Fields)]
struct Transpose<T: Element> {
    /// `[matrices, rows, columns]`
    from: Strided<Input<T>>,
    /// `[matrices, columns, rows]`
    to: Strided<Output<T>>,
}

impl<T: Element> Vertex for Transpose<T> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        format!("popops::Transpose<{}>", T::DTYPE.c_name())
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let from = self.from.shape();
        let to = self.to.shape();
        let fits = matches!(*from, [matrices, rows, columns] if to == [matrices, columns, rows]);
        ensure!(fits, "cannot transpose the matrices of {from:?} to {to:?}");
        copy::transpose(worker.isa(), self.from.view(), self.to.view_mut());
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        Cycles::new(cycles::transpose(target, T::DTYPE, self.from.shape().try_into().unwrap_or_default()))
    }
}

/// Combines partials over their first axis. `Reduce` sums in `float` and rounds once; `ReduceMax` and `ReduceMin` give
/// NaN if any partial is.
#[derive(Fields)]
struct Reduce<P: Float, O: Float, C: Combine = Add> {
    /// `[depth, shape..]`
    partials: Strided<Input<P>>,
    /// `[shape..]`
    out: Strided<Output<O>>,
    combine: PhantomData<C>,
}

impl<P: Float, O: Float, C: Combine> Vertex for Reduce<P, O, C> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        format!("popops::Reduce{}<{},{}>", C::SUFFIX, P::DTYPE.c_name(), O::DTYPE.c_name())
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        reduce::<C, P, O>(worker, &self.partials, &mut self.out)
    }

    fn cycles(&self, target: &Target) -> Cycles {
        reduce_cycles(target, &self.partials, O::DTYPE, self.out.len())
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        self.out.len() * size_of::<f32>()
    }
}

fn reduce<C: Combine, P: Float, O: Float>(
    worker: &mut Worker,
    partials: &Strided<Input<P>>,
    out: &mut Strided<Output<O>>,
) -> Result<()> {
    let fits = partials.shape().get(1..) == Some(out.shape());
    ensure!(fits, "cannot reduce the first axis of {:?} to {:?}", partials.shape(), out.shape());
    fold::fold::<C, P, O>(worker.isa(), partials.view(), None, out.view_mut(), worker.scratch());
    Ok(())
}

fn reduce_cycles<P: Float>(target: &Target, partials: &Strided<Input<P>>, out: DType, outputs: usize) -> Cycles {
    let depth = partials.shape().first().copied().unwrap_or(0);
    let by_columns = |depth| cycles::reduce(target, P::DTYPE, out, depth, outputs);
    let in_runs = |depth| cycles::reduce_runs(target, P::DTYPE, depth, outputs);
    let are_runs = partials.strides().first() == Some(&1);
    let (cost, busy): (&dyn Fn(usize) -> u64, _) =
        if are_runs { (&in_runs, outputs) } else { (&by_columns, outputs.div_ceil(Target::vector_width(P::DTYPE))) };
    // Workers that would be idle can share the depth, but their totals then need a second compute set.
    let team = (target.workers / busy.max(1)).max(1);
    let shared = cost(depth.div_ceil(team)) + target.superstep_cycles(Traffic::default(), by_columns(team));
    Cycles::new(cost(depth).min(shared))
}

/// Like `Reduce`, for the partial sums of a product, which arrive a row from each tile.
#[derive(Fields)]
struct ReduceAdd<P: Float, O: Float> {
    /// `[depth, shape..]`
    partials: Strided<Input<P>>,
    /// `[shape..]`
    out: Strided<Output<O>>,
}

impl<P: Float, O: Float> Vertex for ReduceAdd<P, O> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        format!("popops::ReduceAdd<{},{}>", P::DTYPE.c_name(), O::DTYPE.c_name())
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        reduce::<Add, P, O>(worker, &self.partials, &mut self.out)
    }

    fn cycles(&self, target: &Target) -> Cycles {
        let depth = self.partials.shape().first().copied().unwrap_or(0);
        Cycles::new(cycles::reduce_add(target, P::DTYPE, O::DTYPE, depth, self.out.len()))
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        self.out.len() * size_of::<f32>()
    }
}

/// Sums partials over their first axis in `float`, divides, and rounds once.
#[derive(Fields)]
struct ReduceMean<P: Float, O: Float> {
    /// `[depth, shape..]`
    partials: Strided<Input<P>>,
    /// `[shape..]`
    out: Strided<Output<O>>,
    /// How many elements went into each sum.
    count: u64,
}

impl<P: Float, O: Float> Vertex for ReduceMean<P, O> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        format!("popops::ReduceMean<{},{}>", P::DTYPE.c_name(), O::DTYPE.c_name())
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let partials = self.partials.shape();
        let out = self.out.shape();
        let count = self.count as f32;
        ensure!(partials.get(1..) == Some(out), "cannot reduce the first axis of {partials:?} to {out:?}");
        let divide = |sums: &mut [f32]| sums.iter_mut().for_each(|sum| *sum /= count);
        let partials = self.partials.view();
        let out = self.out.view_mut();
        fold::fold_and_finish::<Add, P, O>(worker.isa(), partials, None, out, worker.scratch(), divide);
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        // The accumulators are scaled as they are stored, at no cost.
        reduce_cycles(target, &self.partials, O::DTYPE, self.out.len())
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        self.out.len() * size_of::<f32>()
    }
}

/// Sums runs of partial rows, in `float`, and rounds once.
#[derive(Fields)]
struct ReduceRows<P: Float, O: Float> {
    /// `[sum of counts, shape..]`
    partials: Strided<Input<P>>,
    /// How many of the next partial rows make each row of `out`. A row with none is zero.
    counts: Input<u16>,
    /// `[rows, shape..]`
    out: Strided<Output<O>>,
}

impl<P: Float, O: Float> Vertex for ReduceRows<P, O> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        format!("popops::ReduceRows<{},{}>", P::DTYPE.c_name(), O::DTYPE.c_name())
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let partials = self.partials.shape();
        let out = self.out.shape();
        let rows = self.counts.len();
        let total: usize = self.counts.iter().map(|&count| usize::from(count)).sum();
        ensure!(
            partials.first() == Some(&total) && out.first() == Some(&rows) && partials[1..] == out[1..],
            "{rows} counts that add up to {total} cannot reduce {partials:?} to {out:?}"
        );
        fold::fold::<Add, P, O>(
            worker.isa(),
            self.partials.view(),
            Some(&self.counts),
            self.out.view_mut(),
            worker.scratch(),
        );
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        Cycles::new(cycles::reduce_rows(target, P::DTYPE, self.partials.len(), self.out.len()))
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        self.out.len() * size_of::<f32>()
    }
}
