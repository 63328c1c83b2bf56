//! `Resize`. Every mode works on one axis at a time, and makes each entry a weighted sum of a few old ones. Tables say
//! which, and their weights; the runtime gathers and sums.

mod axis;

use super::call::{Call, axes_or_all, check_table};
use crate::{
    Element,
    limits::size,
    shorthand::{Combine, MUL, SELECT, Shorthand},
};
use axis::{CROP, Filter, Method, ORIGINS, POLICIES, ROUNDINGS, Scale, Stretch, asymmetric};
use tilerun_graph::{Fill, Graph, OpGraph, Table, Value};
use tilerun_model::{DType, Fact, Result, Size, ensure};

const WHOLE: [f32; 2] = [0.0, 1.0];

/// A [`Stretch`] whose sizes may be open.
#[derive(Clone)]
struct Change {
    axis: usize,
    old: Size,
    new: Size,
    /// `None` stands for the ratio of the two sizes.
    scale: Option<Scale>,
    region: [f32; 2],
}

/// What a node does to all its axes.
struct Resizing {
    method: Method,
    changes: Vec<Change>,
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
    let method = Method {
        filter: call.choice("mode", &filters)?,
        origin: if is_early { asymmetric } else { call.choice("coordinate_transformation_mode", &ORIGINS)? },
        antialias: call.flag("antialias", false)?,
        exclude_outside: call.flag("exclude_outside", false)?,
    };
    let mut x = call.input(0)?;
    let element = graph.element(x);
    let changes = changes(graph, call, crops, method.antialias)?;
    let outside = crops.then_some(call.float("extrapolation_value", 0.0)?);
    let mut resizing = Resizing { method, changes, outside };
    for change in &resizing.changes.clone() {
        let are_equal = |[old, new]: &[Size; 2]| graph.sizes().are_equal(old, new);
        if resizing.sizes_if_idle(change).is_some_and(|pairs| pairs.iter().all(are_equal)) {
            continue;
        }
        if let (true, Filter::Nearest(round)) = (is_early, &mut resizing.method.filter) {
            let shrinks = change.scale.is_some_and(|scale| scale.get() < 1.0);
            *round = if shrinks { f64::ceil } else { f64::floor };
        }
        x = resizing.apply(graph, call, x, change)?;
    }
    graph.convert(x, element)
}

/// Those of the axes that may change.
fn changes(graph: &mut Graph, call: &Call, crops: bool, antialias: bool) -> Result<Vec<Change>> {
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
    let policy = call.choice("keep_aspect_ratio_policy", &POLICIES)?.filter(|_| scales.is_empty());
    // The ratios of the sizes then decide more than the tables' contents.
    let needs_ratios = policy.is_some() || antialias;
    if needs_ratios && call.optional(3).is_some_and(|sizes| graph.needs_values(sizes)) {
        call.fixed(graph, 3)?;
    }
    let sizes = if call.optional(3).is_some() { call.shape(graph, 3)? } else { Vec::new() };
    check_count(3, sizes.len(), axes.len())?;
    ensure!(scales.is_empty() != sizes.is_empty(), "it needs either scales or sizes");
    ensure!(scales.iter().all(|&scale| scale > 0.0), "scales {scales:?} must be positive");

    let mut changes = Vec::new();
    for (at, &axis) in axes.iter().enumerate() {
        let old = shape[axis].clone();
        let region = if regions.is_empty() { WHOLE } else { [regions[at] as f32, regions[axes.len() + at] as f32] };
        let keeps_size = match scales.get(at) {
            Some(&scale) => scale == 1.0,
            // The batch and the channels seldom change, so that is worth assuming.
            None if axis < 2 && shape.len() > 2 => graph.is_same_size(&sizes[at], &old),
            None => graph.sizes().are_equal(&sizes[at], &old),
        };
        if keeps_size && policy.is_none() && region == WHOLE {
            continue;
        }
        let (scale, new) = match scales.get(at) {
            Some(&scale) => (Some(Scale::Given(scale as f32)), scaled(graph, &old, scale as f32)?),
            None if needs_ratios => {
                (Some(Scale::Ratio { new: sizes[at].fixed()?, old: old.fixed()? }), sizes[at].clone())
            }
            None => (None, sizes[at].clone()),
        };
        changes.push(Change { axis, old, new, scale, region });
    }
    if let Some(scale) = policy.and_then(|pick| changes.iter().filter_map(|change| change.scale).reduce(pick)) {
        for change in &mut changes {
            change.new = size(scale.of(change.old.fixed()?) as i64)?.into();
            change.scale = Some(scale);
        }
    }
    Ok(changes)
}

/// [`Scale::of`] a size that may be open.
fn scaled(graph: &mut Graph, old: &Size, scale: f32) -> Result<Size> {
    if let Ok(old) = old.fixed() {
        return size(Scale::Given(scale).of(old) as i64).map(Size::from);
    }
    if scale.fract() == 0.0 {
        // A float holds any length that a table may have, so this product is exact.
        return Ok(old * &Size::from(size(scale as i64)?));
    }
    let length = graph.integers(&[], [old.clone()])?;
    let length = graph.convert(length, Element::Float)?;
    let product = graph.with_number(MUL, length, scale.into())?;
    let new = graph.convert(product, Element::Int64)?;
    Ok(graph.to_sizes(new)?.swap_remove(0))
}

