//! Reads planes at the points of a grid.

use crate::costs;
use tilerun_sdk::{Cycles, Fields, Input, Output, Result, Strided, Target, Vertex, VertexKind, Worker, ensure};

tilerun_sdk::register!(vertices: GridSample);

/// So many pixels' weights are worked out, and then serve every channel.
const BLOCK: usize = 2048;
/// Past every plane, where a pixel is zero.
const OUTSIDE: usize = usize::MAX;

/// Interpolates each channel at each point.
#[derive(Fields)]
struct GridSample {
    /// `[batch, channels, pixels]`, each row contiguous.
    x: Strided<Input<f32>>,
    /// The dimensions that the pixels have.
    sizes: Input<u32>,
    /// `[batch, points, axes]`, with the last axis first, each of the batch contiguous.
    grid: Strided<Input<f32>>,
    /// `[batch, channels, points]`, each row contiguous.
    out: Strided<Output<f32>>,
    /// The pixels that a point reads along each axis: 1, 2 or 4.
    taps: u32,
    /// Whether there are zeros outside.
    pads_with_zeros: bool,
    /// If not, whether the image is mirrored there, and not its border repeated.
    reflects: bool,
    /// Whether -1 and 1 are the centres of the outermost pixels, and not their edges.
    align_corners: bool,
}

/// A pixel's place and its weight.
type Tap = (usize, f32);

impl GridSample {
    /// The pixel that stands for a place on an axis.
    fn pixel(&self, place: i64, size: i64) -> usize {
        match () {
            () if (0..size).contains(&place) => place as usize,
            () if self.pads_with_zeros => OUTSIDE,
            () if self.reflects => {
                let edge_repeats = i64::from(!self.align_corners);
                let period = (2 * (size - 1 + edge_repeats)).max(1);
                let phase = place.rem_euclid(period);
                (if phase < size { phase } else { period - edge_repeats - phase }) as usize
            }
            () => place.clamp(0, size - 1) as usize,
        }
    }

    /// The first few are those of one axis.
    fn taps_along(&self, coordinate: f32, size: u32) -> [Tap; 4] {
        /// Far outside any image, but with room to count on.
        const FAR: f32 = 1e15;

        let length = size as f32;
        let place = match self.align_corners {
            true => (coordinate + 1.0) / 2.0 * (length - 1.0),
            false => ((coordinate + 1.0) * length - 1.0) / 2.0,
        };
        let place = place.clamp(-FAR, FAR);
        let floor = place.floor();
        let rest = place - floor;
        let (first, weights) = match self.taps {
            1 => (place.round_ties_even() as i64, [1.0; 4]),
            2 => (floor as i64, [1.0 - rest, rest, 0.0, 0.0]),
            _ => (floor as i64 - 1, [1.0 + rest, rest, 1.0 - rest, 2.0 - rest].map(cubic_weight)),
        };
        std::array::from_fn(|tap| (self.pixel(first + tap as i64, size.into()), weights[tap]))
    }

    /// Fills `taps` with those of one point.
    fn find_taps(&self, point: &[f32], taps: &mut [Tap]) {
        taps[0] = (0, 1.0);
        let mut found = 1;
        let mut stride = 1;
        for (&coordinate, &size) in point.iter().zip(self.sizes.iter().rev()) {
            let along = self.taps_along(coordinate, size);
            // The first copy comes last, since it replaces what the others are made from.
            for (copy, &(pixel, weight)) in along[..self.taps as usize].iter().enumerate().rev() {
                for inner in 0..found {
                    let place = taps[inner].0.saturating_add(pixel.saturating_mul(stride));
                    taps[copy * found + inner] = (place, taps[inner].1 * weight);
                }
            }
            found *= self.taps as usize;
            stride *= size as usize;
        }
    }

    fn taps_of_point(&self) -> usize {
        (self.taps as usize).saturating_pow(self.sizes.len() as u32)
    }
}

/// Keys' kernel, with PyTorch's coefficient.
fn cubic_weight(distance: f32) -> f32 {
    const A: f32 = -0.75;
    if distance <= 1.0 {
        ((A + 2.0) * distance - (A + 3.0)) * distance * distance + 1.0
    } else {
        A * (((distance - 5.0) * distance + 8.0) * distance - 4.0)
    }
}

impl Vertex for GridSample {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        "popnn::GridSample".into()
    }

    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        let [batch, channels, points] = self.out.shape().try_into().unwrap_or_default();
        let axes = self.sizes.len();
        let pixels = self.sizes.iter().fold(1, |product: usize, &size| product.saturating_mul(size as usize));
        let fits = self.x.shape() == [batch, channels, pixels] && self.grid.shape() == [batch, points, axes];
        let is_sound = pixels > 0 && (1..8).contains(&axes) && matches!(self.taps, 1 | 2 | 4);
        ensure!(fits && is_sound, "its fields do not suit a result of shape {:?}", self.out.shape());

        let each = self.taps_of_point();
        let block = BLOCK.div_ceil(each);
        let mut taps = vec![(OUTSIDE, 0.0); block * each];
        for image in 0..batch {
            for start in (0..points).step_by(block) {
                let end = points.min(start + block);
                let grid = &self.grid.view().row(image)[start * axes..end * axes];
                grid.chunks(axes).zip(taps.chunks_mut(each)).for_each(|(point, taps)| self.find_taps(point, taps));
                let mut out = self.out.view_mut();
                let mut out = out.at(image);
                for channel in 0..channels {
                    let plane = self.x.view().at(image).row(channel);
                    let read = |&(place, weight): &Tap| plane.get(place).map_or(0.0, |pixel| pixel * weight);
                    for (out, taps) in out.row(channel)[start..end].iter_mut().zip(taps.chunks_exact(each)) {
                        *out = taps.iter().map(read).sum();
                    }
                }
            }
        }
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        let [batch, channels, points] = self.out.shape().try_into().unwrap_or_default();
        let each_point = 25 * self.sizes.len() + self.taps_of_point() * (4 + channels * costs::WEIGHTED_READ);
        Cycles::new(costs::scalar_loop(target, batch * points, each_point))
    }
}
