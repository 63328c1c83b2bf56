//! The operators that plugins' ops serve.

use super::{attribute::Attribute, call::Call};
use crate::{Element, file::proto::NodeProto, shorthand::Shorthand, text::quoted};
use serde_json::{Value as Json, json};
use std::{cmp::Reverse, collections::HashMap, sync::Arc};
use tilerun::Plugins;
use tilerun_graph::{Graph, OpGraph, Value};
use tilerun_model::{DType, OpInfo, Result, bail, ensure};

/// For each operator, the ops that serve it: those of the first plugin first, and of those the one for the latest opset.
pub struct Servers(HashMap<String, Vec<Arc<Server>>>);

/// An op, as it serves one operator.
pub struct Server {
    /// With its domain, unless that is ONNX's own.
    operator: String,
    since: i64,
    /// What it calls the node's inputs, if it names them.
    inputs: Vec<String>,
    op: String,
    /// The schema of each of the op's options.
    options: Json,
}

impl Servers {
    pub fn new(plugins: &Plugins) -> Self {
        let mut servers = HashMap::<_, Vec<_>>::new();
        for manifest in plugins.manifests() {
            let mut own = Vec::new();
            for op in &manifest.ops {
                // A node whose domain is the plugin's name names the op itself.
                own.extend(op.operators.iter().chain([&op.name]).map(|declared| Server::new(declared, op)));
            }
            own.sort_by_key(|server| Reverse(server.since));
            own.into_iter().for_each(|server| servers.entry(server.operator.clone()).or_default().push(server.into()));
        }
        Self(servers)
    }

    pub fn find(&self, operator: &str, opset: i64) -> impl Iterator<Item = &Arc<Server>> {
        self.0.get(operator).into_iter().flatten().filter(move |server| server.since <= opset)
    }
}

impl Server {
    /// From a declaration such as `TopK-11(x, k)`.
    fn new(declared: &str, op: &OpInfo) -> Self {
        let (head, inputs) = declared.trim_end_matches(')').split_once('(').unwrap_or((declared, ""));
        let versioned = head.trim().rsplit_once('-').and_then(|(name, since)| Some((name, since.parse().ok()?)));
        let (operator, since) = versioned.unwrap_or((head.trim(), i64::MIN));
        Self {
            operator: operator.trim_start_matches("ai.onnx.").into(),
            since,
            inputs: inputs.split(',').map(|name| name.trim().into()).collect(),
            op: op.name.clone(),
            options: op.options["properties"].clone(),
        }
    }

    pub fn refusals(&self, node: &NodeProto) -> Vec<String> {
        let unknown = node.attribute.iter().filter(|attribute| self.options.get(&attribute.name).is_none());
        unknown.map(|attribute| format!("`{}` with attribute {}", self.operator, quoted(&attribute.name))).collect()
    }

    /// The op's inputs and options.
    pub fn arguments(&self, graph: &mut Graph, call: &Call) -> Result<(Vec<Value>, Json)> {
        let mut options = json!({});
        for (name, attribute) in &call.attributes.0 {
            options[name] = self.of_attribute(name, attribute)?;
        }
        let mut tensors = Vec::new();
        for (number, &input) in call.inputs.iter().enumerate() {
            match self.option_of(number) {
                Some(name) if input.is_some() => options[name] = self.of_input(graph, call, name, number)?,
                Some(_) => {}
                None => tensors.push(number),
            }
        }
        while tensors.pop_if(|&mut number| call.optional(number).is_none()).is_some() {}
        Ok((tensors.into_iter().map(|number| call.input(number)).collect::<Result<_>>()?, options))
    }

    /// The option that one of the node's inputs gives.
    fn option_of(&self, input: usize) -> Option<&String> {
        self.inputs.get(input).filter(|name| self.options.get(name).is_some())
    }

    /// Whether an op that refuses this node would also refuse it with fixed sizes, which some ops need.
    pub fn is_sure_of_refusal(&self, graph: &Graph, call: &Call) -> bool {
        let is_fixed = |number: usize, input: Value| {
            graph.fact(input).fixed_shape().is_ok() && (self.option_of(number).is_none() || graph.is_constant(input))
        };
        let mut inputs = call.inputs.iter().enumerate();
        graph.sizes().are_fixed() || inputs.all(|(number, input)| input.is_none_or(|input| is_fixed(number, input)))
    }

