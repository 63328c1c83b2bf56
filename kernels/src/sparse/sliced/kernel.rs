//! Multiplies one chunk. The dense operand is floats, in rows of `PITCH`: 1, 2, 4 or 8, and at most a vector.

use super::{
    gather,
    pack::{COLUMN_SCALE, Columns, Index, MAX_CHUNK, NEIGHBOURS, Slicing},
};
use crate::sparse::{operands::Destination, source::PADDING};
use tilerun_model::{DType, Float};
use tilerun_simd::{MAX_LANES, Simd, prefetch};

/// A layer's weights come from memory, and the hardware stops fetching at the end of each page.
const STEPS_AHEAD: usize = 48;

/// The longest rows of the dense operand.
pub const MAX_PITCH: usize = 8;
/// The floats of scratch memory that a chunk needs: its sums, a slice's spare lanes, and room to load past them.
pub const SCRATCH_LEN: usize = (MAX_CHUNK + MAX_LANES) * MAX_PITCH + MAX_LANES;

/// Sets the rows of `y` from `top` on to a chunk times `x`, whose rows are `pitch` long.
///
/// # Safety
/// The chunk must have been packed with `slicing`, and `x` must have a row for each column of its matrix.
#[inline(always)]
pub unsafe fn multiply<S: Simd, T: Float>(
    simd: S,
    slicing: Slicing,
    (index, values): (&Index, &[f32]),
    (x, pitch): (&[f32], usize),
    (y, top): (&mut Destination<T>, usize),
    scratch: &mut [f32],
) {
    assert!(slicing.lanes == S::LANES && values.len() >= index.words && y.shape()[1] <= pitch);
    assert!(slicing.one_column == (pitch == 1) && (pitch == 1 || !slicing.in_blocks && slicing.window_cost.is_none()));
    let sums = &mut scratch[..SCRATCH_LEN];
    // Padding multiplies some element of `x` by zero, which does no harm unless that is infinite or NaN. So it is
    // masked only if the quick way has given a NaN.
    for masks_padding in [false, true] {
        // SAFETY: the caller's promise.
        if unsafe { sum(simd, slicing, index, values, (x, pitch), masks_padding, sums) } {
            break;
        }
    }
    simd.outlined(
        #[inline(always)]
        || store(simd, index, sums, pitch, y, top),
    );
}

/// Returns whether no sum is NaN.
#[inline(always)]
unsafe fn sum<S: Simd>(
    simd: S,
    slicing: Slicing,
    index: &Index,
    values: &[f32],
    (x, pitch): (&[f32], usize),
    masks_padding: bool,
    sums: &mut [f32],
) -> bool {
    macro_rules! run {
        ($pitch:literal, $run:expr) => {
            match &index.columns {
                Columns::Short(columns) => run!($pitch, $run, columns),
                Columns::Wide(columns) => run!($pitch, $run, columns),
            }
        };
        ($pitch:literal, $run:expr, $columns:ident) => {
            simd.outlined(
                #[inline(always)]
                || {
                    let steps = Steps::<S, _, $pitch, { $run }> {
                        simd,
                        columns: $columns.as_ptr(),
                        windows: index.windows.as_ptr(),
                        choices: index.choices.as_ptr(),
                        values: values.as_ptr(),
                        x: x.as_ptr(),
                        masks_padding,
                        has_quick_gather: gather::is_quick(simd),
                    };
                    // SAFETY: the caller's promise.
                    unsafe { steps.sum_chunk(index, sums) }
                },
            )
        };
    }
    match pitch {
        1 if slicing.in_blocks => run!(1, NEIGHBOURS),
        1 => run!(1, 1),
        2 => run!(2, 2),
        4 => run!(4, 4),
        8 if const { S::LANES >= 8 } => run!(8, 8),
        _ => panic!("no kernel takes rows of {pitch}"),
    }
}

