//! Lets like steps share one plan.
//!
//! A plan's vertices name variables by number. A later step that its planner could not tell from an earlier one
//! replays the earlier one's supersteps, with its own variables standing in. Their races, exchange and tasks are
//! then worked out once, and the step costs only a few numbers. On the host, the two may also differ in their
//! weights: each of the plan's packers then runs on the later step's constants too.

use super::{Builder, Handle, Node, ProgramOperand, Source, TensorId, Variable, replay::SharedPlan};
use crate::{Result, constant::Reader, plugins::Item};
use foldhash::{HashMap, HashSet};
use std::{rc::Rc, sync::Arc};

/// An op with its options, as one builder knows them.
#[derive(Clone)]
pub(crate) struct OpCall {
    pub op: Item,
    /// A JSON object.
    pub options: Arc<str>,
    /// Equal calls have the same.
    number: usize,
}

/// Who makes a plan.
#[derive(Clone, Copy)]
pub(crate) enum PlanMaker<'a> {
    Op(&'a OpCall),
    /// The runtime itself.
    Runtime,
}

impl PlanMaker<'_> {
    /// The plugin whose vertices the plan may use.
    pub(super) fn plugin(self) -> usize {
        match self {
            Self::Op(call) => call.op.plugin,
            Self::Runtime => usize::MAX,
        }
    }
}

/// A plan's key is a list of these: its planner, and then all that this can see of each input.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum KeyPart {
    PlanMaker(Option<usize>),
    /// With the first input that is on the same variable, which tells the inputs that overlap.
    View {
        layout: u32,
        first_alike: u32,
    },
    Pattern(usize),
    /// What the op has said of a constant's pattern, which stands in its place.
    Likeness(u64),
}

#[derive(Default)]
pub(super) struct SharedPlans {
    calls: HashMap<(Item, Arc<str>), usize>,
    plans: HashMap<Vec<KeyPart>, Variants>,
    /// Room for the key in hand.
    key: Vec<KeyPart>,
}

impl SharedPlans {
    pub fn forget_plans(&mut self) {
        self.plans.clear();
    }
}

/// The plans for like inputs.
#[derive(Default)]
struct Variants {
    for_any_constants: Option<Rc<SharedPlan>>,
    /// Those that use what an earlier step packed, by their constants.
    for_some_constants: HashMap<Vec<TensorId>, Rc<SharedPlan>>,
}

