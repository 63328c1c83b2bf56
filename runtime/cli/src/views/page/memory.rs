//! What fills the fullest tile.

use super::tables;
use crate::views::words::{self, Cell};
use maud::{Markup, html};
use tilerun::{HeldReport, Report};

pub fn section(report: &Report) -> Markup {
    let (Some(peak), Some(tile)) = (&report.peak, report.memory.fullest_tile) else { return html! {} };
    let row = |held: &HeldReport| {
        vec![
            Cell::text(words::clipped(&held.to_string().replacen('`', "“", 1).replace('`', "”"), 200)),
            Cell::bytes(held.bytes),
            Cell::share(held.bytes as f64 / report.target.tile_bytes as f64),
            Cell::text(held.step.map(|step| words::numbered_step(report, step)).unwrap_or_default()),
        ]
    };
    let rows: Vec<_> = peak.contents.iter().map(row).collect();
    html! {
        section #memory {
            h2 { "The fullest tile" }
            p.note {
                "Tile " (tile) " is fullest "
                @match &peak.superstep {
                    Some(name) => { "during “" (words::clipped(name, 64)) "” of step " }
                    None => "after step ",
                }
                (words::numbered_step(report, peak.step)) "."
            }
            (tables::table("The fullest tile", &["it holds", "bytes", "of the tile", "made by step"], &rows))
        }
    }
}
