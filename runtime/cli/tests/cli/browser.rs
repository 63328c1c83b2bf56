//! The profile page in a real browser.

use crate::layer::Layer;
use serde_json::{Value, json};
use std::{fs, os::unix::fs::MetadataExt, process::Command};

/// What `probe.js` finds in the page, on a screen of this width.
fn probe(layer: &Layer, width: usize, is_dark: bool) -> Value {
    let page = format!("{}<script type=module>{}</script>", layer.read("page.html"), include_str!("probe.js"));
    fs::write(layer.path("probed.html"), page).unwrap();
    // Chromium's window cannot be as narrow as a phone, but a frame can.
    let listen = "onmessage = (event) => { document.querySelector('output').textContent = event.data; };";
    let frame = format!("<script>{listen}</script><output></output><iframe src=probed.html width={width} height=900>");
    fs::write(layer.path("frame.html"), frame).unwrap();
    let is_root = layer.path("frame.html").metadata().unwrap().uid() == 0;
    let output = Command::new("chromium")
        .args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"])
        .args(["--disable-background-networking", "--disable-component-update", "--window-size=1400,1000"])
        .args(["--virtual-time-budget=5000", "--dump-dom"])
        .args(is_root.then_some("--no-sandbox"))
        .args(is_dark.then_some("--blink-settings=preferredColorScheme=0"))
        .arg(format!("--user-data-dir={}", layer.path("browser").display()))
        .arg(layer.path("frame.html"))
        .output()
        .expect("chromium should be on PATH");
    let dump = String::from_utf8_lossy(&output.stdout);
    let findings = dump.split_once("<output>").and_then(|(_, rest)| rest.split_once("</output>"));
    serde_json::from_str(findings.unwrap_or_else(|| panic!("{}", String::from_utf8_lossy(&output.stderr))).0).unwrap()
}

/// One figure of each item of a list in a report.
fn each(list: &Value, pointer: &str) -> Vec<u64> {
    list.as_array().unwrap().iter().map(|item| item.pointer(pointer).unwrap().as_u64().unwrap()).collect()
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_draws_and_sorts_on_a_desk_and_on_a_phone_in_the_dark() {
    let layer = Layer::new(1);
    for (preset, heat_cells) in [("bow", 3 * 16), ("host", 0)] {
        layer.call(&format!("run --set target.preset={preset} --report report.json --profile page.html"));
        // On the chip the third column is the cycles; on the host the second and last is the instances.
        let mut rising =
            each(&layer.json("report.json")["vertices"], if preset == "bow" { "/cycles" } else { "/count" });
        rising.sort_unstable();
        let falling: Vec<_> = rising.iter().rev().collect();
        for (width, is_dark) in [(1200, false), (375, true)] {
            let found = probe(&layer, width, is_dark);
            let expected = json!({
                "nameIsText": true, "overflows": false, "ticksOverlap": false, "namesStayInSight": true,
                "focusIsInSight": true,
                "isDark": is_dark, "steps": 2, "heatCells": heat_cells, "patterns": 1,
            });
            assert_eq!((&found["looks"], &found["sorted"]), (&expected, &json!([falling, rising])));
        }
    }
}

#[test]
#[ignore = "needs Chromium"]
fn the_pages_figures_are_the_reports_and_its_parts_are_the_plans() {
    let layer = Layer::new(2);
    for op in ["static", "dynamic"] {
        let settings = format!("--set steps.0.op=popsparse.{op}_matmul --set tensors.x.random.shape.1=2");
        layer.call(&format!("estimate {settings} --report report.json --profile page.html"));
        let found = probe(&layer, 1200, false);
        let report = layer.json("report.json");
        let figures = json!({
            "headline": report["cycles"]["total"],
            "steps": each(&report["steps"], "/cycles/total"),
            "evidence": ["hardware", "nothing", "nothing"],
            "held": each(&report["peak"]["contents"], "/bytes"),
        });
        assert_eq!(found["figures"], figures);

        // "static: 1 slices of 2 columns, each in 2 bands on 16 tiles", or "dynamic: 8x2x1 tiles, …"
        let words = report["steps"][0]["plan"].as_str().unwrap().split(|c: char| !c.is_ascii_digit());
        let plan: Vec<u64> = words.filter_map(|word| word.parse().ok()).collect();
        let parts = if op == "static" { plan[3] } else { plan[0] * plan[1] };
        assert_eq!(found["parts"], json!({"drawn": parts, "outlines": parts, "downGoesDown": true}));

        let [tile, step] = [0, 1].map(|index| found["byKeyboard"][index].as_str().unwrap());
        assert!(tile.starts_with("tile 9: ") && step.starts_with("2: y = popops.relu(y): "), "{tile}; {step}");
    }
}

#[test]
#[ignore = "needs Chromium"]
fn many_layers_are_grouped_by_their_names() {
    let layer = Layer::new(24);
    let name = |step: usize| format!("--set steps.{step}.name=/net/block.{}/relu.{}", (step - 1) / 6 * 5, step % 6);
    let names: Vec<_> = (1..=24).map(name).collect();
    layer.call(&format!("estimate {} --report report.json --profile page.html", names.join(" ")));
    let cycles = each(&layer.json("report.json")["steps"], "/cycles/total");
    let blocks = cycles[1..].chunks(6).enumerate().map(|(block, steps)| {
        json!([format!("block.{} 6 steps", 5 * block), (steps.iter().sum::<u64>() as f64 / 1.85).round() as u64])
    });
    let found = probe(&layer, 1200, false);
    assert_eq!(found["nanosecondsOfBlocks"], json!(blocks.collect::<Vec<_>>()));
    assert_eq!(found["stepsOfOps"], json!({"popops.relu": 24, "popsparse.static_matmul": 1}));
    // Each block has six steps, and the names sort as their numbers do.
    assert_eq!(found["filtered"], json!({"rows": 6, "count": "6 of 25 rows"}));
    assert_eq!(found["sortedByName"], json!({"scrolled": 0, "blocks": [0, 5, 10, 15]}));
}
