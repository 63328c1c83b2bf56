//! The graph, and the ways to add to it.

use crate::{
    Context, Fill, Sizes, Table, Weight,
    node::{Binding, Call, Depends, Kind, Node, SharedFact},
    passes::Offer,
    weight::converted,
};
use serde_json::Value as Json;
use std::{collections::HashMap, sync::Arc};
use tilerun_model::{DType, Fact, Pass, Result, Size, Spread, Symbol, bail, ensure, limits};
use tilerun_sdk::{OpGraph, Value};

/// Far more than ever become the steps that a program may have.
const MOST_NODES: usize = 16 * limits::STEPS;
/// A size that is written with more symbols than this gets one of its own, so that no formula grows without end.
const LONGEST_SIZE: usize = 24;

/// Ops applied to tensors, in an order in which they can run. Nodes are only ever appended.
///
/// Adding one applies its op's shape rule and the ops' identities, and finds an equal node if there is one.
pub struct Graph<'a> {
    pub(crate) context: &'a Context,
    sizes: Sizes,
    pub(crate) nodes: Vec<Node>,
    /// Its results.
    pub outputs: Vec<Value>,
    /// The name that new nodes get in reports.
    pub layer: Arc<str>,
    /// The node that stands for each that has been added.
    known: HashMap<(Kind, Vec<Value>, SharedFact), Value>,
    /// During a rewrite, how often each node is read.
    pub(crate) reads: Vec<usize>,
    /// While sparse forms are being tried.
    pub(crate) offer: Option<Offer>,
    /// How many rules are at work, one inside another.
    pub(crate) rule_depth: usize,
}

impl<'a> Graph<'a> {
    /// An empty graph.
    pub fn new(context: &'a Context, sizes: &Sizes) -> Self {
        Self {
            context,
            sizes: sizes.clone(),
            nodes: Vec::new(),
            outputs: Vec::new(),
            layer: Arc::default(),
            known: HashMap::new(),
            reads: Vec::new(),
            offer: None,
            rule_depth: 0,
        }
    }

    /// An empty graph of the same model, with the same symbols.
    pub(crate) fn sibling(&self) -> Self {
        Self::new(self.context, &self.sizes)
    }

