//! Vertices that walk each line of a tensor an element at a time. A line runs along the first axis.

use crate::number::{Integer, Number};
use std::marker::PhantomData;
use tilerun_sdk::{
    Cycles, Element, Fields, Input, Output, Result, Strided, Target, Tensor, Vertex, VertexKind, View, ViewMut, Worker,
    ensure, f16,
};

tilerun_sdk::register!(vertices:
    ArgMax<f32>, ArgMax<f16>, ArgMax<i32>, ArgMax<i64>,
    CumSum<f32>, CumSum<f16>, CumSum<i32>, CumSum<i64>, CumSum<i32, true>, CumSum<i64, true>,
    ReduceInts<IntSum, i32>, ReduceInts<WrappingSum, i32>, ReduceInts<IntMax, i32>, ReduceInts<IntMin, i32>,
    ReduceInts<IntSum, i64>, ReduceInts<WrappingSum, i64>, ReduceInts<IntMax, i64>, ReduceInts<IntMin, i64>,
    ReduceInts<IntProduct, i32>, ReduceInts<WrappingProduct, i32>,
    ReduceInts<IntProduct, i64>, ReduceInts<WrappingProduct, i64>,
    ProductOfFloats<f32, f32>, ProductOfFloats<f32, f16>, ProductOfFloats<f16, f32>, ProductOfFloats<f16, f16>,
    MeanOfInts<i32>, MeanOfInts<i64>, IntegerNorm<i32>, IntegerNorm<i64>,
);

/// Workers share the lines, and take `each` instructions for an element.
fn line_cycles(target: &Target, shape: &[usize], each: usize) -> Cycles {
    const TO_ENTER: usize = 20;
    const TO_START_A_LINE: usize = 12;
    let (length, others) = shape.split_first().unwrap_or((&0, &[]));
    let lines = others.iter().product::<usize>();
    let workers = target.workers;
    let instructions = |worker| TO_ENTER + (lines + worker) / workers * (TO_START_A_LINE + each * length);
    Cycles::busiest((0..workers).map(|worker| (workers * instructions(worker)) as u64))
}

/// Calls `visit` with each line of `x` and what `out` has at the same place: a line, or one element.
fn for_each_line<A: Element, B: Element>(
    x: View<A>,
    mut out: ViewMut<B>,
    mut visit: impl FnMut(View<A>, ViewMut<B>) -> Result<()>,
) -> Result<()> {
    let rank = x.shape().len();
    let out_rank = out.shape().len();
    let fits = rank > 0 && (out.shape() == x.shape() || out.shape() == &x.shape()[1..]);
    ensure!(fits, "the lines of {:?} cannot make {:?}", x.shape(), out.shape());
    ensure!(x.selection().is_none() && out.view().selection().is_none(), "lines cannot be taken from selected rows");
    let others = &x.shape()[1..];
    // 1 if `out` has the line's axis too, and 0 if not.
    let line_axes = out_rank + 1 - rank;
    let mut index = [0; Tensor::MAX_RANK];
    for _ in 0..others.iter().product() {
        let offset = |strides: &[usize]| strides.iter().zip(index).map(|(stride, index)| stride * index).sum::<usize>();
        let from = offset(&x.strides()[1..]);
        let to = offset(&out.strides()[line_axes..]);
        // SAFETY: the index is inside both views, so these are their own elements, and `out` is borrowed exclusively.
        let (line, result) = unsafe {
            let line = View::from_raw_parts(x.as_ptr().wrapping_add(from), &x.shape()[..1], &x.strides()[..1], None);
            let first = out.as_mut_ptr().wrapping_add(to);
            (line, ViewMut::from_raw_parts(first, &out.shape()[..line_axes], &out.strides()[..line_axes], None))
        };
        visit(line, result)?;
        for (index, size) in index.iter_mut().zip(others).rev() {
            *index = (*index + 1) % size;
            if *index > 0 {
                break;
            }
        }
    }
    Ok(())
}

fn elements<T: Element>(line: View<'_, T>) -> impl Iterator<Item = T> {
    (0..line.len()).map(move |index| line.get([index]))
}

/// Finds where each line has its greatest or its least element. NaN beats any number.
#[derive(Fields)]
struct ArgMax<T: Element> {
    /// `[length, shape..]`
    x: Strided<Input<T>>,
    /// `[shape..]`
    out: Strided<Output<i32>>,
    /// Whether the last of equal elements is taken, and not the first.
    last: bool,
    /// Whether it finds the least.
    least: bool,
}

