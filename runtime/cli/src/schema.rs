//! `schema`: the JSON Schema of a config, with what each registered op takes.

use crate::{
    plugins::find_plugins,
    terminal::{json, print},
};
use serde_json::{Value, json};
use tilerun::{Config, OpInfo, Result};

pub fn run() -> Result<()> {
    let (plugins, mut schema) = (find_plugins(&[])?, Config::schema());
    let ops = || plugins.manifests().flat_map(|manifest| &manifest.ops);
    let step = &mut schema["properties"]["steps"]["items"];
    // Not an `enum`: a config can bring plugins of its own.
    step["properties"]["op"]["examples"] = ops().map(|op| op.name.as_str()).collect();
    step["allOf"] = ops().map(rule).collect();
    print(&json(&schema)?)
}

/// What must hold of a step that names this op.
fn rule(op: &OpInfo) -> Value {
    let mut options = op.options.clone();
    if let Some(options) = options.as_object_mut() {
        // With a name of its own, the schema's references still lead into it.
        options.insert("$id".into(), format!("urn:tilerun:op:{}", op.name).into());
        options.remove("$schema");
        if options.keys().all(|key| !["anyOf", "oneOf", "allOf"].contains(&key.as_str())) {
            options.entry("additionalProperties").or_insert(false.into());
        }
    }
    let required = if options.get("required").is_some() { &["options"][..] } else { &[] };
    let mut inputs = json!({"description": op.inputs.join("; "), "minItems": op.input_counts().start()});
    if !op.variadic {
        inputs["maxItems"] = op.inputs.len().into();
    }
    json!({
        "if": {"properties": {"op": {"const": op.name}}, "required": ["op"]},
        "then": {"properties": {"inputs": inputs, "options": options}, "required": required},
    })
}
