//! `--trace`: the timeline in the Chrome trace format, which Perfetto opens.

use super::{timeline, words};
use serde_json::{Value, json};
use std::{
    io::{self, BufWriter, Write},
    ops::Range,
};
use tilerun::Profile;

/// Shown as the threads of one process.
#[derive(Clone, Copy)]
enum Track {
    Steps = 1,
    Supersteps,
    Phases,
}

pub fn write(profile: &Profile, file: impl Write) -> io::Result<()> {
    let report = &profile.report;
    let clock = if report.cycles.is_some() { "modelled" } else { "measured" };
    let process = format!("{} ({clock} time)", report.target.preset);
    let process = json!({"ph": "M", "pid": 1, "name": "process_name", "args": {"name": process}});
    let tracks = [(Track::Steps, "steps"), (Track::Supersteps, "supersteps"), (Track::Phases, "phases")].map(
        |(track, name)| json!({"ph": "M", "pid": 1, "tid": track as u8, "name": "thread_name", "args": {"name": name}}),
    );
    let steps = timeline::steps(profile).into_iter().map(|timed| {
        let step = &report.steps[timed.span.step];
        let details = json!({
            "step": timed.span.step, "op": step.op, "sparse": step.density.is_some(), "density": step.density,
            "plan": step.plan, "flops": step.flops, "cycles": step.cycles, "compared_with": step.compared_with,
        });
        slice(Track::Steps, &words::step(step), timed.time, details)
    });
    let supersteps = timeline::spans(profile).flat_map(|timed| {
        let span = &timed.span;
        let mut details = json!({"vertices": span.superstep.map(|superstep| &profile.supersteps[superstep].vertices)});
        if report.cycles.is_some() {
            details["cycles"] = span.cycles.total.into();
            details["exchange_bytes"] = span.exchange_bytes.into();
        }
        let whole = slice(Track::Supersteps, &timeline::name(profile, span), timed.time.clone(), details);
        let phases = timed.phases().map(|(name, time)| slice(Track::Phases, name, time, json!({})));
        [whole].into_iter().chain(phases).collect::<Vec<_>>()
    });

    // A long trace is far too large to build in memory as one value.
    let mut file = BufWriter::new(file);
    write!(file, "{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{process}")?;
    tracks.into_iter().chain(steps).chain(supersteps).try_for_each(|event| write!(file, ",\n{event}"))?;
    writeln!(file, "\n]}}")?;
    file.flush()
}

fn slice(track: Track, name: &str, seconds: Range<f64>, details: Value) -> Value {
    // Viewers count in whole nanoseconds, and drop a slice that their rounding makes overlap its neighbour.
    let [start, end] = [seconds.start, seconds.end].map(|time| (time * 1e9).round());
    let length = (end - start) / 1e3;
    let start = start / 1e3;
    json!({"ph": "X", "pid": 1, "tid": track as u8, "name": name, "ts": start, "dur": length, "args": details})
}
