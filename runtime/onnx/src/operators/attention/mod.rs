//! Operators that are a whole attention layer. Each is written as heads of the shape [batch, heads, length, depth], and a
//! bias for their scores.

pub mod fused;
pub mod grouped;
pub mod rotary;
pub mod standard;

use super::{call::Call, constants::counting};
use crate::{
    Element,
    shorthand::{ADD, DIV, MUL, SELECT, SUB, Shorthand},
};
use serde_json::json;
use tilerun_graph::{Graph, OpGraph, Value};
use tilerun_model::{Result, Size, ensure};

/// From [batch, length, heads·depth]. A tensor that has heads already stays as it is.
fn split_heads(graph: &mut Graph, x: Value, heads: impl FnOnce() -> Result<usize>) -> Result<Value> {
    if graph.rank(x) == 4 {
        return Ok(x);
    }
    let [batch, length, width] = graph.dimensions(x, "an input without heads")?;
    let heads = heads()?;
    let parted = graph.reshape(x, &[batch, length, heads.into(), width.div_floor(heads)])?;
    graph.swap_axes(parted, 1, 2)
}

fn join_heads(graph: &mut Graph, x: Value) -> Result<Value> {
    let [batch, heads, length, depth] = graph.dimensions(x, "the heads")?;
    let by_place = graph.swap_axes(x, 1, 2)?;
    graph.reshape(by_place, &[batch, length, heads * depth])
}

/// `new` after any `past`.
fn appended(graph: &mut Graph, past: Option<Value>, new: Value) -> Result<Value> {
    past.map_or(Ok(new), |past| graph.concat(&[past, new], 2))
}

fn length(graph: &Graph, heads: Value) -> Result<Size> {
    graph.dimensions::<4>(heads, "the heads").map(|[_, _, length, _]| length)
}

/// A number for each member of the batch, as int64 that broadcasts to the scores.
fn for_each_member(graph: &mut Graph, numbers: Value) -> Result<Value> {
    let wide = graph.convert(numbers, Element::Int64)?;
    graph.along(wide, 0, 4)
}

/// What is added to the scores, as floats that broadcast to [batch, heads, queries, keys].
struct Bias<'a> {
    call: &'a Call<'a>,
    queries: Size,
    keys: Size,
    sum: Option<Value>,
}

impl<'a> Bias<'a> {
    fn new(graph: &Graph, call: &'a Call<'a>, [q, k]: [Value; 2]) -> Result<Self> {
        Ok(Self { call, queries: length(graph, q)?, keys: length(graph, k)?, sum: None })
    }

    fn add(&mut self, graph: &mut Graph, term: Value) -> Result<()> {
        let term = graph.convert(term, Element::Float)?;
        self.sum = Some(self.sum.map_or(Ok(term), |sum| graph.compute(ADD, [sum, term]))?);
        Ok(())
    }

    /// Adds `penalty` wherever a key is not allowed.
    fn restrict(&mut self, graph: &mut Graph, is_allowed: Value, penalty: f64) -> Result<()> {
        let [zero, penalty] = [0.0, penalty].map(|number| graph.numbers(Element::Float, &[], [number]));
        let term = graph.compute(SELECT, [is_allowed, zero?, penalty?])?;
        self.add(graph, term)
    }

    /// Allows the keys whose places compare by `op` with `bounds`.
    fn bound(&mut self, graph: &mut Graph, op: &str, bounds: Value, penalty: f64) -> Result<()> {
        let places = counting(graph, self.call, 0.into(), 1.into(), self.keys.clone())?;
        let is_allowed = graph.compute(op, [places, bounds])?;
        self.restrict(graph, is_allowed, penalty)
    }

    /// Lets a query see only so many keys before and after its own place, which is `offset` for the first query.
    fn window(&mut self, graph: &mut Graph, offset: Value, reach: [Option<i64>; 2]) -> Result<()> {
        let sides = [(SUB, "popops.greater_equal"), (ADD, "popops.less_equal")];
        for ((shift, comparison), reach) in sides.into_iter().zip(reach) {
            let Some(reach) = reach else { continue };
            let numbers = counting(graph, self.call, 0.into(), 1.into(), self.queries.clone())?;
            let numbers = graph.along(numbers, 0, 2)?;
            let places = graph.compute(ADD, [numbers, offset])?;
            let bounds = graph.with_number(shift, places, reach.min(i32::MAX.into()) as f64)?;
            self.bound(graph, comparison, bounds, f64::NEG_INFINITY)?;
        }
        Ok(())
    }
}

