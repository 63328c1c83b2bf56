//! Tensors that follow from sizes alone.

use crate::{Weight, node::Closure};
use std::{panic::RefUnwindSafe, sync::Arc};
use tilerun_model::{Error, Fact, Result, Size};

/// Numbers that a function works out from some sizes, whenever those are known.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Table {
    /// What it is given.
    pub arguments: Vec<Size>,
    /// How they become its elements.
    pub fill: Fill,
}

/// Gives a table's elements in row-major order.
#[derive(Clone, PartialEq, Eq, Hash)]
#[allow(unpredictable_function_pointer_comparisons, reason = "equal functions that compare unequal only go unmerged")]
pub enum Fill {
    /// The arguments themselves.
    Arguments,
    /// Exact integers. Tables with the same function and arguments are merged.
    Integers(fn(&[i64]) -> Result<Vec<i64>>),
    /// See [`Fill::numbers`].
    Numbers(Closure<MakeNumbers>),
}

type MakeNumbers = dyn Fn(&[i64]) -> Result<Vec<f64>> + Send + Sync + RefUnwindSafe;

impl Fill {
    /// The nearest elements to what `make` gives.
    pub fn numbers(make: impl Fn(&[i64]) -> Result<Vec<f64>> + Send + Sync + RefUnwindSafe + 'static) -> Self {
        Self::Numbers(Closure(Arc::new(make)))
    }
}

impl Table {
    /// Its elements for these values of the symbols, as a tensor of this type and shape.
    pub(crate) fn filled(&self, fact: &Fact, symbols: &[i64]) -> Result<Weight> {
        let evaluate = |size: &Size| size.evaluate(symbols).ok_or_else(|| Error::new("a size is too large"));
        let arguments = self.arguments.iter().map(evaluate).collect::<Result<Vec<_>>>()?;
        let shape = fact.shape.iter().map(|size| Size::from(evaluate(size)?).fixed()).collect::<Result<Vec<_>>>()?;
        let weight = match &self.fill {
            Fill::Arguments => Weight::of_integers(fact.dtype, &shape, arguments)?,
            Fill::Integers(make) => Weight::of_integers(fact.dtype, &shape, make(&arguments)?)?,
            Fill::Numbers(Closure(make)) => Weight::of_numbers(fact.dtype, &shape, make(&arguments)?)?,
        };
        Ok(weight.flagged(fact.is_flag))
    }
}
