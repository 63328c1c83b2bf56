//! An ONNX file: parsed, with its graph checked and ordered, but its tensors not yet read.

mod mapped;
mod order;
pub(crate) mod proto;
mod storage;
mod tensor;

pub(crate) use storage::Storage;
pub(crate) use tensor::Stored;

use crate::{Dim, Element, Port, limits};
use bytes::Bytes;
use mapped::Mapped;
use prost::Message;
use proto::{AttributeProto, DimensionProto, GraphProto, ModelProto, NodeProto, ValueInfoProto};
use std::{collections::HashSet, path::Path};
use tilerun_model::{Context, Result, bail, ensure};

pub(crate) struct ModelFile {
    pub graph: GraphProto,
    /// The version of ONNX's own operators, if the model imports them.
    pub opset: Option<i64>,
    pub storage: Storage,
}

impl ModelFile {
    pub fn open(path: &Path) -> Result<Self> {
        let file = Mapped::open(path)?;
        Self::parse(file.bytes(), Storage::beside(file, path))
    }

    pub fn from_bytes(content: Bytes) -> Result<Self> {
        Self::parse(content, Storage::default())
    }

    fn parse(content: Bytes, storage: Storage) -> Result<Self> {
        ensure!(!content.is_empty(), "it is empty");
        ensure!(content.len() as u64 <= limits::FILE_BYTES, "it is over 2 GiB, which no ONNX file can be");
        storage::check_not_pointer(&content)?;
        let model = ModelProto::decode(content).context(|| "it is cut short, or is no ONNX model")?;
        let Some(graph) = model.graph else { bail!("it has no graph, so it is cut short or is no ONNX model") };
        ensure!(graph.node.len() <= limits::NODES, "it has {} nodes; the limit is {}", graph.node.len(), limits::NODES);
        ensure!(!graph.output.is_empty(), "its graph has no outputs");
        ensure!(!model.opset_import.is_empty(), "it names no operator set, so it may be cut short");
        let opset = model.opset_import.iter().find(|set| is_standard(&set.domain)).map(|set| set.version);
        Ok(Self { graph, opset, storage })
    }

    /// The nodes that the outputs need, each after those that it reads.
    pub fn needed_nodes(&self) -> Result<Vec<&NodeProto>> {
        Ok(order::needed_in_order(&self.graph)?.into_iter().map(|node| &self.graph.node[node]).collect())
    }

    /// The initializers that these nodes read, or that are outputs.
    pub fn needed_initializers(&self, nodes: &[&NodeProto]) -> Vec<Stored<'_>> {
        let outputs = self.graph.output.iter().map(|output| &output.name);
        let read: HashSet<_> = nodes.iter().flat_map(|node| &node.input).chain(outputs).map(String::as_str).collect();
        self.graph.initializers().filter(|tensor| read.contains(tensor.name())).collect()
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

    /// The inputs that a caller gives. Old exporters list every weight as an input too.
    pub fn fed_inputs(&self) -> Vec<&ValueInfoProto> {
        let weights: HashSet<_> = self.initializers().map(Stored::name).collect();
        self.input.iter().filter(|input| !weights.contains(input.name.as_str())).collect()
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
