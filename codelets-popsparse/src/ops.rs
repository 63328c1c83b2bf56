//! The matmul and layer ops: they check their operands and hand the problem to the target's planner.

use crate::{
    dynamic_sparsity,
    epilogue::{Finish, check_bias},
    host,
    problem::{Headroom, Product, WeightGradient, check_block, check_sparse},
    rules, static_sparsity,
};
use schemars::JsonSchema;
use serde::Deserialize;
use tilerun_finish::SPARSE;
use tilerun_kernels::epilogue::Activation;
use tilerun_sdk::{
    DType, Evidence, Fact, Graph, Layer, Op, Operand, Precision, Result, Rule, Sparse, Tensor, bail, ensure,
};

tilerun_sdk::register!(ops: StaticMatmul, DynamicMatmul, Forward, GradInput, GradWeights);

/// Multiplies a sparse matrix by a dense one, in either order. The plan is made for this one pattern.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct StaticMatmul {
    #[serde(flatten)]
    pub precision: Precision,
    /// Whether it is the sparse operand's transpose that multiplies. Nothing is copied for it.
    #[serde(default)]
    pub transpose_sparse: bool,
    /// What is applied to the result, after the bias.
    #[serde(default)]
    pub activation: Activation,
    /// Whether the host may leave the result of dense·sparse with its columns contiguous, as its kernel makes them. That
    /// saves two transposes if another such product follows.
    #[serde(default)]
    pub any_order: bool,
}

/// Multiplies a sparse matrix by a dense one, in either order. The pattern may change between runs.
#[derive(Deserialize, JsonSchema)]
struct DynamicMatmul {
    #[serde(flatten)]
    options: DynamicOptions,
}

/// A sparse layer's forward pass: x·wᵀ, batch×out.
#[derive(Deserialize, JsonSchema)]
struct Forward {
    #[serde(flatten)]
    options: LayerOptions,
}

/// The gradient of a sparse layer's input: dy·w, batch×in.
#[derive(Deserialize, JsonSchema)]
struct GradInput {
    #[serde(flatten)]
    options: LayerOptions,
}

/// The gradient of a sparse layer's weights: dyᵀ·x on w's pattern.
#[derive(Deserialize, JsonSchema)]
struct GradWeights {
    #[serde(flatten)]
    options: LayerOptions,
}

#[derive(Deserialize, JsonSchema)]
struct DynamicOptions {
    #[serde(flatten)]
    precision: Precision,
    #[serde(flatten)]
    room: Room,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Room {
    /// The greatest density that a pattern may have. By default, the tensor's own.
    #[schemars(range(min = 0, max = 1))]
    max_density: Option<f64>,
    /// The spare room in a bucket, as a share of what a uniform pattern needs.
    #[serde(default = "default_oversize")]
    #[schemars(range(min = 0, max = 100))]
    meta_info_oversize: f64,
}

#[derive(Deserialize, JsonSchema)]
struct LayerOptions {
    #[serde(flatten)]
    dynamic: DynamicOptions,
    /// Whether the input gradient uses the forward pass's meta-information: less memory, more cycles.
    #[serde(default = "default_shared")]
    shared_buckets: bool,
}

fn default_oversize() -> f64 {
    Headroom::DEFAULT_OVERSIZE
}

fn default_shared() -> bool {
    true
}

/// The columns of a result with fewer rows would fill no cache line.
const LEAST_ROWS_TO_TURN: usize = 16;

impl Op for StaticMatmul {
    const NAME: &str = "popsparse.static_matmul";
    const COMPARED_WITH: Evidence = Evidence::Hardware;
    const INPUTS: &[&str] = &[MATMUL_INPUTS[0], MATMUL_INPUTS[1], "bias: broadcast to m×n"];
    const OPTIONAL_INPUTS: usize = 1;
    const TAKES_VIEWS_ON_HOST: bool = true;
    const SHARES_PLANS: bool = true;
    const RULES: &[Rule] = rules::OF_PRODUCTS;

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        let result = product_of(inputs, self.transpose_sparse)?;
        if let Some(bias) = inputs.get(2) {
            check_bias(bias, &result)?;
        }
        Ok(vec![result])
    }

