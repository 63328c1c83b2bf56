//! Lets like steps share one plan.
//!
//! A plan's vertices name variables by number. A later step that its planner could not tell from an earlier one
//! replays the earlier one's supersteps, with its own variables standing in. Their races, exchange and tasks are
//! then worked out once, and the step costs only a few numbers. On the host, the two may also differ in their
//! weights: each of the plan's packers then runs on the later step's constants too.

use super::{Builder, Node, ProgramOperand, Source, Variable, replay::SharedPlan};
use crate::{DType, Result, constant::Reader, plugins::Item};
use foldhash::{HashMap, HashSet};
use std::{rc::Rc, sync::Arc};
use tilerun_abi::Region;

/// Who makes a plan.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Planner {
    /// An op, with its options as JSON.
    Op(Item, Arc<str>),
    /// The runtime itself.
    CopyOfView,
}

impl Planner {
    /// The plugin whose vertices the plan may use.
    pub(super) fn plugin(&self) -> usize {
        match self {
            Self::Op(op, _) => op.plugin,
            Self::CopyOfView => usize::MAX,
        }
    }
}

/// All that a planner, the race check and the exchange can see of one input.
#[derive(PartialEq, Eq, Hash)]
struct InputKey {
    dtype: DType,
    pattern: Option<PatternKey>,
    /// In place of its variable it has the first input on that variable, which tells the inputs that overlap.
    view: Region,
    variable: Option<VariableKey>,
}

#[derive(PartialEq, Eq, Hash)]
enum PatternKey {
    Itself(usize),
    /// What the op has said of a constant's.
    Likeness(u64),
}

#[derive(PartialEq, Eq, Hash)]
struct VariableKey {
    shape: Arc<[usize]>,
    is_computed: bool,
    /// Whether the planner may pack it.
    is_constant: bool,
    /// The address of its settled mapping.
    mapping: Option<usize>,
    /// The variable itself, if the planner that made it knows its content.
    identity: Option<usize>,
}

#[derive(Default)]
pub(super) struct SharedPlans(HashMap<(Planner, Vec<InputKey>), Variants>);

/// A dense constant's variable, or a sparse one's pattern.
type ConstantKey = [Option<usize>; 2];

/// The plans for like inputs.
#[derive(Default)]
struct Variants {
    for_any_constants: Option<Rc<SharedPlan>>,
    /// Those that use what an earlier step packed, by their constants.
    for_some_constants: HashMap<Vec<ConstantKey>, Rc<SharedPlan>>,
}

