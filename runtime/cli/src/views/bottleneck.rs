//! A few sentences on what holds a program back.

use super::{
    groups::{self, Group},
    steps,
    timeline::{self, PHASES},
    words::{self, percent},
};
use indicatif::HumanBytes;
use tilerun::{Cycles, Profile};

/// Below this, uneven tiles or workers are worth a mention.
const WELL_BALANCED: f64 = 0.7;

/// None if nothing took any time.
pub fn sentences(profile: &Profile) -> Vec<String> {
    let report = &profile.report;
    let seconds = |group: &Group| steps::group_seconds(group, report);
    let costliest = groups::summarised(report).into_iter().rev().max_by(|a, b| seconds(a).total_cmp(&seconds(b)));
    let Some(costliest) = costliest.filter(|group| seconds(group) > 0.0) else { return Vec::new() };

    let subject = match costliest[..] {
        [step] => format!("step is {}", words::numbered_step(report, step)),
        _ => format!("steps are {} × {}", costliest.len(), steps::name(&costliest, report)),
    };
    let share = percent(seconds(&costliest) / steps::total_seconds(report));
    let unit = if report.cycles.is_some() { "cycles" } else { "time" };
    let mut sentences = vec![format!("The costliest {subject}, with {share} of the {unit}.")];
    sentences.extend(costliest_op(profile, &costliest, unit));
    sentences.extend(report.cycles.and_then(|cycles| phase(profile, cycles)));
    let overflow = costliest.iter().find_map(|&step| report.steps[step].overflow.as_deref());
    sentences.extend(overflow.map(|overflow| words::clipped(overflow, 400)));
    sentences
}

/// The op whose steps take most together, unless those are the `costliest` steps again.
fn costliest_op(profile: &Profile, costliest: &Group, unit: &str) -> Option<String> {
    let report = &profile.report;
    let seconds = |group: &Group| steps::group_seconds(group, report);
    let group = groups::by_op(report).into_iter().max_by(|a, b| seconds(a).total_cmp(&seconds(b)))?;
    let op = words::clipped(&report.steps[group[0]].op, 64);
    let share = percent(seconds(&group) / steps::total_seconds(report));
    let count = group.len();
    (group != *costliest).then(|| format!("The costliest op is {op}, with {share} of the {unit} in {count} steps."))
}

/// Which phase takes most of the program's cycles, and why.
fn phase(profile: &Profile, cycles: Cycles) -> Option<String> {
    let (phase, part) = PHASES.into_iter().max_by_key(|(_, part)| part(cycles))?;
    let cause = match phase {
        "exchange" if cycles.links > cycles.exchange / 2 => "; most of it waits for the links between chips".into(),
        "exchange" => {
            let bytes = profile.timeline.iter().fold(0, |sum: u64, span| sum.saturating_add(span.exchange_bytes));
            format!("; the tiles receive {} in all", HumanBytes(bytes))
        }
        "compute" => imbalance(profile, cycles).unwrap_or_default(),
        _ => format!("; the {} do too little work each", words::counted(timeline::spans(profile).count(), "superstep")),
    };
    let share = percent(part(cycles) as f64 / cycles.total as f64);
    Some(format!("The bottleneck is {phase}, with {share} of all cycles{cause}."))
}

fn imbalance(profile: &Profile, cycles: Cycles) -> Option<String> {
    let busy: f64 = profile.tiles.iter().map(|tile| tile.cycles as f64).sum();
    let tiles = busy / profile.tiles.len() as f64 / cycles.compute as f64;
    let workers = profile.tiles.iter().map(|tile| tile.cycles as f64 * tile.worker_balance).sum::<f64>() / busy;
    let (who, balance) = if tiles <= workers { ("tile", tiles) } else { ("worker of a busy tile", workers) };
    (balance < WELL_BALANCED)
        .then(|| format!("; the average {who} is idle for {} of the compute time", percent(1.0 - balance)))
}