    fn host_seconds(&self, layer: &Layer) -> Option<f64> {
        // The kernels have the sparse matrix on the left.
        rules::host_seconds(layer, (layer.weight == 1) != self.transpose_sparse)
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let takes_double = graph.target().is_host();
        graph.result_of(&self, inputs)?;
        let (mut product, mut result) = matmul(graph, inputs, self.transpose_sparse, takes_double, &self.precision)?;
        let finish = Finish::new(inputs.get(2), self.activation, &result)?;
        if graph.target().is_host() {
            let dense_first = matches!(inputs[0], Operand::Dense(_));
            if dense_first && self.any_order && result.shape()[0] >= LEAST_ROWS_TO_TURN {
                product.result = graph.variable("product", result.dtype(), product.result.shape());
                result = product.result.transpose();
            }
            host::plan_product(graph, &product, None, if dense_first { finish.transposed() } else { finish })?;
            return Ok(vec![result.into()]);
        }
        static_sparsity::plan_product(graph, &product)?;
        tilerun_finish::plan::<SPARSE>(graph, &result, finish.bias, finish.activation);
        Ok(vec![result.into()])
    }
}

impl Op for DynamicMatmul {
    const NAME: &str = "popsparse.dynamic_matmul";
    const COMPARED_WITH: Evidence = Evidence::Hardware;
    const INPUTS: &[&str] = MATMUL_INPUTS;
    const SHARES_PLANS: bool = true;

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        Ok(vec![product_of(inputs, false)?])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        graph.result_of(&self, inputs)?;
        let (product, result) = matmul(graph, inputs, false, false, &self.options.precision)?;
        self.options.plan_product(graph, &product, None)?;
        Ok(vec![result.into()])
    }
}

impl Op for Forward {
    const NAME: &str = "popsparse.fc_forward";
    const INPUTS: &[&str] = &["w: sparse out×in", "x: batch×in"];
    const SHARES_PLANS: bool = true;

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        self.options.plan_pass(graph, inputs, false)
    }
}

impl Op for GradInput {
    const NAME: &str = "popsparse.fc_grad_input";
    const INPUTS: &[&str] = &["w: sparse out×in", "dy: batch×out"];
    const SHARES_PLANS: bool = true;

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        self.options.plan_pass(graph, inputs, true)
    }
}

impl Op for GradWeights {
    const NAME: &str = "popsparse.fc_grad_weights";
    const INPUTS: &[&str] = &["w: sparse out×in", "x: batch×in", "dy: batch×out"];
    const SHARES_PLANS: bool = true;

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let LayerOptions { dynamic, shared_buckets } = self.options;
        let sparse = inputs[0].sparse()?;
        check_sparse(graph, &sparse)?;
        let x = matrix(graph, &sparse, &inputs[1])?;
        let dy = matrix(graph, &sparse, &inputs[2])?;
        let [outputs, features] = graph.pattern(&sparse).shape();
        let batch = x.shape()[0];
        ensure!(
            x.shape()[1] == features && dy.shape() == [batch, outputs],
            "w is {outputs}x{features}, so x must be {batch}x{features} and dy {batch}x{outputs}, not {:?} and {:?}",
            x.shape(),
            dy.shape()
        );
        let gradient = WeightGradient {
            sparse,
            dense: x.transpose(),
            gradient: dy.transpose(),
            partials: dynamic.precision.partials(sparse.dtype())?,
            available_memory: dynamic.precision.available_memory()?,
        };
        let headroom = dynamic.room.headroom(graph, &sparse, Some(shared_buckets))?;
        let plan =
            if graph.target().is_host() { host::plan_weight_gradient } else { dynamic_sparsity::plan_weight_gradient };
        Ok(vec![sparse.with_values(plan(graph, &gradient, &headroom)?).into()])
    }
}

const MATMUL_INPUTS: &[&str] = &["a: m×k, sparse or dense", "b: k×n, dense if a is sparse, else sparse"];

impl Room {
    pub(crate) fn headroom(&self, graph: &mut Graph, sparse: &Sparse, layer: Option<bool>) -> Result<Headroom> {
        graph.allow_new_patterns(sparse);
        Headroom::new(self.max_density.unwrap_or(graph.pattern(sparse).density()), self.meta_info_oversize, layer)
    }
}

impl DynamicOptions {
    fn plan_product(&self, graph: &mut Graph, product: &Product, layer: Option<bool>) -> Result<()> {
        let headroom = self.room.headroom(graph, &product.sparse, layer)?;
        if graph.target().is_host() {
            host::plan_product(graph, product, Some(&headroom), Finish::default())
        } else {
            dynamic_sparsity::plan_product(graph, product, &headroom)
        }
    }
}

