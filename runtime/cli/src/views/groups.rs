//! Like steps, such as one layer in each block of a model, taken together.

use std::{collections::HashMap, hash::Hash};
use tilerun::{Report, StepReport};
use tilerun_model::names;

/// Places in a report's steps, in the order that they ran. It is never empty.
pub type Group = Vec<usize>;

const MOST_SINGLES: usize = 9;

/// What like steps have in common, besides their op.
#[derive(PartialEq, Eq, Hash)]
enum Likeness<'a> {
    Name(Vec<Option<&'a str>>),
    /// Without a name: the plan, and the bits of the operation count.
    Work(&'a str, u64),
}

impl<'a> Likeness<'a> {
    fn of(step: &'a StepReport) -> Self {
        match &step.name {
            Some(name) => Self::Name(names::likeness(name)),
            None => Self::Work(&step.plan, step.flops.to_bits()),
        }
    }
}

/// The rows of a summary: each step alone if there are few, and otherwise the like ones together.
pub fn summarised(report: &Report) -> Vec<Group> {
    if report.steps.len() > MOST_SINGLES { alike(report) } else { singles(report) }
}

/// Each step alone.
pub fn singles(report: &Report) -> Vec<Group> {
    (0..report.steps.len()).map(|number| vec![number]).collect()
}

/// The steps that are alike.
pub fn alike(report: &Report) -> Vec<Group> {
    grouped(report, |step| (&step.op, step.density.is_some(), Likeness::of(step)))
}

/// The steps of each op, with the sparse ones apart.
pub fn by_op(report: &Report) -> Vec<Group> {
    grouped(report, |step| (&step.op, step.density.is_some()))
}

/// In the order that the first of each ran.
fn grouped<'a, Key: Hash + Eq>(report: &'a Report, key: impl Fn(&'a StepReport) -> Key) -> Vec<Group> {
    let mut groups = HashMap::<Key, Group>::new();
    for (number, step) in report.steps.iter().enumerate() {
        groups.entry(key(step)).or_default().push(number);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_unstable();
    groups
}
