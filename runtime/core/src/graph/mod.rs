//! A program as its planners built it: variables, supersteps and control flow.

mod area;
mod bodies;
mod boundary;
mod builder;
mod calls;
mod chips;
mod encoders;
mod handles;
mod index;
mod mapping;
mod operands;
mod partition;
mod replay;
mod sharing;
mod steps;
mod supersteps;
mod vertices;
mod views;

pub(crate) use area::{Area, Geometry};
pub(crate) use builder::Builder;
pub(crate) use chips::Weights;
pub(crate) use handles::Handle;
pub(crate) use index::AreaIndex;
pub(crate) use mapping::{Mapping, even_grains};
pub(crate) use partition::Partition;
pub(crate) use sharing::{OpCall, PlanMaker};
pub(crate) use vertices::Value;

use crate::{
    Constant, DType, Evidence, FieldInfo, FieldType, Outline, Pattern, Target, TensorType, Values, VertexInfo,
    constant::{Notes, Pack, PackKey},
    engine::Threads,
    plugins::{Item, LoadedPlugin},
};
use std::{ops::Range, sync::Arc};
use tilerun_abi::{Argument, Object, Region};

use tilerun_sdk::Tensor;

pub(crate) struct ProgramGraph {
    pub target: Target,
    /// The size of a tile as planners are told it, which is less than the target's if their first plans did not fit.
    pub planned_tile_bytes: usize,
    /// The tiles that planners are told of, and number from zero.
    pub planned_tiles: Range<usize>,
    /// Encoders hold its address.
    pub threads: Arc<Threads>,
    pub plugins: Vec<Arc<LoadedPlugin>>,
    /// What each plugin keeps for this program, once it is used.
    pub contexts: Vec<Option<Object>>,
    pub variables: Vec<Variable>,
    pub selections: Vec<Vec<u32>>,
    pub patterns: Vec<PatternSlot>,
    pub encoders: Vec<Encoder>,
    pub supersteps: Vec<Superstep>,
    pub steps: Vec<PlannedStep>,
    /// The variables that a loop must keep from round to round, even if it is the first to touch them.
    pub kept_by_loops: foldhash::HashSet<usize>,
    /// The supersteps that only copy a result to where a chip's vertices would have written it.
    pub deliveries: Vec<usize>,
    variable_stand_ins: Vec<StandIn>,
    encoder_stand_ins: Vec<StandIn>,
    pub inputs: Vec<(String, ProgramOperand)>,
    pub outputs: Vec<(String, ProgramOperand)>,
}

pub(crate) struct Variable {
    pub name: Arc<str>,
    pub dtype: DType,
    pub shape: Arc<[usize]>,
    pub source: Source,
    /// Empty for a variable that stays with the host.
    pub mapping: Mapping,
}

/// Where a variable's content comes from. Only the first two kinds are written as the program runs.
pub(crate) enum Source {
    Computed,
    /// It is computed too, but keeps its content from one run to the next.
    State,
    Input,
    Constant(Constant),
    Encoder,
    /// Values that a planner gave.
    Literal(Values),
}

/// A named tensor: an input or a constant of the program, or a step's result.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ProgramOperand {
    pub pattern: Option<usize>,
    /// For a sparse input or constant this names no variable, and gives only the type.
    pub values: Tensor,
}

pub(crate) struct PatternSlot {
    pub pattern: Arc<Pattern>,
    /// That of its owner.
    pub name: Option<Arc<str>>,
    /// The first step that planned for this pattern alone.
    pub fixed_by: Option<Arc<Heading>>,
    /// The input or constant that it came with, if a step did not make it.
    pub owner: Option<PatternOwner>,
    pub notes: Arc<Notes>,
}

pub(crate) enum PatternOwner {
    /// A place in [`ProgramGraph::inputs`].
    Input(usize),
    Constant(Constant),
}

pub(crate) struct Encoder {
    /// The encoders of like steps share them.
    pub functions: Arc<tilerun_abi::Encoder>,
    pub plugin: usize,
    pub step: usize,
    /// `None` if it packs a dense constant.
    pub pattern: Option<usize>,
    pub reads: EncoderInput,
    /// If its work on a constant is kept with the constant: the constant, and the form's name.
    pub packs: Option<(TensorId, Arc<PackKey>)>,
    pub outputs: Vec<usize>,
    /// If what it makes may leave zeros out.
    pub density: Option<Arc<tilerun_abi::DensityProbe>>,
}