    /// What the graphs of its model share.
    pub fn context(&self) -> &'a Context {
        self.context
    }

    /// Its open sizes.
    pub fn sizes(&self) -> &Sizes {
        &self.sizes
    }

    /// Every node.
    pub fn values(&self) -> impl DoubleEndedIterator<Item = Value> + ExactSizeIterator + use<> {
        (0..self.nodes.len()).map(Value)
    }

    pub(crate) fn node(&self, value: Value) -> &Node {
        &self.nodes[value.0]
    }

    /// The name that a node has in reports.
    pub fn layer_of(&self, value: Value) -> &Arc<str> {
        &self.node(value).layer
    }

    /// Whether a node depends on the values of the model's inputs, and not only on their shapes.
    pub fn needs_values(&self, value: Value) -> bool {
        self.node(value).depends == Depends::Values
    }

    /// The input with this number.
    pub fn input(&mut self, number: usize, fact: Fact) -> Value {
        self.push(Kind::Input(number), Vec::new(), fact.into(), Depends::Values)
    }

    /// A constant.
    pub fn weight(&mut self, weight: &Weight) -> Value {
        self.push(Kind::Weight(weight.clone()), Vec::new(), weight.fact().into(), Depends::Nothing)
    }

    /// A small constant that is one object in all the graphs of the model, so that they share what an op keeps with it.
    pub fn lasting_weight(&mut self, weight: &Weight) -> Result<Value> {
        let node = Node {
            kind: Kind::Weight(weight.clone()),
            inputs: Vec::new(),
            fact: weight.fact().into(),
            depends: Depends::Nothing,
            varies: false,
            layer: Arc::default(),
        };
        let first = self.context.constants.get(vec![node], |_| Ok(weight.clone()))?;
        Ok(self.weight(&first))
    }

    /// Whether a node needs more than the inputs' shapes.
    pub fn depends_on_values(&self, value: Value) -> bool {
        self.node(value).depends == Depends::Values
    }

    /// The weight that a node is, if it is not worked out from others.
    pub fn as_weight(&self, value: Value) -> Option<&Weight> {
        if let Kind::Weight(weight) = &self.node(value).kind { Some(weight) } else { None }
    }

    /// A weight in another floating-point type, which the caller knows to hold its numbers. Nothing is copied yet.
    pub fn converted(&mut self, weight: Value, dtype: DType) -> Option<Value> {
        let kind = Kind::Weight(self.as_weight(weight)?.clone());
        Some(self.push(kind, Vec::new(), Fact::new(dtype, self.shape(weight)).into(), Depends::Nothing))
    }

    /// Integers that are worked out from sizes. If all of those are fixed, that is done now.
    pub fn table(&mut self, fact: Fact, table: Table) -> Result<Value> {
        let depends = Depends::of(table.arguments.iter().chain(&fact.shape));
        if depends == Depends::Nothing {
            return Ok(self.weight(&table.filled(&fact, &[])?));
        }
        let fact = self.settled(fact)?;
        Ok(self.push(Kind::Table(table), Vec::new(), fact.into(), depends))
    }

    /// The elements of a small tensor of integers as sizes, if they need no step to be known.
    pub fn known_sizes(&self, value: Value) -> Option<Vec<Size>> {
        match &self.node(value).kind {
            Kind::Table(Table { arguments, fill: Fill::Arguments }) => Some(arguments.clone()),
            Kind::Weight(weight) if weight.is_small() => {
                weight.integers().ok().map(|integers| integers.into_iter().map(Size::from).collect())
            }
            _ => None,
        }
    }

    /// The elements of a tensor of integers as sizes. If they depend on values, what reads them is planned after the
    /// tensor has been computed.
    pub fn to_sizes(&mut self, value: Value) -> Result<Vec<Size>> {
        let fact = self.fact(value);
        ensure!(!fact.dtype.is_real(), "it must hold integers, not {}", fact.dtype);
        if let Some(known) = self.known_sizes(value) {
            return Ok(known);
        }
        let count = fact.elements().fixed()?;
        ensure!(count <= Weight::SMALL_INTEGERS, "shape {:?} is too large", fact.shape);
        if !self.needs_values(value) {
            return Ok(self.evaluate(value)?.integers()?.into_iter().map(Size::from).collect());
        }
        let bound_before = self.nodes.iter().rev().find_map(|node| match node.kind {
            Kind::Binding(Binding::Values { first_symbol, .. }) if node.inputs == [value] => Some(first_symbol),
            _ => None,
        });
        let first_symbol = bound_before.unwrap_or_else(|| self.sizes.new_symbols(count));
        self.bind(Binding::Values { first_symbol, count }, vec![value]);
        Ok((first_symbol..first_symbol + count).map(|symbol| Symbol::Value(symbol).into()).collect())
    }

    pub(crate) fn bind(&mut self, binding: Binding, inputs: Vec<Value>) {
        let nothing = Fact::new(DType::Int, [0]);
        self.push(Kind::Binding(binding), inputs, nothing.into(), Depends::Values);
    }

    /// The elements of a constant node. The same nodes give the same weight in every graph of the model.
    pub fn evaluate(&self, value: Value) -> Result<Weight> {
        let node = self.node(value);
        match &node.kind {
            Kind::Weight(weight) if weight.dtype() == node.fact.dtype => return Ok(weight.clone()),
            Kind::Weight(weight) => return Ok(Weight::new(converted(weight.dense()?, node.fact.dtype)?)),
            _ if node.depends == Depends::Values => bail!("it may depend on shapes, but not on the inputs' values"),
            _ if node.depends == Depends::Sizes => bail!("it needs fixed sizes"),
            _ => {}
        }
        let part = self.ancestry(&[value]);
        self.context.constants.get(part.nodes.clone(), |_| {
            let array = crate::lower::run_once(&part.script_for_constants()?, &[])?.remove(0);
            Ok(Weight::new(array).flagged(node.fact.is_flag))
        })
    }

    /// Applies an op, and gives all its results. `count` says how many they are if the op has no shape rule.
    pub fn add_all(&mut self, op: &str, inputs: &[Value], options: Json, count: usize) -> Result<Vec<Value>> {
        ensure!(self.nodes.len() < MOST_NODES, "the model takes more than {MOST_NODES} ops");
        let call = self.context.catalogue.call(op, options)?;
        let ruled = self.apply_shape_rule(&call, inputs)?;
        let is_pure = ruled.is_some();
        let facts = match ruled {
            Some(facts) => facts,
            None => {
                let facts: Vec<_> = inputs.iter().map(|&input| &*self.node(input).fact).collect();
                self.context.planned_results(&call, &facts, count)?
            }
        };
        let facts = facts.into_iter().map(|fact| self.settled(fact)).collect::<Result<Vec<_>>>()?;
        let Some(first) = facts.first() else { bail!("{op} has no result") };
        if let (true, [only]) = (is_pure, &facts[..])
            && let Some(shape) = only.fixed_shape().ok().filter(|shape| shape.contains(&0))
        {
            return Ok(vec![self.weight(&Weight::of_numbers(only.dtype, &shape, [])?.flagged(only.is_flag))]);
        }

        let of_inputs = inputs.iter().map(|&input| self.node(input).depends);
        let depends = of_inputs.fold(call.depends, Depends::max);
        let kind = Kind::Op(call, facts.len());
        let key = (kind.clone(), inputs.to_vec(), SharedFact::from(first.clone()));
        let value = match self.known.get(&key) {
            _ if !is_pure => {
                let value = self.append(kind, key.1, key.2, Depends::Values);
                self.nodes[value.0].varies = true;
                value
            }
            Some(&known) => known,
            None => {
                let written = self.append(kind, key.1.clone(), key.2.clone(), depends);
                let simplest = match (self.context.identity)(self, written) {
                    Some(simpler) => simpler?,
                    None => self.try_rules(Pass::Identities, written)?.unwrap_or(written),
                };
                self.known.insert(key, simplest);
                simplest
            }
        };
        Ok(if facts.len() == 1 { vec![value] } else { self.results(value, facts) })
    }

    fn apply_shape_rule(&self, call: &Call, inputs: &[Value]) -> Result<Option<Vec<Fact>>> {
        let handle = &self.context.catalogue.ops[call.op].handle;
        let info = handle.info();
        let given = inputs.len();
        ensure!(info.input_counts().contains(&given), "it cannot take {given} inputs ({})", info.inputs.join("; "));
        let facts = || inputs.iter().map(|&input| &self.node(input).fact);
        facts().try_for_each(|fact| handle.check_knows(fact.dtype))?;
        handle.outputs(&call.text, &format!("[{}]", facts().map(SharedFact::text).collect::<Vec<_>>().join(",")))
    }

    /// The nodes that read the results of one that has several.
    pub(crate) fn results(&mut self, all: Value, facts: Vec<Fact>) -> Vec<Value> {
        let depends = self.node(all).depends;
        let result = |(number, fact): (usize, Fact)| self.push(Kind::Result(number), vec![all], fact.into(), depends);
        facts.into_iter().enumerate().map(result).collect()
    }

    /// A result's fact, with the usual side taken of each question about its open sizes.
    fn settled(&mut self, mut fact: Fact) -> Result<Fact> {
        ensure!(fact.rank() <= limits::RANK, "a tensor has at most {} dimensions, not {}", limits::RANK, fact.rank());
        for size in fact.shape.iter_mut().filter(|size| size.value().is_none()) {
            *size = self.sizes.without_broadcast(size);
            self.sizes.assume_at_least(size, &1.into());
            if size.length() > LONGEST_SIZE {
                *size = self.abbreviation(size);
            }
        }
        let fixed_part = fact.shape.iter().filter(|size| size.value().is_some()).map(Size::fixed);
        limits::element_count(&fixed_part.collect::<Result<Vec<_>>>()?)?;
        Ok(fact)
    }

    /// A symbol that stands for a long formula of a tensor's length.
    pub fn abbreviation(&mut self, size: &Size) -> Size {
        if !size.is_late() {
            return self.sizes.abbreviation(size);
        }
        let symbol = self.sizes.new_symbols(1);
        self.bind(Binding::Definition { symbol, size: size.clone() }, Vec::new());
        Symbol::Length(symbol).into()
    }

    /// Appends a node, unless there is an equal one.
    pub(crate) fn push(&mut self, kind: Kind, inputs: Vec<Value>, fact: SharedFact, depends: Depends) -> Value {
        let key = (kind, inputs, fact);
        if let Some(&known) = self.known.get(&key) {
            return known;
        }
        let value = self.append(key.0.clone(), key.1.clone(), key.2.clone(), depends);
        self.known.insert(key, value);
        value
    }

    /// Any node again, with other inputs of the types and shapes that it was made for.
    pub fn rewired(&mut self, value: Value, inputs: Vec<Value>) -> Value {
        self.copy(&self.node(value).clone(), inputs)
    }

    /// Whether a node applies an op that has a shape rule and one result.
    pub fn is_plain_op(&self, value: Value) -> bool {
        matches!(self.node(value).kind, Kind::Op(_, 1)) && !self.node(value).varies
    }

    /// Appends a node of another graph, with these inputs.
    pub(crate) fn copy(&mut self, node: &Node, inputs: Vec<Value>) -> Value {
        self.layer = node.layer.clone();
        let add = if node.varies { Self::append } else { Self::push };
        let value = add(self, node.kind.clone(), inputs, node.fact.clone(), node.depends);
        self.nodes[value.0].varies = node.varies;
        value
    }

    fn append(&mut self, kind: Kind, inputs: Vec<Value>, fact: SharedFact, depends: Depends) -> Value {
        self.nodes.push(Node { kind, inputs, fact, depends, varies: false, layer: self.layer.clone() });
        Value(self.nodes.len() - 1)
    }
}

