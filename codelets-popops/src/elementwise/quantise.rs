//! The vertices that go between floats and the bytes that stand for them. A byte q stands for (q - zero)·scale.
//!
//! An IPU has no vector instructions for bytes, so each costs a loop over single elements.

use super::{
    binary_cycles, check_shapes,
    chunks::{self, Buffers, Reader},
};
use crate::functions::Cost;
use bytemuck::{cast_slice, cast_slice_mut};
use tilerun_kernels::integer::{self, Coding};
use tilerun_sdk::{
    Cycles, DType, Element, Fields, Input, Output, Result, Strided, Target, Vertex, VertexKind, Worker, bail,
};

tilerun_sdk::register!(vertices:
    Quantise<i8>, Quantise<u8>, Dequantise<i8>, Dequantise<u8>, QuantisedAdd<i8>, QuantisedAdd<u8>, Extremes, ChooseCoding,
);

/// Load, divide, round, add, two bounds, convert, and merge the byte into its word.
const ENCODE: u64 = 10;
/// Load, convert, subtract, multiply and store.
const DECODE: u64 = 5;

fn element_cycles(target: &Target, instructions: u64, elements: usize) -> Cycles {
    binary_cycles(target, Cost::element(instructions, instructions), DType::Float, elements)
}

fn is_signed<T: Element>() -> bool {
    T::DTYPE == DType::Int8
}

/// round(x/scale) + zero, held to the type's range. All fields have one shape.
#[derive(Fields)]
struct Quantise<T: Element> {
    x: Strided<Input<f32>>,
    scale: Strided<Input<f32>>,
    zero: Strided<Input<f32>>,
    out: Strided<Output<T>>,
}

impl<T: Element> Vertex for Quantise<T> {
    const KIND: VertexKind = VertexKind::Multi;

    fn name() -> String {
        format!("popops::Quantise<{}>", T::DTYPE.c_name())
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let inputs = [&self.x, &self.scale, &self.zero];
        check_shapes(&inputs.map(Strided::shape), self.out.shape())?;
        let isa = worker.isa();
        let share = worker.share::<T>(self.out.len());
        chunks::for_each_chunk(
            inputs.map(Strided::view),
            self.out.view_mut(),
            share,
            Buffers::of(worker),
            &|inputs, out| {
                integer::quantise(isa, inputs, is_signed::<T>(), cast_slice_mut(out));
                Ok(())
            },
        )
    }

    fn cycles(&self, target: &Target) -> Cycles {
        element_cycles(target, ENCODE, self.out.len())
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        chunks::scratch_bytes::<f32, T>(3)
    }
}

/// (x - zero)·scale. All fields have one shape.
#[derive(Fields)]
struct Dequantise<T: Element> {
    x: Strided<Input<T>>,
    scale: Strided<Input<f32>>,
    zero: Strided<Input<f32>>,
    out: Strided<Output<f32>>,
}

impl<T: Element> Vertex for Dequantise<T> {
    const KIND: VertexKind = VertexKind::Multi;

    fn name() -> String {
        format!("popops::Dequantise<{}>", T::DTYPE.c_name())
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        check_shapes(&[self.x.shape(), self.scale.shape(), self.zero.shape()], self.out.shape())?;
        let isa = worker.isa();
        let share = worker.share::<f32>(self.out.len());
        let mut buffers = Buffers::of(worker);
        let mut x = Reader::new(self.x.view(), &mut buffers);
        let [mut scale, mut zero] = [&self.scale, &self.zero].map(|input| Reader::new(input.view(), &mut buffers));
        chunks::write(self.out.view_mut(), share, true, buffers, &mut |chunk, out| {
            let coding = [scale.read(chunk.clone()), zero.read(chunk.clone())];
            integer::dequantise(isa, cast_slice(x.read(chunk)), is_signed::<T>(), coding, out);
            Ok(())
        })
    }