/// Tells a tensor from all others, whatever the view: its variable, and its pattern.
pub(crate) type TensorId = [Option<usize>; 2];

/// The values that an encoder is given.
pub(crate) enum EncoderInput {
    /// None: they are a step's result, in a variable.
    PatternAlone,
    /// Those of this input of the program.
    Input(usize),
    /// A constant's. The sessions that compute numbers share what it makes of them.
    Constant(Constant, Arc<Pack>),
}

/// What a step is called, and what it calls its tensors. All the plans of a script share it.
pub(crate) struct Heading {
    pub op: String,
    pub name: Option<String>,
    /// How errors name it.
    pub label: String,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
}

/// One step of the program.
pub(crate) struct PlannedStep {
    pub heading: Arc<Heading>,
    /// Whether it is in another's body, and so runs only when that says.
    pub is_nested: bool,
    pub body: Vec<Node>,
    pub plan: Option<Arc<str>>,
    pub flops: f64,
    /// Of its first sparse input.
    pub density: Option<f64>,
    /// The encoders of the dense constants whose zeros it may skip.
    pub probed_encoders: Vec<usize>,
    /// Like steps share it.
    pub partition: Option<Arc<Partition>>,
    pub compared_with: Evidence,
    /// On a chip, the variable of each of its outputs.
    pub results: Vec<Option<usize>>,
}

impl PlannedStep {
    fn new(heading: Arc<Heading>) -> Self {
        Self {
            heading,
            is_nested: false,
            body: Vec::new(),
            plan: None,
            flops: 0.0,
            density: None,
            probed_encoders: Vec::new(),
            partition: None,
            compared_with: Evidence::default(),
            results: Vec::new(),
        }
    }
}

/// Control flow. The numbers are supersteps; those of loops and branches are [`Work::Read`]s.
#[derive(Clone)]
pub(crate) enum Node {
    Run(usize),
    Repeat(u64, Vec<Node>),
    RepeatBy(usize, Vec<Node>),
    While(usize, Vec<Node>),
    Branch(usize, Vec<Node>, Vec<Node>),
    /// An earlier step's supersteps, run on other variables. It holds no other replay.
    Replay(StandIns, Arc<[Node]>),
    /// The steps of a body, by their numbers.
    Steps(Vec<usize>),
}

/// What a replay uses in place of the plan's own, as parts of the graph's two lists.
#[derive(Clone)]
pub(crate) struct StandIns {
    /// In the order of the planned variables.
    variables: Range<usize>,
    encoders: Range<usize>,
}

impl StandIns {
    pub fn variables<'a>(&self, graph: &'a ProgramGraph) -> &'a [StandIn] {
        &graph.variable_stand_ins[self.variables.clone()]
    }

    pub fn encoders<'a>(&self, graph: &'a ProgramGraph) -> &'a [StandIn] {
        &graph.encoder_stand_ins[self.encoders.clone()]
    }
}

/// In a replay, `actual` takes the place of `planned`. The two are alike in type, shape and tiles.
#[derive(Clone, Copy)]
pub(crate) struct StandIn {
    pub planned: usize,
    pub actual: usize,
}

pub(crate) struct Superstep {
    pub name: String,
    /// The step that planned it. Like steps may run it too.
    pub step: usize,
    pub work: Work,
}

pub(crate) enum Work {
    Compute(ComputeSet),
    /// Pairs of source and destination.
    Copy(Vec<[Region; 2]>),
    /// The source, the row numbers and the destination.
    CopyRows(Box<[Region; 3]>),
    /// Every tile learns one integer or, if a number is given, whether it equals that. This steers the program.
    Read(Region, Option<i64>),
    /// The host acts on some regions. `event` tells it what to do.
    Host {
        event: usize,
        regions: Vec<Region>,
        is_stream: bool,
    },
}

#[derive(Default)]
pub(crate) struct ComputeSet {
    pub vertices: Vec<Vertex>,
    pub arguments: Vec<Argument>,
    pub regions: Vec<Region>,
}

pub(crate) struct Vertex {
    pub ty: Item,
    pub tile: usize,
    /// One for each field, in its compute set's list.
    pub arguments: Range<usize>,
}

/// One tensor that a vertex is connected to.
pub(crate) struct Connected<'a> {
    pub field: &'a FieldInfo,
    pub ty: TensorType,
    /// Its place among the compute set's regions.
    pub index: usize,
    pub region: &'a Region,
}

