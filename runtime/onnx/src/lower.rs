//! Turns an op graph into the steps of a program. This is the only place that names the stock plugins' ops.

use crate::{
    Element, Options, Precision,
    graph::{Binary, Combine, Cut, Form, Graph, Node, Op, Quantised, Slide, Unary, Window},
};
use serde::Serialize;
use serde_json::{Value as Json, json};
use std::collections::HashSet;
use tilerun::{Constant, Program, ProgramBuilder, Step};
use tilerun_formats::check_memory;
use tilerun_model::{Array, Context, DType, Outline, Result, Target};

#[derive(Clone, Copy)]
pub struct Lowering<'a> {
    pub target: &'a Target,
    /// What the graph's inputs are called and hold, by number.
    pub inputs: &'a [(String, Outline)],
    pub options: &'a Options,
    /// Whether the program runs just once, so that the forms of its weights are not worth keeping.
    pub runs_once: bool,
}

impl Lowering<'_> {
    /// Its outputs have the model's types.
    pub fn program(&self, graph: &Graph) -> Result<ProgramBuilder> {
        self.program_giving(graph, Element::dtype)
    }

    pub fn program_giving(&self, graph: &Graph, output_dtype: fn(Element) -> DType) -> Result<ProgramBuilder> {
        // A shape that a file only claims is refused before a planner starts to cut it up.
        if let Some(largest) = graph.nodes.iter().filter(|node| !node.op.is_leaf()).max_by_key(|node| node.len()) {
            let bytes = largest.len() * largest.element.held().size();
            check_memory(bytes as u64, &format!("node `{}`, of shape {:?},", largest.layer, largest.shape))?;
        }
        let mut program = Program::builder(self.target.clone());
        for (name, outline) in self.inputs {
            program = program.input(name, outline);
        }
        let input_names: HashSet<_> = self.inputs.iter().map(|(name, _)| name).collect();
        let unused = |mut name: String| {
            while input_names.contains(&name) {
                name.push('\'');
            }
            name
        };
        let result_name = |step: &str, result: usize| unused(format!("{step}.{result}"));
        let mut names: Vec<String> = Vec::with_capacity(graph.nodes.len());
        for (number, node) in graph.nodes.iter().enumerate() {
            let input = |at: usize| names[node.inputs[at].0].clone();
            let mut name = unused(format!("{}#{number}", node.layer));
            match &node.op {
                Op::Input { number, .. } => match &self.inputs[*number] {
                    (given, outline) if outline.dtype() != node.element.held() || node.element == Element::Bool => {
                        program = convert_input(program, (given, outline.dtype()), node, &name, unused)?;
                    }
                    (given, _) => name = given.clone(),
                },
                Op::Cast(to) if to.held() == graph[node.inputs[0]].element.held() => name = input(0),
                Op::PluginResult(result) => name = result_name(&input(0), *result),
                _ if let Some(constant) = self.constant(node).context(|| format!("node `{}`", node.layer))? => {
                    program = program.constant(&name, &constant);
                }
                op => {
                    let outputs = match op {
                        Op::Plugin(call) => (0..call.results).map(|result| result_name(&name, result)).collect(),
                        _ => vec![name.clone()],
                    };
                    let mut step = self.step(op, (0..node.inputs.len()).map(input), outputs).named(&*node.layer);
                    if may_wrap(graph, node) {
                        step = step.option("overflow", "wrap");
                    }
                    program = program.step(step);
                }
            }
            names.push(name);
        }
        for (number, &output) in graph.outputs.iter().enumerate() {
            let node = &graph[output];
            let mut name = names[output.0].clone();
            if output_dtype(node.element) != node.element.held() {
                let converted = unused(format!("{}#output {number}", node.layer));
                program = program.step(cast(&name, &converted, output_dtype(node.element)).named(&*node.layer));
                name = converted;
            }
            program = program.output(name);
        }
        Ok(program)
    }

    fn constant(&self, node: &Node) -> Result<Option<Constant>> {
        let dtype = node.element.held();
        Ok(Some(match &node.op {
            Op::Literal(literal) => Constant::new(literal.to_array()?),
            Op::Weight(weight) if self.runs_once => Constant::new(weight.dense()?),
            Op::Weight(weight) => weight.constant(Form { dtype, block: None })?,
            Op::SparseWeight { weight, block } => weight.constant(Form { dtype, block: Some(*block) })?,
            _ => return Ok(None),
        }))
    }

    pub fn step(&self, op: &Op, inputs: impl IntoIterator<Item = String>, outputs: Vec<String>) -> Step {
        let (name, mut options) = spelling(op);
        if matches!(op, Op::MatMul { .. } | Op::Conv { .. } | Op::SparseMatMul { .. } | Op::SparseConv { .. }) {
            options["partials"] = json!(self.options.partials);
        }
        if let Op::Quantised(_) = op {
            options["weights"] = json!(self.options.weights);
        }
        // ONNX's own cast overflows to infinity. One that the caller's precision adds must not do so unseen.
        if *op == Op::Cast(Element::Half) && self.options.precision != Some(Precision::Half) {
            options["overflow"] = json!("infinity");
        }
        let Json::Object(options) = options else { unreachable!("options are a table") };
        let given = options.into_iter().filter(|(_, value)| !value.is_null());
        given.fold(Step::new(name, inputs, outputs), |step, (name, value)| step.option(name, value))
    }
}

