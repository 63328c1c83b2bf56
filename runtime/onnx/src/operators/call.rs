//! What an operator is given.

use super::attribute::Attributes;
use crate::{
    evaluator::Evaluator,
    graph::{Graph, Literal, Real, Value, size},
};
use std::ops::Deref;
use tilerun_model::{Context, Result, bail, ensure, limits};

/// One node of the file, with its inputs in the op graph. It dereferences to its attributes.
pub struct Call<'a> {
    pub attributes: &'a Attributes,
    /// None for one that is left out.
    pub inputs: Vec<Option<Value>>,
    /// How many results the node lists.
    pub results: usize,
    pub opset: i64,
    pub evaluator: &'a Evaluator,
}

impl Deref for Call<'_> {
    type Target = Attributes;

    fn deref(&self) -> &Attributes {
        self.attributes
    }
}

impl Call<'_> {
    pub fn optional(&self, number: usize) -> Option<Value> {
        self.inputs.get(number).copied().flatten()
    }

    pub fn input(&self, number: usize) -> Result<Value> {
        let Some(value) = self.optional(number) else { bail!("input {number} is missing") };
        Ok(value)
    }

    /// The first few inputs.
    pub fn first<const COUNT: usize>(&self) -> Result<[Value; COUNT]> {
        let mut values = [Value(0); COUNT];
        for (number, value) in values.iter_mut().enumerate() {
            *value = self.input(number)?;
        }
        Ok(values)
    }

    /// Every input, of which there is at least one.
    pub fn all(&self) -> Result<Vec<Value>> {
        (0..self.inputs.len().max(1)).map(|number| self.input(number)).collect()
    }

    /// The values of an input that decides a shape, unless it is left out.
    pub fn fixed(&self, graph: &Graph, number: usize) -> Result<Option<Literal>> {
        let Some(value) = self.optional(number) else { return Ok(None) };
        ensure!(
            graph[value].is_constant,
            "input {number} decides a shape, so it may depend on the shapes of the model's inputs but not on their values"
        );
        self.evaluator.literal(graph, value).map(Some)
    }

    pub fn fixed_ints(&self, graph: &Graph, number: usize) -> Result<Option<Vec<i64>>> {
        self.fixed(graph, number)?.map(|literal| literal.to_ints().context(|| format!("input {number}"))).transpose()
    }

    pub fn required_ints(&self, graph: &Graph, number: usize) -> Result<Vec<i64>> {
        self.input(number)?;
        Ok(self.fixed_ints(graph, number)?.unwrap_or_default())
    }

    pub fn fixed_int(&self, graph: &Graph, number: usize) -> Result<Option<i64>> {
        match self.fixed_ints(graph, number)?.as_deref() {
            None => Ok(None),
            Some(&[int]) => Ok(Some(int)),
            Some(ints) => bail!("input {number} must be one integer, not {}", ints.len()),
        }
    }

    /// Integers that early opsets have as an attribute, and later ones as an input.
    pub fn attribute_or_input(&self, graph: &Graph, name: &str, number: usize) -> Result<Option<Vec<i64>>> {
        match self.ints(name)? {
            Some(ints) => Ok(Some(ints.to_vec())),
            None => self.fixed_ints(graph, number),
        }
    }

    /// The attribute `axis`, among the axes of `x`.
    pub fn axis(&self, graph: &Graph, x: Value, default: i64) -> Result<usize> {
        axis(self.int("axis", default)?, graph.rank(x))
    }

    /// An attribute that becomes an op's option.
    pub fn real(&self, name: &str, default: f64) -> Result<Real> {
        let Some(real) = Real::new(self.float(name, default)?) else { bail!("attribute `{name}` must be finite") };
        Ok(real)
    }
}

/// An axis that counts from the end if it is negative.
pub fn axis(number: i64, rank: usize) -> Result<usize> {
    ensure!((-(rank as i64)..rank as i64).contains(&number), "there is no axis {number} among {rank}");
    Ok(number.rem_euclid(rank as i64) as usize)
}

/// Distinct axes.
pub fn axes(numbers: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut axes = Vec::new();
    for &number in numbers {
        let axis = axis(number, rank)?;
        ensure!(!axes.contains(&axis), "axis {axis} is listed twice");
        axes.push(axis);
    }
    Ok(axes)
}

/// Distinct axes, or by default all.
pub fn axes_or_all(numbers: Option<&[i64]>, rank: usize) -> Result<Vec<usize>> {
    numbers.map_or_else(|| Ok((0..rank).collect()), |numbers| axes(numbers, rank))
}

pub fn shape(numbers: &[i64]) -> Result<Vec<usize>> {
    let shape = numbers.iter().map(|&number| size(number)).collect::<Result<Vec<_>>>()?;
    limits::element_count(&shape)?;
    Ok(shape)
}

/// Refuses to work out a table that only a broken file would ask for.
pub fn check_table(entries: usize) -> Result<()> {
    /// In the table, and in the lists from which it is made.
    const BYTES_OF_ENTRY: usize = 48;

    let most = crate::limits::TABLE_ENTRIES;
    ensure!(entries <= most, "it needs a table of {entries} entries, and the limit is {most}");
    tilerun_formats::check_memory((entries * BYTES_OF_ENTRY) as u64, "its table")
}
