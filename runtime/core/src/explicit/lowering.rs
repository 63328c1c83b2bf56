//! Turns a graph and its programs into the steps that the compiler takes.
//!
//! Each compute set, call, group of copies and stream becomes a step, and each program a step that runs those. The calls
//! are planned first, so that their ops can place the variables that were left to them.

use super::{
    Action, ComputeSet, Graph, Runner, SparseMatrix, Tensor,
    action::{Kind, Test},
    copies::OpenCopies,
    pieces::{Lattice, Piece},
};
use crate::{
    Array, Context, Engine, Program, Result,
    compile::compile,
    engine::DefaultFloatMode,
    graph::{Builder, Heading, Mapping, Node, Source, Work},
};
use foldhash::{HashMap, HashSet};
use std::{rc::Rc, time::Instant};
use tilerun_abi::{NONE, RANK, Region};
use tilerun_model::{bail, ensure};

/// Actions are lowered and run recursively, so their depth is bounded.
const DEEPEST_ACTION: usize = 200;

/// What the host does in the course of a program.
pub(super) enum Event {
    Receive(usize, Tensor),
    Send(usize, Tensor),
    StartClock,
    /// Since the event with this number, or else since the start.
    ReadClock(Option<usize>, Tensor),
    /// `last` is what the matrix's tensors held when it was last encoded.
    Encode {
        matrix: SparseMatrix,
        pattern: usize,
        last: Option<(Vec<u8>, Option<Vec<u8>>)>,
    },
    Fail(String),
}

/// What a step does to the graph's variables.
#[derive(Default)]
pub(super) struct Effects {
    read: HashSet<usize>,
    /// How many elements of each it sets.
    written: HashMap<usize, usize>,
}

impl Effects {
    pub fn note(&mut self, pieces: &[Piece], reads: bool, writes: bool) {
        for piece in pieces {
            self.read.extend(reads.then_some(piece.variable));
            if writes {
                *self.written.entry(piece.variable).or_default() += piece.lattice.len();
            }
        }
    }

    pub fn overwrite(&mut self, variable: usize) {
        self.written.insert(variable, usize::MAX);
    }
}

pub(super) struct Lowering<'a> {
    pub graph: &'a Graph,
    pub builder: Builder<'a>,
    /// The builder's variable for each of the graph's, once it has been needed.
    pub slots: Vec<Option<u32>>,
    /// The builder's variables that an op may or may not have placed.
    pub spares: Vec<usize>,
    pub sparse_inputs: Vec<(String, Array)>,
    pub copies: OpenCopies,
    events: Vec<Event>,
    /// The step of each call, and of each compute set that has been needed.
    calls: Vec<Rc<(usize, Effects)>>,
    sets: HashMap<usize, Rc<(usize, Effects)>>,
    /// The program in hand, and what it has so far.
    root: usize,
    nodes: Vec<Node>,
    /// The variables that it has surely set in full by now.
    overwritten: HashSet<usize>,
    /// The variables that some program reads without having set them. Only these have to last from run to run.
    lasting: HashSet<usize>,
    /// The results of calls, but for any that some program discards and so need not set.
    remade: HashSet<usize>,
}

impl Graph {
    /// Checks and plans some programs, which the runner then knows by their places in this list.
    pub fn compile(&self, programs: &[Action]) -> Result<Runner> {
        let started = Instant::now();
        let _mode = DefaultFloatMode::enter();
        let engine = Engine::shared(self.plugins.clone());
        let mut lowering = Lowering::new(self, &engine);
        lowering.lower_calls()?;
        let roots = programs.iter().enumerate().map(|(number, action)| lowering.lower_program(number, action));
        let roots = roots.collect::<Result<_>>()?;
        let kept = lowering.keep_lasting()?;
        lowering.builder.graph.kept_by_loops = lowering.kept_by_loops();

        let Lowering { builder, slots, events, sparse_inputs, .. } = lowering;
        let compiled = compile(builder.graph, builder.geometry)?.into();
        let program = Program { compiled, ending: Default::default(), script: None, compile_time: started.elapsed() };
        let mut runner = Runner::new(program.session(sparse_inputs)?, self.identity, roots, (slots, kept), events);
        self.first_values.iter().try_for_each(|(tensor, values)| runner.write(tensor, values.bytes()))?;
        Ok(runner)
    }
}

