//! Pictures of the sparse matrices: where their values are, how their plans cut them, and each part's load.

use super::tiles::{scale, shade};
use crate::views::{
    steps,
    words::{self, Cell, counted},
};
use maud::{Markup, html};
use std::{cmp::Reverse, fmt::Write};
use tilerun::{PartProfile, PartitionProfile, PatternRef, Profile};

const MOST_PICTURES: usize = 6;
/// Pixels along the longer side of a picture.
const SIDE: usize = 128;
const SHADES: usize = 8;
/// The outlines of more parts than this would hide the pattern, so only the picture of the load has them.
const MOST_OUTLINES: usize = 256;
const MOST_PARTS: usize = 2048;
const UNPLACED_ACROSS: usize = 64;

pub fn section(profile: &Profile) -> Markup {
    let report = &profile.report;
    let cost = |partition: &PartitionProfile| steps::seconds(&report.steps[partition.step], report);
    let mut shown: Vec<_> = profile.partitions.iter().collect();
    shown.sort_by(|a, b| cost(b).total_cmp(&cost(a)));
    shown.truncate(MOST_PICTURES);
    shown.sort_by_key(|partition| partition.step);
    html! {
        @if !shown.is_empty() {
            section #patterns {
                h2 { "Sparsity and partition" (super::tables::costliest(shown.len(), profile.partitions.len())) }
                @for partition in shown {
                    h3 { (words::numbered_step(report, partition.step)) }
                    @if let Some(overflow) = &report.steps[partition.step].overflow {
                        p.warning { (words::clipped(overflow, 400)) }
                    }
                    .figures { (pattern(partition)) (load(partition)) }
                }
            }
        }
    }
}

/// A picture's width over its height. A very oblong matrix is stretched so that it can be seen.
fn aspect(pattern: PatternRef) -> f64 {
    let [rows, columns] = pattern.shape();
    (columns.max(1) as f64 / rows.max(1) as f64).clamp(0.125, 8.0)
}

/// For a picture that is so many times as high as its matrix.
fn size_style(pattern: PatternRef, height: f64) -> String {
    format!("aspect-ratio:{:.3};width:{:.0}%", aspect(pattern) / height, aspect(pattern).min(1.0) * 100.0)
}

/// A tile that was dealt no values may have no place in the matrix either.
fn has_area(part: &PartProfile) -> bool {
    !part.rows.is_empty() && !part.columns.is_empty()
}

fn pattern(partition: &PartitionProfile) -> Markup {
    let pattern = partition.pattern.view();
    let parts = &partition.parts;
    let [rows, columns] = pattern.shape();
    let aspect = aspect(pattern);
    let room = [SIDE as f64 / aspect.max(1.0), SIDE as f64 * aspect.min(1.0)];
    let [height, width] = [0, 1].map(|axis| pattern.grid()[axis].clamp(1, room[axis] as usize));
    let outline = |part: &PartProfile| {
        format!("M{} {}h{}v{}H{0}z", part.columns.start, part.rows.start, part.columns.len(), part.rows.len())
    };
    let outlined = parts.iter().filter(|part| has_area(part) && (2..=MOST_OUTLINES).contains(&parts.len()));
    let outlines: String = outlined.map(outline).collect();
    let empty = parts.iter().filter(|part| part.values == 0).count();
    let to_pixels = format!("scale({} {})", width as f64 / columns.max(1) as f64, height as f64 / rows.max(1) as f64);
    html! {
        figure {
            svg.pattern viewBox={ "0 0 " (width) " " (height) } preserveAspectRatio="none"
                style=(size_style(pattern, 1.0)) role="img" aria-label="Sparsity pattern" {
                @for (shade, path) in paths(&shades(pattern, height, width), width).iter().enumerate() {
                    path d=(path) opacity=((shade + 1) as f64 / SHADES as f64) {}
                }
                path.cuts d=(outlines) transform=(to_pixels) {}
            }
            p.note {
                (rows) "×" (columns) ", " (counted(pattern.value_count(), "value")) " ("
                (words::three_digits(pattern.density() * 100.0)) "%)"
                @if pattern.block() > 1 { " in blocks of " (pattern.block()) }
                @if parts.len() > 1 { ", cut into " (counted(parts.len(), "part")) } @else { ", not cut" }
                @if parts.len() > 1 && empty > 0 { ", " (Cell::count(empty as u64).text) " of them empty" }
            }
        }
    }
}

