//! The vertex for products whose weights are packed codes.

use super::scalars::{name, scalar_cycles, strategy_from_code};
use crate::host::views;
use tilerun_kernels::{
    dense::coded::{CodedProduct, Format, Weights, Zeros},
    epilogue::{Activation, Epilogue},
};
use tilerun_sdk::{
    Cycles, Fields, Float, Input, List, Output, Result, Strided, Target, Vertex, Worker, bail, ensure, f16,
};

tilerun_sdk::register!(vertices: HostCodedMatmul<f32>, HostCodedMatmul<f16>);

/// Computes some features of a product with weights of 2, 4 or 8 bits, with this CPU's vector instructions.
#[derive(Fields)]
struct HostCodedMatmul<T: Float> {
    /// `[rows, depth]`
    a: Input<T>,
    /// `[features, bytes]`
    codes: Input<u8>,
    /// `[features, blocks]`
    scales: Input<T>,
    /// One tensor, of one number or shaped as the scales, unless it is in `byte_zeros`.
    zeros: List<Input<T>>,
    /// Likewise.
    byte_zeros: List<Input<u8>>,
    /// The bits of a code: 2, 4 or 8.
    bits: usize,
    /// The codes of a block.
    block_size: usize,
    /// None, or one tensor shaped as `out`.
    bias: List<Strided<Input<T>>>,
    /// 0 for none, 1 for relu, 2 for gelu, 3 for relu6.
    activation: u32,
    /// `[rows, features]`, with the features contiguous.
    out: Strided<Output<T>>,
    /// The kernel to use: 0 for packed panels, 1 for dot products.
    strategy: u32,
}

impl<T: Float> HostCodedMatmul<T> {
    /// That of the weights, and the shape of the result.
    fn format(&self) -> Result<(Format, [usize; 2])> {
        let Self { bits, block_size, .. } = *self;
        let (&[rows, depth], &[features, bytes]) = (self.a.shape(), self.codes.shape()) else {
            bail!("a and the codes must be matrices")
        };
        let format = Format { bits, block_size, depth, bytes };
        let is_known = matches!(bits, 2 | 4 | 8) && block_size > 0 && format.has_whole_words();
        ensure!(is_known && (1..=8 * bytes / bits).contains(&depth), "the kernels take no {format:?}");
        let fits = self.out.shape() == [rows, features] && self.scales.shape() == [features, format.blocks()];
        ensure!(fits && !self.out.is_empty(), "the scales or the result do not fit {rows} rows of {features} features");
        Ok((format, [rows, features]))
    }
}

impl<T: Float> Vertex for HostCodedMatmul<T> {
    fn name() -> String {
        name("HostCodedMatmul", T::DTYPE)
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let (format, _) = self.format()?;
        let zeros = match (self.zeros.iter().next(), self.byte_zeros.iter().next()) {
            (Some(&[zero]), None) => Zeros::Same(zero.to_f32()),
            (None, Some(&[zero])) => Zeros::Same(zero.into()),
            (Some(zeros), None) if zeros.len() == self.scales.len() => Zeros::Reals(zeros),
            (None, Some(zeros)) if zeros.len() == self.scales.len() => Zeros::Bytes(zeros),
            _ => bail!("it needs one tensor of zeros, with one number or one for each scale"),
        };
        let product = CodedProduct {
            left: &self.a,
            weights: Weights { format, codes: &self.codes, scales: &self.scales, zeros },
            epilogue: Epilogue::adding(self.bias.iter().map(views::bias), Activation::from_code(self.activation)?)?,
            out: views::matrix_mut(self.out.view_mut()),
        };
        product.compute(worker.target(), strategy_from_code(self.strategy)?, worker.scratch());
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        scalar_cycles(target, self.out.len(), self.a.shape().last().copied().unwrap_or(0))
    }

    fn scratch_bytes(&self, target: &Target) -> usize {
        let (Ok(strategy), Ok((format, shape))) = (strategy_from_code(self.strategy), self.format()) else { return 0 };
        CodedProduct::<T>::scratch_len(target, strategy, format, shape).saturating_mul(size_of::<f32>())
    }
}
