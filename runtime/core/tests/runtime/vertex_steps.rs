use crate::fixture::*;
use serde_json::json;
use tilerun::{Program, Result, Step};

fn compile(step: Step) -> Result<Program> {
    build(Program::builder(chip(4)).input("x", counting(&[2, 12]).outline()).step(step))
}

fn scale() -> Step {
    Step::vertex("test::Scale").field("x", "x").field("y", "y").field("factor", 0.5)
}

#[test]
fn tensors_are_shared_out_along_an_axis() {
    let by_columns =
        scale().field("x", json!({"tensor": "x", "axis": 1})).field("y", json!({"tensor": "y", "axis": 1}));
    for (step, tiles, instances, cycles) in
        [(scale(), 2, 2, 72), (by_columns.clone(), 4, 4, 36), (by_columns.spread(2, 6), 2, 12, 12)]
    {
        let (y, report) = run::<f32>(&compile(step).unwrap(), &counting(&[2, 12]));
        assert!(y.iter().enumerate().all(|(index, &y)| y == index as f32 / 2.0));
        assert_eq!(
            (report.tiles_used, report.vertices[0].count, report.cycles.unwrap().compute),
            (tiles, instances, cycles)
        );
    }
}

#[test]
fn an_in_out_field_works_on_a_copy_and_a_whole_input_reaches_every_instance() {
    let step = Step::vertex("test::AddTo")
        .field("total", json!({"tensor": "y", "from": "x"}))
        .field("terms", json!({"tensor": "x", "whole": true}));
    let y = run::<f32>(&compile(step).unwrap(), &counting(&[2, 12])).0;
    assert!(y.iter().enumerate().all(|(index, &y)| y == index as f32 + 276.0));
}

#[test]
fn mistakes_are_named() {
    let refused = |step, expected| assert_refused(compile(step), expected);
    refused(Step::vertex("demo::Scale"), "No plugin `demo` is loaded");
    refused(Step::vertex("test::Scael"), "did you mean `test::Scale`");
    refused(Step::vertex("test::Scale"), "field `x`: it needs a value: float input");
    refused(scale().field("factr", 1), "did you mean `factor`");
    refused(scale().field("factor", "big"), "expected f32, not \"big\"");
    refused(scale().field("x", json!({"tensor": "x", "axes": 1})), "did you mean `axis`");
    refused(scale().field("x", json!({"tensor": "x", "axis": 2})), "[2, 12] has no axis 2");
    refused(scale().field("y", json!({"tensor": "y", "whole": true})), "only an input can be `whole`");
    refused(scale().spread(5, 1), "tiles must be 1 to 4, not 5");
    refused(scale().option("colour", 1), "go with `op`");
}
