//! Proves that what a superstep writes, nothing else in it touches. Tiles run on threads on the strength of this.

use crate::{
    Result,
    graph::{Area, AreaIndex, Geometry, ProgramGraph, Vertex, Work},
};
use std::ops::ControlFlow;
use tilerun_abi::{NONE, Region};
use tilerun_model::{bail, ensure};

struct Access<'a> {
    region: &'a Region,
    reads: bool,
    writes: bool,
    /// The vertex and its field; `None` for a copy.
    by: Option<(&'a Vertex, &'a str)>,
}

impl Access<'_> {
    /// C++ is allowed what Rust's references forbid, within one tile, whose vertices run in turn on one thread. A vertex
    /// may read through one field what it writes through another. And several may each change their part of an `InOut`.
    fn may_meet(&self, writer: &Self, graph: &ProgramGraph) -> bool {
        let Some(((own, _), (theirs, _))) = self.by.zip(writer.by) else { return false };
        let are_cpp = [own, theirs].iter().all(|vertex| graph.plugins[vertex.ty.plugin].codelets.is_some());
        let is_allowed = if std::ptr::eq(own, theirs) { !self.writes } else { self.reads && writer.reads };
        are_cpp && own.tile == theirs.tile && is_allowed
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
    let of_copy = |(region, writes): (_, bool)| Access { region, reads: !writes, writes, by: None };
    match work {
        Work::Compute(set) => {
            for vertex in &set.vertices {
                accesses.extend(graph.connected(set, vertex).map(|tensor| Access {
                    region: tensor.region,
                    reads: tensor.ty.reads,
                    writes: tensor.ty.writes,
                    by: Some((vertex, &tensor.field.name)),
                }));
            }
        }
        Work::Copy(pairs) => accesses.extend(pairs.iter().flat_map(|pair| pair.iter().zip([false, true])).map(of_copy)),
        Work::CopyRows(regions) => accesses.extend(regions.iter().zip([false, false, true]).map(of_copy)),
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
    // `own` is the area's entry, if it has one.
    let rival = |access: &Access, area: &Area, own: Option<usize>| {
        index.meeting(area, |entry, _| match index.entries()[entry].1 {
            writer if Some(entry) == own || access.may_meet(writer, graph) => ControlFlow::Continue(()),
            writer => ControlFlow::Break(writer.describe(graph)),
        })
    };
    for (own, (area, access)) in index.entries().iter().enumerate() {
        if let Some(rival) = rival(access, area, Some(own)) {
            bail!("a race: {} and {rival} both write to part of `{name}`", access.describe(graph));
        }
    }
    for access in accesses.iter().filter(|access| !access.writes) {
        for area in geometry.areas(graph, access.region) {
            if let Some(rival) = rival(access, &area, None) {
                bail!("a race: {} reads part of `{name}` that {rival} writes", access.describe(graph));
            }
        }
    }
    Ok(())
}
