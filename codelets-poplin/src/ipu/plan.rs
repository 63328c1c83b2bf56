//! One way to spread a convolution over tiles, and what it costs.

use super::{
    method::{Dims, Method, Unit, dim::*},
    transform::{Shape, Transform},
    unfold,
    walk::Walk,
    whereabouts::{Preparation, Whereabouts},
};
use std::fmt;
use tilerun_kernels::dense::Axis;
use tilerun_sdk::{DType, Traffic, cycles};

/// The dimensions along which tiles read the same input, read the same weights, and add to the same outputs.
pub(super) const SHARE_INPUT: [usize; 3] = [KERNEL_ROW, KERNEL_COLUMN, OUT];
pub(super) const SHARE_WEIGHTS: [usize; 3] = [BATCH, ROW, COLUMN];
pub(super) const SHARE_OUT: [usize; 3] = [KERNEL_ROW, KERNEL_COLUMN, IN];

/// The copies of the result that accumulating needs: the sum so far and a step's result, and that pair for the next.
const RUNNING_SUMS: usize = 4;

#[derive(Debug, Clone, Copy)]
pub(super) struct Plan<'a> {
    pub transform: Transform,
    /// Once it is transformed.
    pub shape: Shape,
    pub unit: Unit<'a>,
    /// Of the input and of the weights, as they were given.
    pub whereabouts: [Whereabouts; 2],
    /// The parts of each dimension that run side by side.
    pub split: Dims,
    /// The channels, [`IN`] or [`OUT`], that are also cut into `steps` parts that run one after another.
    pub serial: usize,
    pub steps: usize,
}

/// The memory of the fullest tile.
pub(super) struct Bytes {
    /// Its share of the operands and the result.
    pub resident: usize,
    pub temporary: usize,
}

/// How many rows of partials are left after each round of adding `depth` of them. Deep sums take several rounds, so
/// that no tile hears from very many others.
pub(super) fn round_depths(depth: usize) -> impl Iterator<Item = usize> {
    let rounds = 1 + u32::from(depth >= 16) + u32::from(depth >= 125);
    let factor = (1usize..).find(|factor| factor.pow(rounds) >= depth).unwrap_or(depth);
    (1..rounds).map(move |round| depth.div_ceil(factor.pow(round))).chain([1])
}

/// The inputs between those that a tile is sent, and the stride that is left for its vertex. A kernel of one row skips
/// whole rows, which are not sent.
pub(super) fn decimation(index: usize, axis: &Axis, outputs: usize, taps: usize) -> (usize, usize) {
    match (index, outputs, taps) {
        (_, 1, _) => (1, 1),
        (0, _, 1) => (axis.stride, 1),
        _ => (1, axis.stride),
    }
}

