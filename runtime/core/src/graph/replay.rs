//! Records a plan, and runs it again on a like step's variables and constants.

use super::{
    Builder, Encoder, EncoderInput, Mapping, Node, Partition, Planner, ProgramOperand, Source, StandIn, StandIns,
    Variable,
};
use foldhash::HashSet;
use std::sync::Arc;
use tilerun_sdk::Tensor;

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

impl Encoder {
    /// The first of some inputs whose constant it packs.
    pub(super) fn packed_input(&self, inputs: &[ProgramOperand]) -> Option<usize> {
        let (operand, _) = self.packs.as_ref()?;
        inputs.iter().position(|input| input.is_of_same_tensor(operand))
    }
}

impl ProgramOperand {
    fn is_of_same_tensor(&self, other: &Self) -> bool {
        self.variable() == other.variable() && self.pattern == other.pattern
    }
}

fn first_pattern(inputs: &[ProgramOperand]) -> Option<usize> {
    inputs.iter().find_map(|input| input.pattern)
}

fn replaced(stand_ins: &[StandIn], planned: usize) -> usize {
    stand_ins.iter().find(|stand_in| stand_in.planned == planned).map_or(planned, |stand_in| stand_in.actual)
}

impl Builder<'_> {
    /// The plan that was just made.
    pub(super) fn record(
        &mut self,
        planner: &Planner,
        inputs: &[ProgramOperand],
        outputs: &[ProgramOperand],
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
        let first_on_variable = |input: &ProgramOperand| input.variable().filter(|&variable| seen.insert(variable));
        let inputs = inputs.iter().map(first_on_variable).map(|variable| variable.map(with_mapping)).collect();
        let step = self.current_step();
        let account = matches!(planner, Planner::Op(..)).then(|| Account {
            plan: step.plan.clone(),
            flops: step.flops,
            partition: step.partition.clone(),
            probed_encoders: step.probed_encoders.clone(),
        });
        let body = self.open.body.as_slice().into();
        SharedPlan { body, inputs, computed, packers, pattern, outputs: outputs.to_vec(), account }
    }

    /// Adds a recorded plan to the current step, and returns its outputs.
    pub(super) fn replay(&mut self, shared: &SharedPlan, inputs: &[ProgramOperand]) -> Vec<ProgramOperand> {
        let mut stand_ins = StandIns::default();
        stand_ins.variables.reserve(inputs.len() + shared.computed.len() + shared.packers.len());
        for (planned, input) in shared.inputs.iter().zip(inputs) {
            let (Some((planned, mapping)), Some(actual)) = (planned, input.variable()) else { continue };
            self.graph.variables[actual].mapping = mapping.clone();
            if *planned != actual {
                stand_ins.variables.push(StandIn { planned: *planned, actual });
            }
        }
        for (planned, mapping) in &shared.computed {
            stand_ins.variables.push(self.add_twin(*planned, Source::Computed, mapping.clone()));
        }
        for &[encoder, input] in &shared.packers {
            self.pack_as(encoder, &inputs[input], &mut stand_ins);
        }
        stand_ins.variables.sort_unstable_by_key(|stand_in| stand_in.planned);

        let own = |output: &ProgramOperand| {
            let mut region = *output.values.region();
            if let Some(planned) = output.variable() {
                region.variable = replaced(&stand_ins.variables, planned) as u32;
            }
            ProgramOperand { values: Tensor::from_region(output.values.dtype(), region), ..*output }
        };
        let outputs = shared.outputs.iter().map(own).collect();
        if let Some(mut account) = shared.account.clone() {
            account.probed_encoders.iter_mut().for_each(|probed| *probed = replaced(&stand_ins.encoders, *probed));
            if let Some(patterns) = shared.pattern.zip(first_pattern(inputs)).filter(|(old, new)| old != new) {
                self.restate_for_pattern(&mut account, patterns);
            }
            let step = self.current_step();
            step.plan = account.plan;
            step.flops = account.flops;
            step.partition = account.partition;
            step.probed_encoders = account.probed_encoders;
        }
        if !shared.body.is_empty() {
            self.current_step().body.push(Node::Replay(stand_ins, shared.body.clone()));
        }
        outputs
    }

    /// A new variable of the same name, type and shape.
    fn add_twin(&mut self, planned: usize, source: Source, mapping: Mapping) -> StandIn {
        let variables = &mut self.graph.variables;
        let Variable { name, dtype, shape, .. } = &variables[planned];
        let twin = Variable { name: name.clone(), dtype: *dtype, shape: shape.clone(), source, mapping };
        variables.push(twin);
        StandIn { planned, actual: variables.len() - 1 }
    }

    /// Has `input` packed as an earlier encoder packs its own constant, unless the two are one.
    fn pack_as(&mut self, planned: usize, input: &ProgramOperand, stand_ins: &mut StandIns) {
        let original = &self.graph.encoders[planned];
        let (Some((operand, key)), Some(constant)) = (&original.packs, self.constant_of(input)) else { return };
        if operand.is_of_same_tensor(input) {
            return;
        }
        let mut twin = Encoder {
            functions: original.functions.clone(),
            plugin: original.plugin,
            step: self.step,
            pattern: input.pattern,
            reads: EncoderInput::Constant(constant.clone(), constant.pack(key)),
            packs: None,
            outputs: original.outputs.clone(),
            density: original.density.clone(),
        };
        for output in &mut twin.outputs {
            *output = stand_ins.variables.push_mut(self.add_twin(*output, Source::Encoder, Mapping::None)).actual;
        }
        stand_ins.encoders.push(StandIn { planned, actual: self.graph.encoders.len() });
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