/// Each part, shaded by the values that it holds.
fn load(partition: &PartitionProfile) -> Markup {
    let parts = &partition.parts;
    let values = || parts.iter().map(|part| part.values);
    let least = values().min().unwrap_or(0);
    let most = values().max().unwrap_or(0);
    html! {
        @if parts.len() > 1 {
            figure {
                @if parts.len() <= MOST_PARTS {
                    (boxes(partition, most))
                    (scale(&counted(most, "value")))
                }
                p.note {
                    "A part holds " (Cell::count(least as u64).text) " to " (counted(most, "value")) ", and "
                    (Cell::count((values().sum::<usize>() / parts.len()) as u64).text) " on average."
                }
                (super::readout())
            }
        }
    }
}

/// The parts where they lie in the matrix, and in rows below it those that lie nowhere.
fn boxes(partition: &PartitionProfile, most_values: usize) -> Markup {
    let pattern = partition.pattern.view();
    let [rows, columns] = pattern.shape();
    let (mut placed, unplaced): (Vec<_>, Vec<_>) = partition.parts.iter().partition(|part| has_area(part));
    // Boxes may overlap, so the small ones are drawn last.
    placed.sort_by_key(|part| Reverse(part.rows.len() * part.columns.len()));
    let cell_width = columns as f64 / UNPLACED_ACROSS as f64;
    let cell_height = rows as f64 * aspect(pattern) / UNPLACED_ACROSS as f64;
    let rows_below = if unplaced.is_empty() { 0 } else { 1 + unplaced.len().div_ceil(UNPLACED_ACROSS) };
    let height = rows as f64 + cell_height * rows_below as f64;
    let details = |PartProfile { rows, columns, values, room, .. }: &PartProfile| {
        let room = room.map(|room| format!(", room for {}", Cell::count(room as u64).text)).unwrap_or_default();
        format!("rows {rows:?}, columns {columns:?}: {}{room}", counted(*values, "value"))
    };
    html! {
        svg.load viewBox={ "0 0 " (columns) " " (height) } preserveAspectRatio="none" tabindex="0" role="group"
            style=(size_style(pattern, height / rows.max(1) as f64)) aria-label="The values in each part" {
            @for part in placed {
                rect.overfull[part.room.is_some_and(|room| part.values > room)]
                    x=(part.columns.start) y=(part.rows.start) width=(part.columns.len()) height=(part.rows.len())
                    fill=(shade(part.values as f64 / most_values.max(1) as f64)) { title { (details(part)) } }
            }
            @for place in 0..unplaced.len() {
                rect.empty x=(format!("{:.2}", cell_width * (place % UNPLACED_ACROSS) as f64))
                    y=(format!("{:.2}", rows as f64 + cell_height * (1 + place / UNPLACED_ACROSS) as f64))
                    width=(format!("{cell_width:.2}")) height=(format!("{cell_height:.2}")) {
                    title { "an empty part: 0 values" }
                }
            }
        }
    }
}

/// Each pixel's density, from 0 for empty to [`SHADES`] for the densest.
fn shades(pattern: PatternRef, height: usize, width: usize) -> Vec<usize> {
    let [rows, columns] = pattern.grid();
    let mut densities = vec![0.0; height * width];
    pattern
        .positions()
        .for_each(|(row, column)| densities[row * height / rows * width + column * width / columns] += 1.0);
    // Pixels cover unequal numbers of blocks, which would show as stripes.
    let covered = |pixel: usize, pixels, blocks: usize| {
        (((pixel + 1) * blocks).div_ceil(pixels) - (pixel * blocks).div_ceil(pixels)).max(1) as f64
    };
    for (pixel, density) in densities.iter_mut().enumerate() {
        *density /= covered(pixel / width, height, rows) * covered(pixel % width, width, columns);
    }
    let densest = densities.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    densities.iter().map(|density| (density / densest * SHADES as f64).ceil() as usize).collect()
}

/// For each shade but the empty one, a line through each run of its pixels.
fn paths(shades: &[usize], width: usize) -> [String; SHADES] {
    let mut paths = [const { String::new() }; SHADES];
    for (y, row) in shades.chunks(width).enumerate() {
        let mut x = 0;
        for run in row.chunk_by(|a, b| a == b) {
            if let Some(shade) = run[0].checked_sub(1) {
                _ = write!(paths[shade], "M{x} {y}.5h{}", run.len());
            }
            x += run.len();
        }
    }
    paths
}

#[cfg(test)]
mod tests {
    use super::*;
    use tilerun::Pattern;

    #[test]
    fn a_full_matrix_is_even_and_a_diagonal_is_a_diagonal() {
        let full = Pattern::new([3, 3], 1, vec![0, 3, 6, 9], [0, 1, 2].repeat(3)).unwrap();
        assert_eq!(shades(full.view(), 2, 2), [SHADES; 4]);
        let diagonal = Pattern::new([2, 2], 1, vec![0, 1, 2], vec![0, 1]).unwrap();
        assert_eq!(paths(&shades(diagonal.view(), 2, 2), 2)[SHADES - 1], "M0 0.5h1M1 1.5h1");
    }
}
