//! Records a plan, and runs it again on a like step's variables and constants.

use super::{
    Builder, Encoder, EncoderInput, Handle, Mapping, Node, Partition, PlanMaker, Source, StandIn, StandIns, Variable,
};
use foldhash::HashSet;
use std::sync::Arc;

pub(super) struct SharedPlan {
    body: Arc<[Node]>,
    /// For each input that is the first on its variable: that, and its mapping once the plan was made.
    inputs: Vec<Option<(usize, Mapping)>>,
    /// The variables that the plan made and computes, likewise. Every replay has its own.
    computed: Vec<(usize, Mapping)>,
    /// If it serves other constants: each of its encoders, and the input that it packs.
    packers: Vec<[usize; 2]>,
    /// The pattern of its first sparse input.
    pattern: Option<usize>,
    outputs: Vec<Handle>,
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

impl Encoder {
    /// The first of some inputs whose constant it packs.
    pub(super) fn packed_input(&self, inputs: &[Handle]) -> Option<usize> {
        let (tensor, _) = self.packs.as_ref()?;
        inputs.iter().position(|input| input.tensor() == *tensor)
    }
}

fn first_pattern(inputs: &[Handle]) -> Option<usize> {
    inputs.iter().find_map(|input| input.pattern())
}

fn replaced(stand_ins: &[StandIn], planned: usize) -> usize {
    stand_ins.iter().find(|stand_in| stand_in.planned == planned).map_or(planned, |stand_in| stand_in.actual)
}

impl Builder<'_> {
    /// The plan that was just made.
    pub(super) fn record(
        &mut self,
        planner: PlanMaker,
        inputs: &[Handle],
        outputs: &[Handle],
        takes_other_constants: bool,
    ) -> SharedPlan {
        let variables = &self.graph.variables;
        let with_mapping = |variable: usize| (variable, variables[variable].mapping.clone());
        let made = self.open.first_variable..variables.len();
        let computed = made.filter(|&variable| variables[variable].is_computed()).map(with_mapping).collect();
        let packer = |number: usize| Some([number, self.graph.encoders[number].packed_input(inputs)?]);
        let encoders = self.open.first_encoder..self.graph.encoders.len();
        let packers = encoders.filter(|_| takes_other_constants).filter_map(packer).collect();
        let pattern = first_pattern(inputs);
        let mut seen = HashSet::default();
        let first_on_variable = |input: &Handle| input.variable().filter(|&variable| seen.insert(variable));
        let inputs = inputs.iter().map(first_on_variable).map(|variable| variable.map(with_mapping)).collect();
        let step = self.current_step();
        let account = matches!(planner, PlanMaker::Op(..)).then(|| Account {
            plan: step.plan.clone(),
            flops: step.flops,
            partition: step.partition.clone(),
            probed_encoders: step.probed_encoders.clone(),
        });
        let body = self.open.body.as_slice().into();
        SharedPlan { body, inputs, computed, packers, pattern, outputs: outputs.to_vec(), account }
    }

    /// Adds a recorded plan to the current step, and appends its outputs to `results`.
    pub(super) fn replay(&mut self, shared: &SharedPlan, inputs: &[Handle], results: &mut Vec<Handle>) {
        let first_variable = self.graph.variable_stand_ins.len();
        let first_encoder = self.graph.encoder_stand_ins.len();
        for (planned, input) in shared.inputs.iter().zip(inputs) {
            let (Some((planned, mapping)), Some(actual)) = (planned, input.variable()) else { continue };
            if !self.graph.target.is_host() {
                self.graph.variables[actual].mapping = mapping.clone();
            }
            if *planned != actual {
                self.graph.variable_stand_ins.push(StandIn { planned: *planned, actual });
            }
        }
        for (planned, mapping) in &shared.computed {
            let is_kept = matches!(self.graph.variables[*planned].source, Source::State);
            self.add_twin(*planned, if is_kept { Source::State } else { Source::Computed }, mapping.clone());
        }
        for &[encoder, input] in &shared.packers {
            self.pack_as(encoder, inputs[input]);
        }
        let variables = &mut self.graph.variable_stand_ins[first_variable..];
        variables.sort_unstable_by_key(|stand_in| stand_in.planned);
        let own =
            |&output: &Handle| Handle { variable: replaced(variables, output.variable as usize) as u32, ..output };
        results.extend(shared.outputs.iter().map(own));

        if let Some(mut account) = shared.account.clone() {
            let encoders = &self.graph.encoder_stand_ins[first_encoder..];
            account.probed_encoders.iter_mut().for_each(|probed| *probed = replaced(encoders, *probed));
            if let Some(patterns) = shared.pattern.zip(first_pattern(inputs)).filter(|(old, new)| old != new) {
                self.restate_for_pattern(&mut account, patterns);
            }
            let step = self.current_step();
            step.plan = account.plan;
            step.flops = account.flops;
            step.partition = account.partition;
            step.probed_encoders = account.probed_encoders;
        }
        if shared.body.is_empty() {
            self.graph.variable_stand_ins.truncate(first_variable);
            return;
        }
        let variables = first_variable..self.graph.variable_stand_ins.len();
        let encoders = first_encoder..self.graph.encoder_stand_ins.len();
        let body = &mut self.current_step().body;
        body.reserve_exact(1);
        body.push(Node::Replay(StandIns { variables, encoders }, shared.body.clone()));
    }

    /// A new variable of the same name, type and shape, which stands in for the planned one.
    fn add_twin(&mut self, planned: usize, source: Source, mapping: Mapping) -> usize {
        let variables = &mut self.graph.variables;
        let Variable { name, dtype, shape, .. } = &variables[planned];
        let twin = Variable { name: name.clone(), dtype: *dtype, shape: shape.clone(), source, mapping };
        let actual = variables.len();
        variables.push(twin);
        self.graph.variable_stand_ins.push(StandIn { planned, actual });
        actual
    }

    /// Has `input` packed as an earlier encoder packs its own constant, unless the two are one.
    fn pack_as(&mut self, planned: usize, input: Handle) {
        let original = &self.graph.encoders[planned];
        let (Some((tensor, key)), Some(constant)) = (&original.packs, self.constant_of(&self.operand(input))) else {
            return;
        };
        if *tensor == input.tensor() {
            return;
        }
        let mut twin = Encoder {
            functions: original.functions.clone(),
            plugin: original.plugin,
            step: self.step,
            pattern: input.pattern(),
            reads: EncoderInput::Constant(constant.clone(), constant.pack(key)),
            packs: None,
            outputs: original.outputs.clone(),
            density: original.density.clone(),
        };
        for output in &mut twin.outputs {
            *output = self.add_twin(*output, Source::Encoder, Mapping::None);
        }
        self.graph.encoder_stand_ins.push(StandIn { planned, actual: self.graph.encoders.len() });
        self.graph.encoders.push(twin);
    }

    /// The work of a sparse step is in proportion to its values.
    fn restate_for_pattern(&self, account: &mut Account, (planned, actual): (usize, usize)) {
        let values = |pattern: usize| self.graph.patterns[pattern].pattern.view().value_count() as f64;
        account.flops = (account.flops / values(planned).max(1.0)) * values(actual);
        if let Some(partition) = account.partition.as_mut().filter(|partition| partition.pattern == planned) {
            Arc::make_mut(partition).pattern = actual;
        }
    }
}