    fn cycles(&self, target: &Target) -> Cycles {
        element_cycles(target, DECODE, self.out.len())
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        chunks::scratch_bytes::<f32, f32>(2) + chunks::buffer_bytes::<T>()
    }
}

/// Quantises the sum of what a and b stand for. All fields have one shape, and each scale and zero repeats one number.
#[derive(Fields)]
struct QuantisedAdd<T: Element> {
    a: Strided<Input<T>>,
    a_scale: Strided<Input<f32>>,
    a_zero: Strided<Input<f32>>,
    b: Strided<Input<T>>,
    b_scale: Strided<Input<f32>>,
    b_zero: Strided<Input<f32>>,
    scale: Strided<Input<f32>>,
    zero: Strided<Input<f32>>,
    out: Strided<Output<T>>,
}

fn repeated_number(field: &Strided<Input<f32>>) -> Result<f32> {
    let mut view = field.view();
    while view.shape().first().is_some_and(|&size| size > 0) {
        view = view.at(0);
    }
    let Some(&[number]) = view.as_slice() else { bail!("a scale or a zero point is empty") };
    Ok(number)
}

impl<T: Element> Vertex for QuantisedAdd<T> {
    const KIND: VertexKind = VertexKind::Multi;

    fn name() -> String {
        format!("popops::QuantisedAdd<{}>", T::DTYPE.c_name())
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        check_shapes(&[self.a.shape(), self.b.shape()], self.out.shape())?;
        let coding = |scale, zero| -> Result<Coding> {
            Ok(Coding { scale: repeated_number(scale)?, zero: repeated_number(zero)?, is_signed: is_signed::<T>() })
        };
        let codings = [
            coding(&self.a_scale, &self.a_zero)?,
            coding(&self.b_scale, &self.b_zero)?,
            coding(&self.scale, &self.zero)?,
        ];
        let isa = worker.isa();
        let share = worker.share::<T>(self.out.len());
        let terms = [self.a.view(), self.b.view()];
        chunks::for_each_chunk(terms, self.out.view_mut(), share, Buffers::of(worker), &|terms, out| {
            integer::add(isa, terms.map(cast_slice), codings, cast_slice_mut(out));
            Ok(())
        })
    }

    fn cycles(&self, target: &Target) -> Cycles {
        element_cycles(target, 2 * DECODE + ENCODE, self.out.len())
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        chunks::scratch_bytes::<T, T>(2)
    }
}

/// Finds the least and the greatest of x and zero.
#[derive(Fields)]
struct Extremes {
    /// Any shape.
    x: Input<f32>,
    /// Those two numbers.
    out: Output<f32>,
}

/// The workers each keep two running extremes of whole vectors, and one of them then combines theirs.
fn search_cycles(target: &Target, elements: usize) -> Cycles {
    binary_cycles(target, Cost::vector(2, 2), DType::Float, elements)
        + Cycles::instructions(target, 2 * target.workers as u64)
}

fn set_pair(out: &mut [f32], pair: [f32; 2]) -> Result<()> {
    let Ok(out) = <&mut [f32; 2]>::try_from(out) else { bail!("out must have two elements") };
    *out = pair;
    Ok(())
}

impl Vertex for Extremes {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        "popops::Extremes".into()
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        set_pair(&mut self.out, integer::extremes(worker.isa(), &self.x))
    }

    fn cycles(&self, target: &Target) -> Cycles {
        search_cycles(target, self.x.len())
    }
}

/// Finds the scale and the zero point with which uint8 just covers x and zero.
#[derive(Fields)]
struct ChooseCoding {
    /// Any shape.
    x: Input<f32>,
    /// Those two numbers.
    out: Output<f32>,
}

impl Vertex for ChooseCoding {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        "popops::ChooseCoding".into()
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let Coding { scale, zero, .. } = Coding::covering(integer::extremes(worker.isa(), &self.x));
        set_pair(&mut self.out, [scale, zero])
    }

    fn cycles(&self, target: &Target) -> Cycles {
        search_cycles(target, self.x.len()) + Cycles::instructions(target, ENCODE)
    }
}
