//! `Resize`. Every mode works on one axis at a time, and makes each entry a weighted sum of a few old ones. The importer
//! works out which, and their weights; the runtime gathers and sums.

use super::call::{Call, axes_or_all};
use crate::{
    Element,
    limits::size,
    shorthand::{Combine, MUL, SELECT, Shorthand},
};
use tilerun_graph::{Graph, OpGraph, Value};
use tilerun_model::{Result, Size, ensure};

/// What becomes of one axis.
#[derive(Clone, Copy)]
struct Stretch {
    old: usize,
    new: usize,
    scale: Scale,
    /// The part of the old axis that is kept, in shares of it.
    region: [f32; 2],
}

/// The new entries for each old one. The last digit of a quotient decides which pixel is nearest, so its type matters.
#[derive(Clone, Copy)]
enum Scale {
    /// One that the file gives. It stands for a number such as 0.7 only in float's own arithmetic.
    Given(f32),
    /// That of two sizes, which is exact.
    Ratio { new: usize, old: usize },
}

impl Scale {
    fn get(self) -> f64 {
        match self {
            Self::Given(scale) => scale.into(),
            Self::Ratio { new, old } => new as f64 / old as f64,
        }
    }

    /// What a size becomes.
    fn of(self, size: usize) -> f64 {
        match self {
            Self::Given(1.0) => size as f64,
            Self::Given(scale) => (scale * size as f32).floor().into(),
            Self::Ratio { new, old } => (size as f64 * new as f64 / old as f64).round(),
        }
    }

    /// A distance on the new axis, as one on the old.
    fn undo(self, distance: f64) -> f64 {
        match self {
            Self::Given(scale) => (distance as f32 / scale).into(),
            Self::Ratio { new, old } => distance * old as f64 / new as f64,
        }
    }

    /// `origin`, or the point halfway between two entries if it misses that only by float's error, as in onnxruntime.
    fn with_ties(self, origin: f64) -> f64 {
        let halfway = origin.floor() + 0.5;
        if matches!(self, Self::Given(_)) && (origin - halfway).abs() <= 1e-6 { halfway } else { origin }
    }
}

/// Where on the old axis an entry of the new one lies.
type Origin = fn(Stretch, f64) -> f64;

const ORIGINS: [(&str, Origin); 7] = [
    ("half_pixel", half_pixel),
    ("pytorch_half_pixel", |axis, at| if axis.new > 1 { half_pixel(axis, at) } else { 0.0 }),
    ("half_pixel_symmetric", symmetric),
    ("align_corners", |axis, at| at * (axis.old - 1) as f64 / (axis.new - 1).max(1) as f64),
    ("asymmetric", asymmetric),
    ("tf_half_pixel_for_nn", |axis, at| axis.scale.undo(at + 0.5)),
    (CROP, cropped),
];
const CROP: &str = "tf_crop_and_resize";

fn asymmetric(axis: Stretch, at: f64) -> f64 {
    axis.scale.undo(at)
}

fn half_pixel(axis: Stretch, at: f64) -> f64 {
    axis.scale.undo(at + 0.5) - 0.5
}

/// [`half_pixel`], shifted so that the centres of the two axes meet.
fn symmetric(axis: Stretch, at: f64) -> f64 {
    let Scale::Given(scale) = axis.scale else {
        return (axis.old as f64 - 1.0) / 2.0 + axis.scale.undo(at + 0.5 - axis.new as f64 / 2.0);
    };
    let share_kept = axis.new as f32 / (scale * axis.old as f32);
    let shift = axis.old as f32 / 2.0 * (1.0 - share_kept);
    let origin = f64::from(shift) + (at + 0.5) / f64::from(scale) - 0.5;
    (origin as f32).into()
}

fn cropped(axis: Stretch, at: f64) -> f64 {
    let [start, end] = axis.region;
    let last = (axis.old - 1) as f32;
    let origin = match axis.new {
        1 => (start + end) / 2.0 * last,
        new => start * last + at as f32 * (end - start) * last / (new - 1) as f32,
    };
    origin.into()
}

type Rounding = fn(f64) -> f64;

const ROUNDINGS: [(&str, Rounding); 4] = [
    ("round_prefer_floor", |at| (at - 0.5).ceil()),
    ("round_prefer_ceil", |at| (at + 0.5).floor()),
    ("floor", f64::floor),
    ("ceil", f64::ceil),
];

/// Picks one scale for all axes from two.
type Policy = fn(Scale, Scale) -> Scale;

const POLICIES: [(&str, Option<Policy>); 3] = [
    ("stretch", None),
    ("not_larger", Some(|a, b| if b.get() < a.get() { b } else { a })),
    ("not_smaller", Some(|a, b| if b.get() > a.get() { b } else { a })),
];