/// A column number.
trait Column: Copy + Into<u32> {
    /// Number `index` from `first` on. Loads are scarce, so neighbours share one of four bytes.
    #[inline(always)]
    unsafe fn read(first: *const Self, index: usize) -> usize {
        let bits = 8 * size_of::<Self>();
        let per_load = size_of::<u32>() / size_of::<Self>();
        let place = if cfg!(target_endian = "little") { index % per_load } else { per_load - 1 - index % per_load };
        // SAFETY: the caller vouches for the number and for the spare ones after it.
        let several = unsafe { first.cast::<u32>().add(index / per_load).read_unaligned() };
        (several >> (place * bits) & (u32::MAX >> (u32::BITS as usize - bits))) as usize
    }

    /// A vector of them.
    unsafe fn read_vector<S: Simd>(simd: S, first: *const Self) -> S::Vector;
}

impl Column for u16 {
    #[inline(always)]
    unsafe fn read_vector<S: Simd>(simd: S, first: *const Self) -> S::Vector {
        // SAFETY: the caller's promise.
        unsafe { simd.read_u16(first) }
    }
}

impl Column for u32 {
    #[inline(always)]
    unsafe fn read_vector<S: Simd>(simd: S, first: *const Self) -> S::Vector {
        // SAFETY: the caller's promise.
        unsafe { simd.read(first.cast::<f32>()) }
    }
}

/// Walks a chunk a step at a time. One load takes `RUN` elements of `x`: a row, or else a block's neighbours.
struct Steps<S, C, const PITCH: usize, const RUN: usize> {
    simd: S,
    columns: *const C,
    windows: *const u32,
    choices: *const u8,
    values: *const f32,
    x: *const f32,
    masks_padding: bool,
    has_quick_gather: bool,
}

#[expect(clippy::needless_range_loop, reason = "constant bounds unroll, which keeps the sums in registers")]
impl<S: Simd, C: Column, const PITCH: usize, const RUN: usize> Steps<S, C, PITCH, RUN> {
    /// Sets a row of `sums` for each place, and returns whether none has a NaN.
    ///
    /// # Safety
    /// The pointers must be at the start of `index`'s lists, of its values and of an `x` that suits it.
    #[inline(always)]
    unsafe fn sum_chunk(mut self, index: &Index, sums: &mut [f32]) -> bool {
        let simd = self.simd;
        let mut all = self.simd.zero();
        let (slice_sums, long_sums) = sums.split_at_mut(index.slices.len() * S::LANES * PITCH);
        for (&steps, sums) in index.long.iter().zip(long_sums.chunks_exact_mut(PITCH)) {
            // SAFETY: `Index` has the steps that it lists.
            let totals = unsafe { self.gather_steps(steps) };
            let mut total = totals[0];
            for part in 1..PITCH {
                total = simd.add(total, totals[part]);
            }
            all = simd.add(all, total);
            self.fold(total, sums);
        }
        for (slice, sums) in index.slices.iter().zip(slice_sums.chunks_exact_mut(S::LANES * PITCH)) {
            // SAFETY: as above.
            let totals = unsafe {
                match (RUN == 1 && slice.uses_windows, self.masks_padding) {
                    (false, _) => self.gather_steps(slice.steps),
                    (true, false) => [self.window_steps::<false>(slice.steps); PITCH],
                    (true, true) => [self.window_steps::<true>(slice.steps); PITCH],
                }
            };
            let mut total = totals[0];
            for part in 0..PITCH {
                simd.store(&mut sums[part * S::LANES..], totals[part]);
                total = if part == 0 { total } else { simd.add(total, totals[part]) };
            }
            all = simd.add(all, total);
        }
        !simd.sum(all).is_nan()
    }

