//! Finds the plan with the fewest cycles that fits a tile.

use super::{
    method::{BUNDLE, Dims, Method, Unit, dim::*},
    plan::Plan,
    transform::{Shape, Transform},
    whereabouts::Whereabouts,
};
use crate::{cuts::part_counts, problem::Conv};
use tilerun_sdk::{DType, Error, ErrorKind, Graph, Result, Target};

/// Serial steps are unrolled, so their number is bounded by the size of the graph.
const MOST_VERTICES: usize = 1 << 17;

/// Searches once for all the steps of a program that have these sizes, wherever their operands lie.
pub(super) fn best_plan<'a>(
    graph: &mut Graph<'a>,
    conv: &Conv,
    whereabouts: [Whereabouts; 2],
    partials: DType,
    available: f64,
) -> Result<Plan<'a>> {
    let shape = Shape::of(conv);
    let input = conv.input.dtype();
    let unit = Unit { method: Method::HorizontalMac, input, partials, target: graph.target() };
    let whole = Plan { transform: Transform::None, shape, unit, whereabouts, split: [1; COUNT], serial: OUT, steps: 1 };
    let key = (shape, input, partials, whereabouts, available.to_bits());
    let (transform, method, split, serial, steps) = graph.memo(&key, |_| {
        let found = search(whole, available)?;
        Ok((found.transform, found.unit.method, found.split, found.serial, found.steps))
    })?;
    Ok(Plan { split, serial, steps, ..whole.restated(transform, method) })
}

impl Plan<'_> {
    fn restated(self, transform: Transform, method: Method) -> Self {
        Self { transform, shape: transform.shape(&self.shape), unit: Unit { method, ..self.unit }, ..self }
    }
}

/// The methods that can compute a convolution. The likeliest come first, so that their cycles bound the search.
fn methods(Shape { sizes, axes }: &Shape, input: DType) -> Vec<Method> {
    let mut methods = Vec::new();
    let heights: &[usize] = if axes[0].kernel == 1 { &[1] } else { &[1, 2, 4] };
    if sizes[GROUP] > 1 && sizes[IN].min(sizes[OUT]) <= BUNDLE {
        if input == DType::Half {
            let is_plain = axes.iter().all(|axis| axis.kernel == 1 || axis.dilation == 1 && !axis.flip);
            let stride = axes[1].stride;
            if is_plain && stride <= 2 {
                methods.extend([1, 2, 4].map(|channels| Method::Slic { stride, channels }));
            }
            methods.push(Method::VerticalMac);
        }
        if sizes[IN] <= 2 {
            methods.extend(heights.iter().copied().map(Method::AmpBundles));
        }
    }
    match axes.map(|axis| axis.kernel) {
        [1, 1] => methods.push(Method::Amp1x1),
        _ => methods.extend(heights.iter().copied().map(Method::AmpNx1)),
    }
    methods.push(Method::HorizontalMac);
    methods
}

/// Keeps temporaries within the share `available` of a tile, doubling that for as long as nothing fits. `whole` is the
/// convolution as it was given, on one tile.
fn search(whole: Plan<'_>, available: f64) -> Result<Plan<'_>> {
    let target = whole.unit.target;
    let limit = ((available * target.tile_bytes as f64) as usize).max(1);
    let mut search =
        Search { limit, best: None, cycles: u64::MAX, least_temporary: usize::MAX, least_bytes: usize::MAX };
    loop {
        for transform in Transform::all(&whole.shape) {
            let shape = transform.shape(&whole.shape);
            if transform != Transform::None && !fits_the_chip(&shape, &whole.unit) {
                continue;
            }
            for method in methods(&shape, whole.unit.input) {
                let plan = whole.restated(transform, method);
                let grain = plan.unit.grains();
                let grains = std::array::from_fn(|dim| shape.sizes[dim].div_ceil(grain[dim]));
                let work = (0..COUNT).map(|dim| (grains[dim] * grain[dim]) as f64).product::<f64>() / plan.unit.peak();
                search.split(plan, &grains, COUNT, work);
            }
        }
        if let Some(plan) = search.best {
            return Ok(plan);
        }
        if search.least_temporary == usize::MAX {
            let needed = search.least_bytes;
            let room = target.tile_bytes;
            let message = format!("no plan fits: at best the fullest tile needs {needed} bytes, but a tile has {room}");
            return Err(Error::new(message).with_kind(ErrorKind::DoesNotFit));
        }
        while search.limit < search.least_temporary {
            search.limit *= 2;
        }
        search.least_temporary = usize::MAX;
    }
}

/// Whether the input could be on the tiles at all, which an expanded one often could not.
fn fits_the_chip(shape: &Shape, unit: &Unit) -> bool {
    let bytes = shape.input().into_iter().fold(unit.input.size(), usize::saturating_mul);
    bytes <= (unit.target.tiles * unit.target.tile_bytes).min(i32::MAX as usize)
}

struct Search<'a> {
    /// The most temporary bytes allowed.
    limit: usize,
    best: Option<Plan<'a>>,
    cycles: u64,
    /// The fewest temporary bytes of any plan that fits a tile.
    least_temporary: usize,
    /// The fewest bytes of any plan.
    least_bytes: usize,
}

