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

/// Does what a [`Work::Host`] of this number asks, and returns the bytes that that streams.
pub(crate) type HostWork<'a> = dyn FnMut(&mut Controller, usize) -> Result<u64> + 'a;

/// What a walk over a program needs.
struct ProgramWalk<'a, 'b> {
    compiled: &'a Compiled,
    host: &'a mut HostWork<'b>,
}

pub(crate) struct Controller {
    pub(super) machine: Machine,
    pub(super) ledger: Ledger,
    /// Whether supersteps are entered in the ledger.
    pub is_recording: bool,
    /// The cycles of all runs so far, those of streams included.
    pub clock: u64,
    /// For each superstep. Most hold from one run to the next, until an integer input or a pattern changes.
    costs: Vec<Cost>,
    /// Whether all of them are to be forgotten before the next superstep.
    costs_are_stale: bool,
    workspace: Workspace,
    last_finish: Instant,
}

impl Controller {
    pub(super) fn new(machine: Machine) -> Self {
        let graph = &machine.compiled.graph;
        let ledger = Ledger::new(graph);
        let costs = graph.supersteps.iter().map(|_| Cost::default()).collect();
        Self {
            machine,
            ledger,
            is_recording: true,
            clock: 0,
            costs,
            costs_are_stale: false,
            workspace: Workspace::default(),
            last_finish: Instant::now(),
        }
    }

    pub fn forget_costs(&mut self) {
        self.costs_are_stale = true;
    }

    /// Runs every step, with a fresh ledger.
    pub fn run(&mut self, compiled: &Compiled) -> Result<()> {
        self.ledger.clear();
        let steps = &compiled.graph.steps;
        let outermost = (0..steps.len()).filter(|&step| !steps[step].is_nested);
        self.run_steps(compiled, outermost, &mut |_, _| Ok(0))
    }

    /// Runs some steps, and adds them to the ledger.
    pub fn run_steps(
        &mut self,
        compiled: &Compiled,
        mut steps: impl Iterator<Item = usize>,
        host: &mut HostWork,
    ) -> Result<()> {
        if self.machine.numbers {
            self.machine.variables.poison(&compiled.graph);
        }
        self.last_finish = Instant::now();
        let mut run = ProgramWalk { compiled, host };
        steps.try_for_each(|step| self.run_step(&mut run, step))?;
        self.machine.variables.untouched.release(u64::MAX);
        Ok(())
    }

    fn run_step(&mut self, run: &mut ProgramWalk, step: usize) -> Result<()> {
        let planned = &run.compiled.graph.steps[step];
        self.walk(run, step, &planned.body).context(|| &planned.heading.label)
    }

    fn walk(&mut self, run: &mut ProgramWalk, step: usize, nodes: &[Node]) -> Result<()> {
        for node in nodes {
            match *node {
                Node::Run(superstep) => _ = self.superstep(run, step, superstep)?,
                Node::Repeat(count, ref body) => (0..count).try_for_each(|_| self.walk(run, step, body))?,
                Node::RepeatBy(test, ref body) => {
                    (0..self.superstep(run, step, test)?).try_for_each(|_| self.walk(run, step, body))?;
                }
                Node::While(test, ref body) => {
                    while self.superstep(run, step, test)? != 0 {
                        self.walk(run, step, body)?;
                    }
                }
                Node::Branch(test, ref set, ref clear) => {
                    let taken = if self.superstep(run, step, test)? != 0 { set } else { clear };
                    self.walk(run, step, taken)?;
                }
                Node::Replay(ref stand_ins, ref body) => self.replay(run, step, stand_ins, body)?,
                Node::Steps(ref steps) => steps.iter().try_for_each(|&inner| self.run_step(run, inner))?,
            }
        }
        Ok(())
    }

    fn replay(&mut self, run: &mut ProgramWalk, step: usize, stand_ins: &StandIns, body: &[Node]) -> Result<()> {
        let compiled = run.compiled;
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
        let outcome = self.walk(run, step, body);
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
    fn superstep(&mut self, run: &mut ProgramWalk, step: usize, superstep: usize) -> Result<i64> {
        let compiled = run.compiled;
        let target = &compiled.graph.target;
        let work = &compiled.graph.supersteps[superstep].work;
        if self.costs_are_stale {
            self.costs_are_stale = false;
            self.costs.iter_mut().for_each(|cost| cost.known = false);
        }
        let uncosted = compiled.chip.as_ref().filter(|_| !self.costs[superstep].known);
        match work {
            Work::Compute(set) if set.vertices.is_empty() => return Ok(0),
            // Before it runs, since its vertices may change the integers that their estimators read.
            Work::Compute(set) if uncosted.is_some() => self.machine.estimate(set, &compiled.dispatches[superstep])?,
            Work::Host { event, .. } => {
                let bytes = (run.host)(self, *event)?;
                self.costs[superstep].host = target.cycles_at(target.host_bytes_per_second, bytes);
            }
            _ => {}
        }
        self.machine.execute(superstep)?;
        let cost = &mut self.costs[superstep];
        if let Some(chip) = uncosted {
            cost.update(compiled, superstep, &chip.movements[superstep], &self.machine, &mut self.workspace);
        }
        let cost = compiled.chip.is_some().then_some(&*cost);
        self.clock = self.clock.saturating_add(cost.map_or(0, |cost| cost.cycles(target).total + cost.host));
        let started = std::mem::replace(&mut self.last_finish, Instant::now());
        if self.is_recording {
            self.ledger.enter(&compiled.graph, step, superstep, cost, (self.last_finish - started).as_secs_f64());
        }
        let Work::Read(region, equals) = work else { return Ok(0) };
        // A loop may have no task to notice an interruption.
        crate::checkpoint()?;
        let value = self.machine.copier().read(region);
        Ok(equals.map_or(value, |number| (value == number).into()))
    }
}