#[derive(Clone, Copy)]
enum Filter {
    Nearest(Rounding),
    Linear,
    /// Keys' cubic, with this slope at a distance of 1.
    Cubic(f64),
}

impl Filter {
    fn weight(self, distance: f64) -> f64 {
        match self {
            Self::Cubic(a) if distance <= 1.0 => ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0,
            Self::Cubic(a) if distance < 2.0 => a * (((distance - 5.0) * distance + 8.0) * distance - 4.0),
            _ => (1.0 - distance).max(0.0),
        }
    }
}

struct Method {
    filter: Filter,
    origin: Origin,
    antialias: bool,
    exclude_outside: bool,
    /// When cropping, the value of what lies outside the old axis.
    outside: Option<f64>,
}

pub fn resize(graph: &mut Graph, call: &Call) -> Result<Value> {
    // `Upsample`, and `Resize` in opset 10, have no choice of coordinates or of rounding.
    let is_early = call.opset() < 11;
    let filters = [
        ("nearest", Filter::Nearest(call.choice("nearest_mode", &ROUNDINGS)?)),
        ("linear", Filter::Linear),
        ("cubic", Filter::Cubic(call.float("cubic_coeff_a", -0.75)?)),
    ];
    let crops = call.choice("coordinate_transformation_mode", &ORIGINS.map(|(name, _)| (name, name == CROP)))?;
    let mut method = Method {
        filter: call.choice("mode", &filters)?,
        origin: if is_early { asymmetric } else { call.choice("coordinate_transformation_mode", &ORIGINS)? },
        antialias: call.flag("antialias", false)?,
        exclude_outside: call.flag("exclude_outside", false)?,
        outside: crops.then_some(call.float("extrapolation_value", 0.0)?),
    };
    let mut x = call.input(0)?;
    let element = graph.element(x);
    let stretches = stretches(graph, call, crops)?;
    // As in onnxruntime, scales that change no size change nothing. With antialiasing, that holds for each axis.
    if !crops && stretches.iter().all(|(_, stretch)| stretch.new == stretch.old) {
        return Ok(x);
    }
    for (axis, stretch) in stretches {
        let is_moved = stretch.region != [0.0, 1.0] || stretch.scale.get() != 1.0 && !method.antialias;
        if stretch.new == 0 {
            x = graph.narrow(x, axis, 0, 0)?;
        } else if stretch.new != stretch.old || is_moved {
            ensure!(stretch.old > 0, "axis {axis} is empty, so it cannot grow");
            if let (true, Filter::Nearest(round)) = (is_early, &mut method.filter) {
                *round = if stretch.scale.get() < 1.0 { f64::ceil } else { f64::floor };
            }
            x = method.apply(graph, call, x, axis, stretch)?;
        }
    }
    graph.convert(x, element)
}

/// Those of the axes that may change, whose sizes must be fixed.
fn stretches(graph: &mut Graph, call: &Call, crops: bool) -> Result<Vec<(usize, Stretch)>> {
    let shape = graph.shape(call.input(0)?);
    let axes = axes_or_all(call.ints("axes")?, shape.len())?;
    let check_count = |number: usize, given: usize, count: usize| {
        ensure!(given == 0 || given == count, "input {number} needs {count} entries, not {given}");
        Ok(())
    };
    let numbers = |graph: &Graph, number, count| {
        let numbers = call.fixed_numbers(graph, number)?.unwrap_or_default();
        check_count(number, numbers.len(), count).map(|()| numbers)
    };
    let mut scales = call.floats("scales")?;
    check_count(1, scales.len(), axes.len())?;
    if scales.is_empty() {
        // `Upsample`, and `Resize` before opset 11, have no input for a region.
        scales = numbers(graph, if call.inputs.len() == 2 { 1 } else { 2 }, axes.len())?;
    }
    let regions = if crops { numbers(graph, 1, 2 * axes.len())? } else { Vec::new() };
    if call.optional(3).is_some_and(|sizes| graph.needs_values(sizes)) {
        call.fixed(graph, 3)?;
    }
    let sizes = call.sizes(graph, 3)?.unwrap_or_default();
    check_count(3, sizes.len(), axes.len())?;
    ensure!(scales.is_empty() != sizes.is_empty(), "it needs either scales or sizes");
    ensure!(scales.iter().all(|&scale| scale > 0.0), "scales {scales:?} must be positive");
    let policy = call.choice("keep_aspect_ratio_policy", &POLICIES)?.filter(|_| scales.is_empty());

    let mut stretches = Vec::new();
    for (at, &axis) in axes.iter().enumerate() {
        let region =
            if regions.is_empty() { [0.0, 1.0] } else { [regions[at] as f32, regions[axes.len() + at] as f32] };
        let keeps_size =
            scales.get(at).map_or_else(|| graph.is_same_size(&sizes[at], &shape[axis]), |&scale| scale == 1.0);
        if keeps_size && policy.is_none() && region == [0.0, 1.0] {
            continue;
        }
        let old = shape[axis].fixed()?;
        let (scale, new) = match scales.get(at).map(|&scale| Scale::Given(scale as f32)) {
            Some(scale) => (scale, size(scale.of(old) as i64)?),
            None => {
                let new = size(Size::fixed(&sizes[at])? as i64)?;
                (Scale::Ratio { new, old }, new)
            }
        };
        stretches.push((axis, Stretch { old, new, scale, region }));
    }
    if let Some(scale) = policy.and_then(|pick| stretches.iter().map(|(_, stretch)| stretch.scale).reduce(pick)) {
        for (_, stretch) in &mut stretches {
            *stretch = Stretch { new: size(scale.of(stretch.old) as i64)?, scale, ..*stretch };
        }
    }
    Ok(stretches)
}

