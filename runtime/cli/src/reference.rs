//! `describe` and the op reference: registrations as text.

use crate::{
    plugins::find_plugins,
    terminal::{columns, plain, print},
};
use serde_json::Value;
use tilerun::{FieldType, Manifest, OpInfo, Plugins, Result, VertexInfo, VertexKind};

const OPTION_HEADINGS: [&str; 4] = ["option", "takes", "default", "meaning"];

/// Prints the op, the vertex or the plugin of this name.
pub fn describe(name: &str) -> Result<()> {
    let plugins = find_plugins(&[])?;
    let mut all = Vec::new();
    for manifest in plugins.manifests() {
        all.push((&manifest.name, describe_plugin(manifest)));
        all.extend(manifest.ops.iter().map(|op| (&op.name, describe_op(op))));
        all.extend(manifest.vertices.iter().map(|vertex| (&vertex.name, describe_vertex(vertex))));
    }
    match all.iter().find(|(known, _)| *known == name) {
        Some((_, text)) => print(text),
        None => Err(plugins.unknown("op, vertex or plugin", name, all.iter().map(|(known, _)| *known))),
    }
}

pub fn describe_plugin(manifest: &Manifest) -> String {
    let ops = manifest.ops.iter().map(|op| [op.name.clone(), first_sentence(op_doc(op))]);
    let vertices = manifest.vertices.iter().map(|vertex| [vertex.name.clone(), first_sentence(&vertex.doc)]);
    sections(
        &format!("plugin {} {}", manifest.name, manifest.version),
        "",
        [
            table(["requires"], manifest.requires.iter().map(|name| [name.clone()])),
            table(["op", "does"], ops),
            table(["vertex", "does"], vertices),
        ],
    )
}

fn describe_op(op: &OpInfo) -> String {
    let inputs = table(["input"], inputs(op).map(|input| [input]));
    sections(&format!("op {}", op.name), op_doc(op), [inputs, table(OPTION_HEADINGS, options(op))])
}

/// What each input is, and whether it may be left out or repeated.
fn inputs(op: &OpInfo) -> impl Iterator<Item = String> {
    op.inputs.iter().enumerate().map(|(place, input)| {
        let is_optional = place >= *op.input_counts().start();
        let is_repeated = op.variadic && place + 1 == op.inputs.len();
        match (is_optional, is_repeated) {
            (false, false) => input.clone(),
            (true, false) => format!("{input} (optional)"),
            (false, true) => format!("{input} (one or more)"),
            (true, true) => format!("{input} (any number)"),
        }
    })
}

fn describe_vertex(vertex: &VertexInfo) -> String {
    let kind = match vertex.kind {
        VertexKind::Worker => "worker vertex",
        VertexKind::Multi => "multi-vertex",
        VertexKind::Supervisor => "supervisor vertex",
        _ => "vertex",
    };
    let fields = vertex.fields.iter().map(|field| {
        let strided = if matches!(field.ty, FieldType::Tensor(tensor) if tensor.strided) { ", strided" } else { "" };
        [field.name.clone(), format!("{}{strided}", field.ty), one_line(&field.doc)]
    });
    sections(&format!("{kind} {}", vertex.name), &vertex.doc, [table(["field", "takes", "meaning"], fields)])
}

/// A title, documentation and tables, with a blank line between those that are not empty.
fn sections(title: &str, doc: &str, tables: impl IntoIterator<Item = String>) -> String {
    let text = [title, doc].map(|text| text.lines().map(|line| plain(line) + "\n").collect::<String>());
    text.into_iter().chain(tables).filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
}

/// Nothing, if there are no rows.
fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut rows = rows.peekable();
    if rows.peek().is_none() {
        return String::new();
    }
    columns([headings.map(str::to_uppercase)].into_iter().chain(rows))
}

