//! Pooling of whole planes, or of bands of their rows.

use super::matrices::{matrix, matrix_mut, sizes};
use crate::costs;
use tilerun_kernels::{
    dense::Axis,
    matrix::MatrixMut,
    pixels::{self, Image},
    rows::pool::{Pooler, Slide, Summary},
    sliding_vertex,
};
use tilerun_sdk::{
    Cycles, Fields, Float, Input, Output, Result, Strided, Target, Vertex, VertexKind, Worker, bail, ensure, f16,
};

tilerun_sdk::register!(vertices: Pool<f32>, Pool<f16>, HostPoolPixels<f32>, HostPoolPixels<f16>);

/// Sets each output to the greatest or the mean of the inputs in its window.
#[derive(Fields)]
struct Pool<T: Float> {
    /// `[batch, channels, height, width]`, each row contiguous.
    x: Strided<Input<T>>,
    /// `[batch, channels, rows, columns]`, each row contiguous.
    out: Strided<Output<T>>,
    /// Whether it takes the mean, and not the greatest.
    mean: bool,
    /// Whether a mean counts padding as zeros.
    count_padding: bool,
    /// The rows of a window.
    kernel_height: u32,
    /// The columns of a window.
    kernel_width: u32,
    /// The rows between two windows.
    row_stride: u32,
    /// The columns between two windows.
    column_stride: u32,
    /// The rows between two of a window's.
    row_dilation: u32,
    /// The columns between two of a window's.
    column_dilation: u32,
    /// The rows of padding above x; negative if the first window starts lower.
    pad_top: i32,
    /// The columns of padding left of x; negative if the first window starts further right.
    pad_left: i32,
    /// The rows of padding below x.
    pad_bottom: u32,
    /// The columns of padding right of x.
    pad_right: u32,
}

impl<T: Float> Pool<T> {
    /// Down and across.
    fn slides(&self) -> [Slide; 2] {
        let slide = |sizes: [u32; 4], before: i32| {
            let [kernel, stride, dilation, after] = sizes.map(|size| size as usize);
            Slide { kernel, stride, dilation, before: before as isize, after }
        };
        [
            slide([self.kernel_height, self.row_stride, self.row_dilation, self.pad_bottom], self.pad_top),
            slide([self.kernel_width, self.column_stride, self.column_dilation, self.pad_right], self.pad_left),
        ]
    }
}

impl<T: Float> Vertex for Pool<T> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        format!("popnn::Pool<{}>", T::DTYPE.c_name())
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let from = self.x.shape();
        let to = self.out.shape();
        ensure!(from.len() == 4 && to.len() == 4 && from[..2] == to[..2], "cannot pool {from:?} to {to:?}");
        ensure!(self.row_stride > 0 && self.column_stride > 0, "a stride must be at least 1");
        let summary = if self.mean { Summary::Mean { count_padding: self.count_padding } } else { Summary::Max };
        let isa = worker.isa();
        let (planes, inputs) = sizes(from);
        let mut pooler = Pooler::new(summary, self.slides(), inputs, to[3], worker.scratch());
        let x = self.x.view();
        let mut out = self.out.view_mut();
        (0..planes).for_each(|plane| pooler.plane(isa, matrix(x, plane), matrix_mut(&mut out, plane)));
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        let taps = self.kernel_height as usize * self.kernel_width as usize;
        Cycles::new(costs::pool(target, T::DTYPE, self.mean, taps, self.out.shape().try_into().unwrap_or_default()))
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        Pooler::scratch_len(&self.slides()[1], sizes(self.out.shape()).1[1]) * size_of::<f32>()
    }
}

sliding_vertex! {
    /// Sets each output to the greatest of the inputs in its window, with this CPU's vectors across the channels.
    #[derive(Fields)]
    struct HostPoolPixels<T: Float> {
        /// `[height, width, channels]`
        image: Strided<Input<T>>,
        /// `[pixels, channels]`
        out: Output<T>,
    }
}

impl<T: Float> HostPoolPixels<T> {
    /// The axes, and the image's shape.
    fn geometry(&self) -> Result<([Axis; 2], [usize; 3])> {
        let &[height, width, channels @ (1..)] = self.image.shape() else { bail!("the image must have channels") };
        Ok((self.sliding().axes([height, width], 0, self.out.len() / channels)?, [height, width, channels]))
    }
}

impl<T: Float> Vertex for HostPoolPixels<T> {
    fn name() -> String {
        format!("popnn::HostPoolPixels<{}>", T::DTYPE.c_name())
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let (axes, shape @ [_, _, channels]) = self.geometry()?;
        let view = self.image.view();
        ensure!(view.selection().is_none(), "the image must select no rows");
        // SAFETY: these are the view's own elements, for as long as it has them.
        let image = unsafe { Image::from_raw_parts(view.as_ptr(), shape, [0, 1, 2].map(|axis| view.strides()[axis])) };
        let pixels = self.out.len() / channels;
        let out = MatrixMut::row_major(&mut self.out, [pixels, channels]);
        pixels::pool::greatest(worker.isa(), &axes, image, out, worker.scratch());
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        let taps = self.geometry().map_or(0, |([down, across], _)| down.kernel * across.kernel);
        Cycles::instructions(target, self.out.len().saturating_mul(taps) as u64)
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        self.geometry().map_or(0, |(axes, shape)| pixels::pool::scratch_len(&axes, shape[2]) * size_of::<f32>())
    }
}
