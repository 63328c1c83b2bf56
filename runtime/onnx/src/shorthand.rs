//! Short ways to add nodes that behave as ONNX's operators do.

use crate::Element;
use serde_json::{Value as Json, json};
use std::borrow::BorrowMut;
use tilerun_graph::{Fill, Graph, OpGraph, Table, Value, Weight};
use tilerun_model::{DType, Error, Fact, Result, Size, ensure};

pub const ADD: &str = "popops.add";
pub const SUB: &str = "popops.sub";
pub const MUL: &str = "popops.mul";
pub const DIV: &str = "popops.div";
pub const MIN: &str = "popops.min";
pub const MAX: &str = "popops.max";
pub const SELECT: &str = "popops.select";

/// How a reduction combines elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Combine {
    Sum,
    Mean,
    Max,
    Min,
    Product,
}

impl<'a> Shorthand<'a> for Graph<'a> {}

pub trait Shorthand<'a>: OpGraph + BorrowMut<Graph<'a>> {
    fn graph(&mut self) -> &mut Graph<'a> {
        self.borrow_mut()
    }

    fn element(&self, x: Value) -> Element {
        Element::of(&self.fact(x)).expect("a node of another type is converted or refused at once")
    }

    fn elements(&self, x: Value) -> Size {
        self.fact(x).elements()
    }

    /// The nearest elements to `numbers`.
    fn numbers(&mut self, element: Element, shape: &[usize], numbers: impl IntoIterator<Item = f64>) -> Result<Value> {
        let is_flag = element == Element::Bool;
        let numbers = numbers.into_iter().map(|number| if is_flag { (number > 0.0).into() } else { number });
        let weight = Weight::of_numbers(element.held(), shape, numbers)?.flagged(is_flag);
        Ok(self.graph().weight(&weight))
    }

    /// A tensor of int64.
    fn integers(&mut self, shape: &[usize], sizes: impl IntoIterator<Item = impl Into<Size>>) -> Result<Value> {
        let arguments = sizes.into_iter().map(Into::into).collect();
        self.graph().table(Fact::new(DType::Int64, shape.iter().copied()), Table { arguments, fill: Fill::Arguments })
    }

    /// A scalar of the same type as `like`.
    fn like(&mut self, like: Value, number: f64) -> Result<Value> {
        self.numbers(self.element(like), &[], [number])
    }

    fn repeated(&mut self, element: Element, shape: &[Size], number: f64) -> Result<Value> {
        let scalar = self.numbers(element, &[], [number])?;
        self.broadcast(scalar, shape)
    }

    /// Applies an op whose integers wrap around, if it has an option for that.
    fn wrapping(&mut self, op: &str, inputs: &[Value], mut options: Json, results: usize) -> Result<Vec<Value>> {
        let choices = &self.graph().context().op(op)?.options["properties"]["overflow"]["enum"];
        let can_wrap = choices.as_array().is_some_and(|choices| choices.contains(&json!("wrap")));
        if can_wrap && options["overflow"].is_null() && inputs.first().is_some_and(|&x| !self.dtype(x).is_real()) {
            options["overflow"] = json!("wrap");
        }
        self.graph().add_all(op, inputs, options, results)
    }

    /// Has `compute` work on ints in place of bytes, which ops only move and convert. A first result of ints is made
    /// bytes again.
    fn on_ints(
        &mut self,
        inputs: &[Value],
        compute: impl FnOnce(&mut Self, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let bytes = inputs.iter().map(|&input| self.element(input)).find(|element| element.is_byte());
        let Some(bytes) = bytes else { return compute(self, inputs) };
        let widened = inputs.iter().map(|&input| self.widened(input)).collect::<Result<Vec<_>>>()?;
        let mut results = compute(self, &widened)?;
        if self.element(results[0]) == Element::Int32 {
            results[0] = self.convert(results[0], bytes)?;
        }
        Ok(results)
    }

    fn widened(&mut self, x: Value) -> Result<Value> {
        if self.element(x).is_byte() { self.convert(x, Element::Int32) } else { Ok(x) }
    }

    /// Applies an op whose result has the type of its inputs, or is bool.
    fn compute_with(&mut self, op: &str, inputs: &[Value], options: Json) -> Result<Value> {
        Ok(self.on_ints(inputs, |graph, inputs| graph.wrapping(op, inputs, options, 1))?[0])
    }

    fn compute<const COUNT: usize>(&mut self, op: &str, inputs: [Value; COUNT]) -> Result<Value> {
        self.compute_with(op, &inputs, json!({}))
    }

    /// `op(x, number)`
    fn with_number(&mut self, op: &str, x: Value, number: f64) -> Result<Value> {
        let number = self.like(x, number)?;
        self.compute(op, [x, number])
    }

    /// The remainder with the sign of `a`.
    fn remainder(&mut self, a: Value, b: Value) -> Result<Value> {
        self.compute_with("popops.mod", &[a, b], json!({ "fmod": true }))
    }

    /// An integer keeps its low bits.
    fn convert(&mut self, x: Value, element: Element) -> Result<Value> {
        let from = self.dtype(x);
        let to = element.held();
        match element {
            _ if self.element(x) == element => Ok(x),
            Element::Bool => {
                let is_zero = self.with_number("popops.equal", x, 0.0)?;
                self.compute("popops.not", [is_zero])
            }
            _ if from.is_real() || to.is_real() || to.size() > from.size() => self.cast(x, to),
            _ => self.add("popops.cast", &[x], json!({ "dtype": to, "overflow": "wrap" })),
        }
    }

    /// `x`, in float if it is half. An operator of several ops starts with this, so that it rounds only its result.
    fn unrounded(&mut self, x: Value) -> Result<Value> {
        if self.dtype(x) == DType::Half { self.cast(x, DType::Float) } else { Ok(x) }
    }

    /// Takes `size` entries of one axis, from `start`.
    fn narrow(&mut self, x: Value, axis: usize, start: impl Into<Size>, size: impl Into<Size>) -> Result<Value> {
        let mut starts = vec![Size::from(0); self.rank(x)];
        starts[axis] = start.into();
        let sizes = self.fact(x).with_size(axis, size).shape;
        self.add("popops.slice", &[x], json!({ "starts": starts, "sizes": sizes }))
    }

    fn concat(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        self.add("popops.concat", parts, json!({ "axis": axis }))
    }

    /// Negative indices count from the end.
    fn rows(&mut self, table: Value, indices: Value) -> Result<Value> {
        self.add("gather.rows", &[table, indices], json!({ "wrap_negative": true }))
    }

    /// Picks entries of one axis, whose place the axes of `indices` take.
    fn take(&mut self, x: Value, axis: usize, indices: Value) -> Result<Value> {
        let rank = self.rank(x);
        let picks = self.rank(indices);
        let table = self.move_axis(x, axis, 0)?;
        let rows = self.rows(table, indices)?;
        let restored = (picks..picks + axis).chain(0..picks).chain(picks + axis..picks + rank - 1);
        self.permute(rows, &restored.collect::<Vec<_>>())
    }

    fn move_axis(&mut self, x: Value, from: usize, to: usize) -> Result<Value> {
        let mut axes: Vec<_> = (0..self.rank(x)).filter(|&axis| axis != from).collect();
        axes.insert(to, from);
        self.permute(x, &axes)
    }

    /// `x` with a new axis of size 1.
    fn with_axis(&mut self, x: Value, axis: usize) -> Result<Value> {
        let mut shape = self.shape(x);
        shape.insert(axis, 1.into());
        self.reshape(x, &shape)
    }

    /// The dimensions of a tensor that must have just so many. `what` is its name in the message.
    fn dimensions<const RANK: usize>(&self, x: Value, what: &str) -> Result<[Size; RANK]> {
        let wrong = |shape| Error::new(format_args!("{what} must have {RANK} dimensions, not the shape {shape:?}"));
        self.shape(x).try_into().map_err(wrong)
    }

    /// Has `compute` work on floats in place of halves, so that only its result is rounded.
    fn rounded_once(&mut self, x: Value, compute: impl FnOnce(&mut Self, Value) -> Result<Value>) -> Result<Value> {
        let floats = self.unrounded(x)?;
        let result = compute(self, floats)?;
        self.convert(result, self.element(x))
    }

    /// `x` without some axes of size 1.
    fn without_axes(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        let old = self.shape(x);
        let may_be_ones = axes.iter().all(|&axis| !old[axis].differs(&1.into()));
        ensure!(may_be_ones, "axes {axes:?} of shape {old:?} must have size 1");
        let kept = (0..old.len()).filter(|axis| !axes.contains(axis));
        self.reshape(x, &kept.map(|axis| old[axis].clone()).collect::<Vec<_>>())
    }

    /// The axes stay, with size 1.
    fn reduce(&mut self, with: Combine, mut x: Value, axes: impl IntoIterator<Item = usize>) -> Result<Value> {
        let mut axes: Vec<_> = axes.into_iter().collect();
        axes.sort_unstable();
        let of_nothing = match with {
            Combine::Sum => 0.0,
            Combine::Product => 1.0,
            Combine::Mean => f64::NAN,
            Combine::Max => f64::NEG_INFINITY,
            Combine::Min => f64::INFINITY,
        };
        let element = self.element(x);
        if self.elements(x) == 0 {
            let kept = axes.iter().fold(self.fact(x), |fact, &axis| fact.with_size(axis, 1));
            return self.repeated(element, &kept.shape, of_nothing);
        }
        // An axis whose size depends on values may turn out to be empty.
        for &axis in &axes {
            if of_nothing.is_infinite() && self.shape(x)[axis].is_late() {
                let spare = self.repeated(element, &self.fact(x).with_size(axis, 1).shape, of_nothing)?;
                x = self.concat(&[x, spare], axis)?;
            }
        }
        let axis = match axes[..] {
            [] => return Ok(x),
            [only] => json!(only),
            _ => json!(axes),
        };
        self.compute_with("popops.reduce", &[x], json!({ "axis": axis, "with": with, "keepdims": true }))
    }
}
