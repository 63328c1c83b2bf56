//! Rows of a table, as in an embedding.

use super::{
    lookups::Lookups,
    positions::{check_gradient, check_indices, positions},
};
use schemars::JsonSchema;
use serde::Deserialize;
use tilerun_sdk::{Evidence, Graph, Op, Operand, Result, Tensor, bail, ensure};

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

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let (table, indices) = (inputs[0].dense()?, check_indices(&inputs[1])?);
        let Some((&rows, row)) = table.shape().split_first() else { bail!("the table has no rows: its shape is []") };
        let result = graph.variable("rows", table.dtype(), &checked_shape(indices.shape(), row)?);
        let (lookups, columns) = (indices.len(), row.iter().product());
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

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let (grad, indices) = (inputs[0].dense()?, check_indices(&inputs[1])?);
        check_gradient(&grad, self.size)?;
        let Some(row) = grad.shape().strip_prefix(indices.shape()) else {
            bail!("grad is {:?}, but must start with the shape of the indices, {:?}", grad.shape(), indices.shape());
        };
        let result = graph.variable("gradient", grad.dtype(), &checked_shape(&[self.size], row)?);
        let (lookups, columns) = (indices.len(), row.iter().product());
        let positions = positions(graph, indices, self.size, self.wrap_negative).reshape(&[1, lookups]);
        let (tables, picked) = (result.reshape(&[1, self.size, columns]), grad.reshape(&[1, lookups, columns]));
        Lookups { tables, positions, picked }.gradient(graph);
        Ok(vec![result.into()])
    }
}

fn checked_shape(leading: &[usize], row: &[usize]) -> Result<Vec<usize>> {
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
