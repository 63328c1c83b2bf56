//! How far to trust modelled cycles: what their kinds of step were compared with.

use super::words::percent;
use tilerun::{Evidence, Report, StepReport};

/// Each kind of evidence, from the best: in a table, and in a sentence.
const WORDS: [(Evidence, &str, &str); 4] = [
    (Evidence::Hardware, "hardware", "hardware"),
    (Evidence::Counted, "counted", "a dot product and three stencils on hardware"),
    (Evidence::VendorModel, "vendor's model", "the vendor's model"),
    (Evidence::Nothing, "nothing", "nothing"),
];

/// The weakest evidence of those steps that take any cycles.
pub fn label(steps: &[&StepReport]) -> &'static str {
    let weakest = steps.iter().filter(|step| cycles(step) > 0).filter_map(|step| step.compared_with).max();
    WORDS.iter().find(|(evidence, ..)| Some(*evidence) == weakest).map_or("", |(_, label, _)| label)
}

/// The share of a program's cycles that rests on each kind. `None` if there are no cycles.
pub fn sentence(report: &Report) -> Option<String> {
    let total = report.cycles?.total;
    let mut clauses = Vec::new();
    // Later clauses leave out what the one before has said.
    let mut has_verb = false;
    for (evidence, _, standard) in WORDS {
        let steps = report.steps.iter().filter(|step| step.compared_with == Some(evidence));
        let part = steps.map(cycles).fold(0, u64::saturating_add);
        if part == 0 {
            continue;
        }
        let verb = match evidence {
            Evidence::Counted => " were counted as C++ vertices ran, by a model that was compared",
            _ if has_verb => "",
            _ => " are in kinds of step that were compared",
        };
        has_verb = evidence != Evidence::Counted;
        clauses.push(format!("{}{verb} with {standard}", percent(part as f64 / total as f64)));
    }
    (total > 0).then(|| format!("Of all cycles, {}.", clauses.join(", ")))
}

fn cycles(step: &StepReport) -> u64 {
    step.cycles.map_or(0, |cycles| cycles.total)
}
