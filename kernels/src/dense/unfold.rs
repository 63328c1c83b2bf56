//! Writes out a convolution's [`Patches`], for a product whose kernel cannot read them from the image.

use super::{patches::Patches, register_block::panel_width};
use crate::matrix::MatrixMut;
use tilerun_model::{Float, Isa};
use tilerun_simd::{Kernel, MAX_LANES, Simd, convert, dispatch};

/// The rows that are laid out at once. Finding a vector's inputs costs the same for any number of channels.
const ROWS: usize = 512;

/// The floats of scratch memory that [`unfold`] needs.
pub const SCRATCH_LEN: usize = ROWS * panel_width(MAX_LANES, usize::MAX);

/// Sets `out` to the rows of `patches` from `top` on, and as many of its columns as `out` has.
///
/// # Panics
/// If there are not that many rows, or the scratch memory is too short.
pub fn unfold<T: Float>(isa: Isa, patches: Patches<T>, top: usize, out: MatrixMut<T>, scratch: &mut [f32]) {
    dispatch(isa, Unfold { patches, top, out, scratch });
}

struct Unfold<'a, 'b, 'c, T> {
    patches: Patches<'a, T>,
    top: usize,
    out: MatrixMut<'b, T>,
    scratch: &'c mut [f32],
}

impl<T: Float> Kernel for Unfold<'_, '_, '_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { patches, top, mut out, scratch: panel } = self;
        let [rows, columns] = out.shape();
        let width = panel_width(S::LANES, S::REGISTERS);
        for first_row in (0..rows).step_by(ROWS) {
            let end = rows.min(first_row + ROWS);
            for left in (0..columns).step_by(width) {
                let strip = Patches { first: patches.first + left, ..patches };
                let count = width.min(columns - left);
                strip.copy_to_panels(simd, top + first_row..top + end, count, panel);
                for (row, laid_out) in (first_row..end).zip(panel.chunks(width)) {
                    convert(simd, &laid_out[..count], &mut out.row(row)[left..][..count]);
                }
            }
        }
    }
}
