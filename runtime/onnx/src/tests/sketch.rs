//! Makes models from text, and runs them and their op graphs.

use super::literal::Literal;
use crate::{
    Element, Model, Options,
    file::{ModelFile, proto::*},
    planner::ModelPlanner,
};
use prost::Message;
use tilerun::{Array, Engine, Outline, Result, Target};
use tilerun_graph::{Graph, Sizes, Weight};
use tilerun_model::Fact;

pub fn engine() -> Engine {
    tilerun_stock::engine().unwrap()
}

pub fn host() -> Target {
    Target::preset("host").unwrap()
}

pub fn chip() -> Target {
    let mut target = Target::preset("mk2").unwrap();
    target.tiles = 12;
    target
}

pub fn options(json: serde_json::Value) -> Options {
    Options::from_json(json.as_object().unwrap()).unwrap()
}

/// Numbers from -1 to 1, of which about `density` are not zero.
pub fn random(seed: u64, shape: &[usize], density: f64) -> Literal {
    let mut rng = fastrand::Rng::with_seed(seed);
    let draw = |_| if rng.f64() < density { rng.f64() * 2.0 - 1.0 } else { 0.0 };
    Literal::numbers(Element::Float, shape, (0..shape.iter().product()).map(draw).collect::<Vec<_>>())
}

/// From nested lists, such as `[[1, 2], [3, 4]]`. A point makes it float, and `true` or `false` bool.
pub fn literal(text: &str) -> Literal {
    fn flatten(json: &serde_json::Value, depth: usize, shape: &mut Vec<usize>, leaves: &mut Vec<serde_json::Value>) {
        let Some(items) = json.as_array() else { return leaves.push(json.clone()) };
        if depth == shape.len() {
            shape.push(items.len());
        }
        items.iter().for_each(|item| flatten(item, depth + 1, shape, leaves));
    }
    let mut shape = Vec::new();
    let mut leaves = Vec::new();
    flatten(&serde_json::from_str(text).expect(text), 0, &mut shape, &mut leaves);
    if leaves.iter().any(|leaf| leaf.is_f64()) {
        return Literal::numbers(Element::Float, &shape, leaves.iter().map(|leaf| leaf.as_f64().unwrap()));
    }
    let element = if leaves.iter().any(|leaf| leaf.is_boolean()) { Element::Bool } else { Element::Int64 };
    let words = leaves.iter().map(|leaf| leaf.as_i64().unwrap_or_else(|| (leaf == true).into())).collect();
    Literal { element, shape, words }
}

pub fn numbers(array: &Array) -> Vec<f64> {
    Weight::new(array.clone()).numbers().unwrap()
}

/// Fails unless each element is within `tolerance` of the largest that is expected.
#[track_caller]
pub fn assert_near(got: &[Array], expected: &[Array], tolerance: f64, what: &str) {
    assert_eq!(got.len(), expected.len(), "{what}");
    for (got, expected) in got.iter().zip(expected) {
        assert_eq!(got.outline(), expected.outline(), "{what}");
        let got = numbers(got);
        let expected = numbers(expected);
        let largest =
            expected.iter().filter(|number| number.is_finite()).fold(1e-3, |most, number| number.abs().max(most));
        for (a, b) in got.iter().zip(&expected) {
            assert!(
                a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= tolerance * largest,
                "{what}: {a} is not {b}"
            );
        }
    }
}

fn data_type(element: Element) -> i32 {
    (0..20).find(|&number| Element::from_onnx(number.into()) == Ok(element)).unwrap()
}

pub fn tensor(name: &str, literal: &Literal) -> TensorProto {
    let raw_data = literal.to_array().values().bytes().to_vec();
    let dims = literal.shape.iter().map(|&size| size as i64).collect();
    let data_type = data_type(literal.element);
    TensorProto { name: name.into(), dims, data_type, raw_data, ..TensorProto::default() }
}

fn port(name: &str, element: Element, shape: Option<ShapeProto>) -> ValueInfoProto {
    let tensor = Some(TensorTypeProto { elem_type: data_type(element), shape });
    ValueInfoProto { name: name.into(), kind: TypeProto { tensor, sparse_tensor: None } }
}

/// The items of a list with commas, which may be lists in brackets themselves.
fn items(text: &str) -> Vec<&str> {
    let mut depth = 0;
    let is_separator = |character| {
        depth += i32::from(character == '[') - i32::from(character == ']');
        character == ',' && depth == 0
    };
    if text.is_empty() { Vec::new() } else { text.split(is_separator).map(str::trim).collect() }
}

