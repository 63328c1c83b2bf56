//! The table of steps that the summary and the page share.

use super::words::{self, Cell};
use tilerun::{Cycles, Report, StepReport};

pub struct StepTable {
    /// Of the rows' figures.
    pub headings: &'static [&'static str],
    pub rows: Vec<StepRow>,
    /// Given if there are several steps.
    pub total: Option<StepRow>,
}

pub struct StepRow {
    /// `None` for a sum of steps.
    pub number: Option<usize>,
    pub name: String,
    pub plan: String,
    pub figures: Vec<Cell>,
}

impl StepTable {
    /// The `limit` costliest steps in the order that they ran, then the sum of the others.
    pub fn new(report: &Report, limit: usize) -> Self {
        let mut steps: Vec<_> = report.steps.iter().enumerate().collect();
        steps.sort_by(|(_, a), (_, b)| seconds(b, report).total_cmp(&seconds(a, report)));
        let shown = if steps.len() > limit + 1 { limit } else { steps.len() };
        let others: Vec<_> = steps.drain(shown..).map(|(_, step)| step).collect();
        steps.sort_by_key(|&(number, _)| number);

        let single = |(number, step): (usize, &StepReport)| StepRow {
            number: Some(number),
            name: words::step(step),
            plan: words::clipped(&step.plan, 300),
            figures: figures(&[step], report),
        };
        let sum =
            |name, steps: &[_]| StepRow { number: None, name, plan: String::new(), figures: figures(steps, report) };
        let mut rows: Vec<_> = steps.into_iter().map(single).collect();
        rows.extend((!others.is_empty()).then(|| sum(words::counted(others.len(), "other step"), &others)));
        let headings: &[_] = match (report.cycles, report.host.run_seconds.is_empty()) {
            (Some(_), _) => &["cycles", "time", "TFLOP/s", "compute", "exchange", "sync", "fullest tile"],
            (None, false) => &["time", "GFLOP/s", "share"],
            (None, true) => &[],
        };
        let total = (report.steps.len() > 1 && !headings.is_empty())
            .then(|| sum("total".into(), &report.steps.iter().collect::<Vec<_>>()));
        Self { headings, rows, total }
    }
}

/// Modelled on a chip, measured on the host.
pub fn seconds(step: &StepReport, report: &Report) -> f64 {
    step.cycles.map_or(step.host_seconds.unwrap_or(0.0), |cycles| cycles.total as f64 / report.target.clock_hz as f64)
}

fn figures(steps: &[&StepReport], report: &Report) -> Vec<Cell> {
    let time: f64 = steps.iter().map(|step| seconds(step, report)).sum();
    let flops: f64 = steps.iter().map(|step| step.flops).sum();
    if report.cycles.is_some() {
        let cycles = steps.iter().filter_map(|step| step.cycles).fold(Cycles::default(), |sum, more| sum + more);
        let share = |part: u64| Cell::share(part as f64 / cycles.total as f64);
        vec![
            Cell::count(cycles.total),
            Cell::time(time),
            Cell::rate(flops / time / 1e12),
            share(cycles.compute),
            share(cycles.exchange),
            share(cycles.sync),
            Cell::bytes(steps.iter().filter_map(|step| step.max_tile_bytes).max().unwrap_or(0)),
        ]
    } else if report.host.run_seconds.is_empty() {
        Vec::new()
    } else {
        vec![Cell::time(time), Cell::rate(flops / time / 1e9), Cell::share(time / total_seconds(report))]
    }
}

pub fn total_seconds(report: &Report) -> f64 {
    report.steps.iter().map(|step| seconds(step, report)).sum()
}
