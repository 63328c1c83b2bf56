//! The vertex for products.

use super::scalars::{name, scalar_cycles, strategy_from_code};
use crate::host::views;
use tilerun_kernels::{
    dense::{DenseProduct, Right},
    epilogue::{Activation, Epilogue},
};
use tilerun_sdk::{Cycles, Fields, Float, Input, List, Output, Result, Strided, Target, Vertex, Worker, bail, f16};

tilerun_sdk::register!(vertices: HostMatmul<f32>, HostMatmul<f16>);

/// Computes a batch of products with this CPU's vector instructions. Every tensor starts with two batch axes.
#[derive(Fields)]
struct HostMatmul<T: Float> {
    /// `[.., rows, depth]`, or if it is packed, `[.., blocks, rows × block_depth]`.
    a: Strided<Input<T>>,
    /// 0 unless `a` is packed.
    block_depth: usize,
    /// `[.., depth, columns]`
    b: Strided<Input<T>>,
    /// Up to two tensors shaped as `out`, such as a bias and a residual.
    bias: List<Strided<Input<T>>>,
    /// 0 for none, 1 for relu, 2 for gelu, 3 for relu6.
    activation: u32,
    /// `[.., rows, columns]`, with the columns contiguous.
    out: Strided<Output<T>>,
    /// The kernel to use: 0 for packed panels, 1 for dot products, 2 for streamed rows.
    strategy: u32,
}

impl<T: Float> HostMatmul<T> {
    /// The rows, the depth and the columns of one product.
    fn sizes(&self) -> Result<[usize; 3]> {
        match (self.b.shape(), self.out.shape()) {
            (&[_, _, depth, _], &[_, _, rows, columns]) if !self.out.is_empty() && depth > 0 => {
                Ok([rows, depth, columns])
            }
            (b, out) => bail!("cannot make {out:?} from a right operand of {b:?}"),
        }
    }
}

impl<T: Float> Vertex for HostMatmul<T> {
    fn name() -> String {
        name("HostMatmul", T::DTYPE)
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let strategy = strategy_from_code(self.strategy)?;
        let activation = Activation::from_code(self.activation)?;
        self.sizes()?;
        let mut out = self.out.view_mut();
        for outer in 0..out.shape()[0] {
            let mut out = out.at(outer);
            for inner in 0..out.shape()[0] {
                let bias = self.bias.iter().map(|bias| views::bias(bias.at(outer).at(inner)));
                let product = DenseProduct {
                    left: views::left(self.a.view().at(outer).at(inner), self.block_depth),
                    right: Right::Plain(views::matrix(self.b.view().at(outer).at(inner))),
                    epilogue: Epilogue::adding(bias, activation)?,
                    out: views::matrix_mut(out.at(inner)),
                };
                strategy.multiply(worker.target(), product, worker.scratch());
            }
        }
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        scalar_cycles(target, self.out.len(), self.sizes().map_or(0, |[_, depth, _]| depth))
    }

    fn scratch_bytes(&self, target: &Target) -> usize {
        let (Ok(strategy), Ok(sizes)) = (strategy_from_code(self.strategy), self.sizes()) else { return 0 };
        strategy.scratch_len(target, T::DTYPE, sizes).saturating_mul(size_of::<f32>())
    }
}
