//! A model as its file has it, for any input shapes, with its weights in memory.

use crate::{
    Options, Port, Weights,
    evaluator::Evaluator,
    file::{ModelFile, Stored, proto::NodeProto},
    graph::{Graph, Known, Node, Value},
    limits,
    operators::{Action, Attribute, Attributes, Call},
    support::Survey,
    text::{printable, quoted},
};
use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
};
use tilerun::checkpoint;
use tilerun_formats::check_memory;
use tilerun_model::{Context, Error, ErrorKind, Outline, Result, bail, ensure};

/// A tensor's number among all that the file names.
type Slot = usize;

pub struct Network {
    pub inputs: Vec<Port>,
    /// Those that have an initializer as their default.
    pub optional_inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// Each with its name. Their slots follow those of the inputs.
    pub initializers: Vec<(Arc<str>, Known)>,
    layers: Vec<Layer>,
    /// That of each input that an output depends on, optional or not.
    input_slots: HashMap<String, Slot>,
    output_slots: Vec<Slot>,
    slots: usize,
    opset: i64,
}

/// One of the file's nodes.
struct Layer {
    name: Arc<str>,
    action: Action,
    attributes: Attributes,
    inputs: Vec<Option<Slot>>,
    outputs: Vec<Option<Slot>>,
}

impl Network {
    pub fn load(file: &ModelFile, evaluator: &Evaluator, options: &Options) -> Result<Self> {
        let survey = Survey::new(file, evaluator.engine.plugins())?;
        if !survey.unsupported.is_empty() {
            let message = format!("it needs what is not supported: {}", survey.unsupported.join("; "));
            return Err(Error::new(message).with_kind(ErrorKind::Unsupported));
        }
        let initializers = read_initializers(file, &survey, evaluator, options)?;

        let names = survey.inputs.iter().map(|port| port.name.as_str());
        let names = names.chain(survey.initializers.iter().map(|tensor| tensor.name()));
        let names = names.chain(survey.nodes.iter().flat_map(|(node, _)| &node.output).map(String::as_str));
        let (mut slots, mut count) = (HashMap::new(), 0);
        for name in names {
            slots.entry(name).or_insert(count);
            count += 1;
        }
        let ports = survey.inputs.iter().chain(&survey.optional_inputs);
        let input_slots = ports.filter_map(|port| Some((port.name.clone(), *slots.get(&*port.name)?))).collect();
        let output_slots = survey.outputs.iter().map(|port| slots[port.name.as_str()]).collect();
        let find = |names: &[String]| names.iter().map(|name| (!name.is_empty()).then(|| slots[&**name])).collect();
        let mut layers = Vec::with_capacity(survey.nodes.len());
        for (node, action) in survey.nodes {
            layers.push(Layer {
                name: printable(node.label()).into(),
                action: action.expect("all is supported"),
                attributes: read_attributes(file, node).context(|| format!("node {}", quoted(node.label())))?,
                inputs: find(&node.input),
                outputs: find(&node.output),
            });
        }
        let Survey { inputs, optional_inputs, outputs, .. } = survey;
        let opset = file.opset.unwrap_or_default();
        Ok(Self {
            inputs,
            optional_inputs,
            outputs,
            initializers,
            layers,
            input_slots,
            output_slots,
            slots: count,
            opset,
        })
    }

    /// The op graph for these inputs, in which all that depends only on their shapes is already worked out.
    /// An initializer that is not among the inputs is a constant.
    pub fn expand(&self, inputs: &[(&Port, &Outline)], evaluator: &Evaluator) -> Result<Graph> {
        let mut graph = Graph::default();
        let mut values = vec![None; self.slots];
        for (number, (port, outline)) in inputs.iter().enumerate() {
            let Some(&slot) = self.input_slots.get(&port.name) else { continue };
            graph.layer = printable(&port.name).into();
            values[slot] = Some(graph.input(number, port.element, outline)?);
        }
        for (value, (name, known)) in values[self.inputs.len()..].iter_mut().zip(&self.initializers) {
            graph.layer = name.clone();
            value.get_or_insert_with(|| graph.known(known));
        }
        let mut table_entries = 0;
        for layer in &self.layers {
            checkpoint()?;
            let place = || format!("node {} ({})", quoted(&layer.name), layer.action.name());
            let first = graph.nodes.len();
            self.expand_layer(layer, &mut graph, &mut values, evaluator).context(place)?;
            check_growth(&graph.nodes[first..], &mut table_entries).context(place)?;
        }
        for (port, &slot) in self.outputs.iter().zip(&self.output_slots) {
            let value = values[slot].expect("the graph was checked to give each output");
            let value = graph.as_declared(value, port.element)?;
            let (name, element) = (quoted(&port.name), graph[value].element);
            ensure!(!graph.is_sparse_input(value), "input {name} must be dense, since it is an output too");
            ensure!(element == port.element, "output {name} is declared {}, but is {element}", port.element);
            graph.outputs.push(value);
        }
        Ok(graph)
    }