/// Every op of every plugin, as a Markdown page.
pub fn markdown(plugins: &Plugins) -> String {
    let mut page = String::from(
        "# Ops\n\nWhat a step can name. `tilerun describe NAME` shows one op. `tilerun ops --markdown` writes this page from \
         the plugins'\nregistrations.\n",
    );
    let row = |cells: [String; 4]| format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "));
    for manifest in plugins.manifests() {
        page += &format!("\n## {}\n", manifest.name);
        for op in &manifest.ops {
            page += &format!("\n### `{}`\n\n{}\n\nInputs:\n", op.name, op_doc(op));
            page.extend(inputs(op).zip(1..).map(|(input, number)| format!("{number}. {input}\n")));
            let mut options = options(op).peekable();
            if options.peek().is_some() {
                page += &format!("\n{}{}", row(OPTION_HEADINGS.map(Into::into)), row(["---"; 4].map(Into::into)));
                page.extend(options.map(|[name, takes, default, doc]| row([format!("`{name}`"), takes, default, doc])));
            }
        }
    }
    page
}

pub fn op_doc(op: &OpInfo) -> &str {
    op.options["description"].as_str().unwrap_or_default()
}

pub fn first_sentence(doc: &str) -> String {
    one_line(doc).split_inclusive(". ").next().unwrap_or_default().trim().into()
}

fn one_line(doc: &str) -> String {
    doc.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// A row under [`OPTION_HEADINGS`] for each option.
fn options(op: &OpInfo) -> impl Iterator<Item = [String; 4]> {
    op.options["properties"].as_object().into_iter().flatten().map(|(name, schema)| {
        let default = match &schema["default"] {
            Value::Null if items(&op.options["required"]).any(|required| required == name) => "required".into(),
            Value::Null => "optional".into(),
            value => value.to_string(),
        };
        [name.clone(), takes(schema), default, one_line(schema["description"].as_str().unwrap_or_default())]
    })
}

/// The entries of a JSON array, or else the value itself, but no null.
fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().filter(|item| !item.is_null())
}

/// The values that a JSON Schema allows, in the words of TOML.
fn takes(schema: &Value) -> String {
    let of_type = |name: &Value| match name.as_str()? {
        "null" => None,
        "object" => Some("table".into()),
        "array" => Some(match schema["minItems"].as_u64().filter(|&len| schema["maxItems"] == len) {
            Some(len) => format!("[{}; {len}]", takes(&schema["items"])),
            None => format!("[{}, ...]", takes(&schema["items"])),
        }),
        other => Some(other.to_owned()),
    };
    let words = items(&schema["enum"]).chain(items(&schema["const"])).map(Value::to_string);
    let alternatives = items(&schema["oneOf"]).chain(items(&schema["anyOf"]));
    let mut choices: Vec<_> = words.chain(alternatives.filter(|choice| choice["type"] != "null").map(takes)).collect();
    if choices.is_empty() {
        choices.extend(items(&schema["type"]).filter_map(of_type));
    }
    if choices.is_empty() { "any".into() } else { choices.join(" or ") }
}

#[cfg(test)]
mod tests {
    use super::takes;
    use serde_json::json;

    #[test]
    fn a_schema_is_put_into_words() {
        let pair = json!({"type": "array", "items": {"type": "integer"}, "minItems": 2, "maxItems": 2});
        assert_eq!(takes(&pair), "[integer; 2]");
        assert_eq!(takes(&json!({"anyOf": [pair, {"type": "null"}]})), "[integer; 2]");
        assert_eq!(takes(&json!({"type": "array", "items": true})), "[any, ...]");
        assert_eq!(takes(&json!({"type": ["number", "null"]})), "number");
        assert_eq!(takes(&json!({"type": "string", "enum": ["sum", "max", null]})), r#""sum" or "max""#);
        assert_eq!(takes(&json!({"oneOf": [{"type": "string", "const": "a"}, {"type": "object"}]})), r#""a" or table"#);
    }
}
