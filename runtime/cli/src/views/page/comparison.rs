//! `--compare`: the same program on two targets, side by side.

use super::tables;
use crate::views::{
    groups::{self, Group},
    steps,
    words::{self, Cell},
};
use maud::{Markup, html};
use std::collections::HashMap;
use tilerun::Report;

const MOST_ROWS: usize = 12;

pub fn section(ours: &Report, theirs: &Report) -> Markup {
    let our_times = times(ours);
    let their_times = times(theirs).into_iter().collect::<HashMap<_, _>>();
    let row = |name: &str, [ours, theirs]: [f64; 2]| {
        // An estimate for the host has no times.
        let [ours, theirs] = [ours, theirs].map(|seconds| if seconds > 0.0 { seconds } else { f64::NAN });
        vec![Cell::text(name), Cell::time(ours), Cell::time(theirs), Cell::rate(ours / theirs)]
    };
    let total = row("the whole program", [ours, theirs].map(steps::total_seconds));
    // A model's layers may be fused in other ways on another target.
    let in_both = our_times.iter().filter_map(|(name, seconds)| Some(row(name, [*seconds, *their_times.get(name)?])));
    let rows: Vec<_> = [total].into_iter().chain(in_both.take(MOST_ROWS)).collect();
    let [our_heading, their_heading] = [ours, theirs].map(|report| {
        format!("{}, {}", report.target.preset, if report.cycles.is_some() { "modelled" } else { "measured" })
    });
    let ratio = format!("speed-up on {}", theirs.target.preset);
    html! {
        section #comparison {
            h2 { "Compared with " (theirs.target.preset) }
            p.note { (words::target(theirs)) }
            @for warning in &theirs.warnings { p.warning { strong { "Warning: " } (warning) } }
            (tables::table("Comparison", &["steps", &our_heading, &their_heading, &ratio], &rows))
        }
    }
}

/// The seconds of the steps of each name, the costliest first.
fn times(report: &Report) -> Vec<(String, f64)> {
    let is_model = report.steps.iter().any(|step| step.name.is_some());
    let name =
        |group: &Group| if is_model { steps::name(group, report) } else { words::numbered_step(report, group[0]) };
    let mut sums = HashMap::<String, f64>::new();
    for group in if is_model { groups::alike(report) } else { groups::singles(report) } {
        *sums.entry(name(&group)).or_default() += steps::group_seconds(&group, report);
    }
    let mut times: Vec<_> = sums.into_iter().collect();
    times.sort_by(|a, b| b.1.total_cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
    times
}
