//! Rows of a table, as in an embedding.

use super::{
    lookups::Lookups,
    positions::{self, check_gradient, check_indices, positions},
};
use schemars::JsonSchema;
use serde::Deserialize;
use tilerun_sdk::{Evidence, Fact, Graph, Op, Operand, Result, Rule, Size, Tensor, bail, ensure};

tilerun_sdk::register!(ops: Rows, RowsGrad);

/// Picks rows of a table of any type: `result[i...] = table[indices[i...]]`. The indices may have any shape, which
/// takes the place of the table's first dimension.
#[derive(Deserialize, JsonSchema)]
struct Rows {
    /// Whether a negative index counts from the end, as in NumPy. If not, it is an error.
    #[serde(default)]
    wrap_negative: bool,
}

impl Op for Rows {
    const NAME: &str = "gather.rows";
    const SPARSE_COUNTERPART: Option<&str> = Some("popsparse.embedding_slice");
    const COMPARED_WITH: Evidence = Evidence::Hardware;
    const INPUTS: &[&str] = &["table", "indices"];
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;
    const RULES: &[Rule] = positions::RULES;

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        let table = &inputs[0];
        let indices = &inputs[1];
        check_indices(indices)?;
        let Some((_, row)) = table.shape.split_first() else { bail!("the table has no rows: its shape is []") };
        Ok(vec![table.with_shape(checked_shape(&indices.shape, row)?)])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let table = inputs[0].dense()?;
        let indices = inputs[1].dense()?;
        let (dtype, shape) = graph.result_of(&self, inputs)?;
        let result = graph.variable("rows", dtype, &shape);
        let rows = table.shape()[0];
        let lookups = indices.len();
        let columns = table.shape()[1..].iter().product();
        let positions = positions(graph, indices, rows, self.wrap_negative).reshape(&[1, lookups]);
        let tables = viewed_as(graph, table, &[1, rows, columns]);
        Lookups { tables, positions, picked: result.reshape(&[1, lookups, columns]) }.gather(graph);
        Ok(vec![result.into()])
    }
}

/// The gradient of `gather.rows`: adds `grad[i...]` to `result[indices[i...]]`, which starts as zeros. Sums are kept in
/// float and rounded once.
#[derive(Deserialize, JsonSchema)]
struct RowsGrad {
    /// The rows of the result, which are those of the table that was gathered from.
    size: usize,
    /// Whether a negative index counts from the end, as in NumPy. If not, it is an error.
    #[serde(default)]
    wrap_negative: bool,
}

impl Op for RowsGrad {
    const NAME: &str = "gather.rows_grad";
    const COMPARED_WITH: Evidence = Evidence::Hardware;
    const INPUTS: &[&str] = &["grad", "indices"];
    const SHARES_PLANS: bool = true;

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        let grad = &inputs[0];
        let indices = &inputs[1];
        check_indices(indices)?;
        check_gradient(grad, self.size)?;
        let parts = grad.shape.split_at_checked(indices.rank());
        let Some((_, row)) = parts.filter(|(leading, _)| indices.may_have_shape(leading)) else {
            bail!("grad is {:?}, but must start with the shape of the indices, {:?}", grad.shape, indices.shape);
        };
        Ok(vec![grad.with_shape(checked_shape(&[self.size.into()], row)?)])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let grad = inputs[0].dense()?;
        let indices = inputs[1].dense()?;
        let (dtype, shape) = graph.result_of(&self, inputs)?;
        let result = graph.variable("gradient", dtype, &shape);
        let lookups = indices.len();
        let columns = shape[1..].iter().product();
        let positions = positions(graph, indices, self.size, self.wrap_negative).reshape(&[1, lookups]);
        let tables = result.reshape(&[1, self.size, columns]);
        let picked = grad.reshape(&[1, lookups, columns]);
        Lookups { tables, positions, picked }.gradient(graph);
        Ok(vec![result.into()])
    }
}

fn checked_shape(leading: &[Size], row: &[Size]) -> Result<Vec<Size>> {
    let shape = [leading, row].concat();
    ensure!(shape.len() <= Tensor::MAX_RANK, "the result, {shape:?}, has over {} dimensions", Tensor::MAX_RANK);
    Ok(shape)
}

/// The tensor in another shape, copied first if its strides do not allow that.
fn viewed_as(graph: &mut Graph, tensor: Tensor, shape: &[usize]) -> Tensor {
    tensor.try_reshape(shape).unwrap_or_else(|| {
        let whole = graph.variable("table", tensor.dtype(), tensor.shape());
        graph.copy("table", &[(tensor, whole)]);
        whole.reshape(shape)
    })
}
