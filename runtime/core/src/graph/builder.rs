//! Builds a graph from what planners ask for, trusting none of it. This file has variables and their mappings.

use super::{Geometry, Graph, Mapping, Node, Operand, Source, Stage, Variable, Work};
use crate::{DType, Error, Plugins, Result, Target, Values, plugins::attempt};
use std::ops::Range;
use tilerun_abi::{BlockKind, NONE, Object, RANK, Region};
use tilerun_model::{bail, ensure, limits};
use tilerun_sdk::Tensor;

pub(crate) struct Builder<'a> {
    pub graph: Graph,
    pub geometry: Geometry,
    pub(super) plugins: &'a Plugins,
    /// One more than the largest row of each selection.
    selection_bounds: Vec<usize>,
    pub(super) open: OpenStage,
}

/// The step being planned.
#[derive(Default)]
pub(super) struct OpenStage {
    pub plugin: usize,
    pub first_variable: usize,
    pub first_superstep: usize,
    /// Variables that it has mapped.
    pub mapped: Vec<usize>,
    /// The patterns that it was given and has not allowed to change.
    pub fixed_patterns: Vec<usize>,
    /// Its unfinished loops and branches, the innermost last: kind, count or superstep, and body.
    pub blocks: Vec<(BlockKind, u64, Vec<Node>)>,
    pub outputs: Vec<Operand>,
    /// The first mistake that its planner made.
    pub error: Option<Error>,
    /// The last answer to a planner's `pieces`.
    pub pieces: Vec<usize>,
}

impl<'a> Builder<'a> {
    pub fn new(target: Target, plugins: &'a Plugins) -> Self {
        let graph = Graph {
            target,
            plugins: plugins.loaded().to_vec(),
            contexts: plugins.loaded().iter().map(|_| None).collect(),
            variables: Vec::new(),
            selections: Vec::new(),
            patterns: Vec::new(),
            encoders: Vec::new(),
            supersteps: Vec::new(),
            stages: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
        };
        Self { graph, geometry: Geometry::default(), plugins, selection_bounds: Vec::new(), open: OpenStage::default() }
    }

