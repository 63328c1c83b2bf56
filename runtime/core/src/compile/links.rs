//! What crosses the links between chips in one exchange.

use crate::Target;
use std::collections::BTreeMap;

/// The chips form a ladder, in which each is linked to this many others.
const NEIGHBOURS: u64 = 3;

/// Bytes, by the chip that sends them and the chip that receives them.
#[derive(Default)]
pub(super) struct Links(BTreeMap<[usize; 2], u64>);

impl Links {
    /// Does nothing if the two tiles are on one chip.
    pub fn carry(&mut self, target: &Target, tiles: [usize; 2], bytes: u64) {
        let [from, to] = tiles.map(|tile| tile / target.tiles);
        if from != to {
            *self.0.entry([from, to]).or_default() += bytes;
        }
    }

    /// The time of the busiest link, or of the busiest chip's links together. It is zero if nothing crosses.
    pub fn cycles(&self, target: &Target) -> u64 {
        let Some(&busiest_link) = self.0.values().max() else { return 0 };
        let mut by_chip = vec![[0; 2]; target.ipus];
        for (&[from, to], bytes) in &self.0 {
            by_chip[from][0] += bytes;
            by_chip[to][1] += bytes;
        }
        let busiest_chip = by_chip.into_iter().flatten().max().unwrap_or(0u64);
        let bytes = busiest_link.max(busiest_chip.div_ceil(NEIGHBOURS));
        target.link_latency_cycles + target.cycles_at(target.link_bytes_per_second, bytes)
    }
}