fn attribute(text: &str) -> AttributeProto {
    let (name, value) = text.split_once('=').unwrap();
    let blank = AttributeProto { name: name.into(), ..AttributeProto::default() };
    match serde_json::from_str::<serde_json::Value>(value) {
        Err(_) => AttributeProto { kind: attribute_kind::TEXT, text: value.into(), ..blank },
        Ok(_) if name == "value" => {
            AttributeProto { kind: 4, tensor: Some(tensor("", &literal(value)).into()), ..blank }
        }
        Ok(json) if json.is_array() => {
            AttributeProto { kind: attribute_kind::INTS, ints: literal(value).words, ..blank }
        }
        Ok(json) if json.is_i64() => AttributeProto { kind: attribute_kind::INT, int: value.parse().unwrap(), ..blank },
        Ok(_) => AttributeProto { kind: attribute_kind::FLOAT, float: value.parse().unwrap(), ..blank },
    }
}

/// A model in the making, with values for its inputs.
#[derive(Clone)]
pub struct Sketch {
    pub graph: GraphProto,
    pub functions: Vec<FunctionProto>,
    pub opset: i64,
    pub feeds: Vec<(String, Array)>,
}

impl Sketch {
    /// From statements such as `a, b = Split<axis=1>(x, [2, 3]); y = Mul(a, 0.5)`. Numbers become initializers.
    pub fn new(statements: &str) -> Self {
        let mut sketch = Self { graph: GraphProto::default(), functions: Vec::new(), opset: 24, feeds: Vec::new() };
        for statement in statements.split([';', '\n']).map(str::trim).filter(|statement| !statement.is_empty()) {
            let (outputs, call) = statement.split_once(" = ").expect(statement);
            let (head, arguments) = call.trim_end_matches(')').split_once('(').expect(statement);
            let (op, attributes) = head.trim_end_matches('>').split_once('<').unwrap_or((head, ""));
            let (domain, op_type) = op.rsplit_once('.').unwrap_or(("", op));
            let input = items(arguments).into_iter().map(|argument| sketch.argument(argument)).collect();
            sketch.graph.node.push(NodeProto {
                input,
                output: items(outputs).into_iter().map(str::to_owned).collect(),
                name: String::new(),
                op_type: op_type.into(),
                attribute: items(attributes).into_iter().map(attribute).collect(),
                domain: domain.into(),
                overload: String::new(),
            });
        }
        sketch
    }

    fn argument(&mut self, text: &str) -> String {
        if serde_json::from_str::<serde_json::Value>(text).is_err() {
            return text.into();
        }
        let name = format!("number {}", self.graph.initializer.len());
        self.graph.initializer.push(tensor(&name, &literal(text)));
        name
    }

    /// Gives the last `If`, `Loop` or `Scan` a graph. The names of its inputs and outputs are between spaces.
    pub fn body(mut self, attribute: &str, inputs: &str, statements: &str, outputs: &str) -> Self {
        let mut body = Self::new(statements).outputs(outputs).graph;
        body.input.extend(inputs.split_whitespace().map(|name| port(name, Element::Float, None)));
        let node = self.graph.node.iter_mut().rfind(|node| matches!(&*node.op_type, "If" | "Loop" | "Scan")).unwrap();
        node.attribute.push(AttributeProto { name: attribute.into(), graph: Some(body.into()), ..Default::default() });
        self
    }

    pub fn opset(self, opset: i64) -> Self {
        Self { opset, ..self }
    }

    /// Adds an input of any shape, and the value that it is given.
    pub fn input(mut self, name: &str, value: &Literal) -> Self {
        self.graph.input.push(port(name, value.element, None));
        self.feeds.push((name.into(), value.to_array()));
        self
    }

    /// Declares each input to have the shape of its value.
    pub fn with_fixed_shapes(mut self) -> Self {
        for (input, (_, value)) in self.graph.input.iter_mut().zip(&self.feeds) {
            let dim =
                value.outline().shape().iter().map(|&size| DimensionProto { size: Some(size as i64), name: None });
            input.kind.tensor.as_mut().unwrap().shape = Some(ShapeProto { dim: dim.collect() });
        }
        self
    }

    pub fn weight(mut self, name: &str, value: &Literal) -> Self {
        self.graph.initializer.push(tensor(name, value));
        self
    }

    pub fn random_input(self, name: &str, shape: &[usize]) -> Self {
        let seed = self.feeds.len() as u64;
        self.input(name, &random(seed, shape, 1.0))
    }

