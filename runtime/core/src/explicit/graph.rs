//! A graph's variables and their tiles.

use super::{
    calls::Call,
    pieces::Piece,
    placement::{Placement, gather_runs},
    tensor::{Base, Tensor},
    vertices::{RecordedSet, RecordedVertex},
};
use crate::{Context, DType, Plugins, Result, Target, Values};
use std::{
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};
use tilerun_model::{ensure, limits};

/// Variables, compute sets and calls of ops, for one target.
pub struct Graph {
    pub(super) identity: u64,
    pub(super) target: Target,
    pub(super) plugins: Plugins,
    pub(super) variables: Vec<Variable>,
    /// What some variables hold before the first run.
    pub(super) first_values: Vec<(Tensor, Values)>,
    pub(super) sets: Vec<RecordedSet>,
    pub(super) vertices: Vec<RecordedVertex>,
    pub(super) calls: Vec<Call>,
}

pub(super) struct Variable {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// Those of a constant.
    pub values: Option<Values>,
    pub placement: Placement,
    /// The tiles over which it is spread if it is never mapped, and no op puts it elsewhere. Without them that is an error.
    pub default_tiles: Option<Range<usize>>,
    /// Whether the host reads or writes it between runs.
    pub is_kept: bool,
}

impl Graph {
    /// An empty graph, whose vertices and ops come from `plugins`.
    pub fn new(target: Target, plugins: Plugins) -> Result<Self> {
        static GRAPHS: AtomicU64 = AtomicU64::new(0);
        target.check()?;
        ensure!(!target.is_host(), "an explicit graph needs a target with tiles, such as mk2");
        Ok(Self {
            identity: GRAPHS.fetch_add(1, Relaxed),
            target,
            plugins,
            variables: Vec::new(),
            first_values: Vec::new(),
            sets: Vec::new(),
            vertices: Vec::new(),
            calls: Vec::new(),
        })
    }

    /// What it is for.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// Its plugins, to which more can be added at any time.
    pub fn plugins_mut(&mut self) -> &mut Plugins {
        &mut self.plugins
    }

    /// A variable, which starts as zeros. All its elements have to be mapped if any program uses it.
    pub fn add_variable(&mut self, name: &str, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        // A variable has no more axes than a region, but a view may.
        let own_shape = if shape.len() > limits::RANK { vec![shape.iter().product()] } else { shape.into() };
        limits::element_count(&own_shape).context(|| format!("`{name}`"))?;
        let base = Base::Variable(self.variables.len());
        self.variables.push(Variable {
            name: name.into(),
            dtype,
            shape: own_shape,
            values: None,
            placement: Placement::default(),
            default_tiles: None,
            is_kept: false,
        });
        Ok(Tensor::whole(self.identity, dtype, base, shape))
    }

    /// A variable that need not be mapped. It then lies as the first op that reads it prefers, or evenly over `tiles`.
    pub fn add_unplaced(&mut self, name: &str, dtype: DType, shape: &[usize], tiles: Range<usize>) -> Result<Tensor> {
        self.check_tiles(&tiles)?;
        let tensor = self.add_variable(name, dtype, shape)?;
        self.newest().default_tiles = Some(tiles);
        Ok(tensor)
    }

    /// A tensor that never changes. It has to be mapped like a variable. One value may stand for all.
    pub fn add_constant(&mut self, name: &str, shape: &[usize], values: Values) -> Result<Tensor> {
        let own_shape = if values.len() == 1 { &[] } else { shape };
        let tensor = self.add_variable(name, values.dtype(), own_shape)?;
        ensure!(values.len() == tensor.len(), "`{name}` of shape {shape:?} cannot have {} values", values.len());
        self.newest().values = Some(values);
        tensor.broadcast(shape)
    }

    fn newest(&mut self) -> &mut Variable {
        self.variables.last_mut().expect("one has just been added")
    }

    pub(super) fn check_tiles(&self, tiles: &Range<usize>) -> Result<()> {
        let count = self.target.all_tiles();
        ensure!(
            !tiles.is_empty() && tiles.end <= count,
            "there is no tile {}: the target has {count}",
            tiles.end.saturating_sub(1)
        );
        Ok(())
    }

    pub(super) fn check_own(&self, tensor: &Tensor) -> Result<()> {
        ensure!(tensor.graph == self.identity, "a tensor is of another graph");
        Ok(())
    }

    /// Puts a tensor's elements on a tile, wherever they were before.
    pub fn map(&mut self, tensor: &Tensor, tile: usize) -> Result<()> {
        self.check_own(tensor)?;
        self.map_pieces(tensor.pieces(), tile)
    }

