//! What a file says about its model, beside the graph.

use prost::Message;
use std::collections::BTreeMap;

/// What a model's file says about it. None of it changes a result, and what the file leaves out is empty.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Metadata {
    /// The version of ONNX's file format.
    pub ir_version: i64,
    /// The tool that wrote it.
    pub producer_name: String,
    /// Its namespace, such as `com.example`.
    pub domain: String,
    /// Its own version.
    pub version: Option<i64>,
    /// Its documentation.
    pub description: String,
    /// The name of its graph.
    pub graph_name: String,
    /// The documentation of its graph.
    pub graph_description: String,
    /// Whatever else its author stored, such as the names of its classes.
    pub properties: BTreeMap<String, String>,
}

/// The fields of ONNX's `ModelProto` that hold it. Texts are bytes, since a broken one is no reason to refuse a model.
#[derive(Message)]
struct Header {
    #[prost(int64, tag = "1")]
    ir_version: i64,
    #[prost(bytes = "vec", tag = "2")]
    producer_name: Vec<u8>,
    #[prost(bytes = "vec", tag = "4")]
    domain: Vec<u8>,
    #[prost(int64, optional, tag = "5")]
    model_version: Option<i64>,
    #[prost(bytes = "vec", tag = "6")]
    doc_string: Vec<u8>,
    #[prost(message, required, tag = "7")]
    graph: GraphHeader,
    #[prost(message, repeated, tag = "14")]
    metadata_props: Vec<Property>,
}

#[derive(Message)]
struct GraphHeader {
    #[prost(bytes = "vec", tag = "2")]
    name: Vec<u8>,
    #[prost(bytes = "vec", tag = "10")]
    doc_string: Vec<u8>,
}

#[derive(Message)]
struct Property {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    value: Vec<u8>,
}

impl Metadata {
    pub(super) fn read(skimmed: &[u8]) -> Self {
        let header = Header::decode(skimmed).unwrap_or_default();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            ir_version: header.ir_version,
            producer_name: text(&header.producer_name),
            domain: text(&header.domain),
            version: header.model_version,
            description: text(&header.doc_string),
            graph_name: text(&header.graph.name),
            graph_description: text(&header.graph.doc_string),
            properties: header.metadata_props.iter().map(|entry| (text(&entry.key), text(&entry.value))).collect(),
        }
    }
}
