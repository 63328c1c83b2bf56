//! The timeline: a lane of steps, a lane of supersteps, and on a chip a lane for each phase.

use crate::views::{
    steps,
    timeline::{self, PHASES, Timed},
    words::{self, Cell},
};
use maud::{Markup, html};
use plotters::coord::{ranged1d::Ranged, types::RangedCoordf64};
use std::ops::Range;
use tilerun::Profile;

/// Neighbours shorter than this share of the whole are drawn as one.
const FINEST: f64 = 1.0 / 400.0;
/// A bar narrower than this share of the whole has no room for its name on any screen.
const NAMED: f64 = 0.04;

pub fn section(profile: &Profile) -> Markup {
    let report = &profile.report;
    let steps = timeline::steps(profile);
    let Some(end) = steps.last().map(|step| step.time.end) else { return html! {} };
    let is_short = |timed: &Timed| timed.seconds() < end * FINEST;
    let steps = timeline::merged(steps, |last, next| is_short(last) && is_short(next));
    let supersteps = timeline::merged(timeline::spans(profile), |last, next| is_short(last) && is_short(next));
    let phases: Vec<_> = supersteps.iter().flat_map(Timed::phases).collect();

    let place = |time: &Range<f64>| {
        format!("left:{:.2}%;width:{:.2}%", time.start / end * 100.0, (time.end - time.start) / end * 100.0)
    };
    let bar = |timed: &Timed, name: String| {
        let details = format!("{name}\n{}", details(timed));
        html! { div style=(place(&timed.time)) title=(details) { @if timed.seconds() > end * NAMED { bdi { (name) } } } }
    };
    let step_name = |timed: &Timed| {
        let number = timed.span.step;
        let step = &report.steps[timed.span.step];
        let alone = timed.seconds() <= steps::seconds(step, report) * 1.000_001;
        if alone { words::numbered_step(report, number) } else { format!("steps from {number}") }
    };
    html! {
        section #timeline {
            h2 { "Timeline" }
            .lanes {
                span { "steps" }
                .lane.steps tabindex="0" role="group" aria-label="steps" {
                    @for step in &steps { (bar(step, step_name(step))) }
                }
                span { "supersteps" }
                .lane.supersteps tabindex="0" role="group" aria-label="supersteps" {
                    @for timed in &supersteps { (bar(timed, timeline::name(profile, &timed.span))) }
                }
                @if let Some(cycles) = report.cycles {
                    @for (phase, part) in PHASES {
                        span { (phase) " " b { (words::percent(part(cycles) as f64 / cycles.total as f64)) } }
                        .lane.phase.(phase) tabindex="0" role="group" aria-label=(phase) {
                            @for (_, time) in phases.iter().filter(|(name, _)| *name == phase) {
                                div style=(place(time)) title={ (phase) " " (words::time(time.end - time.start)) } {}
                            }
                        }
                    }
                }
                span {}
                .lane.axis {
                    @for tick in RangedCoordf64::from(0.0..end * 0.92).key_points(10) {
                        div style=(format!("left:{:.2}%", tick / end * 100.0)) { (tick_label(tick)) }
                    }
                }
            }
            (super::readout())
        }
    }
}

fn tick_label(seconds: f64) -> String {
    let (value, unit) = words::in_unit(seconds);
    if seconds > 0.0 { format!("{} {unit}", (value * 1e3).round() / 1e3) } else { "0".into() }
}

fn details(timed: &Timed) -> String {
    let time = words::time(timed.seconds());
    let span = &timed.span;
    if span.cycles.total == 0 {
        return time;
    }
    let cycles = Cell::count(span.cycles.total).text;
    let bytes = Cell::bytes(span.exchange_bytes).text;
    format!("{time}, {cycles} cycles, {bytes} exchanged")
}
