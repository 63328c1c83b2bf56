//! What the planners share.

use crate::number::{self, ForNumber, Number};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use tilerun_sdk::{DType, Fact, Graph, Piece, Result, Tensor, bail, broadcast, ensure};

pub(super) const FLOATS: &[DType] = &[DType::Float, DType::Half];
pub(super) const ARITHMETIC: &[DType] = &[DType::Float, DType::Half, DType::Int, DType::Int64];
pub(super) const INTEGERS: &[DType] = &[DType::Int, DType::Int64];

// What becomes of an integer result that its type cannot hold. A doc comment would be part of the schema.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Overflow {
    #[default]
    Error,
    Wrap,
}

impl Overflow {
    pub fn wraps(self, dtype: DType) -> bool {
        self == Self::Wrap && !dtype.is_real()
    }
}

/// A number among an op's options. An `f64` would round a large integer.
#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(untagged, expecting = "expected a number")]
pub(super) enum Given {
    Integer(i64),
    Real(f64),
}

impl Default for Given {
    fn default() -> Self {
        Self::Real(0.0)
    }
}

impl Given {
    pub fn to_real(self) -> f64 {
        match self {
            Self::Integer(integer) => integer as f64,
            Self::Real(real) => real,
        }
    }
}

pub(super) fn check_dtype(name: &str, dtype: DType, taken: &[DType]) -> Result<()> {
    if taken.contains(&dtype) {
        return Ok(());
    }
    let names: Vec<_> = taken.iter().map(|dtype| dtype.name()).collect();
    match names.split_last() {
        Some((only, [])) => bail!("{name} must be {only}, not {dtype}; popops.cast converts it"),
        Some((last, others)) => {
            bail!("{name} must be {} or {last}, not {dtype}; popops.cast converts it", others.join(", "))
        }
        None => Ok(()),
    }
}

/// The type that all operands have, which must be one of those `taken`.
pub(super) fn common_dtype(names: &[&str], dtypes: &[DType], taken: &[DType]) -> Result<DType> {
    let dtype = dtypes[0];
    for (name, &other) in names.iter().zip(dtypes) {
        check_dtype(name, other, taken)?;
        ensure!(other == dtype, "{} is {dtype} but {name} is {other}; popops.cast converts one", names[0]);
    }
    Ok(dtype)
}

/// A result of the shape that all the inputs broadcast to.
pub(super) fn of_each_element(dtype: DType, inputs: &[Fact]) -> Result<Fact> {
    Ok(Fact::new(dtype, broadcast(inputs.iter().map(|input| &input.shape[..]))?))
}

pub(super) fn with_size(shape: &[usize], axis: usize, size: usize) -> Vec<usize> {
    [&shape[..axis], &[size], &shape[axis + 1..]].concat()
}

/// A constant of rank 0. It is an error if `dtype` cannot hold the value, or would drop its fraction.
pub(super) fn scalar(graph: &mut Graph, name: &str, dtype: DType, value: Given) -> Result<Tensor> {
    struct Typed<'a, 'b>(&'a mut Graph<'b>, &'a str, Given);
    impl ForNumber for Typed<'_, '_> {
        type Output = Result<Tensor>;

        fn call<T: Number>(self) -> Result<Tensor> {
            let Self(graph, name, value) = self;
            let ((element, fits), shown): (_, &dyn std::fmt::Debug) = match &value {
                Given::Integer(integer) => (T::from_integer(*integer), integer),
                Given::Real(real) => (T::from_real(*real), real),
            };
            if fits { Ok(graph.constant(name, &[element]).reshape(&[])) } else { Err(T::refusal(shown)) }
        }
    }
    let real = value.to_real();
    ensure!(dtype.is_real() || real.fract() == 0.0, "{name} = {real} is not a whole number, as {dtype} needs");
    number::dispatch(dtype, Typed(graph, name, value))?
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
    let tiles: HashSet<_> = pieces.iter().map(|piece| piece.tile).collect();
    let plan = format!("{work}, on {}", graph.target().tiles_in_words(tiles.len()));
    graph.describe_plan(&plan, flops as f64);
}
