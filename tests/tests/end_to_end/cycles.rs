//! What must be true of modelled cycles and memory, whatever their exact values.

use tilerun::{Config, DType, Evidence, HeldKind, Profile, Report, Result, Target};

/// Estimates a config that has a line for each of `tensors`, and steps written as `y = op(a, b)` with their options.
fn profile(target: &str, tensors: &[String], steps: &[(&str, &str)]) -> Result<Profile> {
    let step = |&(formula, options): &(&str, &str)| {
        let words: Vec<_> = formula.split([' ', '=', '(', ',', ')']).filter(|word| !word.is_empty()).collect();
        format!(
            "{{ op = {:?}, inputs = {:?}, outputs = {:?}, options = {{ {options} }} }}",
            words[1],
            &words[2..],
            &words[..1]
        )
    };
    let steps = steps.iter().map(step).collect::<Vec<_>>().join(", ");
    let text = format!("target = {{ {target} }}\nsteps = [{steps}]\n[tensors]\n{}", tensors.join("\n"));
    let job = Config::parse(&text, "job.toml", &[])?.compile_for_estimate(&crate::stock_plugins())?;
    job.program.estimate_profile(job.inputs)
}

fn estimate(target: &str, tensors: &[String], steps: &[(&str, &str)]) -> Report {
    profile(target, tensors, steps).unwrap().report
}

/// `random` and `keys` are more keys of those tables, each after a comma.
fn tensor(name: &str, shape: &[usize], random: &str, keys: &str) -> String {
    format!("{name} = {{ random = {{ shape = {shape:?}, seed = 1{random} }}{keys} }}")
}

#[test]
fn no_product_beats_any_presets_peak() {
    let types = [(DType::Half, DType::Half), (DType::Half, DType::Float), (DType::Float, DType::Float)];
    let products = [
        ("poplin.matmul", 0),
        ("popsparse.static_matmul", 8),
        ("popsparse.static_matmul", 16),
        ("popsparse.dynamic_matmul", 16),
    ];
    for preset in Target::preset_names().filter(|&preset| preset != "host") {
        for ((dtype, partials), (op, block)) in types.into_iter().flat_map(|types| products.map(|op| (types, op))) {
            let keys = format!(", dtype = '{dtype}'");
            let w = match block {
                0 => tensor("w", &[256, 256], "", &keys),
                _ => tensor("w", &[256, 256], ", density = 1.0", &format!("{keys}, block = {block}")),
            };
            let target = format!("preset = '{preset}', tiles = 1, tile_bytes = 9000000");
            let x = tensor("x", &[256, 600], "", &keys);
            let report =
                estimate(&target, &[w, x], &[(&format!("y = {op}(w, x)"), &format!("partials = '{partials}'"))]);

            // The multiplying vertex alone, so that the other supersteps hide nothing.
            let is_product = |name: &str| name.contains("MatMul") || name.contains("ConvPartial");
            let cycles: u64 = report
                .vertices
                .iter()
                .filter(|vertex| is_product(&vertex.name))
                .filter_map(|vertex| vertex.cycles)
                .sum();
            let peak = report.target.amp_units(dtype, partials) * if dtype == DType::Half { 4 } else { 1 };
            let rate = report.steps[0].flops / 2.0 / cycles as f64;
            assert!(
                rate <= peak as f64 && rate > peak as f64 / 8.0,
                "{preset} {op} {block} {dtype} {partials}: {rate}"
            );
        }
    }
}

#[test]
fn one_column_leaves_most_workers_of_a_block_vertex_idle() {
    let balance = |op: &str, tiles: usize, columns: usize| {
        let tensors =
            [tensor("w", &[128, 128], ", density = 0.2", ", block = 4"), tensor("x", &[128, columns], "", "")];
        let step = format!("y = popsparse.{op}_matmul(w, x)");
        let report = estimate(&format!("preset = 'bow', tiles = {tiles}"), &tensors, &[(&step, "")]);
        report.vertices.iter().find(|vertex| vertex.name.contains("MatMulBlock")).unwrap().worker_balance.unwrap()
    };
    for op in ["static", "dynamic"] {
        // On many tiles each has few blocks, and most of its time goes on starting.
        let balances = [balance(op, 1, 1), balance(op, 200, 1), balance(op, 1, 12)];
        assert!(balances[0] < 0.4 && balances[1] < 0.85 && balances[2] == 1.0, "{op}: {balances:?}");
    }
}

