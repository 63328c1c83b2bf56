//! Branches and loops, whose bodies are graphs.
//!
//! A body is made by a function that is given an empty graph and the values that it may read, and that returns the
//! graph with its outputs set and its passes run.

use crate::{
    Graph,
    node::{Binding, Closure, Control, Depends, Kind},
};
use std::sync::Arc;
use tilerun::{Body, Step};
use tilerun_model::{Error, ErrorKind, Fact, Result, Size, Symbol, bail, ensure};
use tilerun_sdk::{OpGraph, Value};

/// A body's steps, and the facts of its outputs.
struct Made {
    body: Body,
    results: Vec<Fact>,
    /// Whether it has a branch that fails if it is taken.
    may_fail: bool,
}

impl<'a> Graph<'a> {
    /// Adds a branch on `flag`, one integer. `make` makes the body for a flag that is set, or for one that is not. Each
    /// reads `shared` and gives `count` results.
    pub fn branch(
        &mut self,
        flag: Value,
        shared: &[Value],
        count: usize,
        make: impl Fn(bool, Self, &[Value]) -> Result<Self>,
    ) -> Result<Vec<Value>> {
        let sides = [true, false].map(|is_set| self.make_body(&[], shared, |body, values| make(is_set, body, values)));
        let inputs = [vec![flag], self.passed_in(shared)].concat();
        let [if_set, if_clear] = match sides {
            [Ok(if_set), Ok(if_clear)] => [if_set, if_clear],
            [Ok(made), Err(error)] => {
                let failing = self.failing_body(error, inputs.len() - 1, &made)?;
                [made, failing]
            }
            [Err(error), Ok(made)] => [self.failing_body(error, inputs.len() - 1, &made)?, made],
            [Err(error), Err(_)] => return Err(error),
        };
        ensure!(
            if_set.results.len() == count && if_clear.results.len() == count,
            "each branch must give {count} results"
        );
        let pairs = if_set.results.iter().zip(&if_clear.results);
        let facts = pairs.map(|(a, b)| self.common_fact(a, b)).collect::<Result<_>>()?;
        let may_fail = if_set.may_fail || if_clear.may_fail;
        let step = move |inputs, outputs| Step::branch(inputs, outputs, if_set.body.clone(), if_clear.body.clone());
        Ok(self.add_control(Closure(Arc::new(step)), inputs, facts, may_fail))
    }

    /// Adds a loop that runs while the first of its `state`, one integer, is not zero. `make` makes the body, which reads
    /// the state and then `shared`. It gives the next state, and then the results that are stacked.
    pub fn repeat_while(
        &mut self,
        state: &[Value],
        shared: &[Value],
        make: impl Fn(Self, &[Value]) -> Result<Self>,
    ) -> Result<Vec<Value>> {
        // The state's sizes are taken to stay as they are, until the body shows that one does not.
        let mut carried: Vec<_> = state.iter().map(|&value| Unsure::from(self.fact(value))).collect();
        let mut made = loop {
            let made = self.make_body(&carried, shared, &make)?;
            ensure!(made.results.len() >= state.len(), "its body must give the next value of each that it carries");
            let mut is_settled = true;
            for (old, new) in carried.iter_mut().zip(&made.results) {
                is_settled &= !old.admit(new, |a, b| self.is_same_size(a, b))?;
            }
            if is_settled {
                break made;
            }
        };
        let collected = made.results.split_off(state.len());
        let stacked = collected.iter().map(|entry| {
            let sizes = entry.shape.iter().map(|size| Some(size.clone()).filter(|size| !size.is_late()));
            Unsure { like: entry.clone(), sizes: [None].into_iter().chain(sizes).collect() }
        });
        let facts = carried.into_iter().chain(stacked).collect();
        let may_fail = made.may_fail;
        let step = move |inputs, outputs| Step::repeat_while(inputs, outputs, made.body.clone(), collected.clone());
        Ok(self.add_control(Closure(Arc::new(step)), [state, &self.passed_in(shared)].concat(), facts, may_fail))
    }

    /// Those of `shared` that a body takes as inputs. It works the others out itself, so its passes can see what they are.
    fn passed_in(&self, shared: &[Value]) -> Vec<Value> {
        shared.iter().copied().filter(|&value| self.needs_values(value) && self.known_sizes(value).is_none()).collect()
    }

