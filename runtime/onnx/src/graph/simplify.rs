//! Identities that are applied as each node is added, so that passes meet one spelling of each thing.

use super::{Binary, Combine, Graph, Op, Unary, Value};
use crate::Element;
use tilerun_model::Result;

impl Graph {
    /// A simpler way to a result of this type and shape, which is not empty.
    pub(super) fn simplify(
        &mut self,
        op: &Op,
        inputs: &[Value],
        element: Element,
        shape: &[usize],
    ) -> Result<Option<Value>> {
        if let Some(simpler) = self.simplify_integers(op, inputs)? {
            return Ok(Some(simpler));
        }
        let x = inputs[0];
        let keeps_shape = self[x].shape == shape;
        let simpler = match (op, &self[x].op) {
            (Op::Reshape(_) | Op::Broadcast(_) | Op::Pad { .. } | Op::Concat { .. }, _) if keeps_shape => x,
            (Op::Slice(cuts), _) if keeps_shape && cuts.iter().all(|cut| cut.step == 1) => x,
            (Op::Permute(axes), _) if axes.is_sorted() => x,
            (Op::Cast(_), _) if self[x].element == element => x,

            (Op::Clip { min: Some(min), max: Some(max) }, _) if [min.get(), max.get()] == [0.0, 6.0] => {
                self.unary(Unary::Relu6, x)?
            }
            _ if computes(op) && inputs.iter().any(|&input| self[input].element.is_byte()) => {
                self.widened(op, inputs, element)?
            }
            (Op::Reshape(_), Op::Reshape(_)) | (Op::Broadcast(_), Op::Broadcast(_)) => {
                self.add(op.clone(), [self[x].inputs[0]])?
            }
            (Op::Permute(second), Op::Permute(first)) => {
                self.add(Op::Permute(second.iter().map(|&axis| first[axis]).collect()), [self[x].inputs[0]])?
            }
            (Op::Reshape(_), Op::Permute(_)) if let Some(matrices) = self.transposed_flat(x, shape) => {
                self.transpose(matrices)?
            }

            (Op::Concat { .. }, _) if inputs.iter().any(|&part| self[part].len() == 0) => {
                let parts: Vec<_> = inputs.iter().copied().filter(|&part| self[part].len() > 0).collect();
                self.add(op.clone(), parts)?
            }
            (Op::MatMul { activation: None }, _) if self[x].len() == 0 && inputs.len() == 2 => {
                self.filled(element, shape, 0.0)?
            }
            (Op::Reduce { with, .. }, _) if self[x].len() == 0 => self.filled(element, shape, of_nothing(*with))?,
            (Op::IntegerNorm, _) if self[x].len() == 0 => self.filled(element, shape, 0.0)?,

            _ if op.is_elementwise() => return self.simplify_elementwise(op, inputs, shape),
            _ => return Ok(None),
        };
        Ok(Some(simpler))
    }

    /// The op on inputs whose bytes are made int32, since the runtime only moves and converts those.
    fn widened(&mut self, op: &Op, inputs: &[Value], result: Element) -> Result<Value> {
        let widen =
            |&input: &Value| if self[input].element.is_byte() { self.cast(input, Element::Int32) } else { Ok(input) };
        let wide = inputs.iter().map(widen).collect::<Result<Vec<_>>>()?;
        let computed = self.add(op.clone(), wide)?;
        self.cast(computed, result)
    }

    /// The matrices that `permuted` transposes, if it only flattens their batch first, and `shape` restores it.
    fn transposed_flat(&self, permuted: Value, shape: &[usize]) -> Option<Value> {
        let flat = &self[self[permuted].inputs[0]];
        let (Op::Permute(axes), Op::Reshape(flat_shape)) = (&self[permuted].op, &flat.op) else { return None };
        let matrices = flat.inputs[0];
        let [batch @ .., rows, columns] = &self[matrices].shape[..] else { return None };
        let is_same =
            axes == &[0, 2, 1] && flat_shape[1..] == [*rows, *columns] && shape == [batch, &[*columns, *rows]].concat();
        is_same.then_some(matrices)
    }

    fn simplify_elementwise(&mut self, op: &Op, inputs: &[Value], shape: &[usize]) -> Result<Option<Value>> {
        // Broadcasting comes last, so that a mask for every query is worked out for one.
        let smaller: Vec<_> = inputs.iter().map(|&input| self.without_broadcast(input)).collect();
        let result = match (op, inputs) {
            _ if smaller != inputs => self.add(op.clone(), smaller)?,
            (Op::Binary(function), &[a, b]) if self.is_neutral(*function, b) => a,
            (Op::Binary(function @ (Binary::Mul | Binary::Min | Binary::Max)), &[a, b])
                if self.is_neutral(*function, a) =>
            {
                b
            }
            (Op::Binary(Binary::Div), &[a, b]) if self[a].element.is_float() && self.scalar(a) == Some(1.0) => {
                self.unary(Unary::Reciprocal, b)?
            }
            (Op::Binary(Binary::Pow), &[a, b]) if self.scalar(b) == Some(2.0) => self.binary(Binary::Mul, a, a)?,
            _ => return Ok(None),
        };
        self.broadcast(result, shape).map(Some)
    }

    /// Whether `function` with `operand` on its right changes nothing. Exporters write the extremes of int64 for no bound.
    fn is_neutral(&self, function: Binary, operand: Value) -> bool {
        let number = self.scalar(operand);
        let is_integer = |integer: i64| self[operand].literal().is_some_and(|literal| literal.words == [integer]);
        match function {
            Binary::Mul | Binary::Div | Binary::Pow => number == Some(1.0),
            Binary::Min => number == Some(f64::INFINITY) || is_integer(i64::MAX),
            Binary::Max => number == Some(f64::NEG_INFINITY) || is_integer(i64::MIN),
            _ => false,
        }
    }
}

fn computes(op: &Op) -> bool {
    matches!(op, Op::Unary(_) | Op::Binary(_) | Op::Select | Op::Reduce { .. } | Op::ArgMax { .. } | Op::CumSum { .. })
        || *op == Op::IntegerNorm
}

/// What no elements combine to.
fn of_nothing(with: Combine) -> f64 {
    match with {
        Combine::Max => f64::NEG_INFINITY,
        Combine::Min => f64::INFINITY,
        Combine::Mean => f64::NAN,
        Combine::Mul => 1.0,
        Combine::Sum | Combine::Replace => 0.0,
    }
}
