//! Lets like steps share one plan.
//!
//! A plan's vertices name variables by number. A later step that its planner could not tell from an earlier one
//! replays the earlier one's supersteps, with its own variables standing in. Their races, exchange and tasks are
//! then worked out once, and the step costs only a few numbers.

use super::{Builder, Mapping, Node, Partition, ProgramOperand, Source, StandIn, Variable};
use crate::{DType, Result, plugins::Item};
use foldhash::{HashMap, HashSet};
use std::{rc::Rc, sync::Arc};
use tilerun_abi::Region;
use tilerun_sdk::Tensor;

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
    pattern: Option<usize>,
    /// In place of its variable it has the first input on that variable, which tells the inputs that overlap.
    view: Region,
    variable: Option<VariableKey>,
}

#[derive(PartialEq, Eq, Hash)]
struct VariableKey {
    dtype: DType,
    shape: Arc<[usize]>,
    is_computed: bool,
    /// Whether the planner may pack it.
    is_constant: bool,
    /// The address of its settled mapping.
    mapping: Option<usize>,
    /// The variable itself, if the planner that made it knows its content.
    identity: Option<usize>,
}

struct SharedPlan {
    body: Arc<[Node]>,
    /// For each input that is the first on its variable: that, and its mapping once the plan was made.
    inputs: Vec<Option<(usize, Mapping)>>,
    /// The variables that the plan made and computes, likewise. Every replay has its own.
    computed: Vec<(usize, Mapping)>,
    outputs: Vec<ProgramOperand>,
    /// `None` if the runtime made the plan.
    account: Option<Account>,
}

/// What an op said of its plan, for the report.
#[derive(Clone)]
struct Account {
    plan: Option<Arc<str>>,
    flops: f64,
    partition: Option<Arc<Partition>>,
    probed_encoders: Vec<usize>,
}

#[derive(Default)]
pub(super) struct SharedPlans(HashMap<(Planner, Vec<InputKey>), Variants>);

/// The plans for like inputs.
#[derive(Default)]
struct Variants {
    /// One that packs nothing serves whatever its constants hold.
    for_any_constants: Option<Rc<SharedPlan>>,
    /// By the variables of the constants.
    packing: HashMap<Vec<usize>, Rc<SharedPlan>>,
}