impl Builder<'_> {
    /// As [`add_plan`](Self::add_plan), but `plan` is not called if an earlier plan serves.
    pub fn add_shared_plan(
        &mut self,
        planner: Planner,
        inputs: &[ProgramOperand],
        plan: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Vec<ProgramOperand>> {
        let keys = self.input_keys(&planner, inputs);
        let mut key = (planner, keys);
        let known = self.shared_plans.0.get(&key).and_then(|variants| {
            variants.for_any_constants.as_ref().or_else(|| variants.for_some_constants.get(&self.constants(inputs)))
        });
        if let Some(shared) = known.cloned() {
            return Ok(self.replay(&shared, inputs));
        }
        let outputs = self.add_plan(key.0.plugin(), inputs, plan)?;
        if let Some((pattern, likeness)) = self.open.likeness
            && let Some(input) = inputs.iter().position(|input| input.pattern == Some(pattern))
            && let Some(reader) = self.reader(&key.0, inputs, input)
        {
            self.graph.patterns[pattern].notes.add_likeness(reader, likeness);
            key.1[input].pattern = Some(PatternKey::Likeness(likeness));
        }
        if self.can_be_replayed(inputs, &outputs) {
            let constants = self.constants(inputs);
            let takes_others = !constants.is_empty() && self.can_take_other_constants(inputs, &outputs);
            let shared = Rc::new(self.record(&key.0, inputs, &outputs, takes_others));
            let variants = self.shared_plans.0.entry(key).or_default();
            if takes_others || constants.is_empty() {
                variants.for_any_constants = Some(shared);
            } else {
                variants.for_some_constants.insert(constants, shared);
            }
        }
        Ok(outputs)
    }

    /// What the likeness of an input's pattern is noted under, if it is a constant and the only sparse input.
    fn reader(&self, planner: &Planner, inputs: &[ProgramOperand], input: usize) -> Option<Reader> {
        let Planner::Op(op, options) = planner else { return None };
        let is_alone = inputs.iter().filter(|input| input.pattern.is_some()).count() == 1;
        let plugin = self.graph.plugins[op.plugin].identity;
        (is_alone && self.is_constant(&inputs[input])).then(|| Reader {
            plugin,
            op: op.index,
            input,
            options: options.clone(),
        })
    }

    fn input_keys(&self, planner: &Planner, inputs: &[ProgramOperand]) -> Vec<InputKey> {
        /// Up to so many inputs, a search is quicker than a table.
        const FEW: usize = 8;

        let mut firsts = HashMap::default();
        let key = |(number, input): (usize, &ProgramOperand)| {
            let first_alike = match inputs.len() {
                ..=FEW => inputs.iter().position(|other| other.variable() == input.variable()).unwrap_or(number),
                _ => *firsts.entry(input.variable()).or_insert(number),
            };
            let pattern = input.pattern.map(|pattern| {
                let notes = &self.graph.patterns[pattern].notes;
                let likeness = self.reader(planner, inputs, number).and_then(|reader| notes.likeness(&reader));
                likeness.map_or(PatternKey::Itself(pattern), PatternKey::Likeness)
            });
            self.input_key(input, pattern, first_alike)
        };
        inputs.iter().enumerate().map(key).collect()
    }

    fn input_key(&self, input: &ProgramOperand, pattern: Option<PatternKey>, first_alike: usize) -> InputKey {
        let variable = input.variable().map(|number| {
            let variable = &self.graph.variables[number];
            VariableKey {
                shape: variable.shape.clone(),
                is_computed: variable.is_computed(),
                is_constant: self.is_constant(input),
                mapping: variable.mapping.index().map(|index| std::ptr::from_ref(index).addr()),
                identity: matches!(variable.source, Source::Encoder | Source::Literal(_)).then_some(number),
            }
        });
        let view = Region { variable: first_alike as u32, ..*input.values.region() };
        InputKey { dtype: input.values.dtype(), pattern, view, variable }
    }

    fn constants(&self, inputs: &[ProgramOperand]) -> Vec<ConstantKey> {
        inputs.iter().filter(|input| self.is_constant(input)).map(|input| [input.variable(), input.pattern]).collect()
    }

    /// Whether all the encoded data that the plan just made uses is its own, and is packed from its inputs.
    fn can_take_other_constants(&self, inputs: &[ProgramOperand], outputs: &[ProgramOperand]) -> bool {
        let open = &self.open;
        let regions =
            self.graph.supersteps[open.first_superstep..].iter().flat_map(|superstep| superstep.work.regions());
        let variables = regions.map(|region| region.variable as usize);
        let mut used = variables.chain(outputs.iter().filter_map(ProgramOperand::variable));
        let is_encoded_earlier = |variable: usize| {
            variable < open.first_variable && matches!(self.graph.variables[variable].source, Source::Encoder)
        };
        let encoders = &self.graph.encoders[open.first_encoder..];
        let is_straight = open.body.iter().all(|node| matches!(node, Node::Run(_)));
        !used.any(is_encoded_earlier)
            && open.first_prepared.is_none_or(|first| first >= open.first_encoder)
            && encoders.iter().all(|encoder| encoder.packed_input(inputs).is_some())
            && (encoders.is_empty() || is_straight)
            && outputs.iter().all(|output| output.pattern.is_none())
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
