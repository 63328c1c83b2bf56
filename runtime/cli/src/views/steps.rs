//! The table of steps that the summary and the page share.

use super::{
    evidence,
    groups::Group,
    words::{self, Cell},
};
use std::cmp::Reverse;
use tilerun::{Cycles, Report, StepReport};
use tilerun_model::names;

pub struct StepTable {
    /// Of the rows' figures.
    pub headings: &'static [&'static str],
    pub rows: Vec<StepRow>,
    /// The sum of the steps that have no row, if there are any, and then of all, if there are several.
    pub sums: Vec<StepRow>,
}

pub struct StepRow {
    /// `None` for a sum of steps.
    pub number: Option<usize>,
    /// How many like steps it stands for.
    pub count: usize,
    pub name: String,
    /// How it was computed.
    pub method: String,
    pub figures: Vec<Cell>,
}

impl StepRow {
    fn of_group(group: &Group, report: &Report) -> Self {
        let steps = steps_of(group, report);
        let first = steps[0];
        let count = steps.len();
        let densities: Option<Vec<_>> = steps.iter().map(|step| step.density).collect();
        let mean_density = densities.map(|densities| densities.iter().sum::<f64>() / count as f64);
        // Without a name, the op is in the row already.
        let op = first.name.as_ref().is_some_and(|name| *name != first.op).then(|| words::op(&first.op, mean_density));
        let is_shared = !first.plan.is_empty() && steps.iter().all(|step| step.plan == first.plan);
        let plan = is_shared.then(|| words::clipped(&first.plan, 300));
        let mut method = op.into_iter().chain(plan).collect::<Vec<_>>().join(": ");
        if steps.iter().any(|step| step.overflow.is_some()) {
            method += "; the matrix overflows";
        }
        let number = (count == 1).then_some(group[0]);
        Self { number, count, name: name(group, report), method, figures: figures(&steps, report) }
    }

    fn sum(name: String, steps: &[&StepReport], report: &Report) -> Self {
        let mut figures = figures(steps, report);
        // One label would not be true of unlike steps.
        figures.iter_mut().filter(|cell| cell.value.is_none()).for_each(|label| label.text.clear());
        Self { number: None, count: 1, name, method: String::new(), figures }
    }
}

impl StepTable {
    /// The `limit` costliest groups in the order that they ran, then the sum of the others.
    pub fn new(report: &Report, mut groups: Vec<Group>, limit: usize) -> Self {
        // An estimate for the host has no times, so its operations break the tie.
        groups.sort_by_cached_key(|group| {
            let flops: f64 = group.iter().map(|&step| report.steps[step].flops).sum();
            Reverse([group_seconds(group, report) * 1e15, flops].map(|cost| cost as u128))
        });
        let shown = if groups.len() > limit + 1 { limit } else { groups.len() };
        let others = steps_of(&groups.split_off(shown).concat(), report);
        groups.sort_unstable();

        let rows = groups.iter().map(|group| StepRow::of_group(group, report)).collect();
        let headings: &[_] = match (report.cycles, report.host.run_seconds.is_empty()) {
            (Some(_), _) => {
                &["cycles", "time", "TFLOP/s", "compute", "exchange", "sync", "fullest tile", "compared with"]
            }
            (None, false) => &["time", "GFLOP/s", "share"],
            (None, true) => &[],
        };
        let mut sums = Vec::new();
        if !others.is_empty() {
            sums.push(StepRow::sum(words::counted(others.len(), "other step"), &others, report));
        }
        if report.steps.len() > 1 && !headings.is_empty() {
            sums.push(StepRow::sum("total".into(), &report.steps.iter().collect::<Vec<_>>(), report));
        }
        Self { headings, rows, sums }
    }
}

/// What like steps are called together.
pub fn name(group: &Group, report: &Report) -> String {
    let steps = steps_of(group, report);
    match names::common_name(steps.iter().filter_map(|step| step.name.as_deref())) {
        Some(name) => words::layer(&name),
        None if steps.len() == 1 => words::step(steps[0]),
        None => words::clipped(&steps[0].op, 64),
    }
}

fn steps_of<'a>(numbers: &[usize], report: &'a Report) -> Vec<&'a StepReport> {
    numbers.iter().map(|&number| &report.steps[number]).collect()
}

/// Modelled on a chip, measured on the host.
pub fn seconds(step: &StepReport, report: &Report) -> f64 {
    step.cycles.map_or(step.host_seconds.unwrap_or(0.0), |cycles| cycles.total as f64 / report.target.clock_hz as f64)
}

/// Of some steps together.
pub fn group_seconds(group: &[usize], report: &Report) -> f64 {
    group.iter().map(|&step| seconds(&report.steps[step], report)).sum()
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
            Cell::text(evidence::label(steps)),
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

/// How many of a model's layers ran sparse. `None` if no step has a name, since then the ops are the user's own choice.
pub fn sparse_share(report: &Report) -> Option<String> {
    report.steps.iter().find(|step| step.name.is_some() && !step.outputs.is_empty())?;
    let sparse: Vec<_> = report.steps.iter().filter(|step| step.density.is_some()).collect();
    let all = words::counted(report.steps.len(), "step");
    let share = sparse.iter().map(|step| seconds(step, report)).sum::<f64>() / total_seconds(report);
    Some(match sparse.len() {
        0 => format!("Of {all}, none is sparse."),
        count => {
            let time =
                if share.is_finite() { format!(", with {} of the time", words::percent(share)) } else { "".into() };
            format!("Of {all}, {count} {} sparse{time}.", if count == 1 { "is" } else { "are" })
        }
    })
}
