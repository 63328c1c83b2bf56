//! The ways in which a tile can convolve, and what each costs.

use tilerun_sdk::{Cycles, DType, Target, cycles, divide_work};

/// The bytes of weights that one AMP unit holds.
const UNIT_BYTES: usize = 32;
/// The groups that the depthwise methods take at once: a *bundle*.
pub(super) const BUNDLE: usize = 4;
/// The kernel columns that SLIC takes at once.
pub(super) const SLIC_WINDOW: usize = 4;

/// The dimensions of a convolution, each of which can be split over tiles. Tiles are numbered with the last fastest,
/// so that neighbours read the same input.
pub(super) mod dim {
    pub const GROUP: usize = 0;
    pub const BATCH: usize = 1;
    pub const ROW: usize = 2;
    pub const COLUMN: usize = 3;
    pub const KERNEL_ROW: usize = 4;
    pub const KERNEL_COLUMN: usize = 5;
    pub const IN: usize = 6;
    pub const OUT: usize = 7;
    pub const COUNT: usize = 8;
}
use dim::*;

/// A number for each [`dim`].
pub(super) type Dims = [usize; COUNT];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Method {
    Amp1x1,
    /// Takes 1, 2 or 4 kernel rows at once.
    AmpNx1(usize),
    /// Likewise, but the AMP's channels are one channel each of many groups, and its weights are a diagonal.
    AmpBundles(usize),
    HorizontalMac,
    /// On halves: slides a 1×4 window along the columns, with a `stride` of 1 or 2. It takes 1, 2 or 4 input and output
    /// `channels` of each of 4, 2 or 1 groups.
    Slic {
        stride: usize,
        channels: usize,
    },
    /// Depthwise, on halves: one multiply-add for each group of a bundle at once.
    VerticalMac,
}

impl Method {
    /// Whether its vertex is told its strides in one word.
    pub fn has_packed_strides(self) -> bool {
        matches!(self, Self::Amp1x1 | Self::AmpNx1(_))
    }

    /// Whether a tile may have a block of these sizes.
    pub fn takes(self, block: &Dims) -> bool {
        match self {
            Self::Slic { channels, .. } => block[IN].max(block[OUT]) <= channels,
            Self::VerticalMac => block[OUT] == 1,
            _ => true,
        }
    }
}

/// A method, with the types and the hardware that it runs on.
#[derive(Debug, Clone, Copy)]
pub(super) struct Unit<'a> {
    pub method: Method,
    pub input: DType,
    pub partials: DType,
    pub target: &'a Target,
}

