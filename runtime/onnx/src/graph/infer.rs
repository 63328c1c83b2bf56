//! The type and shape of an op's result. What passes here can be evaluated without further checks.

use super::{
    node::Node,
    op::{Binary, Op, Quantised, Unary, Window},
};
use crate::Element;
use tilerun_kernels::shapes::broadcast;
use tilerun_model::{Error, Result, bail, ensure, limits};

/// A size from a file.
pub fn size(number: i64) -> Result<usize> {
    let size = usize::try_from(number).ok().filter(|&size| size <= limits::DIMENSION);
    size.ok_or_else(|| Error::new(format_args!("a size must be from 0 to {}, not {number}", limits::DIMENSION)))
}

/// Whether `from` broadcasts to exactly `to`.
pub fn stretches(from: &[usize], to: &[usize]) -> bool {
    from.len() <= to.len() && from.iter().rev().zip(to.iter().rev()).all(|(&from, &to)| from == to || from == 1)
}

pub fn infer(op: &Op, inputs: &[&Node]) -> Result<(Element, Vec<usize>)> {
    let result = (element(op, inputs)?, shape(op, inputs)?);
    limits::element_count(&result.1)?;
    Ok(result)
}

fn element(op: &Op, inputs: &[&Node]) -> Result<Element> {
    match op {
        Op::Quantise(result) | Op::Quantised(Quantised { result, .. }) => return Ok(*result),
        Op::Dequantise | Op::ChooseCoding => return Ok(Element::Float),
        Op::QuantisedAdd | Op::Attention { .. } | Op::RealPower => return Ok(inputs[0].element),
        _ => {}
    }
    let (steering, data): (&[&Node], Vec<&Node>) = match op {
        Op::Select => (&inputs[..1], inputs[1..].to_vec()),
        Op::Rows | Op::LastDim | Op::Scatter(_) => (&inputs[1..2], [&inputs[..1], &inputs[2..]].concat()),
        _ => (&[], inputs.to_vec()),
    };
    for node in steering {
        let (what, needed) = if *op == Op::Select { ("a condition", "bool") } else { ("indices", "integers") };
        let is_right = !node.element.is_float() && (node.element == Element::Bool) == (*op == Op::Select);
        ensure!(is_right, "{what} must be {needed}, not {}", node.element);
    }
    let element = data[0].element;
    if let Some(other) = data.iter().find(|node| node.element != element) {
        bail!("its inputs must have one type, not {element} and {}", other.element);
    }
    match op {
        Op::Unary(Unary::Not) | Op::Binary(Binary::And | Binary::Or) => {
            ensure!(element == Element::Bool, "it takes bool, not {element}");
        }
        Op::Binary(binary) if binary.is_comparison() => {}
        Op::Unary(Unary::Abs | Unary::Neg) | Op::Binary(_) | Op::CumSum { .. } | Op::IntegerNorm => {
            ensure!(element != Element::Bool, "it takes numbers, not bool");
        }
        Op::Unary(_)
        | Op::Clip { .. }
        | Op::LeakyRelu { .. }
        | Op::HardSigmoid { .. }
        | Op::Softmax { .. }
        | Op::Norm { .. }
        | Op::Pool { .. }
        | Op::MatMul { .. }
        | Op::Conv { .. } => ensure!(element.is_float(), "it takes float or half, not {element}"),
        _ => {}
    }
    Ok(match op {
        Op::Cast(element) => *element,
        Op::Unary(Unary::IsNan) => Element::Bool,
        Op::Binary(binary) if binary.is_comparison() => Element::Bool,
        Op::ArgMax { .. } | Op::FitInt32 => Element::Int32,
        _ => element,
    })
}

