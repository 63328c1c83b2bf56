//! `poplin.matmul`.

use super::operands;
use crate::{
    host, ipu,
    problem::{Conv, Products, repeats_along},
    rules::epilogues,
};
use tilerun_finish::DENSE;
use tilerun_kernels::{dense, epilogue::Activation};
use tilerun_sdk::{
    Evidence, Fact, Graph, Layer, Op, Operand, Precision, Result, Rule, Size, Tensor, bail, broadcast, ensure,
};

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
    const RULES: &[Rule] = epilogues::RULES;

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        operands::check_types(inputs, &self.precision)?;
        let shape = product_shape(&inputs[0].shape, &inputs[1].shape)?;
        if let Some(bias) = inputs.get(2) {
            let fits = bias.may_stretch_to(&shape);
            ensure!(fits, "a bias of shape {:?} does not broadcast to the result's {shape:?}", bias.shape);
        }
        Ok(vec![Fact::new(inputs[0].dtype, shape)])
    }

    fn host_seconds(&self, layer: &Layer) -> Option<f64> {
        let [rows, columns] = layer.inputs[layer.weight].fixed_shape().ok()?.try_into().ok()?;
        let [features, depth] = if layer.weight == 0 { [rows, columns] } else { [columns, rows] };
        Some(dense::seconds(&layer.target, [features, depth, layer.width(features)]))
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let (a, b, bias) = operands::dense(inputs)?;
        let (dtype, shape) = graph.result_of(&self, inputs)?;
        let out = graph.variable("product", dtype, &shape);
        let batched = |matrices: Tensor| {
            matrices.broadcast(&[&shape[..shape.len() - 2], &matrices.shape()[matrices.rank() - 2..]].concat())
        };
        let bias = bias.map(|bias| bias.broadcast(&shape));
        let products = Products { a: batched(a), b: batched(b), bias, out };

        if a.is_empty() || b.is_empty() {
            operands::plan_empty_sums(graph, &out, bias, self.activation);
        } else if graph.target().is_host() {
            let products = products.with_batch_rank(graph, 2);
            host::plan_products(graph, products, None, self.activation)?;
        } else {
            let products = Products { bias: None, ..products }.with_batch_rank(graph, 1);
            let conv = as_convolution(graph, products);
            ipu::plan(graph, &conv, true, &self.precision)?;
            tilerun_finish::plan::<DENSE>(graph, &out, bias, self.activation);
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

/// The shape of the product of two matrices, or of batches of them.
pub(super) fn product_shape(a: &[Size], b: &[Size]) -> Result<Vec<Size>> {
    let ([a_batch @ .., m, k], [b_batch @ .., rows, n]) = (a, b) else {
        bail!("a matmul takes matrices or batches of them, not shapes {a:?} and {b:?}");
    };
    ensure!(!k.differs(rows), "cannot multiply {m}×{k} by {rows}×{n}: {k} columns do not match {rows} rows");
    let Ok(batch) = broadcast([a_batch, b_batch]) else {
        bail!("the batches {a_batch:?} and {b_batch:?} of {a:?} and {b:?} do not broadcast");
    };
    Ok([batch, vec![m.clone(), n.clone()]].concat())
}
