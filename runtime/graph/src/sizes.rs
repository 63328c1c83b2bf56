//! A model's open sizes, and what has been assumed of them.
//!
//! A graph is made before its inputs' shapes are known, so it takes the usual side of each question about them: that no
//! tensor is empty, that two sizes which are broadcast together are equal. Each such choice is noted, and shapes that
//! break one get another graph. Nothing is assumed of a size that a step's result binds, since by then it is too late.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    rc::Rc,
};
use tilerun_model::{Size, Symbol};

/// The symbols of one graph and of the bodies inside it. Clones share them.
#[derive(Clone, Default)]
pub struct Sizes(Rc<RefCell<State>>);

#[derive(Default)]
struct State {
    assumptions: Assumptions,
    /// Sizes that are assumed equal lead to one of them.
    equals: HashMap<Size, Size>,
    /// The symbols that stand for long formulas.
    abbreviations: HashMap<Size, Size>,
}

/// What shapes must meet for a graph to hold.
#[derive(Clone, Default)]
pub struct Assumptions {
    symbols: usize,
    /// The symbols that the inputs' dimensions give.
    given: HashMap<Size, usize>,
    /// In the order of their symbols.
    definitions: Vec<(usize, Size)>,
    conditions: HashSet<(Sign, Size)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Sign {
    Zero,
    NotZero,
    NotNegative,
}

impl Sizes {
    /// A size for a dimension of an input.
    pub fn given(&self) -> Size {
        let number = self.new_symbols(1);
        let size = Size::from(Symbol::Given(number));
        self.0.borrow_mut().assumptions.given.insert(size.clone(), number);
        size
    }

    /// Whether the graph is for one set of shapes.
    pub fn are_fixed(&self) -> bool {
        self.0.borrow().assumptions.given.is_empty()
    }

    /// The number of the first.
    pub(crate) fn new_symbols(&self, count: usize) -> usize {
        let symbols = &mut self.0.borrow_mut().assumptions.symbols;
        *symbols += count;
        *symbols - count
    }

    /// A symbol in place of a formula of the inputs' dimensions, which is assumed to be positive.
    pub(crate) fn abbreviation(&self, size: &Size) -> Size {
        if let Some(known) = self.0.borrow().abbreviations.get(size) {
            return known.clone();
        }
        let number = self.new_symbols(1);
        let symbol = Size::from(Symbol::Given(number));
        let mut state = self.0.borrow_mut();
        state.assumptions.definitions.push((number, size.clone()));
        state.abbreviations.insert(size.clone(), symbol.clone());
        symbol
    }

    fn representative(&self, size: &Size) -> Size {
        let state = self.0.borrow();
        let chain = std::iter::successors(Some(size), |size| state.equals.get(size));
        chain.last().unwrap_or(size).clone()
    }

    /// Whether they are equal by algebra, or have been assumed to be.
    pub fn are_equal(&self, a: &Size, b: &Size) -> bool {
        a == b || self.representative(a) == self.representative(b)
    }

    /// Whether they are equal. If that is an open question that may be settled by assuming, it is so from now on.
    pub fn assume_equal(&self, a: &Size, b: &Size) -> bool {
        if self.are_equal(a, b) {
            return true;
        }
        if a.differs(b) || !self.assume(Sign::Zero, a - b) {
            return false;
        }
        let mut both = [self.representative(a), self.representative(b)];
        both.sort_by_key(Size::length);
        let [shorter, longer] = both;
        self.0.borrow_mut().equals.insert(longer, shorter);
        true
    }

    /// Likewise, whether they differ.
    pub fn assume_different(&self, a: &Size, b: &Size) -> bool {
        a.differs(b) || !self.are_equal(a, b) && self.assume(Sign::NotZero, a - b)
    }

    /// Likewise, whether `a` is at least `b`.
    pub fn assume_at_least(&self, a: &Size, b: &Size) -> bool {
        let difference = a - b;
        let (least, most) = difference.bounds().into_inner();
        least >= 0 || most >= 0 && self.assume(Sign::NotNegative, difference)
    }

    fn assume(&self, sign: Sign, size: Size) -> bool {
        let may_assume = !size.is_late();
        if may_assume {
            self.0.borrow_mut().assumptions.conditions.insert((sign, size));
        }
        may_assume
    }

    /// A result's size, with the sizes that are broadcast together taken to be equal.
    pub(crate) fn without_broadcast(&self, size: &Size) -> Size {
        let Some(both) = size.as_broadcast() else { return size.clone() };
        let [a, b] = both.map(|size| self.without_broadcast(size));
        if self.assume_equal(&a, &b) {
            return self.representative(&a);
        }
        [a, b].into_iter().find(|side| side.differs(&1.into())).unwrap_or_else(|| size.clone())
    }

    pub(crate) fn assumptions(&self) -> Assumptions {
        self.0.borrow().assumptions.clone()
    }
}

impl Assumptions {
    /// The value of each symbol, if these sizes may have these values.
    pub fn solve<'a>(&self, dimensions: impl IntoIterator<Item = (&'a Size, usize)>) -> Option<Vec<i64>> {
        let mut symbols = vec![0; self.symbols];
        for (size, value) in dimensions {
            let fits = match self.given.get(size) {
                Some(&symbol) => {
                    [0, value as i64].contains(&std::mem::replace(&mut symbols[symbol], value as i64)) && value > 0
                }
                None => *size == value,
            };
            fits.then_some(())?;
        }
        for (symbol, size) in &self.definitions {
            let bounds = Size::from(Symbol::Given(*symbol)).bounds();
            symbols[*symbol] = size.evaluate(&symbols).filter(|value| bounds.contains(value))?;
        }
        let holds = |(sign, size): &(Sign, Size)| {
            size.evaluate(&symbols).is_some_and(|value| match sign {
                Sign::Zero => value == 0,
                Sign::NotZero => value != 0,
                Sign::NotNegative => value >= 0,
            })
        };
        self.conditions.iter().all(holds).then_some(symbols)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shapes_must_meet_what_was_assumed() {
        let sizes = Sizes::default();
        let [past, new, all] = [(); 3].map(|()| sizes.given());
        assert!(sizes.assume_equal(&(&past + &new), &all) && sizes.assume_at_least(&512.into(), &all));
        assert!(sizes.are_equal(&all, &(&new + &past)) && !sizes.assume_different(&all, &(&new + &past)));
        let solve = |values: [usize; 4]| sizes.assumptions().solve([&past, &new, &all, &new].into_iter().zip(values));
        assert_eq!(solve([3, 2, 5, 2]), Some(vec![3, 2, 5]));
        for broken in [[3, 2, 6, 2], [3, 2, 5, 1], [0, 2, 2, 2], [511, 2, 513, 2]] {
            assert_eq!(solve(broken), None);
        }
    }

    #[test]
    fn nothing_is_assumed_of_a_steps_result() {
        let sizes = Sizes::default();
        let found = Size::from(Symbol::Length(sizes.new_symbols(1)));
        assert!(!sizes.assume_at_least(&found, &1.into()) && !sizes.assume_equal(&found, &sizes.given()));
        assert!(sizes.assume_at_least(&found, &0.into()));
    }
}
