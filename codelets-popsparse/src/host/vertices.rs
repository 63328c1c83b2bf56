//! The vertices that `host` plans are made of. They exist for no IPU, so they cost no cycles.

use tilerun_kernels::{
    epilogue::{Activation, Bias, Epilogue},
    sliding_vertex,
    sparse::{Destination, Factor, Multiply, MultiplyNarrow, Packed, Positions, Sample},
};
use tilerun_sdk::{
    Cycles, DType, Fields, Float, Input, List, Output, Prepared, Result, Strided, Target, Vertex, View, Worker, bail,
    ensure, f16,
    simd::{self, Kernel, Simd, dispatch},
};

tilerun_sdk::register!(vertices:
    HostMatMul<f32>, HostMatMul<f16>, HostNarrowMatMul<f32>, HostNarrowMatMul<f16>,
    HostArrange<f32>, HostArrange<f16>, HostPadRows<f32>, HostPadRows<f16>,
    HostTranspose<f32>, HostTranspose<f16>, HostSample<f32>, HostSample<f16>, HostConv<f32>, HostConv<f16>,
);

/// The full name of one of these vertices.
pub fn name(vertex: &str, dtype: DType) -> String {
    format!("popsparse::Host{vertex}<{}>", dtype.c_name())
}

/// Computes one tile of a sparse-dense product on the host.
#[derive(Fields)]
struct HostMatMul<T: Float> {
    w: Prepared<Packed>,
    /// The values in the kernel's order if a step computes them; else no tensor.
    values: List<Input<f32>>,
    /// The tile's first chunk of rows, and the one after its last.
    first_chunk: usize,
    end_chunk: usize,
    /// The whole dense operand, as it is stored.
    x: Input<T>,
    x_transposed: bool,
    /// The tile's first column.
    left: usize,
    /// Whether the rows of x are likely to miss the caches.
    prefetch: bool,
    /// The tile's part of the bias, never transposed; or no tensor.
    bias: List<Strided<Input<T>>>,
    /// The code of the activation.
    activation: u32,
    /// The tile's part of the result, as it is stored.
    y: Strided<Output<T>>,
    y_transposed: bool,
    /// Whether to store past the caches.
    streamed: bool,
}

impl<T: Float> Vertex for HostMatMul<T> {
    fn name() -> String {
        name("MatMul", T::DTYPE)
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let isa = worker.isa();
        let y = window(&mut self.y, self.y_transposed, &self.bias, self.activation)?;
        let multiply = Multiply {
            w: &self.w,
            arranged: self.values.iter().next(),
            chunks: self.first_chunk..self.end_chunk,
            x: factor(&self.x, self.x_transposed)?,
            left: self.left,
            prefetch: self.prefetch,
            y: y.streamed(self.streamed),
            scratch: worker.scratch(),
        };
        dispatch(isa, multiply);
        Ok(())
    }

    fn cycles(&self, _: &Target) -> Cycles {
        Cycles::default()
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        self.w.scratch_len(self.first_chunk..self.end_chunk) * size_of::<f32>()
    }
}

sliding_vertex! {
    /// Computes one tile of a convolution with sparse weights on the host.
    #[derive(Fields)]
    struct HostConv<T: Float> {
        w: Prepared<Packed>,
        /// The tile's first chunk of filters, and the one after its last.
        first_chunk: usize,
        end_chunk: usize,
        /// `[channels, height, width]`
        image: Input<T>,
        /// The tile's first position, counted along the rows of the output image.
        first: usize,
        /// The tile's part of a bias and of a residual, of those that there are.
        bias: List<Strided<Input<T>>>,
        /// The code of the activation.
        activation: u32,
        /// `[filters, positions]`
        y: Strided<Output<T>>,
    }
}

