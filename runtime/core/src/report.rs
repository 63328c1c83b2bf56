//! What a run cost. A [`Report`] is stored as JSON, so keys are only ever added, each with a default.

use crate::{Evidence, Isa, Pattern, Target};
use serde::{Deserialize, Serialize};
use std::{fmt, ops::Range, sync::Arc};

pub(crate) const SCHEMA: u32 = 1;

/// The figures of one run. Those of the chip are `None` on the `host` target.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The version of this format.
    pub schema: u32,
    /// What the program was planned for.
    pub target: Target,
    /// The whole program's cycles.
    pub cycles: Option<Cycles>,
    /// The fullest tile.
    pub memory: MemoryReport,
    /// What fills that tile when it is fullest.
    #[serde(default)]
    pub peak: Option<PeakReport>,
    /// Reasons to doubt that a real chip would give these figures, a sentence or two each.
    #[serde(default)]
    pub warnings: Vec<String>,
    /// Tiles that ran a vertex.
    pub tiles_used: usize,
    /// Each step, in order.
    pub steps: Vec<StepReport>,
    /// Each type of vertex that ran, the costliest first.
    pub vertices: Vec<VertexReport>,
    /// The plugins that were loaded.
    pub plugins: Vec<PluginReport>,
    /// What this machine did.
    pub host: HostReport,
}

/// Tile cycles. Each superstep costs what its slowest tile costs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cycles {
    /// The sum of the next three.
    pub total: u64,
    /// Running vertices, and copying within tiles.
    pub compute: u64,
    /// Moving data between tiles.
    pub exchange: u64,
    /// Synchronising.
    pub sync: u64,
    /// The part of `exchange` that waits for links between chips.
    #[serde(default)]
    pub links: u64,
    /// Streaming to and from the host. It is not part of `total`.
    #[serde(default)]
    pub host: u64,
}

impl Cycles {
    pub(crate) fn new(compute: u64, exchange: u64, sync: u64) -> Self {
        Self {
            total: compute.saturating_add(exchange).saturating_add(sync),
            compute,
            exchange,
            sync,
            links: 0,
            host: 0,
        }
    }
}

impl std::ops::Add for Cycles {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let sum = |part: fn(Self) -> u64| part(self).saturating_add(part(other));
        let on_chips =
            Self::new(sum(|cycles| cycles.compute), sum(|cycles| cycles.exchange), sum(|cycles| cycles.sync));
        Self { links: sum(|cycles| cycles.links), host: sum(|cycles| cycles.host), ..on_chips }
    }
}

/// Tile memory at its peak.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MemoryReport {
    /// The most bytes that any tile holds at once.
    pub max_tile_bytes: Option<u64>,
    /// Which tile that is.
    pub fullest_tile: Option<usize>,
}

/// The moment at which the fullest tile holds most.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PeakReport {
    /// A place in [`Report::steps`].
    pub step: usize,
    /// The name of the superstep, or `None` at the end of the program.
    pub superstep: Option<String>,
    /// The largest things on the tile, and then the sums of the others of each kind. They add up to the tile's bytes.
    pub contents: Vec<HeldReport>,
}

/// Something that a tile holds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HeldReport {
    /// What it is.
    pub kind: HeldKind,
    /// A tensor's name, or what a planner called its variable. Like ones are summed, with `*` for each number that
    /// differs. `None` for the sum of the rest.
    pub name: Option<String>,
    /// The step that made it, as a place in [`Report::steps`].
    pub step: Option<usize>,
    /// The tile's bytes of it.
    pub bytes: u64,
}

/// The kinds of thing that a tile holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum HeldKind {
    /// Part of an input of the program.
    Input,
    /// Part of a constant, such as a layer's weights.
    Constant,
    /// Part of a sparse matrix, in an op's own form.
    Sparse,
    /// Part of a step's result.
    Result,
    /// Part of a variable that a step uses for itself.
    Temporary,
    /// A copy of elements that lie on other tiles.
    Buffer,
    /// The small tables that planners give their vertices.
    Tables,
    /// The pointers and the scalars of the tile's vertices.
    VertexState,
    /// Part of a variable that keeps its content from one run to the next.
    Variable,
}

/// Such as ``the input `x` `` or `other constants`.
impl fmt::Display for HeldReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (one, others) = match self.kind {
            HeldKind::Input => ("the input", "other inputs"),
            HeldKind::Constant => ("the constant", "other constants"),
            HeldKind::Sparse => ("the sparse matrix", "other sparse matrices"),
            HeldKind::Variable => ("the variable", "other variables"),
            HeldKind::Result => ("the result", "other results"),
            HeldKind::Temporary => ("the temporary", "other temporaries"),
            HeldKind::Buffer => ("an exchange buffer for", "other exchange buffers"),
            HeldKind::Tables => ("the table", "the vertices' tables"),
            HeldKind::VertexState => ("the state of", "the vertices' state"),
        };
        match &self.name {
            Some(name) => write!(f, "{one} `{name}`"),
            None => f.write_str(others),
        }
    }
}

