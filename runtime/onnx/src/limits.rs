//! The largest models accepted, beyond the runtime's own limits on tensors and steps.

use tilerun_model::{Error, Result, ensure, limits::DIMENSION};

/// Bytes of a model's file, which is the most that protobuf allows. External data has no limit.
pub const FILE_BYTES: u64 = 1 << 31;
/// Nodes of a graph.
pub const NODES: usize = 1 << 20;
/// Inputs of a graph or of a node, and likewise outputs.
pub const PORTS: usize = 1 << 18;
/// Nodes, names, attributes, tensors and other entries of a file's lists, all together. Numbers do not count.
pub const GRAPH_ENTRIES: usize = 1 << 23;
/// The newest version of ONNX's operator set.
pub const OPSET: i64 = 29;
/// Entries of a table that the importer works out itself: a `Range`, the positions that `Resize` and `Pad` read, or the
/// rows of a sparse initializer.
pub const TABLE_ENTRIES: usize = 1 << 24;
/// Entries of all such tables in one plan, and of all sparse initializers.
pub const ALL_TABLE_ENTRIES: usize = 1 << 26;
/// Input shapes whose plans a model keeps.
pub const PLANS: usize = tilerun_graph::PLANS;
/// Branches and loops, one inside another.
pub const NESTING: usize = 16;

/// A size from a file.
pub(crate) fn size(number: i64) -> Result<usize> {
    let size = usize::try_from(number).ok().filter(|&size| size <= DIMENSION);
    size.ok_or_else(|| Error::new(format_args!("a size must be from 0 to {DIMENSION}, not {number}")))
}

pub(crate) fn check_all_tables(entries: usize) -> Result<()> {
    ensure!(entries <= ALL_TABLE_ENTRIES, "the model's tables have more entries than the limit of {ALL_TABLE_ENTRIES}");
    Ok(())
}
