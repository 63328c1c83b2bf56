//! The worker scheduler: how long one tile takes over its vertices.

use crate::{Target, VertexKind};
use tilerun_abi::VertexCycles;
use tilerun_model::limits;

/// A tile's time in a compute set, and how long its workers wait, summed over them.
///
/// Worker vertices run side by side, each on the first worker to come free. The other kinds take the whole tile in turn.
pub(super) fn schedule(target: &Target, vertices: impl Iterator<Item = (VertexKind, VertexCycles)>) -> VertexCycles {
    let mut tile = VertexCycles { total: target.launch_cycles, idle: 0 };
    let workers = &mut [0; limits::WORKERS][..target.workers];
    for (kind, cycles) in vertices {
        if let (VertexKind::Worker, Some(first_free)) = (kind, workers.iter_mut().min()) {
            *first_free += cycles.total;
        } else {
            tile.total += cycles.total;
            tile.idle += cycles.idle;
        }
    }
    let busiest = workers.iter().copied().max().unwrap_or(0);
    VertexCycles {
        total: tile.total + busiest,
        idle: tile.idle + workers.iter().map(|busy| busiest - busy).sum::<u64>(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn worker_vertices_share_the_tile_and_the_others_take_turns() {
        let mut target = Target::preset("mk2").unwrap();
        target.launch_cycles = 5;
        let of = |kind, total| (kind, VertexCycles { total, idle: 0 });
        let total = |vertices: &[_]| schedule(&target, vertices.iter().copied()).total;
        assert_eq!(total(&[of(VertexKind::Worker, 60); 6]), 65);
        assert_eq!(total(&[of(VertexKind::Worker, 60); 7]), 125);
        assert_eq!(
            total(&[of(VertexKind::Multi, 60), of(VertexKind::Supervisor, 30), of(VertexKind::Worker, 12)]),
            107
        );
        assert_eq!(schedule(&target, [of(VertexKind::Worker, 60)].into_iter()).idle, 300);
    }
}
