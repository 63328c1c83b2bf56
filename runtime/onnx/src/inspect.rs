//! What a model's file holds, whether or not it can be run.

use crate::{
    Element, Options, Port,
    file::{ModelFile, Stored},
    planner::ModelPlanner,
    pruning, rehearsal,
    support::{NeededNode, Survey},
    text::{in_file, printable},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};
use tilerun::{Engine, Plugins};
use tilerun_model::{Result, Target};

/// What [`inspect`] finds. Only what the model's outputs need is counted.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Inspection {
    /// The version of ONNX's own operators that it uses.
    pub opset: Option<i64>,
    /// The inputs whose types are supported.
    pub inputs: Vec<Port>,
    /// The outputs whose types are supported.
    pub outputs: Vec<Port>,
    /// Each operator's name, and how many nodes have it.
    pub operators: BTreeMap<String, usize>,
    /// The floating-point and the quantised constants of two or more dimensions, in the file's order.
    pub weights: Vec<WeightSummary>,
    /// Each thing that is not supported, and where it is. The model loads only if there is none.
    pub unsupported: Vec<String>,
}

/// One weight of an [`Inspection`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct WeightSummary {
    /// Its name, with any control characters escaped.
    pub name: String,
    /// Its type, or the type that holds its numbers if they are smaller than a byte.
    pub element: Element,
    /// The bits of each number.
    pub bits: usize,
    /// Its dimensions.
    pub shape: Vec<usize>,
    /// How many of its elements are not zero. A quantised one is zero if it equals its zero point.
    pub nonzeros: usize,
}

impl WeightSummary {
    /// The name of its numbers' type, such as `float` or `uint4`.
    pub fn type_name(&self) -> String {
        match self.element {
            Element::Int8 => format!("int{}", self.bits),
            Element::Uint8 => format!("uint{}", self.bits),
            element => element.to_string(),
        }
    }

    /// How many elements it has.
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// The share of its elements that are zero.
    pub fn sparsity(&self) -> f64 {
        (self.elements() - self.nonzeros) as f64 / self.elements().max(1) as f64
    }
}

/// Describes a model's file. With no plugins it cannot try the nodes' modes and types, and an operator that only a plugin
/// adds counts as unsupported: see [`inspect_with`].
pub fn inspect(path: impl AsRef<Path>) -> Result<Inspection> {
    inspect_with(path, &Plugins::new())
}

/// Like [`inspect`], for an engine that has these plugins. It finds all that loading the model would refuse.
pub fn inspect_with(path: impl AsRef<Path>, plugins: &Plugins) -> Result<Inspection> {
    let path = path.as_ref();
    in_file(ModelFile::open(path).and_then(|file| describe(&file, plugins)), path.display())
}

/// The files beside a model in which it keeps tensors. A model that cannot be read names none.
#[doc(hidden)]
pub fn external_files(path: &Path) -> BTreeSet<PathBuf> {
    let Some(Ok(file)) = path.is_file().then(|| ModelFile::open(path)) else { return BTreeSet::new() };
    let parts = file.graph.tensors().into_iter().flat_map(|tensor| match tensor {
        Stored::Dense(dense) => vec![dense],
        Stored::Sparse(sparse) => vec![&sparse.values, &sparse.indices],
    });
    let locations = parts.flat_map(|part| &part.external_data).filter(|entry| entry.key == "location");
    locations.map(|location| path.with_file_name(&location.value)).collect()
}

fn describe(file: &ModelFile, plugins: &Plugins) -> Result<Inspection> {
    let Survey { inputs, outputs, needed, mut unsupported, .. } = Survey::new(file, plugins)?;
    let graphs = needed.with_all_bodies();
    let mut operators = BTreeMap::new();
    for NeededNode { node, action, .. } in graphs.iter().flat_map(|graph| &graph.nodes) {
        *operators.entry(printable(action.as_ref().map_or(&node.op_type, |action| &action.name))).or_default() += 1;
    }
    let weights = pruning::summarise(file, &graphs)?;
    if plugins.manifests().next().is_some() {
        let engine = Engine::shared(plugins.clone());
        let planner = ModelPlanner::of_supported_part(file, &engine, Target::preset("host")?, &Options::default())?;
        unsupported = rehearsal::unsupported(&planner, false)?;
    }
    file.storage.provenance()?;
    Ok(Inspection { opset: file.opset(""), inputs, outputs, operators, weights, unsupported })
}
