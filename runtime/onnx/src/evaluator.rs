//! Answers questions about parts of a graph by planning or running them, with the same ops as the model itself.

use crate::{
    Element, Options,
    graph::{Graph, Literal, Magnitudes, Node, Op, PluginCall, Value, Weight},
    lower::Lowering,
    memo::Memo,
};
use std::sync::Arc;
use tilerun::{Engine, Program};
use tilerun_model::{Array, DType, Outline, Result, Target, bail};

pub struct Evaluator {
    pub engine: Engine,
    /// What the model is planned for.
    pub target: Target,
    /// Where constants are worked out, whatever the target.
    host: Target,
    /// Each by the nodes that make it.
    constants: Memo<Vec<Node>, Weight>,
}

impl Evaluator {
    pub fn new(engine: &Engine, target: Target) -> Result<Self> {
        target.check()?;
        let mut host = if target.is_host() { target.clone() } else { Target::preset("host")? };
        (host.threads, host.simd) = (target.threads, target.simd);
        Ok(Self { engine: engine.clone(), target, host, constants: Memo::default() })
    }

    /// The values of a constant node. The same nodes give the same weight in every plan.
    pub fn weight(&self, graph: &Graph, value: Value) -> Result<Weight> {
        if let Op::Weight(weight) = &graph[value].op {
            return Ok(weight.clone());
        }
        let part = graph.ancestry(value);
        self.constants.get(part.nodes.clone(), |_| {
            let lowering = Lowering { target: &self.host, inputs: &[], options: &Options::default(), runs_once: true };
            let program = self.engine.compile(&lowering.program_giving(&part, Element::held)?)?;
            let mut session = program.session(std::iter::empty::<(&str, Array)>())?;
            session.run()?;
            let (name, _) = program.outputs().next().expect("an ancestry has one output");
            Ok(Weight::new(graph[value].element, &graph[value].shape, session.output(name)?))
        })
    }

    pub fn literal(&self, graph: &Graph, value: Value) -> Result<Literal> {
        match graph[value].literal() {
            Some(literal) => Ok(literal.clone()),
            None if graph[value].len() > Literal::LARGEST_RESULT => {
                bail!("shape {:?} is too large", graph[value].shape)
            }
            None => Ok(Literal::from_array(graph[value].element, &self.weight(graph, value)?.dense()?)),
        }
    }

    /// Those of a constant node.
    pub fn magnitudes(&self, graph: &Graph, value: Value) -> Result<Magnitudes> {
        graph.magnitudes(value).map_or_else(|| Ok(self.weight(graph, value)?.magnitudes()), Ok)
    }

    pub fn finish_plan(&self) {
        self.constants.finish_plan();
    }

    /// The type and shape of each result of a plugin's op, which only its planner knows.
    pub fn plugin_results(&self, call: &Arc<PluginCall>, inputs: &[&Node]) -> Result<Vec<(Element, Vec<usize>)>> {
        let outlines =
            call.inputs.iter().zip(inputs).map(|(element, node)| Outline::dense(element.held(), &node.shape));
        let lowering = Lowering { target: &self.target, inputs: &[], options: &Options::default(), runs_once: true };
        let program = self.plan_alone(lowering, &Op::Plugin(call.clone()), outlines.collect::<Result<_>>()?)?;
        let result = |(_, outline): (&str, Outline)| {
            let element = match outline.dtype() {
                _ if outline.pattern().is_some() => bail!("a node's result cannot be sparse"),
                DType::Float => Element::Float,
                DType::Half => Element::Half,
                DType::Int8 => Element::Int8,
                DType::Uint8 => Element::Uint8,
                DType::Int => Element::Int32,
                DType::Int64 => Element::Int64,
                other => bail!("a node's result cannot be {other}"),
            };
            Ok((element, outline.shape().to_vec()))
        };
        program.outputs().map(result).collect()
    }

    /// A program of one step.
    pub fn plan_alone(&self, lowering: Lowering, op: &Op, inputs: Vec<Outline>) -> Result<Program> {
        let results = if let Op::Plugin(call) = op { call.results } else { 1 };
        let names = |word, count| (0..count).map(|number| format!("{word} {number}")).collect::<Vec<_>>();
        let (input_names, output_names) = (names("input", inputs.len()), names("output", results));
        let mut program = Program::builder(self.target.clone());
        for (name, outline) in input_names.iter().zip(&inputs) {
            program = program.input(name, outline);
        }
        program = program.step(lowering.step(op, input_names, output_names.clone()));
        self.engine.compile(&output_names.into_iter().fold(program, |program, name| program.output(name)))
    }
}
