//! A sweep's cycles as curves over its first key, one for each combination of the others.

use super::Row;
use crate::views::words::{clipped, three_digits};
use std::collections::HashMap;

pub struct Curves {
    pub key: String,
    /// The key's values and their places on the axis, from left to right.
    pub ticks: Vec<(f64, String)>,
    /// Whether the places are the values themselves.
    pub is_numeric: bool,
    pub curves: Vec<Curve>,
}

pub struct Curve {
    pub name: String,
    /// At each tick; `None` where the program does not fit.
    pub cycles: Vec<Option<f64>>,
}

impl Curves {
    pub fn new(keys: &[&str], values: &[String], rows: &[Row]) -> Self {
        let numbers: Option<Vec<f64>> =
            values.iter().map(|value| value.replace('_', "").parse().ok().filter(|n: &f64| n.abs() < 1e30)).collect();
        let place = |index: usize| numbers.as_ref().map_or(index as f64, |numbers| numbers[index]);
        let mut ticks: Vec<_> = values.iter().enumerate().map(|(index, value)| (place(index), value.clone())).collect();
        ticks.sort_by(|a, b| a.0.total_cmp(&b.0));
        ticks.dedup_by(|a, b| a.1 == b.1);
        let columns: HashMap<_, _> = ticks.iter().enumerate().map(|(column, (_, value))| (value, column)).collect();

        let (mut curves, mut known) = (Vec::new(), HashMap::new());
        for row in rows.iter().filter(|row| row.cycles.is_some()) {
            let curve = *known.entry(&row.values[1..]).or_insert_with(|| {
                curves.push(Curve { name: name(&keys[1..], &row.values[1..]), cycles: vec![None; ticks.len()] });
                curves.len() - 1
            });
            curves[curve].cycles[columns[&row.values[0]]] = row.cycles.map(|cycles| cycles as f64);
        }
        Self { key: clipped(keys[0], 80), ticks, is_numeric: numbers.is_some(), curves }
    }

    /// If there are just two curves, a sentence for each place where they cross, found by linear interpolation.
    pub fn crossings(&self) -> Vec<String> {
        let ([a, b], true) = (&self.curves[..], self.is_numeric) else { return Vec::new() };
        let gaps = self.ticks.iter().zip(a.cycles.iter().zip(&b.cycles));
        let gaps: Vec<_> =
            gaps.filter_map(|((x, _), (a, b))| Some((*x, (*a)? - (*b)?))).filter(|&(_, gap)| gap != 0.0).collect();
        let crossing = |&[(left, before), (right, after)]: &[(f64, f64); 2]| {
            let at = three_digits(left + (right - left) * before / (before - after));
            let (below, above) = if before < 0.0 { (&a.name, &b.name) } else { (&b.name, &a.name) };
            (before * after < 0.0)
                .then(|| format!("At {} ≈ {at}, the lead passes from “{below}” to “{above}”.", self.key))
        };
        gaps.array_windows().filter_map(crossing).collect()
    }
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
        let row = |x: &str, kind: &str, cycles| Row { values: vec![x.into(), kind.into()], cycles, ..Row::default() };
        let rows = [("5", Some(500)), ("1", Some(100)), ("3", None)]
            .map(|(x, cycles)| [row(x, "rising", cycles), row(x, "flat", Some(200))]);
        let curves = Curves::new(&["x", "a.kind"], &["5", "1", "3"].map(String::from), rows.as_flattened());
        assert_eq!(curves.crossings(), ["At x ≈ 2.00, the lead passes from “kind = rising” to “kind = flat”."]);
    }
}