    /// Adds up the rows that lie side by side in `total`.
    #[inline(always)]
    fn fold(&self, total: S::Vector, sums: &mut [f32]) {
        if PITCH == 1 {
            sums[0] = self.simd.sum(total);
            return;
        }
        let mut lanes = [0f32; MAX_LANES];
        let mut row = [0f32; PITCH];
        self.simd.store(&mut lanes, total);
        for lane in 0..S::LANES {
            row[lane % PITCH] += lanes[lane];
        }
        sums.copy_from_slice(&row);
    }

    /// The sums of the next steps: a row of `PITCH` for each lane of a step.
    #[inline(always)]
    unsafe fn gather_steps(&mut self, steps: u32) -> [S::Vector; PITCH] {
        // SAFETY: the caller's promise.
        unsafe {
            // Deciding here keeps the branches out of the loop.
            match (self.masks_padding, RUN == 1 && self.has_quick_gather) {
                (true, _) => self.gather_steps_by::<true, false>(steps),
                (false, true) => self.gather_steps_by::<false, true>(steps),
                (false, false) => self.gather_steps_by::<false, false>(steps),
            }
        }
    }

    #[inline(always)]
    unsafe fn gather_steps_by<const MASKS: bool, const GATHERS: bool>(&mut self, steps: u32) -> [S::Vector; PITCH] {
        let simd = self.simd;
        let loads = S::LANES / RUN;
        let mut totals = [simd.zero(); PITCH];
        for _ in 0..steps {
            // SAFETY: the caller vouches for the steps, and `Index` keeps their columns within `x`.
            unsafe {
                let values = simd.read(self.values);
                for part in 0..PITCH {
                    let x = if GATHERS {
                        simd.gather(self.x, C::read_vector(simd, self.columns))
                    } else {
                        let mut lanes = [0f32; MAX_LANES];
                        for load in 0..loads {
                            let offset = match PITCH {
                                1 => C::read(self.columns, load),
                                _ => (*self.columns.add(part * loads + load)).into() as usize * (PITCH / COLUMN_SCALE),
                            };
                            let from = self.x.add(offset);
                            from.copy_to_nonoverlapping(lanes.as_mut_ptr().add(load * RUN), RUN);
                        }
                        simd.load(&lanes)
                    };
                    totals[part] = self.add_product(totals[part], self.spread(values, part), x, MASKS);
                }
                self.columns = self.columns.add(loads * PITCH);
                self.values = self.values.add(S::LANES);
            }
        }
        totals
    }

    /// The values that multiply one vector's worth of rows of `x`, each repeated along its row.
    #[inline(always)]
    fn spread(&self, values: S::Vector, part: usize) -> S::Vector {
        if PITCH == 1 {
            return values;
        }
        let mut indices = [0f32; MAX_LANES];
        for lane in 0..S::LANES {
            indices[lane] = f32::from_bits(((part * S::LANES + lane) / PITCH) as u32);
        }
        self.simd.permute(values, self.simd.load(&indices))
    }

    /// The sums of the next steps, which use windows. Even and odd steps are summed apart, to hide the latency.
    #[inline(always)]
    unsafe fn window_steps<const MASKS: bool>(&mut self, steps: u32) -> S::Vector {
        let mut even = self.simd.zero();
        let mut odd = self.simd.zero();
        // SAFETY: the caller vouches for the steps.
        unsafe {
            for _ in 0..steps / 2 {
                even = self.window_step::<MASKS>(even);
                odd = self.window_step::<MASKS>(odd);
            }
            if steps % 2 == 1 {
                even = self.window_step::<MASKS>(even);
            }
        }
        self.simd.add(even, odd)
    }

    #[inline(always)]
    unsafe fn window_step<const MASKS: bool>(&mut self, totals: S::Vector) -> S::Vector {
        let simd = self.simd;
        // SAFETY: the caller vouches for the step, and `Index` keeps its window within `x`.
        unsafe {
            let window = self.x.add(*self.windows as usize);
            let x = simd.permute_pair(simd.read(window), simd.read(window.add(S::LANES)), simd.read_u8(self.choices));
            let values = simd.read(self.values);
            prefetch(self.values.wrapping_add(STEPS_AHEAD * S::LANES));
            prefetch(self.choices.wrapping_add(STEPS_AHEAD * S::LANES));
            self.windows = self.windows.add(1);
            self.choices = self.choices.add(S::LANES);
            self.values = self.values.add(S::LANES);
            self.add_product(totals, values, x, MASKS)
        }
    }

