//! The questions that rules ask of a graph.

use crate::{
    Element,
    graph::{Binary, Graph, Op, Unary, Value},
};

/// A product of a number and some tensors.
pub struct Factors {
    pub number: f64,
    pub tensors: Vec<Value>,
}

impl Graph {
    /// `value`, if it is read just once.
    pub(super) fn read_once(&self, value: Value) -> Option<Value> {
        (self.reads(value) == 1).then_some(value)
    }

    /// The `x` of `function(x)`.
    pub(super) fn argument(&self, function: Unary, value: Value) -> Option<Value> {
        (self[value].op == Op::Unary(function)).then(|| self[value].inputs[0])
    }

    /// The function and the `x` of `function(x)`, if products can apply that function as they store their results.
    pub(super) fn activated(&self, value: Value) -> Option<(Unary, Value)> {
        let Op::Unary(function @ (Unary::Relu | Unary::Relu6 | Unary::Gelu)) = self[value].op else { return None };
        Some((function, self[value].inputs[0]))
    }

    /// The `a` and `b` of `function(a, b)`.
    pub(super) fn operands(&self, function: Binary, value: Value) -> Option<(Value, Value)> {
        (self[value].op == Op::Binary(function)).then(|| (self[value].inputs[0], self[value].inputs[1]))
    }

    /// Tries `matcher` on the operands of a commutative function, in both orders.
    pub(super) fn either<T>(
        &self,
        function: Binary,
        value: Value,
        matcher: impl Fn(Value, Value) -> Option<T>,
    ) -> Option<T> {
        let (a, b) = self.operands(function, value)?;
        matcher(a, b).or_else(|| matcher(b, a))
    }

    /// The `x` and the number of `x + number`, if that has the shape of `x`.
    pub(super) fn shifted(&self, value: Value) -> Option<(Value, f64)> {
        let found = self.either(Binary::Add, value, |x, number| Some((x, self.scalar(number)?)));
        found.filter(|&(x, _)| self[x].shape == self[value].shape)
    }

    /// `value` as a product, however its multiplications, cubes and divisions by numbers are grouped.
    pub(super) fn factors(&self, value: Value) -> Factors {
        /// More than any formula has.
        const MOST_OPS: usize = 6;

        let (mut factors, mut pending, mut ops) = (Factors { number: 1.0, tensors: Vec::new() }, vec![value], 0);
        while let Some(next) = pending.pop() {
            let may_open = ops < MOST_OPS && (next == value || self.reads(next) == 1);
            if let Some(number) = self.scalar(next) {
                factors.number *= number;
            } else if let Some((a, b)) = self.operands(Binary::Mul, next).filter(|_| may_open) {
                pending.extend([a, b]);
                ops += 1;
            } else if let Some((a, b)) = self.operands(Binary::Div, next).filter(|_| may_open)
                && let Some(divisor) = self.scalar(b)
            {
                factors.number /= divisor;
                pending.push(a);
                ops += 1;
            } else if let Some((base, exponent)) = self.operands(Binary::Pow, next).filter(|_| may_open)
                && self.scalar(exponent) == Some(3.0)
            {
                factors.tensors.extend([base; 3]);
            } else {
                factors.tensors.push(next);
            }
        }
        factors
    }

    /// Whether a number is the `exact` one, as far as the type of `value` can tell.
    pub(super) fn is_near(&self, value: Value, number: f64, exact: f64) -> bool {
        let tolerance = if self[value].element == Element::Half { 1e-3 } else { 3e-7 };
        (number - exact).abs() <= tolerance * exact.abs()
    }

    /// Adds what follows to the layer of `value`, whose name it keeps in reports.
    pub(super) fn extend_layer(&mut self, value: Value) {
        self.layer = self[value].layer.clone();
    }
}
