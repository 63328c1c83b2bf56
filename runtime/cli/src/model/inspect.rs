//! `inspect` of a model.

use crate::{
    plugins::find_plugins,
    terminal::{aligned, columns, plain, print},
    views::words::{Cell, counted},
};
use std::path::Path;
use tilerun::Result;
use tilerun_onnx::{Inspection, Port, WeightSummary};

/// The weights come first, so that hundreds of them do not scroll the rest away.
pub fn run(path: &Path) -> Result<()> {
    let found = tilerun_onnx::inspect_with(path, &find_plugins(&[])?)?;
    let ports = |role: &str, ports: &[Port]| -> Vec<_> {
        ports.iter().map(|port| [role.into(), port.name.clone(), port.to_string()]).collect()
    };
    let paragraphs = [
        weights(&found.weights),
        columns([ports("input", &found.inputs), ports("output", &found.outputs)].concat()),
        operators(&found),
        support(&found.unsupported),
    ];
    let written = paragraphs.iter().map(|paragraph| paragraph.trim_end()).filter(|paragraph| !paragraph.is_empty());
    print(&written.collect::<Vec<_>>().join("\n\n"))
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
        rows.push(row([weight.name.clone(), shape, weight.element.to_string()], weight.nonzeros, weight.elements()));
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