    /// Likewise, for some runs of its elements in row-major order.
    pub fn map_runs(&mut self, tensor: &Tensor, runs: &[Range<usize>], tile: usize) -> Result<()> {
        self.check_own(tensor)?;
        let len = tensor.len();
        if let Some(run) = runs.iter().find(|run| run.end > len) {
            tilerun_model::bail!("cannot map elements {run:?} of a tensor that has {len}");
        }
        gather_runs(runs).into_iter().try_for_each(|wanted| self.map_pieces(tensor.pieces_at(wanted), tile))
    }

    fn map_pieces(&mut self, pieces: Vec<Piece>, tile: usize) -> Result<()> {
        self.check_tiles(&(tile..tile.saturating_add(1)))?;
        for Piece { variable, lattice } in pieces {
            let Variable { placement, shape, .. } = &mut self.variables[variable];
            placement.add(shape, &lattice, tile);
        }
        Ok(())
    }

    /// Deals a tensor's elements to `tiles` in order, in multiples of `grain`, and at least `least` to a tile.
    pub fn map_evenly(&mut self, tensor: &Tensor, tiles: Range<usize>, least: usize, grain: usize) -> Result<()> {
        self.check_tiles(&tiles)?;
        let len = tensor.len();
        let share = len.div_ceil(tiles.len()).max(least).max(1).next_multiple_of(grain.max(1));
        let mut starts = tiles.zip((0..len).step_by(share));
        starts.try_for_each(|(tile, start)| {
            self.map_runs(tensor, std::slice::from_ref(&(start..len.min(start + share))), tile)
        })
    }

    /// For each tile, the runs of a tensor's elements that are on it. Those that have not been mapped are left out.
    ///
    /// A variable that was left for an op to place is spread evenly now, so that the answer stays true.
    pub fn mapping(&mut self, tensor: &Tensor) -> Result<Vec<Vec<Range<usize>>>> {
        self.check_own(tensor)?;
        let mut tiles = vec![Vec::<Range<usize>>::new(); self.target.all_tiles()];
        for Piece { variable, lattice } in tensor.pieces() {
            self.settle(variable)?;
            let Variable { placement, shape, .. } = &self.variables[variable];
            lattice.for_each_run(|run| {
                let position = |offset: usize| offset - run.offset + run.position;
                let wanted = run.offset..run.offset + run.len;
                placement
                    .look_up(shape, wanted, |part, tile| tiles[tile].push(position(part.start)..position(part.end)));
            });
        }
        for runs in &mut tiles {
            runs.sort_unstable_by_key(|run| run.start);
            runs.dedup_by(|later, earlier| {
                let continues = later.start == earlier.end;
                earlier.end = if continues { later.end } else { earlier.end };
                continues
            });
        }
        Ok(tiles)
    }

    /// Whether some of a tensor is left for an op to place.
    pub fn is_unplaced(&self, tensor: &Tensor) -> Result<bool> {
        self.check_own(tensor)?;
        Ok(tensor.pieces().iter().any(|piece| self.variables[piece.variable].unplaced_tiles().is_some()))
    }

    fn settle(&mut self, variable: usize) -> Result<()> {
        let found = &self.variables[variable];
        let Some(tiles) = found.unplaced_tiles() else { return Ok(()) };
        let whole = Tensor::whole(self.identity, found.dtype, Base::Variable(variable), &found.shape);
        let [least, grain] = crate::graph::even_grains(found.dtype);
        self.map_evenly(&whole, tiles, least, grain)
    }

    /// Lets a [`Runner`](super::Runner) read and write a tensor between its runs.
    pub fn keep(&mut self, tensor: &Tensor) -> Result<()> {
        self.check_own(tensor)?;
        tensor.pieces().into_iter().for_each(|piece| self.variables[piece.variable].is_kept = true);
        Ok(())
    }

    /// Says what a tensor holds before the first run.
    pub fn set_first_values(&mut self, tensor: &Tensor, values: Values) -> Result<()> {
        let needed = (tensor.len(), tensor.dtype());
        let given = (values.len(), values.dtype());
        ensure!(needed == given, "the tensor has {} {} elements, not {} {}", needed.0, needed.1, given.0, given.1);
        self.keep(tensor)?;
        self.first_values.push((tensor.clone(), values));
        Ok(())
    }
}

impl Variable {
    pub fn unplaced_tiles(&self) -> Option<Range<usize>> {
        self.default_tiles.clone().filter(|_| self.placement.is_empty())
    }
}