/// A lattice's offsets, as a region of one of the builder's variables.
fn region_of(variable: u32, lattice: &Lattice) -> Result<Region> {
    let rank = lattice.axes.len();
    ensure!(rank <= RANK, "a view steps through its variable in {rank} ways, and the most is {RANK}");
    let mut region = Region {
        variable,
        rank: rank as u32,
        selection: NONE,
        selection_start: 0,
        offset: lattice.offset,
        shape: [0; RANK],
        strides: [0; RANK],
    };
    for (number, axis) in lattice.axes.iter().enumerate() {
        region.shape[number] = axis.size;
        region.strides[number] = axis.stride;
    }
    Ok(region)
}

impl<'a> Lowering<'a> {
    fn new(graph: &'a Graph, engine: &'a Engine) -> Self {
        Self {
            graph,
            builder: Builder::new(graph.target.clone(), engine),
            slots: vec![None; graph.variables.len()],
            spares: Vec::new(),
            sparse_inputs: Vec::new(),
            copies: OpenCopies::default(),
            events: Vec::new(),
            calls: Vec::new(),
            sets: HashMap::default(),
            root: 0,
            nodes: Vec::new(),
            overwritten: HashSet::default(),
            lasting: HashSet::default(),
            remade: HashSet::default(),
        }
    }

    /// The builder's variable for one of the graph's.
    pub fn slot(&mut self, variable: usize) -> Result<u32> {
        if let Some(slot) = self.slots[variable] {
            return Ok(slot);
        }
        let found = &self.graph.variables[variable];
        let slot = self.builder.add_variable(found.name.as_str(), found.dtype, &found.shape)?.region().variable;
        let made = &mut self.builder.graph.variables[slot as usize];
        made.source = found.values.clone().map_or(Source::Computed, Source::Literal);
        if found.unplaced_tiles().is_none() {
            ensure!(!found.placement.is_empty() || made.len() == 0, "`{}` is not mapped to any tile", found.name);
            made.mapping = Mapping::Open(found.placement.settled(found.shape.len()));
            self.builder.place(slot as usize)?;
        }
        Ok(*self.slots[variable].insert(slot))
    }

    pub fn region(&mut self, piece: &Piece) -> Result<Region> {
        region_of(self.slot(piece.variable)?, &piece.lattice)
    }

    /// A piece, and the elements of one of the builder's variables that are at its positions.
    pub fn pair(&mut self, piece: &Piece, variable: u32) -> Result<[Region; 2]> {
        Ok([self.region(piece)?, region_of(variable, &piece.lattice.turned())?])
    }

    /// Starts a step that runs only when a program says so. Its op has so many `inputs`.
    pub fn begin_step(&mut self, op: &str, name: &str, inputs: usize) -> Result<usize> {
        let label = if name.is_empty() { op.into() } else { format!("`{name}` ({op})") };
        let inputs = (0..inputs).map(|place| format!("input {place}")).collect();
        let name = Some(if name.is_empty() { op } else { name }.into());
        self.builder.begin_step(Heading { op: op.into(), name, label, inputs, outputs: Vec::new() }.into())?;
        self.builder.current_step().is_nested = true;
        Ok(self.builder.graph.steps.len() - 1)
    }

    /// Adds to the current step what `plan` builds.
    pub fn add_plan(&mut self, plan: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.builder.open_own_plan()?;
        plan(self)?;
        self.builder.close_own_plan()
    }

    /// A whole step.
    pub fn add_step(&mut self, op: &str, name: &str, plan: impl FnOnce(&mut Self) -> Result<()>) -> Result<usize> {
        let step = self.begin_step(op, name, 0)?;
        self.add_plan(plan).context(|| self.builder.graph.steps[step].heading.label.clone())?;
        Ok(step)
    }

