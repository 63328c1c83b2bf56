//! What the planners share.

use crate::number::Number;
use std::collections::HashSet;
use tilerun_sdk::{DType, Graph, Piece, Result, Tensor, bail, ensure, f16};

pub(super) const FLOATS: &[DType] = &[DType::Float, DType::Half];
pub(super) const ARITHMETIC: &[DType] = &[DType::Float, DType::Half, DType::Int];

pub(super) fn check_dtype(name: &str, dtype: DType, taken: &[DType]) -> Result<()> {
    let names: Vec<_> = taken.iter().map(|dtype| dtype.name()).collect();
    match names.split_last().filter(|_| !taken.contains(&dtype)) {
        Some((only, [])) => bail!("{name} must be {only}, not {dtype}; popops.cast converts it"),
        Some((last, others)) => {
            bail!("{name} must be {} or {last}, not {dtype}; popops.cast converts it", others.join(", "))
        }
        None => Ok(()),
    }
}

pub(super) fn with_size(shape: &[usize], axis: usize, size: usize) -> Vec<usize> {
    [&shape[..axis], &[size], &shape[axis + 1..]].concat()
}

/// A constant of rank 0. It is an error if `dtype` cannot hold the value, or would drop its fraction.
pub(super) fn scalar(graph: &mut Graph, name: &str, dtype: DType, value: f64) -> Result<Tensor> {
    fn typed<T: Number>(graph: &mut Graph, name: &str, value: f64) -> Result<Tensor> {
        Ok(graph.constant(name, &[T::holding(value, value)?]).reshape(&[]))
    }
    ensure!(dtype.is_float() || value.fract() == 0.0, "{name} = {value} is not a whole number, as {dtype} needs");
    match dtype {
        DType::Float => typed::<f32>(graph, name, value),
        DType::Half => typed::<f16>(graph, name, value),
        DType::Int => typed::<i32>(graph, name, value),
        DType::Short => typed::<i16>(graph, name, value),
        DType::Uint => typed::<u32>(graph, name, value),
        DType::Ushort => typed::<u16>(graph, name, value),
        DType::Int8 => typed::<i8>(graph, name, value),
        DType::Uint8 => typed::<u8>(graph, name, value),
        other => bail!("{name} cannot be {other}"),
    }
}

/// Whether a view reaches some element more than once.
pub(super) fn repeats(tensor: &Tensor) -> bool {
    tensor.shape().iter().zip(tensor.strides()).any(|(&size, &stride)| size > 1 && stride == 0)
}

/// At most `count` even pieces on tiles 0, 1 and so on, with each axis cut at multiples of its `grain`.
pub(super) fn cut(shape: &[usize], count: usize, grain: impl Fn(usize) -> usize) -> Vec<Piece> {
    let boxes = tilerun_kernels::pieces::cut(shape, count, grain);
    let mut pieces = Piece::grid(&[boxes.len()], &[boxes.len()]);
    pieces.iter_mut().zip(boxes).for_each(|(piece, ranges)| piece.ranges = ranges);
    pieces
}

/// Puts a tensor that is on no tile yet where its pieces are worked on.
pub(super) fn place(graph: &mut Graph, tensor: &Tensor, pieces: &[Piece]) {
    if !graph.target().is_host() && !graph.is_mapped(tensor) && !repeats(tensor) {
        pieces.iter().for_each(|piece| graph.map(&tensor.window(&piece.ranges), piece.tile));
    }
}

pub(super) fn describe(graph: &mut Graph, work: &str, pieces: &[Piece], flops: usize) {
    let plan = if graph.target().is_host() {
        format!("{work}, pieces: {}", pieces.len())
    } else {
        format!("{work}, tiles: {}", pieces.iter().map(|piece| piece.tile).collect::<HashSet<_>>().len())
    };
    graph.describe_plan(&plan, flops as f64);
}
