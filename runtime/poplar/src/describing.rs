//! Draws a graph's outline for Graphviz.

use serde_json::Value;
use std::collections::BTreeSet;

fn entries(list: &Value) -> impl Iterator<Item = (usize, &Value)> {
    list.as_array().into_iter().flatten().enumerate()
}

/// The variables, and what reads and writes them: each vertex, or else each compute set.
pub fn graphviz(outline: &Value, shows_vertices: bool) -> String {
    // JSON quotes a name as Graphviz does.
    let variables =
        entries(&outline["variables"]).map(|(number, found)| format!("v{number} [label={}];", found["name"]));
    let mut lines: BTreeSet<String> = variables.collect();
    for (set_number, set) in entries(&outline["compute_sets"]) {
        for (number, vertex) in entries(&set["vertices"]) {
            let (node, label) = match shows_vertices {
                true => (format!("s{set_number}_{number}"), &vertex["type"]),
                false => (format!("s{set_number}"), &set["name"]),
            };
            lines.insert(format!("{node} [shape=box, label={label}];"));
            for (_, field) in entries(&vertex["fields"]) {
                for (_, variable) in entries(&field["variables"]) {
                    lines.extend((field["reads"] == true).then(|| format!("v{variable} -> {node};")));
                    lines.extend((field["writes"] == true).then(|| format!("{node} -> v{variable};")));
                }
            }
        }
    }
    format!("digraph {{\n{}\n}}\n", Vec::from_iter(lines).join("\n"))
}
