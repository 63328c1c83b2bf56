//! Figures and names as people read them.

use crate::terminal::plain;
use indicatif::{HumanBytes, HumanCount};
use tilerun::{Report, StepReport};

/// A table's cell: its text and, if it is a figure, the value that it sorts by.
pub struct Cell {
    pub text: String,
    pub value: Option<f64>,
}

impl Cell {
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), value: None }
    }

    /// A ratio with nothing to divide by is shown as a dash.
    fn figure(value: f64, text: String) -> Self {
        if value.is_finite() { Self { text, value: Some(value) } } else { Self { text: "-".into(), value: Some(0.0) } }
    }

    pub fn count(number: u64) -> Self {
        Self::figure(number as f64, HumanCount(number).to_string())
    }

    pub fn bytes(number: u64) -> Self {
        Self::figure(number as f64, HumanBytes(number).to_string())
    }

    pub fn time(seconds: f64) -> Self {
        Self::figure(seconds, time(seconds))
    }

    pub fn share(share: f64) -> Self {
        Self::figure(share, percent(share))
    }

    pub fn rate(rate: f64) -> Self {
        Self::figure(if rate > 0.0 { rate } else { f64::NAN }, three_digits(rate))
    }
}

pub fn time(seconds: f64) -> String {
    let (value, unit) = in_unit(seconds);
    format!("{} {unit}", three_digits(value))
}

/// A time in the largest unit of which it has at least one.
pub fn in_unit(seconds: f64) -> (f64, &'static str) {
    let units = [(1.0, "s"), (1e3, "ms"), (1e6, "µs")].map(|(scale, unit)| (seconds * scale, unit));
    units.into_iter().find(|&(value, _)| value >= 0.9995).unwrap_or((seconds * 1e9, "ns"))
}

pub fn percent(share: f64) -> String {
    if share > 0.0 && share < 0.005 { "<1%".into() } else { format!("{:.0}%", share * 100.0) }
}

pub fn three_digits(value: f64) -> String {
    let decimals = if value == 0.0 { 0.0 } else { (2.0 - value.abs().log10().floor()).clamp(0.0, 9.0) };
    format!("{value:.*}", decimals as usize)
}

/// `1 tile`, `1,472 tiles`.
pub fn counted(number: usize, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(number as u64), if number == 1 { "" } else { "s" })
}

/// Someone else's text on one line of at most `limit` characters.
pub fn clipped(text: &str, limit: usize) -> String {
    let text = plain(text);
    if text.chars().count() <= limit { text } else { text.chars().take(limit - 1).chain(['…']).collect() }
}

/// Like [`clipped`], but it keeps the end, where one layer's name differs from the next.
pub fn clipped_start(text: &str, limit: usize) -> String {
    let text = plain(text);
    match text.chars().count().checked_sub(limit) {
        None | Some(0) => text,
        Some(excess) => ['…'].into_iter().chain(text.chars().skip(excess + 1)).collect(),
    }
}

/// Like [`clipped`], but it keeps both ends, since long names may differ at either.
fn clipped_middle(text: &str, limit: usize) -> String {
    let characters: Vec<_> = plain(text).chars().collect();
    if characters.len() <= limit {
        return characters.into_iter().collect();
    }
    let start = limit / 3;
    let end = limit - limit / 3 - 1;
    characters[..start].iter().chain(&['…']).chain(&characters[characters.len() - end..]).collect()
}

/// The name that a model or a config gives a step.
pub fn layer(name: &str) -> String {
    clipped_start(name, 160)
}

/// `popsparse.static_matmul, sparse (10% stored)`.
pub fn op(op: &str, density: Option<f64>) -> String {
    let sparse = density.map(|density| format!(", sparse ({} stored)", percent(density)));
    clipped(op, 64) + &sparse.unwrap_or_default()
}

/// The step's name, or else `y = popsparse.static_matmul(w, x)`.
pub fn step(step: &StepReport) -> String {
    if let Some(name) = &step.name {
        return layer(name);
    }
    if step.inputs.is_empty() && step.outputs.is_empty() {
        return clipped(&step.op, 64);
    }
    let list = |names: &[String]| {
        let names: Vec<_> = names.iter().map(|name| clipped_middle(name, 36)).collect();
        clipped(&names.join(", "), 112)
    };
    format!("{} = {}({})", list(&step.outputs), clipped(&step.op, 64), list(&step.inputs))
}

/// `0: y = popsparse.static_matmul(w, x)`.
pub fn numbered_step(report: &Report, number: usize) -> String {
    format!("{number}: {}", step(&report.steps[number]))
}

/// What the program was planned for.
pub fn target(report: &Report) -> String {
    let target = &report.target;
    if target.is_host() {
        return format!("host: {}", cpu(report));
    }
    let tiles = counted(target.tiles, "tile");
    let bytes = HumanBytes(target.tile_bytes as u64);
    let bytes = bytes.to_string().replace(".00", "");
    let clock = target.clock_hz as f64 / 1e9;
    let used = HumanCount(report.tiles_used as u64);
    let chips = if target.ipus > 1 { format!("{} chips, each with ", target.ipus) } else { String::new() };
    format!("{}: {chips}{tiles} of {bytes} at {clock} GHz, {used} in use", target.preset)
}

/// What this machine spent.
pub fn cpu_time(report: &Report) -> String {
    let runs = &report.host.run_seconds;
    let planning = time(report.host.compile_seconds);
    let Some(fastest) = runs.iter().copied().reduce(f64::min).map(time) else {
        return format!("Planning took {planning} on this CPU; nothing was computed.");
    };
    let best = if runs.len() > 1 { format!(" at best of {}", counted(runs.len(), "run")) } else { String::new() };
    if report.target.is_host() {
        let steps = if runs.len() > 1 { " The steps' times are the last run's." } else { "" };
        format!("Running took {fastest} on this CPU{best}, after {planning} of planning.{steps}")
    } else {
        format!("Simulating the chip took {fastest} on this CPU ({}){best}, after {planning} of planning.", cpu(report))
    }
}

fn cpu(report: &Report) -> String {
    format!("{}, {}", counted(report.host.threads, "thread"), report.host.simd)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_keep_what_tells_them_apart() {
        let name = |layer| format!("model.encoder.layers.attention.output.dense.{layer}.weight");
        assert_eq!(clipped_middle(&name(7), 24), "model.en….dense.7.weight");
        assert_ne!(clipped_middle(&name(7), 36), clipped_middle(&name(8), 36));
        assert_eq!(clipped_middle("é", 1), "é");
    }
}