/// One step's figures.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StepReport {
    /// Its op, or its vertex if it names one.
    pub op: String,
    /// Its own name, such as a layer's, if it has one.
    #[serde(default)]
    pub name: Option<String>,
    /// The tensors that it reads.
    pub inputs: Vec<String>,
    /// The tensors that it makes.
    pub outputs: Vec<String>,
    /// If its op reads a sparse matrix, the share of that matrix which was stored when the step was planned. If it
    /// skips the zeros of a dense constant, the share of that which it multiplies by.
    #[serde(default)]
    pub density: Option<f64>,
    /// Its planner's own account of the plan.
    pub plan: String,
    /// Its useful floating-point operations.
    pub flops: f64,
    /// Its cycles.
    pub cycles: Option<Cycles>,
    /// What the cycles of its kind of step have been compared with.
    #[serde(default)]
    pub compared_with: Option<Evidence>,
    /// If its sparse matrix has more values in some part than the plan has room for there: how many, and what helps.
    #[serde(default)]
    pub overflow: Option<String>,
    /// The most bytes that any tile holds during it.
    pub max_tile_bytes: Option<u64>,
    /// Which tile that is.
    pub fullest_tile: Option<usize>,
    /// How long it took on this machine in the last run. `None` in an estimate.
    pub host_seconds: Option<f64>,
}

/// The figures of one type of vertex.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct VertexReport {
    /// Its name.
    pub name: String,
    /// How many instances ran.
    pub count: usize,
    /// Summed over the instances, and over each time that they ran.
    pub cycles: Option<u64>,
    /// The share of those cycles in which a worker was not waiting for a busier one of the same vertex.
    pub worker_balance: Option<f64>,
}

/// Where a plugin came from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PluginReport {
    /// Its name.
    pub name: String,
    /// Its version.
    pub version: String,
    /// Its library, or `None` if it is built in.
    pub path: Option<String>,
}

/// Measurements on this machine.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HostReport {
    /// Planning, and re-encoding the sparse operands.
    pub compile_seconds: f64,
    /// From row-major inputs to row-major outputs. A session reports its last run; an estimate, none.
    pub run_seconds: Vec<f64>,
    /// The threads that computed.
    pub threads: usize,
    /// The instruction set that they used.
    pub simd: Isa,
    /// The memory that the session set aside for the program's variables. Constants are not its own.
    pub tensor_bytes: u64,
}

/// One run in detail.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Profile {
    /// Its totals.
    pub report: Report,
    /// The supersteps in the order that they ran.
    pub timeline: Vec<Span>,
    /// What the timeline's numbers refer to.
    pub supersteps: Vec<SuperstepProfile>,
    /// Every tile of a chip; none on the host.
    pub tiles: Vec<TileProfile>,
    /// The steps whose plan cuts up a sparse matrix.
    pub partitions: Vec<PartitionProfile>,
}

/// One execution of a superstep.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[non_exhaustive]
pub struct Span {
    /// A place in [`Report::steps`].
    pub step: usize,
    /// A place in [`Profile::supersteps`], or `None` where a very long timeline sums the rest of a step.
    pub superstep: Option<usize>,
    /// Zero on the host.
    pub cycles: Cycles,
    /// Received, summed over the tiles.
    pub exchange_bytes: u64,
    /// How long it took on this machine.
    pub seconds: f64,
}

/// A compute set, a copy, or the test of a loop or a branch.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct SuperstepProfile {
    /// What its planner called it.
    pub name: String,
    /// The types of its vertices.
    pub vertices: Vec<String>,
}

/// One tile over a whole run.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct TileProfile {
    /// The cycles in which it computed.
    pub cycles: u64,
    /// The share of those in which a worker was not waiting for a busier one.
    pub worker_balance: f64,
    /// The most bytes that it held at once.
    pub max_bytes: u64,
}

/// How a plan cuts up a sparse matrix.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionProfile {
    /// A place in [`Report::steps`].
    pub step: usize,
    /// The matrix's pattern.
    pub pattern: Arc<Pattern>,
    /// The rows at which all of it is cut.
    pub rows: Vec<usize>,
    /// The columns at which all of it is cut.
    pub columns: Vec<usize>,
    /// The parts that are left by those cuts, and by any others.
    pub parts: Arc<[PartProfile]>,
}

/// A box of a sparse matrix that one tile, or one team of tiles, works on.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartProfile {
    /// Its rows.
    pub rows: Range<usize>,
    /// Its columns.
    pub columns: Range<usize>,
    /// The stored values that it holds.
    pub values: usize,
    /// The most values that its tiles have room for, if the plan sets a limit.
    pub room: Option<usize>,
}
