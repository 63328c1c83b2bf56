//! Builds a graph from what planners ask for, trusting none of it. This file has variables and their mappings.

use super::{
    Area, Geometry, Handle, Mapping, Node, PlanMaker, ProgramGraph, ProgramOperand, Source, Variable, Weights, Work,
    check_planning_memory, handles::Layouts, mapping::KnownMappings, sharing::SharedPlans, supersteps::OpenBlock,
};
use crate::{Context, DType, Engine, Error, Plugins, Result, Target, Values};
use foldhash::HashMap;
use std::{cell::OnceCell, ops::Range, sync::Arc};
use tilerun_abi::{NONE, Object, RANK, Region};
use tilerun_model::{bail, ensure, limits};
use tilerun_sdk::Tensor;

pub(crate) struct Builder<'a> {
    pub graph: ProgramGraph,
    pub geometry: Geometry,
    pub(super) plugins: &'a Plugins,
    /// The target as far as packed forms and notes depend on it, once one has been asked for.
    pub(super) kept_for: OnceCell<Arc<Target>>,
    /// The target as plugins are given it, once one has been.
    pub(super) target_json: String,
    /// One more than the largest row of each selection.
    selection_bounds: Vec<usize>,
    /// The step that is being planned.
    pub(super) step: usize,
    pub(super) open: OpenPlan,
    pub(super) known_mappings: KnownMappings,
    pub(super) shared_plans: SharedPlans,
    pub(super) layouts: Layouts,
    /// The whole variable that each view has been copied to.
    pub(super) copies_of_views: HashMap<Tensor, Handle>,
    /// The first step of each chip after the first.
    pub chip_starts: Vec<usize>,
    pub weights: Weights,
}

/// The plan being made. A step has its op's, and one for each view that the runtime copies for it. An op that is
/// called by another has its own, which then joins its caller's.
#[derive(Default)]
pub(super) struct OpenPlan {
    pub plugin: usize,
    /// How many callers it has above it.
    pub depth: usize,
    pub first_variable: usize,
    pub first_superstep: usize,
    pub first_encoder: usize,
    /// Variables that it has mapped.
    pub mapped: Vec<usize>,
    /// The patterns that it was given and has not allowed to change.
    pub fixed_patterns: Vec<usize>,
    pub body: Vec<Node>,
    /// Whether it cannot serve a like step: it runs an earlier step's compute set, or calls an op that shares no plans.
    pub is_unique: bool,
    /// The earliest encoder whose state a vertex is given.
    pub first_prepared: Option<usize>,
    /// A pattern, and what its planner says that it has in common with others.
    pub likeness: Option<(usize, u64)>,
    /// Its unfinished loops and branches, the innermost last.
    pub blocks: Vec<OpenBlock>,
    pub outputs: Vec<ProgramOperand>,
    /// The first mistake that its planner made.
    pub error: Option<Error>,
    /// The input that its planner refused for being sparse or dense.
    pub blamed_input: Option<usize>,
    /// The last answer to a planner's `pieces`.
    pub pieces: Vec<usize>,
    /// The last answer to a planner's `call_op`.
    pub called_outputs: Vec<tilerun_abi::Operand>,
}

impl OpenPlan {
    pub fn note_prepared(&mut self, encoder: usize) {
        self.first_prepared = Some(self.first_prepared.map_or(encoder, |first| first.min(encoder)));
    }
}

impl<'a> Builder<'a> {
    pub fn new(target: Target, engine: &'a Engine) -> Self {
        let plugins = engine.plugins();
        let graph = ProgramGraph {
            threads: Arc::new(engine.threads(target.threads)),
            planned_tile_bytes: target.tile_bytes,
            planned_tiles: 0..target.tiles,
            target,
            plugins: plugins.loaded().to_vec(),
            contexts: plugins.loaded().iter().map(|_| None).collect(),
            variables: Vec::new(),
            selections: Vec::new(),
            patterns: Vec::new(),
            encoders: Vec::new(),
            supersteps: Vec::new(),
            steps: Vec::new(),
            kept_by_loops: Default::default(),
            deliveries: Vec::new(),
            variable_stand_ins: Vec::new(),
            encoder_stand_ins: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
        };
        Self {
            graph,
            geometry: Geometry::default(),
            plugins,
            kept_for: OnceCell::new(),
            target_json: String::new(),
            selection_bounds: Vec::new(),
            step: 0,
            open: OpenPlan::default(),
            known_mappings: KnownMappings::default(),
            shared_plans: SharedPlans::default(),
            layouts: Layouts::default(),
            copies_of_views: HashMap::default(),
            chip_starts: Vec::new(),
            weights: Weights::default(),
        }
    }

