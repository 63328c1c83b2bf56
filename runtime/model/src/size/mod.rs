//! Sizes that may depend on others which are not known yet, such as `2·length + 1`.
//!
//! A size is a polynomial in one normal form, so two that are equal by algebra are equal as values.

mod arithmetic;
mod json;
#[cfg(test)]
mod tests;

use crate::{Error, Result, limits};
use serde::{Deserialize, Serialize};
use std::{cmp::Ordering, fmt, ops::RangeInclusive, sync::Arc};

/// A whole number that is either fixed or open, which is to say a formula of sizes that come later.
///
/// Use it as a number: it has `+`, `-` and `*`, and it compares equal to a `usize` if it is fixed at that.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Size {
    constant: i64,
    /// In ascending order, none with a coefficient of zero. `None` if the size is fixed.
    terms: Option<Arc<[Term]>>,
}

/// A number times some factors, which are in descending order.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
struct Term(Vec<Factor>, i64);

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Factor {
    Symbol(Symbol),
    /// Rounded down.
    Quotient(Size, Size),
    Min(Size, Size),
    Max(Size, Size),
    /// The second if the first is 1, and else the first.
    Broadcast(Size, Size),
}

/// An unknown number, by its place in the list of values that [`Size::evaluate`] is given.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Symbol {
    /// A dimension of an input, which is at least 1.
    Given(usize),
    /// A dimension of a step's result.
    Length(usize),
    /// An element of a step's result.
    Value(usize),
}

impl Symbol {
    pub fn number(self) -> usize {
        let (Self::Given(number) | Self::Length(number) | Self::Value(number)) = self;
        number
    }

    fn bounds(self) -> [i64; 2] {
        match self {
            Self::Given(_) => [1, limits::DIMENSION as i64],
            Self::Length(_) => [0, limits::DIMENSION as i64],
            Self::Value(_) => [i64::MIN, i64::MAX],
        }
    }
}

impl Size {
    /// Its value, if it is fixed.
    pub fn value(&self) -> Option<i64> {
        self.terms.is_none().then_some(self.constant)
    }

    /// Its value as a length. Every size is fixed by the time that an op is planned.
    pub fn fixed(&self) -> Result<usize> {
        match self.value() {
            Some(value) => usize::try_from(value).map_err(|_| Error::new(format_args!("a size cannot be {value}"))),
            None => Err(Error::new(format_args!("the size {self} must be fixed"))),
        }
    }

    /// Values that it certainly lies between.
    pub fn bounds(&self) -> RangeInclusive<i64> {
        let mut low = i128::from(self.constant);
        let mut high = low;
        for Term(factors, coefficient) in self.terms() {
            let [least, most] = factors.iter().map(Factor::bounds).fold([*coefficient; 2], product_bounds);
            // A bound at the end of the range stands for no bound, so nothing may be taken from it.
            low += if least == i64::MIN { i128::MIN >> 16 } else { least.into() };
            high += if most == i64::MAX { i128::MAX >> 16 } else { most.into() };
        }
        let saturated = |bound: i128| bound.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        saturated(low)..=saturated(high)
    }

    /// Whether the two are known to differ. A shape rule refuses only such sizes, and leaves the rest to the planner.
    pub fn differs(&self, other: &Self) -> bool {
        match (self.value(), other.value()) {
            (Some(own), Some(other)) => own != other,
            _ => !(self - other).bounds().contains(&0),
        }
    }

    /// Its value for these values of the symbols. `None` if that overflows or divides by zero.
    #[doc(hidden)]
    pub fn evaluate(&self, symbols: &[i64]) -> Option<i64> {
        let mut sum = self.constant;
        for Term(factors, coefficient) in self.terms() {
            let mut product = *coefficient;
            for factor in factors {
                product = product.checked_mul(factor.evaluate(symbols)?)?;
            }
            sum = sum.checked_add(product)?;
        }
        Some(sum)
    }

    /// Whether it depends on a step's result.
    #[doc(hidden)]
    pub fn is_late(&self) -> bool {
        self.factors().any(|factor| match factor {
            Factor::Symbol(symbol) => !matches!(symbol, Symbol::Given(_)),
            Factor::Quotient(a, b) | Factor::Min(a, b) | Factor::Max(a, b) | Factor::Broadcast(a, b) => {
                a.is_late() || b.is_late()
            }
        })
    }

    /// How many symbols and functions it is written with.
    #[doc(hidden)]
    pub fn length(&self) -> usize {
        let length = |factor: &Factor| match factor {
            Factor::Symbol(_) => 1,
            Factor::Quotient(a, b) | Factor::Min(a, b) | Factor::Max(a, b) | Factor::Broadcast(a, b) => {
                1 + a.length() + b.length()
            }
        };
        self.factors().map(length).sum()
    }

    /// Whether all its numbers are so small that a sum or a product with another such size cannot saturate.
    #[doc(hidden)]
    pub fn is_modest(&self) -> bool {
        self.all_terms().all(|Term(_, number)| i32::try_from(number).is_ok())
    }

    /// The two sizes of which it is the [`broadcast`](Self::broadcast), if algebra could not say which that is.
    #[doc(hidden)]
    pub fn as_broadcast(&self) -> Option<[&Self; 2]> {
        match (self.constant, self.terms()) {
            (0, [Term(factors, 1)]) if let [Factor::Broadcast(a, b)] = &factors[..] => Some([a, b]),
            _ => None,
        }
    }

