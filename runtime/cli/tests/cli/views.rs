//! The summary, `--trace` and `--profile`.

use crate::layer::Layer;
use serde_json::{Value, json};
use std::{fs, os::unix::fs::MetadataExt, process::Command};

#[test]
fn the_summary_gives_the_reports_figures() {
    let layer = Layer::new(1);
    let summary = layer.call("run --report report.json");
    let report = layer.json("report.json");
    for (label, cycles) in [("0:", &report["steps"][0]["cycles"]), ("total", &report["cycles"])] {
        let line = summary.lines().find(|line| line.starts_with(label)).unwrap().replace(',', "");
        let share = cycles["compute"].as_f64().unwrap() / cycles["total"].as_f64().unwrap();
        assert!(line.contains(&format!(" {} ", cycles["total"])), "{line}");
        assert!(line.contains(&format!(" {:.0}% ", share * 100.0)), "{line}");
    }
    assert!(summary.contains(report["steps"][0]["plan"].as_str().unwrap()));
    assert!(summary.contains("Simulating") && !summary.contains('\u{1b}'), "{summary}");

    let summary = layer.call("run --set target.preset=host --repeat 2");
    assert!(summary.contains("GFLOP/s") && !summary.contains("Simulating"), "{summary}");
}

#[test]
fn a_long_program_has_a_short_summary_that_sums_like_steps() {
    let summary = Layer::new(200).call("estimate");
    assert!(summary.lines().count() < 30, "{summary}");
    assert!(summary.contains("static_matmul") && summary.contains("200 × popops.relu"), "{summary}");
}

#[test]
fn the_bottleneck_follows_the_target() {
    let layer = Layer::new(1);
    for (phase, settings) in [
        ("sync", "target.sync_cycles=1000000"),
        ("exchange", "target.exchange_latency_cycles=1000000"),
        ("compute", "target.tiles=1"),
    ] {
        let summary = layer.call(&format!("estimate --set {settings}"));
        assert!(summary.contains(&format!("The bottleneck is {phase},")), "{summary}");
    }
}

/// Where one track ends, in microseconds. Its slices must follow each other without gap or overlap.
fn end_of_track(trace: &Value, track: u8) -> f64 {
    let events = trace["traceEvents"].as_array().unwrap();
    events.iter().filter(|event| event["ph"] == "X" && event["tid"] == track).fold(0.0, |now, event| {
        assert!((event["ts"].as_f64().unwrap() - now).abs() < 1e-6, "{event} does not start at {now}");
        now + event["dur"].as_f64().unwrap()
    })
}

#[test]
fn a_trace_spans_modelled_time_on_a_chip_and_measured_time_on_the_host() {
    let layer = Layer::new(2);
    layer.call("estimate --report report.json --trace trace.json");
    let modelled = layer.json("report.json")["cycles"]["total"].as_f64().unwrap() / 1850.0;
    for track in 1..=3 {
        assert!((end_of_track(&layer.json("trace.json"), track) - modelled).abs() < 1e-3);
    }

    layer.call("run --set target.preset=host --report report.json --trace trace.json");
    let run = layer.json("report.json")["host"]["run_seconds"][0].as_f64().unwrap() * 1e6;
    let measured = end_of_track(&layer.json("trace.json"), 2);
    assert!(0.0 < measured && measured <= run, "{measured} of {run}");
}

#[test]
fn a_view_that_cannot_be_written_leaves_every_file_as_it_was() {
    let layer = Layer::new(0);
    fs::write(layer.path("page.html"), "earlier").unwrap();
    fs::create_dir(layer.path("folder")).unwrap();
    assert_eq!(layer.attempt("run --profile page.html --trace folder").status.code(), Some(1));
    assert_eq!(layer.read("page.html"), "earlier");
    assert!(!layer.path("y.npy").exists());
}

#[test]
fn a_program_without_figures_has_views_too() {
    let layer = Layer::new(0);
    for settings in ["--set target.preset=host", "--set steps=[] --set outputs={}"] {
        let summary = layer.call(&format!("estimate --profile page.html --trace trace.json {settings}"));
        let page = layer.read("page.html");
        assert!(page.contains("Nothing was timed") && !(page + &summary).contains("NaN"));
        assert_eq!(end_of_track(&layer.json("trace.json"), 1), 0.0);
    }
}

/// What `probe.js` finds in the page.
fn probe(layer: &Layer) -> Value {
    let page = format!("{}<script type=module>{}</script>", layer.read("page.html"), include_str!("probe.js"));
    fs::write(layer.path("probed.html"), page).unwrap();
    let is_root = layer.path("probed.html").metadata().unwrap().uid() == 0;
    let output = Command::new("chromium")
        .args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"])
        .args(["--disable-background-networking", "--disable-component-update", "--window-size=1200,900", "--dump-dom"])
        .args(is_root.then_some("--no-sandbox"))
        .arg(format!("--user-data-dir={}", layer.path("browser").display()))
        .arg(layer.path("probed.html"))
        .output()
        .expect("chromium should be on PATH");
    let dump = String::from_utf8_lossy(&output.stdout);
    let findings = dump.split_once("<output>").and_then(|(_, rest)| rest.split_once("</output>"));
    serde_json::from_str(findings.unwrap_or_else(|| panic!("{}", String::from_utf8_lossy(&output.stderr))).0).unwrap()
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_draws_and_sorts_in_chromium() {
    let layer = Layer::new(1);
    for (preset, heat_cells) in [("bow", 3 * 16), ("host", 0)] {
        layer.call(&format!("run --set target.preset={preset} --report report.json --profile page.html"));
        let report = layer.json("report.json");
        // On the chip the third column is the cycles; on the host the second and last is the instances.
        let key = if preset == "bow" { "cycles" } else { "count" };
        let mut rising: Vec<_> = report["vertices"].as_array().unwrap().iter().map(|row| row[key].as_u64()).collect();
        rising.sort();
        let falling: Vec<_> = rising.iter().rev().collect();
        let expected = json!({
            "nameIsText": true, "overflows": false, "steps": 2, "heatCells": heat_cells, "patterns": 1,
            "firstClick": falling, "secondClick": rising,
        });
        assert_eq!(probe(&layer), expected);
    }
}
