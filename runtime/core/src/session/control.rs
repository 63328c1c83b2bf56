//! Walks a program's control flow, running each superstep and counting it.

use super::{
    cost::{Cost, Workspace},
    ledger::Ledger,
    machine::Machine,
};
use crate::{
    Context, Result,
    compile::Compiled,
    graph::{Node, StandIns, Work},
};
use std::time::Instant;

pub(super) struct Controller {
    pub machine: Machine,
    pub ledger: Ledger,
    /// For each superstep. Most hold from one run to the next, until an integer input or a pattern changes.
    costs: Vec<Cost>,
    /// Whether all of them are to be forgotten before the next run.
    costs_are_stale: bool,
    workspace: Workspace,
    last_finish: Instant,
}

impl Controller {
    pub fn new(machine: Machine) -> Self {
        let graph = &machine.compiled.graph;
        let (ledger, costs) = (Ledger::new(graph), graph.supersteps.iter().map(|_| Cost::default()).collect());
        Self {
            machine,
            ledger,
            costs,
            costs_are_stale: false,
            workspace: Workspace::default(),
            last_finish: Instant::now(),
        }
    }

    pub fn forget_costs(&mut self) {
        self.costs_are_stale = true;
    }

    pub fn run(&mut self, compiled: &Compiled) -> Result<()> {
        if std::mem::take(&mut self.costs_are_stale) {
            self.costs.iter_mut().for_each(|cost| cost.known = false);
        }
        self.ledger.clear();
        if self.machine.numbers {
            self.machine.variables.poison(&compiled.graph);
        }
        self.last_finish = Instant::now();
        let steps = &compiled.graph.steps;
        (0..steps.len()).filter(|&step| !steps[step].is_nested).try_for_each(|step| self.run_step(compiled, step))?;
        self.machine.variables.untouched.release(u64::MAX);
        Ok(())
    }

    fn run_step(&mut self, compiled: &Compiled, step: usize) -> Result<()> {
        let planned = &compiled.graph.steps[step];
        self.walk(compiled, step, &planned.body).context(|| &planned.heading.label)
    }

    fn walk(&mut self, compiled: &Compiled, step: usize, nodes: &[Node]) -> Result<()> {
        for node in nodes {
            match *node {
                Node::Run(superstep) => _ = self.superstep(compiled, step, superstep)?,
                Node::Repeat(count, ref body) => (0..count).try_for_each(|_| self.walk(compiled, step, body))?,
                Node::RepeatBy(test, ref body) => {
                    (0..self.superstep(compiled, step, test)?).try_for_each(|_| self.walk(compiled, step, body))?;
                }
                Node::While(test, ref body) => {
                    while self.superstep(compiled, step, test)? != 0 {
                        self.walk(compiled, step, body)?;
                    }
                }
                Node::Branch(test, ref set, ref clear) => {
                    let taken = if self.superstep(compiled, step, test)? != 0 { set } else { clear };
                    self.walk(compiled, step, taken)?;
                }
                Node::Replay(ref stand_ins, ref body) => self.replay(compiled, step, stand_ins, body)?,
                Node::Steps(ref steps) => steps.iter().try_for_each(|&inner| self.run_step(compiled, inner))?,
            }
        }
        Ok(())
    }

    fn replay(&mut self, compiled: &Compiled, step: usize, stand_ins: &StandIns, body: &[Node]) -> Result<()> {
        let variables = stand_ins.variables(&compiled.graph);
        let encoders = stand_ins.encoders(&compiled.graph);
        // A cost that was worked out from one input's integers does not hold for another's.
        let changes_costs = compiled.chip.is_some()
            && variables.iter().any(|stand_in| {
                let variable = &compiled.graph.variables[stand_in.actual];
                variable.dtype.steers() && !variable.is_computed()
            });
        if changes_costs {
            self.forget_costs_of(body);
        }
        self.machine.variables.begin_replay(variables);
        self.machine.encoded.swap(encoders);
        let outcome = self.walk(compiled, step, body);
        self.machine.encoded.swap(encoders);
        self.machine.variables.end_replay(variables);
        if changes_costs {
            self.forget_costs_of(body);
        }
        outcome
    }

    fn forget_costs_of(&mut self, nodes: &[Node]) {
        for node in nodes {
            match node {
                Node::Run(superstep) => self.costs[*superstep].known = false,
                Node::Repeat(_, body) | Node::RepeatBy(_, body) | Node::While(_, body) => self.forget_costs_of(body),
                Node::Replay(..) | Node::Steps(_) => unreachable!("an op's plan holds neither"),
                Node::Branch(_, set, clear) => [set, clear].into_iter().for_each(|body| self.forget_costs_of(body)),
            }
        }
    }

    /// Returns the integer that the superstep reads, if it is of that kind.
    fn superstep(&mut self, compiled: &Compiled, step: usize, superstep: usize) -> Result<i64> {
        let work = &compiled.graph.supersteps[superstep].work;
        if matches!(work, Work::Compute(set) if set.vertices.is_empty()) {
            return Ok(0);
        }
        let cost = &mut self.costs[superstep];
        // Before it runs, since its vertices may change the integers that their estimators read.
        if let Some(chip) = compiled.chip.as_ref().filter(|_| !cost.known) {
            cost.update(compiled, superstep, &chip.movements[superstep], &mut self.machine, &mut self.workspace)?;
        }
        self.machine.execute(superstep)?;
        let started = std::mem::replace(&mut self.last_finish, Instant::now());
        let (cost, seconds) = (compiled.chip.is_some().then_some(&*cost), (self.last_finish - started).as_secs_f64());
        self.ledger.enter(&compiled.graph, step, superstep, cost, seconds);
        let Work::Read(region) = work else { return Ok(0) };
        // A loop may have no task to notice an interruption.
        crate::checkpoint()?;
        Ok(self.machine.copier().read(region))
    }
}
