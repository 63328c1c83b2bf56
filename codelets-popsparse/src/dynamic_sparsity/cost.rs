//! What a plan would cost for a uniform pattern of the greatest density.

use super::{
    meta::Load,
    plan::{GradientMethod, Plan, X, Y, Z},
    vertices::{
        block::BlockType,
        element_wise::{batch_share, is_far},
        product::rearranging_cycles,
        rearrange::{self, amp_group},
        search::Search,
    },
};
use tilerun_sdk::{Target, Traffic, cycles};

/// The cycles of a plan, and the bytes of its fullest tile.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Cost {
    pub cycles: u64,
    pub temporary_bytes: usize,
    /// The buckets, and a share of the dense operands and results.
    pub resident_bytes: usize,
}

impl Cost {
    fn then(self, next: Self) -> Self {
        Self {
            cycles: self.cycles.saturating_add(next.cycles),
            temporary_bytes: self.temporary_bytes.max(next.temporary_bytes),
            resident_bytes: self.resident_bytes + next.resident_bytes,
        }
    }
}

/// The cost of every pass that the plan serves. It also settles how the weight gradient is done.
pub(super) fn passes(plan: &mut Plan, target: &Target) -> Cost {
    let resident_bytes = plan.bucket_bytes() + 2 * plan.bucket.grad_input_meta_info_words;
    let forward = Cost { resident_bytes, ..Cost::default() }.then(product(plan, target, X));
    if !plan.params.is_layer() {
        return forward;
    }
    let group = amp_group(plan.params.dtype);
    let amp = plan.params.block > 1 && plan.params.batch.is_multiple_of(group) && plan.part[Z].is_multiple_of(group);
    let methods = [false, true]
        .into_iter()
        .flat_map(|buckets_travel| [false, amp].map(|amp| GradientMethod { buckets_travel, amp }));
    let costs = methods.map(|method| (method, gradient(plan, target, method)));
    let cost;
    (plan.gradient, cost) = costs.min_by_key(|(_, cost)| cost.cycles).unwrap_or_default();
    forward.then(product(plan, target, Y)).then(cost)
}

/// A sync, an exchange in which a tile receives `bytes` from `senders` tiles, and the launch of a compute set.
fn superstep(target: &Target, bytes: usize, senders: usize) -> u64 {
    target.superstep_cycles(Traffic::receiving(if senders == 0 { 0 } else { bytes }, senders), 0)
}

/// A step of a ring: the tiles learn which buffer is current, then each passes `bytes` on.
pub(crate) fn ring_step(target: &Target, bytes: usize) -> u64 {
    let learning = target.sync_cycles + target.exchange_cycles(Traffic::receiving(size_of::<u32>(), 1));
    learning + superstep(target, bytes, 1)
}

/// The buckets of a partition that hold anything, and the load of each. Its rows lie along `axis`.
pub(crate) fn expected_load(plan: &Plan, axis: usize) -> (usize, Load) {
    let grid = plan.part_grid();
    let density = plan.params.max_density;
    let shares = plan.parts[Z] as f64;
    let height = grid[axis] as f64;
    let width = grid[1 - axis] as f64;
    let entries = (density * height * width).max(1.0);
    let used = |lines: f64, length: f64| lines * (1.0 - (1.0 - density).powf(length));
    // Buckets take runs of whole rows, so each has a share of the rows, plus one that straddles, but every column.
    let rows = if axis == X {
        used(height, width) / shares + (1.0 - used(height, width) / entries) * (1.0 - 1.0 / shares)
    } else {
        used(height, width / shares)
    };
    let each = (entries / shares).round().max(1.0) as usize;
    (entries.min(shares).ceil() as usize, Load { rows: (rows.round() as usize).clamp(1, each), entries: each })
}

/// The steps of propagation that a uniform pattern takes on average. Where partitions hold few blocks, chance alone
/// overfills some.
fn expected_spill_steps(plan: &Plan) -> f64 {
    let [height, width] = plan.part_grid();
    let density = plan.params.max_density;
    let mean = density * (height * width) as f64;
    let room = (plan.parts[Z] * plan.bucket.blocks) as f64;
    let chance_of_overflow = |partitions: usize| {
        let size = partitions as f64;
        let deviations = (size * (room - mean) + 0.5) / (size * mean * (1.0 - density)).sqrt();
        // Lin's approximation of the normal distribution's tail.
        let one = 0.5 * (-deviations * (0.717 + 0.416 * deviations)).exp();
        let groups = plan.partitions() / partitions;
        if groups == 1 { 0.0 } else { 1.0 - (1.0 - one).powf(groups as f64) }
    };
    // A spill along y seldom goes past the second neighbour; one along x goes twice round y.
    let rounds = 2.0 * chance_of_overflow(1) + 2.0 * plan.parts[Y] as f64 * chance_of_overflow(plan.parts[Y]);
    rounds * plan.parts[Z] as f64
}

