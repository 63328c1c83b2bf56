//! Nodes that keep integers exact, and identities that spare their conversions.

use super::{Binary, Combine, Graph, Literal, Op, Quantised, Value};
use crate::Element;
use tilerun_model::{DType, Outline, Result, ensure};

/// An int32 holds the sum of this many products of two numbers within ±255.
const MOST_TERMS: usize = i32::MAX as usize / (255 * 255);

impl Graph {
    /// An input of the model. Ints that serve for an int64 are widened only for the readers that need it.
    pub fn input(&mut self, number: usize, declared: Element, given: &Outline) -> Result<Value> {
        let op = Op::Input { number, is_sparse: given.pattern().is_some() };
        if (declared, given.dtype()) != (Element::Int64, DType::Int) {
            return Ok(self.push(op, Vec::new(), declared, given.shape().to_vec()));
        }
        let ints = self.push(op, Vec::new(), Element::Int32, given.shape().to_vec());
        self.cast(ints, declared)
    }

    /// An output of the model. A plugin that gives ints cannot say which of ONNX's types they stand for.
    pub fn as_declared(&mut self, output: Value, declared: Element) -> Result<Value> {
        let source = self.unwidened(output).unwrap_or(output);
        let is_open = matches!(self[source].op, Op::PluginResult(_)) && !self[source].element.is_float();
        if is_open && matches!(declared, Element::Int32 | Element::Int64 | Element::Bool) {
            self.layer = self[source].layer.clone();
            let must_fit = (self[source].element, declared) == (Element::Int64, Element::Int32);
            return if must_fit { self.add(Op::FitInt32, [source]) } else { self.cast(source, declared) };
        }
        Ok(output)
    }

    /// The int32 that `value` is the int64 of.
    fn unwidened(&self, value: Value) -> Option<Value> {
        let (Op::Cast(Element::Int64), &[ints]) = (&self[value].op, &self[value].inputs[..]) else { return None };
        (self[ints].element == Element::Int32).then_some(ints)
    }

    pub(super) fn simplify_integers(&mut self, op: &Op, inputs: &[Value]) -> Result<Option<Value>> {
        let x = inputs[0];
        Ok(Some(match op {
            Op::FitInt32 if let Some(ints) = self.unwidened(x) => ints,
            Op::Cast(to) if let Some(ints) = self.unwidened(x).filter(|_| *to != Element::Int64) => {
                self.add(op.clone(), [ints])?
            }
            Op::Reshape(_) if let Some(ints) = self.unwidened(x) => {
                let reshaped = self.add(op.clone(), [ints])?;
                self.cast(reshaped, Element::Int64)?
            }
            Op::Rows | Op::LastDim | Op::Scatter(_) if let Some(indices) = self.unwidened(inputs[1]) => {
                self.add(op.clone(), [&[x, indices], &inputs[2..]].concat())?
            }
            Op::Cast(to) if to.is_float() && self[x].element == Element::Int32 => {
                let Some(floats) = self.long_sums_as_floats(x)? else { return Ok(None) };
                self.cast(floats, *to)?
            }
            _ => return Ok(None),
        }))
    }

    /// Has a quantised layer whose sums could overflow int32 give them as floats.
    fn long_sums_as_floats(&mut self, sums: Value) -> Result<Option<Value>> {
        let layer = if let Op::Reshape(_) = self[sums].op { self[sums].inputs[0] } else { sums };
        let Op::Quantised(op) = self[layer].op.clone() else { return Ok(None) };
        let mut inputs = self[layer].inputs.clone();
        let weights = &self[inputs[1]].shape;
        let terms = if op.conv.is_some() { weights[1..].iter().product() } else { weights[weights.len() - 2] };
        if terms <= MOST_TERMS {
            return Ok(None);
        }
        let scale = self.literal(Literal::numbers(Element::Float, &[1], [1.0]));
        inputs.extend([scale, scale]);
        let floats = self.add(Op::Quantised(Quantised { result: Element::Float, ..op }), inputs)?;
        self.reshape(floats, &self[sums].shape.clone()).map(Some)
    }

    /// The power has the base's type, whatever the exponent's.
    pub fn integer_power(&mut self, base: Value, exponent: Value) -> Result<Value> {
        let element = self[base].element;
        ensure!(element != Element::Bool, "it takes numbers, not bool");
        let is_small_whole = |number: f64| number.fract() == 0.0 && (0.0..64.0).contains(&number);
        let is_whole = !self[exponent].element.is_float() || self.scalar(exponent).is_some_and(is_small_whole);
        let is_wide = element == Element::Int64 || self[exponent].element == Element::Int64;
        let working = if is_wide { Element::Int64 } else { Element::Int32 };
        let base = self.cast(base, working)?;
        let exponent = self.cast(exponent, if is_whole { working } else { Element::Float })?;
        let power = self.add(if is_whole { Op::Binary(Binary::Pow) } else { Op::RealPower }, [base, exponent])?;
        self.cast(power, element)
    }

    /// Cut toward zero. A mean always fits its type, so no sum on the way may overflow.
    pub fn integer_mean(&mut self, x: Value, axes: Vec<usize>) -> Result<Value> {
        let element = self[x].element;
        let count: usize = axes.iter().map(|&axis| self[x].shape[axis]).product();
        if element != Element::Int64 || count <= 1 {
            let wide = self.cast(x, Element::Int64)?;
            let mean = self.reduce(Combine::Mean, wide, axes)?;
            return self.cast(mean, element);
        }
        // Each element is divided first, and then the sum of the remainders.
        let count = self.literal(Literal::ints(&[], vec![count as i64]));
        let quotients = self.binary(Binary::Div, x, count)?;
        let remainders = self.binary(Binary::Fmod, x, count)?;
        let whole = self.reduce(Combine::Sum, quotients, axes.clone())?;
        let rest = self.reduce(Combine::Sum, remainders, axes)?;
        let carry = self.binary(Binary::Div, rest, count)?;
        let whole = self.binary(Binary::Add, whole, carry)?;
        let rest = self.binary(Binary::Fmod, rest, count)?;
        // A remainder of the other sign takes the mean one step toward zero.
        let [whole_sign, rest_sign] = [self.sign(whole)?, self.sign(rest)?];
        let signs = self.binary(Binary::Mul, whole_sign, rest_sign)?;
        let are_opposed = self.with_number(Binary::Less, signs, 0.0)?;
        let nearer = self.binary(Binary::Sub, whole, whole_sign)?;
        self.add(Op::Select, [are_opposed, nearer, whole])
    }

    fn sign(&mut self, x: Value) -> Result<Value> {
        let raised = self.with_number(Binary::Max, x, -1.0)?;
        self.with_number(Binary::Min, raised, 1.0)
    }

    /// The Euclidean norm over `axes`, which stay with size 1.
    pub fn integer_norm(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        let shape = self[x].shape.clone();
        let others = (0..shape.len()).filter(|axis| !axes.contains(axis));
        let kept: Vec<_> = (0..shape.len()).map(|axis| if axes.contains(&axis) { 1 } else { shape[axis] }).collect();
        let length = axes.iter().map(|&axis| shape[axis]).product();
        let permuted = self.add(Op::Permute(others.chain(axes.iter().copied()).collect()), [x])?;
        let lines = self.reshape(permuted, &[kept.iter().product(), length])?;
        let norms = self.add(Op::IntegerNorm, [lines])?;
        self.reshape(norms, &kept)
    }
}
