use super::*;
use crate::{dense::Axis, epilogue::Activation};
use fastrand::Rng;
use tilerun_model::{Element, Isa, Target};

/// Every way that this CPU has to multiply bytes, with a cache so small that there are several bands.
fn targets() -> impl Iterator<Item = Target> {
    Isa::available().flat_map(|isa| {
        [false, true].map(|native| {
            let mut target = Target::preset("host").unwrap();
            target.simd = isa;
            target.dot_instructions = native;
            target.l1_bytes = 1024;
            target
        })
    })
}

/// A convolution. Tokens are an image of one row, stored the other way round.
struct Case {
    features: usize,
    channels: usize,
    axes: [Axis; 2],
    is_image: bool,
    coding: Coding,
    /// `[channels][pixels]`
    inputs: Vec<i32>,
    /// `[features][channels][taps]`
    weights: Vec<i16>,
}

impl Case {
    fn random(rng: &mut Rng) -> Self {
        let features = rng.usize(1..140);
        let channels = rng.usize(1..50);
        let is_image = rng.bool();
        let is_signed = rng.bool();
        let mut axes = [Axis::pointwise(if is_image { rng.usize(1..9) } else { 1 }), Axis::pointwise(rng.usize(1..80))];
        if is_image && rng.u8(..4) > 0 {
            axes = [(); 2].map(|()| {
                let size = rng.usize(5..13);
                let kernel = rng.usize(1..4);
                let stride = rng.usize(1..4);
                let dilation = rng.usize(1..3);
                Axis { size, kernel, stride, padding: [rng.usize(..3), rng.usize(..3)], dilation, flip: false }
            });
        }
        let least = if is_signed { -128 } else { 0 };
        let coding = Coding { scale: 0.25, zero: (least + rng.i32(0..256)) as f32, is_signed };
        // Extremes are what saturates.
        let inputs =
            (0..channels * axes[0].size * axes[1].size).map(|_| least + i32::from(rng.u8(..)).max(255 * rng.i32(0..2)));
        let inputs = inputs.collect();
        let density = rng.f32().powi(3);
        let most = [64, 128, 255][rng.usize(..3)];
        let weights = (0..features * channels * axes[0].kernel * axes[1].kernel)
            .map(|_| if rng.f32() < density { rng.i16(-2 * most..2 * most).clamp(-most, most) } else { 0 })
            .collect();
        Self { features, channels, axes, is_image, coding, inputs, weights }
    }

    fn positions(&self) -> usize {
        self.axes[0].outputs() * self.axes[1].outputs()
    }

    fn weight(&self, feature: usize, channel: usize, tap: usize) -> i16 {
        self.weights[(feature * self.channels + channel) * self.axes[0].kernel * self.axes[1].kernel + tap]
    }

    fn sum(&self, feature: usize, position: usize) -> i32 {
        let [down, across] = self.axes;
        let mut sum = 0;
        for tap in 0..down.kernel * across.kernel {
            let row = down.source(position / across.outputs(), tap / across.kernel);
            let Some((y, x)) = row.zip(across.source(position % across.outputs(), tap % across.kernel)) else {
                continue;
            };
            for channel in 0..self.channels {
                let input = self.inputs[(channel * down.size + y) * across.size + x] - self.coding.zero as i32;
                sum += input * i32::from(self.weight(feature, channel, tap));
            }
        }
        sum
    }

    /// `[features][positions]` from position `first` on. With `from_floats`, the kernel quantises the tokens.
    fn run<T: Element>(&self, layout: Layout, first: usize, scaling: Option<Scaling>, from_floats: bool) -> Vec<T> {
        let weight = |feature, channel, tap| self.weight(feature, channel, tap);
        let weights = Weights::new(layout, self.features, weight, |count, work| (0..count).for_each(work));
        let columns = self.positions() - first;
        let mut inputs = self.inputs.clone();
        let mut shape = InputShape::Image { axes: self.axes, first };
        let mut stored = [self.features, columns];
        if !self.is_image {
            let input = |at: usize| self.inputs[at % self.channels * self.positions() + first + at / self.channels];
            inputs = (0..columns * self.channels).map(input).collect();
            shape = InputShape::Tokens;
            stored = [columns, self.features];
        }
        let bytes: Vec<_> = inputs.iter().map(|&input| input as u8).collect();
        let floats: Vec<_> = inputs.iter().map(|&input| (input as f32 + 0.3 - self.coding.zero) * 0.25).collect();
        let inputs = if from_floats && !self.is_image { Inputs::Floats(&floats) } else { Inputs::Bytes(&bytes) };
        let mut out = vec![T::default(); self.features * columns];
        // SAFETY: these are the vector's elements.
        let results = unsafe { Results::new(out.as_mut_ptr(), stored, stored[1], self.is_image) };
        let product = IntegerProduct {
            weights: &weights,
            first_feature: 0,
            inputs,
            shape,
            coding: self.coding,
            scaling,
            results,
        };
        product.compute(&mut vec![f32::NAN; IntegerProduct::scratch_len(&weights, shape, columns)]);
        let place = |at: usize| if self.is_image { at } else { at % columns * self.features + at / columns };
        (0..out.len()).map(|at| out[place(at)]).collect()
    }
}

