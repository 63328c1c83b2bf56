//! The general kernel. The inputs that a block of outputs reads are packed into panels that stay in the L2 cache, and
//! the weights pass over them a few rows at a time, straight from where they lie.

use super::{
    pack::pack,
    tile::{self, ROWS, Sliver, Sums, Upcoming, panel_width},
    vertex::{Geometry, Job},
};
use tilerun_sdk::{
    DType, Float, Target,
    simd::{Kernel, Registers, Simd, convert},
};

/// The depth and the most columns of a block of panels. A sliver of weights takes a third of the L1 cache, and the
/// block half of the L2.
pub(super) fn block_shape(target: &Target, depth: usize) -> [usize; 2] {
    /// Shallow blocks are as narrow as if they were this deep, so that the rows of sums stay short too.
    const SHALLOW: usize = 16;
    let depth = depth.div_ceil(depth.div_ceil(target.l1_bytes / 3 / (ROWS * size_of::<f32>())));
    [depth, (target.l2_bytes / 2 / (depth.max(SHALLOW) * size_of::<f32>())).max(1)]
}

/// The lengths of the panels and, for halves, of a sliver of weights and the sums as floats.
pub(super) fn scratch_lens(geometry: &Geometry, dtype: DType, target: &Target) -> [usize; 3] {
    let (registers, columns) = (Registers::of(target.simd), geometry.positions.len());
    let [depth, _] = block_shape(target, geometry.depth());
    let panels = depth * columns.next_multiple_of(panel_width(registers.lanes, registers.count));
    if dtype == DType::Float { [panels, 0, 0] } else { [panels, ROWS * depth, geometry.rows * columns] }
}

pub(super) struct Panels<'a, T> {
    pub job: Job<'a, T>,
    pub target: &'a Target,
}

impl<T: Float> Kernel for Panels<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Job { geometry, image, weights, mut out, scratch } = self.job;
        let (rows, columns, all) = (geometry.rows, geometry.positions.len(), geometry.depth());
        let [block, _] = block_shape(self.target, all);
        let (panels, rest) =
            scratch.split_at_mut(block * columns.next_multiple_of(panel_width(S::LANES, S::REGISTERS)));
        let (converted, staged) = rest.split_at_mut(if T::DTYPE == DType::Float { 0 } else { ROWS * block });
        let mut sums = match T::DTYPE {
            DType::Float => Sums::in_view(&mut out).expect("the output's rows must be evenly spaced"),
            _ => Sums::in_slice(staged, [rows, columns]),
        };
        for start in (0..all).step_by(block) {
            let depth = block.min(all - start);
            pack(simd, geometry, image, start..start + depth, panels);
            for top in (0..rows).step_by(ROWS) {
                let (weights, rows) = (&weights[top * all + start..], ROWS.min(rows - top));
                let sliver = if T::DTYPE == DType::Float {
                    Sliver { elements: bytemuck::cast_slice(weights), stride: all, rows, depth }
                } else {
                    for row in 0..rows {
                        convert(simd, &weights[row * all..][..depth], &mut converted[row * depth..][..depth]);
                    }
                    Sliver { elements: converted, stride: depth, rows, depth }
                };
                let first = weights.as_ptr().wrapping_add(ROWS * all).cast();
                let upcoming = Upcoming { first, stride: all * size_of::<T>(), bytes: depth * size_of::<T>() };
                tile::multiply(simd, &sliver, panels, &mut sums, top, start > 0, upcoming);
            }
        }
        if T::DTYPE != DType::Float {
            for row in 0..rows {
                convert(simd, &staged[row * columns..][..columns], out.row(row));
            }
        }
    }
}
