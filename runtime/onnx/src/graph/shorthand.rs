//! Short ways to add common nodes.

use super::{Binary, Combine, Cut, Graph, Literal, Op, Quantised, Slide, Unary, Value, Window};
use crate::Element;
use tilerun_kernels::shapes::axis_first;
use tilerun_model::Result;

impl Graph {
    pub fn rank(&self, x: Value) -> usize {
        self[x].shape.len()
    }

    /// A scalar of the same type as `like`.
    pub fn number(&mut self, like: Value, number: f64) -> Value {
        self.literal(Literal::numbers(self[like].element, &[], [number]))
    }

    pub fn filled(&mut self, element: Element, shape: &[usize], number: f64) -> Result<Value> {
        let scalar = self.literal(Literal::numbers(element, &[], [number]));
        self.broadcast(scalar, shape)
    }

    pub fn unary(&mut self, function: Unary, x: Value) -> Result<Value> {
        self.add(Op::Unary(function), [x])
    }

    pub fn binary(&mut self, function: Binary, a: Value, b: Value) -> Result<Value> {
        self.add(Op::Binary(function), [a, b])
    }

    /// `function(x, number)`
    pub fn with_number(&mut self, function: Binary, x: Value, number: f64) -> Result<Value> {
        let number = self.number(x, number);
        self.binary(function, x, number)
    }

    pub fn cast(&mut self, x: Value, element: Element) -> Result<Value> {
        if element == Element::Bool && self[x].element != Element::Bool {
            let is_zero = self.with_number(Binary::Equal, x, 0.0)?;
            return self.unary(Unary::Not, is_zero);
        }
        self.add(Op::Cast(element), [x])
    }

    /// `x`, in float if it is half. An operator of several ops starts with this, so that it rounds only its result.
    pub fn unrounded(&mut self, x: Value) -> Result<Value> {
        if self[x].element == Element::Half { self.cast(x, Element::Float) } else { Ok(x) }
    }

    pub fn reshape(&mut self, x: Value, shape: &[usize]) -> Result<Value> {
        self.add(Op::Reshape(shape.to_vec()), [x])
    }

    pub fn flatten(&mut self, x: Value) -> Result<Value> {
        self.reshape(x, &[self[x].len()])
    }

    pub fn broadcast(&mut self, x: Value, shape: &[usize]) -> Result<Value> {
        self.add(Op::Broadcast(shape.to_vec()), [x])
    }

    /// A vector, shaped to broadcast along `axis` of a tensor of `rank`.
    pub fn along(&mut self, vector: Value, axis: usize, rank: usize) -> Result<Value> {
        let mut shape = vec![1; rank - axis];
        shape[0] = self[vector].len();
        self.reshape(vector, &shape)
    }

    /// Whether `vector` broadcasts to `x` with one entry for each of `axis`, and the same along all other axes.
    pub fn lies_along(&self, vector: Value, x: Value, axis: usize) -> bool {
        let (own, whole) = (&self[vector].shape, &self[x].shape);
        let place = (axis + own.len()).checked_sub(whole.len());
        own.len() <= whole.len() && self[vector].len() == whole[axis] && place.map_or(1, |at| own[at]) == whole[axis]
    }

    pub fn swap_axes(&mut self, x: Value, a: usize, b: usize) -> Result<Value> {
        let mut axes: Vec<_> = (0..self.rank(x)).collect();
        axes.swap(a, b);
        self.add(Op::Permute(axes), [x])
    }

    /// Swaps the last two axes.
    pub fn transpose(&mut self, x: Value) -> Result<Value> {
        self.swap_axes(x, self.rank(x) - 2, self.rank(x) - 1)
    }

    /// Takes `size` entries of one axis, from `start`.
    pub fn narrow(&mut self, x: Value, axis: usize, start: usize, size: usize) -> Result<Value> {
        let mut cuts: Vec<_> = self[x].shape.iter().copied().map(Cut::whole).collect();
        cuts[axis] = Cut::run(start, size);
        self.add(Op::Slice(cuts), [x])
    }

    /// Picks entries of one axis, whose place the axes of `indices` take.
    pub fn take(&mut self, x: Value, axis: usize, indices: Value) -> Result<Value> {
        let (rank, picks) = (self.rank(x), self.rank(indices));
        let table = self.add(Op::Permute(axis_first(axis, rank)), [x])?;
        let rows = self.add(Op::Rows, [table, indices])?;
        let restored = (picks..picks + axis).chain(0..picks).chain(picks + axis..picks + rank - 1).collect();
        self.add(Op::Permute(restored), [rows])
    }

    /// Bytes less their zero points, as int32.
    pub fn centred(&mut self, bytes: Value, zero: Value) -> Result<Value> {
        let ints = [self.cast(bytes, Element::Int32)?, self.cast(zero, Element::Int32)?];
        self.add(Op::Binary(Binary::Sub), ints)
    }

    /// Weights and the one number that stands for zero in them, which is all that a [`Quantised`] op takes.
    pub fn with_weight_zero(&mut self, weights: Value, zero: Value) -> Result<(Value, i16)> {
        match self.scalar(zero) {
            Some(zero) => Ok((weights, zero as i16)),
            None => Ok((self.centred(weights, zero)?, 0)),
        }
    }

    /// Adds a [`Quantised`] op, whose window may have one axis.
    pub fn quantised(&mut self, op: Quantised, inputs: Vec<Value>) -> Result<Value> {
        let Some((window, groups)) = op.conv.clone() else { return self.add(Op::Quantised(op), inputs) };
        self.convolve_as_images(window, inputs, |window| {
            Op::Quantised(Quantised { conv: Some((window, groups)), ..op })
        })
    }

    /// Adds a convolution whose `op` takes only a window of two axes. A sequence becomes an image of one row.
    pub fn convolve_as_images(
        &mut self,
        mut window: Window,
        mut inputs: Vec<Value>,
        op: impl FnOnce(Window) -> Op,
    ) -> Result<Value> {
        if window.len() == 2 {
            return self.add(op(window), inputs);
        }
        window.insert(0, Slide::STILL);
        for factor in &mut inputs[..2] {
            // Sparse weights are a matrix, whatever the window.
            if let [outer, channels, length] = self[*factor].shape[..] {
                *factor = self.reshape(*factor, &[outer, channels, 1, length])?;
            }
        }
        let images = self.add(op(window), inputs)?;
        let mut shape = self[images].shape.clone();
        shape.remove(2);
        self.reshape(images, &shape)
    }

    pub fn reduce(&mut self, with: Combine, x: Value, axes: impl IntoIterator<Item = usize>) -> Result<Value> {
        let mut axes: Vec<_> = axes.into_iter().collect();
        axes.sort_unstable();
        if axes.is_empty() { Ok(x) } else { self.add(Op::Reduce { axes, with }, [x]) }
    }
}