/// Called as planning takes about this many bytes, so that running out of memory is an error and not an abort.
pub(crate) fn check_planning_memory(bytes: usize) -> crate::Result<()> {
    tilerun_memory::check_memory(bytes as u64, "planning")
}

impl Source {
    /// The content of a variable that has the same in every session.
    pub fn fixed_values(&self) -> Option<&Values> {
        match self {
            Self::Constant(constant) => Some(constant.array().values()),
            Self::Literal(values) => Some(values),
            Self::Computed | Self::State | Self::Input | Self::Encoder => None,
        }
    }
}

impl Variable {
    pub fn is_computed(&self) -> bool {
        matches!(self.source, Source::Computed | Source::State)
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.len() * self.dtype.size()
    }
}

impl ProgramOperand {
    pub fn variable(&self) -> Option<usize> {
        let variable = self.values.region().variable;
        (variable != tilerun_abi::NONE).then_some(variable as usize)
    }
}

impl ProgramGraph {
    /// The target as planners are told it.
    pub fn planned_target(&self) -> Target {
        let mut target = self.target.clone();
        target.tile_bytes = self.planned_tile_bytes;
        target.tiles = self.planned_tiles.len();
        target.ipus = 1;
        target
    }

    /// An operand's type and shape, and the pattern that it is planned with.
    pub fn outline(&self, ProgramOperand { pattern, values }: &ProgramOperand) -> Outline {
        match pattern {
            Some(pattern) => Outline::sparse(values.dtype(), self.patterns[*pattern].pattern.clone()),
            None => Outline::dense(values.dtype(), values.shape()).expect("the builder checked every shape"),
        }
    }

    pub fn variable(&self, region: &Region) -> &Variable {
        &self.variables[region.variable as usize]
    }

    pub fn tensor(&self, region: &Region) -> Tensor {
        Tensor::from_region(self.variable(region).dtype, *region)
    }

    /// Whether a tensor is all of its variable, in row-major order.
    pub fn is_whole(&self, tensor: &Tensor) -> bool {
        tensor.is_contiguous() && tensor.len() == self.variable(tensor.region()).len()
    }

    pub fn vertex_info(&self, ty: Item) -> &VertexInfo {
        &self.plugins[ty.plugin].manifest.vertices[ty.index]
    }

    /// The row numbers of a region whose rows are a selection.
    pub fn selected_rows(&self, region: &Region) -> Option<&[u32]> {
        let rows = self.selections.get(region.selection as usize)?;
        Some(&rows[region.selection_start as usize..][..region.shape[0]])
    }

    /// Every tensor of one vertex.
    pub fn connected<'a>(
        &'a self,
        set: &'a ComputeSet,
        vertex: &Vertex,
    ) -> impl Iterator<Item = Connected<'a>> + use<'a> {
        let fields = self.vertex_info(vertex.ty).fields.iter().zip(&set.arguments[vertex.arguments.clone()]);
        let tensors = fields.filter_map(|(field, argument)| match field.ty {
            FieldType::Tensor(ty) => Some((field, ty, argument)),
            _ => None,
        });
        tensors.flat_map(move |(field, ty, argument)| {
            let indices = argument.value as usize..(argument.value + argument.count) as usize;
            indices.map(move |index| Connected { field, ty, index, region: &set.regions[index] })
        })
    }
}

impl Work {
    /// Every variable that it touches, once.
    pub fn variables(&self) -> Vec<usize> {
        let mut variables: Vec<_> = self.regions().iter().map(|region| region.variable as usize).collect();
        variables.sort_unstable();
        variables.dedup();
        variables
    }

    /// The regions that have to be on the chip. Of a copy that is only the source, since it may be a transfer to the
    /// host.
    pub fn regions_on_tiles(&self) -> Vec<&Region> {
        match self {
            Self::Copy(pairs) => pairs.iter().map(|[from, _]| from).collect(),
            Self::CopyRows(regions) => vec![&regions[0]],
            Self::Compute(_) | Self::Read(..) | Self::Host { .. } => self.regions().iter().collect(),
        }
    }

    /// Every region that it touches.
    pub fn regions(&self) -> &[Region] {
        match self {
            Self::Compute(set) => &set.regions,
            Self::Copy(pairs) => pairs.as_flattened(),
            Self::CopyRows(regions) => regions.as_slice(),
            Self::Read(region, _) => std::slice::from_ref(region),
            Self::Host { regions, .. } => regions,
        }
    }
}
