//! A model as its file has it, for any input shapes, with its weights in memory.

use crate::{
    Options, Port, Precision, Weights,
    decided::Decided,
    file::{FourBit, ModelFile, Stored, StoredFourBit},
    operators::{Action, Attribute, Attributes, Call, Expansion, blocks, boundary},
    precision::suits_storing_as_half,
    support::{Needed, NeededNode, Survey},
    text::{printable, quoted},
};
use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
};
use tilerun::checkpoint;
use tilerun_graph::{Graph, OpGraph, Value, Weight};
use tilerun_memory::check_memory;
use tilerun_model::{Context, DType, Fact, Result, bail, ensure};

pub struct Network {
    pub inputs: Vec<Port>,
    /// Those that have an initializer as their default.
    pub optional_inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub main: Block,
    pub opset: i64,
    /// Each thing that the file shows to be unsupported. Such ports, weights and nodes are left out.
    pub unsupported: Vec<String>,
}

/// The model's graph, or one inside it.
pub struct Block {
    pub inputs: Vec<String>,
    pub initializers: Vec<Initializer>,
    four_bit: Vec<(String, FourBit)>,
    pub layers: Vec<Layer>,
    pub outputs: Vec<String>,
}

#[derive(Clone)]
pub struct Initializer {
    pub name: String,
    pub weight: Weight,
    /// The type that the file gives it. Floats that will be used as halves are held as halves.
    dtype: DType,
}

/// One of the file's nodes.
pub struct Layer {
    pub name: Arc<str>,
    pub action: Action,
    pub attributes: Attributes,
    /// An empty name stands for one that is left out, as among the outputs.
    pub inputs: Vec<String>,
    /// What its bodies read besides their own inputs.
    pub captures: Vec<String>,
    outputs: Vec<String>,
}

/// What each name stands for.
pub type Scope<'a> = HashMap<&'a str, Value>;

impl Network {
    pub fn load(file: &ModelFile, context: &tilerun_graph::Context, options: &Options) -> Result<Self> {
        let Survey { inputs, optional_inputs, outputs, needed, unsupported } =
            Survey::new(file, context.engine().plugins())?;
        let main = Reader { file, context, options }.block(needed)?;
        Ok(Self { inputs, optional_inputs, outputs, main, opset: file.opset("").unwrap_or_default(), unsupported })
    }

    pub fn expansion<'a>(&self, options: &'a Options) -> Expansion<'a> {
        Expansion::new(self.opset, options)
    }

    /// Adds the model to an empty graph, with these inputs. An initializer that is not among them is a constant, and so
    /// is an input that is `decided`.
    pub fn expand(
        &self,
        graph: &mut Graph,
        inputs: &[(&Port, Fact)],
        decided: &Decided,
        expansion: &Expansion,
    ) -> Result<()> {
        let mut scope = Scope::new();
        for (number, (port, fact)) in inputs.iter().enumerate() {
            graph.layer = printable(&port.name).into();
            let given = match decided.get(&port.name) {
                Some(value) => graph.weight(&Weight::new(value.clone())),
                None => graph.input(number, fact.clone()),
            };
            scope.insert(&port.name, boundary::input(graph, given, port.element)?);
        }
        let results = self.main.expand(graph, scope, expansion)?;
        for (port, result) in self.outputs.iter().zip(results) {
            let output = boundary::output(graph, result, port)?;
            graph.outputs.push(output);
        }
        Ok(())
    }
}

impl Block {
    /// Adds its nodes and returns its outputs. `scope` has its inputs, and what it takes from the graphs around it.
    pub fn expand<'a>(&'a self, graph: &mut Graph, mut scope: Scope<'a>, expansion: &Expansion) -> Result<Vec<Value>> {
        let outer_layer = graph.layer.clone();
        self.add_weights(graph, &mut scope)?;
        for layer in &self.layers {
            let place = || format!("node {} ({})", quoted(&layer.name), layer.action.name);
            layer.expand(graph, &mut scope, expansion).context(place)?;
        }
        graph.layer = outer_layer;
        Ok(self.outputs.iter().map(|name| scope[name.as_str()]).collect())
    }

    /// Adds its initializers, except the defaults of inputs that `scope` has.
    pub fn add_weights<'a>(&'a self, graph: &mut Graph, scope: &mut Scope<'a>) -> Result<()> {
        let inputs: HashSet<_> = self.inputs.iter().collect();
        for Initializer { name, weight, dtype } in &self.initializers {
            if !inputs.contains(name) || !scope.contains_key(name.as_str()) {
                graph.layer = printable(name).into();
                let held = graph.weight(weight);
                let widened = (*dtype != weight.dtype()).then(|| graph.converted(held, *dtype)).flatten();
                scope.insert(name, widened.unwrap_or(held));
            }
        }
        for (name, tensor) in &self.four_bit {
            graph.layer = printable(name).into();
            scope.insert(name, blocks::four_bit(graph, tensor)?);
        }
        Ok(())
    }
}

impl Layer {
    pub fn expand<'a>(&'a self, graph: &mut Graph, scope: &mut Scope<'a>, expansion: &Expansion) -> Result<()> {
        /// With its lists, and in the copies that passes make.
        const BYTES_OF_NODE: usize = 2048;

