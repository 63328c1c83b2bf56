//! Walks a program's control flow, running each superstep and counting it.

use super::{
    cost::{Cost, Workspace},
    ledger::Ledger,
    machine::Machine,
};
use crate::{
    Context, Result,
    compile::Compiled,
    graph::{Node, Work},
};
use std::time::Instant;

pub(super) struct Controller {
    pub machine: Machine,
    pub ledger: Ledger,
    /// For each superstep. Most hold from one run to the next, until an integer input or a pattern changes.
    costs: Vec<Cost>,
    workspace: Workspace,
    last_finish: Instant,
}

impl Controller {
    pub fn new(machine: Machine) -> Self {
        let graph = &machine.state.compiled.graph;
        let (ledger, costs) = (Ledger::new(graph), graph.supersteps.iter().map(|_| Cost::default()).collect());
        Self { machine, ledger, costs, workspace: Workspace::default(), last_finish: Instant::now() }
    }

    pub fn forget_costs(&mut self) {
        self.costs.iter_mut().for_each(|cost| cost.known = false);
    }

    pub fn run(&mut self, compiled: &Compiled) -> Result<()> {
        self.ledger.clear();
        self.last_finish = Instant::now();
        for (step, stage) in compiled.graph.stages.iter().enumerate() {
            self.walk(compiled, step, &stage.body).context(|| &stage.label)?;
        }
        Ok(())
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
            }
        }
        Ok(())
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
        Ok(if let Work::Read(region) = work { self.machine.state.read(region) } else { 0 })
    }
}
