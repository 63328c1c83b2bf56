//! `describe`, `schema` and the op reference, which all come from the registrations.

use crate::tilerun;
use serde_json::{Value, json};
use tilerun_model::fits;
use tilerun_tests::{checkout, exits, plugin};

/// Each line of a description, with single spaces between its cells.
fn describe(name: &str) -> Vec<String> {
    let path = std::env::join_paths(["needy", "beta"].map(plugin)).unwrap();
    let text = exits(0, tilerun().args(["describe", name]).env("TILERUN_PLUGIN_PATH", path)).stdout;
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn describe_shows_ops_vertices_and_plugins() {
    for (name, start) in [
        ("popsparse.static_matmul", r#"partials "float" or "half" "float" The type of partial sums"#),
        ("popsparse.static_matmul", "available_memory number 0.6 "),
        ("popsparse.dynamic_matmul", "max_density number optional "),
        ("gather.last_dim_grad", "size integer required "),
        ("gather.last_dim_grad", "indices"),
        ("beta::Apply", "worker vertex beta::Apply"),
        ("popops::Cast<float,half>", "to half output, strided"),
        ("needy", "needy.apply"),
        ("needy", "beta"),
    ] {
        let lines = describe(name);
        assert!(lines.iter().any(|line| line.starts_with(start)), "no `{start}` in {lines:#?}");
    }
}

#[test]
fn describe_suggests_the_nearest_name() {
    for (typed, meant) in
        [("popops.sigmiod", "popops.sigmoid"), ("Gather", "gather"), ("popops::Zero<h>", "popops::Zero<")]
    {
        let stderr = exits(1, tilerun().args(["describe", typed])).stderr;
        assert!(stderr.contains(&format!("`{typed}`; did you mean `{meant}")), "{stderr}");
    }
}

#[test]
fn the_schema_has_each_ops_options() {
    let text = exits(0, tilerun().arg("schema").env("TILERUN_PLUGIN_PATH", plugin("faulty"))).stdout;
    let schema: Value = serde_json::from_str(&text).unwrap();
    let rules = schema["properties"]["steps"]["items"]["allOf"].as_array().unwrap();
    let rule = |op: &str| &rules.iter().find(|rule| rule["if"]["properties"]["op"]["const"] == op).unwrap()["then"];
    let options = &rule("faulty.apply")["properties"]["options"];
    assert_eq!(options["properties"]["fault"]["type"], "string");
    assert_eq!(options["additionalProperties"], false);
    assert_eq!(rule("popops.cast")["required"], json!(["options", "inputs"]));
    assert_eq!(rule("popops.add")["properties"]["inputs"]["minItems"], 2);
    assert_eq!(rule("poplin.conv2d")["properties"]["options"]["properties"]["stride"]["items"]["minimum"], 1);
    let counts = |op| ["minItems", "maxItems"].map(|key| rule(op)["properties"]["inputs"][key].as_u64());
    assert_eq!([counts("poplin.matmul"), counts("popops.concat")], [[Some(2), Some(3)], [Some(1), None]]);
}

/// The Python package's tests, which have a validator, compare the schema's verdicts with the command's.
#[test]
fn the_schema_has_the_ranges_and_the_keys_that_exclude_each_other() {
    let schema: Value = serde_json::from_str(&exits(0, tilerun().arg("schema")).stdout).unwrap();
    let tables = &schema["properties"];
    let needed = |table: &Value| -> Value {
        table["oneOf"].as_array().unwrap().iter().map(|choice| choice["required"][0].clone()).collect()
    };
    assert_eq!(needed(&tables["tensors"]["additionalProperties"]), json!(["file", "random", "values"]));
    assert_eq!(needed(&tables["steps"]["items"]), json!(["op", "model", "vertex"]));
    assert_eq!(tables["target"]["allOf"][0]["then"]["properties"]["tiles"], json!({"minimum": 1, "maximum": 65536}));
}

/// `UPDATE_EXPECT=1 cargo test -p tilerun-cli reference` writes the page again.
#[test]
fn the_op_reference_is_current() {
    let page = exits(0, tilerun().args(["ops", "--markdown"])).stdout;
    expect_test::expect_file![checkout().join("docs/ops.md")].assert_eq(&page);
}

#[test]
fn the_manual_lists_every_fit() {
    let target = serde_json::to_value(tilerun::Target::preset("mk2").unwrap()).unwrap();
    let mut tables = "| constant | value | fitted to | what it is |\n| --- | ---: | --- | --- |\n".to_owned();
    for fits::Constant { name, value, group, meaning } in fits::CONSTANTS {
        let value = value.or(target[name].as_f64()).unwrap();
        tables += &format!("| `{name}` | {value} | {group} | {meaning} |\n");
    }
    tables += "\n| made for | choice |\n| --- | --- |\n";
    for fits::Choice { group, file, meaning } in fits::CHOICES {
        assert!(checkout().join(file).exists(), "{file}");
        tables += &format!("| [{group}](../{file}) | {meaning} |\n");
    }
    let path = checkout().join("docs/cycle-model.md");
    let page = std::fs::read_to_string(&path).unwrap();
    let (before, rest) = page.split_once("<!-- fits -->\n").unwrap();
    let (_, after) = rest.split_once("<!-- end of fits -->").unwrap();
    expect_test::expect_file![path].assert_eq(&format!("{before}<!-- fits -->\n{tables}<!-- end of fits -->{after}"));
}
