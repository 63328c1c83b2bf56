//! The vertices that compute a block of a convolution's partial sums.

use super::{
    arithmetic::Arithmetic,
    method::{Dims, Method, Unit},
    walk::{Packed, Walk},
};
use crate::strides::StrideBits;
use tilerun_sdk::{
    Cycles, Fields, Float, Input, Output, Result, Target, Vertex, VertexKind, Worker, bail, ensure, f16,
};

tilerun_sdk::register!(vertices:
    ConvPartial1x1<f32, f32>, ConvPartial1x1<f16, f32>, ConvPartial1x1<f16, f16>,
    ConvPartialNx1<f32, f32>, ConvPartialNx1<f16, f32>, ConvPartialNx1<f16, f16>,
    ConvPartialHorizontalMac<f32, f32>, ConvPartialHorizontalMac<f16, f32>, ConvPartialHorizontalMac<f16, f16>,
    ConvPartialBundles<f32, f32>, ConvPartialBundles<f16, f32>, ConvPartialBundles<f16, f16>,
    ConvPartialSlic<f16, f32>, ConvPartialSlic<f16, f16>,
    ConvPartialVerticalMac<f16, f32>, ConvPartialVerticalMac<f16, f16>,
);

/// Declares a vertex with the fields that all of them have.
macro_rules! conv_partial {
    ($(#[$doc:meta])* $name:ident, $method:expr, { $($(#[$field_doc:meta])* $field:ident: $kind:ty,)* }) => {
        $(#[$doc])*
        #[derive(Fields)]
        pub(super) struct $name<T: Float, P: Float> {
            /// `[batch, groups, input channels, rows, columns]`, without the padding.
            input: Input<T>,
            /// `[groups, output channels, input channels, kernel rows, kernel columns]`
            weights: Input<T>,
            /// `[batch, groups, output channels, output rows, output columns]`
            out: Output<P>,
            /// The rows of zeros above the input. Those below it follow from the shapes.
            pad_top: u32,
            /// The columns of zeros before the input.
            pad_left: u32,
            $($(#[$field_doc])* $field: $kind,)*
        }

        impl<T: Float, P: Float> $name<T, P> {
            fn block(&self) -> Result<Dims> {
                block(self.input.shape(), self.weights.shape(), self.out.shape())
            }

            fn unit<'a>(&self, target: &'a Target) -> Result<Unit<'a>> {
                Ok(Unit { method: self.method()?, input: T::DTYPE, partials: P::DTYPE, target })
            }

            fn arithmetic(&self, target: &Target) -> Result<Arithmetic> {
                let unit = self.unit(target)?;
                let block = self.block()?;
                let (mut walk, row_step) = self.walk(&unit)?;
                walk.lead = [self.pad_top as usize, self.pad_left as usize];
                Arithmetic::new(&unit, block, [self.input.shape()[3], self.input.shape()[4]], walk, row_step)
            }
        }

        impl<T: Float, P: Float> Vertex for $name<T, P> {
            const KIND: VertexKind = VertexKind::Supervisor;

            fn name() -> String {
                Unit::vertex_name($method, T::DTYPE, P::DTYPE)
            }

            fn compute(&mut self, worker: &mut Worker) -> Result<()> {
                let arithmetic = self.arithmetic(worker.target())?;
                arithmetic.run(worker.isa(), &self.input, &self.weights, &mut self.out, worker.scratch());
                Ok(())
            }

            fn cycles(&self, target: &Target) -> Cycles {
                self.block().and_then(|block| Ok(self.unit(target)?.cycles(&block))).unwrap_or_default()
            }

            fn scratch_bytes(&self, target: &Target) -> usize {
                self.arithmetic(target).map_or(0, |arithmetic| arithmetic.scratch_bytes())
            }
        }
    };
}

conv_partial! {
    /// Convolves with a 1×1 kernel on the AMP. Each worker takes one run of positions.
    ConvPartial1x1, Method::Amp1x1, {
        /// From the lowest field: zero, the transformed input stride and the transformed output stride.
        strides: u64,
        /// The width of each field: 10 or 21.
        stride_bits: u32,
    }
}

conv_partial! {
    /// Convolves on the AMP, with one, two or four kernel rows at once.
    ConvPartialNx1, Method::AmpNx1(1), {
        /// From the lowest field: the second pointer's offset, the n×1 input stride and the transformed output stride.
        strides: u64,
        /// The width of each field: 10 or 21.
        stride_bits: u32,
        /// The kernel rows that are taken at once: 1, 2 or 4.
        kernel_height: u32,
        /// The input rows between two output rows.
        row_stride: u32,
        /// The input rows between two kernel rows.
        row_dilation: u32,
        /// The input columns between two kernel columns.
        column_dilation: u32,
        /// Whether the kernel is reversed on both axes.
        flip_kernel: bool,
    }
}

/// Declares a vertex that is told each stride in a field of its own.
macro_rules! unpacked_conv_partial {
    ($(#[$doc:meta])* $name:ident, $method:expr, { $($own_fields:tt)* }) => {
        conv_partial! {
            $(#[$doc])*
            $name, $method, {
                $($own_fields)*
                /// The input columns between two output columns.
                column_stride: u32,
                /// The input rows between two output rows.
                row_stride: u32,
                /// The input rows between two kernel rows.
                row_dilation: u32,
                /// The input columns between two kernel columns.
                column_dilation: u32,
                /// Whether the kernel is reversed on both axes.
                flip_kernel: bool,
            }
        }

        impl<T: Float, P: Float> $name<T, P> {
            fn walk(&self, _: &Unit) -> Result<(Walk, isize)> {
                let dilation = [self.row_dilation, self.column_dilation];
                let walk = sliding([self.row_stride, self.column_stride], dilation, self.flip_kernel)?;
                Ok((walk, walk.kernel_row_step(&self.block()?)))
            }
        }
    };
}

unpacked_conv_partial! {
    /// Convolves without the AMP, one output channel at a time (two with half partials). It suits few channels.
    ConvPartialHorizontalMac, Method::HorizontalMac, {}
}

unpacked_conv_partial! {
    /// Convolves depthwise on the AMP, whose channels are one channel each of many groups.
    ConvPartialBundles, Method::AmpBundles(1), {
        /// The kernel rows that are taken at once: 1, 2 or 4.
        kernel_height: u32,
    }
}

unpacked_conv_partial! {
    /// Convolves small groups, sliding a 1×4 window of four channels at once. The column stride is 1 or 2.
    ConvPartialSlic, Method::Slic { stride: 1, channels: 1 }, {
        /// How many of the four are of one group: 1, 2 or 4.
        channels: u32,
    }
}

unpacked_conv_partial! {
    /// Convolves depthwise without the AMP, four groups at once. It takes any stride and dilation.
    ConvPartialVerticalMac, Method::VerticalMac, {}
}

impl<T: Float, P: Float> ConvPartial1x1<T, P> {
    fn method(&self) -> Result<Method> {
        let shape = self.weights.shape();
        ensure!(shape.ends_with(&[1, 1]), "the kernel must be 1×1, but the weights are {shape:?}");
        Ok(Method::Amp1x1)
    }

    fn walk(&self, unit: &Unit) -> Result<(Walk, isize)> {
        unpacked(Walk::POINTWISE, unit, self.strides, self.stride_bits)
    }
}

impl<T: Float, P: Float> ConvPartialNx1<T, P> {
    fn method(&self) -> Result<Method> {
        one_two_or_four("kernel_height", self.kernel_height).map(Method::AmpNx1)
    }

    fn walk(&self, unit: &Unit) -> Result<(Walk, isize)> {
        let walk = sliding([self.row_stride, 1], [self.row_dilation, self.column_dilation], self.flip_kernel)?;
        unpacked(walk, unit, self.strides, self.stride_bits)
    }
}

impl<T: Float, P: Float> ConvPartialHorizontalMac<T, P> {
    fn method(&self) -> Result<Method> {
        Ok(Method::HorizontalMac)
    }
}

impl<T: Float, P: Float> ConvPartialSlic<T, P> {
    fn method(&self) -> Result<Method> {
        let stride = self.column_stride;
        let dilation = [self.row_dilation, self.column_dilation];
        ensure!(matches!(stride, 1 | 2), "column_stride must be 1 or 2, not {stride}");
        ensure!(dilation == [1, 1], "the dilations must be 1, not {dilation:?}");
        Ok(Method::Slic { stride: stride as usize, channels: one_two_or_four("channels", self.channels)? })
    }
}

impl<T: Float, P: Float> ConvPartialVerticalMac<T, P> {
    fn method(&self) -> Result<Method> {
        Ok(Method::VerticalMac)
    }
}

impl<T: Float, P: Float> ConvPartialBundles<T, P> {
    fn method(&self) -> Result<Method> {
        one_two_or_four("kernel_height", self.kernel_height).map(Method::AmpBundles)
    }
}

fn one_two_or_four(field: &str, value: u32) -> Result<usize> {
    ensure!(matches!(value, 1 | 2 | 4), "{field} must be 1, 2 or 4, not {value}");
    Ok(value as usize)
}

fn sliding(stride: [u32; 2], dilation: [u32; 2], flip_kernel: bool) -> Result<Walk> {
    ensure!(!stride.contains(&0), "strides must be at least 1, not {stride:?}");
    let [stride, dilation] = [stride, dilation].map(|pair| pair.map(|step| step as usize));
    Ok(Walk { stride, dilation, flip_kernel, ..Walk::POINTWISE })
}

fn unpacked(mut walk: Walk, unit: &Unit, word: u64, bits: u32) -> Result<(Walk, isize)> {
    let row_step = walk.unpack(unit, Packed { bits: StrideBits::new(bits)?, word })?;
    Ok((walk, row_step))
}

/// The sizes of the convolution that has these operands.
fn block(input: &[usize], weights: &[usize], out: &[usize]) -> Result<Dims> {
    match (input, weights, out) {
        (&[batch, groups, ins, _, _], &[_, outs, _, kernel_rows, kernel_columns], &[_, _, _, rows, columns])
            if weights[..3] == [groups, outs, ins]
                && out[..3] == [batch, groups, outs]
                && !weights.contains(&0)
                && !out.contains(&0) =>
        {
            Ok([groups, batch, rows, columns, kernel_rows, kernel_columns, ins, outs])
        }
        _ => bail!("cannot convolve an input of {input:?} with weights of {weights:?} to {out:?}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tilerun_sdk::{DType, Element, testing::Harness};

    /// A vertex with zeros for the operands of a block that has no padding, stride or dilation.
    fn harness<V: Vertex, T: Element, P: Element>(block: Dims) -> Harness {
        let [groups, batch, rows, columns, kernel_rows, kernel_columns, ins, outs] = block;
        let zeros = |shape: &[usize]| vec![T::default(); shape.iter().product()];
        let input = [batch, groups, ins, rows + kernel_rows - 1, columns + kernel_columns - 1];
        let weights = [groups, outs, ins, kernel_rows, kernel_columns];
        let out = [batch, groups, outs, rows, columns];
        (Harness::new::<V>().shaped("input", &input, &zeros(&input)).shaped("weights", &weights, &zeros(&weights)))
            .shaped("out", &out, &vec![P::default(); out.iter().product()])
            .scalar("pad_top", 0)
            .scalar("pad_left", 0)
    }

    fn packed(harness: Harness, strides: u64) -> Harness {
        harness.scalar("strides", strides).scalar("stride_bits", 10)
    }

    fn sliding(harness: Harness) -> Harness {
        let ones = ["row_stride", "row_dilation", "column_dilation"];
        ones.into_iter().fold(harness, |harness, field| harness.scalar(field, 1)).scalar("flip_kernel", false)
    }

    /// Timed on a Bow by Graphcore: `IPU Peak Flops.ipynb` in graphcore-research/tessellate-ipu.
    #[test]
    fn the_1x1_estimate_is_within_two_percent_of_the_hardware() {
        let measured = [402, 461, 584, 845, 1352, 2381, 4424, 8525u64];
        for (positions, measured) in (4..).map(|power| 1 << power).zip(measured) {
            let vertex = harness::<ConvPartial1x1<f16, f16>, f16, f16>([1, 1, 1, positions, 1, 1, 16, 16]);
            let cycles = packed(vertex, 0).cycles().unwrap();
            assert!(cycles.abs_diff(measured) * 50 <= measured, "{positions} positions: {cycles}, not {measured}");
        }
    }

    #[test]
    fn estimates_are_those_worked_by_hand() {
        let vertex = harness::<ConvPartial1x1<f32, f32>, f32, f32>([1, 1, 1, 19, 1, 1, 9, 32]);
        let first = 6 * (22 + 32 + 2 + 32);
        let later = 6 * (22 + 32);
        assert_eq!(packed(vertex, 0).cycles(), Ok(50 + 24 + 2 * (25 + 64 + first) + 15 + 2 * (25 + 64 + later)));

        // Each worker has one run of five positions.
        let vertex = harness::<ConvPartialNx1<f16, f32>, f16, f32>([1, 1, 6, 5, 3, 3, 16, 8]);
        let kernel = 2 * (14 + 3 * (12 + 32 + 49 + 6 * (17 + 16 + 20) + 9));
        let cycles = sliding(packed(vertex, 0)).scalar("kernel_height", 2).cycles();
        assert_eq!(cycles, Ok(212 + 17 + 53 + 6 * 20 + 2 * (14 + 14 + kernel)));

        let vertex = harness::<ConvPartialHorizontalMac<f32, f32>, f32, f32>([2, 1, 6, 5, 3, 3, 4, 1]);
        let worker = 16 + 9 * (16 + 19 + 5 * (14 + 2));
        let zero = 6 * (12 + 5);
        assert_eq!(
            sliding(vertex).scalar("column_stride", 1).cycles(),
            Ok(112 + 2 * (23 + 15 + 10 + 6 * worker) + zero)
        );
    }

    #[test]
    fn depthwise_estimates_are_those_worked_by_hand() {
        // Two bundles, three passes, and one run of seven positions for each worker.
        let block = [8, 1, 6, 7, 3, 3, 1, 1];
        let cycles = |vertex| sliding(vertex).scalar("column_stride", 1).cycles();
        let total = |later: u64| 18 + 2 * (21 + 3 * (97 + 26) + 6 * (later + 1 + 2 * later));
        let slic = |vertex: Harness| cycles(vertex.scalar("channels", 1));
        assert_eq!(slic(harness::<ConvPartialSlic<f16, f16>, f16, f16>(block)), Ok(total(17 + 10 + 17)));
        assert_eq!(slic(harness::<ConvPartialSlic<f16, f32>, f16, f32>(block)), Ok(total(17 + 13 + 2 * 16)));

        // Eight groups of floats are the AMP's eight input channels.
        let bundles = harness::<ConvPartialBundles<f32, f32>, f32, f32>(block).scalar("kernel_height", 1);
        let channels = harness::<ConvPartialNx1<f32, f32>, f32, f32>([1, 1, 6, 7, 3, 3, 8, 8]);
        assert_eq!(cycles(bundles), sliding(packed(channels, 0)).scalar("kernel_height", 1).cycles());

        let worker = 18 + 21 * (11 + 2 * 3);
        let expected = 100 + 2 * (46 + 24 + 6 * worker + 11 + 12 * 7 / 4);
        assert_eq!(cycles(harness::<ConvPartialVerticalMac<f16, f16>, f16, f16>(block)), Ok(expected));
    }

    /// Doubles the inputs 1 to 6 at three positions.
    fn doubled(walk: Walk) -> Result<Vec<f32>> {
        let target = &Target::preset("mk2")?;
        let unit = Unit { method: Method::Amp1x1, input: DType::Float, partials: DType::Float, target };
        let Packed { bits, word } = walk.pack(&unit, &[1, 1, 1, 3, 1, 1, 1, 1])?;
        let mut vertex = (Harness::new::<ConvPartial1x1<f32, f32>>())
            .shaped("input", &[1, 1, 1, 1, 6], &[1f32, 2.0, 3.0, 4.0, 5.0, 6.0])
            .shaped("weights", &[1; 5], &[2f32])
            .shaped("out", &[1, 1, 1, 1, 3], &[0f32; 3])
            .scalar("pad_top", 0)
            .scalar("pad_left", 0)
            .scalar("strides", word)
            .scalar("stride_bits", bits.get());
        vertex.run().map(|()| vertex.read("out"))
    }

    #[test]
    fn the_packed_strides_steer_the_vertex() {
        let by = |stride| Walk { stride: [1, stride], ..Walk::POINTWISE };
        assert_eq!(doubled(by(2)), Ok(vec![2.0, 6.0, 10.0]));
        assert_eq!(doubled(Walk { flip_out: true, ..by(2) }), Ok(vec![10.0, 6.0, 2.0]));
        assert_eq!(doubled(by(1000)), Ok(vec![2.0, 0.0, 0.0]));
        assert!(doubled(by(1)).unwrap_err().to_string().contains("larger than the [1, 3] that the outputs read"));
    }
}