impl Resizing {
    /// The pairs of sizes whose being equal leaves an axis as it is. As in onnxruntime, scales that change no size change
    /// nothing. With antialiasing, that holds for each axis.
    fn sizes_if_idle(&self, change: &Change) -> Option<Vec<[Size; 2]>> {
        let pair = |change: &Change| [change.old.clone(), change.new.clone()];
        let is_scaled = change.scale.is_some_and(|scale| scale.get() != 1.0) && !self.method.antialias;
        if change.region == WHOLE && !is_scaled {
            return Some(vec![pair(change)]);
        }
        self.outside.is_none().then(|| self.changes.iter().map(pair).collect())
    }

    fn apply(&self, graph: &mut Graph, call: &Call, x: Value, change: &Change) -> Result<Value> {
        if change.new == 0 {
            return graph.narrow(x, change.axis, 0, 0);
        }
        let resized = match self.method.filter {
            Filter::Nearest(_) => {
                let places =
                    self.table(graph, call, change, Contents::Places, Fact::new(DType::Int64, [&change.new]))?;
                graph.take(x, change.axis, places)?
            }
            _ => self.interpolate(graph, call, x, change)?,
        };
        let Some(outside) = self.outside else { return Ok(resized) };
        let insides = self.table(graph, call, change, Contents::Insides, Fact::new(DType::Int, [&change.new]))?;
        let is_inside = graph.convert(insides, Element::Bool)?;
        let is_inside = graph.along(is_inside, change.axis, graph.rank(x))?;
        let outside = graph.like(resized, outside)?;
        graph.compute(SELECT, [is_inside, resized, outside])
    }

    fn interpolate(&self, graph: &mut Graph, call: &Call, x: Value, change: &Change) -> Result<Value> {
        let x = graph.unrounded(x)?;
        let element = graph.element(x);
        ensure!(element.is_float(), "only the mode `nearest` takes {element}");
        let mut shape = vec![change.new.clone(), self.taps(change).into()];
        let places = self.table(graph, call, change, Contents::Places, Fact::new(DType::Int64, &shape))?;
        shape.resize(graph.rank(x) + 1 - change.axis, 1.into());
        let weights = self.table(graph, call, change, Contents::Weights, Fact::new(element.held(), &shape))?;
        let gathered = graph.take(x, change.axis, places)?;
        let weighted = graph.compute(MUL, [gathered, weights])?;
        let sums = graph.reduce(Combine::Sum, weighted, [change.axis + 1])?;
        graph.without_axes(sums, &[change.axis + 1])
    }

    /// Only antialiasing makes them depend on the scale, which is then known.
    fn taps(&self, change: &Change) -> usize {
        self.method.taps(change.scale.unwrap_or(Scale::Given(1.0)))
    }

    /// A table that is filled in when the sizes are known.
    fn table(&self, graph: &mut Graph, call: &Call, change: &Change, contents: Contents, fact: Fact) -> Result<Value> {
        let method = self.method;
        let taps = self.taps(change);
        check_table(taps)?;
        call.check_table(graph, fact.elements())?;
        let Change { axis, scale, region, .. } = *change;
        let idle_pairs = self.sizes_if_idle(change).unwrap_or_default();
        let arguments = [change.old.clone(), change.new.clone()].into_iter().chain(idle_pairs.concat()).collect();
        let fill = Fill::numbers(move |arguments| {
            let old = size(arguments[0])?;
            let new = size(arguments[1])?;
            check_table(new.saturating_mul(taps))?;
            ensure!(old > 0 || new == 0, "axis {axis} is empty, so it cannot grow");
            let idle_pairs = arguments[2..].as_chunks().0;
            if !idle_pairs.is_empty() && idle_pairs.iter().all(|[old, new]| old == new) {
                return Ok(contents.unchanged(new, taps));
            }
            let stretch = Stretch { old, new, scale: scale.unwrap_or(Scale::Ratio { new, old }), region };
            Ok(match contents {
                Contents::Places => method.places(stretch),
                Contents::Weights => method.weights(stretch),
                Contents::Insides => method.insides(stretch),
            })
        });
        graph.table(fact, Table { arguments, fill })
    }
}

#[derive(Clone, Copy)]
enum Contents {
    Places,
    Weights,
    Insides,
}

impl Contents {
    /// Those that leave an axis as it is. The taps share the weight, since a weight of zero would spoil an infinity.
    fn unchanged(self, length: usize, taps: usize) -> Vec<f64> {
        match self {
            Self::Places => (0..length * taps).map(|tap| (tap / taps) as f64).collect(),
            Self::Weights => vec![1.0 / taps as f64; length * taps],
            Self::Insides => vec![1.0; length],
        }
    }
}