#[test]
fn sums_are_exact_on_every_path_and_are_scaled_and_quantised() {
    let mut rng = Rng::with_seed(8);
    for number in 0..40 {
        let case = Case::random(&mut rng);
        let first = rng.usize(..case.positions());
        let depth = [case.channels, case.axes[0].kernel * case.axes[1].kernel];
        let places = (0..case.features).flat_map(|feature| (first..case.positions()).map(move |at| (feature, at)));
        let sums: Vec<_> = places.clone().map(|(feature, position)| case.sum(feature, position)).collect();
        // Powers of two leave nothing to rounding.
        let biases: Vec<_> = (0..case.features).map(|feature| feature as f32).collect();
        let real = |((feature, _), &sum): ((usize, usize), &i32)| (sum as f32 / 8.0 + biases[feature]).max(0.0);
        let floats: Vec<_> = places.zip(&sums).map(real).collect();
        let bytes: Vec<_> = floats.iter().map(|float| ((float / 64.0).round_ties_even() - 5.0) as i8).collect();
        let scaling = Scaling { weight_scales: &[0.5], biases: &biases, activation: Activation::Relu, coding: None };
        let to_bytes = Scaling { coding: Some(Coding { scale: 64.0, zero: -5.0, is_signed: true }), ..scaling };
        for target in targets() {
            let layout = |storage| Layout::new(&target, storage, depth);
            let what = format!("case {number} with {:?}", layout(Storage::Auto));
            assert_eq!(case.run::<i32>(layout(Storage::Dense), first, None, false), sums, "{what}");
            assert_eq!(case.run::<f32>(layout(Storage::Sparse), first, Some(scaling), true), floats, "{what}");
            assert_eq!(case.run::<i8>(layout(Storage::Auto), first, Some(to_bytes), false), bytes, "{what}");
        }
    }
}

#[test]
fn conversions_round_to_even_and_saturate() {
    let x = [0.5, 1.5, -2.5, 1e9, -1e9, f32::NAN, 3.0].repeat(3);
    let scales = vec![1.0; x.len()];
    let zeros = vec![1.0; x.len()];
    for isa in Isa::available() {
        let mut bytes = vec![0; x.len()];
        let mut sums = vec![0; x.len()];
        let mut back = vec![0.0; x.len()];
        quantise(isa, [&x, &scales, &zeros], true, &mut bytes);
        assert_eq!(bytes, [1i8, 3, -1, 127, -128, -128, 4].map(|byte| byte as u8).repeat(3));
        dequantise(isa, &bytes, true, [&scales, &zeros], &mut back);
        assert_eq!(back, [0.0, 2.0, -2.0, 126.0, -129.0, -129.0, 3.0].repeat(3));
        let coding = Coding { scale: 1.0, zero: 1.0, is_signed: true };
        add(isa, [&bytes, &bytes], [coding, coding, Coding { scale: 4.0, zero: 10.0, is_signed: false }], &mut sums);
        assert_eq!(sums, [10, 11, 9, 73, 0, 0, 12].repeat(3));
        assert_eq!((extremes(isa, &x), extremes(isa, &[2.0])), ([-1e9, 1e9], [0.0, 2.0]));
    }
    assert_eq!(Coding::covering([-51.0, 459.0]), Coding { scale: 2.0, zero: 26.0, is_signed: false });
    assert_eq!(Coding::covering([0.0; 2]), Coding { scale: 1.0, zero: 0.0, is_signed: false });
}
