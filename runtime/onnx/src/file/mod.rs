//! An ONNX file: parsed, with its graph checked and ordered, but its tensors not yet read.

mod four_bit;
mod functions;
mod metadata;
mod order;
pub(crate) mod proto;
mod skim;
mod source;
mod storage;
mod tensor;
mod weight;

pub(crate) use four_bit::{FourBit, StoredFourBit};
pub use metadata::Metadata;
pub(crate) use order::needed_in_order;
pub(crate) use storage::{Provenance, Storage};
pub(crate) use tensor::Stored;

use crate::{Dim, Element, Port, limits};
use prost::Message;
use proto::{AttributeProto, DimensionProto, GraphProto, ModelProto, NodeProto, OperatorSetProto, ValueInfoProto};
use std::{collections::HashSet, path::Path};
use storage::Home;
use tilerun_formats::WatchedFile;
use tilerun_model::{Context, Result, bail, ensure};

pub(crate) struct ModelFile {
    pub graph: GraphProto,
    /// The version of each domain's operators that the model imports.
    pub opsets: Vec<OperatorSetProto>,
    pub storage: Storage,
    pub metadata: Metadata,
}

impl ModelFile {
    pub fn open(path: &Path) -> Result<Self> {
        Self::parse(Home::File(WatchedFile::open(path)?))
    }

    pub fn from_bytes(content: Vec<u8>) -> Result<Self> {
        Self::parse(Home::Memory(content))
    }

    fn parse(home: Home) -> Result<Self> {
        let source = home.source();
        ensure!(source.length() > 0, "it is empty");
        ensure!(source.length() <= limits::FILE_BYTES, "it is over 2 GiB, which no ONNX file can be");
        storage::check_not_pointer(source)?;
        let skimmed = skim::skim(source)?;
        let model = ModelProto::decode(&skimmed[..]).context(|| skim::NOT_A_MODEL)?;
        let storage = Storage::new(home, &skimmed);
        let Some(mut graph) = model.graph else { bail!("it has no graph, so it is cut short or is no ONNX model") };
        functions::inline(&mut graph, &model.functions)?;
        graph.check_sizes()?;
        ensure!(!graph.output.is_empty(), "its graph has no outputs");
        ensure!(!model.opset_import.is_empty(), "it names no operator set, so it may be cut short");
        let of_functions = model.functions.into_iter().flat_map(|function| function.opset_import);
        let opsets = model.opset_import.into_iter().chain(of_functions).collect();
        Ok(Self { graph, opsets, storage, metadata: Metadata::read(&skimmed) })
    }

    /// The version of a domain's operators, if the model imports them.
    pub fn opset(&self, domain: &str) -> Option<i64> {
        let is_it = |set: &&OperatorSetProto| set.domain == domain || is_standard(&set.domain) && is_standard(domain);
        self.opsets.iter().find(is_it).map(|set| set.version)
    }
}

/// Whether a domain is that of ONNX's own operators.
pub(crate) fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

impl GraphProto {
    pub fn initializers(&self) -> impl Iterator<Item = Stored<'_>> {
        self.initializer.iter().map(Stored::Dense).chain(self.sparse_initializer.iter().map(Stored::Sparse))
    }

    /// The initializers that these nodes read, or that are outputs.
    pub fn needed_initializers(&self, nodes: &[&NodeProto]) -> Vec<Stored<'_>> {
        let outputs = self.output.iter().map(|output| output.name.as_str());
        let read: HashSet<_> = nodes.iter().flat_map(|node| node.reads()).chain(outputs).collect();
        self.initializers().filter(|tensor| read.contains(tensor.name())).collect()
    }

    /// Its initializers and the tensors in its nodes' attributes, and those of the graphs inside it.
    pub fn tensors(&self) -> Vec<Stored<'_>> {
        let attributes = self.node.iter().flat_map(|node| &node.attribute);
        let inner = self.node.iter().flat_map(NodeProto::bodies).flat_map(Self::tensors);
        self.initializers().chain(attributes.filter_map(AttributeProto::stored)).chain(inner).collect()
    }

    /// The inputs that a caller must give, and those that have an initializer as their default.
    pub fn required_and_optional_inputs(&self) -> (Vec<&ValueInfoProto>, Vec<&ValueInfoProto>) {
        let weights: HashSet<_> = self.initializers().map(Stored::name).collect();
        self.input.iter().partition(|input| !weights.contains(input.name.as_str()))
    }

    /// Refuses what takes few bytes of a file, but far more memory to load or to plan.
    fn check_sizes(&self) -> Result<()> {
        let of_nodes = self.node.iter().map(|node| node.input.len().max(node.output.len()));
        let longest = of_nodes.fold(self.input.len().max(self.output.len()), usize::max);
        ensure!(longest <= limits::PORTS, "it lists {longest} inputs or outputs; the limit is {}", limits::PORTS);
        self.node.iter().flat_map(NodeProto::bodies).try_for_each(Self::check_sizes)?;
        let entries: usize =
            self.tensors().iter().map(|tensor| tensor.table_entries().min(limits::TABLE_ENTRIES)).sum();
        limits::check_all_tables(entries).context(|| "its sparse tensors")
    }
}

impl AttributeProto {
    pub fn stored(&self) -> Option<Stored<'_>> {
        self.tensor.as_deref().map(Stored::Dense).or(self.sparse_tensor.as_deref().map(Stored::Sparse))
    }
}

impl ValueInfoProto {
    /// The port, or else the name of its unsupported type.
    pub fn port(&self) -> Result<Port, String> {
        let tensor = self.kind.tensor.as_ref().or(self.kind.sparse_tensor.as_ref());
        let tensor = tensor.ok_or("other than a tensor")?;
        let element = Element::from_onnx(tensor.elem_type.into())?;
        let shape = tensor.shape.as_ref().map(|shape| shape.dim.iter().map(DimensionProto::to_dim).collect());
        Ok(Port { name: self.name.clone(), element, shape })
    }
}

impl DimensionProto {
    fn to_dim(&self) -> Dim {
        // Some exporters write -1 for an open size.
        match (self.size.and_then(|size| usize::try_from(size).ok()), &self.name) {
            (Some(size), _) => Dim::Size(size),
            (None, Some(name)) if !name.is_empty() => Dim::Named(name.clone()),
            (None, _) => Dim::Unknown,
        }
    }
}