impl<T: Float> Vertex for HostConv<T> {
    fn name() -> String {
        name("Conv", T::DTYPE)
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let (&[channels, height, width], &[_, positions]) = (self.image.shape(), self.y.shape()) else {
            bail!("cannot make {:?} from an image of {:?}", self.y.shape(), self.image.shape());
        };
        let isa = worker.isa();
        let axes = self.sliding().axes([height, width], self.first, positions)?;
        let multiply = Multiply {
            w: &self.w,
            arranged: None,
            chunks: self.first_chunk..self.end_chunk,
            x: Factor::patches(&self.image, channels, &axes),
            left: self.first,
            prefetch: false,
            y: window(&mut self.y, false, &self.bias, self.activation)?,
            scratch: worker.scratch(),
        };
        dispatch(isa, multiply);
        Ok(())
    }

    fn cycles(&self, _: &Target) -> Cycles {
        Cycles::default()
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        self.w.scratch_len(self.first_chunk..self.end_chunk) * size_of::<f32>()
    }
}

/// Computes some rows of a sparse-dense product with a few columns on the host.
#[derive(Fields)]
struct HostNarrowMatMul<T: Float> {
    w: Prepared<Packed>,
    /// The values in the kernel's order if a step computes them; else no tensor.
    values: List<Input<f32>>,
    /// The tile's first chunk of rows, and the one after its last.
    first_chunk: usize,
    end_chunk: usize,
    /// The whole dense operand, its rows padded to a power of two.
    x: Input<f32>,
    /// The tile's part of the bias, never transposed; or no tensor.
    bias: List<Strided<Input<T>>>,
    /// The code of the activation.
    activation: u32,
    /// The tile's part of the result, as it is stored.
    y: Strided<Output<T>>,
    y_transposed: bool,
}

impl<T: Float> Vertex for HostNarrowMatMul<T> {
    fn name() -> String {
        name("NarrowMatMul", T::DTYPE)
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let (isa, &[_, pitch]) = (worker.isa(), self.x.shape()) else { bail!("x must be a matrix") };
        let multiply = MultiplyNarrow {
            w: &self.w,
            arranged: self.values.iter().next(),
            chunks: self.first_chunk..self.end_chunk,
            x: &self.x,
            pitch,
            y: window(&mut self.y, self.y_transposed, &self.bias, self.activation)?,
            scratch: worker.scratch(),
        };
        dispatch(isa, multiply);
        Ok(())
    }

    fn cycles(&self, _: &Target) -> Cycles {
        Cycles::default()
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        self.w.scratch_len(self.first_chunk..self.end_chunk) * size_of::<f32>()
    }
}

/// A whole matrix, or its transpose.
fn factor<T: Float>(x: &Input<T>, transposed: bool) -> Result<Factor<'_, T>> {
    let &[rows, columns] = x.shape() else { bail!("the dense operand must be a matrix") };
    Ok(Factor::new(x, if transposed { [columns, rows] } else { [rows, columns] }, transposed))
}

/// A tile's part of the result, with its epilogue.
fn window<'a, T: Float>(
    y: &'a mut Strided<Output<T>>,
    transposed: bool,
    bias: &'a List<Strided<Input<T>>>,
    activation: u32,
) -> Result<Destination<'a, T>> {
    let mut y = y.view_mut();
    let (&[rows, columns], &[stride, step]) = (y.shape(), y.strides()) else { bail!("y must be a matrix") };
    ensure!((step == 1 || columns == 1) && y.view().selection().is_none(), "the rows of y must be contiguous");
    let is_matrix = |addend: View<T>| addend.shape().len() == 2 && addend.selection().is_none();
    ensure!(bias.iter().all(is_matrix), "the bias must be a matrix, and select no rows");
    let addends = bias.iter().map(|addend| {
        let [shape, strides] = [addend.shape(), addend.strides()].map(|pair| [pair[0], pair[1]]);
        // SAFETY: these are exactly the view's elements, which nothing writes while the field is borrowed.
        unsafe { Bias::from_raw_parts(addend.as_ptr(), shape, strides) }
    });
    // SAFETY: these are exactly the view's elements, which are this vertex's alone.
    let window = unsafe { Destination::new(y.as_mut_ptr(), [rows, columns], stride, transposed) };
    Ok(window.with_epilogue(Epilogue::adding(addends, Activation::from_code(activation)?)?))
}