    /// Adds to the open plan something that the host does with these tensors.
    pub fn add_event(&mut self, name: &str, event: Event, tensors: &[&Tensor]) -> Result<()> {
        tensors.iter().try_for_each(|tensor| self.graph.check_own(tensor))?;
        let pieces = tensors.iter().flat_map(|tensor| tensor.pieces());
        let regions = pieces.map(|piece| self.region(&piece)).collect::<Result<_>>()?;
        let is_stream = matches!(event, Event::Receive(..) | Event::Send(..));
        self.builder.append(name, Work::Host { event: self.events.len(), regions, is_stream });
        self.events.push(event);
        Ok(())
    }

    /// Has the program in hand run a step.
    pub fn run(&mut self, step: usize, effects: &Effects) {
        self.nodes.push(Node::Steps(vec![step]));
        self.take_in(effects);
    }

    fn take_in(&mut self, effects: &Effects) {
        self.lasting.extend(effects.read.difference(&self.overwritten));
        let is_all = |(&variable, &count): (&usize, &usize)| {
            (count >= self.graph.variables[variable].shape.iter().product()).then_some(variable)
        };
        self.overwritten.extend(effects.written.iter().filter_map(is_all));
    }

    fn lower_calls(&mut self) -> Result<()> {
        for call in &self.graph.calls {
            let lowered = self.lower_call(call)?;
            self.remade.extend(lowered.1.written.keys());
            self.calls.push(lowered.into());
        }
        for (variable, found) in self.graph.variables.iter().enumerate() {
            if let Some(tiles) = found.unplaced_tiles() {
                self.builder.move_to(tiles)?;
                let slot = self.slot(variable)?;
                self.builder.place(slot as usize)?;
            }
        }
        self.builder.move_to(0..self.graph.target.all_tiles())?;
        std::mem::take(&mut self.spares).into_iter().try_for_each(|spare| self.builder.place(spare))
    }

    fn lower_program(&mut self, number: usize, action: &Action) -> Result<usize> {
        self.root = self.begin_step(&format!("program {number}"), "", 0)?;
        self.overwritten.clear();
        let body = self.block(action, 0)?;
        let root = &mut self.builder.graph.steps[self.root];
        root.body = body;
        root.is_nested = false;
        Ok(self.root)
    }

    /// The nodes of an action, apart from those around it.
    fn block(&mut self, action: &Action, depth: usize) -> Result<Vec<Node>> {
        let outer = std::mem::take(&mut self.nodes);
        self.lower(action, depth + 1)?;
        self.close_copies()?;
        Ok(std::mem::replace(&mut self.nodes, outer))
    }

    /// Likewise, for one that may not run. It also returns the variables that are overwritten if it does.
    fn optional_block(&mut self, action: &Action, depth: usize) -> Result<(Vec<Node>, HashSet<usize>)> {
        let before = self.overwritten.clone();
        let nodes = self.block(action, depth)?;
        Ok((nodes, std::mem::replace(&mut self.overwritten, before)))
    }