impl Plan<'_> {
    pub fn in_steps(self, serial: usize, steps: usize) -> Self {
        Self { serial, steps, ..self }
    }

    pub fn tiles(&self) -> usize {
        self.split.iter().product()
    }

    pub fn sharers(&self, dims: [usize; 3]) -> usize {
        dims.iter().map(|&dim| self.split[dim]).product()
    }

    /// Whether the steps' results have to be added up.
    pub fn accumulates(&self) -> bool {
        self.serial == IN && self.steps > 1
    }

    /// The type of one step's result.
    pub fn step_dtype(&self) -> DType {
        if self.accumulates() { self.unit.partials } else { self.unit.input }
    }

    /// The largest block that a tile gets in a step.
    pub fn block(&self) -> Dims {
        let sizes = self.shape.sizes;
        let grains = self.unit.grains();
        std::array::from_fn(|dim| {
            let parts = self.split[dim] * if dim == self.serial { self.steps } else { 1 };
            sizes[dim].min(sizes[dim].div_ceil(grains[dim] * parts) * grains[dim])
        })
    }

    /// How the vertex of a block walks, but for its padding.
    pub fn walk(&self, block: &Dims) -> Walk {
        let mut walk = Walk { flip_kernel: self.shape.axes[1].flip, ..Walk::POINTWISE };
        for (index, axis) in self.shape.axes.iter().enumerate() {
            let taps = block[KERNEL_ROW + index];
            walk.stride[index] = decimation(index, axis, block[ROW + index], taps).1;
            walk.dilation[index] = if taps == 1 { 1 } else { axis.dilation };
        }
        walk
    }

    /// Whether the vertex can take its block, and be told its strides.
    pub fn is_encodable(&self) -> bool {
        let block = self.block();
        let method = self.unit.method;
        method.takes(&block) && (!method.has_packed_strides() || self.walk(&block).pack(&self.unit, &block).is_ok())
    }

    /// Whether the vertex loads a vector of groups, while a group's own channels lie between them. That is a depthwise
    /// layer's weight gradient, both of whose operands were laid out for other passes.
    pub fn regroups(&self) -> bool {
        let grains = self.unit.grains();
        grains[GROUP] > 1 && self.shape.sizes[IN] > grains[IN]
    }

    /// For the input and for the weights.
    pub fn preparations(&self) -> [Preparation; 2] {
        let [input, weights] = self.whereabouts.map(|operand| match operand {
            Whereabouts::Nowhere | Whereabouts::Placed if self.regroups() => Whereabouts::Transposed,
            other => other,
        });
        let for_weights = |operand: Whereabouts| operand.preparation(self.sharers(SHARE_WEIGHTS));
        match self.transform {
            Transform::None => [input.preparation(self.sharers(SHARE_INPUT)), for_weights(weights)],
            Transform::Expand(_) => [Preparation::Unfold, for_weights(weights)],
            Transform::Swap => [Preparation::Unfold, for_weights(input)],
        }
    }

    /// The elements of the input, the weights and the result that the fullest tile keeps.
    fn shares(&self, block: &Dims) -> [usize; 3] {
        // A tile's share grows with its block, which may be larger than the mean.
        let share = |shape: [usize; 5], dims: [usize; 5], sharers: [usize; 3]| {
            let in_all_steps = |dim: usize| block[dim] * if dim == self.serial { self.steps } else { 1 };
            let part: f64 =
                dims.into_iter().map(|dim| in_all_steps(dim) as f64 / self.shape.sizes[dim] as f64).product();
            let elements: f64 = shape.into_iter().map(|size| size as f64).product();
            (elements * part / self.sharers(sharers) as f64).ceil() as usize
        };
        [
            share(self.shape.input(), [GROUP, BATCH, ROW, COLUMN, IN], SHARE_INPUT),
            share(self.shape.weights(), [GROUP, KERNEL_ROW, KERNEL_COLUMN, IN, OUT], SHARE_WEIGHTS),
            share(self.shape.out(), [GROUP, BATCH, ROW, COLUMN, OUT], SHARE_OUT),
        ]
    }

    /// The elements that the fullest tile is given by one kind of preparation.
    fn prepared(&self, block: &Dims, kind: Preparation) -> usize {
        let operands = self.preparations().into_iter().zip(self.shares(block));
        operands.filter(|&(preparation, _)| preparation == kind).map(|(_, elements)| elements).sum()
    }

    /// Whether a block reads more of the input than its own tile could keep.
    fn input_moves(&self) -> bool {
        let [rows, columns] = &self.shape.axes;
        let overlaps = |axis: &Axis, parts: usize| !axis.is_pointwise() && (parts > 1 || axis.padding != [0; 2]);
        self.sharers(SHARE_INPUT) > 1 || overlaps(rows, self.split[ROW]) || overlaps(columns, self.split[COLUMN])
    }

    /// The bytes of input and of weights that a block receives. What no other tile uses is put there to begin with.
    fn received(&self, block: &Dims) -> [usize; 2] {
        let walk = self.walk(block);
        let channels = block[GROUP] * block[IN] * self.unit.input.size();
        let input =
            [block[BATCH], walk.rows(block), walk.pitch(block)].into_iter().fold(channels, usize::saturating_mul);
        let weights = channels * block[OUT] * block[KERNEL_ROW] * block[KERNEL_COLUMN];
        let moves = [self.input_moves(), self.sharers(SHARE_WEIGHTS) > 1];
        let lies_elsewhere = self.preparations().map(|preparation| preparation == Preparation::Nothing);
        [0, 1].map(|index| if moves[index] || lies_elsewhere[index] { [input, weights][index] } else { 0 })
    }

    pub fn bytes(&self) -> Bytes {
        let block = self.block();
        let out = self.shape.out().iter().product::<usize>();
        let depth = self.sharers(SHARE_OUT);
        let tiles = self.tiles();
        let direct = depth == 1 && self.step_dtype() == self.unit.partials;
        let partials = if direct { 0 } else { outputs(&block) * self.unit.partials.size() };
        let gathered = if depth > 1 { partials } else { 0 };
        let running =
            if self.accumulates() { RUNNING_SUMS * out.div_ceil(tiles) * self.unit.partials.size() } else { 0 };
        let [received_input, received_weights] = self.received(&block);
        let [copied, unfolded] = [Preparation::Copy, Preparation::Unfold].map(|kind| self.prepared(&block, kind));
        let size = self.unit.input.size();
        let temporary = (received_input.saturating_add(received_weights).max(gathered).max(unfolded * size))
            .saturating_add(partials + running + (copied + unfolded) * size + self.unit.working_bytes(&block));
        Bytes { resident: self.shares(&block).iter().sum::<usize>() * size, temporary }
    }

    /// A lower bound on the [`bytes`](Self::bytes) of any plan that splits this one further, over at most `tiles`
    /// tiles, in any serial steps.
    pub fn least_bytes(&self, tiles: usize) -> usize {
        let each = |shape: [usize; 5]| shape.into_iter().fold(1, usize::saturating_mul) / tiles;
        let [input, weights, out] = [self.shape.input(), self.shape.weights(), self.shape.out()].map(each);
        let unfolded = if self.transform == Transform::None { 0 } else { input };
        let under_outputs = each([GROUP, BATCH, ROW, COLUMN, IN].map(|dim| self.shape.sizes[dim]));
        let received = if self.input_moves() { under_outputs.saturating_mul(self.sharers(SHARE_INPUT)) } else { 0 };
        // Only serial steps over the input channels shrink what is received, and those need a running sum.
        let size = self.unit.input.size();
        let temporary = received.saturating_mul(size).min(RUNNING_SUMS * out * self.unit.partials.size());
        (input + weights + out + unfolded) * size + temporary
    }

    pub fn cycles(&self) -> u64 {
        let target = self.unit.target;
        let partials = self.unit.partials;
        let block = self.block();
        let additions = if self.accumulates() { self.steps as u64 - 1 } else { 0 };
        let share = outputs(&block).div_ceil(self.sharers(SHARE_OUT));
        let addition =
            target.superstep_cycles(Traffic::default(), cycles::reduce_add(target, partials, partials, 2, share));
        let step = self.convolving_cycles(&block) + self.reducing_cycles(&block);
        self.preparing_cycles(&block) + step * self.steps as u64 + additions * addition
    }

    fn preparing_cycles(&self, block: &Dims) -> u64 {
        let target = self.unit.target;
        let moving = |elements: usize| Traffic::receiving(elements * self.unit.input.size(), elements.min(1));
        let copying = target.exchange_cycles(moving(self.prepared(block, Preparation::Copy)));
        match self.prepared(block, Preparation::Unfold) {
            0 => copying,
            unfolded => copying + target.superstep_cycles(moving(unfolded), unfold::cycles(target, unfolded)),
        }
    }

    fn convolving_cycles(&self, block: &Dims) -> u64 {
        let [input_bytes, weight_bytes] = self.received(block);
        let (input, copying_input) = self.gathering(input_bytes, self.sharers(SHARE_INPUT));
        let (weights, copying_weights) = self.gathering(weight_bytes, self.sharers(SHARE_WEIGHTS));
        let traffic = input.paired_if(self.split[OUT].is_multiple_of(2)) + weights;
        self.unit.target.superstep_cycles(traffic, copying_input + copying_weights + self.unit.cycles(block).total())
    }

    fn reducing_cycles(&self, block: &Dims) -> u64 {
        let target = self.unit.target;
        let partials = self.unit.partials;
        let tiles = self.sharers(SHARE_OUT);
        if tiles == 1 {
            let casting = target.superstep_cycles(Traffic::default(), cycles::cast(target, outputs(block)));
            return if self.step_dtype() == partials { 0 } else { casting };
        }
        let mut total = 0;
        let mut depth = tiles;
        for left in round_depths(tiles) {
            let rows = depth.div_ceil(left);
            let share = outputs(block).div_ceil(tiles / left);
            let out = if left == 1 { self.step_dtype() } else { partials };
            let (traffic, copying) = self.gathering(rows * share * partials.size(), rows);
            total += target.superstep_cycles(traffic, copying + cycles::reduce_add(target, partials, out, rows, share));
            depth = left;
        }
        total
    }

    /// Each of the tiles that hold some bytes sends its share, but for this one, which takes so many cycles to copy its own.
    fn gathering(&self, bytes: usize, holders: usize) -> (Traffic, u64) {
        let own = if holders > 1 { bytes / holders } else { 0 };
        let messages = if bytes > 0 { holders } else { 0 };
        (Traffic::receiving(bytes - own, messages), self.unit.target.copy_cycles(own as u64))
    }
}