/// The heads of one layer. Several of q's may share one of k and of v.
#[derive(Clone, Copy)]
struct Heads {
    q: Value,
    k: Value,
    v: Value,
    bias: Option<Value>,
    /// By default, 1/√depth.
    scale: Option<f32>,
    /// If it is not zero, the scores go smoothly up to this.
    cap: f64,
    /// For each head, the score of one more key, whose value is zero.
    sink: Option<Value>,
}

impl Heads {
    fn new(call: &Call, [q, k, v]: [Value; 3], bias: &Bias) -> Result<Self> {
        let scale = Some(call.real("scale", 0.0)?).filter(|&scale| scale != 0.0);
        Ok(Self { q, k, v, bias: bias.sum, scale, cap: call.float("softcap", 0.0)?, sink: None })
    }

    /// `x` with its heads in a group for each of k's, so that those broadcast.
    fn in_groups(&self, graph: &mut Graph, x: Value) -> Result<Value> {
        let [all, groups] = [self.q, self.k].map(|heads| graph.shape(heads).swap_remove(1));
        if graph.is_same_size(&all, &groups) {
            return Ok(x);
        }
        let mut shape = graph.shape(x);
        ensure!(shape.len() <= 4, "shape {shape:?} does not broadcast to the scores");
        shape.splice(..0, vec![1.into(); 4 - shape.len()]);
        let has_all = graph.is_same_size(&shape[1], &all) || shape[1] != 1 && !graph.is_same_size(&shape[1], &groups);
        if has_all {
            graph.sizes().assume_different(&shape[1], &1.into());
        }
        let parts = if has_all { [groups.clone(), all.div_floor(groups)] } else { [shape[1].clone(), 1.into()] };
        shape.splice(1..2, parts);
        graph.reshape(x, &shape)
    }

    fn ungrouped(&self, graph: &mut Graph, x: Value) -> Result<Value> {
        let shape = graph.shape(x);
        graph.reshape(x, &[&graph.shape(self.q)[..2], &shape[shape.len() - 2..]].concat())
    }

    fn attend(&self, graph: &mut Graph) -> Result<Value> {
        graph.dimensions::<4>(self.v, "the values")?;
        if self.cap != 0.0 || self.sink.is_some() {
            let [.., weights] = self.stages(graph)?;
            let v = graph.unrounded(self.v)?;
            let factors = [self.in_groups(graph, weights)?, self.in_groups(graph, v)?];
            let sums = graph.apply("poplin.matmul", &factors)?;
            let y = self.ungrouped(graph, sums)?;
            return graph.convert(y, graph.element(self.q));
        }
        let given = [self.q, self.k, self.v].into_iter().chain(self.bias);
        let inputs = given.map(|input| self.in_groups(graph, input)).collect::<Result<Vec<_>>>()?;
        let y = graph.add("popnn.attention", &inputs, json!({ "scale": self.scale }))?;
        self.ungrouped(graph, y)
    }

    /// In float: the scaled scores, those under the cap, those with the bias, and the weights.
    fn stages(&self, graph: &mut Graph) -> Result<[Value; 4]> {
        let q = graph.unrounded(self.q)?;
        let k = graph.unrounded(self.k)?;
        let k = graph.transpose(k)?;
        let factors = [self.in_groups(graph, q)?, self.in_groups(graph, k)?];
        let products = graph.apply("poplin.matmul", &factors)?;
        let products = self.ungrouped(graph, products)?;
        let usual_scale = || graph.shape(q)[3].fixed().map(|depth| (depth as f64).sqrt().recip());
        let scale = self.scale.map_or_else(usual_scale, |scale| Ok(scale.into()))?;
        let scores = graph.with_number(MUL, products, scale)?;
        let mut capped = scores;
        if self.cap != 0.0 {
            let shares = graph.with_number(DIV, scores, self.cap)?;
            let curved = graph.compute("popops.tanh", [shares])?;
            capped = graph.with_number(MUL, curved, self.cap)?;
        }
        let biased = self.bias.map_or(Ok(capped), |bias| graph.compute(ADD, [capped, bias]))?;
        let mut all = biased;
        if let Some(sink) = self.sink {
            let sink = graph.unrounded(sink)?;
            let sink = graph.along(sink, 1, 4)?;
            let column = graph.broadcast(sink, &graph.fact(biased).with_size(3, 1).shape)?;
            all = graph.concat(&[biased, column], 3)?;
        }
        let weights = graph.apply("popnn.softmax", &[all])?;
        Ok([scores, capped, biased, graph.narrow(weights, 3, 0, length(graph, self.k)?)?])
    }
}
