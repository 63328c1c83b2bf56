//! One tile of a product or a convolution.

use super::{
    coding::Coding,
    dense,
    finish::{Finish, Results, Scaling},
    inputs::{InputShape, Inputs, LayOut},
    weights::{Chunk, Layout, Weights},
};
use crate::sparse::banded;
use bytemuck::cast_slice;
use tilerun_simd::{
    Simd, dispatch,
    products::{Multiplier, ProductKernel},
};

/// Some features of some columns, which are tokens or positions. Neither are empty.
pub struct IntegerProduct<'a> {
    /// Those of all features.
    pub weights: &'a Weights,
    /// The first of the tile's features, a multiple of [`Layout::CHUNK`].
    pub first_feature: usize,
    /// The tile's tokens, or a whole image.
    pub inputs: Inputs<'a>,
    /// Which of those two they are.
    pub shape: InputShape,
    /// That of the inputs. Its zero is one of their bytes.
    pub coding: Coding,
    /// Without one, the results are the sums themselves.
    pub scaling: Option<Scaling<'a>>,
    /// The tile's part of the result.
    pub results: Results<'a>,
}

/// The lengths of the panels, of a chunk's sums, and of the inputs' staging.
fn scratch_lens(layout: &Layout, shape: InputShape, columns: usize) -> [usize; 3] {
    let pitch = layout.banding.strip;
    let quads = layout.quads();
    // The padding of a sparse chunk reads the row after its band, and a chunk's last register block may overhang.
    let spare_rows = quads.next_multiple_of(layout.banding.band) - quads + 1;
    let panels = columns.next_multiple_of(pitch) * quads + spare_rows * pitch;
    [panels, (Layout::CHUNK + 4) * pitch, shape.staging_len(layout, columns)]
}

impl IntegerProduct<'_> {
    /// The words of scratch memory for a tile of so many columns.
    pub fn scratch_len(weights: &Weights, shape: InputShape, columns: usize) -> usize {
        weights.layout.map_or(0, |layout| scratch_lens(&layout, shape, columns).iter().sum())
    }

    /// Computes it.
    ///
    /// # Panics
    /// If the shapes disagree or the scratch memory is too short.
    pub fn compute(self, mut scratch: &mut [f32]) {
        let Self { weights, first_feature, inputs, shape, coding, scaling, mut results } = self;
        let layout = weights.layout.as_ref().expect("the weights are packed");
        let [features, columns] = results.shape;
        let dots = layout.dots;
        let pitch = layout.banding.strip;
        let [panels, sums, staging] = scratch_lens(layout, shape, columns)
            .map(|len| scratch.split_off_mut(..len).expect("the scratch memory is too short"));
        dispatch(dots.isa(), LayOut { layout, inputs, shape, coding, columns, staging, panels });

        // The panels hold the bytes signed or not, as the CPU wants them, and the zero point moves with them.
        let shift = 128.0 * (f32::from(coding.is_signed) - f32::from(dots.has_signed_inputs()));
        let input_coding = Coding { zero: coding.zero + shift, ..coding };
        for top in (0..features).step_by(Layout::CHUNK) {
            let chunk = &weights.chunks[(first_feature + top) / Layout::CHUNK];
            for left in (0..columns).step_by(pitch) {
                let panel = &panels[left * layout.quads()..];
                let width = pitch.min(columns - left);
                dots.run(Multiply { layout, chunk, panel, width, sums });
                let totals = &chunk.totals[..];
                let corner = [top, left];
                let results = &mut results;
                dispatch(dots.isa(), Finish { sums, totals, input_coding, scaling, corner, width, results });
            }
        }
    }
}

/// Sets `sums` to a chunk times the first `width` columns of the panel that `panel` starts with.
struct Multiply<'a> {
    layout: &'a Layout,
    chunk: &'a Chunk,
    panel: &'a [f32],
    width: usize,
    sums: &'a mut [f32],
}

impl ProductKernel for Multiply<'_> {
    #[inline(always)]
    fn run<M: Multiplier>(self, multiplier: M) {
        let Self { layout, chunk, panel, width, sums } = self;
        let vectors = width.div_ceil(M::Simd::LANES);
        let is_dense = !chunk.dense.is_empty();
        if is_dense {
            let own = &panel[..layout.quads() * layout.banding.strip];
            dense::multiply(multiplier, (cast_slice(&chunk.dense), chunk.totals.len()), (own, vectors), sums);
        }
        if let Some((index, words)) = &chunk.sparse {
            let sparse = (index, cast_slice(words));
            // SAFETY: the chunk was packed with its layout's banding.
            unsafe { banded::multiply_panel(multiplier, layout.banding, sparse, (panel, vectors), sums, !is_dense) };
        }
    }
}