impl Method {
    fn apply(&self, graph: &mut Graph, call: &Call, x: Value, axis: usize, stretch: Stretch) -> Result<Value> {
        call.check_table(graph, stretch.new)?;
        let origins: Vec<_> = (0..stretch.new).map(|at| (self.origin)(stretch, at as f64)).collect();
        let resized = match self.filter {
            Filter::Nearest(round) => {
                let places = places(
                    graph,
                    &[stretch.new],
                    origins.iter().map(|&origin| round(stretch.scale.with_ties(origin))),
                    stretch,
                )?;
                graph.take(x, axis, places)?
            }
            _ => self.interpolate(graph, call, x, axis, stretch, &origins)?,
        };
        let Some(outside) = self.outside else { return Ok(resized) };
        let flags = origins.iter().map(|origin| (0.0..=(stretch.old - 1) as f64).contains(origin).into());
        let is_inside = graph.numbers(Element::Bool, &[stretch.new], flags)?;
        let is_inside = graph.along(is_inside, axis, graph.rank(x))?;
        let outside = graph.like(resized, outside)?;
        graph.compute(SELECT, [is_inside, resized, outside])
    }

    fn interpolate(
        &self,
        graph: &mut Graph,
        call: &Call,
        x: Value,
        axis: usize,
        stretch: Stretch,
        origins: &[f64],
    ) -> Result<Value> {
        let x = graph.unrounded(x)?;
        let element = graph.element(x);
        ensure!(element.is_float(), "only the mode `nearest` takes {element}");
        // Antialiasing widens the filter by as much as the axis shrinks.
        let narrowing = if self.antialias { stretch.scale.get().min(1.0) } else { 1.0 };
        let radius = if matches!(self.filter, Filter::Cubic(_)) { 2.0 } else { 1.0 };
        let each_side = (radius / narrowing).ceil();
        let taps = (2.0 * each_side) as usize;
        call.check_table(graph, taps.saturating_mul(stretch.new))?;

        let mut sources = Vec::new();
        let mut weights = Vec::new();
        for &origin in origins {
            let near = (0..taps).map(|tap| origin.floor() + 1.0 - each_side + tap as f64);
            let weight = |source: f64| {
                let is_excluded = self.exclude_outside && !(0.0..stretch.old as f64).contains(&source);
                if is_excluded { 0.0 } else { self.filter.weight((source - origin).abs() * narrowing) }
            };
            let total: f64 = near.clone().map(weight).sum();
            weights.extend(near.clone().map(|source| if total == 0.0 { 0.0 } else { weight(source) / total }));
            sources.extend(near);
        }
        let mut shape = vec![stretch.new, taps];
        let sources = places(graph, &shape, sources.into_iter(), stretch)?;
        shape.resize(graph.rank(x) + 1 - axis, 1);
        let weights = graph.numbers(element, &shape, weights)?;
        let gathered = graph.take(x, axis, sources)?;
        let weighted = graph.compute(MUL, [gathered, weights])?;
        let sums = graph.reduce(Combine::Sum, weighted, [axis + 1])?;
        graph.without_axes(sums, &[axis + 1])
    }
}

/// Places on the old axis, which repeats its first and last entries for ever.
fn places(graph: &mut Graph, shape: &[usize], places: impl Iterator<Item = f64>, stretch: Stretch) -> Result<Value> {
    graph.numbers(Element::Int64, shape, places.map(|at| at.clamp(0.0, (stretch.old - 1) as f64)))
}
