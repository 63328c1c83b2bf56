//! `Einsum`, as diagonals, sums and a product for each further operand.

use super::{call::Call, products::multiply};
use crate::{
    shorthand::{Combine, MUL, Shorthand},
    text::quoted,
};
use serde_json::json;
use tilerun_graph::{Graph, OpGraph, Value};
use tilerun_model::{Result, Size, bail, broadcast, ensure};

/// What an equation calls an axis.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// One of those that `...` stands for. The last is -1.
    Dots(isize),
    Letter(char),
}

/// A tensor, with a label for each axis.
struct Term {
    value: Value,
    labels: Vec<Label>,
}

pub fn einsum(graph: &mut Graph, call: &Call) -> Result<Value> {
    let equation = call.text("equation")?.replace(' ', "");
    let (left, right) = equation.split_once("->").map_or((&*equation, None), |(left, right)| (left, Some(right)));
    let operands = call.all()?;
    ensure!(left.split(',').count() == operands.len(), "its equation must have a term for each input");
    let mut terms = Vec::new();
    for (text, &operand) in left.split(',').zip(&operands) {
        let labels = labels(text, graph.rank(operand).saturating_sub(text.replace("...", "").len()))?;
        ensure!(labels.len() == graph.rank(operand), "{} does not fit shape {:?}", quoted(text), graph.shape(operand));
        let has_one_step = operands.len() == 2 && right.is_some();
        terms.push(Term { value: if has_one_step { operand } else { graph.unrounded(operand)? }, labels });
    }
    let wanted = result_labels(&terms, right)?;

    let mut so_far = terms.remove(0).without_repeats(graph)?;
    while !terms.is_empty() {
        let next = terms.remove(0).without_repeats(graph)?;
        let later: Vec<_> = terms.iter().flat_map(|term| &term.labels).chain(&wanted).copied().collect();
        so_far = contract(graph, so_far, next, &later)?;
    }
    let result = so_far.summed_to(graph, &wanted)?.ordered(graph, &wanted)?;
    graph.convert(result, graph.element(operands[0]))
}

fn labels(text: &str, dots: usize) -> Result<Vec<Label>> {
    let (before, after) = text.split_once("...").unwrap_or((text, ""));
    let is_plain = before.chars().chain(after.chars()).all(|letter| letter.is_ascii_alphabetic());
    ensure!(is_plain, "{} must be letters, with `...` at most once", quoted(text));
    let dots = if text.contains("...") { dots as isize } else { 0 };
    let middle = (-dots..0).map(Label::Dots);
    Ok(before.chars().map(Label::Letter).chain(middle).chain(after.chars().map(Label::Letter)).collect())
}

/// Without an arrow, they are the dots and then the letters that come once, in order.
fn result_labels(terms: &[Term], written: Option<&str>) -> Result<Vec<Label>> {
    let all: Vec<_> = terms.iter().flat_map(|term| term.labels.iter().copied()).collect();
    let count = |list: &[Label], label| list.iter().filter(|&&other| other == label).count();
    let mut implied = all.clone();
    implied.retain(|&label| matches!(label, Label::Dots(_)) || count(&all, label) == 1);
    implied.sort();
    implied.dedup();
    let Some(text) = written else { return Ok(implied) };
    let wanted = labels(text, implied.iter().filter(|label| matches!(label, Label::Dots(_))).count())?;
    if wanted.iter().any(|&label| count(&wanted, label) > 1 || !all.contains(&label)) {
        bail!("the result {} must name axes of the inputs, each once", quoted(text));
    }
    Ok(wanted)
}

impl Term {
    fn axis(&self, label: Label) -> Option<usize> {
        self.labels.iter().position(|&own| own == label)
    }

