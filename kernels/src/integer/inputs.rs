//! Lays a tile's inputs out as panels of quads: `[panels][quads][panel width]`.

use super::{coding::Coding, dense::QUAD, weights::Layout};
use crate::dense::{Axis, Patches, panel_width};
use bytemuck::cast_slice_mut;
use std::ops::Range;
use tilerun_simd::{Kernel, MAX_LANES, Simd, transpose};

/// What the weights multiply.
#[derive(Clone, Copy)]
pub enum Inputs<'a> {
    /// The bytes themselves.
    Bytes(&'a [u8]),
    /// Tokens that are still to be quantised.
    Floats(&'a [f32]),
}

/// Where in the [`Inputs`] a tile's columns are.
#[derive(Clone, Copy)]
pub enum InputShape {
    /// `[columns][channels]`
    Tokens,
    /// The patches of `[channels][height][width]`.
    Image {
        /// Height, then width.
        axes: [Axis; 2],
        /// The position of the first column, counted along the rows of the output.
        first: usize,
    },
}

impl InputShape {
    /// The words of scratch memory in which `columns` columns wait on their way to the panels.
    pub(super) fn staging_len(self, layout: &Layout, columns: usize) -> usize {
        match self {
            Self::Tokens => MAX_LANES * layout.quads(),
            Self::Image { axes, .. } if axes.iter().all(Axis::is_pointwise) => 0,
            Self::Image { axes, first } => {
                layout.depth[0].div_ceil(QUAD) * rows_read(axes, first, columns).0.len() * axes[1].size
            }
        }
    }
}

/// The image's rows that some positions read, and the axis that makes their output rows from just those.
fn rows_read([down, across]: [Axis; 2], first: usize, count: usize) -> (Range<usize>, Axis) {
    down.narrowed(first / across.outputs()..(first + count).div_ceil(across.outputs()))
}

pub(super) struct LayOut<'a> {
    pub layout: &'a Layout,
    pub inputs: Inputs<'a>,
    pub shape: InputShape,
    pub coding: Coding,
    pub columns: usize,
    pub staging: &'a mut [f32],
    pub panels: &'a mut [f32],
}

impl Kernel for LayOut<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        match (self.shape, self.inputs) {
            (InputShape::Tokens, _) => self.tokens(simd),
            (InputShape::Image { axes, first }, Inputs::Bytes(image)) => self.patches(simd, image, axes, first),
            (InputShape::Image { .. }, Inputs::Floats(_)) => panic!("an image must be quantised beforehand"),
        }
    }
}

