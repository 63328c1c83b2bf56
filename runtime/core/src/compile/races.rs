//! Proves that what a superstep writes, nothing else in it touches. Tiles run on threads on the strength of this.

use crate::{
    Result,
    graph::{AreaIndex, Geometry, ProgramGraph, Vertex, Work},
};
use std::ops::ControlFlow;
use tilerun_abi::{NONE, Region};
use tilerun_model::{bail, ensure};

struct Access<'a> {
    region: &'a Region,
    writes: bool,
    /// The vertex and its field; `None` for a copy.
    by: Option<(&'a Vertex, &'a str)>,
}

impl Access<'_> {
    /// A C++ vertex may read through one field what it writes through another, which Rust's references forbid.
    fn may_alias(&self, other: &Self, graph: &ProgramGraph) -> bool {
        let Some(((own, _), (theirs, _))) = self.by.zip(other.by) else { return false };
        std::ptr::eq(own, theirs) && graph.plugins[own.ty.plugin].codelets.is_some()
    }

    fn describe(&self, graph: &ProgramGraph) -> String {
        self.by.map_or_else(
            || "a copy".into(),
            |(vertex, field)| {
                format!("field `{field}` of {} on tile {}", graph.vertex_info(vertex.ty).name, vertex.tile)
            },
        )
    }
}

pub(super) fn check(graph: &ProgramGraph, work: &Work, geometry: &mut Geometry) -> Result<()> {
    let mut accesses = Vec::with_capacity(work.regions().len());
    let mut note = |region, writes, by| accesses.push(Access { region, writes, by });
    match work {
        Work::Compute(set) => {
            for vertex in &set.vertices {
                graph
                    .connected(set, vertex)
                    .for_each(|tensor| note(tensor.region, tensor.ty.writes, Some((vertex, &tensor.field.name))));
            }
        }
        Work::Copy(pairs) => pairs
            .iter()
            .flat_map(|pair| pair.iter().zip([false, true]))
            .for_each(|(region, writes)| note(region, writes, None)),
        Work::CopyRows(regions) => {
            regions.iter().zip([false, false, true]).for_each(|(region, writes)| note(region, writes, None))
        }
        Work::Read(..) | Work::Host { .. } => {}
    }
    accesses.sort_by_key(|access| access.region.variable);
    let by_variable = accesses.chunk_by(|a, b| a.region.variable == b.region.variable);
    let mut written = by_variable.filter(|accesses| accesses.iter().any(|access| access.writes));
    written.try_for_each(|accesses| check_variable(graph, accesses, geometry))
}

/// The usual case, which needs no geometry: each access is one run of elements that starts after the last one's end.
fn are_runs_in_order(graph: &ProgramGraph, accesses: &[Access]) -> bool {
    let mut end = 0;
    accesses.iter().all(|access| {
        let tensor = graph.tensor(access.region);
        let follows = access.region.offset >= end && access.region.selection == NONE && tensor.is_contiguous();
        end = access.region.offset + tensor.len();
        follows
    })
}

fn check_variable(graph: &ProgramGraph, accesses: &[Access], geometry: &mut Geometry) -> Result<()> {
    let variable = graph.variable(accesses[0].region);
    let name = &variable.name;
    if variable.is_computed() && are_runs_in_order(graph, accesses) {
        return Ok(());
    }
    let mut written = Vec::new();
    for access in accesses.iter().filter(|access| access.writes) {
        ensure!(variable.is_computed(), "{} writes `{name}`, which only the host may set", access.describe(graph));
        let areas = geometry.areas(graph, access.region);
        let distinct: u64 = areas.iter().map(|area| area.volume()).sum();
        ensure!(
            distinct == graph.tensor(access.region).len() as u64,
            "{} writes an element of `{name}` twice",
            access.describe(graph)
        );
        written.extend(areas.into_iter().map(|area| (area, access)));
    }

    let index = AreaIndex::new(variable.shape.len(), written);
    let writer = |area, except: Option<usize>| {
        index.meeting(area, |entry, _| {
            if Some(entry) == except { ControlFlow::Continue(()) } else { ControlFlow::Break(index.entries()[entry].1) }
        })
    };
    for (own, (area, access)) in index.entries().iter().enumerate() {
        if let Some(other) = writer(area, Some(own)) {
            bail!("a race: {} and {} both write to part of `{name}`", access.describe(graph), other.describe(graph));
        }
    }
    for access in accesses.iter().filter(|access| !access.writes) {
        for area in geometry.areas(graph, access.region) {
            let conflict = |entry: usize, _| match index.entries()[entry].1 {
                writer if access.may_alias(writer, graph) => ControlFlow::Continue(()),
                writer => ControlFlow::Break(writer),
            };
            if let Some(other) = index.meeting(&area, conflict) {
                bail!(
                    "a race: {} reads part of `{name}` that {} writes",
                    access.describe(graph),
                    other.describe(graph)
                );
            }
        }
    }
    Ok(())
}
