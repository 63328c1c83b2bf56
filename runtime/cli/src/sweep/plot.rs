//! `--plot`: a sweep's curves as an SVG chart.

use super::curves::{Curves, Unit};
use crate::views::words::{Cell, clipped};
use plotters::{
    coord::ranged1d::{KeyPointHint, NoDefaultFormatting, ValueFormatter},
    prelude::*,
};
use std::ops::Range;

const SIZE: (u32, u32) = (860, 480);
const MARGIN: u32 = 14;
const RIGHT_MARGIN: u32 = 36;
const Y_LABEL_WIDTH: u32 = 104;
const LEGEND_ROW: u32 = 20;
const MOST_CURVES: usize = 24;
const FONT: (&str, u32) = ("sans-serif", 16);
/// Okabe and Ito's colours, which the colour-blind can tell apart.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
];

pub fn render(data: &Curves, title: &str) -> Result<String, Box<dyn std::error::Error>> {
    let curves = &data.curves[..data.curves.len().min(MOST_CURVES)];
    if curves.len() < data.curves.len() {
        log::warn!("the plot shows the first {MOST_CURVES} of {} curves", data.curves.len());
    }
    let legend_rows = curves.iter().filter(|curve| !curve.name.is_empty()).count() as u32;
    let mut svg = String::new();
    let page = SVGBackend::with_string(&mut svg, (SIZE.0, SIZE.1 + legend_rows * LEGEND_ROW)).into_drawing_area();
    page.fill(&WHITE)?;
    let (above, legend) = page.split_vertically(SIZE.1 - 10);

    let costs: Vec<_> = curves.iter().flat_map(|curve| curve.costs.iter().flatten().copied()).collect();
    let x = Axis::of_values(data);
    let y = Axis::of_costs(&costs, data.unit);
    let label = |name: &str, axis: &Axis| format!("{name}{}", if axis.is_logarithmic { " (log scale)" } else { "" });
    let x_name = label(&data.key, &x);
    let y_name = label(if data.unit == Unit::Cycles { "cycles" } else { "time" }, &y);
    let mut chart = ChartBuilder::on(&above)
        .caption(clipped(title, 80), (FONT.0, 22))
        .margin(MARGIN)
        .margin_right(RIGHT_MARGIN)
        .x_label_area_size(48)
        .y_label_area_size(Y_LABEL_WIDTH)
        .build_cartesian_2d(x, y)?;
    let mut mesh = chart.configure_mesh();
    mesh.x_desc(x_name).y_desc(y_name).label_style(FONT).light_line_style(TRANSPARENT).bold_line_style(BLACK.mix(0.1));
    mesh.draw()?;

    for (number, curve) in curves.iter().enumerate() {
        // Colours repeat with larger, hollow markers.
        let colour = COLOURS[number % COLOURS.len()];
        let round = (number / COLOURS.len()) as u32;
        let marker = if round == 0 { colour.filled() } else { colour.stroke_width(1) };
        let radius = 3 + round * 2;
        let points: Vec<_> = data.ticks.iter().zip(&curve.costs).map(|((x, _), y)| y.map(|y| (*x, y))).collect();
        for unbroken in points.split(Option::is_none) {
            chart.draw_series(LineSeries::new(unbroken.iter().flatten().copied(), colour.stroke_width(2)))?;
        }
        chart.draw_series(points.iter().flatten().map(|&point| Circle::new(point, radius, marker)))?;
        if !curve.name.is_empty() {
            let top = (number as u32 * LEGEND_ROW) as i32;
            legend.draw(&PathElement::new([(118, top + 6), (146, top + 6)], colour.stroke_width(2)))?;
            legend.draw(&Circle::new((132, top + 6), radius, marker))?;
            legend.draw(&Text::new(curve.name.as_str(), (156, top), FONT))?;
        }
    }
    page.present()?;
    drop((chart, above, legend, page));
    Ok(svg)
}

/// An axis whose scale is chosen by its data, and whose ticks may have any labels.
struct Axis {
    range: Range<f64>,
    is_logarithmic: bool,
    ticks: Vec<(f64, String)>,
}

impl Axis {
    /// Logarithmic if the values span more than a factor of ten.
    fn spanning(values: impl Iterator<Item = f64> + Clone) -> Self {
        let [least, most] = [f64::min, f64::max].map(|pick| values.clone().reduce(pick).unwrap_or(0.0));
        let is_logarithmic = least > 0.0 && most > least * 10.0;
        let margin = if most > least { (most - least) * 0.04 } else { most.abs().max(1.0) };
        let range = if is_logarithmic { least / 1.2..most * 1.2 } else { least - margin..most + margin };
        Self { range, is_logarithmic, ticks: Vec::new() }
    }

    /// Ticks at the swept values, but for those whose labels would collide.
    fn of_values(data: &Curves) -> Self {
        const CHARACTER_WIDTH: i32 = 8;
        const AXIS_WIDTH: u32 = SIZE.0 - MARGIN - RIGHT_MARGIN - Y_LABEL_WIDTH;

        let mut axis = Self::spanning(data.ticks.iter().map(|(place, _)| *place));
        let mut free = i32::MIN;
        if !data.is_numeric {
            axis.range = -0.5..data.ticks.len() as f64 - 0.5;
        }
        for (place, value) in &data.ticks {
            let label = clipped(value, 28);
            let centre = axis.map(place, (0, AXIS_WIDTH as i32));
            let half = (label.chars().count() as i32 + 1) * CHARACTER_WIDTH / 2;
            if centre - half >= free {
                free = centre + half;
                axis.ticks.push((*place, label));
            }
        }
        axis
    }

    fn of_costs(costs: &[f64], unit: Unit) -> Self {
        let mut axis = Self::spanning(costs.iter().copied());
        let places = if axis.is_logarithmic {
            let multiples: &[f64] = if axis.range.end / axis.range.start < 1e4 { &[1.0, 2.0, 5.0] } else { &[1.0] };
            let round = (0..20).flat_map(|power| multiples.iter().map(move |multiple| multiple * 10f64.powi(power)));
            round.filter(|place| axis.range.contains(place)).collect()
        } else {
            axis.range.start = 0.0;
            plotters::coord::types::RangedCoordf64::from(axis.range.clone()).key_points(8)
        };
        let label = |place: f64| match unit {
            Unit::Cycles => Cell::count(place.round() as u64).text,
            Unit::Nanoseconds => Cell::time(place / 1e9).text,
        };
        axis.ticks = places.into_iter().map(|place| (place, label(place))).collect();
        axis
    }
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (first, last): (i32, i32)) -> i32 {
        let scaled = |value: f64| if self.is_logarithmic { value.ln() } else { value };
        let start = scaled(self.range.start);
        let end = scaled(self.range.end);
        first + ((scaled(*value) - start) / (end - start) * f64::from(last - first)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, _: Hint) -> Vec<f64> {
        self.ticks.iter().map(|(place, _)| *place).collect()
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        self.ticks.iter().find(|(place, _)| place == value).map(|(_, label)| label.clone()).unwrap_or_default()
    }
}
