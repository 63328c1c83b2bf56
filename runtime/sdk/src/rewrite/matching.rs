//! Finds a formula in an op graph.

use super::{
    OpGraph, Value,
    formula::{DIV, Formula, MUL, Setting},
};
use crate::{DType, f16};
use serde_json::{Map, Value as Json};
use std::ops::Index;

const COMMUTATIVE: [&str; 6] = ["popops.add", "popops.min", "popops.max", "popops.equal", "popops.and", "popops.or"];
/// More multiplications than a product in any formula has.
const LONGEST_PRODUCT: usize = 6;

/// What the names of a formula stand for in one place. `found["x"]` is the tensor `x`.
#[derive(Debug, Clone, Default)]
pub struct Found {
    tensors: Vec<(String, Value)>,
    parameters: Map<String, Json>,
    /// The nodes that compute the formula.
    nodes: Vec<Value>,
}

impl Found {
    /// The tensors, in the order in which the formula first names them.
    pub fn tensors(&self) -> Vec<Value> {
        self.tensors.iter().map(|&(_, value)| value).collect()
    }

    /// What each `$name` stands for, as a JSON object.
    pub fn options(&self) -> Json {
        self.parameters.clone().into()
    }

    fn with_tensor(mut self, name: &str, value: Value) -> Option<Self> {
        match self.tensors.iter().find(|(known, _)| known == name) {
            Some(&(_, known)) if known != value => return None,
            Some(_) => {}
            None => self.tensors.push((name.into(), value)),
        }
        Some(self)
    }

    fn with_parameter(mut self, name: &str, value: Json) -> Option<Self> {
        let is_consistent = !value.is_null() && *self.parameters.entry(name).or_insert(value.clone()) == value;
        is_consistent.then_some(self)
    }

    fn with_nodes(mut self, nodes: &[Value]) -> Self {
        for node in nodes {
            if !self.nodes.contains(node) {
                self.nodes.push(*node);
            }
        }
        self
    }
}

impl Index<&str> for Found {
    type Output = Value;

    /// # Panics
    /// If the formula names no such tensor.
    fn index(&self, name: &str) -> &Value {
        let found = self.tensors.iter().find(|(known, _)| known == name);
        &found.unwrap_or_else(|| panic!("the formula has no tensor `{name}`")).1
    }
}

impl Formula {
    pub(crate) fn find(&self, graph: &dyn OpGraph, value: Value) -> Option<Found> {
        let is_self_contained = |found: &Found| {
            let read_inside: Vec<_> = found.nodes.iter().flat_map(|&node| graph.inputs(node)).collect();
            let reads_inside = |node| read_inside.iter().filter(|&&read| read == node).count();
            found.nodes.iter().all(|&node| node == value || graph.reads(node) == reads_inside(node))
        };
        Matcher(graph).ways(self, value, Found::default()).into_iter().find(is_self_contained)
    }
}

/// A node as a number times some others.
#[derive(Clone)]
struct Factors {
    number: f64,
    tensors: Vec<Value>,
    /// The multiplications and divisions that make it.
    nodes: Vec<Value>,
}

struct Matcher<'a>(&'a dyn OpGraph);