/// Makes `name` from an input of other integers or of bools, and refuses a value that does not fit the node's type.
fn convert_input(
    mut program: ProgramBuilder,
    (given, dtype): (&str, DType),
    node: &Node,
    name: &str,
    unused: impl Fn(String) -> String,
) -> Result<ProgramBuilder> {
    let converted = unused(format!("{name}: ints"));
    let mut ints = given;
    let needs_check = node.element == Element::Bool && dtype != DType::Bool;
    if dtype != node.element.held() {
        let result = if needs_check { &converted } else { name };
        program = program.step(cast(given, result, node.element.held()).named(&*node.layer));
        ints = &converted;
    }
    if needs_check {
        // Looking each value up in a table of two refuses any other.
        let table = unused(format!("{name}: bools"));
        program = program.constant(&table, &Constant::new(Array::dense(&[2], vec![0, 1])?));
        let check = Step::new("gather.rows", [table.as_str(), ints], [name]);
        program = program.step(check.named(format!("{} is 0 or 1", node.layer)));
    }
    Ok(program)
}

fn cast(from: &str, to: &str, dtype: DType) -> Step {
    Step::new("popops.cast", [from], [to]).option("dtype", dtype.name())
}

/// Whether the node makes integers that could overflow. A model's wrap around, as they do when they are folded.
fn may_wrap(graph: &Graph, node: &Node) -> bool {
    let can_overflow = match node.op {
        Op::Binary(function) => matches!(function, Binary::Add | Binary::Sub | Binary::Mul | Binary::Div | Binary::Pow),
        Op::Unary(function) => matches!(function, Unary::Abs | Unary::Neg),
        Op::Reduce { with, .. } | Op::Scatter(with) => matches!(with, Combine::Sum | Combine::Mul),
        Op::Cast(_) => !graph[node.inputs[0]].element.is_float(),
        Op::CumSum { .. } | Op::RealPower => true,
        _ => false,
    };
    can_overflow && !node.element.is_float()
}

fn popops(function: impl Serialize) -> (String, Json) {
    (format!("popops.{}", json!(function).as_str().unwrap_or_default()), json!({}))
}