    /// For an op that has refused the node, perhaps because an option of its own cannot be an open size. If one depends on
    /// values, this asks for them.
    pub fn need_fixed_options(&self, graph: &Graph, call: &Call) -> Result<()> {
        let depends_on_values = |&number: &usize| call.optional(number).is_some_and(|input| graph.needs_values(input));
        let options = (0..call.inputs.len()).filter(|&number| self.option_of(number).is_some());
        options.filter(depends_on_values).try_for_each(|number| call.fixed(graph, number).map(drop))
    }

    fn has_type(&self, option: &str, wanted: &str) -> bool {
        let given = &self.options[option]["type"];
        given == wanted || given.as_array().is_some_and(|types| types.contains(&json!(wanted)))
    }

    fn of_attribute(&self, name: &str, attribute: &Attribute) -> Result<Json> {
        let is_finite = |floats: &[f32]| floats.iter().all(|float| float.is_finite());
        Ok(match attribute {
            // ONNX has no boolean attributes.
            Attribute::Int(int) if self.has_type(name, "boolean") => json!(*int != 0),
            Attribute::Int(int) => json!(int),
            Attribute::Float(float) if float.is_finite() => json!(float),
            Attribute::Text(text) => json!(text),
            Attribute::Ints(ints) => json!(ints),
            Attribute::Floats(floats) if is_finite(floats) => json!(floats),
            Attribute::Texts(texts) => json!(texts),
            Attribute::Float(_) | Attribute::Floats(_) => bail!("attribute {} must be finite", quoted(name)),
            _ => bail!("attribute {} must be a number, a string or a list of them", quoted(name)),
        })
    }

    fn of_input(&self, graph: &mut Graph, call: &Call, name: &str, number: usize) -> Result<Json> {
        let list = if graph.dtype(call.input(number)?).is_real() {
            let numbers = call.fixed_numbers(graph, number)?.unwrap_or_default();
            ensure!(numbers.iter().all(|number| number.is_finite()), "input {number} must be finite");
            json!(numbers)
        } else {
            json!(call.required_sizes(graph, number)?)
        };
        match list.as_array().map(Vec::as_slice) {
            _ if self.has_type(name, "array") => Ok(list),
            Some([only]) if self.has_type(name, "boolean") => Ok(json!(*only != 0)),
            Some([only]) => Ok(only.clone()),
            _ => bail!("input {number} must be one number"),
        }
    }

    /// Applies the op, and gives its results ONNX's types.
    pub fn apply(&self, graph: &mut Graph, inputs: &[Value], options: &Json, count: usize) -> Result<Vec<Value>> {
        let is_wide = |graph: &Graph, input| graph.dtype(input) == DType::Int64;
        let results = match graph.wrapping(&self.op, inputs, options.clone(), count) {
            // An op that takes no int64 gets ints, if the values fit.
            Err(_) if inputs.iter().any(|&input| is_wide(graph, input)) => {
                let narrow =
                    |&input: &Value| if is_wide(graph, input) { graph.cast(input, DType::Int) } else { Ok(input) };
                let narrowed = inputs.iter().map(narrow).collect::<Result<Vec<_>>>()?;
                graph.add_all(&self.op, &narrowed, options.clone(), count)
            }
            outcome => outcome,
        }?;
        // ONNX's indices are int64, unless the op is given narrower ones.
        let widens = inputs.iter().all(|&input| graph.element(input) != Element::Int32);
        let finish = |&result: &Value| {
            let fact = graph.fact(result);
            ensure!(!fact.is_sparse, "a node's result cannot be sparse");
            let filled = filled_part(graph, result, &results)?;
            match Element::of(&fact) {
                Some(Element::Int32) if widens => graph.cast(filled, DType::Int64),
                Some(_) => Ok(filled),
                None if fact.dtype == DType::Bool => graph.cast(filled, DType::Int),
                None => bail!("a node's result cannot be {}", fact.dtype),
            }
        };
        results.iter().map(finish).collect()
    }
}

/// As much of a result as another of `all` counts.
pub fn filled_part(graph: &mut Graph, result: Value, all: &[Value]) -> Result<Value> {
    let fact = graph.fact(result);
    let Some(count) = fact.count else { return Ok(result) };
    let counted = all.get(count.result).map(|&counter| graph.to_sizes(counter)).transpose()?;
    match counted.as_deref() {
        Some([entries]) if count.axis < fact.rank() => graph.narrow(result, count.axis, 0, entries.max(0)),
        _ => bail!("its op's shape rule must name an axis, and a result of one integer that counts it"),
    }
}
