//! Pictures of the sparse matrices, with the lines along which their plans cut them.

use crate::views::{
    steps,
    words::{self, counted},
};
use maud::{Markup, html};
use std::fmt::Write;
use tilerun::{PartitionProfile, PatternRef, Profile};

const MOST_PICTURES: usize = 6;
/// Pixels along the longer side of a picture.
const SIDE: usize = 128;
const SHADES: usize = 8;
/// More cuts than this along one side would hide the pattern.
const MOST_CUTS: usize = 64;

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
                .figures {
                    @for partition in shown {
                        figure {
                            figcaption { (words::numbered_step(report, partition.step)) }
                            (picture(partition))
                        }
                    }
                }
            }
        }
    }
}

fn picture(partition: &PartitionProfile) -> Markup {
    let pattern = partition.pattern.view();
    let [rows, columns] = pattern.shape();
    // A very oblong matrix is stretched so that it can be seen.
    let aspect = (columns.max(1) as f64 / rows.max(1) as f64).clamp(0.125, 8.0);
    let room = [SIDE as f64 / aspect.max(1.0), SIDE as f64 * aspect.min(1.0)];
    let [height, width] = [0, 1].map(|axis| pattern.grid()[axis].clamp(1, room[axis] as usize));

    let [row_cuts, column_cuts] = [(&partition.rows, rows), (&partition.columns, columns)].map(|(cuts, size)| {
        cuts.iter().filter(|&&cut| 0 < cut && cut < size).map(|&cut| cut as f64 / size as f64).collect::<Vec<_>>()
    });
    let stride = |cuts: &[f64]| cuts.len().div_ceil(MOST_CUTS).max(1);
    let across = row_cuts.iter().step_by(stride(&row_cuts)).map(|at| format!("M0 {:.2}H{width}", at * height as f64));
    let down =
        column_cuts.iter().step_by(stride(&column_cuts)).map(|at| format!("M{:.2} 0V{height}", at * width as f64));
    let size = format!("aspect-ratio:{aspect:.3};width:{:.0}%", aspect.min(1.0) * 100.0);
    html! {
        svg.pattern viewBox={ "0 0 " (width) " " (height) } preserveAspectRatio="none"
            style=(size) role="img" aria-label="Sparsity pattern" {
            @for (shade, path) in paths(&shades(pattern, height, width), width).iter().enumerate() {
                path d=(path) opacity=((shade + 1) as f64 / SHADES as f64) {}
            }
            path.cuts d=(across.chain(down).collect::<String>()) {}
        }
        p.note {
            (rows) "×" (columns) ", " (counted(pattern.value_count(), "value")) " ("
            (words::three_digits(pattern.density() * 100.0)) "%)"
            @if pattern.block() > 1 { " in blocks of " (pattern.block()) }
            br;
            @if row_cuts.is_empty() && column_cuts.is_empty() { "not cut" } @else {
                "cut into " (row_cuts.len() + 1) "×" (column_cuts.len() + 1) " parts"
            }
            @if row_cuts.len().max(column_cuts.len()) > MOST_CUTS { "; only some cuts are drawn" }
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