    /// Makes room for so many steps and tensors, so that its lists need not grow.
    pub fn reserve(&mut self, steps: usize, tensors: usize) {
        self.graph.steps.reserve(steps);
        self.graph.variables.reserve(tensors);
        self.graph.variable_stand_ins.reserve(tensors + steps);
    }

    /// Adds to the current step what `plan` builds on behalf of `plugin`, and returns what that gave to
    /// [`add_output`](Self::add_output).
    pub fn add_plan(
        &mut self,
        plugin: usize,
        inputs: &[ProgramOperand],
        plan: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Vec<ProgramOperand>> {
        self.make_plan(plugin, inputs, 0, plan)?;
        self.graph.steps[self.step].body.extend_from_slice(&self.open.body);
        Ok(std::mem::take(&mut self.open.outputs))
    }

    /// Opens a plan, has `plan` build it, and places its variables.
    pub(super) fn make_plan(
        &mut self,
        plugin: usize,
        inputs: &[ProgramOperand],
        depth: usize,
        plan: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.open_plan(plugin, inputs, depth)?;
        let planned = plan(self);
        // A planner that was handed a dud after its first mistake may have failed for that reason alone.
        self.open.error.take().map_or(planned, Err)?;
        self.close_plan()
    }

    /// Opens a plan that the runtime builds itself, until [`close_own_plan`](Self::close_own_plan).
    pub fn open_own_plan(&mut self) -> Result<()> {
        self.open_plan(PlanMaker::Runtime.plugin(), &[], 0)
    }

    /// Adds that plan to the current step.
    pub fn close_own_plan(&mut self) -> Result<()> {
        self.close_plan()?;
        self.graph.steps[self.step].body.append(&mut self.open.body);
        Ok(())
    }

    fn open_plan(&mut self, plugin: usize, inputs: &[ProgramOperand], depth: usize) -> Result<()> {
        /// What a planner may keep of its own for one step, which the runtime cannot count.
        const CHIP_PLANNER_BYTES: usize = 128 << 10;
        const HOST_PLANNER_BYTES: usize = 8 << 10;

        crate::checkpoint()?;
        check_planning_memory(if self.graph.target.is_host() { HOST_PLANNER_BYTES } else { CHIP_PLANNER_BYTES })?;
        self.open = OpenPlan {
            plugin,
            depth,
            first_variable: self.graph.variables.len(),
            first_superstep: self.graph.supersteps.len(),
            first_encoder: self.graph.encoders.len(),
            fixed_patterns: inputs.iter().filter_map(|input| input.pattern).collect(),
            ..OpenPlan::default()
        };
        Ok(())
    }

    fn close_plan(&mut self) -> Result<()> {
        ensure!(self.open.blocks.is_empty(), "the planner left a loop or a branch open");
        for pattern in std::mem::take(&mut self.open.fixed_patterns) {
            let heading = self.current_step().heading.clone();
            self.graph.patterns[pattern].fixed_by.get_or_insert(heading);
        }
        if !self.graph.target.is_host() {
            self.variables_on_tiles().into_iter().try_for_each(|variable| self.place(variable))?;
        }
        Ok(())
    }

    pub fn place(&mut self, variable: usize) -> Result<()> {
        self.graph.place(variable, &mut self.geometry, &mut self.known_mappings)
    }

    /// The variables that the open plan needs on the chip.
    fn variables_on_tiles(&self) -> Vec<usize> {
        let mut variables = self.open.mapped.clone();
        let dense_outputs = self.open.outputs.iter().filter(|output| output.pattern.is_none());
        let needing_tiles = dense_outputs.filter(|output| !self.can_be_placed_later(&output.values));
        variables.extend(needing_tiles.filter_map(ProgramOperand::variable));
        for superstep in &self.graph.supersteps[self.open.first_superstep..] {
            // A literal that only vertices read needs no home: each of their tiles has a copy.
            let needs_home = |region: &&Region| {
                !matches!(
                    (&superstep.work, &self.graph.variable(region).source),
                    (Work::Compute(_), Source::Literal(_))
                )
            };
            let regions = superstep.work.regions_on_tiles().into_iter().filter(needs_home);
            variables.extend(regions.map(|region| region.variable as usize));
        }
        variables
    }

    /// Whether a view has each element of an input or a constant once, so that a later step which maps the view maps
    /// the variable. Weights that are only reshaped or permuted can then still lie as their product prefers.
    fn can_be_placed_later(&self, view: &Tensor) -> bool {
        let mut axes: Vec<_> = (0..view.rank()).collect();
        axes.sort_by_key(|&axis| std::cmp::Reverse(view.strides()[axis]));
        matches!(self.graph.variable(view.region()).source, Source::Input | Source::Constant(_))
            && self.graph.is_whole(&view.permute(&axes))
    }

    /// What a plugin keeps for this program.
    pub(super) fn context(&mut self, plugin: usize) -> Result<&Object> {
        if self.graph.contexts[plugin].is_none() {
            if self.target_json.is_empty() {
                self.target_json = serde_json::to_string(&self.graph.planned_target()).map_err(Error::new)?;
            }
            let context = self.graph.plugins[plugin].new_context(&self.graph.target, &self.target_json)?;
            self.graph.contexts[plugin] = Some(context);
        }
        Ok(self.graph.contexts[plugin].as_ref().expect("it was just made"))
    }

    pub fn add_variable(&mut self, name: impl Into<Arc<str>>, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let name = name.into();
        limits::element_count(shape).context(|| format!("`{name}`"))?;
        let variable = Variable { name, dtype, shape: shape.into(), source: Source::Computed, mapping: Mapping::None };
        self.graph.variables.push(variable);
        Ok(Tensor::whole(self.graph.variables.len() as u32 - 1, dtype, shape))
    }

    /// A variable that the open plan made and has not yet given a source.
    pub(super) fn fresh_variable(&mut self, variable: u32) -> Result<&mut Variable> {
        let is_new = variable as usize >= self.open.first_variable;
        match self.graph.variables.get_mut(variable as usize) {
            Some(found) if is_new && matches!(found.source, Source::Computed) => Ok(found),
            Some(found) => bail!("`{}` already has its content; use a new variable", found.name),
            None => bail!("there is no variable {variable}"),
        }
    }

    pub fn set_literal(&mut self, variable: u32, bytes: &[u8]) -> Result<()> {
        check_planning_memory(bytes.len())?;
        let variable = self.fresh_variable(variable)?;
        ensure!(
            bytes.len() == variable.bytes(),
            "`{}` holds {} bytes, not {}",
            variable.name,
            variable.bytes(),
            bytes.len()
        );
        variable.source = Source::Literal(Values::from_bytes(variable.dtype, bytes));
        Ok(())
    }

    pub(super) fn add_selection(&mut self, rows: &[u32]) -> Result<u32> {
        // The race check keeps a sorted copy.
        check_planning_memory(2 * size_of_val(rows))?;
        self.selection_bounds.push(rows.iter().max().map_or(0, |&row| row as usize + 1));
        self.graph.selections.push(rows.to_vec());
        Ok(self.graph.selections.len() as u32 - 1)
    }

    /// Checks that a region is well formed and lies inside its variable. Everything that runs relies on this.
    pub(super) fn check_region(&self, region: &Region) -> Result<Tensor> {
        let Some(variable) = self.graph.variables.get(region.variable as usize) else {
            bail!("a tensor is not of this graph");
        };
        let rank = region.rank as usize;
        let name = &variable.name;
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

    /// The number among all the target's tiles of one that a planner names.
    pub(super) fn tile_of_target(&self, tile: usize) -> Result<usize> {
        let tiles = &self.graph.planned_tiles;
        ensure!(tile < tiles.len(), "there is no tile {tile}: the target has {}", tiles.len());
        Ok(tiles.start + tile)
    }

    pub fn map(&mut self, region: &Region, tile: usize) -> Result<()> {
        self.check_region(region)?;
        let tile = self.tile_of_target(tile)?;
        if self.graph.target.is_host() || self.graph.variable(region).mapping.index().is_some() {
            return Ok(());
        }
        let boxes = self.geometry.areas(&self.graph, region).into_iter().flat_map(|area| area.into_boxes());
        let boxes: Vec<(Area, usize)> = boxes.map(|area| (area, tile)).collect();
        check_planning_memory(2 * size_of_val(boxes.as_slice()))?;
        match &mut self.graph.variables[region.variable as usize].mapping {
            Mapping::Open(open) => open.extend(boxes),
            mapping => {
                *mapping = Mapping::Open(boxes);
                self.open.mapped.push(region.variable as usize);
            }
        }
        Ok(())
    }

    pub(super) fn is_mapped(&self, variable: u32) -> bool {
        self.graph.variables.get(variable as usize).is_some_and(|found| !matches!(found.mapping, Mapping::None))
    }

    /// Places the region's variable for good, and visits the windows of the region that each lie on one tile.
    pub fn pieces(&mut self, region: &Region, mut visit: impl FnMut(usize, &[Range<usize>])) -> Result<()> {
        self.check_region(region)?;
        self.place(region.variable as usize)?;
        // What lies on another chip is worked on by the like tile of this one.
        let own = &self.graph.planned_tiles;
        let as_planned = |tile: usize| if own.contains(&tile) { tile - own.start } else { tile % own.len() };
        self.graph.pieces(region, &mut self.geometry, |tile, ranges| visit(as_planned(tile), ranges));
        Ok(())
    }
}
