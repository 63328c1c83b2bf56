//! What the ops ask of the planners: checked convolutions and batches of products.

use tilerun_kernels::{
    dense::{Axis, coded::Format},
    epilogue::Activation,
    integer::Storage,
};
use tilerun_sdk::{DType, Graph, Tensor};

/// Whether a view is broadcast along an axis.
pub(crate) fn repeats_along(view: &Tensor, axis: usize) -> bool {
    view.shape()[axis] > 1 && view.strides()[axis] == 0
}

/// A grouped convolution with no empty dimension.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Conv {
    /// `[batch, groups, input channels, height, width]`
    pub input: Tensor,
    /// `[groups, output channels, input channels, kernel height, kernel width]`
    pub weights: Tensor,
    /// `[batch, groups, output channels, output height, output width]`
    pub out: Tensor,
    /// Height, then width.
    pub axes: [Axis; 2],
}

impl Conv {
    /// `out = weights · input` as a 1×1 convolution whose positions are the columns. Each tensor has one batch axis,
    /// which makes the images if the weights repeat along it, and otherwise the groups.
    pub fn of_products(weights: Tensor, input: Tensor, out: Tensor) -> Self {
        let count = out.shape()[0];
        let positions = out.shape()[2];
        let [batch, groups] = if repeats_along(&weights, 0) { [count, 1] } else { [1, count] };
        let image = |matrices: Tensor| matrices.reshape(&[batch, groups, matrices.shape()[1], 1, positions]);
        Self {
            input: image(input),
            weights: weights.slice(0, 0..groups).reshape(&[groups, weights.shape()[1], weights.shape()[2], 1, 1]),
            out: image(out),
            axes: [1, positions].map(Axis::pointwise),
        }
    }

    pub fn is_pointwise(&self) -> bool {
        self.axes.iter().all(Axis::is_pointwise)
    }

    /// The same sums, with a pointwise convolution's image as a single row.
    pub fn simplified(self) -> Self {
        if !self.is_pointwise() {
            return self;
        }
        let positions = self.positions();
        let row = |images: Tensor| images.reshape(&[self.batch(), self.groups(), images.shape()[2], 1, positions]);
        Self { input: row(self.input), out: row(self.out), axes: [1, positions].map(Axis::pointwise), ..self }
    }

    pub fn batch(&self) -> usize {
        self.out.shape()[0]
    }

    pub fn groups(&self) -> usize {
        self.out.shape()[1]
    }

    /// In one group.
    pub fn out_channels(&self) -> usize {
        self.out.shape()[2]
    }

    /// In one group.
    pub fn in_channels(&self) -> usize {
        self.input.shape()[2]
    }

    /// Outputs in one channel of one image.
    pub fn positions(&self) -> usize {
        self.out.shape()[3..].iter().product()
    }

    /// Products that make one output.
    pub fn depth(&self) -> usize {
        self.weights.shape()[2..].iter().product()
    }

    pub fn flops(&self) -> f64 {
        2.0 * self.out.len() as f64 * self.depth() as f64
    }
}

/// `out = a · b` for each entry of a batch, with no empty dimension. Every tensor is a view that has all the batch
/// axes, and then the two of its matrices.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Products {
    pub a: Tensor,
    pub b: Tensor,
    /// Shaped as `out`, if the planner is to add it.
    pub bias: Option<Tensor>,
    pub out: Tensor,
}

/// A product or a convolution of 8-bit integers, with its inputs checked.
pub(crate) struct Quantised {
    /// Bytes, or floats that are to be quantised to `uint8` first, or `int`s within ±255 of their zero point.
    pub a: Tensor,
    /// Bytes, or `int`s within ±255 of `weight_zero`.
    pub b: Tensor,
    pub weight_zero: i16,
    /// As many as are given of `a_zero`, `a_scale`, `b_scale`, `bias`, `y_scale` and `y_zero`, as vectors of floats. Each
    /// has one number, or for `b_scale` and `bias` perhaps one for each feature.
    pub numbers: Vec<Tensor>,
    pub activation: Activation,
    pub storage: Storage,
    pub result: DType,
}

