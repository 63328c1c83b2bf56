//! Inputs whose values decide what a model's steps are, as the axes of a reduction do.

use tilerun_model::Array;

/// Those of one run, by name. A plan has them as constants, so it serves only runs that give the same bits.
#[derive(Clone, Default)]
pub struct Decided(pub Vec<(String, Array)>);

impl Decided {
    pub fn get(&self, name: &str) -> Option<&Array> {
        self.0.iter().find(|(known, _)| known == name).map(|(_, value)| value)
    }
}

impl PartialEq for Decided {
    fn eq(&self, other: &Self) -> bool {
        let is_same = |((name, a), (other_name, b)): (&(String, Array), &(String, Array))| {
            name == other_name && a.outline() == b.outline() && a.values().bytes() == b.values().bytes()
        };
        self.0.len() == other.0.len() && self.0.iter().zip(&other.0).all(is_same)
    }
}