/// A product whose outputs lie along `axis`: the forward pass for [`X`], the input gradient for [`Y`].
fn product(plan: &Plan, target: &Target, axis: usize) -> Cost {
    let params = &plan.params;
    let other = 1 - axis;
    let batch = plan.part[Z].min(plan.params.batch);
    let sharers = plan.parts[axis];
    let depth = plan.parts[other];
    let buckets = plan.parts[Z];
    let outputs = plan.part[axis] * batch;
    let size = params.dtype.size();
    let dense = plan.part[other] * batch * size;
    let partials = outputs.saturating_mul(params.sums().size());
    let own_meta = axis == Y && params.has_transposed_meta();
    let words = if own_meta { plan.bucket.grad_input_meta_info_words } else { plan.bucket.meta_info_words };
    let bucket = 2 * words + plan.bucket_values() * size;

    let shared = Traffic::receiving(if sharers == 1 { 0 } else { dense }, sharers - 1);
    let broadcast = target.superstep_cycles(shared.paired_if(axis == X && sharers.is_multiple_of(2)), 0);
    let distribution = broadcast + superstep(target, (buckets - 1) * bucket, 2 * (buckets - 1));
    let reduction = match depth {
        1 => superstep(target, 0, 0) + cycles::cast(target, outputs),
        _ => {
            let sum = cycles::reduce_add(target, params.sums(), params.dtype, depth, outputs.div_ceil(depth));
            superstep(target, partials - partials / depth, depth - 1) + sum
        }
    };
    let transposed_values = if axis == Y && params.block > 1 { plan.bucket_values() * size } else { 0 };
    let visiting = if plan.partitions() > 1 { buckets.max(2) } else { buckets };
    let operands = dense + visiting * bucket + transposed_values;
    let laying_out = rearranging_cycles(target, dense / size, outputs) + superstep(target, 0, 0);
    let preparing = laying_out + cycles::zero(target, partials);
    let arriving = if sharers == 1 { dense } else { 2 * dense };
    let multiplying = multiply(plan, target, axis, batch);
    let step = ring_step(target, bucket) + multiplying / buckets as u64 / 2;
    let propagation = (expected_spill_steps(plan) * step as f64) as u64;
    Cost {
        cycles: distribution + preparing + multiplying + propagation + reduction,
        temporary_bytes: partials.saturating_add(operands.max(partials)).max(arriving),
        resident_bytes: dense.div_ceil(sharers) + (outputs * size).div_ceil(depth),
    }
}

/// The vertex that multiplies all of a partition's buckets.
fn multiply(plan: &Plan, target: &Target, axis: usize, batch: usize) -> u64 {
    let params = &plan.params;
    let workers = target.workers;
    let transposed_meta = axis == Y && params.has_transposed_meta();
    let (buckets, Load { rows, entries }) = expected_load(plan, if transposed_meta { Y } else { X });
    if params.block > 1 {
        let load = Load { rows: buckets * rows, entries: buckets * entries };
        return Search::BLOCK.uniform(buckets)
            + BlockType::of_problem(params).product_cycles(target, axis == Y, batch.div_ceil(workers), load);
    }
    let family = plan.family(axis);
    let far = is_far(params.dtype, plan.part[1 - axis] * batch);
    let (load, batch) = if axis == Y && !transposed_meta {
        (Load { rows, entries: rows * entries.div_ceil(rows * workers) }, batch)
    } else {
        let own = rows.div_ceil(workers);
        (Load { rows: own, entries: (entries * own).div_ceil(rows) }, batch_share(params.dtype, batch, workers / rows))
    };
    let each = family.worker_loop(params.dtype, batch, far);
    family.search().uniform(buckets) + workers as u64 * (each.setup + buckets as u64 * each.over(load))
}

fn gradient(plan: &Plan, target: &Target, GradientMethod { buckets_travel, amp }: GradientMethod) -> Cost {
    let params = &plan.params;
    let batch = plan.part[Z];
    let steps = plan.parts[Z] as u64;
    let operands = (plan.part[X] + plan.part[Y]) * batch * params.dtype.size();
    let sums = plan.bucket_values() * params.sums().size();
    let (travelling, staying) =
        if buckets_travel { (2 * plan.bucket.meta_info_words + sums, operands) } else { (operands, sums) };

    let (_, Load { rows, entries }) = expected_load(plan, X);
    let workers = if amp { 1 } else { target.workers };
    let load = Load { rows: rows.div_ceil(workers), entries: entries.div_ceil(workers) };
    let work = Search::GRAD_W.uniform(1) + BlockType::of_problem(params).gradient_cycles(target, amp, batch, load);
    let transpose = |blocks| if amp { rearrange::cycles(target, params.dtype, params.block, blocks, batch) } else { 0 };
    let staging = superstep(target, operands, plan.parts[X] + plan.parts[Y] - 2)
        + plan.part_grid().map(transpose).iter().sum::<u64>();
    let shifts = steps - 1 + u64::from(buckets_travel);
    Cost {
        cycles: (staging + shifts * ring_step(target, travelling)).saturating_add(steps.saturating_mul(work)),
        temporary_bytes: staying + (2 * travelling).max(travelling + if amp { operands } else { 0 }),
        resident_bytes: plan.bucket_values() * params.dtype.size(),
    }
}
