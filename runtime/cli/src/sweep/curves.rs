//! A sweep's costs as curves over its first key, one for each combination of the keys that are not tied to that.

use super::{Figures, Row, grid::Varied};
use crate::views::words::{clipped, three_digits};
use std::collections::HashMap;

pub struct Curves {
    pub key: String,
    /// The key's values and their places on the axis, from left to right.
    pub ticks: Vec<(f64, String)>,
    /// Whether the places are the values themselves.
    pub is_numeric: bool,
    pub unit: Unit,
    pub curves: Vec<Curve>,
}

/// What the curves show: cycles, unless some row is the host's, which has none.
#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Cycles,
    Nanoseconds,
}

impl Unit {
    fn cost(self, figures: &Figures) -> Option<f64> {
        match self {
            Self::Cycles => figures.cycles.map(|cycles| cycles as f64),
            Self::Nanoseconds => figures.seconds.map(|seconds| seconds * 1e9),
        }
    }
}

pub struct Curve {
    pub name: String,
    /// At each tick; `None` where the program does not fit.
    pub costs: Vec<Option<f64>>,
}

impl Curves {
    pub fn new(keys: &[&str], first: &Varied, rows: &[Row]) -> Self {
        let is_timed = rows.iter().any(|row| row.figures.cycles.is_none() && row.figures.seconds.is_some());
        let unit = if is_timed { Unit::Nanoseconds } else { Unit::Cycles };
        let values: Vec<_> = first.choices.iter().map(|choice| choice[0].clone()).collect();
        let numbers: Option<Vec<f64>> = values.iter().map(|value| as_number(value)).collect();
        let place = |index: usize| numbers.as_ref().map_or(index as f64, |numbers| numbers[index]);
        let mut ticks: Vec<_> = values.iter().enumerate().map(|(index, value)| (place(index), value.clone())).collect();
        ticks.sort_by(|a, b| a.0.total_cmp(&b.0));
        ticks.dedup_by(|a, b| a.1 == b.1);
        let columns: HashMap<_, _> = ticks.iter().enumerate().map(|(column, (_, value))| (value, column)).collect();

        // Keys that are tied to the first name no curve, unless only they tell two choices apart.
        let skipped = if ticks.len() == values.len() { first.keys.len() } else { 1 };
        let mut curves = Vec::new();
        let mut known = HashMap::new();
        for row in rows {
            let Some(cost) = unit.cost(&row.figures) else { continue };
            let others = &row.values[skipped..];
            let curve = *known.entry(others).or_insert_with(|| {
                curves.push(Curve { name: name(&keys[skipped..], others), costs: vec![None; ticks.len()] });
                curves.len() - 1
            });
            curves[curve].costs[columns[&row.values[0]]] = Some(cost);
        }
        Self { key: clipped(keys[0], 80), ticks, is_numeric: numbers.is_some(), unit, curves }
    }

    /// If there are just two curves, a sentence for each place where they cross, found by linear interpolation.
    pub fn crossings(&self) -> Vec<String> {
        let ([a, b], true) = (&self.curves[..], self.is_numeric) else { return Vec::new() };
        // Each tick's place and how much more `a` costs there, if both fit and they differ.
        let gap_at = |tick: usize| Some((self.ticks[tick].0, a.costs[tick]? - b.costs[tick]?));
        let gaps: Vec<_> = (0..self.ticks.len()).filter_map(gap_at).filter(|&(_, gap)| gap != 0.0).collect();
        let crossing = |&[(left, before), (right, after)]: &[(f64, f64); 2]| {
            let at = three_digits(left + (right - left) * before / (before - after));
            let (below, above) = if before < 0.0 { (&a.name, &b.name) } else { (&b.name, &a.name) };
            (before * after < 0.0)
                .then(|| format!("At {} ≈ {at}, the lead passes from “{below}” to “{above}”.", self.key))
        };
        gaps.array_windows().filter_map(crossing).collect()
    }
}

/// A value as TOML writes a number, if it is small enough for the arithmetic of an axis.
fn as_number(value: &str) -> Option<f64> {
    value.replace('_', "").parse().ok().filter(|number: &f64| number.abs() < 1e30)
}

/// `block = 4, preset = bow`.
fn name(keys: &[&str], values: &[String]) -> String {
    let last_part = |key: &str| key.rsplit('.').next().unwrap_or_default().to_owned();
    let part = |(&key, value): (&&str, &String)| match key {
        super::STEP => value.clone(),
        _ if keys.iter().filter(|other| last_part(other) == last_part(key)).count() > 1 => format!("{key} = {value}"),
        _ => format!("{} = {value}", last_part(key)),
    };
    clipped(&keys.iter().zip(values).map(part).collect::<Vec<_>>().join(", "), 90)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crossing_is_interpolated_across_a_misfit() {
        let row = |x: &str, kind: &str, cycles| Row::new(&[x, x, kind], Figures { cycles, ..Figures::default() });
        let rows = [("5", Some(500)), ("1", Some(100)), ("3", None)]
            .map(|(x, cycles)| [row(x, "rising", cycles), row(x, "flat", Some(200))]);
        let curves =
            Curves::new(&["x", "tied", "a.kind"], &Varied::parse("x,tied=5,1,3").unwrap(), rows.as_flattened());
        assert_eq!(curves.crossings(), ["At x ≈ 2.00, the lead passes from “kind = rising” to “kind = flat”."]);
    }
}
