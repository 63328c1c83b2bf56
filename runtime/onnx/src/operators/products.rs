//! Matrix products.

use super::{activations, call::Call};
use crate::{
    Element,
    shorthand::{ADD, Combine, MUL, Shorthand},
};
use tilerun_graph::{Graph, OpGraph, Value};
use tilerun_model::{Result, ensure};

const MATMUL: &str = "poplin.matmul";

/// As NumPy's `matmul`: a vector stands for one row on the left, and for one column on the right.
pub fn as_matrices(
    graph: &mut Graph,
    [mut a, mut b]: [Value; 2],
    multiply: impl FnOnce(&mut Graph, [Value; 2]) -> Result<Value>,
) -> Result<Value> {
    let [is_row, is_column] = [a, b].map(|factor| graph.rank(factor) == 1);
    if is_row {
        a = graph.reshape(a, &[1.into(), graph.elements(a)])?;
    }
    if is_column {
        b = graph.along(b, 0, 2)?;
    }
    let product = multiply(graph, [a, b])?;
    let rank = graph.rank(product);
    let added: Vec<_> = [is_row.then_some(rank - 2), is_column.then_some(rank - 1)].into_iter().flatten().collect();
    if added.is_empty() { Ok(product) } else { graph.without_axes(product, &added) }
}

pub fn multiply(graph: &mut Graph, a: Value, b: Value) -> Result<Value> {
    as_matrices(graph, [a, b], |graph, [a, b]| {
        if graph.dtype(a).is_real() || graph.rank(a).min(graph.rank(b)) < 2 {
            return graph.apply(MATMUL, &[a, b]);
        }
        // No kernel multiplies matrices of wide integers, so all their terms are written out.
        let depths = [graph.shape(a)[graph.rank(a) - 1].clone(), graph.shape(b)[graph.rank(b) - 2].clone()];
        ensure!(!depths[0].differs(&depths[1]), "{} columns do not match {} rows", depths[0], depths[1]);
        let factors = [graph.with_axis(a, graph.rank(a))?, graph.with_axis(b, graph.rank(b) - 2)?];
        let terms = graph.compute(MUL, factors)?;
        let depth = graph.rank(terms) - 2;
        let sums = graph.reduce(Combine::Sum, terms, [depth])?;
        graph.without_axes(sums, &[depth])
    })
}

pub fn fused_mat_mul(graph: &mut Graph, call: &Call) -> Result<Value> {
    let mut factors = call.first::<2>()?;
    for (factor, name) in factors.iter_mut().zip(["A", "B"]) {
        let rank = graph.rank(*factor);
        if call.flag(&format!("transBatch{name}"), false)? && rank > 2 {
            *factor = graph.move_axis(*factor, 0, rank - 2)?;
        }
        if call.flag(&format!("trans{name}"), false)? && rank > 1 {
            *factor = graph.transpose(*factor)?;
        }
    }
    let product = multiply(graph, factors[0], factors[1])?;
    graph.with_number(MUL, product, call.float("alpha", 1.0)?)
}

pub fn fused_gemm(graph: &mut Graph, call: &Call) -> Result<Value> {
    let product = gemm(graph, call)?;
    let given = ["activation_alpha", "activation_beta"].into_iter().take_while(|name| call.get(name).is_some());
    let parameters = given.map(|name| call.float(name, 0.0)).collect::<Result<Vec<_>>>()?;
    activations::named(graph, call, product, &parameters)
}

pub fn mat_mul(graph: &mut Graph, call: &Call) -> Result<Value> {
    let [a, b] = call.first()?;
    multiply(graph, a, b)
}

pub fn gemm(graph: &mut Graph, call: &Call) -> Result<Value> {
    let [mut a, mut b] = call.first()?;
    ensure!(graph.rank(b) == 2, "its second input must be a matrix, not of shape {:?}", graph.shape(b));
    if call.flag("transA", false)? && graph.rank(a) >= 2 {
        a = graph.transpose(a)?;
    }
    if call.flag("transB", false)? {
        b = graph.transpose(b)?;
    }
    let alpha = call.float("alpha", 1.0)?;
    let beta = call.float("beta", 1.0)?;
    let mut product = multiply(graph, a, b)?;
    let element = graph.element(product);
    ensure!(
        element.is_float() || alpha.fract() == 0.0 && beta.fract() == 0.0,
        "integers need a whole `alpha` and `beta`"
    );
    let c = call.optional(2).filter(|_| beta != 0.0);
    if let Some(c) = c.map(|c| graph.fact(c)) {
        let needed = graph.shape(product);
        ensure!(c.may_stretch_to(&needed), "a bias of shape {:?} does not fit a product of shape {needed:?}", c.shape);
    }
    // Halves are rounded once: by the product's own op if that can do everything, and else by a last cast.
    if element == Element::Half {
        match c {
            None if alpha == 1.0 => return Ok(product),
            Some(c) if [alpha, beta] == [1.0; 2] && graph.rank(a) == 2 && graph.lies_along(c, product, 1) => {
                let bias = graph.flatten(c)?;
                return graph.apply(MATMUL, &[a, b, bias]);
            }
            _ => {
                let a = graph.unrounded(a)?;
                let b = graph.unrounded(b)?;
                product = multiply(graph, a, b)?;
            }
        }
    }
    let mut y = graph.with_number(MUL, product, alpha)?;
    if let Some(c) = c {
        let c = graph.unrounded(c)?;
        let bias = graph.with_number(MUL, c, beta)?;
        y = graph.compute(ADD, [y, bias])?;
    }
    graph.convert(y, element)
}
