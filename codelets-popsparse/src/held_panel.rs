//! Lets the IPU vertices that a thread runs one after another copy a dense operand to a panel only once.

use tilerun_sdk::{Float, View};

/// The most dimensions that the operand has.
const MAX_RANK: usize = 3;
/// The floats of scratch memory that say what the rest holds: whole cache lines.
pub(crate) const LABEL_LEN: usize = 32;

/// The scratch memory after its label, and whether it already starts with the panel of `dense` whose rows are `stride`
/// apart. If not, the caller must put that there.
///
/// Within a superstep nothing writes to the operand, so where it lies says what it holds.
pub(crate) fn claim<'a, T: Float>(
    (scratch, tag): (&'a mut [f32], &mut u64),
    dense: View<T>,
    stride: usize,
) -> (&'a mut [f32], bool) {
    let selection = dense.selection().map_or(0, |rows| rows.as_ptr().addr());
    let mut wanted = [[dense.as_ptr().addr(), selection, stride], [0; MAX_RANK], [0; MAX_RANK]];
    wanted[1][..dense.shape().len()].copy_from_slice(dense.shape());
    wanted[2][..dense.shape().len()].copy_from_slice(dense.strides());

    let (label, rest) = scratch.split_at_mut(LABEL_LEN);
    let wanted = bytemuck::bytes_of(&wanted);
    let label: &mut [u8] = &mut bytemuck::cast_slice_mut(label)[..wanted.len()];
    // The tag is zero when the label means nothing.
    let is_held = std::mem::replace(tag, 1) == 1 && label == wanted;
    label.copy_from_slice(wanted);
    (rest, is_held)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panel_is_held_only_for_the_same_view_under_a_live_tag() {
        let elements = [0f32; 64];
        let rows = [[1, 0], [0, 1]];
        let view = |offset: usize, shape, strides, rows| {
            // SAFETY: every layout below stays within `elements`.
            unsafe { View::from_raw_parts(elements[offset..].as_ptr(), shape, strides, rows) }
        };
        let views = [
            (view(0, &[2, 4], &[8, 1], None), 16),
            (view(0, &[2, 4], &[8, 1], None), 8),
            (view(1, &[2, 4], &[8, 1], None), 8),
            (view(1, &[2, 3], &[8, 1], None), 8),
            (view(1, &[2, 3], &[8, 2], None), 8),
            (view(1, &[2, 3], &[8, 2], Some(&rows[0])), 8),
            (view(1, &[2, 3], &[8, 2], Some(&rows[1])), 8),
        ];
        let mut scratch = [0.0; LABEL_LEN];
        let mut tag = 0;
        for (view, stride) in views {
            assert!(!claim((&mut scratch, &mut tag), view, stride).1);
            assert!(claim((&mut scratch, &mut tag), view, stride).1);
            assert!(!claim((&mut scratch, &mut 0), view, stride).1);
        }
    }
}