    fn lower(&mut self, action: &Action, depth: usize) -> Result<()> {
        ensure!(depth <= DEEPEST_ACTION, "programs nest at most {DEEPEST_ACTION} deep");
        if !matches!(*action.0, Kind::Sequence(_) | Kind::Copy { .. }) {
            self.close_copies()?;
        }
        match &*action.0 {
            Kind::Sequence(actions) => actions.iter().try_for_each(|inner| self.lower(inner, depth + 1))?,
            Kind::Copy { from, to } => {
                [from, to].into_iter().try_for_each(|tensor| self.graph.check_own(tensor))?;
                self.add_copy(from, to)?;
            }
            Kind::Deliver { result, to } => {
                [result, to].into_iter().try_for_each(|tensor| self.graph.check_own(tensor))?;
                self.deliver(result, to)?;
            }
            Kind::Execute(set) => {
                self.execute(*set)?;
                self.graph.sets[set.0].sequels.iter().try_for_each(|sequel| self.lower(sequel, depth + 1))?;
            }
            Kind::Call(graph, number) => {
                ensure!(*graph == self.graph.identity, "a call is of another graph");
                let lowered = self.calls[*number].clone();
                self.run(lowered.0, &lowered.1);
            }
            Kind::Repeat(0, _) => {}
            Kind::Repeat(count, body) => {
                let body = self.block(body, depth)?;
                self.nodes.push(Node::Repeat(*count, body));
            }
            Kind::While { before, test, body } => {
                let before = self.block(before, depth)?;
                let test = self.test(test)?;
                let (body, _) = self.optional_block(body, depth)?;
                self.nodes.extend(before.iter().cloned().chain([Node::While(test, [&body[..], &before].concat())]));
            }
            Kind::Branch { test, taken, other } => {
                let test = self.test(test)?;
                let (taken, if_taken) = self.optional_block(taken, depth)?;
                let (other, if_other) = self.optional_block(other, depth)?;
                self.overwritten = if_taken.intersection(&if_other).copied().collect();
                self.nodes.push(Node::Branch(test, taken, other));
            }
            Kind::Receive { stream, name, to } => {
                self.host("from the host", name, Event::Receive(*stream, to.clone()))?
            }
            Kind::Send { from, stream, name } => self.host("to the host", name, Event::Send(*stream, from.clone()))?,
            Kind::Time { body, to } => {
                let start = body.as_ref().map(|_| self.events.len());
                if let Some(body) = body {
                    self.host("start the clock", "", Event::StartClock)?;
                    self.lower(body, depth + 1)?;
                    self.close_copies()?;
                }
                self.host("read the clock", "", Event::ReadClock(start, to.clone()))?;
            }
            Kind::Discard(tensor) => {
                self.graph.check_own(tensor)?;
                let mut effects = Effects::default();
                effects.note(&tensor.pieces(), false, true);
                self.take_in(&effects);
                effects.written.keys().for_each(|variable| _ = self.remade.remove(variable));
            }
            Kind::Fail(message) => self.host("abort", "", Event::Fail(message.clone()))?,
        }
        Ok(())
    }

    fn execute(&mut self, set: ComputeSet) -> Result<()> {
        if !self.sets.contains_key(&set.0) {
            let lowered = self.lower_set(set)?;
            self.sets.insert(set.0, lowered.into());
        }
        let lowered = self.sets[&set.0].clone();
        self.run(lowered.0, &lowered.1);
        Ok(())
    }

    fn test(&mut self, Test { flag, equals }: &Test) -> Result<usize> {
        self.graph.check_own(flag)?;
        let pieces = flag.pieces();
        let mut effects = Effects::default();
        effects.note(&pieces, true, false);
        self.take_in(&effects);
        let region = self.region(&pieces[0])?;
        self.builder.add_test(&region, *equals)
    }

    fn host(&mut self, op: &str, name: &str, event: Event) -> Result<()> {
        let (tensor, writes) = match &event {
            Event::Receive(_, tensor) | Event::ReadClock(_, tensor) => (Some(tensor.clone()), true),
            Event::Send(_, tensor) => (Some(tensor.clone()), false),
            _ => (None, false),
        };
        let step = self.add_step(op, name, |lowering| lowering.add_event(op, event, &Vec::from_iter(&tensor)))?;
        let mut effects = Effects::default();
        tensor.iter().for_each(|tensor| effects.note(&tensor.pieces(), !writes, writes));
        self.run(step, &effects);
        Ok(())
    }

    /// Only an op surely sets all of its result. A vertex may leave part of an output as the last round did.
    fn kept_by_loops(&self) -> HashSet<usize> {
        let others = self.slots.iter().enumerate().filter(|(variable, _)| !self.remade.contains(variable));
        others.filter_map(|(_, slot)| slot.map(|slot| slot as usize)).collect()
    }

    /// Makes state of the variables that have to last. It returns whether the host may reach each between runs.
    fn keep_lasting(&mut self) -> Result<Vec<bool>> {
        for (variable, found) in self.graph.variables.iter().enumerate() {
            if found.is_kept || self.lasting.contains(&variable) {
                let slot = self.slot(variable)? as usize;
                let made = &mut self.builder.graph.variables[slot];
                match made.source {
                    Source::Computed | Source::State => made.source = Source::State,
                    Source::Literal(_) => {}
                    _ => bail!("`{}` cannot be kept", found.name),
                }
            }
        }
        Ok(self.graph.variables.iter().map(|variable| variable.is_kept).collect())
    }
}