impl Products {
    /// The rows, the depth and the columns of one product.
    pub fn sizes(&self) -> [usize; 3] {
        let rank = self.out.rank();
        [self.out.shape()[rank - 2], self.a.shape()[rank - 1], self.out.shape()[rank - 1]]
    }

    pub fn batch(&self) -> &[usize] {
        &self.out.shape()[..self.out.rank() - 2]
    }

    /// `outᵀ = bᵀ · aᵀ`
    pub fn transposed(self) -> Self {
        let mut axes: Vec<_> = (0..self.out.rank()).collect();
        axes[self.batch().len()..].reverse();
        let flip = |matrices: Tensor| matrices.permute(&axes);
        Self { a: flip(self.b), b: flip(self.a), bias: self.bias.map(flip), out: flip(self.out) }
    }

    /// The same sums with exactly `rank` batch axes. An operand is copied only if its strides leave no other way.
    pub fn with_batch_rank(self, graph: &mut Graph, rank: usize) -> Self {
        let mut products = self.joined();
        if products.batch().len() > rank {
            products = products.copied_where_needed(graph).joined();
        }
        let batch = [&vec![1; rank - products.batch().len()], products.batch()].concat();
        products.rebatched(&batch).expect("axes of size 1 can always be added")
    }

    /// The same views with as few batch axes as their strides allow.
    fn joined(mut self) -> Self {
        let longer: Vec<_> = self.batch().iter().copied().filter(|&size| size > 1).collect();
        self = self.rebatched(&longer).expect("axes of size 1 can always be dropped");
        while let Some(taller) = self.with_last_batch_axis_as_rows() {
            self = taller;
        }
        for axis in (1..self.batch().len()).rev() {
            let mut batch = self.batch().to_vec();
            batch[axis - 1] *= batch.remove(axis);
            self = self.rebatched(&batch).unwrap_or(self);
        }
        self
    }

    /// Products that share their `b`, as the entries of a batch share a layer's weights, are one taller product.
    fn with_last_batch_axis_as_rows(&self) -> Option<Self> {
        let (&count, outer) = self.batch().split_last().filter(|(_, outer)| repeats_along(&self.b, outer.len()))?;
        let [rows, depth, columns] = self.sizes();
        let stacked = |matrices: Tensor, width: usize| matrices.try_reshape(&[outer, &[count * rows, width]].concat());
        let bias = self.bias.map_or(Some(None), |bias| stacked(bias, columns).map(Some))?;
        Some(Self { a: stacked(self.a, depth)?, b: self.b.at(outer.len(), 0), bias, out: stacked(self.out, columns)? })
    }

    fn rebatched(&self, batch: &[usize]) -> Option<Self> {
        let view = |matrices: Tensor| rebatched(matrices, batch);
        let bias = self.bias.map_or(Some(None), |bias| view(bias).map(Some))?;
        Some(Self { a: view(self.a)?, b: view(self.b)?, bias, out: view(self.out)? })
    }

    /// Adds a superstep that lays out each operand whose batch axes cannot be joined into one.
    fn copied_where_needed(mut self, graph: &mut Graph) -> Self {
        let count = self.batch().iter().product();
        let mut copies = Vec::new();
        for operand in [Some(&mut self.a), Some(&mut self.b), self.bias.as_mut()].into_iter().flatten() {
            if rebatched(*operand, &[count]).is_none() {
                let copy = graph.variable("batch", operand.dtype(), operand.shape());
                copies.push((std::mem::replace(operand, copy), copy));
            }
        }
        graph.copy("lay out the batch", &copies);
        self
    }
}

fn rebatched(matrices: Tensor, batch: &[usize]) -> Option<Tensor> {
    matrices.try_reshape(&[batch, &matrices.shape()[matrices.rank() - 2..]].concat())
}

/// Rows of weights that are packed codes.
pub(crate) struct Coded {
    pub format: Format,
    /// Row-major `[rows, bytes]`.
    pub codes: Tensor,
    /// Row-major `[rows, blocks]`, or `[1, 1]`.
    pub scales: Tensor,
    /// Likewise.
    pub zeros: Tensor,
}

impl Coded {
    /// The scales or the zeros as `[rows, blocks]`.
    pub fn for_each_block(&self, numbers: Tensor) -> Tensor {
        numbers.broadcast(&[self.codes.shape()[0], self.format.blocks()])
    }
}
