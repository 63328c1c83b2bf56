//! What `printProfileSummary` prints, under the headings that Poplar's own has.

use indicatif::HumanCount;
use tilerun::Profile;
use tilerun_cli::views::{summary, words};

const LABEL_WIDTH: usize = 56;

fn figure(label: &str, count: u64) -> String {
    format!("  {:LABEL_WIDTH$}{}", format!("{label}:"), HumanCount(count))
}

pub fn render(profile: &Profile, shows_steps: bool) -> String {
    let report = &profile.report;
    let cycles = report.cycles.unwrap_or_default();
    let busy: u64 = profile.tiles.iter().map(|tile| tile.cycles).sum();
    let microseconds = 1e6 * cycles.total as f64 / report.target.clock_hz as f64;
    let mut lines = vec![
        "Target:".into(),
        format!("  {}", words::target(report)),
        "\nGraph:".into(),
        figure("Number of vertices", report.vertices.iter().map(|vertex| vertex.count as u64).sum()),
        "\nMemory Usage:".into(),
        figure("Bytes on the fullest tile", report.memory.max_tile_bytes.unwrap_or(0)),
        figure("Bytes on all tiles, each at its fullest", profile.tiles.iter().map(|tile| tile.max_bytes).sum()),
        "\nExecution:".into(),
        format!("{} (approx {microseconds:.1} microseconds)", figure("Total cycles", cycles.total)),
        figure("Tile average compute cycles (including idle threads)", busy / profile.tiles.len().max(1) as u64),
        figure("Compute cycles of the slowest tiles", cycles.compute),
        figure("IPU exchange cycles", cycles.exchange - cycles.links),
        figure("Global exchange cycles", cycles.links),
        figure("Sync cycles", cycles.sync),
        figure("Host exchange cycles, not in the total", cycles.host),
    ];
    lines.extend(shows_steps.then(|| format!("\nSteps:\n{}", summary::render(profile))));
    lines.join("\n") + "\n"
}