impl<'a> Search<'a> {
    /// Tries every split of the first `open` dimensions. So far a tile has `work` cycles to do at the peak rate.
    fn split(&mut self, mut plan: Plan<'a>, grains: &Dims, open: usize, work: f64) {
        let spare = plan.unit.target.tiles / plan.tiles();
        let useful = grains[..open].iter().fold(1, |parts: usize, &grains| spare.min(parts * grains));
        if work / useful as f64 >= self.cycles as f64 {
            return;
        }
        // Until some plan fits there are no cycles to beat, and only memory can cut the search short.
        if self.best.is_none() && self.is_hopeless(plan.least_bytes(plan.tiles() * useful), plan.unit.target) {
            return;
        }
        let Some(dim) = open.checked_sub(1) else { return self.serialise(plan, grains) };
        let mut counts: Vec<_> = part_counts(grains[dim], spare).collect();
        if dim == OUT {
            // Pairs of tiles receive their input faster, which can be worth an idle part of one.
            let most = spare.min(grains[dim]);
            counts = counts.into_iter().flat_map(|parts| [parts, parts.next_multiple_of(2).min(most)]).collect();
            counts.dedup();
        }
        for parts in counts.into_iter().rev() {
            plan.split[dim] = parts;
            self.split(plan, grains, dim, work * grains[dim].div_ceil(parts) as f64 / grains[dim] as f64);
        }
    }

    /// Whether a plan of this many bytes would neither fit, nor come nearer to it than an earlier one.
    fn is_hopeless(&self, bytes: usize, target: &Target) -> bool {
        bytes > target.tile_bytes && bytes >= self.least_bytes
    }

    /// Tries the split as it is, or else in the fewest serial steps that fit.
    fn serialise(&mut self, plan: Plan<'a>, grains: &Dims) {
        if self.fits(&plan) {
            return self.consider(plan);
        }
        for serial in [OUT, IN] {
            let most = (grains[serial] / plan.split[serial]).min(MOST_VERTICES / plan.tiles());
            let counts: Vec<_> = part_counts(grains[serial].div_ceil(plan.split[serial]), most).skip(1).collect();
            let stepped = |steps: usize| plan.in_steps(serial, steps);
            if let Some(&steps) = counts.get(counts.partition_point(|&steps| !self.fits(&stepped(steps)))) {
                self.consider(stepped(steps));
            }
        }
    }

    fn fits(&mut self, plan: &Plan) -> bool {
        let bytes = plan.bytes();
        let total = bytes.resident.saturating_add(bytes.temporary);
        self.least_bytes = self.least_bytes.min(total);
        let possible = total <= plan.unit.target.tile_bytes && (bytes.temporary > self.limit || plan.is_encodable());
        if possible {
            self.least_temporary = self.least_temporary.min(bytes.temporary);
        }
        possible && bytes.temporary <= self.limit
    }

    fn consider(&mut self, plan: Plan<'a>) {
        let cycles = plan.cycles();
        if cycles < self.cycles {
            self.best = Some(plan);
            self.cycles = cycles;
        }
    }
}
