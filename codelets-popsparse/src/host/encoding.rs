//! A sparse operand in the form that its plan's kernel reads.

use super::{
    banded::Banded,
    cost::{Method, Plan},
    direct::Direct,
    source::{Source, Values},
    vector::Sliced,
};
use tilerun_sdk::Result;

/// Only the member for the plan's method is filled.
#[derive(Default)]
pub struct Weights {
    pub banded: Banded,
    pub direct: Direct,
    pub sliced: Sliced,
    method: Option<Method>,
}

impl Weights {
    /// Replaces the content.
    pub fn encode(&mut self, plan: &Plan, source: Source, values: Values) -> Result<()> {
        match plan.method {
            Method::Banded(layout) => self.banded.encode(source, values, layout, &plan.cuts)?,
            Method::Direct { .. } => self.direct.encode(source, values),
            Method::Vector(layout) => self.sliced.encode(source, values, layout, &plan.cuts),
        }
        self.method = Some(plan.method);
        Ok(())
    }

    pub fn method(&self) -> Method {
        self.method.expect("the operand is encoded before a run")
    }

    /// What [`Values`] gave for each value, and padding, in the kernel's order.
    pub fn words(&self) -> &[u32] {
        match self.method() {
            Method::Banded(_) => self.banded.words(),
            Method::Direct { .. } => self.direct.words(),
            Method::Vector(_) => self.sliced.words(),
        }
    }
}

impl Plan {
    /// The most words that a matrix of this shape with up to `values` values is encoded in.
    pub fn max_words(&self, [rows, columns]: [usize; 2], values: usize) -> usize {
        let chunks = self.cuts.len() - 1;
        match self.method {
            Method::Banded(layout) => layout.max_words(columns, values, chunks),
            Method::Direct { .. } => values,
            Method::Vector(layout) => layout.max_words(rows, values, chunks),
        }
    }
}
