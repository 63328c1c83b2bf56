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
        self.copy_padded(simd, [rows, 0..columns], 0, panels, panel_width(S::LANES, S::REGISTERS));
    }

    /// Lays out some rows and columns as `[panels][rows][width]`. Padding, and the rest of the last vector, get these bits.
    #[inline(always)]
    pub(crate) fn copy_padded<S: Simd>(
        self,
        simd: S,
        [rows, columns]: [Range<usize>; 2],
        padding: u32,
        panels: &mut [f32],
        width: usize,
    ) {
        let patches = Self { first: self.first + columns.start, ..self };
        simd.outlined(
            #[inline(always)]
            move || lay_out(simd, patches, rows, columns.len(), padding, (panels, width)),
        );
    }

    /// Sets each run of [`depth`](Self::depth) elements of `to` to a column.
    pub(super) fn copy_columns(self, to: &mut [f32]) {
        let [down, across] = self.axes;
        let taps = self.taps();
        for (position, column) in (self.first..).zip(to.chunks_mut(self.depth())) {
            let y = position / across.outputs();
            let x = position % across.outputs();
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
fn lay_out<S: Simd, T: Float>(
    simd: S,
    patches: Patches<T>,
    rows: Range<usize>,
    columns: usize,
    padding: u32,
    (panels, width): (&mut [f32], usize),
) {
    let Patches { axes: [down, across], image, first } = patches;
    let plane = patches.plane();
    let taps = patches.taps();
    let out_size = [down.outputs(), across.outputs()];
    let channels = rows.len() / taps;
    let spare = rows.len() % taps;
    let first = [first / out_size[1], first % out_size[1]];
    let first_tap = rows.start % taps;
    let mut channel = rows.start / taps;
    let mut tap = [first_tap / across.kernel, first_tap % across.kernel];
    for row in 0..taps.min(rows.len()) {
        let (inside, _) = across.clip(across.offset(tap[1]), across.stride, out_size[1]);
        let count = channels + usize::from(row < spare);
        let steps = [plane, taps * width];
        let copies = Copies { count, from: channel * plane, steps, stride: across.stride };
        let [mut y, mut x] = first;
        let mut panel = 0;
        let mut in_panel = 0;
        for column in (0..columns).step_by(S::LANES) {
            let to = &mut panels[panel + row * width + in_panel..];
            let mut run = LaneInputs::default();
            let mut background = Some(padding);
            let mut lane = 0;
            // The positions are parts of one or more output rows. Where the output is as wide as the image, they still
            // read one run.
            while lane < S::LANES.min(columns - column) {
                let len = (S::LANES.min(columns - column) - lane).min(out_size[1] - x);
                let left = x.max(inside.start);
                let right = (x + len).min(inside.end);
                if let Some(source) = down.source(y, tap[0]).filter(|_| left < right) {
                    let unpadded = source * across.size + x * across.stride + across.offset(tap[1]);
                    let start = unpadded.wrapping_sub(across.padding[0] + lane * across.stride);
                    if run.lanes != 0 && run.start != start {
                        copies.copy(simd, std::mem::take(&mut run), background.take(), image, to);
                    }
                    run = LaneInputs { start, lanes: run.lanes | ((1 << (right - left)) - 1) << (lane + left - x) };
                }
                lane += len;
                (y, x) = if x + len == out_size[1] { (y + 1, 0) } else { (y, x + len) };
            }
            copies.copy(simd, run, background, image, to);
            (panel, in_panel) = if in_panel + S::LANES == width {
                (panel + rows.len() * width, 0)
            } else {
                (panel, in_panel + S::LANES)
            };
        }
        (channel, tap) = match tap {
            [row, column] if column + 1 < across.kernel => (channel, [row, column + 1]),
            [row, _] if row + 1 < down.kernel => (channel, [row + 1, 0]),
            _ => (channel + 1, [0, 0]),
        };
    }
}

/// Inputs that are a stride apart in a channel.
#[derive(Clone, Copy, Default)]
struct LaneInputs {
    /// Where lane 0 would find its input. It wraps if that is before the channel.
    start: usize,
    /// A bit for each lane that has one.
    lanes: u32,
}

/// One vector from each of `count` channels, the first of which starts at `from`.
struct Copies {
    count: usize,
    from: usize,
    /// From one to the next, in the image and in the panel.
    steps: [usize; 2],
    stride: usize,
}

impl Copies {
    /// Sets the run's lanes. The others get the bits of `background`, or without one stay as they are.
    #[inline(always)]
    fn copy<S: Simd, T: Float>(&self, simd: S, run: LaneInputs, background: Option<u32>, image: &[T], to: &mut [f32]) {
        const LANE_BITS: [u32; MAX_LANES] =
            [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768];
        let Self { count, from, steps: [from_step, to_step], stride } = *self;
        let own_bits = simd.and(simd.splat_bits(run.lanes), simd.load::<f32>(bytemuck::cast_slice(&LANE_BITS)));
        let mask = simd.lt(simd.zero(), simd.int_to_float(own_bits));
        // A run that starts below this is loaded as whole vectors, which end within the image. Others are gathered.
        let starts = if stride <= 2 { (image.len() + 1).saturating_sub(stride * S::LANES) } else { 0 };
        let mut start = from.wrapping_add(run.start);
        let mut to = to[..(count - 1) * to_step + S::LANES].as_mut_ptr();
        for _ in 0..count {
            // SAFETY: each load is checked against `starts`, and the slicing checked the last store.
            unsafe {
                let inputs = match (start < starts, stride) {
                    (true, 1) => simd.read(image.as_ptr().add(start)),
                    (true, _) => {
                        load_every_other(simd, std::slice::from_raw_parts(image.as_ptr().add(start), 2 * S::LANES))
                    }
                    _ => simd.load(&gather(image, LaneInputs { start, ..run }, stride)),
                };
                let others = match background {
                    Some(bits) => simd.splat_bits(bits),
                    None => simd.read(to),
                };
                simd.write(to, simd.select(mask, inputs, others));
            }
            start = start.wrapping_add(from_step);
            to = to.wrapping_add(to_step);
        }
    }
}

/// The inputs of a run, one by one.
#[inline(always)]
fn gather<T: Float>(image: &[T], LaneInputs { start, mut lanes }: LaneInputs, stride: usize) -> [T; MAX_LANES] {
    let mut gathered = [T::default(); MAX_LANES];
    while lanes != 0 {
        let lane = lanes.trailing_zeros() as usize % MAX_LANES;
        gathered[lane] = image[start.wrapping_add(lane * stride)];
        lanes &= lanes - 1;
    }
    gathered
}

/// The even elements of the first two vectors' worth.
#[inline(always)]
pub(super) fn load_every_other<S: Simd, T: Float>(simd: S, from: &[T]) -> S::Vector {
    const EVEN: [u32; MAX_LANES] = [0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30];
    let even = simd.load::<f32>(bytemuck::cast_slice(&EVEN));
    simd.permute_pair(simd.load(from), simd.load(&from[S::LANES..]), even)
}
