//! Branches and loops whose bodies are steps, planned in place.

use super::{Builder, Node, ProgramOperand, sharing::PlanMaker};
use crate::{Error, ErrorKind, Result};
use tilerun_model::ensure;
use tilerun_sdk::Tensor;

impl Builder<'_> {
    /// Makes the current step a branch. `plan` adds the steps of side 0, for a flag that is set, or of side 1.
    pub fn add_branch(
        &mut self,
        flag: ProgramOperand,
        plan: impl Fn(usize, &mut Self) -> Result<Vec<ProgramOperand>>,
    ) -> Result<Vec<ProgramOperand>> {
        let test = self.add_placed_test(&dense(&[flag])?[0])?;
        let (first_steps, first) = self.add_body(|builder| plan(0, builder))?;
        let (second_steps, second) = self.add_body(|builder| plan(1, builder))?;
        let results = self.variables_like("chosen", &first)?;
        let if_set = [vec![first_steps], self.assign(&first, &results)?].concat();
        let if_clear = [vec![second_steps], self.assign(&second, &results)?].concat();
        self.current_step().body.push(Node::Branch(test, if_set, if_clear));
        Ok(operands(&results))
    }

    /// Makes the current step a loop. `plan` adds the steps that make the next state from one, which starts as `first`
    /// and leads with the flag.
    pub fn add_loop(
        &mut self,
        first: &[ProgramOperand],
        plan: impl FnOnce(&mut Self, &[ProgramOperand]) -> Result<Vec<ProgramOperand>>,
    ) -> Result<Vec<ProgramOperand>> {
        let first = dense(first)?;
        let state = self.variables_like("carried", &first)?;
        let start = self.assign(&first, &state)?;
        let test = self.add_placed_test(&state[0])?;
        let (steps, next) = self.add_body(|builder| plan(builder, &operands(&state)))?;

        let mut body = vec![steps];
        let (mut changed, kept): (Vec<_>, Vec<_>) =
            next.into_iter().zip(state.iter().copied()).filter(|(next, old)| next != old).unzip();
        // One superstep cannot both read a variable and write it.
        let is_state = |view: &Tensor| state.iter().any(|old| old.region().variable == view.region().variable);
        if changed.iter().any(is_state) {
            let spares = self.variables_like("next", &changed)?;
            body.extend(self.assign(&changed, &spares)?);
            changed = spares;
        }
        body.extend(self.assign(&changed, &kept)?);
        self.current_step().body.extend(start.into_iter().chain([Node::While(test, body)]));
        Ok(operands(&state))
    }

    /// Has `plan` add steps that run only as part of the current one.
    ///
    /// Ops and copies of views keep what they computed for later steps. A body may run any number of times, so it
    /// shares none of that with the steps around it.
    fn add_body(&mut self, plan: impl FnOnce(&mut Self) -> Result<Vec<ProgramOperand>>) -> Result<(Node, Vec<Tensor>)> {
        let outer_step = self.step;
        let first_step = self.graph.steps.len();
        let no_contexts = self.graph.plugins.iter().map(|_| None).collect();
        let outer_contexts = std::mem::replace(&mut self.graph.contexts, no_contexts);
        let outer_copies = std::mem::take(&mut self.copies_of_views);
        let results = plan(self)?;
        self.copies_of_views = outer_copies;
        self.step = outer_step;
        let inner_contexts = std::mem::replace(&mut self.graph.contexts, outer_contexts);
        for plugin in (0..inner_contexts.len()).filter(|&plugin| inner_contexts[plugin].is_some()) {
            self.context(plugin)?;
        }
        let steps = &mut self.graph.steps;
        let own = (first_step..steps.len()).filter(|&step| !std::mem::replace(&mut steps[step].is_nested, true));
        Ok((Node::Steps(own.collect()), dense(&results)?))
    }

    fn variables_like(&mut self, name: &str, tensors: &[Tensor]) -> Result<Vec<Tensor>> {
        tensors.iter().map(|tensor| self.add_variable(name, tensor.dtype(), tensor.shape())).collect()
    }

    /// The supersteps that copy each of `from` to its place in `to`.
    fn assign(&mut self, from: &[Tensor], to: &[Tensor]) -> Result<Vec<Node>> {
        if let Some((from, to)) = from.iter().zip(to).find(|(from, to)| from.shape() != to.shape()) {
            let message = format!(
                "a result may have shape {:?} or {:?}, depending on values, which only the host can run",
                to.shape(),
                from.shape()
            );
            return Err(Error::new(message).with_kind(ErrorKind::Unsupported));
        }
        let pairs: Vec<_> = from.iter().zip(to).map(|(from, to)| [*from.region(), *to.region()]).collect();
        self.make_plan(PlanMaker::Runtime.plugin(), &[], 0, |builder| {
            operands(to).into_iter().for_each(|output| builder.add_output(output));
            builder.copy("hand on", &pairs)
        })?;
        Ok(std::mem::take(&mut self.open.body))
    }

    fn add_placed_test(&mut self, flag: &Tensor) -> Result<usize> {
        let mut test = 0;
        self.make_plan(PlanMaker::Runtime.plugin(), &[], 0, |builder| {
            builder.add_test(flag.region(), None).map(|added| test = added)
        })?;
        Ok(test)
    }
}

fn dense(operands: &[ProgramOperand]) -> Result<Vec<Tensor>> {
    let are_dense = operands.iter().all(|operand| operand.pattern.is_none());
    ensure!(are_dense, "a branch or a loop cannot hand on a sparse matrix");
    Ok(operands.iter().map(|operand| operand.values).collect())
}

fn operands(tensors: &[Tensor]) -> Vec<ProgramOperand> {
    tensors.iter().map(|&values| ProgramOperand { pattern: None, values }).collect()
}