    fn expand_layer(
        &self,
        layer: &Layer,
        graph: &mut Graph,
        values: &mut [Option<Value>],
        evaluator: &Evaluator,
    ) -> Result<()> {
        let inputs: Vec<_> = layer.inputs.iter().map(|&slot| values[slot?]).collect();
        if let Some(&sparse) = inputs.iter().flatten().find(|&&input| graph.is_sparse_input(input)) {
            let name = quoted(&graph[sparse].layer);
            ensure!(
                matches!(layer.action.name(), "MatMul" | "Shape"),
                "input {name} is sparse, which only MatMul takes"
            );
        }
        graph.layer = layer.name.clone();
        let call =
            Call { attributes: &layer.attributes, inputs, results: layer.outputs.len(), opset: self.opset, evaluator };
        let results = layer.action.expand(graph, &call)?;
        for (number, slot) in layer.outputs.iter().enumerate() {
            match (slot, results.get(number)) {
                (Some(slot), Some(&result)) => values[*slot] = Some(result),
                (Some(_), None) => bail!("it has only {} outputs", results.len()),
                (None, _) => {}
            }
        }
        Ok(())
    }
}

/// Counts the nodes that a layer has added, since a few bytes of a file can ask for many or for long tables.
fn check_growth(nodes: &[Node], table_entries: &mut usize) -> Result<()> {
    /// With its lists, and in the copies that passes make.
    const BYTES_OF_NODE: usize = 4 * size_of::<Node>();

    let entries: usize = nodes.iter().filter_map(Node::literal).map(|literal| literal.len()).sum();
    *table_entries += entries;
    limits::check_all_tables(*table_entries)?;
    check_memory((nodes.len() * BYTES_OF_NODE + entries * size_of::<i64>()) as u64, "planning")
}

fn read_initializers(
    file: &ModelFile,
    survey: &Survey,
    evaluator: &Evaluator,
    options: &Options,
) -> Result<Vec<(Arc<str>, Known)>> {
    let multiplies = |node: &NodeProto| matches!(&*node.op_type, "MatMul" | "Gemm" | "Conv" | "Transpose");
    let others = survey.nodes.iter().filter(|(node, _)| !multiplies(node));
    let needed_dense: HashSet<_> = others.flat_map(|(node, _)| &node.input).map(String::as_str).collect();
    let read = |tensor: Stored| {
        let may_compress = options.weights != Weights::Dense && !needed_dense.contains(tensor.name());
        let known = tensor.read(&file.storage, may_compress).context(|| format!("weight {}", quoted(tensor.name())))?;
        Ok((printable(tensor.name()).into(), known))
    };
    // Each outcome is kept, so that of two bad weights it is always the first that is reported.
    let outcomes = vec![OnceLock::new(); survey.initializers.len()];
    evaluator.engine.in_parallel(evaluator.target.threads, outcomes.len(), |number| {
        outcomes[number].get_or_init(|| read(survey.initializers[number]));
        Ok(())
    })?;
    outcomes.into_iter().filter_map(OnceLock::into_inner).collect()
}

fn read_attributes(file: &ModelFile, node: &NodeProto) -> Result<Attributes> {
    let mut attributes = Attributes::new(&node.attribute);
    for ((_, value), attribute) in attributes.0.iter_mut().zip(&node.attribute) {
        if let Some(tensor) = attribute.stored() {
            *value = Attribute::Tensor(tensor.read(&file.storage, false)?);
        }
    }
    Ok(attributes)
}
