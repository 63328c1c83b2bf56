//! When each superstep ran: in modelled time on a chip, in measured time on the host.

use super::words::clipped;
use std::ops::Range;
use tilerun::{Cycles, Profile, Span};

/// A phase's name, and how to find its cycles.
type Phase = (&'static str, fn(Cycles) -> u64);

/// The parts of a superstep on a chip, in the order that they are drawn.
pub const PHASES: [Phase; 3] =
    [("sync", |cycles| cycles.sync), ("exchange", |cycles| cycles.exchange), ("compute", |cycles| cycles.compute)];

/// A span and its place in time, in seconds.
#[derive(Clone)]
pub struct Timed {
    pub span: Span,
    pub time: Range<f64>,
}

impl Timed {
    pub fn seconds(&self) -> f64 {
        self.time.end - self.time.start
    }

    /// The phases that took any time.
    pub fn phases(&self) -> impl Iterator<Item = (&'static str, Range<f64>)> {
        let cycles = self.span.cycles;
        let mut done = 0;
        let at = move |done: u64| self.time.start + self.seconds() * done as f64 / cycles.total as f64;
        PHASES.into_iter().filter(move |(_, part)| part(cycles) > 0).map(move |(name, part)| {
            let start = at(done);
            done = part(cycles).saturating_add(done);
            (name, start..at(done))
        })
    }

    /// Takes in a later span.
    pub fn absorb(&mut self, later: &Self) {
        self.time.end = later.time.end;
        self.span.superstep = None;
        self.span.cycles = self.span.cycles + later.span.cycles;
        self.span.exchange_bytes = self.span.exchange_bytes.saturating_add(later.span.exchange_bytes);
    }
}

/// The spans that took any time. An estimate for the host has none.
pub fn spans(profile: &Profile) -> impl Iterator<Item = Timed> {
    let report = &profile.report;
    let mut now = 0.0;
    let length = move |span: &Span| match report.cycles {
        Some(_) => span.cycles.total as f64 / report.target.clock_hz as f64,
        None if report.host.run_seconds.is_empty() => 0.0,
        None => span.seconds,
    };
    profile.timeline.iter().filter(move |span| length(span) > 0.0).map(move |&span| {
        let start = now;
        now += length(&span);
        Timed { span, time: start..now }
    })
}

/// One span for each step.
pub fn steps(profile: &Profile) -> Vec<Timed> {
    merged(spans(profile), |last, next| last.span.step == next.span.step)
}

/// Joins neighbours for as long as `join` agrees.
pub fn merged(spans: impl IntoIterator<Item = Timed>, join: impl Fn(&Timed, &Timed) -> bool) -> Vec<Timed> {
    let mut merged = Vec::<Timed>::new();
    for next in spans {
        match merged.last_mut() {
            Some(last) if join(last, &next) => last.absorb(&next),
            _ => merged.push(next),
        }
    }
    merged
}

/// A step's supersteps of one name, summed over each time that they ran.
pub struct Total {
    pub sum: Span,
    pub seconds: f64,
    pub runs: u64,
}

/// Every superstep that took any time, the costliest first.
pub fn totals(profile: &Profile) -> Vec<Total> {
    let mut totals = std::collections::BTreeMap::new();
    for timed in spans(profile) {
        let span = timed.span;
        let seconds = timed.seconds();
        let add = |total: &mut Total| {
            total.sum.cycles = total.sum.cycles + span.cycles;
            total.sum.exchange_bytes = total.sum.exchange_bytes.saturating_add(span.exchange_bytes);
            total.seconds += seconds;
            total.runs += 1;
        };
        let name = span.superstep.map(|superstep| &profile.supersteps[superstep].name);
        totals.entry((span.step, name)).and_modify(add).or_insert(Total { sum: span, seconds, runs: 1 });
    }
    let mut totals: Vec<_> = totals.into_values().collect();
    totals.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    totals
}

pub fn name(profile: &Profile, span: &Span) -> String {
    span.superstep.map_or("several supersteps".into(), |superstep| clipped(&profile.supersteps[superstep].name, 64))
}