impl Matcher<'_> {
    /// Every way in which `value` is `formula`, given what is `found` so far.
    fn ways(&self, formula: &Formula, value: Value, found: Found) -> Vec<Found> {
        let graph = self.0;
        match formula {
            Formula::Tensor(name) => found.with_tensor(name, value).into_iter().collect(),
            Formula::Number(exact) => {
                let number = graph.number(value).filter(|&number| is_near(graph.dtype(value), number, *exact));
                number.map(|_| found).into_iter().collect()
            }
            Formula::Parameter(name) => {
                graph.number(value).and_then(|number| found.with_parameter(name, number.into())).into_iter().collect()
            }
            Formula::Product(number, factors) => self.as_product(*number, factors, value, &found),
            Formula::Call { op, inputs, options } if graph.op(value) == op => {
                let given = graph.inputs(value);
                let found = self.with_options(options, value, found).filter(|_| given.len() == inputs.len());
                let Some(found) = found.map(|found| found.with_nodes(&[value])) else { return Vec::new() };
                if COMMUTATIVE.contains(&op.as_str()) {
                    return self.in_any_order(inputs, &given, found);
                }
                let next = |ways: Vec<Found>, (input, &given)| {
                    ways.into_iter().flat_map(|found| self.ways(input, given, found)).collect()
                };
                inputs.iter().zip(&given).fold(vec![found], next)
            }
            Formula::Call { .. } => Vec::new(),
        }
    }

    fn with_options(&self, settings: &[(String, Setting)], value: Value, mut found: Found) -> Option<Found> {
        let is_named = |option: &String| settings.iter().any(|(name, _)| name == option);
        if !self.0.options(value).as_object()?.keys().all(is_named) {
            return None;
        }
        for (name, setting) in settings {
            let given = self.0.option(value, name);
            found = match setting {
                Setting::Parameter(parameter) => found.with_parameter(parameter, given)?,
                Setting::Is(wanted) => match given.as_f64().zip(wanted.as_f64()) {
                    Some((given, wanted)) => is_near(self.0.dtype(value), given, wanted).then_some(found)?,
                    None => (given == *wanted).then_some(found)?,
                },
            };
        }
        Some(found)
    }

    /// The ways to pair formulas with as many values.
    fn in_any_order(&self, formulas: &[Formula], values: &[Value], found: Found) -> Vec<Found> {
        let Some((first, others)) = formulas.split_first() else { return vec![found] };
        let mut ways = Vec::new();
        for (place, value) in values.iter().enumerate().filter(|&(place, value)| !values[..place].contains(value)) {
            let rest = [&values[..place], &values[place + 1..]].concat();
            for found in self.ways(first, *value, found.clone()) {
                ways.extend(self.in_any_order(others, &rest, found));
            }
        }
        ways
    }

    fn as_product(&self, number: f64, formulas: &[Formula], value: Value, found: &Found) -> Vec<Found> {
        let (parameters, formulas): (Vec<_>, Vec<_>) =
            formulas.iter().cloned().partition(|formula| matches!(formula, Formula::Parameter(_)));
        let mut ways = Vec::new();
        for factors in self.factorings(value).into_iter().filter(|factors| factors.tensors.len() == formulas.len()) {
            let found = match &parameters[..] {
                [] => is_near(self.0.dtype(value), factors.number, number).then(|| found.clone()),
                [Formula::Parameter(name)] => found.clone().with_parameter(name, (factors.number / number).into()),
                _ => None,
            };
            if let Some(found) = found {
                ways.extend(self.in_any_order(&formulas, &factors.tensors, found.with_nodes(&factors.nodes)));
            }
        }
        ways
    }

    /// The ways to see `value` as a product, from its last multiplication alone to all that only it reads. A factor of
    /// the formula may itself be a product in the model.
    fn factorings(&self, value: Value) -> Vec<Factors> {
        let whole = Factors { number: 1.0, tensors: vec![value], nodes: Vec::new() };
        let mut all: Vec<_> = self.opened(&whole, 0).into_iter().map(|factors| (factors, 0)).collect();
        let mut next = 0;
        while let Some((factors, first_open)) = all.get(next).cloned() {
            // Each set of multiplications is reached once, since a factor is never opened after a later one.
            for place in (first_open..factors.tensors.len()).filter(|_| factors.nodes.len() < LONGEST_PRODUCT) {
                let opened = self.0.read_once(factors.tensors[place]).and_then(|_| self.opened(&factors, place));
                all.extend(opened.map(|opened| (opened, place)));
            }
            next += 1;
        }
        all.into_iter().map(|(factors, _)| factors).collect()
    }

    /// `factors` with the one at `place` taken apart, if it is a multiplication or a division by a number.
    fn opened(&self, factors: &Factors, place: usize) -> Option<Factors> {
        let graph = self.0;
        let node = factors.tensors[place];
        let mut number = factors.number;
        let mut parts = match graph.op(node) {
            MUL => graph.inputs(node),
            // A quotient of integers is no product.
            DIV if graph.dtype(node).is_float() => {
                let inputs = graph.inputs(node);
                number /= graph.number(inputs[1])?;
                vec![inputs[0]]
            }
            _ => return None,
        };
        parts.retain(|&part| graph.number(part).inspect(|factor| number *= factor).is_none());
        let tensors = [&factors.tensors[..place], &parts, &factors.tensors[place + 1..]].concat();
        Some(Factors { number, tensors, nodes: [&factors.nodes[..], &[node]].concat() })
    }
}

/// Whether a model's number is the `exact` one, as far as `dtype` can tell.
fn is_near(dtype: DType, number: f64, exact: f64) -> bool {
    let (nearest, tolerance) = match dtype {
        DType::Half => (f16::from_f64(exact).to_f64(), 1e-3),
        DType::Float => (f64::from(exact as f32), 3e-7),
        _ => (exact, 0.0),
    };
    number == exact || nearest != exact && (number - exact).abs() <= tolerance * exact.abs()
}
