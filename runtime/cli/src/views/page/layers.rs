//! A model's layers as a tree, grouped as their names are: `/encoder/layer.3/attention/MatMul`.

use super::tables::SCREENFUL;
use crate::views::{
    steps,
    words::{self, counted},
};
use maud::{Markup, html};
use tilerun::Report;

/// Deeper parts of a name are kept together.
const DEEPEST: usize = 8;
/// The tree is cut off where a branch has less than this share of the time, which bounds its size.
const LEAST_OPENED_SHARE: f64 = 0.001;
const MOST_BRANCHES: usize = 100;

/// A step whose name has been followed down to some branch.
#[derive(Clone, Copy)]
struct Leaf<'a> {
    /// The parts of its name below that branch.
    path: &'a [&'a str],
    seconds: f64,
}

pub fn section(report: &Report) -> Markup {
    let paths: Vec<_> = report.steps.iter().map(|step| path(step.name.as_deref().unwrap_or(&step.op))).collect();
    let has_levels = report.steps.iter().zip(&paths).any(|(step, path)| step.name.is_some() && path.len() > 1);
    let total = steps::total_seconds(report);
    if report.steps.len() <= SCREENFUL || !has_levels || total == 0.0 {
        return html! {};
    }
    let leaves =
        report.steps.iter().zip(&paths).map(|(step, path)| Leaf { path, seconds: steps::seconds(step, report) });
    html! { section #layers { h2 { "Layers" } (branches(&leaves.collect::<Vec<_>>(), total, true)) } }
}

/// Exporters part a name with slashes, and PyTorch with dots.
fn path(name: &str) -> Vec<&str> {
    let separator = if name.contains('/') { '/' } else { '.' };
    name.trim_start_matches(separator).splitn(DEEPEST, separator).collect()
}

/// A line for each first part of the leaves' paths, in the order that they ran.
fn branches(leaves: &[Leaf], total: f64, is_top: bool) -> Markup {
    let mut groups = Vec::<(&str, Vec<Leaf>)>::new();
    for leaf in leaves {
        let (first, path) = leaf.path.split_first().map_or(("itself", &[][..]), |(&first, rest)| (first, rest));
        let has_a_line = groups.len() < MOST_BRANCHES || groups.iter().any(|&(name, _)| name == first);
        let (name, path) = if has_a_line { (first, path) } else { ("others", &[][..]) };
        match groups.iter_mut().find(|(known, _)| *known == name) {
            Some((_, members)) => members.push(Leaf { path, ..*leaf }),
            None => groups.push((name, vec![Leaf { path, ..*leaf }])),
        }
    }
    html! { @for (name, members) in groups { (branch(name, members, total, is_top)) } }
}

fn branch(name: &str, mut leaves: Vec<Leaf>, total: f64, is_top: bool) -> Markup {
    // A level that does not divide the leaves joins the name above it.
    let mut name = name.to_owned();
    while let Some(&next) =
        leaves[0].path.first().filter(|&next| leaves.iter().all(|leaf| leaf.path.first() == Some(next)))
    {
        name = format!("{name} › {next}");
        leaves.iter_mut().for_each(|leaf| leaf.path = &leaf.path[1..]);
    }
    let seconds: f64 = leaves.iter().map(|leaf| leaf.seconds).sum();
    let share = seconds / total;
    let line = html! {
        span.label { (words::clipped_start(&name, 64)) @if leaves.len() > 1 { " " span.note { (counted(leaves.len(), "step")) } } }
        span data-value=(seconds) { (words::time(seconds)) }
        span { (words::percent(share)) }
        meter value=(format!("{share:.3}")) aria-hidden="true" {}
    };
    html! {
        @if share >= LEAST_OPENED_SHARE && leaves.iter().any(|leaf| !leaf.path.is_empty()) {
            details open[is_top && share > 0.5] { summary.branch { (line) } (branches(&leaves, total, false)) }
        } @else {
            .branch { (line) }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_parted_by_its_slashes_or_else_by_its_dots() {
        assert_eq!(path("/encoder/layer.3/MatMul"), ["encoder", "layer.3", "MatMul"]);
        assert_eq!(path("encoder.layer.3"), ["encoder", "layer", "3"]);
    }
}
