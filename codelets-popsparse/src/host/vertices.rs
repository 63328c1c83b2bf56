//! The vertices that `host` plans are made of. They exist for no IPU, so they cost no cycles.

use super::{
    banded,
    cost::Method,
    dense::{Operand, Window},
    direct,
    encoding::Weights,
    sampled::{Positions, Sample},
    source::{PADDING, word_of},
    vector,
};
use tilerun_sdk::{
    Cycles, DType, Fields, Float, Input, List, Output, Prepared, Result, Strided, Target, Vertex, Worker, ensure, f16,
    simd::{self, Kernel, Simd, dispatch},
};

tilerun_sdk::register!(vertices:
    HostMatMul<f32>, HostMatMul<f16>, HostArrange<f32>, HostArrange<f16>,
    HostTranspose<f32>, HostTranspose<f16>, HostSample<f32>, HostSample<f16>,
);

/// The full name of one of these vertices.
pub fn name(vertex: &str, dtype: DType) -> String {
    format!("popsparse::Host{vertex}<{}>", dtype.c_name())
}

/// Computes one tile of a sparse-dense product on the host.
#[derive(Fields)]
struct HostMatMul<T: Float> {
    w: Prepared<Weights>,
    /// The values in the kernel's order if a step computes them; else no tensor.
    values: List<Input<f32>>,
    /// The whole dense operand, as it is stored.
    x: Input<T>,
    x_transposed: bool,
    /// The tile's part of the result, as it is stored.
    y: Strided<Output<T>>,
    y_transposed: bool,
    /// Whether to store past the caches.
    streamed: bool,
    /// The number of the tile's chunk of rows, and its first row and column.
    chunk: usize,
    top: usize,
    left: usize,
}

impl<T: Float> Vertex for HostMatMul<T> {
    fn name() -> String {
        name("MatMul", T::DTYPE)
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let Self { chunk, top, left, .. } = *self;
        let (isa, w) = (worker.isa(), &*self.w);
        let values = if self.values.is_empty() { bytemuck::cast_slice(w.words()) } else { self.values.get(0) };
        let mut y = self.y.view_mut();
        let (&[x_rows, x_columns], &[rows, columns], &[stride, step]) = (self.x.shape(), y.shape(), y.strides()) else {
            tilerun_sdk::bail!("x and y must be matrices");
        };
        ensure!((step == 1 || columns == 1) && y.view().selection().is_none(), "the rows of y must be contiguous");
        let x_shape = if self.x_transposed { [x_columns, x_rows] } else { [x_rows, x_columns] };
        let x = Operand::new(&self.x, x_shape, self.x_transposed);
        // SAFETY: these are exactly the view's elements, which are this vertex's alone.
        let mut window = unsafe { Window::new(y.as_mut_ptr(), [rows, columns], stride, self.y_transposed) };
        window.streamed = self.streamed;
        let scratch = worker.scratch();
        match w.method() {
            Method::Banded(_) => {
                dispatch(isa, banded::Multiply { w: &w.banded, values, chunk, x, left, y: window, scratch });
            }
            Method::Direct { prefetch } => {
                dispatch(isa, direct::Multiply { w: &w.direct, values, top, x, prefetch, y: window, scratch });
            }
            Method::Vector(_) => {
                let y = y.into_slice().ok_or_else(|| tilerun_sdk::Error::new("y must be contiguous"))?;
                dispatch(isa, vector::Multiply { w: &w.sliced, values, chunk, x: &self.x, y });
            }
        }
        Ok(())
    }

    fn cycles(&self, _: &Target) -> Cycles {
        Cycles::default()
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        let floats = match self.w.method() {
            Method::Banded(layout) => layout.scratch_len(self.y.shape()[usize::from(self.y_transposed)]),
            Method::Direct { .. } => direct::SCRATCH_LEN,
            Method::Vector(_) => 0,
        };
        floats * size_of::<f32>()
    }
}

/// Puts the values that an earlier step computed in the order that a host kernel reads them.
#[derive(Fields)]
struct HostArrange<T: Float> {
    w: Prepared<Weights>,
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
        let (from, places) = (&*self.from, self.w.words().get(self.first..).unwrap_or_default());
        for (to, &place) in self.to.iter_mut().zip(places) {
            *to = f32::from_bits(if place == PADDING { PADDING } else { word_of(from[place as usize].to_f32()) });
        }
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
        let (depth, stride, pitch) = (self.from.shape()[0], self.from.shape()[1], self.to.shape()[1]);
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
