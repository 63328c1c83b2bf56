//! The copies within a tile that come before and after a sparse product. PopLibs' formulas leave them out, but measured
//! products show them, so what each costs for an element is a fitted field of the target.

use tilerun_sdk::{
    Cycles, DType, Fields, Float, Graph, Input, Output, Result, Strided, Target, Tensor, Vertex, VertexKind, Worker,
    cycles, ensure, f16,
};

tilerun_sdk::register!(vertices:
    LayOut<f32, 0>, LayOut<f32, 1>, LayOut<f32, 2>, LayOut<f16, 0>, LayOut<f16, 1>, LayOut<f16, 2>,
);

/// What is laid out.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Subject {
    /// The part of the dense operand that a dynamic product's tile receives.
    Operand,
    /// That tile's partial sums, for the reduction.
    Partials,
    /// A tile's share of a static product's result.
    Result,
}

impl Subject {
    pub fn cycles(self, target: &Target, elements: usize) -> u64 {
        let in_even_shares = |each: u64| each.saturating_mul(elements.next_multiple_of(target.workers) as u64);
        match self {
            Self::Operand => in_even_shares(target.operand_instructions),
            Self::Partials => in_even_shares(target.partial_instructions),
            Self::Result => cycles::place_results(target, elements),
        }
    }

    fn vertex(self, dtype: DType) -> String {
        format!("popsparse::LayOut{self:?}<{dtype}>")
    }

    /// Adds a superstep in which each tile copies its first tensor to its second.
    pub fn lay_out(self, graph: &mut Graph, copies: impl IntoIterator<Item = (usize, [Tensor; 2])>) {
        let set = graph.compute_set(&format!("lay out the {self:?}").to_lowercase());
        for (tile, [from, to]) in copies.into_iter().filter(|(_, [from, _])| !from.is_empty()) {
            graph.vertex(set, tile, &self.vertex(from.dtype())).tensor("from", &from).tensor("to", &to).add();
        }
        graph.execute(set);
    }
}

/// Copies a sparse product's operand, partial sums or result to the layout that the next superstep needs.
#[derive(Fields)]
struct LayOut<T: Float, const SUBJECT: usize> {
    /// Any shape.
    from: Strided<Input<T>>,
    /// The same shape.
    to: Output<T>,
}

impl<T: Float, const SUBJECT: usize> LayOut<T, SUBJECT> {
    const SUBJECT: Subject = [Subject::Operand, Subject::Partials, Subject::Result][SUBJECT];
}

impl<T: Float, const SUBJECT: usize> Vertex for LayOut<T, SUBJECT> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        Self::SUBJECT.vertex(T::DTYPE)
    }

    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        let from = self.from.shape();
        let to = self.to.shape();
        ensure!(from == to, "cannot copy the shape {from:?} to {to:?}");
        self.from.view().copy_to(&mut self.to);
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        Cycles::new(Self::SUBJECT.cycles(target, self.to.len()))
    }
}