fn shape(op: &Op, inputs: &[&Node]) -> Result<Vec<usize>> {
    let x = &inputs[0].shape[..];
    let with_ones = |axes: &[usize]| (0..x.len()).map(|axis| if axes.contains(&axis) { 1 } else { x[axis] }).collect();
    Ok(match op {
        Op::ChooseCoding => vec![2],
        _ if op.is_elementwise() || matches!(op, Op::Quantise(_) | Op::Dequantise | Op::QuantisedAdd) => {
            inputs.iter().try_fold(Vec::new(), |shape, node| broadcast(&shape, &node.shape))?
        }
        Op::Reshape(shape) => {
            ensure!(limits::element_count(shape)? == inputs[0].len(), "shape {x:?} cannot become {shape:?}");
            shape.clone()
        }
        Op::Permute(axes) => {
            let is_permutation = axes.len() == x.len() && (0..x.len()).all(|axis| axes.contains(&axis));
            ensure!(is_permutation, "{axes:?} is no order of the axes of shape {x:?}");
            axes.iter().map(|&axis| x[axis]).collect()
        }
        Op::Broadcast(shape) => {
            ensure!(stretches(x, shape), "shape {x:?} does not broadcast to {shape:?}");
            shape.clone()
        }
        Op::Slice(cuts) => {
            for (cut, &size) in cuts.iter().zip(x).filter(|(cut, _)| cut.size > 0) {
                let last = cut.start as i64 + (cut.size as i64 - 1) * cut.step;
                ensure!(cut.start < size && (0..size as i64).contains(&last), "a slice is outside shape {x:?}");
            }
            cuts.iter().map(|cut| cut.size).collect()
        }
        Op::Concat { axis } => concatenated(inputs, *axis)?,
        Op::Pad { before, after, .. } => (0..x.len()).map(|axis| before[axis] + x[axis] + after[axis]).collect(),
        Op::Rows => {
            ensure!(!x.is_empty(), "a scalar has no rows to pick");
            [&inputs[1].shape, &x[1..]].concat()
        }
        Op::LastDim => inputs[1].shape.clone(),
        Op::Reduce { axes, .. } => with_ones(axes),
        Op::IntegerNorm => with_ones(&[x.len() - 1]),
        Op::ArgMax { axis, .. } => {
            ensure!(x[*axis] > 0, "axis {axis} of shape {x:?} is empty, so it has no greatest element");
            with_ones(&[*axis])
        }
        Op::Pool { window, ceil, .. } => slid(x, x[1], window, *ceil)?,
        Op::Attention { .. } => [&x[..x.len() - 1], &inputs[2].shape[x.len() - 1..]].concat(),
        Op::MatMul { .. } | Op::Quantised(Quantised { conv: None, .. }) => product(x, &inputs[1].shape)?,
        Op::SparseMatMul { transposed, .. } => {
            let rows = inputs[0].shape[if *transposed == Some(0) { 1 } else { 0 }];
            let columns = inputs[1].shape[if *transposed == Some(1) { 0 } else { 1 }];
            vec![rows, columns]
        }
        Op::Conv { window, groups, .. } | Op::Quantised(Quantised { conv: Some((window, groups)), .. }) => {
            let w = &inputs[1].shape;
            ensure!(
                *groups > 0 && w[1] * groups == x[1] && w[0].is_multiple_of(*groups),
                "weights of shape {w:?} in {groups} groups do not go with images of shape {x:?}"
            );
            if let (Op::Conv { .. }, Some(bias)) = (op, inputs.get(2)) {
                ensure!(bias.shape == [w[0]], "the bias must have shape [{}], not {:?}", w[0], bias.shape);
            }
            slid(x, w[0], window, false)?
        }
        Op::SparseConv { window, .. } => slid(x, inputs[1].shape[0], window, false)?,
        _ => x.to_vec(),
    })
}

fn concatenated(inputs: &[&Node], axis: usize) -> Result<Vec<usize>> {
    let mut shape = inputs[0].shape.clone();
    for other in inputs[1..].iter().map(|node| &node.shape) {
        let agrees = other.len() == shape.len() && (0..shape.len()).all(|at| at == axis || other[at] == shape[at]);
        ensure!(agrees, "shapes {:?} and {other:?} cannot be joined along axis {axis}", inputs[0].shape);
        shape[axis] += other[axis];
    }
    Ok(shape)
}

fn product(a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
    match (a, b) {
        ([a_batch @ .., rows, depth], [b_batch @ .., same, columns]) if depth == same => {
            Ok([broadcast(a_batch, b_batch)?, vec![*rows, *columns]].concat())
        }
        _ => bail!("shapes {a:?} and {b:?} cannot be multiplied"),
    }
}

fn slid(images: &[usize], channels: usize, window: &Window, ceil: bool) -> Result<Vec<usize>> {
    let mut shape = vec![images[0], channels];
    for (slide, &size) in window.iter().zip(&images[2..]) {
        let Some(count) = slide.count(size, ceil) else {
            bail!("a window of {} is larger than the padded images, of shape {images:?}", slide.extent())
        };
        shape.push(count);
    }
    Ok(shape)
}
