//! The few lines that `run` and `estimate` print.

use super::{
    bottleneck, evidence, groups,
    steps::{StepRow, StepTable, sparse_share},
    words,
};
use crate::terminal::{aligned, plain};
use tilerun::Profile;

const MOST_ROWS: usize = 8;
/// With these limits, a model's lines take about 130 columns.
const WIDEST_LAYER: usize = 48;
const WIDEST_METHOD: usize = 116;

pub fn render(profile: &Profile) -> String {
    let report = &profile.report;
    let mut paragraphs = vec![words::target(report)];
    let mut table = StepTable::new(report, groups::summarised(report), MOST_ROWS);
    if report.steps.iter().any(|step| step.name.is_some()) {
        for row in &mut table.rows {
            row.name = words::clipped_start(&row.name, WIDEST_LAYER);
            row.method = words::clipped(&row.method, WIDEST_METHOD);
        }
    }
    paragraphs.extend((!report.steps.is_empty()).then(|| steps(&table)));
    // One step on the host is its own bottleneck.
    let has_bottleneck = report.cycles.is_some() || report.steps.len() > 1;
    let hint = (report.cycles.is_none() && report.host.run_seconds.is_empty())
        .then(|| "The host counts no cycles: use `run` to time it, or --set target.preset=bow.".into());
    let notes = (sparse_share(report).into_iter())
        .chain(bottleneck::sentences(profile).into_iter().filter(|_| has_bottleneck))
        .chain([evidence::sentence(report), Some(words::cpu_time(report)), hint].into_iter().flatten())
        .chain(report.warnings.iter().map(|warning| format!("Warning: {warning}")));
    paragraphs.push(notes.map(|note| plain(&note)).collect::<Vec<_>>().join("\n"));
    paragraphs.join("\n\n")
}

/// A line of figures for each row, with its method below.
fn steps(table: &StepTable) -> String {
    let rows = || table.rows.iter().chain(&table.sums);
    let heading = ["step"].iter().chain(table.headings).map(|&heading| heading.into()).collect();
    let cells =
        rows().map(|row| [label(row)].into_iter().chain(row.figures.iter().map(|cell| cell.text.clone())).collect());
    let methods = [""].into_iter().chain(rows().map(|row| &*row.method));
    let lines = aligned(&[heading].into_iter().chain(cells).collect::<Vec<_>>(), |column| column > 0);
    let entry = |(line, method): (String, &str)| if method.is_empty() { line } else { format!("{line}\n    {method}") };
    lines.into_iter().zip(methods).map(entry).collect::<Vec<_>>().join("\n")
}

fn label(row: &StepRow) -> String {
    match (row.number, row.count) {
        (Some(number), _) => format!("{number}: {}", row.name),
        (None, 1) => row.name.clone(),
        (None, count) => format!("{count} × {}", row.name),
    }
}
