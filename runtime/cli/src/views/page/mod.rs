//! `--profile`: one HTML file that needs nothing else. Every part has a limit, so that the page stays small.

mod comparison;
mod gantt;
mod layers;
mod memory;
mod pattern;
mod tables;
mod tiles;

use super::{
    bottleneck, evidence, steps,
    words::{self, Cell},
};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use tilerun::{Profile, Report};

/// `other` is the same program's report for another target.
pub fn render(profile: &Profile, other: Option<&Report>, title: &str) -> String {
    let report = &profile.report;
    let bottleneck = bottleneck::sentences(profile).join(" ");
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · tilerun profile" }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                header { h1 { (title) } p.note { (words::target(report)) } }
                p #bottleneck { (if bottleneck.is_empty() { "Nothing was timed or counted." } else { &bottleneck }) }
                @for warning in &report.warnings { p.warning { strong { "Warning: " } (warning) } }
                (headlines(report))
                @for note in [evidence::sentence(report), steps::sparse_share(report)].iter().flatten() { p.note { (note) } }
                @if let Some(other) = other { (comparison::section(report, other)) }
                (gantt::section(profile))
                (tables::ops(report))
                (tiles::chips(profile))
                (tiles::section(profile))
                (memory::section(profile))
                (layers::section(report))
                (tables::steps(report))
                (tables::vertices(report))
                (tables::supersteps(profile))
                (pattern::section(profile))
                footer.note { (words::cpu_time(report)) " Made by tilerun " (env!("CARGO_PKG_VERSION")) "." }
                script type="module" { (PreEscaped(include_str!("sort.js"))) }
                script type="module" { (PreEscaped(include_str!("filter.js"))) }
                script type="module" { (PreEscaped(include_str!("explore.js"))) }
            }
        }
    };
    page.into_string()
}

fn headlines(report: &Report) -> Markup {
    let seconds = steps::total_seconds(report);
    let rate = report.steps.iter().map(|step| step.flops).sum::<f64>() / seconds;
    let figures = match (report.cycles, report.memory.max_tile_bytes.zip(report.memory.fullest_tile)) {
        (Some(cycles), Some((bytes, tile))) => {
            let full = words::percent(bytes as f64 / report.target.tile_bytes as f64);
            let mut figures = vec![
                (Cell::count(cycles.total), "cycles".into()),
                (Cell::time(seconds), "modelled time".into()),
                (Cell::rate(rate / 1e12), "useful TFLOP/s".into()),
                (Cell::bytes(bytes), format!("on tile {tile}, the fullest ({full} of its memory)")),
            ];
            if report.target.ipus > 1 {
                let share = Cell::share(cycles.links as f64 / cycles.total as f64);
                figures.push((share, "of the cycles wait for links between chips".into()));
            }
            if cycles.host > 0 {
                let streaming = Cell::time(cycles.host as f64 / report.target.clock_hz as f64);
                figures.push((streaming, "more for the host's streams".into()));
            }
            figures
        }
        _ if report.host.run_seconds.is_empty() => Vec::new(),
        _ => {
            let runs = &report.host.run_seconds;
            let mut figures = vec![
                (
                    Cell::time(seconds),
                    if runs.len() > 1 { "the last run, which this page shows" } else { "measured time" }.into(),
                ),
                (Cell::rate(rate / 1e9), "useful GFLOP/s".into()),
                (Cell::time(report.host.compile_seconds), "planning".into()),
                (Cell::bytes(report.host.tensor_bytes), "of tensors".into()),
            ];
            if runs.len() > 1 {
                let fastest = Cell::time(runs.iter().copied().fold(f64::INFINITY, f64::min));
                figures.insert(0, (fastest, format!("the fastest of {}", words::counted(runs.len(), "run"))));
            }
            figures
        }
    };
    html! {
        .headlines { @for (figure, meaning) in figures { div { strong { (figure.text) } span.note { (meaning) } } } }
    }
}

/// Where `explore.js` says what the pointer or the arrow keys are on, in the element before it.
fn readout() -> Markup {
    html! { p.readout.note aria-live="polite" {} }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tilerun::{Array, Pattern, Program, Step, Target};

    #[test]
    fn the_fullest_tile_keeps_names_whole_and_says_if_its_superstep_was_skipped() {
        let x = Array::dense(&[4], vec![0f32; 4]).unwrap();
        let builder = Program::builder(Target::preset("bow").unwrap()).input("a`b", x.outline());
        let builder = builder.step(Step::new("popops.relu", ["a`b"], ["y`"]));
        let program = builder.compile(&crate::plugins::find_plugins(&[]).unwrap()).unwrap();
        let mut profile = program.estimate_profile([("a`b", &x)]).unwrap();
        let page = render(&profile, None, "");
        assert!(page.contains("the input “a`b”") && page.contains("the result “y`”") && !page.contains("did not run"));
        profile.timeline.clear();
        assert!(render(&profile, None, "").contains("did not run"));
    }

    #[test]
    fn the_largest_profile_makes_a_small_page() {
        let name = "<\"&>".repeat(500);
        let side = 512;
        let mut columns: Vec<Vec<u32>> = vec![Vec::new(); side];
        for (row, columns) in columns.iter_mut().enumerate() {
            columns.extend((0..side).filter(|column| (row * row + column * column * row) % 7 < 2).map(|at| at as u32));
        }
        let offsets = (0..=side).map(|row| columns[..row].iter().map(|row| row.len() as u32).sum()).collect();
        let pattern = Pattern::new([side; 2], 1, offsets, columns.concat()).unwrap();
        let w = Array::sparse(pattern, vec![1f32; columns.concat().len()]).unwrap();
        let x = Array::dense(&[side, 4], vec![0f32; side * 4]).unwrap();
        let builder =
            Program::builder(Target::preset("bow").unwrap()).input(&name, w.outline()).input("x", x.outline());
        let builder = builder.step(Step::new("popsparse.static_matmul", [&*name, "x"], [&name]));
        let program = builder.compile(&crate::plugins::find_plugins(&[]).unwrap()).unwrap();
        let mut profile = program.estimate_profile([("x", &x); 0]).unwrap();

        let count = 100_000;
        let span = *profile.timeline.iter().max_by_key(|span| span.cycles.total).unwrap();
        profile.report.steps = vec![profile.report.steps[0].clone(); 2_000];
        for (number, step) in profile.report.steps.iter_mut().enumerate() {
            step.name = Some(format!("/{}/{name}{number}", number / 9));
            step.plan = "a plan ".repeat(100);
        }
        profile.supersteps = vec![profile.supersteps[span.superstep.unwrap()].clone(); count];
        profile.timeline = vec![span; count];
        for (place, span) in profile.timeline.iter_mut().enumerate() {
            span.step = place / 50;
            span.superstep = Some(place);
        }
        profile.tiles = profile.tiles.iter().copied().cycle().take(tilerun_model::limits::TILES).collect();
        profile.partitions = vec![profile.partitions[0].clone(); 2_000];
        profile.partitions.iter_mut().enumerate().for_each(|(step, partition)| partition.step = step);

        let page = render(&profile, Some(&profile.report), "largest");
        assert!(page.len() < 5_000_000, "{} bytes", page.len());
        assert!(super::super::summary::render(&profile).lines().count() < 30);
    }
}
