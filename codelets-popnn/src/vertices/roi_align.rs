//! Pools interpolated points in the bins of regions.

use crate::costs;
use tilerun_sdk::{Cycles, Fields, Input, Output, Result, Strided, Target, Vertex, VertexKind, Worker, ensure};

tilerun_sdk::register!(vertices: RoiAlign);

/// Along one side of a region. Only a broken one has more.
const MOST_POINTS: usize = 1 << 24;

/// Sets each bin of each region to the mean of its points, or to the greatest of their weighted pixels.
#[derive(Fields)]
struct RoiAlign {
    /// `[images, channels, height, width]`, each plane contiguous.
    x: Strided<Input<f32>>,
    /// `[regions, 4]`: left, top, right and bottom.
    regions: Input<f32>,
    /// The image of each region.
    images: Input<i32>,
    /// `[regions, channels, rows, columns]`, each plane contiguous.
    out: Strided<Output<f32>>,
    /// Whether it takes the greatest, and not the mean.
    greatest: bool,
    /// The points along each side of a bin, or 0 for about one in each pixel.
    sampling_ratio: u32,
    /// What the coordinates are multiplied by.
    scale: f32,
    /// Whether half a pixel is then taken off them. If not, a region is at least one pixel wide.
    half_pixel: bool,
}

/// The points along one side of a region.
#[derive(Default)]
struct Side {
    /// How many a bin has.
    points: usize,
    /// For each bin, two pixels and their weights for each point that is in the image. The other points are zero.
    bins: Vec<Vec<(usize, f32)>>,
}

impl RoiAlign {
    fn find_points(&self, ends: [f32; 2], size: usize, bins: usize, side: &mut Side) -> Result<()> {
        let [start, end] = ends.map(|end| end * self.scale - if self.half_pixel { 0.5 } else { 0.0 });
        let length = if self.half_pixel { end - start } else { (end - start).max(1.0) };
        let bin_length = length / bins as f32;
        side.points = if self.sampling_ratio > 0 { self.sampling_ratio as usize } else { bin_length.ceil() as usize };
        ensure!(side.points.saturating_mul(bins) <= MOST_POINTS, "a region of {length} pixels needs too many points");
        side.bins.resize(bins, Vec::new());
        for (bin, taps) in side.bins.iter_mut().enumerate() {
            let place =
                |point| start + bin as f32 * bin_length + (point as f32 + 0.5) * bin_length / side.points as f32;
            taps.clear();
            for place in (0..side.points).map(place).filter(|place| (-1.0..=size as f32).contains(place)) {
                let low = (place as usize).min(size - 1);
                let rest = if low == size - 1 { 0.0 } else { place.max(0.0) - low as f32 };
                taps.extend([(low, 1.0 - rest), ((low + 1).min(size - 1), rest)]);
            }
        }
        Ok(())
    }
}

impl Vertex for RoiAlign {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        "popnn::RoiAlign".into()
    }

    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        let [images, planes, height, width] = self.x.shape().try_into().unwrap_or_default();
        let [regions, channels, rows, columns] = self.out.shape().try_into().unwrap_or_default();
        let fits = planes == channels && self.regions.shape() == [regions, 4] && self.images.len() == regions;
        ensure!(fits && height * width > 0 && columns > 0, "its fields do not suit a result of {:?}", self.out.shape());
        let mut down = Side::default();
        let mut across = Side::default();
        for (region, (&[left, top, right, bottom], &image)) in
            self.regions.as_chunks().0.iter().zip(&*self.images).enumerate()
        {
            ensure!((image as usize) < images, "region {region} is of image {image}, but there are {images}");
            self.find_points([top, bottom], height, rows, &mut down)?;
            self.find_points([left, right], width, columns, &mut across)?;
            let points = (down.points * across.points).max(1);
            let mut out = self.out.view_mut();
            let mut out = out.at(region);
            for channel in 0..channels {
                let plane = self.x.view().at(image as usize).row(channel);
                for (out, down) in out.row(channel).chunks_exact_mut(columns).zip(&down.bins) {
                    for (out, across) in out.iter_mut().zip(&across.bins) {
                        let terms = down.iter().flat_map(|&(row, row_weight)| {
                            let pixels = &plane[row * width..][..width];
                            across.iter().map(move |&(column, weight)| row_weight * weight * pixels[column])
                        });
                        let are_all_inside = down.len() * across.len() == 4 * points;
                        *out = match self.greatest {
                            true => terms.fold(if are_all_inside { f32::NEG_INFINITY } else { 0.0 }, f32::max),
                            false => terms.fold(0.0, |sum, term| sum + term) / points as f32,
                        };
                    }
                }
            }
        }
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        // An estimator cannot read the regions, so it assumes that a bin is two pixels wide.
        let side = if self.sampling_ratio > 0 { self.sampling_ratio as usize } else { 2 };
        Cycles::new(costs::scalar_loop(target, self.out.len(), 8 + 4 * side * side * costs::WEIGHTED_READ))
    }
}
