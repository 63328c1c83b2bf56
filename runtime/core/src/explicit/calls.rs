//! Calls of the plugins' ops on a graph's tensors.

use super::{
    Action, Graph, Tensor,
    action::Kind,
    lowering::{Effects, Event, Lowering},
    tensor::Base,
};
use crate::{
    Array, Context, DType, Error, Fact, Outline, Pattern, Result, Values,
    graph::{Mapping, ProgramOperand, Source},
    keys::check_keys,
    plugins::Item,
};
use serde_json::Value as Json;
use std::{ops::Range, sync::Arc};
use tilerun_model::{bail, ensure, limits};

/// What an op is given.
#[derive(Clone)]
pub enum Argument {
    /// Any view.
    Dense(Tensor),
    /// For an op that takes a sparse matrix there.
    Sparse(SparseMatrix),
}

impl From<Tensor> for Argument {
    fn from(tensor: Tensor) -> Self {
        Self::Dense(tensor)
    }
}

/// A sparse matrix whose values, and perhaps whose pattern, are in a graph's tensors. Whenever they have changed, the
/// host encodes it anew for its op, at no cost in cycles.
#[derive(Clone)]
pub struct SparseMatrix {
    /// The pattern that the op is planned for.
    pub pattern: Arc<Pattern>,
    /// The blocks' values, in the pattern's order. It has room for those of that pattern.
    pub values: Tensor,
    /// If the pattern may change: a `ushort` row and column for each block, counted in blocks and in the order of the
    /// values. A row of 65,535 ends them early.
    pub positions: Option<Tensor>,
}

pub(super) struct Call {
    name: String,
    op: Item,
    options: Arc<str>,
    arguments: Vec<Argument>,
    /// Their variables.
    results: Vec<usize>,
    tiles: Range<usize>,
}

impl Argument {
    fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        let (first, second) = match self {
            Self::Dense(tensor) => (tensor, None),
            Self::Sparse(matrix) => (&matrix.values, matrix.positions.as_ref()),
        };
        [first].into_iter().chain(second)
    }

    fn fact(&self) -> Fact {
        let Self::Sparse(matrix) = self else {
            let tensor = self.tensors().next().expect("it is one tensor");
            return Fact::new(tensor.dtype(), tensor.shape().iter().copied());
        };
        let mut fact = Fact::new(matrix.values.dtype(), matrix.pattern.view().shape());
        fact.is_sparse = true;
        fact
    }
}

impl SparseMatrix {
    fn check(&self) -> Result<()> {
        let pattern = self.pattern.view();
        let count = pattern.value_count();
        ensure!(self.values.len() == count, "a sparse matrix needs {count} values, not {}", self.values.len());
        let suits =
            |positions: &Tensor| positions.dtype() == DType::Ushort && positions.len() == 2 * pattern.block_count();
        ensure!(self.positions.as_ref().is_none_or(suits), "a sparse matrix needs two ushort positions for each block");
        Ok(())
    }

    /// The matrix that these contents of its tensors stand for.
    pub(super) fn array(&self, mut values: Vec<u8>, positions: Option<Vec<u8>>) -> Result<Array> {
        let dtype = self.values.dtype();
        let Some(positions) = positions else {
            return Array::sparse(self.pattern.clone(), Values::from_bytes(dtype, &values));
        };
        let planned = self.pattern.view();
        let mut offsets = vec![0; planned.grid()[0] + 1];
        let mut columns = Vec::new();
        let mut last_row = 0;
        for &[a, b, c, d] in positions.as_chunks().0.iter().take_while(|position| position[..2] != [u8::MAX; 2]) {
            let row = usize::from(u16::from_ne_bytes([a, b]));
            ensure!(
                (last_row..offsets.len() - 1).contains(&row),
                "a sparse matrix's blocks are out of order or of range"
            );
            last_row = row;
            offsets[row + 1] += 1;
            columns.push(u16::from_ne_bytes([c, d]).into());
        }
        (1..offsets.len()).for_each(|row| offsets[row] += offsets[row - 1]);
        let pattern = Pattern::new(planned.shape(), planned.block(), offsets, columns)?;
        values.truncate(pattern.view().value_count() * dtype.size());
        Array::sparse(pattern, Values::from_bytes(dtype, &values))
    }
}

impl Graph {
    /// Calls an op on all the tiles. It returns the action that does so, and the results, which need no mapping.
    /// `options` is a JSON object. Reports call the step `name`.
    pub fn call(
        &mut self,
        name: &str,
        op: &str,
        arguments: &[Argument],
        options: Json,
    ) -> Result<(Action, Vec<Tensor>)> {
        self.call_on(0..self.target.all_tiles(), name, op, arguments, options)
    }

    /// Likewise, on some tiles.
    pub fn call_on(
        &mut self,
        tiles: Range<usize>,
        name: &str,
        op: &str,
        arguments: &[Argument],
        options: Json,
    ) -> Result<(Action, Vec<Tensor>)> {
        self.check_tiles(&tiles)?;
        let (item, facts) = self.results_of(op, arguments, &options).context(|| op)?;
        let first = self.variables.len();
        let mut results = Vec::new();
        for fact in facts {
            ensure!(!fact.is_sparse, "{op}: a sparse result cannot be a tensor of the graph");
            results.push(self.add_unplaced(name, fact.dtype, &fact.fixed_shape()?, tiles.clone())?);
        }
        self.calls.push(Call {
            name: name.into(),
            op: item,
            options: options.to_string().into(),
            arguments: arguments.into(),
            results: (first..self.variables.len()).collect(),
            tiles,
        });
        Ok((Kind::Call(self.identity, self.calls.len() - 1).into(), results))
    }

