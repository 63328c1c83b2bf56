//! `Resize`. Every mode works on one axis at a time, and makes each entry a weighted sum of a few old ones. The importer
//! works out which, and their weights; the runtime gathers and sums.

use super::{
    call::{self, Call, axes_or_all, check_table},
    rearrange::without_axes,
};
use crate::{
    Element,
    graph::{Binary, Combine, Graph, Literal, Op, Value, size},
};
use tilerun_model::{Result, bail, ensure};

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
            Self::Given(scale) if scale == 1.0 => size as f64,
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
    ("asymmetric", |axis, at| axis.scale.undo(at)),
    ("tf_half_pixel_for_nn", |axis, at| axis.scale.undo(at + 0.5)),
    (CROP, cropped),
];
const CROP: &str = "tf_crop_and_resize";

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
    let filters = [
        ("nearest", Filter::Nearest(call.choice("nearest_mode", &ROUNDINGS)?)),
        ("linear", Filter::Linear),
        ("cubic", Filter::Cubic(call.float("cubic_coeff_a", -0.75)?)),
    ];
    let crops = call.choice("coordinate_transformation_mode", &ORIGINS.map(|(name, _)| (name, name == CROP)))?;
    let method = Method {
        filter: call.choice("mode", &filters)?,
        origin: call.choice("coordinate_transformation_mode", &ORIGINS)?,
        antialias: call.flag("antialias", false)?,
        exclude_outside: call.flag("exclude_outside", false)?,
        outside: crops.then_some(call.float("extrapolation_value", 0.0)?),
    };
    let mut x = call.input(0)?;
    let element = graph[x].element;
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
            x = method.apply(graph, x, axis, stretch)?;
        }
    }
    graph.cast(x, element)
}

fn stretches(graph: &Graph, call: &Call, crops: bool) -> Result<Vec<(usize, Stretch)>> {
    let shape = &graph[call.input(0)?].shape;
    let axes = axes_or_all(call.ints("axes")?, shape.len())?;
    let olds = || axes.iter().map(|&axis| shape[axis]);
    let given = |number, count| match call.fixed(graph, number)?.filter(|list| list.len() > 0) {
        Some(list) if list.len() != count => bail!("input {number} needs {count} entries, not {}", list.len()),
        list => Ok(list),
    };
    let (scales, sizes): (Vec<Scale>, Vec<f64>) = match (given(2, axes.len())?, given(3, axes.len())?) {
        (Some(scales), None) => {
            let scales = scales.to_numbers();
            ensure!(scales.iter().all(|&scale| scale > 0.0), "scales {scales:?} must be positive");
            let scales = scales.into_iter().map(|scale| Scale::Given(scale as f32));
            scales.zip(olds()).map(|(scale, old)| (scale, scale.of(old))).unzip()
        }
        (None, Some(sizes)) => {
            let sizes = call::shape(&sizes.to_ints()?)?;
            let scales = sizes.iter().zip(olds()).map(|(&new, old)| Scale::Ratio { new, old });
            match call.choice("keep_aspect_ratio_policy", &POLICIES)?.and_then(|pick| scales.clone().reduce(pick)) {
                Some(scale) => olds().map(|old| (scale, scale.of(old))).unzip(),
                None => (scales.collect(), sizes.iter().map(|&size| size as f64).collect()),
            }
        }
        _ => bail!("it needs either scales or sizes"),
    };
    let regions = if crops { given(1, 2 * axes.len())?.map(|list| list.to_numbers()) } else { None };
    let stretch = |(at, &axis): (usize, &usize)| {
        let region =
            regions.as_ref().map_or([0.0, 1.0], |regions| [regions[at] as f32, regions[axes.len() + at] as f32]);
        Ok((axis, Stretch { old: shape[axis], new: size(sizes[at] as i64)?, scale: scales[at], region }))
    };
    axes.iter().enumerate().map(stretch).collect()
}

impl Method {
    fn apply(&self, graph: &mut Graph, x: Value, axis: usize, stretch: Stretch) -> Result<Value> {
        check_table(stretch.new)?;
        let origins: Vec<_> = (0..stretch.new).map(|at| (self.origin)(stretch, at as f64)).collect();
        let resized = match self.filter {
            Filter::Nearest(round) => {
                let places = places(
                    graph,
                    &[stretch.new],
                    origins.iter().map(|&origin| round(stretch.scale.with_ties(origin))),
                    stretch,
                );
                graph.take(x, axis, places)?
            }
            _ => self.interpolate(graph, x, axis, stretch, &origins)?,
        };
        let Some(outside) = self.outside else { return Ok(resized) };
        let flags = origins.iter().map(|origin| (0.0..=(stretch.old - 1) as f64).contains(origin).into());
        let is_inside = graph.literal(Literal::numbers(Element::Bool, &[stretch.new], flags));
        let (is_inside, outside) = (graph.along(is_inside, axis, graph.rank(x))?, graph.number(x, outside));
        graph.add(Op::Select, [is_inside, resized, outside])
    }

    fn interpolate(
        &self,
        graph: &mut Graph,
        x: Value,
        axis: usize,
        stretch: Stretch,
        origins: &[f64],
    ) -> Result<Value> {
        let x = graph.unrounded(x)?;
        let element = graph[x].element;
        ensure!(element.is_float(), "only the mode `nearest` takes {element}");
        // Antialiasing widens the filter by as much as the axis shrinks.
        let narrowing = if self.antialias { stretch.scale.get().min(1.0) } else { 1.0 };
        let radius = if matches!(self.filter, Filter::Cubic(_)) { 2.0 } else { 1.0 };
        let each_side = (radius / narrowing).ceil();
        let taps = (2.0 * each_side) as usize;
        check_table(taps.saturating_mul(stretch.new))?;

        let (mut sources, mut weights) = (Vec::new(), Vec::new());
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
        let sources = places(graph, &shape, sources.into_iter(), stretch);
        shape.resize(graph.rank(x) + 1 - axis, 1);
        let weights = graph.literal(Literal::numbers(element, &shape, weights));
        let gathered = graph.take(x, axis, sources)?;
        let weighted = graph.binary(Binary::Mul, gathered, weights)?;
        let sums = graph.reduce(Combine::Sum, weighted, [axis + 1])?;
        without_axes(graph, sums, &[axis + 1])
    }
}

/// Places on the old axis, which repeats its first and last entries for ever.
fn places(graph: &mut Graph, shape: &[usize], places: impl Iterator<Item = f64>, stretch: Stretch) -> Value {
    graph.literal(Literal::ints(shape, places.map(|at| (at as i64).clamp(0, stretch.old as i64 - 1)).collect()))
}
