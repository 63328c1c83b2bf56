//! A convolution's inputs as the right operand of a product, laid out only as each part of it is needed.

use super::{axis::Axis, register_block::panel_width};
use std::ops::Range;
use tilerun_model::Float;
use tilerun_simd::{MAX_LANES, Simd};

/// The matrix whose columns hold what each output position reads: a row for each channel, kernel row and kernel column.
#[derive(Clone, Copy)]
pub struct Patches<'a, T> {
    /// `[channels][height][width]`, which is not empty.
    pub image: &'a [T],
    /// Height, then width.
    pub axes: &'a [Axis; 2],
    /// The position of the first column, counted along the rows of the output.
    pub first: usize,
}

impl<T: Float> Patches<'_, T> {
    fn taps(&self) -> usize {
        self.axes[0].kernel * self.axes[1].kernel
    }

    /// The elements of one channel.
    fn plane(&self) -> usize {
        self.axes[0].size * self.axes[1].size
    }

    /// The rows.
    pub(super) fn depth(&self) -> usize {
        self.image.len() / self.plane() * self.taps()
    }

    /// Lays out some rows of the first `columns` columns as `[panels][rows][panel width]`.
    #[inline(always)]
    pub(super) fn copy_to_panels<S: Simd>(self, simd: S, rows: Range<usize>, columns: usize, panels: &mut [f32]) {
        simd.outlined(
            #[inline(always)]
            move || lay_out(simd, self, rows, columns, panels),
        );
    }

    /// Sets each run of [`depth`](Self::depth) elements of `to` to a column.
    pub(super) fn copy_columns(self, to: &mut [f32]) {
        let ([down, across], taps) = (self.axes, self.taps());
        for (position, column) in (self.first..).zip(to.chunks_mut(self.depth())) {
            let (y, x) = (position / across.outputs(), position % across.outputs());
            for tap in 0..taps {
                let source = down.source(y, tap / across.kernel).zip(across.source(x, tap % across.kernel));
                for (input, channel) in column[tap..].iter_mut().step_by(taps).zip(self.image.chunks(self.plane())) {
                    *input = source.map_or(0.0, |(y, x)| channel[y * across.size + x].to_f32());
                }
            }
        }
    }
}

/// Works out once where a vector of positions finds its inputs for one kernel position, then copies them from every
/// channel.
#[inline(always)]
fn lay_out<S: Simd, T: Float>(simd: S, patches: Patches<T>, rows: Range<usize>, columns: usize, panels: &mut [f32]) {
    let (width, plane, taps) = (panel_width(S::LANES, S::REGISTERS), patches.plane(), patches.taps());
    let Patches { axes: axes @ [down, across], image, .. } = patches;
    let (out_width, first_tap) = (across.outputs(), rows.start % taps);
    let (channels, spare) = (rows.len() / taps, rows.len() % taps);
    for column in (0..columns).step_by(S::LANES) {
        let position = patches.first + column;
        let first = [position / out_width, position % out_width];
        let outputs = Outputs { axes, first, count: S::LANES.min(columns - column), out_width };
        let panel = &mut panels[column / width * width * rows.len()..][..width * rows.len()];
        let (mut channel, mut tap) = (rows.start / taps, [first_tap / across.kernel, first_tap % across.kernel]);
        for row in 0..taps.min(rows.len()) {
            let (from, to) = (channel * plane, &mut panel[row * width + column % width..]);
            let copies = Copies { count: channels + usize::from(row < spare), from, steps: [plane, taps * width] };
            let run = if outputs.is_one_run() { Some(outputs.run(simd, tap)) } else { outputs.lanes(tap).run(simd) };
            if !run.is_some_and(
                #[inline(always)]
                |run| copies.load(simd, &run, image, to),
            ) {
                copies.gather(simd, &outputs.lanes(tap), image, to);
            }
            (channel, tap) = match tap {
                [row, column] if column + 1 < across.kernel => (channel, [row, column + 1]),
                [row, _] if row + 1 < down.kernel => (channel, [row + 1, 0]),
                _ => (channel + 1, [0, 0]),
            };
        }
    }
}

/// The output positions of one vector.
struct Outputs<'a> {
    axes: &'a [Axis; 2],
    first: [usize; 2],
    count: usize,
    out_width: usize,
}

/// Inputs that one or two loads get from a channel.
struct Run<S: Simd> {
    /// It wraps if it is before the channel.
    start: usize,
    every_other: bool,
    /// All ones, or zero for padding.
    mask: S::Vector,
}

/// Where in a channel each lane finds its input.
struct Lanes {
    offsets: [usize; MAX_LANES],
    mask: [f32; MAX_LANES],
}

