//! Arithmetic on sizes. Coefficients saturate, which makes a size that every limit refuses.

use super::{Factor, Size, Term, floor_quotient};
use std::{
    iter::{Product, Sum},
    ops::{Add, Mul, Neg, Sub},
};

impl Size {
    /// The normal form of a sum. A term without factors is a number.
    pub(super) fn from_terms(mut terms: Vec<Term>) -> Self {
        terms.iter_mut().for_each(|Term(factors, _)| factors.sort_by(|a, b| b.cmp(a)));
        terms.sort();
        terms.dedup_by(|later, earlier| {
            let are_alike = later.0 == earlier.0;
            if are_alike {
                earlier.1 = earlier.1.saturating_add(later.1);
            }
            are_alike
        });
        let constant = terms.first().filter(|first| first.0.is_empty()).map_or(0, |first| first.1);
        terms.retain(|Term(factors, coefficient)| !factors.is_empty() && *coefficient != 0);
        Self { constant, terms: (!terms.is_empty()).then(|| terms.into()) }
    }

    /// Its terms, with the constant as one.
    pub(super) fn all_terms(&self) -> impl Iterator<Item = Term> {
        let constant = (self.constant != 0).then(|| Term(Vec::new(), self.constant));
        constant.into_iter().chain(self.terms().iter().cloned())
    }

    /// `self / divisor`, rounded down.
    #[must_use]
    pub fn div_floor(&self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        if let Some(quotient) = self.value().zip(divisor.value()).and_then(|(a, b)| floor_quotient(a, b)) {
            return quotient.into();
        }
        if let Some(quotient) = self.div_exact(&divisor) {
            return quotient;
        }
        let Some(number @ 1..) = divisor.value() else { return Factor::Quotient(self.clone(), divisor).into() };
        // Whole multiples come out, so that (n - 1)/2 + 1 and (n + 1)/2 have one form.
        let (multiples, others) = self.terms().iter().cloned().partition::<Vec<_>, _>(|term| term.1 % number == 0);
        let whole = multiples.into_iter().map(|Term(factors, coefficient)| Term(factors, coefficient / number));
        let whole = Self::from_terms(whole.collect()) + self.constant.div_euclid(number);
        if others.is_empty() {
            return whole;
        }
        let rest = Self::from_terms(others) + self.constant.rem_euclid(number);
        whole + Self::from(Factor::Quotient(rest, divisor))
    }

    /// `self / divisor`, rounded up.
    #[must_use]
    pub fn div_ceil(&self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        if *divisor.bounds().start() > 0 && self.value().is_none() {
            return (self + &divisor - 1).div_floor(divisor);
        }
        -(-self).div_floor(divisor)
    }

    /// The quotient, if algebra shows that there is no remainder.
    pub fn div_exact(&self, divisor: &Self) -> Option<Self> {
        let leading = |size: &Self| size.all_terms().max_by(|a, b| (a.0.len(), &a.0).cmp(&(b.0.len(), &b.0)));
        let by = leading(divisor)?;
        let mut quotient = Self::default();
        let mut remainder = self.clone();
        // A quotient with more terms than the dividend is not worth having.
        for _ in 0..=self.terms().len() {
            let Some(term) = leading(&remainder) else { break };
            let part = Self::from_terms(vec![term.divided_by(&by)?]);
            remainder = remainder - &part * divisor;
            quotient = quotient + part;
        }
        (remainder == 0).then_some(quotient)
    }

    /// The lesser of the two.
    #[must_use]
    pub fn min(&self, other: impl Into<Self>) -> Self {
        match self.ordered(&other.into()) {
            Ok([least, _]) => least,
            Err([a, b]) => Factor::Min(a, b).into(),
        }
    }

    /// The greater of the two.
    #[must_use]
    pub fn max(&self, other: impl Into<Self>) -> Self {
        match self.ordered(&other.into()) {
            Ok([_, most]) => most,
            Err([a, b]) => Factor::Max(a, b).into(),
        }
    }

