//! What an operator is given.

use super::attribute::Attributes;
use crate::{Options, limits};
use std::{cell::RefCell, ops::Deref};
use tilerun_graph::{Graph, OpGraph, Value, Weight};
use tilerun_model::{Context, Error, ErrorKind, Result, Size, bail, ensure};

/// What all the nodes of one expansion of a model share.
pub struct Expansion<'a> {
    pub opset: i64,
    pub options: &'a Options,
    table_entries: RefCell<Size>,
    /// The graph's inputs whose values an operator has turned out to need.
    pub wanted_inputs: RefCell<Vec<usize>>,
}

impl<'a> Expansion<'a> {
    pub fn new(opset: i64, options: &'a Options) -> Self {
        Self { opset, options, table_entries: RefCell::default(), wanted_inputs: RefCell::default() }
    }
}

/// One node of the file, with its inputs in the op graph. It dereferences to its attributes.
pub struct Call<'a> {
    pub attributes: &'a Attributes,
    /// None for one that is left out.
    pub inputs: Vec<Option<Value>>,
    /// What its bodies read from the graphs around them.
    pub captures: Vec<(&'a str, Value)>,
    /// How many results the node lists.
    pub results: usize,
    pub expansion: &'a Expansion<'a>,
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

    pub fn opset(&self) -> i64 {
        self.expansion.opset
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

    /// The elements of an input that decides some sizes, unless it is left out.
    pub fn sizes(&self, graph: &mut Graph, number: usize) -> Result<Option<Vec<Size>>> {
        let Some(value) = self.optional(number) else { return Ok(None) };
        if !graph.context().target().is_host() {
            self.check_known(graph, number, value)?;
        }
        graph.to_sizes(value).context(|| format!("input {number}")).map(Some)
    }

    pub fn required_sizes(&self, graph: &mut Graph, number: usize) -> Result<Vec<Size>> {
        self.input(number)?;
        Ok(self.sizes(graph, number)?.unwrap_or_default())
    }

    /// An input that is a tensor's shape.
    pub fn shape(&self, graph: &mut Graph, number: usize) -> Result<Vec<Size>> {
        let shape = self.required_sizes(graph, number)?;
        shape.iter().filter_map(Size::value).try_for_each(|size| limits::size(size).map(drop))?;
        Ok(shape)
    }

    pub fn size(&self, graph: &mut Graph, number: usize) -> Result<Option<Size>> {
        match self.sizes(graph, number)?.as_deref() {
            None => Ok(None),
            Some([size]) => Ok(Some(size.clone())),
            Some(sizes) => bail!("input {number} must be one integer, not {}", sizes.len()),
        }
    }

    /// The values of a small input that decides more than sizes, unless it is left out.
    pub fn fixed(&self, graph: &Graph, number: usize) -> Result<Option<Weight>> {
        let Some(value) = self.optional(number) else { return Ok(None) };
        self.check_known(graph, number, value)?;
        let fact = graph.fact(value);
        ensure!(fact.elements().fixed()? <= Weight::SMALL_INTEGERS, "shape {:?} is too large", fact.shape);
        graph.evaluate(value).map(Some)
    }

    /// If `value` depends on the values of some of the model's inputs, the model is expanded again with those as constants.
    fn check_known(&self, graph: &Graph, number: usize, value: Value) -> Result<()> {
        if graph.needs_values(value) {
            self.expansion.wanted_inputs.borrow_mut().extend(graph.inputs_behind(&[value]));
            let message = format!("input {number} must be known before the model runs, but it depends on values");
            return Err(Error::new(message).with_kind(ErrorKind::Unsupported));
        }
        Ok(())
    }

    pub fn fixed_numbers(&self, graph: &Graph, number: usize) -> Result<Option<Vec<f64>>> {
        self.fixed(graph, number)?.map(|weight| weight.numbers()).transpose()
    }

    pub fn fixed_ints(&self, graph: &Graph, number: usize) -> Result<Option<Vec<i64>>> {
        self.fixed(graph, number)?.map(|weight| weight.integers().context(|| format!("input {number}"))).transpose()
    }

    /// Integers that early opsets have as an attribute, and later ones as an input.
    pub fn attribute_or_input(&self, graph: &Graph, name: &str, number: usize) -> Result<Option<Vec<i64>>> {
        match self.ints(name)? {
            Some(ints) => Ok(Some(ints.to_vec())),
            None => self.fixed_ints(graph, number),
        }
    }

    /// Sizes that early opsets have as an attribute, and later ones as an input.
    pub fn listed_sizes(&self, graph: &mut Graph, name: &str, number: usize) -> Result<Vec<Size>> {
        match self.ints(name)? {
            Some(ints) => Ok(ints.iter().copied().map(Size::from).collect()),
            None => self.required_sizes(graph, number),
        }
    }

    /// An attribute that counts something, and so is at least 1.
    pub fn count(&self, name: &str) -> Result<usize> {
        let count = limits::size(self.required_int(name)?)?;
        ensure!(count > 0, "attribute `{name}` must be at least 1");
        Ok(count)
    }

    /// The attribute `axis`, among the axes of `x`.
    pub fn axis(&self, graph: &Graph, x: Value, default: i64) -> Result<usize> {
        axis(self.int("axis", default)?, graph.rank(x))
    }

    /// An attribute that becomes an op's option, which JSON must hold.
    pub fn real(&self, name: &str, default: f64) -> Result<f32> {
        let real = self.float(name, default)? as f32;
        ensure!(real.is_finite(), "attribute `{name}` must be finite");
        Ok(real)
    }

    /// Refuses to work out a table that only a broken file would ask for.
    pub fn check_table(&self, graph: &Graph, entries: impl Into<Size>) -> Result<()> {
        let entries = entries.into();
        if entries.is_late() {
            return Ok(());
        }
        let all = self.expansion.table_entries.take() + &entries;
        self.expansion.table_entries.replace(all.clone());
        entries.value().map_or(Ok(()), |entries| check_table(entries as usize))?;
        let are_few = graph.sizes().assume_at_least(&limits::ALL_TABLE_ENTRIES.into(), &all);
        limits::check_all_tables(if are_few { 0 } else { usize::MAX })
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

/// 1 if `size` is negative, and else 0. An open size is assumed not to be.
pub fn is_negative(graph: &Graph, size: &Size) -> Size {
    if graph.sizes().assume_at_least(size, &0.into()) { 0.into() } else { (-size).max(0).min(1) }
}

/// [`Call::check_table`] for one table alone, once its size is known.
pub fn check_table(entries: usize) -> Result<()> {
    /// In the table, and in the lists from which it is made.
    const BYTES_OF_ENTRY: usize = 48;

    let most = limits::TABLE_ENTRIES;
    ensure!(entries <= most, "it needs a table of {entries} entries, and the limit is {most}");
    tilerun_memory::check_memory((entries * BYTES_OF_ENTRY) as u64, "its table")
}