    #[inline(always)]
    fn add_product(&self, totals: S::Vector, values: S::Vector, x: S::Vector, masks_padding: bool) -> S::Vector {
        let simd = self.simd;
        if !masks_padding {
            return simd.fma(values, x, totals);
        }
        // Only the bits of padding turn into 1.0 here.
        let is_padding = simd.eq(simd.xor(values, simd.splat_bits(PADDING ^ 1f32.to_bits())), simd.splat(1.0));
        simd.fma(values, simd.select(is_padding, simd.zero(), x), totals)
    }
}

/// Puts the sums back in the order of the rows, and finishes them.
#[inline(always)]
fn store<S: Simd, T: Float>(simd: S, index: &Index, sums: &[f32], pitch: usize, y: &mut Destination<T>, top: usize) {
    let width = y.shape()[1];
    let epilogue = y.epilogue();
    let places = &index.places[..];
    let place_of = |row: usize| places.get(row).map_or(row, |&place| usize::from(place));
    let has_quick_gather = pitch == 1 && gather::is_quick(simd);
    let is_a_copy = width == pitch && epilogue.is_empty() && T::DTYPE == DType::Float;
    if let Some(to) = y.rows().filter(|_| is_a_copy && (places.is_empty() || !has_quick_gather)) {
        let to = bytemuck::cast_slice_mut(&mut to[top * pitch..][..index.rows * pitch]);
        // SAFETY: the slicing checks the places, each of which names a sum.
        unsafe {
            match pitch {
                _ if places.is_empty() => to.copy_from_slice(&sums[..to.len()]),
                1 => reorder::<1>(sums, places, to),
                2 => reorder::<2>(sums, places, to),
                4 => reorder::<4>(sums, places, to),
                _ => reorder::<8>(sums, places, to),
            }
        }
    } else if y.column(0).is_some() {
        let epilogue = epilogue.transposed();
        for column in 0..width {
            let to = &mut y.column(column).expect("the columns are alike")[top..][..index.rows];
            for (first, to) in (0..).step_by(S::LANES).zip(to.chunks_mut(S::LANES)) {
                let ordered = if places.is_empty() && pitch == 1 {
                    simd.load(&sums[first..])
                } else if has_quick_gather {
                    // SAFETY: the slicing checks the places, each of which names a sum.
                    unsafe { simd.gather(sums.as_ptr(), simd.read_u16(places[first..][..S::LANES].as_ptr())) }
                } else {
                    let mut lanes = [0f32; MAX_LANES];
                    for (row, lane) in (first..).zip(&mut lanes[..S::LANES]) {
                        *lane = sums[place_of(row) * pitch + column];
                    }
                    simd.load(&lanes)
                };
                simd.store_partial(to, epilogue.apply(simd, [column, top + first], to.len(), ordered));
            }
        }
    } else {
        for row in 0..index.rows {
            epilogue.store_row(simd, [top + row, 0], &sums[place_of(row) * pitch..], y.row(top + row));
        }
    }
}

/// # Safety
/// Each place must name a row of `sums`.
#[inline(always)]
unsafe fn reorder<const PITCH: usize>(sums: &[f32], places: &[u16], to: &mut [f32]) {
    let sums = sums.as_chunks::<PITCH>().0;
    let to = to.as_chunks_mut::<PITCH>().0;
    for (to, &place) in to.iter_mut().zip(places) {
        // SAFETY: the caller's promise.
        *to = unsafe { *sums.get_unchecked(usize::from(place)) };
    }
}
