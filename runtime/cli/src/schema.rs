//! `schema`: the JSON Schema of a config, with what each registered op and vertex takes.

use crate::{
    plugins::find_plugins,
    terminal::{json, print},
};
use serde_json::{Value, json};
use tilerun::{Config, OpInfo, Result, VertexInfo};
use tilerun_onnx::{Precision, Weights};

pub fn run() -> Result<()> {
    let plugins = find_plugins(&[])?;
    let mut schema = Config::schema();
    let ops: Vec<_> = plugins.manifests().flat_map(|manifest| &manifest.ops).collect();
    let vertices: Vec<_> = plugins.manifests().flat_map(|manifest| &manifest.vertices).collect();
    let op_names: Value = ops.iter().map(|op| op.name.as_str()).collect();
    let vertex_names: Value = vertices.iter().map(|vertex| vertex.name.as_str()).collect();

    let step = &mut schema["properties"]["steps"]["items"];
    step["properties"]["op"]["examples"] = op_names.clone();
    let rules = ops.into_iter().map(op_rule).chain(vertices.into_iter().map(vertex_rule));
    step["allOf"] = rules.chain([model_rule()]).collect();

    // A config that brings plugins of its own may name what is not registered here.
    let own_plugins = json!({"required": ["paths"], "properties": {"paths": {"minItems": 1}}});
    let known_names = json!({"properties": {"op": {"enum": op_names}, "vertex": {"enum": vertex_names}}});
    schema["if"] = json!({"required": ["plugins"], "properties": {"plugins": own_plugins}});
    schema["else"] = json!({"properties": {"steps": {"items": known_names}}});
    print(&json(&schema)?)
}

/// What must hold of a step that names a model.
fn model_rule() -> Value {
    let precision = json!({"enum": [Precision::Float, Precision::Half]});
    let weights = json!({"enum": [Weights::Auto, Weights::Dense, Weights::Sparse]});
    let options = json!({
        "properties": {"precision": precision, "partials": precision, "weights": weights},
        "additionalProperties": false,
    });
    json!({"if": {"required": ["model"]}, "then": {"properties": {"options": options}}})
}

/// What must hold of a step that names this vertex: it sets each field, and no other.
fn vertex_rule(vertex: &VertexInfo) -> Value {
    let names: Vec<_> = vertex.fields.iter().map(|field| &field.name).collect();
    let required = if names.is_empty() { &[][..] } else { &["fields"] };
    json!({
        "if": {"properties": {"vertex": {"const": vertex.name}}, "required": ["vertex"]},
        "then": {"properties": {"fields": {"required": names, "maxProperties": names.len()}}, "required": required},
    })
}

/// What must hold of a step that names this op.
fn op_rule(op: &OpInfo) -> Value {
    let mut options = op.options.clone();
    if let Some(options) = options.as_object_mut() {
        // With a name of its own, the schema's references still lead into it.
        options.insert("$id".into(), format!("urn:tilerun:op:{}", op.name).into());
        options.remove("$schema");
        if options.keys().all(|key| !["anyOf", "oneOf", "allOf"].contains(&key.as_str())) {
            options.entry("additionalProperties").or_insert(false.into());
        }
    }
    let mut required = Vec::new();
    required.extend(options.get("required").is_some().then_some("options"));
    required.extend((*op.input_counts().start() > 0).then_some("inputs"));
    let mut inputs = json!({"description": op.inputs.join("; "), "minItems": op.input_counts().start()});
    if !op.variadic {
        inputs["maxItems"] = op.inputs.len().into();
    }
    json!({
        "if": {"properties": {"op": {"const": op.name}}, "required": ["op"]},
        "then": {"properties": {"inputs": inputs, "options": options}, "required": required},
    })
}
