//! What fills the fullest tile.

use super::tables;
use crate::views::words::{self, Cell};
use maud::{Markup, html};
use tilerun::{HeldReport, PeakReport, Profile};

pub fn section(profile: &Profile) -> Markup {
    let report = &profile.report;
    let (Some(peak), Some(tile)) = (&report.peak, report.memory.fullest_tile) else { return html! {} };
    let contents: u64 = peak.contents.iter().map(|held| held.bytes).sum();
    let row = |held: &HeldReport| {
        vec![
            Cell::text(words::clipped(&quoted(held), 200)),
            Cell::bytes(held.bytes),
            Cell::share(held.bytes as f64 / contents as f64),
            Cell::text(held.step.map(|step| words::numbered_step(report, step)).unwrap_or_default()),
        ]
    };
    let rows: Vec<_> = peak.contents.iter().map(row).collect();
    html! {
        section #memory {
            h2 { "The fullest tile" }
            p.note {
                "Tile " (tile) " is fullest "
                @match &peak.superstep {
                    Some(name) => { "during “" (words::clipped(name, 64)) "” of step " }
                    None => "after step ",
                }
                (words::numbered_step(report, peak.step)) "."
                @if was_skipped(peak, profile) { " That superstep did not run this time, but it needs its room all the same." }
            }
            (tables::table("The fullest tile", &["it holds", "bytes", "share", "made by step"], &rows))
        }
    }
}

/// With the page's quotation marks round its name, which may itself have backticks.
fn quoted(held: &HeldReport) -> String {
    let text = held.to_string();
    match text.strip_suffix('`').and_then(|text| text.split_once('`')) {
        Some((kind, name)) => format!("{kind}“{name}”"),
        None => text,
    }
}

/// Whether the peak is in a branch that was not taken. A span that names no superstep may stand for any.
fn was_skipped(peak: &PeakReport, profile: &Profile) -> bool {
    let mut spans = profile.timeline.iter().filter(|span| span.step == peak.step);
    peak.superstep.as_ref().is_some_and(|name| {
        !spans.any(|span| span.superstep.is_none_or(|superstep| profile.supersteps[superstep].name == *name))
    })
}
