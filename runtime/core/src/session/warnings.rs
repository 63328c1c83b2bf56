//! Reasons to doubt that a real chip would give a report's figures.

use crate::{Target, compile::Compiled};

/// On large products the model's tile memory is typically this share of PopLibs', which also counts code, stacks and
/// exchange programs.
const MODELLED_PERCENT: u64 = 82;

pub(super) fn warnings(compiled: &Compiled) -> Vec<String> {
    let graph = &compiled.graph;
    let target = &compiled.graph.target;
    let Some(chip) = &compiled.chip else { return Vec::new() };
    let (tile, bytes) = chip.memory.fullest();
    let room = target.tile_bytes as u64;
    let mut warnings = Vec::new();
    if let Ok(real) = Target::preset(&target.preset) {
        let preset = &target.preset;
        if target.tiles > real.tiles {
            warnings.push(format!(
                "A real {preset} has {} tiles, not {}. These are modelled as one chip, but the links \
                 between real chips are far slower than its exchange. `ipus` models those.",
                real.tiles, target.tiles
            ));
        }
        if bytes > real.tile_bytes as u64 {
            warnings.push(format!(
                "Tile {tile} needs {bytes} bytes, but a real {preset}'s tiles have {}.",
                real.tile_bytes
            ));
        }
    }
    if bytes * 100 > room * MODELLED_PERCENT {
        warnings.push(format!(
            "Tile {tile} has only {} of its {room} bytes left for code, stacks and exchange programs, which are not \
             modelled. The program may not fit a real chip.",
            room.saturating_sub(bytes)
        ));
    }
    if graph.planned_tile_bytes < target.tile_bytes {
        warnings.push(format!(
            "The quickest plans overfilled a tile, so each step was planned as if tiles had {} bytes.",
            graph.planned_tile_bytes
        ));
    }
    warnings
}