impl LayerOptions {
    fn plan_pass(&self, graph: &mut Graph, inputs: &[Operand], transposed: bool) -> Result<Vec<Operand>> {
        let sparse = inputs[0].sparse()?;
        check_sparse(graph, &sparse)?;
        let dense = matrix(graph, &sparse, &inputs[1])?;
        let [outputs, features] = graph.pattern(&sparse).shape();
        let (name, needed) = if transposed { ("dy", outputs) } else { ("x", features) };
        let found = dense.shape()[1];
        ensure!(found == needed, "w is {outputs}x{features}, so {name} needs {needed} columns, not {found}");
        let (product, result) = product(graph, sparse, transposed, dense, true, &self.dynamic.precision)?;
        self.dynamic.plan_product(graph, &product, Some(self.shared_buckets))?;
        Ok(vec![result.into()])
    }
}

/// Checks that `dense` is a matrix that `sparse` can multiply.
fn check_matrix(sparse: &Fact, dense: &Fact) -> Result<()> {
    ensure!(dense.rank() == 2, "a dense operand must be a matrix, but its shape is {:?}", dense.shape);
    ensure!(
        sparse.dtype == dense.dtype,
        "the sparse operand is {} but a dense one is {}; give them one `dtype`",
        sparse.dtype,
        dense.dtype
    );
    Ok(())
}

fn matrix(graph: &Graph, sparse: &Sparse, operand: &Operand) -> Result<Tensor> {
    let dense = operand.dense()?;
    let facts = graph.facts(&[(*sparse).into(), *operand]);
    check_matrix(&facts[0], &facts[1]).map(|()| dense)
}

/// The product of two operands of which either is the sparse one.
fn product_of(inputs: &[Fact], transpose_sparse: bool) -> Result<Fact> {
    let sparse_side = match [inputs[0].is_sparse, inputs[1].is_sparse] {
        [true, false] => 0,
        [false, true] => 1,
        [true, true] => bail!("both operands are sparse, but one must be dense"),
        [false, false] => bail!("both operands are dense; `sparse = true` or `keep` makes a tensor sparse"),
    };
    check_matrix(&inputs[sparse_side], &inputs[1 - sparse_side])?;
    let mut shapes = [0, 1].map(|side| [&inputs[side].shape[0], &inputs[side].shape[1]]);
    if transpose_sparse {
        shapes[sparse_side].reverse();
    }
    let [[m, k], [rows, n]] = shapes;
    ensure!(
        !k.differs(rows),
        "cannot multiply {m}x{k} by {rows}x{n}: the first has {k} columns but the second has {rows} rows"
    );
    Ok(Fact::new(inputs[0].dtype, [m, n]))
}

/// The problem for operands that have a [product](product_of), and the variable for its result.
fn matmul(
    graph: &mut Graph,
    inputs: &[Operand],
    transpose_sparse: bool,
    takes_double: bool,
    precision: &Precision,
) -> Result<(Product, Tensor)> {
    let dense_first = matches!(inputs[0], Operand::Dense(_));
    let sparse = inputs[usize::from(dense_first)].sparse()?;
    let dense = inputs[usize::from(!dense_first)].dense()?;
    if takes_double && sparse.dtype() == DType::Double {
        check_block(graph, &sparse)
    } else {
        check_sparse(graph, &sparse)
    }?;
    product(graph, sparse, dense_first != transpose_sparse, dense, dense_first, precision)
}

/// With `batch_major`, `dense` and the result are Sᵀ and Qᵀ.
fn product(
    graph: &mut Graph,
    sparse: Sparse,
    transposed: bool,
    dense: Tensor,
    batch_major: bool,
    precision: &Precision,
) -> Result<(Product, Tensor)> {
    let orient = |tensor: Tensor| if batch_major { tensor.transpose() } else { tensor };
    let rows = graph.pattern(&sparse).shape()[usize::from(transposed)];
    let batch = orient(dense).shape()[1];
    let result = graph.variable("product", sparse.dtype(), &if batch_major { [batch, rows] } else { [rows, batch] });
    let partials = precision.partials(sparse.dtype())?;
    let available_memory = precision.available_memory()?;
    Ok((
        Product {
            sparse,
            transposed,
            dense: orient(dense),
            result: orient(result),
            dense_first: batch_major,
            partials,
            available_memory,
        },
        result,
    ))
}
