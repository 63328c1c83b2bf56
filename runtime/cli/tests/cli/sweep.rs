//! `sweep`.

use crate::{layer::Layer, tilerun};
use std::fs;

fn records(layer: &Layer, name: &str) -> Vec<Vec<String>> {
    let reader = csv::ReaderBuilder::new().has_headers(false).from_path(layer.path(name)).unwrap();
    reader.into_records().map(|record| record.unwrap().iter().map(String::from).collect()).collect()
}

#[test]
fn rows_come_in_order_and_agree_with_single_estimates() {
    let layer = Layer::new(1);
    let varied = "--vary target.tiles=8,4 --vary tensors.x.random.shape=[128,64],[128,8]";
    layer.call(&format!("sweep --set target.preset=mk1 {varied} --jobs 3 --csv new/sweep.csv"));
    let heading =
        "target.tiles tensors.x.random.shape cycles max_tile_bytes error seconds compute exchange sync plan warnings";
    let mut expected: Vec<Vec<String>> = vec![heading.split(' ').map(String::from).collect()];
    for (tiles, shape) in [("8", "[128,64]"), ("8", "[128,8]"), ("4", "[128,64]"), ("4", "[128,8]")] {
        let settings = format!("--set target.tiles={tiles} --set tensors.x.random.shape={shape}");
        layer.call(&format!("estimate --set target.preset=mk1 {settings} --report report.json"));
        let report = layer.json("report.json");
        let cycles = |part: &str| report["cycles"][part].to_string();
        let seconds = report["cycles"]["total"].as_f64().unwrap() / report["target"]["clock_hz"].as_f64().unwrap();
        let plans = report["steps"].as_array().unwrap().iter().map(|step| step["plan"].as_str().unwrap());
        expected.push(vec![
            tiles.into(),
            shape.into(),
            cycles("total"),
            report["memory"]["max_tile_bytes"].to_string(),
            String::new(),
            seconds.to_string(),
            cycles("compute"),
            cycles("exchange"),
            cycles("sync"),
            plans.filter(|plan| !plan.is_empty()).collect::<Vec<_>>().join(" | "),
            String::new(),
        ]);
    }
    assert_eq!(records(&layer, "new/sweep.csv"), expected);
}

#[test]
fn the_host_is_timed_and_tied_keys_vary_together() {
    let layer = Layer::new(0);
    let varied = "--vary tensors.x.random.shape.1,target.tiles=8,(16,4) --vary target.preset=host,mk1";
    layer.call(&format!("sweep {varied} --repeat 2 --csv sweep.csv --plot sweep.svg"));
    let rows = records(&layer, "sweep.csv");
    let values: Vec<_> = rows[1..].iter().map(|row| row[..3].join(" ")).collect();
    assert_eq!(values, ["8 8 host", "8 8 mk1", "16 4 host", "16 4 mk1"]);
    for row in &rows[1..] {
        assert_eq!(row[3].is_empty(), row[2] == "host", "{row:?}");
        assert!(row[6].parse::<f64>().unwrap() > 0.0, "{row:?}");
    }
    let svg = layer.read("sweep.svg");
    assert!(svg.contains("time") && svg.contains("preset = host") && !svg.contains("tiles ="));
}

#[test]
fn a_misfit_is_recorded_and_is_no_failure() {
    let layer = Layer::new(0);
    for (values, fitting) in [("64,600000,65", &[false, true, false][..]), ("64", &[false])] {
        layer.call(&format!("sweep --vary target.tile_bytes={values} --csv sweep.csv --plot sweep.svg"));
        let rows = records(&layer, "sweep.csv");
        let found: Vec<_> = rows[1..].iter().map(|row| (!row[1].is_empty(), row[3].contains("bytes"))).collect();
        assert_eq!(found, fitting.iter().map(|&fits| (fits, !fits)).collect::<Vec<_>>());
        assert_eq!(layer.read("sweep.svg").matches("<circle").count(), fitting.iter().filter(|&&fits| fits).count());
    }
}

#[test]
fn a_mistake_leaves_the_earlier_table() {
    let layer = Layer::new(0);
    fs::write(layer.path("sweep.csv"), "earlier").unwrap();
    for (arguments, cause) in [
        ("--vary target.tilez=1,2", "`tilez`"),
        ("--vary target.tiles=4,many", "many"),
        ("--vary steps.0.op=popsparse.static_matmul,popsparse.nonesuch", "nonesuch"),
        ("--vary target.tiles=4 --vary target.tiles=8", "twice"),
        ("--vary tensors.z.file=layer.toml,absent.mtx", "absent.mtx"),
        ("--vary target.tiles=4,8 --set tensors.x.random.shape=[77,4]", "77"),
        ("--vary target.tiles=4 --plot sweep.csv", "same file"),
    ] {
        let output = layer.attempt(&format!("sweep --csv sweep.csv {arguments}"));
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && message.contains(cause), "{arguments}: {message}");
        assert_eq!(layer.read("sweep.csv"), "earlier");
    }
}

#[test]
fn values_stay_text_in_the_table_and_the_plot() {
    let layer = Layer::new(0);
    let varied = "--vary target.tiles=4,8 --vary outputs.y==1+1,@<img>&\u{7}.npy";
    layer.call(&format!("sweep {varied} --csv sweep.csv --plot sweep.svg"));
    let rows = records(&layer, "sweep.csv");
    assert_eq!([&rows[1][1], &rows[2][1]], ["'=1+1", "'@<img>&\u{7}.npy"]);
    let svg = layer.read("sweep.svg");
    assert!(svg.contains("&lt;img&gt;&amp;") && !svg.contains("<img") && !svg.contains('\u{7}'));
}

#[test]
fn the_example_finds_where_sparse_overtakes_dense() {
    let folder = tempfile::tempdir().unwrap();
    let output = tilerun()
        .args(["sweep", concat!(env!("CARGO_MANIFEST_DIR"), "/../../config/crossover.toml"), "--by-step", "--csv"])
        .arg(folder.path().join("crossover.csv"))
        .args(["--vary", "tensors.sparse.random.density=0.01,0.8"])
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains("passes from “0: popsparse.static_matmul” to “1: poplin.matmul”"), "{output:?}");
}