    fn terms(&self) -> &[Term] {
        self.terms.as_deref().unwrap_or_default()
    }

    /// Orders sizes by how they are written, which says nothing of their values.
    fn spelling(&self) -> (&[Term], i64) {
        (self.terms(), self.constant)
    }

    fn factors(&self) -> impl Iterator<Item = &Factor> {
        self.terms().iter().flat_map(|Term(factors, _)| factors)
    }
}

fn product_bounds([a, b]: [i64; 2], [c, d]: [i64; 2]) -> [i64; 2] {
    let mut corners = [a.saturating_mul(c), a.saturating_mul(d), b.saturating_mul(c), b.saturating_mul(d)];
    corners.sort_unstable();
    [corners[0], corners[3]]
}

/// `a / b`, rounded down.
fn floor_quotient(a: i64, b: i64) -> Option<i64> {
    let cut = a.checked_div(b)?;
    let was_rounded_up = a % b != 0 && (a < 0) != (b < 0);
    Some(cut - i64::from(was_rounded_up))
}

impl Factor {
    fn evaluate(&self, symbols: &[i64]) -> Option<i64> {
        Some(match self {
            Self::Symbol(symbol) => *symbols.get(symbol.number())?,
            Self::Quotient(a, b) => floor_quotient(a.evaluate(symbols)?, b.evaluate(symbols)?)?,
            Self::Min(a, b) => a.evaluate(symbols)?.min(b.evaluate(symbols)?),
            Self::Max(a, b) => a.evaluate(symbols)?.max(b.evaluate(symbols)?),
            Self::Broadcast(a, b) => match a.evaluate(symbols)? {
                1 => b.evaluate(symbols)?,
                other => other,
            },
        })
    }

    fn bounds(&self) -> [i64; 2] {
        let ends = |size: &Size| <[i64; 2]>::from(size.bounds().into_inner());
        match self {
            Self::Symbol(symbol) => symbol.bounds(),
            Self::Quotient(a, b) => match (ends(a), ends(b)) {
                ([low, high], [least, most]) if low >= 0 && least >= 0 => {
                    [low / most.max(1), if high == i64::MAX { high } else { high / least.max(1) }]
                }
                ([low, high], [least, _]) if least > 0 => [low, high.max(0)],
                _ => [i64::MIN, i64::MAX],
            },
            Self::Min(a, b) => [0, 1].map(|end| ends(a)[end].min(ends(b)[end])),
            Self::Max(a, b) => [0, 1].map(|end| ends(a)[end].max(ends(b)[end])),
            Self::Broadcast(a, b) => [ends(a)[0].min(ends(b)[0]), ends(a)[1].max(ends(b)[1])],
        }
    }
}

impl Ord for Factor {
    fn cmp(&self, other: &Self) -> Ordering {
        fn key(factor: &Factor) -> impl Ord {
            let (function, a, b) = match factor {
                Factor::Symbol(symbol) => return Ok(*symbol),
                Factor::Quotient(a, b) => (0, a, b),
                Factor::Min(a, b) => (1, a, b),
                Factor::Max(a, b) => (2, a, b),
                Factor::Broadcast(a, b) => (3, a, b),
            };
            Err((function, [a.spelling(), b.spelling()]))
        }
        key(self).cmp(&key(other))
    }
}

impl PartialOrd for Factor {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl From<i64> for Size {
    fn from(constant: i64) -> Self {
        Self { constant, terms: None }
    }
}

impl From<i32> for Size {
    fn from(value: i32) -> Self {
        i64::from(value).into()
    }
}

impl From<usize> for Size {
    fn from(value: usize) -> Self {
        i64::try_from(value).unwrap_or(i64::MAX).into()
    }
}

impl From<&Self> for Size {
    fn from(size: &Self) -> Self {
        size.clone()
    }
}

impl From<Symbol> for Size {
    fn from(symbol: Symbol) -> Self {
        Factor::Symbol(symbol).into()
    }
}

impl From<Factor> for Size {
    fn from(factor: Factor) -> Self {
        Self { constant: 0, terms: Some([Term(vec![factor], 1)].into()) }
    }
}

impl PartialEq<usize> for Size {
    fn eq(&self, other: &usize) -> bool {
        self.value().is_some_and(|value| usize::try_from(value) == Ok(*other))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::new();
        for Term(factors, coefficient) in self.terms() {
            let number = (*coefficient != 1).then(|| coefficient.to_string());
            let factors: Vec<_> = number.into_iter().chain(factors.iter().map(Factor::to_string)).collect();
            parts.push(factors.join("·"));
        }
        if self.constant != 0 || parts.is_empty() {
            parts.push(self.constant.to_string());
        }
        f.pad(&parts.join(" + "))
    }
}

impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Factor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Symbol(symbol) => write!(f, "n{}", symbol.number()),
            Self::Quotient(a, b) => write!(f, "⌊({a})/({b})⌋"),
            Self::Min(a, b) => write!(f, "min({a}, {b})"),
            Self::Max(a, b) => write!(f, "max({a}, {b})"),
            Self::Broadcast(a, b) => write!(f, "broadcast({a}, {b})"),
        }
    }
}
