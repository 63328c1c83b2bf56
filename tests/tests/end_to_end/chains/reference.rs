//! What the ops compute, as plain loops over dense `f64` tensors.

use tilerun::{Array, Values};

pub struct Dense {
    pub shape: Vec<usize>,
    pub elements: Vec<f64>,
    /// For a sparse matrix, which elements its pattern holds.
    stored: Vec<bool>,
}

impl Dense {
    pub fn of(array: &Array) -> Self {
        let values: Vec<f64> = match array.values() {
            Values::Float(values) => values.iter().map(|&value| value.into()).collect(),
            Values::Half(values) => values.iter().map(|&value| value.into()).collect(),
            Values::Int(values) => values.iter().map(|&value| value.into()).collect(),
            other => unimplemented!("{}", other.dtype()),
        };
        let shape = array.outline().shape().to_vec();
        let Some(pattern) = array.outline().pattern().map(|pattern| pattern.view()) else {
            return Self { shape, elements: values, stored: Vec::new() };
        };
        let side = pattern.block();
        let len = shape[0] * shape[1];
        let mut elements = vec![0.0; len];
        let mut stored = vec![false; len];
        for ((row, column), block) in pattern.positions().zip(values.chunks(side * side)) {
            for (within, &value) in block.iter().enumerate() {
                let at = (row * side + within / side) * shape[1] + column * side + within % side;
                elements[at] = value;
                stored[at] = true;
            }
        }
        Self { shape, elements, stored }
    }

    pub fn from_fn(shape: &[usize], element: impl Fn(&[usize]) -> f64) -> Self {
        let mut index = vec![0; shape.len()];
        let elements = (0..shape.iter().product()).map(|mut at: usize| {
            for (index, size) in index.iter_mut().zip(shape).rev() {
                *index = at % size;
                at /= size;
            }
            element(&index)
        });
        Self { shape: shape.to_vec(), elements: elements.collect(), stored: Vec::new() }
    }

    /// One element, with broadcasting.
    pub fn at(&self, index: &[usize]) -> f64 {
        let own = index[index.len() - self.shape.len()..].iter().zip(&self.shape);
        self.elements[own.fold(0, |offset, (&index, &size)| offset * size + if size == 1 { 0 } else { index })]
    }

    /// `value` where this sparse matrix's pattern has an element, else zero.
    pub fn on_pattern(&self, index: &[usize], value: f64) -> f64 {
        if self.stored[index[0] * self.shape[1] + index[1]] { value } else { 0.0 }
    }

    pub fn largest(&self) -> f64 {
        self.elements.iter().fold(0.0, |largest, element| element.abs().max(largest))
    }
}

pub fn sum(count: usize, term: impl Fn(usize) -> f64) -> f64 {
    (0..count).map(term).sum()
}

/// `index` with another entry for one axis.
pub fn with_entry(index: &[usize], axis: usize, entry: usize) -> Vec<usize> {
    [&index[..axis], &[entry], &index[axis + 1..]].concat()
}

/// `index` with another last entry.
pub fn with_last(index: &[usize], last: usize) -> Vec<usize> {
    [&index[..index.len() - 1], &[last]].concat()
}

#[derive(Clone, Copy)]
pub struct Convolution {
    pub stride: [usize; 2],
    pub padding: [usize; 2],
    pub dilation: [usize; 2],
    pub groups: usize,
    pub flip_kernel: bool,
}

impl Convolution {
    pub fn at(self, image: &Dense, kernel: &Dense, index: &[usize]) -> f64 {
        let [outputs, channels, height, width] = kernel.shape[..] else { unreachable!() };
        let first_channel = index[1] / (outputs / self.groups) * channels;
        sum(channels * height * width, |term| {
            let channel = term / (height * width);
            let tap = [term / width % height, term % width];
            let place = |axis: usize| {
                let padded = index[2 + axis] * self.stride[axis] + tap[axis] * self.dilation[axis];
                padded.checked_sub(self.padding[axis]).filter(|&place| place < image.shape[2 + axis])
            };
            let (Some(y), Some(x)) = (place(0), place(1)) else { return 0.0 };
            let [row, column] = if self.flip_kernel { [height - 1 - tap[0], width - 1 - tap[1]] } else { tap };
            image.at(&[index[0], first_channel + channel, y, x]) * kernel.at(&[index[1], channel, row, column])
        })
    }
}
