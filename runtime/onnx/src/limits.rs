//! The largest models accepted, beyond the runtime's own limits on tensors and steps.

/// Bytes of a model's file, which is the most that protobuf allows. External data has no limit.
pub const FILE_BYTES: u64 = 1 << 31;
/// Nodes of a graph.
pub const NODES: usize = 1 << 20;
/// The newest version of ONNX's operator set.
pub const OPSET: i64 = 29;
/// Entries of a table that the importer works out itself: a `Range`, the positions that `Resize` and `Pad` read, or the
/// rows of a sparse initializer.
pub const TABLE_ENTRIES: usize = 1 << 24;
/// Input shapes whose plans a model keeps.
pub const PLANS: usize = 16;
