//! Like steps, such as one layer in each block of a model, taken together.

use std::collections::HashMap;
use tilerun::{Report, StepReport};

/// Places in a report's steps, in the order that they ran. It is never empty.
pub type Group = Vec<usize>;

const MOST_SINGLES: usize = 9;

/// What like steps have in common, besides their op.
#[derive(PartialEq, Eq, Hash)]
enum Likeness<'a> {
    /// The parts of a name, with `None` for each number.
    Name(Vec<Option<&'a str>>),
    /// Without a name: the plan, and the bits of the operation count.
    Work(&'a str, u64),
}

impl<'a> Likeness<'a> {
    fn of(step: &'a StepReport) -> Self {
        match &step.name {
            Some(name) => Self::Name(parts(name).map(|part| (!is_number(part)).then_some(part)).collect()),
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

/// The steps that are alike, in the order that the first of each ran.
pub fn alike(report: &Report) -> Vec<Group> {
    let mut groups = HashMap::<_, Group>::new();
    for (number, step) in report.steps.iter().enumerate() {
        groups.entry((&step.op, step.density.is_some(), Likeness::of(step))).or_default().push(number);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_unstable();
    groups
}

/// One name for several that differ only in their numbers, with `*` for each number that differs.
pub fn common_name<'a>(names: impl Iterator<Item = &'a str>) -> Option<String> {
    let common = names.map(|name| parts(name).collect::<Vec<_>>()).reduce(|common, next| {
        common.into_iter().zip(next).map(|(ours, theirs)| if ours == theirs { ours } else { "*" }).collect()
    });
    common.map(|parts| parts.concat())
}

/// A name cut into its numbers and the text between them.
fn parts(mut name: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let end = name.find(|c: char| c.is_ascii_digit() != is_number(name)).unwrap_or(name.len());
        let part;
        (part, name) = name.split_at(end);
        (!part.is_empty()).then_some(part)
    })
}

fn is_number(part: &str) -> bool {
    part.starts_with(|c: char| c.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_numbers_that_differ_become_stars() {
        let names = ["/é/layer.9/fc1/MatMul", "/é/layer.10/fc1/MatMul", "/é/layer.9/fc1/MatMul"];
        assert_eq!(common_name(names.into_iter()).unwrap(), "/é/layer.*/fc1/MatMul");
        assert_eq!(common_name(["7", "12"].into_iter()).unwrap(), "*");
    }
}