    fn make_body(
        &self,
        state: &[Unsure],
        shared: &[Value],
        make: impl FnOnce(Self, &[Value]) -> Result<Self>,
    ) -> Result<Made> {
        let mut body = self.sibling();
        body.layer = self.layer.clone();
        let mut values = Vec::new();
        for (number, unsure) in state.iter().enumerate() {
            values.push(body.with_lengths(unsure, |body, fact| body.input(number, fact)));
        }
        let passed = self.passed_in(shared);
        let mut next_passed = passed.iter().zip(state.len()..).peekable();
        for &value in shared {
            values.push(match next_passed.next_if(|&(&passed, _)| passed == value) {
                Some((_, number)) => body.input(number, self.fact(value)),
                None => body.import(self, &[value])[0],
            });
        }
        let body = make(body, &values)?;
        let names: Vec<_> = (0..state.len() + passed.len()).map(|number| format!("input {number}")).collect();
        let results = body.outputs.iter().map(|&output| body.fact(output)).collect();
        let may_fail = body.nodes.iter().any(|node| node.kind == Kind::Binding(Binding::Success));
        Ok(Made { body: body.body(&names)?, results, may_fail })
    }

    /// A branch that is wrong for the shapes in hand is a mistake only if it is taken.
    fn failing_body(&self, error: Error, inputs: usize, other: &Made) -> Result<Made> {
        let is_for_these_shapes = self.sizes().are_fixed() && error.kind() == ErrorKind::Invalid;
        if !is_for_these_shapes || !self.context.target.is_host() {
            return Err(error);
        }
        let outputs: Vec<_> = (0..other.results.len()).map(|number| format!("output {number}")).collect();
        let failure = Step::derive(&outputs, move |_| Err(error.clone())).named(&*self.layer);
        let body = Body::new((0..inputs).map(|number| format!("input {number}"))).step(failure);
        Ok(Made { body: outputs.iter().fold(body, Body::output), results: other.results.clone(), may_fail: true })
    }

    fn common_fact(&self, a: &Fact, b: &Fact) -> Result<Unsure> {
        let mut common = Unsure::from(a.clone());
        // A body's own symbols mean nothing outside it.
        common.admit(b, |a, b| self.is_same_size(a, b) && !a.is_late())?;
        Ok(common)
    }

    fn add_control(&mut self, control: Control, inputs: Vec<Value>, facts: Vec<Unsure>, may_fail: bool) -> Vec<Value> {
        let nothing = Fact::flags([0]);
        let all = self.push(Kind::Control(control, facts.len()), inputs, nothing.into(), Depends::Values);
        if may_fail {
            self.bind(Binding::Success, vec![all]);
        }
        let result = |(number, unsure)| {
            self.with_lengths(unsure, |graph, fact| {
                graph.push(Kind::Result(number), vec![all], fact.into(), Depends::Values)
            })
        };
        facts.iter().enumerate().map(result).collect()
    }

    /// Has `add` add a tensor, and gives each of its unknown sizes a symbol that its shape binds.
    fn with_lengths(&mut self, unsure: &Unsure, add: impl FnOnce(&mut Self, Fact) -> Value) -> Value {
        let mut lengths = Vec::new();
        let mut shape = Vec::new();
        for (axis, size) in unsure.sizes.iter().enumerate() {
            shape.push(size.clone().unwrap_or_else(|| {
                let symbol = self.sizes().new_symbols(1);
                lengths.push(Binding::Length { axis, symbol });
                Symbol::Length(symbol).into()
            }));
        }
        let value = add(self, unsure.like.with_shape(shape));
        lengths.into_iter().for_each(|length| self.bind(length, vec![value]));
        value
    }
}

/// A fact of which some sizes are not known before the tensor is.
struct Unsure {
    /// For its type.
    like: Fact,
    sizes: Vec<Option<Size>>,
}

impl From<Fact> for Unsure {
    fn from(fact: Fact) -> Self {
        Self { sizes: fact.shape.iter().cloned().map(Some).collect(), like: fact }
    }
}

impl Unsure {
    /// Makes it true of `other` too, and returns whether that changed it.
    fn admit(&mut self, other: &Fact, is_same: impl Fn(&Size, &Size) -> bool) -> Result<bool> {
        ensure!(self.like.dtype == other.dtype, "a result may be {} or {}", self.like.dtype, other.dtype);
        ensure!(!self.like.is_sparse && !other.is_sparse, "it cannot hand on a sparse matrix");
        if self.sizes.len() != other.rank() {
            let ranks = [self.sizes.len(), other.rank()];
            bail!("a result may have {} or {} dimensions, depending on values", ranks[0], ranks[1]);
        }
        let mut has_changed = self.like.is_flag && !other.is_flag;
        self.like.is_flag &= other.is_flag;
        for (size, other) in self.sizes.iter_mut().zip(&other.shape) {
            has_changed |= size.take_if(|size| !is_same(size, other)).is_some();
        }
        Ok(has_changed)
    }
}