    pub fn random_weight(self, name: &str, shape: &[usize], density: f64) -> Self {
        let seed = 100 + self.graph.initializer.len() as u64;
        self.weight(name, &random(seed, shape, density))
    }

    pub fn output(mut self, name: &str, element: Element) -> Self {
        self.graph.output.push(port(name, element, None));
        self
    }

    /// Adds float outputs, whose names are between spaces.
    pub fn outputs(self, names: &str) -> Self {
        names.split_whitespace().fold(self, |sketch, name| sketch.output(name, Element::Float))
    }

    pub fn bytes(&self) -> Vec<u8> {
        let opset_import = vec![OperatorSetProto { domain: String::new(), version: self.opset }];
        ModelProto { graph: Some(self.graph.clone()), opset_import, functions: self.functions.clone() }.encode_to_vec()
    }

    pub fn load(&self, target: Target, options: &Options) -> Result<Model> {
        Model::from_bytes(&engine(), self.bytes(), target, options)
    }

    pub fn given(&self) -> Vec<(&str, &Array)> {
        self.feeds.iter().map(|(name, array)| (name.as_str(), array)).collect()
    }

    pub fn run(&self, target: Target, options: &Options) -> Result<crate::Run> {
        self.load(target, options)?.run(&self.given())
    }

    /// The message with which loading or running fails.
    #[track_caller]
    pub fn error(&self) -> String {
        self.run(host(), &Options::default()).unwrap_err().to_string()
    }

    pub fn bench(&self, target: Target, options: &Options) -> Bench {
        let file = ModelFile::from_bytes(self.bytes()).unwrap();
        let planner = ModelPlanner::new(&file, &engine(), target, options).unwrap();
        Bench { planner, feeds: self.feeds.clone() }
    }

    /// The results of the graph with no pass applied.
    pub fn as_written(&self) -> Vec<Array> {
        let bench = self.bench(host(), &Options::default());
        bench.run(&bench.written())
    }
}

/// A model, and what it takes to try a pass on it.
pub struct Bench {
    pub planner: ModelPlanner,
    feeds: Vec<(String, Array)>,
}

impl Bench {
    fn outlines(&self) -> Vec<Outline> {
        self.feeds.iter().map(|(_, array)| array.outline().clone()).collect()
    }

    /// Its op graph for the shapes of the feeds, with no pass applied.
    pub fn written(&self) -> Graph<'_> {
        let ModelPlanner { network, context, options, .. } = &self.planner;
        let inputs: Vec<_> = network.inputs.iter().zip(self.outlines().iter().map(Fact::from)).collect();
        let mut graph = Graph::new(context, &Sizes::default());
        network.expand(&mut graph, &inputs, &Default::default(), &network.expansion(options)).unwrap();
        graph.without_dead_nodes()
    }

    /// Whether the shapes of the feeds need no preparing of their own.
    pub fn is_in_a_family(&self) -> bool {
        self.planner.compile_in_family(&self.planner.required(&self.outlines()), &Default::default()).unwrap().is_some()
    }

    fn compile(&self, graph: &Graph) -> tilerun::Program {
        let names: Vec<_> = self.feeds.iter().map(|(name, _)| name.clone()).collect();
        engine().compile(&graph.program(&names, &self.outlines()).unwrap()).unwrap()
    }

    pub fn run(&self, graph: &Graph) -> Vec<Array> {
        let program = self.compile(graph);
        let mut session = program.session(self.feeds.clone()).unwrap();
        session.run_on(&self.feeds.iter().map(|(_, array)| array).collect::<Vec<_>>()).unwrap()
    }

    /// Checks that `graph` computes what was written, and returns its [`ops`].
    #[track_caller]
    pub fn check(&self, graph: &Graph, tolerance: f64) -> String {
        let ops = ops(&self.compile(graph).estimate(self.feeds.clone()).unwrap());
        assert_near(&self.run(graph), &self.run(&self.written()), tolerance, &ops);
        ops
    }
}

/// The ops of a report's steps, without their plugins' names, and without the views.
pub fn ops(report: &tilerun::Report) -> String {
    let names = report.steps.iter().map(|step| match step.op.split_once('.').unwrap() {
        ("popsparse", "conv2d") => "sparse_conv2d",
        (_, name) => name,
    });
    names.filter(|name| !["reshape", "permute", "broadcast"].contains(name)).collect::<Vec<_>>().join(" ")
}