/// Copies rows of a matrix with a few columns to floats for a host kernel, padding them with zeros.
#[derive(Fields)]
struct HostPadRows<T: Float> {
    /// The whole matrix, as it is stored.
    from: Input<T>,
    transposed: bool,
    /// Its rows from number `first` on.
    to: Output<f32>,
    first: usize,
}

impl<T: Float> Vertex for HostPadRows<T> {
    fn name() -> String {
        name("PadRows", T::DTYPE)
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let (x, &[_, pitch]) = (factor(&self.from, self.transposed)?, self.to.shape()) else {
            bail!("`to` must be a matrix");
        };
        x.copy_rows(worker.isa(), self.first, &mut self.to, pitch);
        Ok(())
    }

    fn cycles(&self, _: &Target) -> Cycles {
        Cycles::default()
    }
}

/// Puts the values that an earlier step computed in the order that a host kernel reads them.
#[derive(Fields)]
struct HostArrange<T: Float> {
    w: Prepared<Packed>,
    /// All the values, in the pattern's order.
    from: Input<T>,
    /// The kernel's values from number `first` on.
    to: Output<f32>,
    first: usize,
}

impl<T: Float> Vertex for HostArrange<T> {
    fn name() -> String {
        name("Arrange", T::DTYPE)
    }

    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        self.w.arrange(&self.from, self.first, &mut self.to);
        Ok(())
    }

    fn cycles(&self, _: &Target) -> Cycles {
        Cycles::default()
    }
}

/// Turns columns of a matrix into rows for a host kernel, padding them with zeros.
#[derive(Fields)]
struct HostTranspose<T: Float> {
    /// The whole matrix.
    from: Input<T>,
    /// A row for each column from number `first` on.
    to: Output<T>,
    first: usize,
}

impl<T: Float> Vertex for HostTranspose<T> {
    fn name() -> String {
        name("Transpose", T::DTYPE)
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        dispatch(worker.isa(), self);
        Ok(())
    }

    fn cycles(&self, _: &Target) -> Cycles {
        Cycles::default()
    }
}

impl<T: Float> Kernel for &mut HostTranspose<T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        /// Columns moved at a time, so that the rows being written stay in L1.
        const COLUMNS: usize = 64;
        let depth = self.from.shape()[0];
        let stride = self.from.shape()[1];
        let pitch = self.to.shape()[1];
        for (number, to) in self.to.chunks_mut(COLUMNS * pitch).enumerate() {
            if depth < pitch {
                to.fill(T::default());
            }
            let from = self.from.get(self.first + number * COLUMNS..).unwrap_or_default();
            simd::transpose(simd, [depth, to.len() / pitch], from, stride, to, pitch);
        }
    }
}

/// Computes some blocks of a sparse layer's weight gradient on the host.
#[derive(Fields)]
struct HostSample<T: Float> {
    positions: Prepared<Positions>,
    /// The output gradient, with a row for each of the pattern's rows.
    left: Input<T>,
    /// The input, with a row for each of the pattern's columns.
    right: Input<T>,
    /// The blocks from number `first` on.
    values: Output<T>,
    first: usize,
    /// How many block columns to visit at a time.
    band: usize,
}

impl<T: Float> Vertex for HostSample<T> {
    fn name() -> String {
        name("Sample", T::DTYPE)
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let Self { positions, left, right, values, first, band } = self;
        let depth = left.shape()[1];
        dispatch(worker.isa(), Sample { positions, first: *first, left, right, depth, band: *band, values });
        Ok(())
    }

    fn cycles(&self, _: &Target) -> Cycles {
        Cycles::default()
    }
}
