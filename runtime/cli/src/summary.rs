//! The few lines that `run` and `estimate` print.

use crate::terminal::columns;
use tilerun::Report;

pub fn render(report: &Report) -> String {
    let cycles = report.cycles.map(|cycles| ["cycles".into(), cycles.total.to_string()]);
    let memory = report.memory.max_tile_bytes.map(|bytes| ["fullest tile".into(), format!("{bytes} bytes")]);
    let fastest = report.host.run_seconds.iter().copied().reduce(f64::min);
    let time = fastest.map(|seconds| ["this CPU".into(), format!("{:.3} ms", seconds * 1e3)]);
    columns([Some(["target".into(), report.target.preset.clone()]), cycles, memory, time].into_iter().flatten())
}
