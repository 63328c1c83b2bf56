//! Finds a program's inputs or outputs by name.

use crate::{Result, graph::ProgramOperand};
use tilerun_model::unknown_name;

/// The places in a list of operands, in the order of their names. Most lists are too short for a hash to pay.
pub(super) struct NameIndex {
    what: &'static str,
    places: Vec<usize>,
}

impl NameIndex {
    pub fn new(what: &'static str, operands: &[(String, ProgramOperand)]) -> Self {
        let mut places: Vec<_> = (0..operands.len()).collect();
        places.sort_by_key(|&place| &operands[place].0);
        Self { what, places }
    }

    /// The first of that name in the list that was indexed, and its place.
    pub fn find(&self, operands: &[(String, ProgramOperand)], name: &str) -> Result<(usize, ProgramOperand)> {
        let earlier = self.places.partition_point(|&place| operands[place].0.as_str() < name);
        match self.places.get(earlier) {
            Some(&place) if operands[place].0 == name => Ok((place, operands[place].1)),
            _ => Err(unknown_name(self.what, name, operands.iter().map(|(known, _)| known))),
        }
    }
}
