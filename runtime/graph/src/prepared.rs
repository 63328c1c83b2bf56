//! A graph whose passes are over.

use crate::{Graph, sizes::Assumptions};
use tilerun::{Program, ProgramBuilder, Script};
use tilerun_model::{Fact, Outline, Result};

/// A model's steps, resolved, for all the shapes that meet its graph's assumptions.
pub struct Prepared {
    inputs: Vec<Fact>,
    assumptions: Assumptions,
    script: Script,
}

impl Graph<'_> {
    /// Resolves the steps. The inputs are given by their names and their facts, in the order of their numbers.
    pub fn prepare(&self, names: &[String], inputs: &[Fact]) -> Result<Prepared> {
        let script = self.context.engine.resolve(&self.body(names)?, self.context.target.clone())?;
        self.context.finish_graph();
        Ok(Prepared { inputs: inputs.to_vec(), assumptions: self.sizes().assumptions(), script })
    }

    /// The steps of a graph that has no open inputs, as a program of its own.
    pub fn program(&self, names: &[String], inputs: &[Outline]) -> Result<ProgramBuilder> {
        let body = self.body(names)?;
        self.context.finish_graph();
        Ok(ProgramBuilder::new(self.context.target.clone(), body, inputs))
    }
}

impl Prepared {
    /// Plans a program for these inputs, unless they are not of the kind that it was prepared for.
    pub fn compile(&self, inputs: &[Outline]) -> Option<Result<Program>> {
        let pairs = || self.inputs.iter().zip(inputs);
        let is_same_kind = |(fact, outline): (&Fact, &Outline)| {
            let is_sparse = outline.pattern().is_some();
            fact.dtype == outline.dtype() && fact.rank() == outline.shape().len() && fact.is_sparse == is_sparse
        };
        if inputs.len() != self.inputs.len() || !pairs().all(is_same_kind) {
            return None;
        }
        let dimensions = pairs().flat_map(|(fact, outline)| fact.shape.iter().zip(outline.shape().iter().copied()));
        Some(self.script.compile(inputs, &self.assumptions.solve(dimensions)?))
    }
}
