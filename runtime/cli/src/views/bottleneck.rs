//! One sentence on what holds a program back.

use super::{
    steps,
    timeline::{self, PHASES},
    words::{self, percent},
};
use indicatif::HumanBytes;
use tilerun::{Cycles, Profile};

/// Below this, uneven tiles or workers are worth a mention.
const WELL_BALANCED: f64 = 0.7;

/// `None` if nothing took any time.
pub fn sentence(profile: &Profile) -> Option<String> {
    let (report, totals) = (&profile.report, timeline::totals(profile));
    let place = |span: &tilerun::Span| {
        let layer = report.steps[span.step].name.as_deref().map(|name| format!(", {}", words::layer(name)));
        format!("“{}” of step {}{}", timeline::name(profile, span), span.step, layer.unwrap_or_default())
    };
    let Some(cycles) = report.cycles else {
        let worst = totals.first()?;
        let (op, share) = (&report.steps[worst.sum.step].op, worst.seconds / steps::total_seconds(report));
        return Some(format!("The bottleneck is {} ({op}), with {} of the time.", place(&worst.sum), percent(share)));
    };
    let (phase, part) = PHASES.into_iter().max_by_key(|(_, part)| part(cycles))?;
    let worst = &totals.iter().max_by_key(|total| part(total.sum.cycles))?.sum;
    let cause = match phase {
        "exchange" => format!(", which moves {}", HumanBytes(worst.exchange_bytes)),
        "compute" => imbalance(profile, cycles).unwrap_or_default(),
        _ => "; the supersteps do too little work each".into(),
    };
    let [share, lead] = [cycles, worst.cycles].map(|some| percent(part(some) as f64 / cycles.total as f64));
    Some(format!("The bottleneck is {phase}, with {share} of the cycles, led by {} ({lead}){cause}.", place(worst)))
}

fn imbalance(profile: &Profile, cycles: Cycles) -> Option<String> {
    let busy: f64 = profile.tiles.iter().map(|tile| tile.cycles as f64).sum();
    let tiles = busy / profile.tiles.len() as f64 / cycles.compute as f64;
    let workers = profile.tiles.iter().map(|tile| tile.cycles as f64 * tile.worker_balance).sum::<f64>() / busy;
    let (who, balance) = if tiles <= workers { ("tile", tiles) } else { ("worker of a busy tile", workers) };
    (balance < WELL_BALANCED)
        .then(|| format!("; the average {who} is idle for {} of the compute time", percent(1.0 - balance)))
}
