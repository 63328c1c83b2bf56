//! The JSON Schema of a config: its keys, which come from the types, and the rules that the runtime checks in code.

use super::file::File;
use crate::{DType, Target, step::MOST_PER_TILE};
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};
use tilerun_model::limits;

/// The keys and their types, which is all that is needed to find a misspelt one.
pub(super) fn keys() -> Value {
    let settings = SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<File>().to_value()
}

/// Adds ranges, and which keys go together, so that an editor refuses what the runtime would.
pub(super) fn with_rules(mut schema: Value) -> Value {
    let tables = &mut schema["properties"];
    tables["target"]["allOf"] = Target::preset_names().filter_map(preset_rule).collect();
    tables["outputs"]["additionalProperties"]["pattern"] = ends_in(tilerun_formats::writable_endings());
    add_tensor_rules(&mut tables["tensors"]["additionalProperties"]);
    add_step_rules(&mut tables["steps"]["items"]);
    schema["$defs"]["values"] = json!({"type": ["number", "boolean", "array"], "items": {"$ref": "#/$defs/values"}});
    schema
}

/// The ranges of a preset's fields.
fn preset_rule(name: &str) -> Option<Value> {
    let preset = Target::preset(name).ok()?;
    let ranges = preset.ranges().into_iter().filter(|(field, ..)| *field != "threads");
    let fields: Value =
        ranges.map(|(field, _, range)| (field, json!({"minimum": range.start(), "maximum": range.end()}))).collect();
    // The host is the default, so its rule also holds where no preset is named.
    let required = if preset.is_host() { &[][..] } else { &["preset"] };
    Some(
        json!({"if": {"properties": {"preset": {"const": name}}, "required": required}, "then": {"properties": fields}}),
    )
}

fn add_tensor_rules(tensor: &mut Value) {
    let keys = &mut tensor["properties"];
    keys["file"]["pattern"] = ends_in(tilerun_formats::readable_endings());
    keys["block"]["maximum"] = limits::BLOCK_SIDE.into();
    keys["values"]["$ref"] = "#/$defs/values".into();
    limit_shape(&mut keys["shape"]);
    limit_shape(&mut keys["random"]["properties"]["shape"]);

    tensor["oneOf"] = json!([
        keys_rule(&["file"], &["random", "values"]),
        keys_rule(&["random"], &["file", "values", "key", "shape", "keep"]),
        keys_rule(&["values"], &["file", "random", "key"]),
    ]);
    let integers: Vec<_> = DType::ALL.iter().filter(|dtype| !dtype.is_real()).collect();
    let random_has = |key: &str| json!({"required": ["random"], "properties": {"random": {"required": [key]}}});
    let is_made_sparse =
        json!({"anyOf": [random_has("density"), {"required": ["keep"]}, key_is("sparse", json!({"const": true}))]});
    let matrix = json!({"minItems": 2, "maxItems": 2});
    tensor["allOf"] = json!([
        {
            "if": key_is("dtype", json!({"enum": integers})),
            "then": {"properties": {"random": {"required": ["below"]}}},
        },
        {
            "if": is_made_sparse,
            "then": {"properties": {"shape": matrix, "random": {"properties": {"shape": matrix}}}},
            // Only a file can be sparse by itself.
            "else": {"anyOf": [{"required": ["file"]}, {"properties": {"block": {"const": 1}}}]},
        },
    ]);
}

fn limit_shape(shape: &mut Value) {
    shape["maxItems"] = limits::RANK.into();
    shape["items"]["maximum"] = limits::DIMENSION.into();
}

fn add_step_rules(step: &mut Value) {
    for (key, most) in [("tiles", limits::TILES), ("per_tile", MOST_PER_TILE)] {
        step["properties"][key]["minimum"] = 1.into();
        step["properties"][key]["maximum"] = most.into();
    }
    step["oneOf"] = json!([
        keys_rule(&["op", "outputs"], &["model", "vertex", "fields", "tiles", "per_tile"]),
        keys_rule(&["model"], &["op", "vertex", "fields", "tiles", "per_tile"]),
        keys_rule(&["vertex"], &["op", "model", "inputs", "outputs", "options"]),
    ]);
}

/// A table that has all of the `required` keys and none of the `refused` ones.
fn keys_rule(required: &[&str], refused: &[&str]) -> Value {
    json!({"required": required, "propertyNames": {"not": {"enum": refused}}})
}

/// A table that has this key, with a value that fits `schema`.
fn key_is(key: &str, schema: Value) -> Value {
    json!({"required": [key], "properties": {key: schema}})
}

/// A pattern for these endings in either letter case, for which JSON Schema has no flag.
fn ends_in(endings: impl Iterator<Item = &'static str>) -> Value {
    let either_case = |character: char| match character.to_ascii_uppercase() {
        upper if upper != character => format!("[{character}{upper}]"),
        _ => format!("[{character}]"),
    };
    let endings: Vec<String> = endings.map(|ending| ending.chars().map(either_case).collect()).collect();
    format!("({})$", endings.join("|")).into()
}