impl<T: Element> Vertex for ArgMax<T> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        format!("popops::ArgMax<{}>", T::DTYPE.c_name())
    }

    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        let is_nan = |value: T| value.partial_cmp(&value).is_none();
        let is_beyond = |new: T, old: T| if self.least { new < old } else { new > old };
        let beats = |new: T, old: T| match self.last {
            true => is_beyond(new, old) || new == old || is_nan(new),
            false => is_beyond(new, old) || (is_nan(new) && !is_nan(old)),
        };
        for_each_line(self.x.view(), self.out.view_mut(), |line, mut out| {
            let best = elements(line).zip(0..).reduce(|old, new| if beats(new.0, old.0) { new } else { old });
            out.fill(best.map_or(0, |(_, place)| place));
            Ok(())
        })
    }

    fn cycles(&self, target: &Target) -> Cycles {
        // A load, a comparison, two conditional moves and the count.
        line_cycles(target, self.x.shape(), 5)
    }
}

/// Sets each element of a line to the sum of those up to it. An integer that overflows is an error for `CumSum`, and
/// keeps its low bits for `WrappingCumSum`.
#[derive(Fields)]
struct CumSum<T: Number, const WRAPS: bool = false> {
    /// `[length, shape..]`
    x: Strided<Input<T>>,
    /// The same shape.
    out: Strided<Output<T>>,
    /// Whether a sum leaves its own element out.
    exclusive: bool,
    /// Whether sums start from the line's end.
    reverse: bool,
}

impl<T: Number, const WRAPS: bool> CumSum<T, WRAPS> {
    /// Sums in a wider type.
    fn add_up<S>(&mut self, widen: impl Fn(T) -> S, narrow: impl Fn(S) -> Result<T>) -> Result<()>
    where
        S: Copy + Default + std::ops::Add<Output = S>,
    {
        for_each_line(self.x.view(), self.out.view_mut(), |line, mut out| {
            let length = line.len();
            let mut before = S::default();
            for place in (0..length).map(|step| if self.reverse { length - 1 - step } else { step }) {
                let after = before + widen(line.get([place]));
                *out.get_mut([place]) = narrow(if self.exclusive { before } else { after })?;
                before = after;
            }
            Ok(())
        })
    }
}

fn store_integer<T: Number>(sum: i128, wraps: bool) -> Result<T> {
    let (low_bits, _) = T::from_integer(sum as i64);
    if wraps || i128::from(low_bits.to_integer()) == sum { Ok(low_bits) } else { Err(T::refusal(&sum)) }
}

impl<T: Number, const WRAPS: bool> Vertex for CumSum<T, WRAPS> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        format!("popops::{}CumSum<{}>", if WRAPS { "Wrapping" } else { "" }, T::DTYPE.c_name())
    }

    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        ensure!(self.x.shape() == self.out.shape(), "x is {:?}, but out is {:?}", self.x.shape(), self.out.shape());
        if T::DTYPE.is_real() {
            self.add_up(T::to_real, |sum| Ok(T::from_real(sum).0))
        } else {
            self.add_up(|x| i128::from(x.to_integer()), |sum| store_integer(sum, WRAPS))
        }
    }

    fn cycles(&self, target: &Target) -> Cycles {
        // A load, an addition and a store.
        line_cycles(target, self.x.shape(), 3)
    }
}

/// A way to combine any number of integers.
trait IntFold: 'static {
    /// What follows `Reduce` in its vertex's name.
    const SUFFIX: &str;

    fn fold<T: Integer>(ints: impl Iterator<Item = T>) -> i128;
}

macro_rules! int_folds {
    ($($fold:ident $suffix:literal, |$ints:ident| $value:expr;)*) => {$(
        struct $fold;

        impl IntFold for $fold {
            const SUFFIX: &str = $suffix;

            fn fold<T: Integer>($ints: impl Iterator<Item = T>) -> i128 {
                $value
            }
        }
    )*};
}

