//! The few lines that `run` and `estimate` print.

use super::{bottleneck, steps::StepTable, words};
use crate::terminal::{aligned, plain};
use tilerun::Profile;

const MOST_STEPS: usize = 8;

pub fn render(profile: &Profile) -> String {
    let report = &profile.report;
    let mut paragraphs = vec![words::target(report)];
    paragraphs.extend((!report.steps.is_empty()).then(|| steps(&StepTable::new(report, MOST_STEPS))));
    // One step on the host is its own bottleneck.
    let bottleneck = bottleneck::sentence(profile).filter(|_| report.cycles.is_some() || report.steps.len() > 1);
    let hint = (report.cycles.is_none() && report.host.run_seconds.is_empty())
        .then(|| "The host counts no cycles: use `run` to time it, or --set target.preset=bow.".into());
    let notes: Vec<_> =
        [bottleneck, Some(words::cpu_time(report)), hint].iter().flatten().map(|note| plain(note)).collect();
    paragraphs.push(notes.join("\n"));
    paragraphs.join("\n\n")
}

/// A line of figures for each step, with its plan below.
fn steps(table: &StepTable) -> String {
    let rows = || table.rows.iter().chain(&table.total);
    let heading = ["step"].iter().chain(table.headings).map(|&heading| heading.into()).collect();
    let cells = rows().map(|row| {
        let name = row.number.map_or(row.name.clone(), |number| format!("{number}: {}", row.name));
        [name].into_iter().chain(row.figures.iter().map(|cell| cell.text.clone())).collect()
    });
    let plans = [""].into_iter().chain(rows().map(|row| &*row.plan));
    let lines = aligned(&[heading].into_iter().chain(cells).collect::<Vec<_>>(), |column| column > 0);
    let entry = |(line, plan): (String, &str)| if plan.is_empty() { line } else { format!("{line}\n    {plan}") };
    lines.into_iter().zip(plans).map(entry).collect::<Vec<_>>().join("\n")
}
