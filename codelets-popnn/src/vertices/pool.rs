//! Pooling of whole planes, or of bands of their rows.

use super::matrices::{matrix, matrix_mut, sizes};
use crate::costs;
use tilerun_kernels::rows::pool::{Pooler, Slide, Summary};
use tilerun_sdk::{
    Cycles, Fields, Float, Input, Output, Result, Strided, Target, Vertex, VertexKind, Worker, ensure, f16,
};

tilerun_sdk::register!(vertices: Pool<f32>, Pool<f16>);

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
        let (from, to) = (self.x.shape(), self.out.shape());
        ensure!(from.len() == 4 && to.len() == 4 && from[..2] == to[..2], "cannot pool {from:?} to {to:?}");
        ensure!(self.row_stride > 0 && self.column_stride > 0, "a stride must be at least 1");
        let summary = if self.mean { Summary::Mean { count_padding: self.count_padding } } else { Summary::Max };
        let (isa, (planes, inputs)) = (worker.isa(), sizes(from));
        let mut pooler = Pooler::new(summary, self.slides(), inputs, to[3], worker.scratch());
        let (x, mut out) = (self.x.view(), self.out.view_mut());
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
