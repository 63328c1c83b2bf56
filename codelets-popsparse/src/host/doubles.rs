//! The host's vertices for a product of doubles.

use super::vertices::name;
use tilerun_kernels::{
    epilogue::Activation,
    sparse::{Doubles, DoublesMut, MultiplyDoubles, Packed},
};
use tilerun_sdk::{
    Cycles, DType, Fields, Input, List, Output, Prepared, Result, Strided, Target, Vertex, Worker, bail, ensure,
};

tilerun_sdk::register!(vertices: HostMatMulDoubles, HostTransposeDoubles);

/// Computes one tile of a sparse-dense product of doubles on the host.
#[derive(Fields)]
struct HostMatMulDoubles {
    w: Prepared<Packed>,
    /// All the values in the pattern's order if a step computes them; else no tensor.
    values: List<Input<f64>>,
    /// The tile's first chunk of rows, and the one after its last.
    first_chunk: usize,
    end_chunk: usize,
    /// The whole dense operand, as it is stored.
    x: Input<f64>,
    x_transposed: bool,
    /// The tile's first column.
    left: usize,
    /// Whether the rows of x are likely to miss the caches.
    prefetch: bool,
    /// The tile's part of the bias, never transposed; or no tensor.
    bias: List<Strided<Input<f64>>>,
    /// The code of the activation.
    activation: u32,
    /// The tile's part of the result, as it is stored.
    y: Strided<Output<f64>>,
    y_transposed: bool,
}

impl Vertex for HostMatMulDoubles {
    fn name() -> String {
        name("MatMul", DType::Double)
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let mut view = self.y.view_mut();
        let (&[rows, columns], &[stride, step]) = (view.shape(), view.strides()) else { bail!("y must be a matrix") };
        ensure!(view.view().selection().is_none(), "y must select no rows");
        // SAFETY: these are exactly the view's elements, which are this vertex's alone.
        let y = unsafe { DoublesMut::from_raw_parts(view.as_mut_ptr(), [rows, columns], [stride, step]) };
        let mut y = if self.y_transposed { y.transposed() } else { y };
        let x = matrix(&self.x)?;
        let x = if self.x_transposed { x.transposed() } else { x };
        let shape = y.shape();
        let isa = worker.isa();
        let multiply = MultiplyDoubles {
            w: &self.w,
            values: self.values.iter().next(),
            chunks: self.first_chunk..self.end_chunk,
            x: x.part([0, self.left], [x.shape()[0], shape[1]]),
            prefetch: self.prefetch,
            y: y.part([0, 0], shape),
            scratch: worker.scratch(),
        };
        multiply.run(isa);

        for bias in self.bias.iter() {
            y.update(|place, sum| sum + bias.get(place));
        }
        if let Some([least, most]) = bounds(Activation::from_code(self.activation)?)? {
            y.update(|_, sum| sum.clamp(least, most));
        }
        Ok(())
    }

    fn cycles(&self, _: &Target) -> Cycles {
        Cycles::default()
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        MultiplyDoubles::scratch_len(&self.w, self.first_chunk..self.end_chunk) * size_of::<f64>()
    }
}

/// What an activation clamps doubles to, if it does anything.
pub(super) fn bounds(activation: Activation) -> Result<Option<[f64; 2]>> {
    match activation {
        Activation::None => Ok(None),
        Activation::Relu => Ok(Some([0.0, f64::INFINITY])),
        Activation::Relu6 => Ok(Some([0.0, 6.0])),
        other => bail!("the activation {other:?} takes float or half, not double"),
    }
}

/// Turns columns of a matrix of doubles into rows for a host kernel.
#[derive(Fields)]
struct HostTransposeDoubles {
    /// The whole matrix.
    from: Input<f64>,
    /// A row for each column from number `first` on.
    to: Output<f64>,
    first: usize,
}

impl Vertex for HostTransposeDoubles {
    fn name() -> String {
        name("Transpose", DType::Double)
    }

    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        let &[rows, columns] = self.to.shape() else { bail!("`to` must be a matrix") };
        let from = matrix(&self.from)?.transposed().part([self.first, 0], [rows, columns]);
        DoublesMut::new(&mut self.to, [rows, columns], columns).copy_from(from);
        Ok(())
    }

    fn cycles(&self, _: &Target) -> Cycles {
        Cycles::default()
    }
}

fn matrix(x: &Input<f64>) -> Result<Doubles<'_>> {
    let &[rows, columns] = x.shape() else { bail!("the dense operand must be a matrix") };
    Ok(Doubles::new(x, [rows, columns], columns))
}