        checkpoint()?;
        let nodes_before = graph.values().len();
        let inputs: Vec<_> = self.inputs.iter().map(|name| (!name.is_empty()).then(|| scope[name.as_str()])).collect();
        let captures: Vec<_> = self.captures.iter().map(|name| (name.as_str(), scope[name.as_str()])).collect();
        let mut read = inputs.iter().flatten().chain(captures.iter().map(|(_, value)| value));
        if let Some(&sparse) = read.find(|&&value| graph.fact(value).is_sparse) {
            let name = quoted(graph.layer_of(sparse));
            ensure!(
                matches!(&*self.action.name, "MatMul" | "Shape"),
                "input {name} is sparse, which only MatMul takes"
            );
        }
        graph.layer = self.name.clone();
        let call = Call { attributes: &self.attributes, inputs, captures, results: self.outputs.len(), expansion };
        let results = self.action.expand(graph, &call)?;
        for (number, name) in self.outputs.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let Some(&result) = results.get(number) else { bail!("it has only {} outputs", results.len()) };
            scope.insert(name, result);
        }
        // A few bytes of a file can ask for many nodes.
        check_memory(((graph.values().len() - nodes_before) * BYTES_OF_NODE) as u64, "planning")
    }
}

/// Copies tensors out of the file.
struct Reader<'a> {
    file: &'a ModelFile,
    context: &'a tilerun_graph::Context,
    options: &'a Options,
}

impl Reader<'_> {
    fn block(&self, needed: Needed) -> Result<Block> {
        let initializers = self.initializers(&needed)?;
        let four_bit = needed.four_bit.iter().map(|&stored| self.four_bit(stored)).collect::<Result<_>>()?;
        let layer = |node: NeededNode| {
            let label = node.node.label();
            self.layer(node).context(|| format!("node {}", quoted(label)))
        };
        let [inputs, outputs] = [&needed.graph.input, &needed.graph.output]
            .map(|ports| ports.iter().map(|port| port.name.clone()).collect());
        let supported = needed.nodes.into_iter().filter(|node| node.action.is_some());
        let layers = supported.map(layer).collect::<Result<_>>()?;
        Ok(Block { inputs, initializers, four_bit, layers, outputs })
    }

    fn four_bit(&self, stored: StoredFourBit) -> Result<(String, FourBit)> {
        let name = &stored.tensor.name;
        Ok((name.clone(), stored.read(&self.file.storage).context(|| format!("weight {}", quoted(name)))?))
    }

    fn layer(&self, NeededNode { node, action, bodies }: NeededNode) -> Result<Layer> {
        let mut attributes = Attributes::new(&node.attribute);
        let mut bodies = bodies.into_iter();
        for ((_, value), attribute) in attributes.0.iter_mut().zip(&node.attribute) {
            if let Some(body) = attribute.graph.as_ref().and_then(|_| bodies.next()) {
                *value = Attribute::Graph(self.block(body)?);
            } else if let Some(tensor) = attribute.stored() {
                *value = Attribute::Tensor(tensor.read(&self.file.storage, false)?);
            }
        }
        Ok(Layer {
            name: printable(node.label()).into(),
            action: action.expect("it is supported"),
            attributes,
            inputs: node.input.clone(),
            captures: node.captures().into_iter().map(str::to_owned).collect(),
            outputs: node.output.clone(),
        })
    }

    fn initializers(&self, needed: &Needed) -> Result<Vec<Initializer>> {
        let products = ["MatMul", "FusedMatMul", "Gemm", "FusedGemm", "Conv", "FusedConv", "Attention", "Transpose"];
        let needed_dense = read_by_other_than(needed, &products);
        let needed_float = read_by_other_than(needed, &["MatMul", "Gather", "Transpose"]);
        let read = |tensor: Stored| {
            let name = tensor.name();
            let may_compress = self.options.weights != Weights::Dense && !needed_dense.contains(name);
            let may_halve = self.options.precision == Some(Precision::Half) && !needed_float.contains(name);
            let mut weight =
                tensor.read(&self.file.storage, may_compress).context(|| format!("weight {}", quoted(name)))?;
            let dtype = weight.dtype();
            if may_halve && suits_storing_as_half(&weight) {
                weight = weight.halved()?;
            }
            Ok(Initializer { name: name.to_owned(), weight, dtype })
        };
        // Each outcome is kept, so that of two bad weights it is always the first that is reported.
        let outcomes = vec![OnceLock::new(); needed.initializers.len()];
        self.context.engine().in_parallel(self.context.target().threads, outcomes.len(), |number| {
            outcomes[number].get_or_init(|| read(needed.initializers[number]));
            Ok(())
        })?;
        outcomes.into_iter().filter_map(OnceLock::into_inner).collect()
    }
}

/// The names that a graph or one inside it gives as outputs, or that any other operator reads.
fn read_by_other_than<'a>(needed: &'a Needed, operators: &[&str]) -> HashSet<&'a str> {
    let graphs = needed.with_all_bodies();
    let nodes = graphs.iter().flat_map(|graph| &graph.nodes).map(|needed| needed.node);
    let inputs = nodes.filter(|node| !operators.contains(&&*node.op_type)).flat_map(|node| &node.input);
    let outputs = graphs.iter().flat_map(|needed| &needed.graph.output).map(|port| &port.name);
    inputs.chain(outputs).map(String::as_str).collect()
}
