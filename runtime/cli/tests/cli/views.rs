//! The summary, `--trace` and `--profile`.

use crate::layer::Layer;
use serde_json::Value;
use std::fs;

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
fn the_summary_names_the_costliest_step_and_says_how_far_to_trust_it() {
    let summary = Layer::new(200).call("estimate --set target.tiles=2000");
    assert!(summary.contains("The costliest steps are 200 × popops.relu,"), "{summary}");
    assert!(summary.contains("compared with hardware, 9") && summary.contains("% with nothing."), "{summary}");
    assert!(summary.contains("Of all cycles,"), "{summary}");
    assert!(summary.contains("Warning: A real bow has 1472 tiles"), "{summary}");
}

#[test]
fn the_page_labels_its_times_and_shows_what_it_is_compared_with() {
    let layer = Layer::new(1);
    layer.call("run --set target.preset=host --repeat 3 --compare mk2 --profile page.html");
    let page = layer.read("page.html");
    for text in ["the fastest of 3 runs", "the last run", "Compared with mk2", "host, measured", "mk2, modelled"] {
        assert!(page.contains(text), "{text}");
    }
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
        let output = layer.attempt(&format!("estimate --profile page.html --trace trace.json {settings}"));
        assert!(output.status.success(), "{output:?}");
        let summary = String::from_utf8(output.stdout).unwrap();
        let page = layer.read("page.html");
        assert!(page.contains("Nothing was timed") && !(page + &summary).contains("NaN"));
        assert_eq!(end_of_track(&layer.json("trace.json"), 1), 0.0);
    }
}