fn outputs(block: &Dims) -> usize {
    block[GROUP] * block[BATCH] * block[ROW] * block[COLUMN] * block[OUT]
}

impl fmt::Display for Plan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NAMES: [&str; COUNT] =
            ["groups", "batch", "rows", "columns", "kernel rows", "kernel columns", "in channels", "out channels"];
        match self.unit.method {
            Method::Amp1x1 => write!(f, "AMP 1×1")?,
            Method::AmpNx1(height) => write!(f, "AMP n×1 (n = {height})")?,
            Method::HorizontalMac => write!(f, "horizontal MAC")?,
            Method::AmpBundles(_) => write!(f, "AMP n×1 on {} groups at once", self.unit.grains()[GROUP])?,
            Method::Slic { .. } => write!(f, "SLIC")?,
            Method::VerticalMac => write!(f, "vertical MAC")?,
        }
        let splits: Vec<_> = (0..COUNT)
            .filter(|&dim| self.split[dim] > 1)
            .map(|dim| format!("{} {}", NAMES[dim], self.split[dim]))
            .collect();
        match self.tiles() {
            1 => write!(f, " on 1 tile")?,
            tiles => write!(f, " on {tiles} tiles: {}", splits.join(" × "))?,
        }
        if self.steps > 1 {
            write!(f, "; {} in {} serial steps", NAMES[self.serial], self.steps)?;
        }
        write!(f, "{}", self.transform)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tilerun_sdk::Target;

    #[test]
    fn no_finer_split_needs_less_than_the_least_bytes() {
        let target = &Target::preset("bow").unwrap();
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let axes = [(); 2].map(|()| Axis {
                kernel: rng.usize(1..4),
                stride: rng.usize(1..4),
                padding: [rng.usize(..3); 2],
                ..Axis::pointwise(rng.usize(3..40))
            });
            let given = Shape::new([3, 9, 40, 40].map(|most| rng.usize(1..most)), axes);
            let transform = rng.choice(Transform::all(&given).collect::<Vec<_>>()).unwrap();
            let shape = transform.shape(&given);
            let method = [Method::HorizontalMac, Method::AmpNx1(2)][rng.usize(..2)];
            let fine = Plan {
                transform,
                shape,
                unit: Unit { method, input: DType::Half, partials: DType::Float, target },
                whereabouts: [Whereabouts::Nowhere; 2],
                split: shape.sizes.map(|size| rng.usize(1..=size.min(3))),
                serial: [IN, OUT][rng.usize(..2)],
                steps: rng.usize(1..4),
            };
            let bytes = fine.bytes();
            let mut coarse = fine.in_steps(OUT, 1);
            coarse.split[..rng.usize(..=COUNT)].fill(1);
            assert!(coarse.least_bytes(fine.tiles()) <= bytes.resident + bytes.temporary, "{fine:?}");
        }
    }
}