impl LayOut<'_> {
    /// The bit that turns a byte into one that is signed or not, as the CPU wants it, and keeps its distance from zero.
    fn flip(&self) -> u8 {
        if self.coding.is_signed == self.layout.dots.has_signed_inputs() { 0 } else { 0x80 }
    }

    #[inline(always)]
    fn tokens<S: Simd>(self, simd: S) {
        let channels = self.layout.depth[0];
        let quads = self.layout.quads();
        let flip = self.flip();
        let pitch = panel_width(S::LANES, S::REGISTERS);
        for first in (0..self.columns).step_by(S::LANES) {
            let count = S::LANES.min(self.columns - first);
            // Bytes past the last channel meet weights of zero, and lanes past the last token are not stored.
            for (token, words) in (first..first + count).zip(self.staging.chunks_exact_mut(quads)) {
                let bytes = &mut cast_slice_mut::<f32, u8>(words)[..channels];
                match self.inputs {
                    Inputs::Bytes(all) => {
                        for (to, from) in bytes.iter_mut().zip(&all[token * channels..]) {
                            *to = from ^ flip;
                        }
                    }
                    Inputs::Floats(all) => {
                        let floats = &all[token * channels..][..channels];
                        for (to, from) in bytes.chunks_mut(S::LANES).zip(floats.chunks(S::LANES)) {
                            let encoded = self.coding.encode(simd, simd.load_partial(from));
                            simd.store_bytes(to, simd.xor(encoded, simd.splat_bits(flip.into())));
                        }
                    }
                }
            }
            let lanes = &mut self.panels[first / pitch * pitch * quads + first % pitch..];
            transpose(simd, [S::LANES, quads], self.staging, quads, lanes, pitch);
        }
    }

    #[inline(always)]
    fn patches<S: Simd>(self, simd: S, image: &[u8], axes @ [down, across]: [Axis; 2], first: usize) {
        let quads = self.layout.quads();
        let pitch = panel_width(S::LANES, S::REGISTERS);
        let flip = self.flip();
        let planes = Planes { image, len: down.size * across.size, channels: self.layout.depth[0], flip };
        if axes.iter().all(Axis::is_pointwise) {
            for quad in 0..quads {
                planes.interleave(
                    simd,
                    quad,
                    first..first + self.columns,
                    #[inline(always)]
                    |column, lanes| {
                        simd.store(&mut self.panels[(column / pitch * quads + quad) * pitch + column % pitch..], lanes);
                    },
                );
            }
            return;
        }
        // Quads of channels are moved as the floats of an image would be.
        let (rows, narrowed) = rows_read(axes, first, self.columns);
        let pixels = rows.start * across.size..rows.end * across.size;
        for (quad, words) in self.staging.chunks_exact_mut(pixels.len().max(1)).enumerate() {
            planes.interleave(
                simd,
                quad,
                pixels.clone(),
                #[inline(always)]
                |pixel, lanes| simd.store_partial(&mut words[pixel..], lanes),
            );
        }
        let padding = u32::from_le_bytes([self.coding.zero as i32 as u8 ^ flip; QUAD]);
        let patches = Patches { image: &*self.staging, axes: &[narrowed, across], first: first % across.outputs() };
        patches.copy_padded(simd, [0..quads, 0..self.columns], padding, self.panels, pitch);
    }
}

/// The channels of an image.
#[derive(Clone, Copy)]
struct Planes<'a> {
    image: &'a [u8],
    len: usize,
    channels: usize,
    flip: u8,
}

impl Planes<'_> {
    /// Gives `put` a quad of channels in each lane, and the place among `pixels` of the first lane.
    #[inline(always)]
    fn interleave<S: Simd>(self, simd: S, quad: usize, pixels: Range<usize>, mut put: impl FnMut(usize, S::Vector)) {
        /// For a run of this length, the compiler shuffles whole vectors of bytes.
        const RUN: usize = 32;
        let flips = simd.splat_bits(u32::from_le_bytes([self.flip; QUAD]));
        // The last channel stands in for any that are missing, whose weights are zero.
        let channel = |at: usize| (quad * QUAD + at).min(self.channels - 1);
        let four: [&[u8]; QUAD] = std::array::from_fn(|at| &self.image[channel(at) * self.len..][pixels.clone()]);
        let runs = four.map(|plane| plane.as_chunks::<RUN>().0);
        for run in 0..pixels.len() / RUN {
            let [a, b, c, d] = runs.map(|plane| plane[run]);
            let mut words = [0f32; RUN];
            for (pixel, bytes) in cast_slice_mut::<f32, [u8; QUAD]>(&mut words).iter_mut().enumerate() {
                *bytes = [a[pixel], b[pixel], c[pixel], d[pixel]];
            }
            for first in (0..RUN).step_by(S::LANES) {
                put(run * RUN + first, simd.xor(simd.load(&words[first..]), flips));
            }
        }
        for first in (pixels.len() / RUN * RUN..pixels.len()).step_by(S::LANES) {
            let mut lanes = flips;
            for (at, plane) in four.into_iter().enumerate() {
                lanes = simd.xor(lanes, simd.shift_left(simd.load_bytes(&plane[first..]), 8 * at as u32));
            }
            put(first, lanes);
        }
    }
}
