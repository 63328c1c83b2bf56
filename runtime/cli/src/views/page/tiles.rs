//! Heat maps of the chip, one cell for each tile.

use crate::views::words::{self, Cell};
use maud::{Markup, html};
use plotters::prelude::{ColorMap, DerivedColorMap, RGBColor};
use tilerun::{Profile, TileProfile};

/// On a larger chip, a cell stands for several tiles and shows their mean.
const MOST_CELLS: usize = 2048;

/// Pale for little, dark for much.
const SHADES: [RGBColor; 3] = [RGBColor(255, 243, 196), RGBColor(240, 130, 60), RGBColor(110, 20, 80)];

pub fn section(profile: &Profile) -> Markup {
    let tiles = &profile.tiles;
    let cycles = |tile: &TileProfile| (tile.cycles > 0).then_some(tile.cycles as f64);
    let bytes = |tile: &TileProfile| (tile.max_bytes > 0).then_some(tile.max_bytes as f64);
    let waiting = |tile: &TileProfile| (tile.cycles > 0).then_some(1.0 - tile.worker_balance);
    html! {
        @if !tiles.is_empty() {
            section #tiles {
                h2 { "Tiles" }
                .figures {
                    (heat_map("Compute cycles", tiles, cycles, None, |cycles| Cell::count(cycles as u64).text))
                    (heat_map("Peak memory", tiles, bytes, None, |bytes| Cell::bytes(bytes as u64).text))
                    (heat_map("Worker balance: share of time idle", tiles, waiting, Some(1.0), words::percent))
                }
            }
        }
    }
}

/// The scale runs from zero to `top`, or else to the largest value. A tile without a value is grey.
fn heat_map(
    title: &str,
    tiles: &[TileProfile],
    value: fn(&TileProfile) -> Option<f64>,
    top: Option<f64>,
    show: fn(f64) -> String,
) -> Markup {
    let mean = |tiles: &[TileProfile]| {
        let (sum, count) = tiles.iter().filter_map(value).fold((0.0, 0), |(sum, count), more| (sum + more, count + 1));
        (count > 0).then(|| sum / f64::from(count))
    };
    let largest = tiles.iter().filter_map(value).fold(0.0, f64::max);
    let (top, group) = (top.unwrap_or(largest), tiles.len().div_ceil(MOST_CELLS));
    let cells = tiles.len().div_ceil(group);
    // About twice as wide as high, and a full rectangle if the number allows.
    let least = ((cells as f64 * 2.0).sqrt() as usize).max(8);
    let across = (least..least * 3 / 2).find(|&across| cells.is_multiple_of(across)).unwrap_or(least);
    let name = |cell: usize| match group {
        1 => format!("tile {cell}"),
        _ => format!("tiles {} to {}", cell * group, ((cell + 1) * group).min(tiles.len()) - 1),
    };
    html! {
        figure {
            figcaption { (title) }
            svg.heat viewBox={ "0 0 " (across) " " (cells.div_ceil(across)) } tabindex="0" data-across=(across)
                role="group" aria-label=(title) {
                @for (cell, value) in tiles.chunks(group).map(mean).enumerate() {
                    rect x=(cell % across) y=(cell / across) width="1" height="1"
                        fill=[value.map(|value| shade(value / top))] {
                        title { (name(cell)) ": " (value.map_or("unused".into(), show)) }
                    }
                }
            }
            (scale(&show(top)))
            @if let Some(mean) = mean(tiles) { p.note { "mean " (show(mean)) ", most " (show(largest)) } }
            (super::readout())
        }
    }
}

/// The key to the shades, from zero to `top`.
pub fn scale(top: &str) -> Markup {
    html! {
        .scale.note {
            "0"
            i style={ "background:linear-gradient(90deg," ([0.0, 0.5, 1.0].map(shade).join(",")) ")" } {}
            (top)
        }
    }
}

pub fn shade(share: f64) -> String {
    let RGBColor(red, green, blue) = DerivedColorMap::new(&SHADES).get_color(share.clamp(0.0, 1.0));
    format!("#{red:02x}{green:02x}{blue:02x}")
}