/// An op's name and options, of which the null ones are left at their defaults.
fn spelling(op: &Op) -> (String, Json) {
    let (name, options) = match op {
        Op::Binary(Binary::Fmod) => ("popops.mod", json!({ "fmod": true })),
        Op::Binary(function) => return popops(function),
        Op::Unary(function) => return popops(function),
        Op::Select => ("popops.select", json!({})),
        Op::Cast(to) => ("popops.cast", json!({ "dtype": to.held() })),
        Op::FitInt32 => ("popops.cast", json!({ "dtype": DType::Int })),
        Op::RealPower => ("popops.pow", json!({})),
        Op::Clip { min, max } => ("popops.clip", json!({ "min": min, "max": max })),
        Op::LeakyRelu { alpha } => ("popops.leaky_relu", json!({ "alpha": alpha })),
        Op::HardSigmoid { alpha, beta } => ("popops.hard_sigmoid", json!({ "alpha": alpha, "beta": beta })),

        Op::Reshape(shape) => ("popops.reshape", json!({ "shape": shape })),
        Op::Permute(axes) => ("popops.permute", json!({ "axes": axes })),
        Op::Broadcast(shape) => ("popops.broadcast", json!({ "shape": shape })),
        Op::Slice(cuts) => {
            let each = |part: fn(&Cut) -> i64| cuts.iter().map(part).collect::<Vec<_>>();
            let (starts, sizes) = (each(|cut| cut.start as i64), each(|cut| cut.size as i64));
            ("popops.slice", json!({ "starts": starts, "sizes": sizes, "steps": each(|cut| cut.step) }))
        }
        Op::Concat { axis } => ("popops.concat", json!({ "axis": axis })),
        Op::Pad { before, after, value } => ("popops.pad", json!({ "before": before, "after": after, "value": value })),

        Op::Rows => ("gather.rows", json!({ "wrap_negative": true })),
        Op::LastDim => ("gather.last_dim", json!({ "wrap_negative": true })),
        Op::Scatter(with) => {
            let with = if *with == Combine::Sum { json!("add") } else { json!(with) };
            ("gather.scatter_last_dim", json!({ "with": with, "wrap_negative": true }))
        }

        Op::Reduce { axes, with } => ("popops.reduce", json!({ "axis": axes, "with": with, "keepdims": true })),
        Op::ArgMax { axis, last } => ("popops.arg_max", json!({ "axis": axis, "last": last, "keepdims": true })),
        Op::IntegerNorm => ("popops.integer_norm", json!({})),
        Op::CumSum { axis, exclusive, reverse } => {
            ("popops.cumsum", json!({ "axis": axis, "exclusive": exclusive, "reverse": reverse }))
        }
        Op::Softmax { axis, log } => ("popnn.softmax", json!({ "axis": axis, "log": log })),
        Op::Norm { centred, axis, epsilon } => {
            (if *centred { "popnn.layer_norm" } else { "popnn.rms_norm" }, json!({ "axis": axis, "epsilon": epsilon }))
        }
        Op::Pool { with, window, ceil, count_padding } => {
            let more = json!({ "with": with, "kernel": kernel(window), "ceil": ceil, "count_padding": count_padding });
            ("popnn.pool", with_window(more, window))
        }
        Op::Attention { scale, zero_nan_weights } => {
            ("popnn.attention", json!({ "scale": scale, "zero_nan_weights": zero_nan_weights }))
        }

        Op::MatMul { activation } => ("poplin.matmul", activated(*activation)),
        Op::SparseMatMul { transposed, activation } => {
            let mut options = activated(*activation);
            options["transpose_sparse"] = json!(transposed.map(|_| true));
            ("popsparse.static_matmul", options)
        }
        Op::Conv { window, groups, activation } => {
            let mut options = with_window(activated(*activation), window);
            options["groups"] = json!(groups);
            (if window.len() == 1 { "poplin.conv1d" } else { "poplin.conv2d" }, options)
        }
        Op::SparseConv { window, activation } => {
            let mut options = with_window(activated(*activation), window);
            options["kernel"] = kernel(window);
            ("popsparse.conv2d", options)
        }

        Op::Quantise(to) => ("popops.quantise", json!({ "dtype": to.dtype() })),
        Op::Dequantise => ("popops.dequantise", json!({})),
        Op::ChooseCoding => ("popops.choose_coding", json!({})),
        Op::QuantisedAdd => ("popops.quantised_add", json!({})),
        Op::Quantised(Quantised { conv, weight_zero, activation, result }) => {
            let dtype = result.is_byte().then(|| result.dtype());
            let mut options = json!({ "weight_zero": weight_zero, "activation": activation, "dtype": dtype });
            let Some((window, groups)) = conv else { return ("poplin.quantised_matmul".into(), options) };
            options["groups"] = json!(groups);
            ("poplin.quantised_conv2d", with_window(options, window))
        }

        Op::Plugin(call) => (call.op.as_str(), Json::Object(call.options.clone())),
        Op::Input { .. } | Op::Literal(_) | Op::Weight(_) | Op::SparseWeight { .. } | Op::PluginResult(_) => {
            unreachable!("it is a tensor, not a step")
        }
    };
    (name.into(), options)
}

fn activated(activation: Option<Unary>) -> Json {
    json!({ "activation": activation })
}

fn kernel(window: &Window) -> Json {
    window.iter().map(|slide| slide.kernel).collect()
}

fn with_window(mut options: Json, window: &Window) -> Json {
    let each = |part: fn(&Slide) -> usize| match &window[..] {
        [only] => part(only).into(),
        _ => window.iter().map(part).collect::<Json>(),
    };
    options["stride"] = each(|slide| slide.stride);
    options["dilation"] = each(|slide| slide.dilation);
    options["padding"] =
        window.iter().map(|slide| slide.before).chain(window.iter().map(|slide| slide.after)).collect();
    options
}