    /// Adds a step. `plan` builds it on behalf of `plugin`, and gives its outputs to [`add_output`](Self::add_output).
    pub fn stage(
        &mut self,
        stage: Stage,
        plugin: usize,
        inputs: &[Operand],
        plan: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Vec<Operand>> {
        self.graph.stages.push(stage);
        self.open = OpenStage {
            plugin,
            first_variable: self.graph.variables.len(),
            first_superstep: self.graph.supersteps.len(),
            fixed_patterns: inputs.iter().filter_map(|input| input.pattern).collect(),
            ..OpenStage::default()
        };
        let planned = plan(self);
        // A planner that was handed a dud after its first mistake may have failed for that reason alone.
        self.open.error.take().map_or(planned, Err)?;
        ensure!(self.open.blocks.is_empty(), "the planner left a loop or a branch open");

        for pattern in std::mem::take(&mut self.open.fixed_patterns) {
            let op = self.current_stage().op.clone();
            self.graph.patterns[pattern].fixed_by.get_or_insert(op);
        }
        if !self.graph.target.is_host() {
            self.variables_on_tiles()
                .into_iter()
                .try_for_each(|variable| self.graph.place(variable, &mut self.geometry))?;
        }
        Ok(std::mem::take(&mut self.open.outputs))
    }

    /// The variables that the open step needs on the chip.
    fn variables_on_tiles(&self) -> Vec<usize> {
        let mut variables = self.open.mapped.clone();
        variables
            .extend(self.open.outputs.iter().filter(|output| output.pattern.is_none()).filter_map(Operand::variable));
        for superstep in &self.graph.supersteps[self.open.first_superstep..] {
            // Only a copy's source has to be there: it may be a transfer to the host.
            let step = if matches!(superstep.work, Work::Copy(_)) {
                2
            } else if matches!(superstep.work, Work::CopyRows(_)) {
                3
            } else {
                1
            };
            // A constant that only vertices read needs no home: each of their tiles has a copy.
            let needs_home = |region: &&Region| {
                !matches!(
                    (&superstep.work, &self.graph.variable(region).source),
                    (Work::Compute(_), Source::Constant(_))
                )
            };
            let regions = superstep.work.regions().iter().step_by(step).filter(needs_home);
            variables.extend(regions.map(|region| region.variable as usize));
        }
        variables
    }

    pub fn current_stage(&mut self) -> &mut Stage {
        self.graph.stages.last_mut().expect("planners run only inside a step")
    }

    /// What a plugin keeps for this program.
    pub(super) fn context(&mut self, plugin: usize) -> Result<&Object> {
        match &mut self.graph.contexts[plugin] {
            Some(context) => Ok(context),
            slot => {
                let (target, mut context) =
                    (serde_json::to_string(&self.graph.target).map_err(Error::new)?, Object::default());
                attempt(|error| {
                    self.graph.plugins[plugin].table.new_context()(target.as_str().into(), &mut context, error)
                })?;
                Ok(slot.insert(context))
            }
        }
    }

    pub fn add_variable(&mut self, name: &str, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        limits::element_count(shape).map_err(|cause| Error::new(format_args!("`{name}`: {cause}")))?;
        let (name, source, mapping) = (name.into(), Source::Computed, Mapping::None);
        self.graph.variables.push(Variable { name, dtype, shape: shape.to_vec(), source, mapping });
        Ok(Tensor::whole(self.graph.variables.len() as u32 - 1, dtype, shape))
    }

    /// A variable that the open step made and has not yet given a source.
    pub(super) fn fresh_variable(&mut self, variable: u32) -> Result<&mut Variable> {
        let is_new = variable as usize >= self.open.first_variable;
        match self.graph.variables.get_mut(variable as usize) {
            Some(found) if is_new && matches!(found.source, Source::Computed) => Ok(found),
            Some(found) => bail!("`{}` already has its content; use a new variable", found.name),
            None => bail!("there is no variable {variable}"),
        }
    }

    pub(super) fn set_constant(&mut self, variable: u32, bytes: &[u8]) -> Result<()> {
        let variable = self.fresh_variable(variable)?;
        ensure!(
            bytes.len() == variable.bytes(),
            "`{}` holds {} bytes, not {}",
            variable.name,
            variable.bytes(),
            bytes.len()
        );
        variable.source = Source::Constant(Values::from_bytes(variable.dtype, bytes));
        Ok(())
    }

    pub(super) fn add_selection(&mut self, rows: &[u32]) -> u32 {
        self.selection_bounds.push(rows.iter().max().map_or(0, |&row| row as usize + 1));
        self.graph.selections.push(rows.to_vec());
        self.graph.selections.len() as u32 - 1
    }

    /// Checks that a region is well formed and lies inside its variable. Everything that runs relies on this.
    pub(super) fn check_region(&self, region: &Region) -> Result<Tensor> {
        let Some(variable) = self.graph.variables.get(region.variable as usize) else {
            bail!("a tensor is not of this graph");
        };
        let (rank, name) = (region.rank as usize, &variable.name);
        let well_formed = rank <= RANK
            && (rank..RANK).all(|axis| region.shape[axis] == 0 && region.strides[axis] == 0)
            && region
                .shape
                .iter()
                .try_fold(1usize, |count, &size| count.checked_mul(size.max(1)))
                .is_some_and(|count| count <= limits::ELEMENTS);
        ensure!(well_formed, "a view of `{name}` is malformed or too large");

        let mut extents = region.shape;
        if region.selection != NONE {
            let rows = self.graph.selections.get(region.selection as usize);
            let end = region.selection_start as usize + region.shape[0];
            ensure!(
                rank > 0 && rows.is_some_and(|rows| end <= rows.len()),
                "a view of `{name}` overruns its selection"
            );
            extents[0] = self.selection_bounds[region.selection as usize];
        }
        let tensor = self.graph.tensor(region);
        let reach =
            |last: usize, axis: usize| last.saturating_add((extents[axis] - 1).saturating_mul(region.strides[axis]));
        ensure!(
            tensor.is_empty() || (0..rank).fold(region.offset, reach) < variable.len(),
            "a view reaches outside `{name}`"
        );
        Ok(tensor)
    }

    pub(super) fn check_tile(&self, tile: usize) -> Result<()> {
        let tiles = self.graph.target.tiles;
        ensure!(tile < tiles, "there is no tile {tile}: the target has {tiles}");
        Ok(())
    }

    pub fn map(&mut self, region: &Region, tile: usize) -> Result<()> {
        self.check_region(region)?;
        self.check_tile(tile)?;
        if self.graph.target.is_host() || self.graph.variable(region).mapping.index().is_some() {
            return Ok(());
        }
        let boxes = self.geometry.areas(&self.graph, region).into_iter().flat_map(|area| area.into_boxes());
        let boxes = boxes.map(|area| (area, tile));
        match &mut self.graph.variables[region.variable as usize].mapping {
            Mapping::Open(open) => open.extend(boxes),
            mapping => {
                *mapping = Mapping::Open(boxes.collect());
                self.open.mapped.push(region.variable as usize);
            }
        }
        Ok(())
    }

    pub(super) fn is_mapped(&self, variable: u32) -> bool {
        self.graph.variables.get(variable as usize).is_some_and(|found| !matches!(found.mapping, Mapping::None))
    }

    /// Places the region's variable for good, and visits the windows of the region that each lie on one tile.
    pub fn pieces(&mut self, region: &Region, visit: impl FnMut(usize, &[Range<usize>])) -> Result<()> {
        self.check_region(region)?;
        self.graph.place(region.variable as usize, &mut self.geometry)?;
        self.graph.pieces(region, &mut self.geometry, visit);
        Ok(())
    }
}