    fn results_of(&self, op: &str, arguments: &[Argument], options: &Json) -> Result<(Item, Vec<Fact>)> {
        let (item, info) = self.plugins.op(op)?;
        ensure!(info.input_counts().contains(&arguments.len()), "it cannot take {} inputs", arguments.len());
        check_keys(options, &info.options, "option", &mut Vec::new()).map_err(|(_, error)| error)?;
        for argument in arguments {
            argument.tensors().try_for_each(|tensor| self.check_own(tensor))?;
            match argument {
                Argument::Dense(tensor) => _ = limits::element_count(tensor.shape())?,
                Argument::Sparse(matrix) => matrix.check()?,
            }
        }
        let facts =
            serde_json::to_string(&arguments.iter().map(Argument::fact).collect::<Vec<_>>()).map_err(Error::new)?;
        let Some(results) = self.plugins.op_handle(item).outputs(&options.to_string(), &facts)? else {
            bail!("it has no shape rule, which an explicit graph needs");
        };
        Ok((item, results))
    }
}

impl Lowering<'_> {
    /// Makes a step of a call.
    pub(super) fn lower_call(&mut self, call: &Call) -> Result<(usize, Effects)> {
        let mut effects = Effects::default();
        call.arguments
            .iter()
            .flat_map(Argument::tensors)
            .for_each(|tensor| effects.note(&tensor.pieces(), true, false));
        call.results.iter().for_each(|&result| effects.overwrite(result));

        let op = &self.graph.plugins.loaded()[call.op.plugin].manifest.ops[call.op.index].name;
        self.builder.move_to(call.tiles.clone())?;
        // A variable may have changed since an earlier call, and that may not have run at all.
        self.builder.forget_results()?;
        let step = self.begin_step(op, &call.name, call.arguments.len())?;
        let planned = self.plan_call(call);
        planned.context(|| self.builder.current_step().heading.label.clone())?;
        Ok((step, effects))
    }

    fn plan_call(&mut self, call: &Call) -> Result<()> {
        let operands = call.arguments.iter().map(|argument| self.operand(argument)).collect::<Result<Vec<_>>>()?;
        let inputs = self.builder.handles(&operands);
        let first_new = self.builder.graph.variables.len();
        let own = self.builder.op_call(call.op, call.options.clone());
        let mut results = Vec::new();
        self.builder.apply_op(&own, &inputs, &mut results)?;

        for (result, &variable) in self.builder.operands(&results).into_iter().zip(&call.results) {
            let graph = &self.builder.graph;
            let is_own =
                |number: &usize| *number >= first_new && matches!(graph.variables[*number].source, Source::Computed);
            let is_taken = |number: usize| call.results.iter().any(|&other| self.slots[other] == Some(number as u32));
            let may_stay = graph.is_whole(&result.values) && self.graph.variables[variable].placement.is_empty();
            match result.variable().filter(|number| may_stay && is_own(number) && !is_taken(*number)) {
                Some(number) => self.slots[variable] = Some(number as u32),
                None => {
                    let to =
                        tilerun_sdk::Tensor::whole(self.slot(variable)?, result.values.dtype(), result.values.shape());
                    self.add_plan(|lowering| {
                        lowering.builder.copy("place the result", &[[*result.values.region(), *to.region()]])
                    })?;
                }
            }
        }
        Ok(())
    }

    fn operand(&mut self, argument: &Argument) -> Result<ProgramOperand> {
        let tensor = match argument {
            Argument::Dense(tensor) => tensor,
            Argument::Sparse(matrix) => return self.sparse_operand(matrix),
        };
        let whole = |variable| tilerun_sdk::Tensor::whole(variable, tensor.dtype(), tensor.shape());
        let values = match tensor.base {
            Base::Variable(variable) if !tensor.is_empty() => {
                let mut region = *whole(self.slot(variable)?).region();
                region.offset = tensor.offset;
                region.strides[..tensor.strides.len()].copy_from_slice(&tensor.strides);
                // An op that maps its input has to map all of the variable, once.
                let found = self.builder.graph.variable(&region);
                let is_all = tensor.len() == found.len() && !tensor.strides.contains(&0);
                if !is_all && matches!(found.mapping, Mapping::None) {
                    self.builder.place(region.variable as usize)?;
                }
                self.builder.graph.tensor(&region)
            }
            _ => {
                let joined = self.builder.add_variable("an op's joined input", tensor.dtype(), tensor.shape())?;
                self.spares.push(joined.region().variable as usize);
                let pairs = tensor
                    .pieces()
                    .iter()
                    .map(|piece| self.pair(piece, joined.region().variable))
                    .collect::<Result<Vec<_>>>()?;
                self.add_plan(|lowering| lowering.builder.copy("join a view", &pairs))?;
                joined
            }
        };
        Ok(ProgramOperand { pattern: None, values })
    }

    fn sparse_operand(&mut self, matrix: &SparseMatrix) -> Result<ProgramOperand> {
        let dtype = matrix.values.dtype();
        let name = format!("sparse matrix {}", self.sparse_inputs.len());
        let operand = self.builder.add_input(&name.as_str().into(), &Outline::sparse(dtype, matrix.pattern.clone()))?;
        let zeros = Values::zeros(dtype, matrix.values.len());
        self.sparse_inputs.push((name, Array::sparse(matrix.pattern.clone(), zeros)?));
        let pattern = operand.pattern.expect("the input is sparse");
        let tensors: Vec<_> = [&matrix.values].into_iter().chain(&matrix.positions).collect();
        let event = Event::Encode { matrix: matrix.clone(), pattern, last: None };
        self.add_plan(|lowering| lowering.add_event("encode", event, &tensors))?;
        Ok(operand)
    }
}
