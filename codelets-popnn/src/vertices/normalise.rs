//! Softmax and norms of whole rows.

use super::matrices::{matrix, matrix_mut, sizes};
use crate::costs;
use tilerun_kernels::{
    matrix::{self, Matrix, MatrixMut},
    rows::normalise::{Formula, normalise, scratch_len},
};
use tilerun_sdk::{
    Cycles, Fields, Float, Input, Isa, List, Output, Result, Strided, Target, Vertex, VertexKind, View, ViewMut,
    Worker, ensure, f16,
};

tilerun_sdk::register!(vertices: Softmax<f32>, Softmax<f16>, Norm<f32>, Norm<f16>);

/// Sets each row to its softmax.
#[derive(Fields)]
struct Softmax<T: Float> {
    /// `[..., rows, columns]`
    x: Strided<Input<T>>,
    /// The same shape.
    out: Strided<Output<T>>,
    /// Whether the result is the softmax's logarithm.
    log: bool,
}

impl<T: Float> Vertex for Softmax<T> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        format!("popnn::Softmax<{}>", T::DTYPE.c_name())
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        apply(worker.isa(), Formula::Softmax { log: self.log }, self.x.view(), self.out.view_mut(), worker.scratch())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        Cycles::new(costs::softmax(target, T::DTYPE, all_rows(self.x.shape())))
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        row_scratch(&self.x) * size_of::<f32>()
    }
}

/// Divides each row by the root of its mean square, and then scales and shifts each column.
#[derive(Fields)]
struct Norm<T: Float> {
    /// `[..., rows, columns]`
    x: Strided<Input<T>>,
    /// None, the scale, or the scale and the bias: each `[columns]`.
    weights: List<Input<T>>,
    /// The shape of x.
    out: Strided<Output<T>>,
    /// Whether each row's mean is first taken from it.
    centre: bool,
    /// What is added to the mean square.
    epsilon: f32,
}

impl<T: Float> Vertex for Norm<T> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        format!("popnn::Norm<{}>", T::DTYPE.c_name())
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let isa = worker.isa();
        let [_, columns] = all_rows(self.x.shape());
        let fit = self.weights.len() <= 2 && self.weights.iter().all(|weights| weights.len() == columns);
        ensure!(fit, "the weights must be at most two vectors of {columns} elements");
        let (scratch, rest) = worker.scratch::<f32>().split_at_mut(row_scratch(&self.x));
        let (scale, bias) = rest[..2 * columns].split_at_mut(columns);
        let mut given = self.weights.iter();
        for (floats, neutral) in [(&mut *scale, 1.0), (&mut *bias, -0.0)] {
            let shape = [1, columns];
            match given.next() {
                Some(given) => {
                    matrix::copy(isa, Matrix::new(given, shape, columns), MatrixMut::new(floats, shape, columns))
                }
                None => floats.fill(neutral),
            }
        }
        let formula = Formula::Norm { centre: self.centre, epsilon: self.epsilon, scale, bias };
        apply(isa, formula, self.x.view(), self.out.view_mut(), scratch)
    }

    fn cycles(&self, target: &Target) -> Cycles {
        Cycles::new(costs::norm(target, T::DTYPE, all_rows(self.x.shape()), self.centre, self.weights.len()))
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        (row_scratch(&self.x) + 2 * all_rows(self.x.shape())[1]) * size_of::<f32>()
    }
}

fn all_rows(shape: &[usize]) -> [usize; 2] {
    let (matrices, [rows, columns]) = sizes(shape);
    [matrices * rows, columns]
}

fn row_scratch<T: Float>(x: &Strided<Input<T>>) -> usize {
    scratch_len(all_rows(x.shape())[1], has_contiguous_columns(x.strides()))
}

/// It asks only the strides, which every piece of a tensor shares, so no result depends on how the rows were cut.
fn has_contiguous_columns(strides: &[usize]) -> bool {
    matches!(strides, [.., 1, column_stride] if *column_stride != 1)
}

fn apply<T: Float>(isa: Isa, formula: Formula, x: View<T>, mut out: ViewMut<T>, scratch: &mut [f32]) -> Result<()> {
    let shape = x.shape();
    ensure!(shape.len() >= 2 && shape == out.shape(), "the rows of {shape:?} cannot make {:?}", out.shape());
    let by_columns = has_contiguous_columns(x.strides()) && has_contiguous_columns(out.strides());
    for number in 0..sizes(shape).0 {
        normalise(isa, formula, matrix(x, number), matrix_mut(&mut out, number), by_columns, scratch);
    }
    Ok(())
}