impl OpGraph for Graph<'_> {
    fn op(&self, value: Value) -> &str {
        self.node(value).call().map_or("", |call| &self.context.catalogue.ops[call.op].handle.info().name)
    }

    fn inputs(&self, value: Value) -> Vec<Value> {
        self.node(value).inputs.clone()
    }

    fn options(&self, value: Value) -> Json {
        self.node(value).call().map(|call| call.options.clone()).unwrap_or_default().into()
    }

    fn option(&self, value: Value, name: &str) -> Json {
        let Some(call) = self.node(value).call() else { return Json::Null };
        let default = self.context.catalogue.ops[call.op].defaults.get(name);
        call.options.get(name).or(default).cloned().unwrap_or_default()
    }

    fn fact(&self, value: Value) -> Fact {
        Fact::clone(&self.node(value).fact)
    }

    fn dtype(&self, value: Value) -> DType {
        self.node(value).fact.dtype
    }

    fn rank(&self, value: Value) -> usize {
        self.node(value).fact.rank()
    }

    fn reads(&self, value: Value) -> usize {
        self.reads.get(value.0).copied().unwrap_or(0)
    }

    fn is_constant(&self, value: Value) -> bool {
        self.node(value).depends == Depends::Nothing
    }

    fn spread(&self, mut value: Value) -> Option<Spread> {
        while self.view_kind(value).is_some() {
            value = self.node(value).inputs[0];
        }
        let weight = match self.as_weight(value) {
            Some(weight) => weight.clone(),
            None => self.is_constant(value).then(|| self.evaluate(value))?.ok()?,
        };
        (weight.elements() > 0).then(|| weight.spread())
    }

    fn is_same_size(&self, a: &Size, b: &Size) -> bool {
        self.sizes.are_equal(a, b)
    }

    fn add(&mut self, op: &str, inputs: &[Value], options: Json) -> Result<Value> {
        Ok(self.add_all(op, inputs, options, 1)?[0])
    }

    fn filled(&mut self, dtype: DType, shape: &[usize], number: f64) -> Result<Value> {
        let count = limits::element_count(shape)?;
        tilerun_memory::check_memory((count * dtype.size()) as u64, "a constant")?;
        Ok(self.weight(&Weight::of_numbers(dtype, shape, std::iter::repeat_n(number, count))?))
    }

    fn name_after(&mut self, value: Value) {
        self.layer = self.node(value).layer.clone();
    }

    fn sparse(&mut self, weight: Value) -> Option<Value> {
        self.offered_form(weight)
    }
}

impl Graph<'_> {
    /// How a node looks at its input, if it is a view.
    pub fn view_kind(&self, value: Value) -> Option<tilerun_model::ViewKind> {
        let node = self.node(value);
        let call = node.call().filter(|_| node.inputs.len() == 1)?;
        self.context.catalogue.ops[call.op].handle.info().view
    }
}
