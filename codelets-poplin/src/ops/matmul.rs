//! `poplin.matmul`.

use super::operands;
use crate::{
    finish, host, ipu,
    problem::{Conv, Products, repeats_along},
};
use tilerun_kernels::epilogue::Activation;
use tilerun_sdk::{Evidence, Graph, Op, Operand, Precision, Result, Tensor, bail, ensure};

tilerun_sdk::register!(ops: Matmul);

/// Multiplies two dense matrices, or batches of them, whose leading axes broadcast as in NumPy's `matmul`.
#[derive(serde::Deserialize, schemars::JsonSchema)]
pub(super) struct Matmul {
    #[serde(flatten)]
    pub precision: Precision,
    /// What is applied to each result, after the bias.
    #[serde(default)]
    pub activation: Activation,
}

impl Op for Matmul {
    const NAME: &str = "poplin.matmul";
    const SPARSE_COUNTERPART: Option<&str> = Some("popsparse.static_matmul");
    const COMPARED_WITH: Evidence = Evidence::Hardware;
    const INPUTS: &[&str] = &["a, […, m, k]", "b, […, k, n]", "bias, broadcast to […, m, n]"];
    const OPTIONAL_INPUTS: usize = 1;
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let (a, b, bias) = operands::checked(inputs, &self.precision)?;
        let (&[ref a_batch @ .., m, k], &[ref b_batch @ .., rows, n]) = (a.shape(), b.shape()) else {
            bail!("a matmul takes matrices or batches of them, not shapes {:?} and {:?}", a.shape(), b.shape());
        };
        ensure!(k == rows, "cannot multiply {m}×{k} by {rows}×{n}: {k} columns do not match {rows} rows");
        let Some(batch) = broadcast_shape(a_batch, b_batch) else {
            bail!("the batches {a_batch:?} and {b_batch:?} of {:?} and {:?} do not broadcast", a.shape(), b.shape());
        };
        let batch_of = |rows: usize, columns: usize| [&batch[..], &[rows, columns]].concat();
        let out = graph.variable("product", a.dtype(), &batch_of(m, n));
        let bias = bias.map(|bias| broadcast_bias(bias, out.shape())).transpose()?;
        let products = Products { a: a.broadcast(&batch_of(m, k)), b: b.broadcast(&batch_of(k, n)), bias, out };

        if a.is_empty() || b.is_empty() {
            operands::plan_empty_sums(graph, &out, bias, self.activation);
        } else if graph.target().is_host() {
            let products = products.with_batch_rank(graph, 2);
            host::plan_products(graph, products, None, self.activation)?;
        } else {
            let products = Products { bias: None, ..products }.with_batch_rank(graph, 1);
            let conv = as_convolution(graph, products);
            ipu::plan(graph, &conv, true, &self.precision)?;
            finish::plan(graph, &out, bias, self.activation);
        }
        Ok(vec![out.into()])
    }
}

/// The AMP's weights are the operand that the whole batch shares; or else the one that no step has placed, as a layer's
/// weights are; or else the larger. Streaming the larger past a thin one instead would be up to three times as quick by
/// the estimators, but a Bow's measured products take just what this way round costs.
fn as_convolution(graph: &Graph, products: Products) -> Conv {
    let [rows, _, columns] = products.sizes();
    let claim = |operand: Tensor, size: usize| (repeats_along(&operand, 0), !graph.is_mapped(&operand), size);
    let a_is_weights = claim(products.a, rows) >= claim(products.b, columns);
    let Products { a: weights, b: input, out, .. } = if a_is_weights { products } else { products.transposed() };
    Conv::of_products(weights, input, out)
}

/// The shape that NumPy broadcasts two others to, if there is one.
fn broadcast_shape(a: &[usize], b: &[usize]) -> Option<Vec<usize>> {
    let (longer, shorter) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = longer.to_vec();
    for (size, &other) in shape.iter_mut().rev().zip(shorter.iter().rev()) {
        if *size == 1 {
            *size = other;
        } else if other != 1 && other != *size {
            return None;
        }
    }
    Some(shape)
}

fn broadcast_bias(bias: Tensor, shape: &[usize]) -> Result<Tensor> {
    let fits = broadcast_shape(bias.shape(), shape).is_some_and(|common| common == shape);
    ensure!(fits, "a bias of shape {:?} does not broadcast to the result's {shape:?}", bias.shape());
    Ok(bias.broadcast(shape))
}
