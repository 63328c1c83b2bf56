//! The chips, and heat maps with one cell for each tile.

use super::tables;
use crate::views::words::{self, Cell};
use maud::{Markup, html};
use plotters::prelude::{ColorMap, DerivedColorMap, RGBColor};
use std::ops::Range;
use tilerun::{Profile, TileProfile};

/// On a larger chip, a cell stands for several tiles and shows their mean.
const MOST_CELLS: usize = 2048;

/// Pale for little, dark for much.
const SHADES: [RGBColor; 3] = [RGBColor(255, 243, 196), RGBColor(240, 130, 60), RGBColor(110, 20, 80)];

/// A row for each chip, if there are several.
pub fn chips(profile: &Profile) -> Markup {
    let target = &profile.report.target;
    let row = |(chip, tiles): (usize, &[TileProfile])| {
        let most = |figure: fn(&TileProfile) -> u64| tiles.iter().map(figure).max().unwrap_or(0);
        vec![
            Cell::text(format!("chip {chip}")),
            Cell::count(tiles.iter().filter(|tile| tile.cycles > 0).count() as u64),
            Cell::count(most(|tile| tile.cycles)),
            Cell::bytes(most(|tile| tile.max_bytes)),
            Cell::bytes(tiles.iter().map(|tile| tile.max_bytes).sum()),
        ]
    };
    let rows: Vec<_> = profile.tiles.chunks(target.tiles).enumerate().filter(|_| target.ipus > 1).map(row).collect();
    let headings = ["chip", "tiles in use", "busiest tile's cycles", "fullest tile", "all its tiles"];
    tables::section("Chips", &headings, &rows, rows.len())
}

pub fn section(profile: &Profile) -> Markup {
    if profile.tiles.is_empty() {
        return html! {};
    }
    let layout = Layout::new(&profile.tiles, profile.report.target.tiles);
    let cycles = |tile: &TileProfile| (tile.cycles > 0).then_some(tile.cycles as f64);
    let bytes = |tile: &TileProfile| (tile.max_bytes > 0).then_some(tile.max_bytes as f64);
    let idle = |tile: &TileProfile| (tile.cycles > 0).then_some(1.0 - tile.worker_balance);
    html! {
        section #tiles {
            h2 { "Tiles" }
            .figures {
                (layout.heat_map("Compute cycles", cycles, None, |cycles| Cell::count(cycles as u64).text))
                (layout.heat_map("Peak memory", bytes, None, |bytes| Cell::bytes(bytes as u64).text))
                (layout.heat_map("Workers idle", idle, Some(1.0), words::percent))
            }
        }
    }
}

/// Where the tiles lie in a map. Each chip is a block of rows, with a gap below it.
struct Layout<'a> {
    tiles: &'a [TileProfile],
    tiles_of_chip: usize,
    tiles_of_cell: usize,
    across: usize,
}

impl<'a> Layout<'a> {
    fn new(tiles: &'a [TileProfile], tiles_of_chip: usize) -> Self {
        let tiles_of_chip = tiles_of_chip.min(tiles.len());
        let tiles_of_cell = tiles.len().div_ceil(MOST_CELLS);
        let cells_of_chip = tiles_of_chip.div_ceil(tiles_of_cell);
        // About twice as wide as high, and a full rectangle if the number allows.
        let least = (2 * tiles.len().div_ceil(tiles_of_cell)).isqrt().min(cells_of_chip).max(8);
        let across = (least..least * 3 / 2).find(|&across| cells_of_chip.is_multiple_of(across)).unwrap_or(least);
        Self { tiles, tiles_of_chip, tiles_of_cell, across }
    }

    /// With its gap.
    fn rows_of_chip(&self) -> usize {
        self.tiles_of_chip.div_ceil(self.tiles_of_cell).div_ceil(self.across) + 1
    }

    /// Each cell's column and row, and its tiles.
    fn cells(&self) -> Vec<([usize; 2], Range<usize>)> {
        let mut cells = Vec::new();
        for (chip, first) in (0..self.tiles.len()).step_by(self.tiles_of_chip).enumerate() {
            let end = self.tiles.len().min(first + self.tiles_of_chip);
            for (cell, start) in (first..end).step_by(self.tiles_of_cell).enumerate() {
                let place = [cell % self.across, chip * self.rows_of_chip() + cell / self.across];
                cells.push((place, start..end.min(start + self.tiles_of_cell)));
            }
        }
        cells
    }

    fn name(&self, tiles: &Range<usize>) -> String {
        let own = match tiles.len() {
            1 => format!("tile {}", tiles.start),
            _ => format!("tiles {} to {}", tiles.start, tiles.end - 1),
        };
        let has_chips = self.tiles.len() > self.tiles_of_chip;
        if has_chips { format!("chip {}, {own}", tiles.start / self.tiles_of_chip) } else { own }
    }

    /// The scale runs from zero to `top`, or else to the largest value. A tile without a value is grey.
    fn heat_map(
        &self,
        title: &str,
        value: fn(&TileProfile) -> Option<f64>,
        top: Option<f64>,
        show: fn(f64) -> String,
    ) -> Markup {
        let mean = |tiles: &[TileProfile]| {
            let count = tiles.iter().filter_map(value).count();
            (count > 0).then(|| tiles.iter().filter_map(value).sum::<f64>() / count as f64)
        };
        let largest = self.tiles.iter().filter_map(value).fold(0.0, f64::max);
        let top = top.unwrap_or(largest);
        let height = self.tiles.len().div_ceil(self.tiles_of_chip) * self.rows_of_chip() - 1;
        html! {
            figure {
                figcaption { (title) }
                svg.heat viewBox={ "0 0 " (self.across) " " (height) } tabindex="0" role="group" aria-label=(title) {
                    @for ([x, y], tiles) in self.cells() {
                        @let value = mean(&self.tiles[tiles.clone()]);
                        rect x=(x) y=(y) width="1" height="1" fill=[value.map(|value| shade(value / top))] {
                            title { (self.name(&tiles)) ": " (value.map_or("unused".into(), show)) }
                        }
                    }
                }
                (scale(&show(top)))
                @if let Some(mean) = mean(self.tiles) { p.note { "mean " (show(mean)) ", most " (show(largest)) } }
                (super::readout())
            }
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