int_folds! {
    IntSum "", |ints| ints.map(|int| i128::from(int.to_integer())).sum();
    WrappingSum "Wrapping", |ints| T::from_integer(IntSum::fold(ints) as i64).0.to_integer().into();
    IntProduct "Product", |ints| ints.map(|int| i128::from(int.to_integer())).fold(1, i128::saturating_mul);
    WrappingProduct "WrappingProduct",
        |ints| T::from_integer(ints.map(T::to_integer).fold(1, i64::wrapping_mul)).0.to_integer().into();
    IntMax "Max", |ints| ints.fold(T::LEAST, T::max).to_integer().into();
    IntMin "Min", |ints| ints.fold(T::GREATEST, T::min).to_integer().into();
}

fn reduce_ints<F: IntFold, T: Integer>(partials: View<T>, out: ViewMut<T>, divisor: i64) -> Result<()> {
    for_each_line(partials, out, |line, mut out| {
        out.fill(store_integer(F::fold(elements(line)) / i128::from(divisor), false)?);
        Ok(())
    })
}

/// A load and one instruction to combine it.
const REDUCE_INSTRUCTIONS: usize = 2;

/// Combines integers over their first axis. A sum or a product that overflows is an error, unless the vertex wraps.
#[derive(Fields)]
struct ReduceInts<F: IntFold, T: Integer> {
    /// `[depth, shape..]`
    partials: Strided<Input<T>>,
    /// `[shape..]`
    out: Strided<Output<T>>,
    fold: PhantomData<F>,
}

impl<F: IntFold, T: Integer> Vertex for ReduceInts<F, T> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        format!("popops::Reduce{}<{1},{1}>", F::SUFFIX, T::DTYPE.c_name())
    }

    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        reduce_ints::<F, T>(self.partials.view(), self.out.view_mut(), 1)
    }

    fn cycles(&self, target: &Target) -> Cycles {
        line_cycles(target, self.partials.shape(), REDUCE_INSTRUCTIONS)
    }
}

/// Multiplies floating-point numbers over their first axis, and rounds once.
#[derive(Fields)]
struct ProductOfFloats<P: Number, O: Number> {
    /// `[depth, shape..]`
    partials: Strided<Input<P>>,
    /// `[shape..]`
    out: Strided<Output<O>>,
}

impl<P: Number, O: Number> Vertex for ProductOfFloats<P, O> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        format!("popops::ReduceProduct<{},{}>", P::DTYPE.c_name(), O::DTYPE.c_name())
    }

    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        for_each_line(self.partials.view(), self.out.view_mut(), |line, mut out| {
            out.fill(O::from_real(elements(line).map(P::to_real).product()).0);
            Ok(())
        })
    }

    fn cycles(&self, target: &Target) -> Cycles {
        line_cycles(target, self.partials.shape(), REDUCE_INSTRUCTIONS)
    }
}

/// Sums integers over their first axis, divides, and cuts toward zero.
#[derive(Fields)]
struct MeanOfInts<T: Integer> {
    /// `[depth, shape..]`
    partials: Strided<Input<T>>,
    /// `[shape..]`
    out: Strided<Output<T>>,
    /// How many elements went into each sum.
    count: i64,
}

impl<T: Integer> Vertex for MeanOfInts<T> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        format!("popops::ReduceMean<{0},{0}>", T::DTYPE.c_name())
    }

    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        ensure!(self.count > 0, "count must be at least 1, not {}", self.count);
        reduce_ints::<IntSum, T>(self.partials.view(), self.out.view_mut(), self.count)
    }

    fn cycles(&self, target: &Target) -> Cycles {
        line_cycles(target, self.partials.shape(), REDUCE_INSTRUCTIONS)
    }
}

/// Finds the square root of the sum of each line's squares, rounded down.
#[derive(Fields)]
struct IntegerNorm<T: Integer> {
    /// `[length, shape..]`
    x: Strided<Input<T>>,
    /// `[shape..]`
    out: Strided<Output<T>>,
}

impl<T: Integer> Vertex for IntegerNorm<T> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        format!("popops::IntegerNorm<{}>", T::DTYPE.c_name())
    }

    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        for_each_line(self.x.view(), self.out.view_mut(), |line, mut out| {
            // The root of a sum that saturates is too large for any type.
            let squares = elements(line).map(|x| i128::from(x.to_integer()).pow(2));
            let Some(norm) = T::exactly(squares.fold(0, i128::saturating_add).isqrt()) else {
                return Err(T::refusal(&format_args!("a norm")));
            };
            out.fill(norm);
            Ok(())
        })
    }

    fn cycles(&self, target: &Target) -> Cycles {
        // A load, and a product and a sum of several words each.
        line_cycles(target, self.x.shape(), 12)
    }
}