    /// Where a label comes twice, the diagonal takes its place, as the last axis.
    fn without_repeats(mut self, graph: &mut Graph) -> Result<Self> {
        while let Some(second) = (0..self.labels.len()).find(|&axis| self.axis(self.labels[axis]) != Some(axis)) {
            let first = self.axis(self.labels[second]).expect("it is there");
            let order: Vec<_> =
                (0..self.labels.len()).filter(|axis| ![first, second].contains(axis)).chain([first, second]).collect();
            let squares = graph.permute(self.value, &order)?;
            self.labels = order[..order.len() - 1].iter().map(|&axis| self.labels[axis]).collect();
            let mut sizes = graph.shape(squares);
            let [rows, side] = [sizes.pop(), sizes.pop()].map(Option::unwrap_or_default);
            ensure!(
                graph.sizes().assume_equal(&rows, &side),
                "a diagonal needs two equal sizes, not {side} and {rows}"
            );
            let flat = graph.reshape(squares, &[&sizes[..], &[&side * &side]].concat())?;
            let steps = [vec![1; sizes.len()], vec![side.fixed()? + 1]].concat();
            sizes.push(side);
            let options = json!({ "starts": vec![0; sizes.len()], "sizes": sizes, "steps": steps });
            self.value = graph.add("popops.slice", &[flat], options)?;
        }
        Ok(self)
    }

    /// Summed over each axis that is not `kept`.
    fn summed_to(mut self, graph: &mut Graph, kept: &[Label]) -> Result<Self> {
        let axes: Vec<_> = (0..self.labels.len()).filter(|&axis| !kept.contains(&self.labels[axis])).collect();
        let sums = graph.reduce(Combine::Sum, self.value, axes.clone())?;
        self.labels.retain(|label| kept.contains(label));
        Ok(Self { value: graph.without_axes(sums, &axes)?, ..self })
    }

    fn ordered(&self, graph: &mut Graph, labels: &[Label]) -> Result<Value> {
        graph.permute(self.value, &labels.iter().filter_map(|&label| self.axis(label)).collect::<Vec<_>>())
    }

    fn sizes(&self, graph: &Graph, labels: &[Label]) -> Vec<Size> {
        let shape = graph.shape(self.value);
        labels.iter().filter_map(|&label| Some(shape[self.axis(label)?].clone())).collect()
    }
}

/// The product of two terms, summed over the labels that are not needed `later`.
fn contract(graph: &mut Graph, a: Term, b: Term, later: &[Label]) -> Result<Term> {
    let a = a.summed_to(graph, &[later, &b.labels].concat())?;
    let b = b.summed_to(graph, &[later, &a.labels].concat())?;
    let (shared, rows): (Vec<_>, Vec<_>) = a.labels.iter().partition(|label| b.labels.contains(label));
    let (batch, summed): (Vec<_>, Vec<_>) = shared.iter().partition(|label| later.contains(label));
    let columns: Vec<_> = b.labels.iter().copied().filter(|label| !shared.contains(label)).collect();
    let depths = broadcast([&a.sizes(graph, &summed)[..], &b.sizes(graph, &summed)])?;
    let row_sizes = a.sizes(graph, &rows);
    let column_sizes = b.sizes(graph, &columns);

    let mut matrices = |term: &Term, labels: [&[Label]; 2], sizes: [&[Size]; 2]| {
        let batch_sizes = term.sizes(graph, &batch);
        let ordered = term.ordered(graph, &[&batch, labels[0], labels[1]].concat())?;
        let whole = graph.broadcast(ordered, &[&batch_sizes, sizes[0], sizes[1]].concat())?;
        graph.reshape(whole, &[batch_sizes, sizes.map(|sizes| sizes.iter().product()).to_vec()].concat())
    };
    let left = matrices(&a, [&rows, &summed], [&row_sizes, &depths])?;
    let right = matrices(&b, [&summed, &columns], [&depths, &column_sizes])?;
    let product = if summed.is_empty() { graph.compute(MUL, [left, right])? } else { multiply(graph, left, right)? };
    let shape = [&graph.shape(product)[..batch.len()], &row_sizes, &column_sizes].concat();
    Ok(Term { value: graph.reshape(product, &shape)?, labels: [batch, rows, columns].concat() })
}