impl Builder<'_> {
    /// As [`add_plan`](Self::add_plan), but `plan` is not called if an earlier plan serves.
    pub fn add_shared_plan(
        &mut self,
        planner: Planner,
        inputs: &[ProgramOperand],
        plan: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Vec<ProgramOperand>> {
        let key = (planner, self.input_keys(inputs));
        let known = self.shared_plans.0.get(&key).and_then(|variants| {
            variants.for_any_constants.as_ref().or_else(|| variants.packing.get(&self.dense_constants(inputs)))
        });
        if let Some(shared) = known.cloned() {
            return Ok(self.replay(&shared, inputs));
        }
        let outputs = self.add_plan(key.0.plugin(), inputs, plan)?;
        if self.can_be_replayed(inputs, &outputs) {
            let shared = Rc::new(self.record(&key.0, inputs, &outputs));
            let constants = Some(self.dense_constants(inputs)).filter(|constants| !constants.is_empty());
            let packed = constants.filter(|_| self.reads_encoded_data(&outputs));
            let variants = self.shared_plans.0.entry(key).or_default();
            match packed {
                Some(constants) => variants.packing.insert(constants, shared),
                None => variants.for_any_constants.replace(shared),
            };
        }
        Ok(outputs)
    }

    fn input_keys(&self, inputs: &[ProgramOperand]) -> Vec<InputKey> {
        /// Up to so many inputs, a search is quicker than a table.
        const FEW: usize = 8;

        let mut firsts = HashMap::default();
        let key = |(number, input): (usize, &ProgramOperand)| {
            let first_alike = match inputs.len() {
                ..=FEW => inputs.iter().position(|other| other.variable() == input.variable()).unwrap_or(number),
                _ => *firsts.entry(input.variable()).or_insert(number),
            };
            self.input_key(input, first_alike)
        };
        inputs.iter().enumerate().map(key).collect()
    }

    fn input_key(&self, input: &ProgramOperand, first_alike: usize) -> InputKey {
        let variable = input.variable().map(|number| {
            let variable = &self.graph.variables[number];
            VariableKey {
                dtype: variable.dtype,
                shape: variable.shape.clone(),
                is_computed: variable.is_computed(),
                is_constant: self.is_constant(input),
                mapping: variable.mapping.index().map(|index| std::ptr::from_ref(index).addr()),
                identity: matches!(variable.source, Source::Encoder | Source::Literal(_)).then_some(number),
            }
        });
        let view = Region { variable: first_alike as u32, ..*input.values.region() };
        InputKey { pattern: input.pattern, view, variable }
    }

    fn dense_constants(&self, inputs: &[ProgramOperand]) -> Vec<usize> {
        inputs.iter().filter(|input| self.is_constant(input)).filter_map(ProgramOperand::variable).collect()
    }

    /// Whether the plan that was just made uses what an encoder makes, which may be a constant's packed form.
    fn reads_encoded_data(&self, outputs: &[ProgramOperand]) -> bool {
        let supersteps = &self.graph.supersteps[self.open.first_superstep..];
        let regions = supersteps.iter().flat_map(|superstep| superstep.work.regions());
        let variables = regions.map(|region| region.variable as usize);
        let mut used = variables.chain(outputs.iter().filter_map(ProgramOperand::variable));
        self.open.has_prepared_fields
            || used.any(|variable| matches!(self.graph.variables[variable].source, Source::Encoder))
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

    fn record(&mut self, planner: &Planner, inputs: &[ProgramOperand], outputs: &[ProgramOperand]) -> SharedPlan {
        let variables = &self.graph.variables;
        let with_mapping = |variable: usize| (variable, variables[variable].mapping.clone());
        let made = self.open.first_variable..variables.len();
        let computed = made.filter(|&variable| variables[variable].is_computed()).map(with_mapping).collect();
        let mut seen = HashSet::default();
        let first_on_variable = |input: &ProgramOperand| input.variable().filter(|&variable| seen.insert(variable));
        let inputs = inputs.iter().map(first_on_variable).map(|variable| variable.map(with_mapping)).collect();
        let step = self.current_step();
        let account = matches!(planner, Planner::Op(..)).then(|| Account {
            plan: step.plan.clone(),
            flops: step.flops,
            partition: step.partition.clone(),
            probed_encoders: step.probed_encoders.clone(),
        });
        SharedPlan { body: self.open.body.as_slice().into(), inputs, computed, outputs: outputs.to_vec(), account }
    }

    fn replay(&mut self, shared: &SharedPlan, inputs: &[ProgramOperand]) -> Vec<ProgramOperand> {
        let variables = &mut self.graph.variables;
        let mut stand_ins = Vec::with_capacity(inputs.len() + shared.computed.len());
        for (planned, input) in shared.inputs.iter().zip(inputs) {
            let (Some((planned, mapping)), Some(actual)) = (planned, input.variable()) else { continue };
            variables[actual].mapping = mapping.clone();
            if *planned != actual {
                stand_ins.push(StandIn { planned: *planned, actual });
            }
        }
        for (planned, mapping) in &shared.computed {
            let Variable { name, dtype, shape, .. } = &variables[*planned];
            let (name, shape, mapping) = (name.clone(), shape.clone(), mapping.clone());
            let twin = Variable { name, dtype: *dtype, shape, source: Source::Computed, mapping };
            stand_ins.push(StandIn { planned: *planned, actual: variables.len() });
            variables.push(twin);
        }

        let replaced = |output: &ProgramOperand| {
            let mut region = *output.values.region();
            if let Some(stand_in) = stand_ins.iter().find(|stand_in| Some(stand_in.planned) == output.variable()) {
                region.variable = stand_in.actual as u32;
            }
            ProgramOperand { values: Tensor::from_region(output.values.dtype(), region), ..*output }
        };
        let outputs = shared.outputs.iter().map(replaced).collect();
        let step = self.current_step();
        if !shared.body.is_empty() {
            step.body.push(Node::Replay(stand_ins, shared.body.clone()));
        }
        if let Some(Account { plan, flops, partition, probed_encoders }) = shared.account.clone() {
            (step.plan, step.flops, step.partition) = (plan, flops, partition);
            step.probed_encoders = probed_encoders;
        }
        outputs
    }
}