impl Outputs<'_> {
    #[inline(always)]
    fn is_one_run(&self) -> bool {
        self.first[1] + self.count <= self.out_width && self.axes[1].stride <= 2
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, tap: [usize; 2]) -> Run<S> {
        const LANE_NUMBERS: [f32; MAX_LANES] = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
        let [down, across] = self.axes;
        let Some(y) = down.source(self.first[0], tap[0]) else {
            return Run { start: 0, every_other: false, mask: simd.zero() };
        };
        let x = (self.first[1] * across.stride + across.offset(tap[1])) as isize - across.padding[0] as isize;
        let steps = simd.mul(simd.load(&LANE_NUMBERS), simd.splat(across.stride as f32));
        let not_before = simd.select(simd.le(simd.splat(-x as f32), steps), simd.splat_bits(!0), simd.zero());
        let mask = simd.select(simd.lt(steps, simd.splat((across.size as isize - x) as f32)), not_before, simd.zero());
        Run { start: (y * across.size).wrapping_add_signed(x), every_other: across.stride == 2, mask }
    }

    #[inline(always)]
    fn lanes(&self, tap: [usize; 2]) -> Lanes {
        let ([down, across], [mut y, mut x]) = (self.axes, self.first);
        let mut lanes = Lanes { offsets: [0; MAX_LANES], mask: [0.0; MAX_LANES] };
        for (offset, mask) in lanes.offsets.iter_mut().zip(&mut lanes.mask).take(self.count) {
            if let (Some(row), Some(column)) = (down.source(y, tap[0]), across.source(x, tap[1])) {
                (*offset, *mask) = (row * across.size + column, f32::from_bits(!0));
            }
            (y, x) = if x + 1 == self.out_width { (y + 1, 0) } else { (y, x + 1) };
        }
        lanes
    }
}

impl Lanes {
    /// Where the output is as wide as the input, positions from several rows still read one run.
    #[inline(always)]
    fn run<S: Simd>(&self, simd: S) -> Option<Run<S>> {
        let inside = (0..S::LANES).filter(|&lane| self.mask[lane].to_bits() != 0);
        let mut starts = inside.map(|lane| self.offsets[lane].wrapping_sub(lane));
        let start = starts.next().unwrap_or(0);
        starts.all(|other| other == start).then_some(Run { start, every_other: false, mask: simd.load(&self.mask) })
    }
}

/// One vector from each of `count` channels, the first of which starts at `from`.
struct Copies {
    count: usize,
    from: usize,
    /// From one to the next, in the image and in the panel.
    steps: [usize; 2],
}

impl Copies {
    /// Copies the run, unless it would reach outside the image.
    #[inline(always)]
    fn load<S: Simd, T: Float>(&self, simd: S, run: &Run<S>, image: &[T], to: &mut [f32]) -> bool {
        let ([from_step, to_step], last) = (self.steps, self.count - 1);
        let len = last * from_step + if run.every_other { 2 * S::LANES } else { S::LANES };
        let Some(from) = image.get(self.from.wrapping_add(run.start)..).and_then(|rest| rest.get(..len)) else {
            return false;
        };
        let to = &mut to[..last * to_step + S::LANES];
        if run.every_other {
            for index in 0..self.count {
                let inputs = load_every_other(simd, &from[index * from_step..]);
                simd.store(&mut to[index * to_step..], simd.and(inputs, run.mask));
            }
        } else {
            for index in 0..self.count {
                // SAFETY: both slices were cut to end with the last vector.
                unsafe {
                    let inputs = simd.read(from.as_ptr().add(index * from_step));
                    simd.write(to.as_mut_ptr().add(index * to_step), simd.and(inputs, run.mask));
                }
            }
        }
        true
    }

    #[inline(always)]
    fn gather<S: Simd, T: Float>(&self, simd: S, lanes: &Lanes, image: &[T], to: &mut [f32]) {
        for index in 0..self.count {
            let (channel, mut gathered) = (&image[self.from + index * self.steps[0]..], [T::default(); MAX_LANES]);
            for (to, &offset) in gathered[..S::LANES].iter_mut().zip(&lanes.offsets) {
                *to = channel[offset];
            }
            simd.store(&mut to[index * self.steps[1]..], simd.and(simd.load(&gathered), simd.load(&lanes.mask)));
        }
    }
}

/// The even elements of the first two vectors' worth.
#[inline(always)]
pub(super) fn load_every_other<S: Simd, T: Float>(simd: S, from: &[T]) -> S::Vector {
    let (from, mut even) = (&from[..2 * S::LANES], [T::default(); MAX_LANES]);
    for (lane, even) in even[..S::LANES].iter_mut().enumerate() {
        *even = from[2 * lane];
    }
    simd.load(&even)
}
