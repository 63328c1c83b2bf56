//! `inspect` of a model.

use crate::{
    plugins::find_plugins,
    terminal::{aligned, columns, json, plain, print},
    views::words::{Cell, counted},
};
use serde_json::{Value, json};
use std::path::Path;
use tilerun::Result;
use tilerun_model::ensure;
use tilerun_onnx::{Dim, Inspection, Port, WeightSummary};

/// Prints what it finds, and then fails if anything is unsupported.
pub fn run(path: &Path, as_json: bool) -> Result<()> {
    let found = tilerun_onnx::inspect_with(path, &find_plugins(&[])?)?;
    print(&if as_json { json(&to_json(&found))? } else { to_text(&found) })?;
    ensure!(found.unsupported.is_empty(), "{}: it needs what is not supported", path.display());
    Ok(())
}

fn to_json(found: &Inspection) -> Value {
    let size = |dimension: &Dim| match dimension {
        Dim::Size(size) => json!(size),
        Dim::Named(name) => json!(name),
        Dim::Unknown => Value::Null,
    };
    let port = |port: &Port| {
        let shape = port.shape.as_ref().map(|shape| shape.iter().map(size).collect::<Value>());
        json!({ "name": port.name, "type": port.element.name(), "shape": shape })
    };
    let weight = |weight: &WeightSummary| {
        json!({
            "name": weight.name,
            "type": weight.type_name(),
            "shape": weight.shape,
            "nonzeros": weight.nonzeros,
            "sparsity": weight.sparsity(),
        })
    };
    json!({
        "opset": found.opset,
        "inputs": found.inputs.iter().map(port).collect::<Value>(),
        "outputs": found.outputs.iter().map(port).collect::<Value>(),
        "operators": found.operators,
        "weights": found.weights.iter().map(weight).collect::<Value>(),
        "unsupported": found.unsupported,
    })
}

/// The weights come first, so that hundreds of them do not scroll the rest away.
fn to_text(found: &Inspection) -> String {
    let ports = |role: &str, ports: &[Port]| -> Vec<_> {
        ports.iter().map(|port| [role.into(), port.name.clone(), port.to_string()]).collect()
    };
    let paragraphs = [
        weights(&found.weights),
        columns([ports("input", &found.inputs), ports("output", &found.outputs)].concat()),
        operators(found),
        support(&found.unsupported),
    ];
    let written = paragraphs.iter().map(|paragraph| paragraph.trim_end()).filter(|paragraph| !paragraph.is_empty());
    written.collect::<Vec<_>>().join("\n\n")
}

fn weights(weights: &[WeightSummary]) -> String {
    if weights.is_empty() {
        return String::new();
    }
    let row = |[name, shape, element]: [String; 3], nonzeros: usize, elements: usize| {
        let sparsity = 100.0 * (elements - nonzeros) as f64 / elements.max(1) as f64;
        vec![name, shape, element, Cell::count(nonzeros as u64).text, format!("{sparsity:.1}%")]
    };
    let mut rows = vec![["weight", "shape", "type", "non-zeros", "sparsity"].map(String::from).to_vec()];
    for weight in weights {
        let shape = weight.shape.iter().map(usize::to_string).collect::<Vec<_>>().join("x");
        rows.push(row([weight.name.clone(), shape, weight.type_name()], weight.nonzeros, weight.elements()));
    }
    let nonzeros = weights.iter().map(|weight| weight.nonzeros).sum();
    let elements = weights.iter().map(WeightSummary::elements).sum();
    rows.push(row(["total", "", ""].map(String::from), nonzeros, elements));
    aligned(&rows, |column| column >= 3).join("\n")
}

fn operators(found: &Inspection) -> String {
    let opset = found.opset.map(|version| format!(" of opset {version}")).unwrap_or_default();
    let each: Vec<_> = found.operators.iter().map(|(name, count)| format!("{count} {name}")).collect();
    let nodes = counted(found.operators.values().sum(), "node");
    if each.is_empty() { nodes } else { format!("{nodes}{opset}: {}", each.join(", ")) }
}

fn support(unsupported: &[String]) -> String {
    if unsupported.is_empty() {
        return "All of it is supported.".into();
    }
    unsupported.iter().fold("Not supported:".into(), |text, what| text + "\n  " + &plain(what))
}
