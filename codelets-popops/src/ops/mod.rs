//! The ops' planners.
#![forbid(unsafe_code)]

mod elementwise;
mod reduce;
mod transpose;

pub(crate) use elementwise::plan_function;

use std::collections::HashSet;
use tilerun_sdk::{DType, Graph, Piece, Result, ensure};

fn check_float(name: &str, dtype: DType) -> Result<()> {
    ensure!(dtype.is_float(), "{name} must be float or half, not {dtype}; popops.cast converts it");
    Ok(())
}

fn describe(graph: &mut Graph, work: &str, pieces: &[Piece], flops: usize) {
    let plan = if graph.target().is_host() {
        format!("{work}, pieces: {}", pieces.len())
    } else {
        format!("{work}, tiles: {}", pieces.iter().map(|piece| piece.tile).collect::<HashSet<_>>().len())
    };
    graph.describe_plan(&plan, flops as f64);
}
