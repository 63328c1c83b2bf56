//! Every method with every token, against the plain sums.

use super::{form::Pack, *};
use crate::epilogue::{Activation, Bias};
use tilerun_simd::Variant;

/// Whole numbers, whose sums are exact in any order.
fn numbers(len: usize) -> Vec<f32> {
    (0..len).map(|index| (index * index % 11) as f32 - 5.0).collect()
}

struct Case {
    method: Method,
    axes: [Axis; 2],
    channels: usize,
    filters: usize,
    /// Height × width × channels.
    image: Vec<f32>,
}

impl Case {
    fn new(method: Method, axes: [Axis; 2], [channels, filters]: [usize; 2]) -> Self {
        Self { method, axes, channels, filters, image: numbers(axes[0].size * axes[1].size * channels) }
    }

    /// The filters, the channels of each, and the taps.
    fn weights_shape(&self) -> [usize; 3] {
        let channels = if self.method == Method::Depthwise { 1 } else { self.channels };
        [self.filters, channels, self.axes[0].kernel * self.axes[1].kernel]
    }

    fn pixels(&self) -> usize {
        self.axes[0].outputs() * self.axes[1].outputs()
    }

    /// relu(convolution + bias + residual)
    fn plain(&self) -> Vec<f32> {
        let [down, across] = self.axes;
        let [filters, channels, taps] = self.weights_shape();
        let weights = numbers(filters * channels * taps);
        let addends = numbers(self.pixels() * filters);
        let output = |at: usize| {
            let pixel = at / filters;
            let filter = at % filters;
            let term = |index: usize| {
                let channel = if self.method == Method::Depthwise { filter } else { index / taps };
                let row = down.source(pixel / across.outputs(), index % taps / across.kernel);
                let place = row.zip(across.source(pixel % across.outputs(), index % across.kernel));
                let input = place.map_or(0.0, |(y, x)| self.image[(y * across.size + x) * self.channels + channel]);
                input * weights[filter * channels * taps + index]
            };
            let sum = (0..channels * taps).map(term).sum::<f32>() + addends[filter] + addends[at];
            if sum < 0.0 { 0.0 } else { sum }
        };
        (0..self.pixels() * filters).map(output).collect()
    }

    fn computed(&self, variant: Variant, l2_bytes: usize) -> Vec<f32> {
        let sizes @ [filters, channels, taps] = self.weights_shape();
        let weights = numbers(filters * channels * taps);
        let weights = Matrix::row_major(&weights, [filters, channels * taps]);
        let form = Form::new(self.method, sizes, variant.registers());
        let mut packed = vec![0.0; form.len()];
        for panel in 0..form.panels() {
            let own = weights.window(form.filters_of(panel..panel + 1), 0..channels * taps);
            let to = &mut packed[form.panel_start(panel)..form.panel_start(panel + 1)];
            variant.run(Pack { form: &form, weights: own, to });
        }

        let shape = [self.pixels(), filters];
        let addends = numbers(shape[0] * filters);
        let both = [[0, 1], [filters, 1]].map(|strides| Bias::new(&addends, shape, strides));
        let epilogue = Epilogue::adding(both.into_iter(), Activation::Relu).unwrap();
        let image_shape = [self.axes[0].size, self.axes[1].size, self.channels];
        let strides = [image_shape[1] * self.channels, self.channels, 1];
        // SAFETY: the vector has this shape, row-major.
        let image = unsafe { Image::from_raw_parts(self.image.as_ptr(), image_shape, strides) };
        let mut results = vec![f32::NAN; addends.len()];
        let out = MatrixMut::row_major(&mut results, shape);
        let work = Work { form, axes: self.axes, panels: 0..form.panels() };
        let scratch = &mut vec![f32::NAN; work.scratch_len(DType::Float)];
        let operands = Operands { image, packed: &packed, weights, epilogue, out };
        variant.run(Convolve { work: &work, l2_bytes, operands, scratch });
        results
    }

    #[track_caller]
    fn check(&self, tolerance: f32) {
        let expected = self.plain();
        for (variant, l2_bytes) in Variant::all().flat_map(|variant| [(variant, 1 << 13), (variant, 1 << 20)]) {
            for (got, &expected) in self.computed(variant, l2_bytes).into_iter().zip(&expected) {
                let agrees =
                    got == expected || (got - expected).abs() <= tolerance || got.is_nan() && expected.is_nan();
                assert!(agrees, "{got} is not {expected}: {:?}, {variant:?}, {:?}", self.method, self.axes);
            }
        }
    }
}

fn sliding(size: usize, stride: usize, dilation: usize) -> Axis {
    Axis { kernel: 3, stride, dilation, padding: [1, 2], ..Axis::pointwise(size) }
}

#[test]
fn the_direct_methods_are_exact_for_every_shape_of_block() {
    for (width, filters) in (1..30).zip((1..).step_by(5)) {
        let axes = [sliding(3, 1, 1), sliding(width + 1, 1 + width % 2, 1 + width % 3 / 2)];
        Case::new(Method::Direct, axes, [5, filters]).check(0.0);
        Case::new(Method::Direct, [1, width].map(Axis::pointwise), [19, filters]).check(0.0);
        Case::new(Method::Streamed, [1, 1].map(Axis::pointwise), [width, filters]).check(0.0);
        Case::new(Method::Depthwise, axes, [filters; 2]).check(0.0);
    }
}

#[test]
fn winograds_small_squares_are_exact_and_the_large_ones_near() {
    for (width, filters) in [(1, 3), (4, 40), (9, 70), (14, 16)] {
        let axes = [sliding(4, 1, 1), sliding(width, 1, 1)];
        Case::new(Method::Winograd(2), axes, [16, filters]).check(0.0);
        Case::new(Method::Winograd(4), axes, [16, filters]).check(5e-3);
    }
}

#[test]
fn a_value_that_is_not_finite_reaches_only_the_windows_that_have_it() {
    for method in [Method::Direct, Method::Winograd(2), Method::Winograd(4)] {
        let mut case = Case::new(method, [sliding(8, 1, 1); 2], [16, 20]);
        case.image[(2 * 8 + 2) * 16] = f32::INFINITY;
        case.image[(6 * 8 + 5) * 16 + 3] = f32::NAN;
        case.check(5e-3);
    }
}