    /// The two in ascending order if that is known, and else in a fixed one.
    fn ordered(&self, other: &Self) -> Result<[Self; 2], [Self; 2]> {
        let is_at_most = |a: &Self, b: &Self| a.bounds().end() <= b.bounds().start() || *(b - a).bounds().start() >= 0;
        if is_at_most(self, other) {
            Ok([self.clone(), other.clone()])
        } else if is_at_most(other, self) {
            Ok([other.clone(), self.clone()])
        } else {
            Err(by_spelling(self, other))
        }
    }

    /// The size that NumPy stretches both to, or `None` if they are known not to fit.
    pub fn broadcast(&self, other: &Self) -> Option<Self> {
        let may_be_one = |size: &Self| size.bounds().contains(&1);
        if self == other || *other == 1 {
            return Some(self.clone());
        }
        if *self == 1 {
            return Some(other.clone());
        }
        let [a, b] = by_spelling(self, other);
        (may_be_one(&a) || may_be_one(&b) || !a.differs(&b)).then(|| Factor::Broadcast(a, b).into())
    }
}

impl Term {
    fn divided_by(self, Self(divisors, number): &Self) -> Option<Self> {
        let Self(mut factors, coefficient) = self;
        for divisor in divisors {
            factors.remove(factors.iter().position(|factor| factor == divisor)?);
        }
        (coefficient.checked_rem(*number)? == 0).then(|| Self(factors, coefficient / number))
    }
}

/// The operands of a commutative function, in the order of its normal form.
fn by_spelling(a: &Size, b: &Size) -> [Size; 2] {
    if a.spelling() <= b.spelling() { [a.clone(), b.clone()] } else { [b.clone(), a.clone()] }
}

fn add(a: &Size, b: &Size) -> Size {
    let constant = a.constant.saturating_add(b.constant);
    match (&a.terms, &b.terms) {
        (terms, None) | (None, terms) => Size { constant, terms: terms.clone() },
        _ => Size::from_terms(a.all_terms().chain(b.all_terms()).collect()),
    }
}

fn subtract(a: &Size, b: &Size) -> Size {
    match b.value() {
        Some(number) => Size { constant: a.constant.saturating_sub(number), terms: a.terms.clone() },
        None => add(a, &-b),
    }
}

fn multiply(a: &Size, b: &Size) -> Size {
    match (a.value(), b.value()) {
        (Some(a), Some(b)) => return a.saturating_mul(b).into(),
        (Some(1), _) => return b.clone(),
        (_, Some(1)) => return a.clone(),
        _ => {}
    }
    let mut terms = Vec::new();
    for left in a.all_terms() {
        for right in b.all_terms() {
            terms.push(Term([&left.0[..], &right.0].concat(), left.1.saturating_mul(right.1)));
        }
    }
    Size::from_terms(terms)
}

macro_rules! operators {
    ($($trait:ident $method:ident $function:ident),*) => {$(
        impl<T: Into<Size>> $trait<T> for &Size {
            type Output = Size;

            fn $method(self, other: T) -> Size {
                $function(self, &other.into())
            }
        }

        impl<T: Into<Size>> $trait<T> for Size {
            type Output = Size;

            fn $method(self, other: T) -> Size {
                $function(&self, &other.into())
            }
        }
    )*};
}
operators!(Add add add, Sub sub subtract, Mul mul multiply);

impl Neg for &Size {
    type Output = Size;

    fn neg(self) -> Size {
        self * -1
    }
}

impl Neg for Size {
    type Output = Self;

    fn neg(self) -> Self {
        -&self
    }
}

impl<T: Into<Size>> Sum<T> for Size {
    fn sum<I: Iterator<Item = T>>(sizes: I) -> Self {
        sizes.fold(0.into(), |sum, size| sum + size)
    }
}

impl<T: Into<Size>> Product<T> for Size {
    fn product<I: Iterator<Item = T>>(sizes: I) -> Self {
        sizes.fold(1.into(), |product, size| product * size)
    }
}