impl Builder<'_> {
    pub fn op_call(&mut self, op: Item, options: Arc<str>) -> OpCall {
        let calls = &mut self.shared_plans.calls;
        let next = calls.len();
        let number = *calls.entry((op, options.clone())).or_insert(next);
        OpCall { op, options, number }
    }

    /// As [`add_plan`](Self::add_plan), but `plan` is not called if an earlier plan serves. It appends to `results`.
    pub(super) fn add_shared_plan(
        &mut self,
        planner: PlanMaker,
        inputs: &[Handle],
        results: &mut Vec<Handle>,
        plan: impl FnOnce(&mut Self, &[ProgramOperand]) -> Result<()>,
    ) -> Result<()> {
        let mut key = std::mem::take(&mut self.shared_plans.key);
        self.write_key(planner, inputs, &mut key);
        let known = self.shared_plans.plans.get(&key).and_then(|variants| {
            variants.for_any_constants.as_ref().or_else(|| variants.for_some_constants.get(&self.constants(inputs)))
        });
        if let Some(shared) = known.cloned() {
            self.shared_plans.key = key;
            self.replay(&shared, inputs, results);
            return Ok(());
        }
        let operands = self.operands(inputs);
        let outputs = self.add_plan(planner.plugin(), &operands, |builder| plan(builder, &operands))?;
        let first_result = results.len();
        results.extend(outputs.iter().map(|output| self.handle(output)));
        if let Some((pattern, likeness)) = self.open.likeness
            && let Some(input) = inputs.iter().position(|input| input.pattern() == Some(pattern))
            && let Some(reader) = self.reader(planner, inputs, input)
        {
            self.graph.patterns[pattern].notes.add_likeness(reader, likeness);
            self.write_key(planner, inputs, &mut key);
        }
        if self.can_be_replayed(&operands, &outputs) {
            let constants = self.constants(inputs);
            let takes_others = !constants.is_empty() && self.can_take_other_constants(inputs, &outputs);
            let shared = Rc::new(self.record(planner, inputs, &results[first_result..], takes_others));
            let variants = self.shared_plans.plans.entry(key).or_default();
            if takes_others || constants.is_empty() {
                variants.for_any_constants = Some(shared);
            } else {
                variants.for_some_constants.insert(constants, shared);
            }
        }
        Ok(())
    }

    /// What the likeness of an input's pattern is noted under, if it is a constant and the only sparse input.
    fn reader(&self, planner: PlanMaker, inputs: &[Handle], input: usize) -> Option<Reader> {
        let PlanMaker::Op(OpCall { op, options, .. }) = planner else { return None };
        let is_alone = || inputs.iter().filter_map(|input| input.pattern()).nth(1).is_none();
        let plugin = self.graph.plugins[op.plugin].identity;
        (self.layout(inputs[input]).is_constant && is_alone()).then(|| Reader {
            plugin,
            op: op.index,
            input,
            threads: self.graph.target.threads,
            options: options.clone(),
        })
    }

    fn write_key(&self, planner: PlanMaker, inputs: &[Handle], key: &mut Vec<KeyPart>) {
        /// Up to so many inputs, a search is quicker than a table.
        const FEW: usize = 8;

        key.clear();
        key.push(KeyPart::PlanMaker(if let PlanMaker::Op(call) = planner { Some(call.number) } else { None }));
        let mut firsts = HashMap::default();
        for (number, input) in inputs.iter().enumerate() {
            let first_alike = match inputs.len() {
                ..=FEW => inputs.iter().position(|other| other.variable == input.variable).unwrap_or(number),
                _ => *firsts.entry(input.variable).or_insert(number),
            };
            key.push(KeyPart::View { layout: input.layout, first_alike: first_alike as u32 });
            if let Some(pattern) = input.pattern() {
                let notes = &self.graph.patterns[pattern].notes;
                let likeness = self.reader(planner, inputs, number).and_then(|reader| notes.likeness(&reader));
                key.push(likeness.map_or(KeyPart::Pattern(pattern), KeyPart::Likeness));
            }
        }
    }

    fn constants(&self, inputs: &[Handle]) -> Vec<TensorId> {
        inputs.iter().filter(|&&input| self.layout(input).is_constant).map(|input| input.tensor()).collect()
    }

    /// Whether all the encoded data that the plan just made uses is its own, and is packed from its inputs.
    fn can_take_other_constants(&self, inputs: &[Handle], outputs: &[ProgramOperand]) -> bool {
        let open = &self.open;
        let regions =
            self.graph.supersteps[open.first_superstep..].iter().flat_map(|superstep| superstep.work.regions());
        let variables = regions.map(|region| region.variable as usize);
        let mut used = variables.chain(outputs.iter().filter_map(ProgramOperand::variable));
        let is_encoded = |variable: usize| matches!(self.graph.variables[variable].source, Source::Encoder);
        let is_encoded_earlier = |variable: usize| variable < open.first_variable && is_encoded(variable);
        let encoders = &self.graph.encoders[open.first_encoder..];
        let is_straight = open.body.iter().all(|node| matches!(node, Node::Run(_)));
        !used.any(is_encoded_earlier)
            && open.first_prepared.is_none_or(|first| first >= open.first_encoder)
            && encoders.iter().all(|encoder| encoder.packed_input(inputs).is_some())
            && (encoders.is_empty() || is_straight)
            && outputs.iter().all(|output| output.pattern.is_none() && !output.variable().is_some_and(is_encoded))
    }

    /// Whether the plan that was just made would be right on other variables.
    fn can_be_replayed(&self, inputs: &[ProgramOperand], outputs: &[ProgramOperand]) -> bool {
        let given: HashSet<_> = inputs.iter().filter_map(ProgramOperand::variable).collect();
        let is_replaced = |variable: usize| variable >= self.open.first_variable || given.contains(&variable);
        // What an earlier step computed, and handed on through its plugin's memo, has no stand-in.
        let is_reachable = |variable: usize| {
            is_replaced(variable)
                || matches!(self.graph.variables[variable].source, Source::Encoder | Source::Literal(_))
        };
        // The exchange is worked out once, so no later step may move a variable that has a stand-in.
        let stays_put = |variable: usize| {
            let Variable { source, mapping, .. } = &self.graph.variables[variable];
            self.graph.target.is_host()
                || mapping.index().is_some()
                || matches!(source, Source::Encoder | Source::Literal(_))
        };
        let supersteps = &self.graph.supersteps[self.open.first_superstep..];
        let mut touched =
            supersteps.iter().flat_map(|superstep| superstep.work.regions()).map(|region| region.variable as usize);
        !self.open.is_unique
            && touched.all(|variable| is_reachable(variable) && stays_put(variable))
            && outputs.iter().filter_map(ProgramOperand::variable).all(is_reachable)
    }
}
