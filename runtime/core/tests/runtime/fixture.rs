//! The test plugin, and short ways to compile and run with it.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};
use tilerun::{Array, Element, Plugins, Program, ProgramBuilder, Report, Result, Step, Target};
use tilerun_sdk::{Cycles, Fields, Graph, InOut, Input, Op, Operand, Output, Tensor, Vertex, Worker};

tilerun_sdk::register!(vertices: Scale, AddTo, CountDown);
tilerun_sdk::register!(ops: Planned, Modern);

/// y = factor·x, in 6 cycles an element.
#[derive(Fields)]
struct Scale {
    x: Input<f32>,
    y: Output<f32>,
    factor: f32,
}

impl Vertex for Scale {
    fn name() -> String {
        "test::Scale".into()
    }
    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        self.y.iter_mut().zip(self.x.iter()).for_each(|(y, x)| *y = self.factor * x);
        Ok(())
    }
    fn cycles(&self, target: &Target) -> Cycles {
        Cycles::instructions(target, self.x.len() as u64)
    }
}

/// Adds the sum of `terms` to each of `total`.
#[derive(Fields)]
struct AddTo {
    total: InOut<f32>,
    terms: Input<f32>,
}

impl Vertex for AddTo {
    fn name() -> String {
        "test::AddTo".into()
    }
    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        let sum: f32 = self.terms.iter().sum();
        self.total.iter_mut().for_each(|total| *total += sum);
        Ok(())
    }
    fn cycles(&self, _: &Target) -> Cycles {
        Cycles::new(10)
    }
}

/// Takes one off, in as many cycles as there were.
#[derive(Fields)]
struct CountDown {
    count: InOut<i32>,
}

impl Vertex for CountDown {
    fn name() -> String {
        "test::CountDown".into()
    }
    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        self.count[0] -= 1;
        Ok(())
    }
    fn cycles(&self, _: &Target) -> Cycles {
        Cycles::new(self.count[0] as u64)
    }
}

type Planner = Rc<dyn Fn(&mut Graph, &Operand) -> Result<Operand>>;

thread_local!(static PLANNER: RefCell<Option<Planner>> = const { RefCell::new(None) });

/// Runs this thread's [`PLANNER`].
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Planned {
    #[serde(default)]
    #[allow(dead_code, reason = "an option to misspell")]
    colour: u32,
}

impl Op for Planned {
    const NAME: &str = "test.planned";
    const INPUTS: &[&str] = &["x"];

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        Ok(vec![PLANNER.with_borrow(Clone::clone).unwrap()(graph, &inputs[0])?])
    }
}

type ModernPlanner = Rc<dyn Fn(&mut Graph, &str, &[Operand]) -> Result<Tensor>>;

thread_local!(static MODERN_PLANNER: RefCell<Option<ModernPlanner>> = const { RefCell::new(None) });

/// Runs this thread's [`MODERN_PLANNER`], and asks for all that ABI 1.1 offers.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Modern {
    what: String,
}

impl Op for Modern {
    const NAME: &str = "test.modern";
    const INPUTS: &[&str] = &["x", "more"];
    const OPTIONAL_INPUTS: usize = 1;
    const VARIADIC: bool = true;
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        Ok(vec![MODERN_PLANNER.with_borrow(Clone::clone).unwrap()(graph, &self.what, inputs)?.into()])
    }
}

/// Sets the planner of every [`modern`] step, which is told the step's `what`. Returns a count of its calls.
pub fn plan_modern(planner: impl Fn(&mut Graph, &str, &[Operand]) -> Result<Tensor> + 'static) -> Rc<Cell<usize>> {
    let calls = Rc::new(Cell::new(0));
    let counted = calls.clone();
    MODERN_PLANNER.set(Some(Rc::new(move |graph, what, inputs| {
        counted.set(counted.get() + 1);
        planner(graph, what, inputs)
    })));
    calls
}

pub fn modern(what: &str, inputs: &[&str], output: &str) -> Step {
    Step::new("test.modern", inputs.iter().copied(), [output]).option("what", what)
}

/// Sets the planner of every `test.planned` step.
pub fn plan_plain(planner: impl Fn(&mut Graph, &Operand) -> Result<Tensor> + 'static) {
    PLANNER.set(Some(Rc::new(move |graph, x| Ok(planner(graph, x)?.into()))));
}

/// Twice `x`, with each of its rows on a tile of its own.
pub fn doubled(graph: &mut Graph, x: Tensor) -> Tensor {
    let y = graph.variable("y", x.dtype(), x.shape());
    let rows: Vec<_> = (0..x.shape()[0]).map(|row| (row, x.at(0, row), y.at(0, row))).collect();
    rows.iter().for_each(|(tile, _, row)| graph.map(row, *tile));
    double(graph, &rows);
    y
}

pub fn floats(array: &Array) -> Vec<f32> {
    array.values().as_slice().unwrap().to_vec()
}

pub fn plugins() -> Plugins {
    let mut plugins = Plugins::new();
    plugins.register(crate::PLUGIN).unwrap();
    plugins
}

/// A chip with none of the fitted overheads, so that tests can count cycles by hand.
pub fn chip(tiles: usize) -> Target {
    let mut target = Target::preset("mk2").unwrap();
    target.tiles = tiles;
    target.exchange_latency_cycles = 0;
    target.message_cycles = 0;
    target.launch_cycles = 0;
    target
}

pub fn host() -> Target {
    Target::preset("host").unwrap()
}

/// 0, 1, 2 and so on.
pub fn counting(shape: &[usize]) -> Array {
    Array::dense(shape, (0..shape.iter().product()).map(|value: usize| value as f32).collect::<Vec<_>>()).unwrap()
}

/// A program from `x` to `y` in one step, planned by `planner`.
pub fn planned<T: Into<Operand>>(
    target: Target,
    x: &Array,
    planner: impl Fn(&mut Graph, &Operand) -> Result<T> + 'static,
) -> Result<Program> {
    PLANNER.set(Some(Rc::new(move |graph, x| Ok(planner(graph, x)?.into()))));
    build(Program::builder(target).input("x", x.outline()).step(Step::new("test.planned", ["x"], ["y"])))
}

pub fn build(builder: ProgramBuilder) -> Result<Program> {
    builder.output("y").compile(&plugins())
}

/// `y` and the report of a run, whose figures `estimate` must give too.
pub fn run<T: Element>(program: &Program, x: &Array) -> (Vec<T>, Report) {
    let mut session = program.session([("x", x)]).unwrap();
    session.run().unwrap();
    let report = session.report();
    let estimate = program.estimate([("x", x)]).unwrap();
    assert_eq!(
        (report.cycles, report.memory, &report.vertices),
        (estimate.cycles, estimate.memory, &estimate.vertices)
    );
    (session.output("y").unwrap().values().as_slice().unwrap().to_vec(), report)
}

/// One compute set of `test::Scale`s that double: a tile, an input and an output for each.
pub fn double(graph: &mut Graph, vertices: &[(usize, Tensor, Tensor)]) {
    let set = graph.compute_set("double");
    for (tile, x, y) in vertices {
        graph.vertex(set, *tile, "test::Scale").tensor("x", x).tensor("y", y).scalar("factor", 2).add();
    }
    graph.execute(set);
}

#[track_caller]
pub fn assert_refused<T>(outcome: Result<T>, expected: &str) {
    let message = outcome.err().expect("it should have been refused").to_string();
    assert!(message.contains(expected), "{expected:?} is not in {message:?}");
}