#[test]
fn a_sparse_embedding_costs_no_more_than_in_proportion_to_its_size() {
    let cycles = |rows: usize| {
        let table = tensor("table", &[rows, 64], ", density = 0.1", "");
        let indices = tensor("indices", &[rows / 10], &format!(", below = {rows}"), "");
        let steps = [("y = popsparse.embedding_slice(table, indices)", "")];
        estimate("preset = 'bow', tiles = 200", &[table, indices], &steps).cycles.unwrap().total
    };
    assert!(cycles(20_000) < 11 * cycles(2000), "{} and {}", cycles(2000), cycles(20_000));
}

#[test]
fn a_long_middle_axis_is_summed_where_it_lies_and_then_in_two_stages() {
    let steps = [("y = popops.reduce(x)", "axis = 1")];
    assert_eq!(profile("preset = 'bow'", &[tensor("x", &[4, 25_000, 8], "", "")], &steps).unwrap().timeline.len(), 3);
    assert_eq!(profile("preset = 'bow'", &[tensor("x", &[4, 8, 25_000], "", "")], &steps).unwrap().timeline.len(), 1);
}

#[test]
fn each_step_says_what_its_cycles_were_compared_with() {
    let tensors = [tensor("x", &[16, 16], "", "")];
    let steps = [("y = poplin.matmul(x, x)", ""), ("y = popops.reduce(y)", ""), ("y = popops.exp(y)", "")];
    let labels =
        |target| estimate(target, &tensors, &steps).steps.iter().map(|step| step.compared_with).collect::<Vec<_>>();
    assert_eq!(labels("preset = 'mk2'"), [Evidence::Hardware, Evidence::VendorModel, Evidence::Nothing].map(Some));
    assert_eq!(labels(""), [None; 3]);
}

#[test]
fn the_peak_lists_all_that_is_on_the_fullest_tile() {
    // The second product runs the first one's plan, on weights of its own.
    let tensors = ["x", "v", "w"].map(|name| tensor(name, &[96, 96], "", ""));
    let steps = [
        ("h = popops.exp(x)", ""),
        ("y = poplin.matmul(h, v)", ""),
        ("z = poplin.matmul(h, w)", ""),
        ("s = popops.add(y, z)", ""),
    ];
    let report = estimate("preset = 'bow', tiles = 6", &tensors, &steps);
    let peak = report.peak.unwrap();
    assert_eq!(Some(peak.contents.iter().map(|held| held.bytes).sum()), report.memory.max_tile_bytes);
    assert_eq!((peak.step, peak.superstep.as_deref()), (2, Some("convolve")));
    let holds = |kind, name| peak.contents.iter().any(|held| held.kind == kind && held.name.as_deref() == Some(name));
    assert!(holds(HeldKind::Input, "x") && holds(HeldKind::Result, "y") && holds(HeldKind::Buffer, "h"), "{peak:?}");
    assert!(!holds(HeldKind::Buffer, "v"), "{peak:?}");
}

#[test]
fn a_crowded_chip_is_planned_again_and_an_overfull_one_is_explained() {
    // Each tile keeps 64 KiB of `other`, of which the product's planner knows nothing.
    let tensors =
        [tensor("other", &[8, 16_384], "", ""), tensor("a", &[128, 128], "", ""), tensor("b", &[128, 128], "", "")];
    let steps = [("e = popops.reduce(other)", "axis = 1"), ("y = poplin.matmul(a, b)", "")];
    let with = |bytes: u64| profile(&format!("preset = 'bow', tiles = 8, tile_bytes = {bytes}"), &tensors, &steps);
    let roomy = with(400_000).unwrap().report;
    assert_eq!(roomy.warnings, [""; 0]);

    let crowded = with(roomy.memory.max_tile_bytes.unwrap() - 1).unwrap().report;
    assert!(crowded.cycles.unwrap().total > roomy.cycles.unwrap().total);
    let warnings = crowded.warnings.join(" ");
    assert!(warnings.contains("planned as if") && warnings.contains("left for code"), "{warnings}");

    let error = with(70_000).unwrap_err().to_string();
    assert!(error.contains("it holds 65536 for the input `other`"), "{error}");
}

#[test]
fn a_chip_that_does_not_exist_is_said_not_to() {
    let warnings = |target| estimate(target, &[tensor("x", &[8], "", "")], &[("y = popops.neg(x)", "")]).warnings;
    assert!(warnings("preset = 'bow', tiles = 2944")[0].contains("1472 tiles, not 2944"));
    assert_eq!(warnings("preset = 'bow', tiles = 1472"), [""; 0]);
}
