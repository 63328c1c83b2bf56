//! The builder's order of events: compute sets, copies, loops and branches.

use super::{Builder, Node, Superstep, Work, check_planning_memory};
use crate::{DType, Result};
use tilerun_abi::{BlockKind, Region};
use tilerun_model::{bail, ensure};

/// Loops and branches run recursively, so their depth is bounded.
const DEEPEST_NESTING: usize = 64;

/// A loop or a branch that its planner has not yet ended.
pub(super) struct OpenBlock {
    head: Head,
    body: Vec<Node>,
}

/// What runs a block's body: a count, or the superstep that reads the integer which decides.
enum Head {
    Repeat(u64),
    RepeatBy(usize),
    While(usize),
    If(usize),
    Else,
}

impl Builder<'_> {
    pub(super) fn add_superstep(&mut self, name: &str, work: Work) -> usize {
        self.graph.supersteps.push(Superstep { name: name.into(), step: self.step, work });
        self.graph.supersteps.len() - 1
    }

    fn body(&mut self) -> &mut Vec<Node> {
        self.open.blocks.last_mut().map_or(&mut self.open.body, |block| &mut block.body)
    }

    pub fn append(&mut self, name: &str, work: Work) {
        let superstep = self.add_superstep(name, work);
        self.body().push(Node::Run(superstep));
    }

    pub fn execute(&mut self, set: usize) -> Result<()> {
        self.compute_set(set)?;
        self.open.is_unique |= set < self.open.first_superstep;
        self.body().push(Node::Run(set));
        Ok(())
    }

    pub fn copy(&mut self, name: &str, pairs: &[[Region; 2]]) -> Result<()> {
        check_planning_memory(size_of_val(pairs))?;
        let mut kept = Vec::with_capacity(pairs.len());
        for pair @ [from, to] in pairs {
            let from = self.check_region(from)?;
            let to = self.check_region(to)?;
            ensure!(
                from.dtype() == to.dtype() && from.shape() == to.shape(),
                "{name}: cannot copy {} {:?} to {} {:?}",
                from.dtype(),
                from.shape(),
                to.dtype(),
                to.shape()
            );
            kept.extend((!from.is_empty()).then_some(pair));
        }
        if !kept.is_empty() {
            self.append(name, Work::Copy(kept));
        }
        Ok(())
    }

    pub(super) fn copy_rows(&mut self, name: &str, regions: &[Region; 3]) -> Result<()> {
        let [from, rows, to] = regions.each_ref().map(|region| self.check_region(region));
        let from = from?;
        let rows = rows?;
        let to = to?;
        ensure!(
            rows.dtype() == DType::Uint && from.dtype() == to.dtype(),
            "{name}: the rows must be uint, and the matrices of one type"
        );
        ensure!(
            matches!((from.shape(), rows.shape(), to.shape()), ([_, a], [count], [b, c]) if a == c && count == b),
            "{name}: cannot copy {:?} rows of {:?} to {:?}",
            rows.shape(),
            from.shape(),
            to.shape()
        );
        if !to.is_empty() {
            self.append(name, Work::CopyRows(Box::new(*regions)));
        }
        Ok(())
    }

    pub(super) fn begin_block(&mut self, kind: BlockKind, count: u64, scalar: Option<&Region>) -> Result<()> {
        ensure!(self.open.blocks.len() < DEEPEST_NESTING, "loops and branches nest at most {DEEPEST_NESTING} deep");
        let head = match (kind, scalar) {
            (BlockKind::REPEAT, None) => Head::Repeat(count),
            (BlockKind::REPEAT_BY, Some(scalar)) => Head::RepeatBy(self.add_test(scalar, None)?),
            (BlockKind::WHILE, Some(scalar)) => Head::While(self.add_test(scalar, None)?),
            (BlockKind::IF, Some(scalar)) => Head::If(self.add_test(scalar, None)?),
            (BlockKind::ELSE, None) => Head::Else,
            _ => bail!("unknown kind of control flow, {}", kind.0),
        };
        self.open.blocks.push(OpenBlock { head, body: Vec::new() });
        Ok(())
    }

    /// The superstep that reads the integer which steers a block, or tests whether it `equals` a number.
    pub fn add_test(&mut self, region: &Region, equals: Option<i64>) -> Result<usize> {
        let scalar = self.check_region(region)?;
        let name = &self.graph.variable(region).name;
        ensure!(scalar.len() == 1 && scalar.dtype().steers(), "a loop or a branch needs one integer of `{name}`");
        Ok(self.add_superstep(&format!("test {name}"), Work::Read(*region, equals)))
    }

    pub(super) fn end_block(&mut self) -> Result<()> {
        let Some(OpenBlock { head, body }) = self.open.blocks.pop() else { bail!("no loop or branch is open") };
        let node = match head {
            Head::Repeat(count) => Node::Repeat(count, body),
            Head::RepeatBy(test) => Node::RepeatBy(test, body),
            Head::While(test) => Node::While(test, body),
            Head::If(test) => Node::Branch(test, body, Vec::new()),
            Head::Else => match self.body().pop() {
                Some(Node::Branch(test, if_set, _)) => Node::Branch(test, if_set, body),
                _ => bail!("an else follows no branch"),
            },
        };
        self.body().push(node);
        Ok(())
    }
}
