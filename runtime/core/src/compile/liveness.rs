//! When each variable holds something that is still needed.

use crate::graph::{Node, ProgramGraph, Source, StandIn};
use std::ops::RangeInclusive;

#[derive(Clone)]
pub(crate) struct Liveness {
    /// The program's supersteps as they are written, each with its step; a loop's body is there once.
    pub order: Vec<(usize, usize)>,
    /// For each variable, the places in `order` at which it is live. `None` if nothing uses it.
    pub spans: Vec<Option<RangeInclusive<usize>>>,
}

/// Where a walk over the program is.
#[derive(Clone, Copy)]
struct Walk<'a> {
    graph: &'a ProgramGraph,
    /// The variables that each superstep was planned on.
    touched: &'a [Vec<usize>],
    step: usize,
    /// In the order of their planned variables.
    stand_ins: &'a [StandIn],
}

impl Liveness {
    pub fn new(graph: &ProgramGraph) -> Self {
        let mut liveness = Self { order: Vec::new(), spans: vec![None; graph.variables.len()] };
        let touched: Vec<_> = graph.supersteps.iter().map(|superstep| superstep.work.variables()).collect();
        let mut used = Vec::new();
        for (step, planned) in graph.steps.iter().enumerate().filter(|(_, planned)| !planned.is_nested) {
            liveness.walk(Walk { graph, touched: &touched, step, stand_ins: &[] }, &planned.body, &mut used);
            used.clear();
        }
        let end = liveness.order.len();
        // What the host sets must last from one run to the next, as must a program's state.
        for (variable, found) in graph.variables.iter().enumerate() {
            if !matches!(found.source, Source::Computed) {
                liveness.extend(variable, 0..=end);
            }
        }
        for variable in graph.outputs.iter().filter_map(|(_, output)| output.variable()) {
            liveness.extend(variable, end..=end);
        }
        liveness
    }

    /// Appends to `used` each variable that the nodes touch.
    fn walk(&mut self, walk: Walk, nodes: &[Node], used: &mut Vec<usize>) {
        for node in nodes {
            let first = self.order.len();
            let first_used = used.len();
            let (test, bodies, loops): (_, [&[Node]; 2], _) = match node {
                Node::Run(superstep) => (Some(*superstep), [&[], &[]], false),
                Node::Repeat(_, body) => (None, [body, &[]], true),
                Node::RepeatBy(test, body) | Node::While(test, body) => (Some(*test), [body, &[]], true),
                Node::Branch(test, set, clear) => (Some(*test), [set, clear], false),
                Node::Steps(steps) => {
                    steps.iter().for_each(|&step| self.walk(Walk { step, ..walk }, &walk.graph.steps[step].body, used));
                    continue;
                }
                Node::Replay(stand_ins, body) => {
                    self.walk(Walk { stand_ins: stand_ins.variables(walk.graph), ..walk }, body, used);
                    continue;
                }
            };
            if let Some(superstep) = test {
                self.order.push((walk.step, superstep));
                for &planned in &walk.touched[superstep] {
                    let found = walk.stand_ins.binary_search_by_key(&planned, |stand_in| stand_in.planned);
                    let variable = found.map_or(planned, |place| walk.stand_ins[place].actual);
                    self.extend(variable, first..=first);
                    used.push(variable);
                }
            }
            bodies.iter().for_each(|body| self.walk(walk, body, used));
            if !loops {
                continue;
            }
            for &variable in &used[first_used..] {
                if self.may_be_carried(walk, variable, first) {
                    self.extend(variable, first..=self.order.len() - 1);
                }
            }
        }
    }

    /// Whether one round of the loop that starts at the place `first` may leave the variable for the next. An op's own
    /// loop may leave anything, but the steps of a body make their results anew.
    fn may_be_carried(&self, walk: Walk, variable: usize, first: usize) -> bool {
        let born = *self.spans[variable].as_ref().expect("the loop has touched it").start();
        let (maker, _) = self.order[born];
        born < first || maker == walk.step || walk.graph.kept_by_loops.contains(&variable)
    }

    /// Has `home` hold what `guest` did, and so be live for as long. `guest` then takes no memory.
    pub fn merge(&mut self, guest: usize, home: usize) {
        if let Some(span) = self.spans[guest].take() {
            self.extend(home, span);
        }
    }

    fn extend(&mut self, variable: usize, more: RangeInclusive<usize>) {
        let span = self.spans[variable].get_or_insert(more.clone());
        *span = *span.start().min(more.start())..=*span.end().max(more.end());
    }

    /// Each place at which a chosen variable comes to life, or after which it dies, in order: the place, whether it dies,
    /// and the variable.
    pub fn changes(&self, is_chosen: impl Fn(usize) -> bool) -> Vec<(usize, bool, usize)> {
        let mut changes = Vec::with_capacity(2 * self.spans.len());
        for (variable, span) in self.spans.iter().enumerate().filter(|&(variable, _)| is_chosen(variable)) {
            changes
                .extend(span.iter().flat_map(|span| [(*span.start(), false, variable), (*span.end(), true, variable)]));
        }
        changes.sort();
        changes
    }

    /// For each place, and one past the last: the variables that come to life there, and those that die after it.
    pub fn events(&self) -> Vec<[Vec<usize>; 2]> {
        let mut events = vec![[Vec::new(), Vec::new()]; self.order.len() + 1];
        for (place, is_dying, variable) in self.changes(|_| true) {
            events[place][usize::from(is_dying)].push(variable);
        }
        events
    }
}
