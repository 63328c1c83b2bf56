//! A program as its planners built it: variables, supersteps and control flow.

mod area;
mod boundary;
mod builder;
mod index;
mod mapping;
mod operands;
mod steps;
mod vertices;

pub(crate) use area::{Area, Geometry};
pub(crate) use builder::Builder;
pub(crate) use index::AreaIndex;
pub(crate) use mapping::Mapping;
pub(crate) use vertices::Value;

use crate::{
    DType, FieldInfo, FieldType, Pattern, Target, TensorType, Values, VertexInfo,
    plugins::{Item, LoadedPlugin},
};
use std::{ops::Range, sync::Arc};
use tilerun_abi::{Argument, Object, Region};

use tilerun_sdk::Tensor;

pub(crate) struct Graph {
    pub target: Target,
    pub plugins: Vec<Arc<LoadedPlugin>>,
    /// What each plugin keeps for this program, once it is used.
    pub contexts: Vec<Option<Object>>,
    pub variables: Vec<Variable>,
    pub selections: Vec<Vec<u32>>,
    pub patterns: Vec<PatternSlot>,
    pub encoders: Vec<Encoder>,
    pub supersteps: Vec<Superstep>,
    pub stages: Vec<Stage>,
    pub inputs: Vec<(String, Operand)>,
    pub outputs: Vec<(String, Operand)>,
}

pub(crate) struct Variable {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub source: Source,
    /// Empty for a variable that stays with the host.
    pub mapping: Mapping,
}

/// Where a variable's content comes from. Only computed ones are written as the program runs.
pub(crate) enum Source {
    Computed,
    Input,
    Encoder,
    Constant(Values),
}

/// A named tensor: an input of the program or a step's result.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Operand {
    pub pattern: Option<usize>,
    /// For a sparse input of the program this names no variable, and gives only the type.
    pub values: Tensor,
}

pub(crate) struct PatternSlot {
    pub pattern: Arc<Pattern>,
    /// The first op that planned for this pattern alone.
    pub fixed_by: Option<String>,
}

pub(crate) struct Encoder {
    pub functions: tilerun_abi::Encoder,
    pub plugin: usize,
    pub stage: usize,
    pub pattern: usize,
    /// Whether it is given the values of the input that owns the pattern.
    pub takes_values: bool,
    pub outputs: Vec<usize>,
}

/// One step of the program.
#[derive(Default)]
pub(crate) struct Stage {
    pub op: String,
    /// How errors name it.
    pub label: String,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub body: Vec<Node>,
    pub plan: String,
    pub flops: f64,
    pub partition: Option<Partition>,
}

/// Where a plan cuts a pattern, in elements.
pub(crate) struct Partition {
    pub pattern: usize,
    pub rows: Vec<usize>,
    pub columns: Vec<usize>,
}

/// Control flow. The numbers are supersteps; those of loops and branches are [`Work::Read`]s.
pub(crate) enum Node {
    Run(usize),
    Repeat(u64, Vec<Node>),
    RepeatBy(usize, Vec<Node>),
    While(usize, Vec<Node>),
    Branch(usize, Vec<Node>, Vec<Node>),
}

pub(crate) struct Superstep {
    pub name: String,
    pub stage: usize,
    pub work: Work,
}

pub(crate) enum Work {
    Compute(ComputeSet),
    /// Pairs of source and destination.
    Copy(Vec<[Region; 2]>),
    /// The source, the row numbers and the destination.
    CopyRows(Box<[Region; 3]>),
    /// Every tile learns one integer, which steers the program.
    Read(Region),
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

impl Variable {
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.len() * self.dtype.size()
    }
}

impl Operand {
    pub fn variable(&self) -> Option<usize> {
        let variable = self.values.region().variable;
        (variable != tilerun_abi::NONE).then_some(variable as usize)
    }
}

impl Graph {
    pub fn variable(&self, region: &Region) -> &Variable {
        &self.variables[region.variable as usize]
    }

    pub fn tensor(&self, region: &Region) -> Tensor {
        Tensor::from_region(self.variable(region).dtype, *region)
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
    /// Every region that it touches.
    pub fn regions(&self) -> &[Region] {
        match self {
            Self::Compute(set) => &set.regions,
            Self::Copy(pairs) => pairs.as_flattened(),
            Self::CopyRows(regions) => regions.as_slice(),
            Self::Read(region) => std::slice::from_ref(region),
        }
    }
}