impl Unit<'_> {
    pub fn vertex_name(method: Method, input: DType, partials: DType) -> String {
        let family = match method {
            Method::Amp1x1 => "1x1",
            Method::AmpNx1(_) => "nx1",
            Method::HorizontalMac => "HorizontalMac",
            Method::AmpBundles(_) => "Bundles",
            Method::Slic { .. } => "1x4SLIC",
            Method::VerticalMac => "VerticalMac",
        };
        format!("poplin::ConvPartial{family}<{},{}>", input.c_name(), partials.c_name())
    }

    /// The kernel rows that are taken at once.
    pub fn height(&self) -> usize {
        if let Method::AmpNx1(height) | Method::AmpBundles(height) = self.method { height } else { 1 }
    }

    /// The input channels in one load.
    pub fn load(&self) -> usize {
        Target::vector_width(self.input)
    }

    /// The grain to which each dimension is padded.
    pub fn grains(&self) -> Dims {
        let mut grains = [1; COUNT];
        match self.method {
            Method::HorizontalMac => [grains[IN], grains[OUT]] = [self.load(), 4 / self.partials.size()],
            Method::Slic { channels, .. } => {
                [grains[GROUP], grains[IN], grains[OUT]] = [BUNDLE / channels, channels, channels];
                grains[KERNEL_COLUMN] = SLIC_WINDOW;
            }
            Method::AmpBundles(height) => [grains[GROUP], grains[KERNEL_ROW]] = [self.amp_inputs(), height],
            Method::VerticalMac => grains[GROUP] = BUNDLE,
            Method::Amp1x1 | Method::AmpNx1(_) => {
                grains[KERNEL_ROW] = self.height();
                [grains[IN], grains[OUT]] = [self.amp_inputs(), self.amp_units()];
            }
        }
        grains
    }

    /// The input channels that the AMP takes at once.
    fn amp_inputs(&self) -> usize {
        UNIT_BYTES / self.input.size() / self.height()
    }

    pub fn amp_units(&self) -> usize {
        self.target.amp_units(self.input, self.partials)
    }

    /// The most multiply-adds that a tile does in a cycle.
    pub fn peak(&self) -> f64 {
        match self.method {
            Method::HorizontalMac => (self.load() * self.grains()[OUT]) as f64,
            Method::Slic { channels, .. } => (BUNDLE * channels * SLIC_WINDOW) as f64 / self.slic_phases() as f64,
            Method::AmpBundles(_) => self.by_input(1.0, 4.0),
            Method::VerticalMac => BUNDLE as f64 / 2.0,
            Method::Amp1x1 | Method::AmpNx1(_) => self.amp_units() as f64 * self.by_input(1.0, 4.0),
        }
    }

    /// What a vertex needs besides its operands: SLIC holds a bundle's partials twice, and vertical MAC has them once
    /// for each worker.
    pub fn working_bytes(&self, block: &Dims) -> usize {
        let image = BUNDLE * block[ROW] * block[COLUMN] * self.partials.size();
        match self.method {
            Method::Slic { .. } => block[BATCH] * image,
            Method::VerticalMac => self.target.workers * block[BATCH] * image,
            _ => 0,
        }
    }

    /// What a vertex costs on a block of these sizes.
    pub fn cycles(&self, block: &Dims) -> Cycles {
        if block.contains(&0) {
            return Cycles::default();
        }
        let grains = self.grains();
        let counts = std::array::from_fn(|dim| block[dim].div_ceil(grains[dim]) as u64);
        let runs = Runs::new(block, self.target.workers);
        match self.method {
            Method::Amp1x1 => self.amp_1x1(&counts, runs),
            Method::AmpNx1(height) => self.amp_nx1(height, &counts, runs),
            Method::HorizontalMac => self.horizontal_mac(&counts, runs),
            Method::AmpBundles(height) => {
                // Each of a bundle's groups needs a unit for its output.
                let mut counts = counts;
                counts[OUT] *= self.amp_inputs().div_ceil(self.amp_units()) as u64;
                self.amp_nx1(height, &counts, runs)
            }
            Method::Slic { stride, channels } => self.slic(stride, channels, &counts, runs),
            Method::VerticalMac => self.vertical_mac(&counts, runs),
        }
    }

    fn amp_1x1(&self, counts: &[u64; COUNT], runs: Runs) -> Cycles {
        let groups = counts[GROUP];
        let ins = counts[IN];
        let outs = counts[OUT];
        let units = self.amp_units() as u64;
        let u = self.has_wide_stores();
        // `i` is 1 on the first input group, which also zeroes the partials.
        let pass = |i: u64| {
            let instructions = |p: u64| match (self.input, u, p) {
                (_, _, 0) => 0,
                (DType::Half, 1, 1) => 26 - i,
                (DType::Half, 1, 2) => 35 - i,
                (DType::Half, 1, _) => 19 + 4 * p - i,
                (DType::Half, _, 1) => 39 + 4 * i,
                (DType::Half, _, 2) => 40 + 6 * i,
                (DType::Half, _, _) => 29 + 4 * p + i * (2 + 2 * p),
                (_, _, 1) => 47 + i * (2 + units / 2),
                (_, _, 2) => 46 + i * (2 + units),
                _ => 22 + 8 * p + i * (2 + p * units / 2),
            };
            let passes = groups * outs * if i == 1 { 1 } else { ins - 1 };
            self.launches(passes, 14, runs.shares().map(|share| instructions(share.len() as u64)))
        };
        let load = self.weight_load();
        let supervisor = 50
            + 6 * self.by_input(0, u) * (4 + 3 * ins * groups)
            + groups * (23 + u + outs * (26 - u + load) + (ins - 1) * (16 - u + outs * (25 + load)));
        Cycles::new(supervisor) + pass(1) + pass(0)
    }

    fn amp_nx1(&self, height: usize, counts: &[u64; COUNT], runs: Runs) -> Cycles {
        let [groups, _, _, _, kernel_rows, kernel_columns, ins, outs] = *counts;
        let half_partials = u64::from(self.partials == DType::Half);
        let run = |p: u64| match p {
            1 => self.by_input(27, 23),
            2 => self.by_input(38, 27 + self.has_wide_stores()),
            _ => self.by_input(15 + 8 * p, 16 + 4 * p),
        };
        let weights = 12 + self.weight_load() + [18, 49, 63][height.ilog2() as usize];
        let zeroed = runs.positions * self.amp_units() / Target::vector_width(self.partials);
        let zero = 53 + Cycles::instructions(self.target, zeroed.div_ceil(runs.workers) as u64).total();
        let kernel = kernel_rows * (14 + kernel_columns * weights);
        let supervisor = 212 + 6 * half_partials + groups * (17 + outs * zero + ins * (14 + outs * (14 + kernel)));
        let workers = runs.costs(run).map(|cost| if cost == 0 { 0 } else { 17 + half_partials + cost });
        Cycles::new(supervisor) + self.launches(groups * ins * outs * kernel_rows * kernel_columns, 9, workers)
    }

    fn horizontal_mac(&self, counts: &[u64; COUNT], runs: Runs) -> Cycles {
        let [groups, _, _, _, kernel_rows, kernel_columns, loads, outs] = *counts;
        let (setup, position) = match (self.input, self.partials) {
            (DType::Half, DType::Half) => (161, 17),
            (DType::Half, _) => (119, 13),
            _ => (112, 14),
        };
        let workers = (runs.costs(|p| 19 + p * (position + loads)))
            .map(|cost| 16 + kernel_rows * kernel_columns * (self.by_input(16, 10) + cost));
        let zero = cycles::zero(self.target, (groups * outs) as usize * runs.positions * 4);
        Cycles::new(setup + zero + groups * (38 + 10 * outs)) + self.launches(groups * outs, 0, workers)
    }

    /// Each pass takes one window of one bundle, whose weights it loads first.
    fn slic(&self, stride: usize, channels: usize, counts: &[u64; COUNT], runs: Runs) -> Cycles {
        let weight_load = [97, 109, 34][channels.ilog2() as usize];
        let [bundles, _, _, _, kernel_rows, windows, ins, outs] = *counts;
        let sums = bundles * outs;
        let passes = ins * kernel_rows * windows;
        let float_partials = u64::from(self.partials == DType::Float);
        // Half partials on a chip with 8 units have a loop of their own.
        let narrow = u64::from(self.partials == DType::Half && self.amp_units() <= 8);
        // `i` is 1 on the first pass, which also zeroes the partials.
        let launches = |count: u64, i: u64| {
            let slide = |p: u64| match (stride, p) {
                (_, 1) => 13,
                (1, _) if p < 5 + narrow => 17 + p - 4 * i,
                (1, _) => 10 + p + 3 * narrow * (1 - i),
                (_, 2) => 15,
                _ => 9 + 2 * p,
            };
            let run = |p: u64| 10 - narrow + i + 3 * float_partials + self.slic_phases() * (slide(p) - float_partials);
            self.launches(count, 0, runs.costs(run).map(|cost| 17 + 2 * narrow + cost))
        };
        let supervisor = match narrow {
            0 => 18 + sums * (21 + passes * (weight_load + 26)),
            _ => 15 + sums * (20 + 2 * runs.positions as u64 + passes * (weight_load + 22)),
        };
        Cycles::new(supervisor) + launches(sums, 1) + launches(sums * (passes - 1), 0)
    }

    /// How often SLIC slides over a run: once if the partials are halves and there are 16 units, else twice.
    fn slic_phases(&self) -> u64 {
        if self.partials == DType::Half && self.amp_units() > 8 { 1 } else { 2 }
    }

    /// Workers share the kernel rows of all positions. Each has its own partials, which are added up at the end.
    fn vertical_mac(&self, counts: &[u64; COUNT], runs: Runs) -> Cycles {
        let [bundles, _, _, _, kernel_rows, kernel_columns, ins, outs] = *counts;
        let sums = bundles * outs;
        let float_partials = u64::from(self.partials == DType::Float);
        let positions = runs.positions as u64;
        let workers = runs.workers as u64;
        let own_rows = |worker: u64| (positions * kernel_rows + worker) / workers;
        let instructions =
            |worker| 18 + float_partials + own_rows(worker) * (11 + 2 * float_partials + 2 * kernel_columns);
        let zero = positions.div_ceil(4 - 2 * float_partials);
        let add_up = (12 + 7 * float_partials) * positions.div_ceil(workers) / BUNDLE as u64;
        let supervisor = 100 + float_partials + sums * (46 - float_partials + 24 * ins + zero + add_up);
        Cycles::new(supervisor) + self.launches(sums * ins, 0, (0..workers).map(instructions))
    }

    /// `count` launches of workers with so many instructions each. The supervisor goes on once the busiest is done,
    /// and at least `wait` cycles after the idlest.
    fn launches(&self, count: u64, wait: u64, instructions: impl Iterator<Item = u64>) -> Cycles {
        let mut idlest = u64::MAX;
        let workers = instructions.map(|each| count * Cycles::instructions(self.target, each).total());
        let busiest = Cycles::busiest(workers.inspect(|&cycles| idlest = idlest.min(cycles)));
        busiest + Cycles::new((idlest + count * wait).saturating_sub(busiest.total()))
    }

    fn weight_load(&self) -> u64 {
        (self.amp_units() * UNIT_BYTES / 8) as u64
    }

    /// 0 if a position's partials fill only 128 bits, else 1.
    fn has_wide_stores(&self) -> u64 {
        u64::from(self.amp_units() * self.partials.size() > 16)
    }

    fn by_input<T>(&self, float: T, half: T) -> T {
        if self.input == DType::Half { half } else { float }
    }
}

/// A block's output positions, dealt evenly to the workers. A worker's share breaks into runs at the ends of rows.
#[derive(Clone, Copy)]
struct Runs {
    positions: usize,
    width: usize,
    workers: usize,
}

impl Runs {
    fn new(block: &Dims, workers: usize) -> Self {
        Self { positions: block[BATCH] * block[ROW] * block[COLUMN], width: block[COLUMN], workers }
    }

    fn shares(self) -> impl Iterator<Item = std::ops::Range<usize>> {
        (0..self.workers).map(move |worker| divide_work(self.positions, 1, worker, self.workers))
    }

    /// For each worker, the sum of `run` over the lengths of its runs.
    fn costs(self, run: impl Fn(u64) -> u64) -> impl Iterator<Item = u64> {
        self.shares().map(move |share| {
            let run = |len: usize| if len == 0 { 0 } else { run(len as u64) };
            let head = share.len().min(self.width - share.start % self.width);
            let rest = share.len() - head;
            run(head) + (rest / self.width) as u64 * run(self.width) + run(rest % self.width)
        })
    }
}
