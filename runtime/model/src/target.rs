//! The machine that a program is planned for.

use crate::{Context, DType, Error, Isa, Result, ensure, limits, unknown_name};
use std::ops::RangeInclusive;

const BASE: &str = include_str!("../targets/mk2.toml");
const PRESETS: [(&str, &str); 5] = [
    ("host", include_str!("../targets/host.toml")),
    ("mk1", include_str!("../targets/mk1.toml")),
    ("mk2", ""),
    ("bow", include_str!("../targets/bow.toml")),
    ("c600", include_str!("../targets/c600.toml")),
];

/// An IPU model or this machine. Start from [`Target::preset`] and change any field.
#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Target {
    /// The preset that the other fields start from: host, mk1, mk2, bow or c600.
    pub preset: String,
    /// Tiles on one chip. On the host, the most pieces that one superstep may be cut into.
    pub tiles: usize,
    /// Chips, each of `tiles` tiles. A planner is told of one.
    #[serde(default = "one")]
    pub ipus: usize,
    /// Memory of one tile.
    pub tile_bytes: usize,
    /// Time-sliced workers on a tile; one worker instruction takes this many tile cycles.
    pub workers: usize,
    /// Tile cycles a second.
    pub clock_hz: u64,
    /// AMP units for half inputs and half partials.
    #[schemars(extend("enum" = [8, 16]))]
    pub amp_units_half: usize,
    /// AMP units for half inputs and float partials.
    #[schemars(extend("enum" = [8, 16]))]
    pub amp_units_mixed: usize,
    /// AMP units for float inputs.
    #[schemars(extend("enum" = [8, 16]))]
    pub amp_units_float: usize,
    /// The most iterations of a hardware loop.
    pub max_hardware_loop: usize,
    /// Cycles for all tiles to synchronise.
    pub sync_cycles: u64,
    /// Bytes that a tile sends or receives in a cycle.
    pub exchange_bytes_per_cycle: u64,
    /// Bytes that tiles 2i and 2i+1 receive in a cycle when they take the same data.
    pub paired_bytes_per_cycle: u64,
    /// Cycles from the start of an exchange until its first byte has crossed the chip.
    pub exchange_latency_cycles: u64,
    /// Cycles that a receiver loses on switching to another sender.
    pub message_cycles: u64,
    /// Cycles for a tile's supervisor to start a compute set.
    pub launch_cycles: u64,
    /// Bytes that one chip sends to another in a second.
    #[serde(default)]
    pub link_bytes_per_second: u64,
    /// Cycles until the first byte of an exchange has crossed a link.
    #[serde(default)]
    pub link_latency_cycles: u64,
    /// Cycles for several chips to synchronise, before an exchange between them.
    #[serde(default)]
    pub link_sync_cycles: u64,
    /// Bytes that a stream moves to or from the host in a second.
    #[serde(default)]
    pub host_bytes_per_second: u64,
    /// Instructions for a worker to put one element of a static sparse product in its place.
    pub result_instructions: u64,
    /// The fewest such elements that are given to one worker.
    pub result_grain: usize,
    /// Instructions for a worker to lay out one element of the dense operand that a dynamic product's tile receives.
    pub operand_instructions: u64,
    /// Instructions for a worker to lay out one of that tile's partial sums for the reduction.
    pub partial_instructions: u64,
    /// Host only: one core's level 1 data cache.
    #[serde(default)]
    pub l1_bytes: usize,
    /// Host only: one core's level 2 cache.
    #[serde(default)]
    pub l2_bytes: usize,
    /// Host only: the level 3 cache.
    #[serde(default)]
    pub l3_bytes: usize,
    /// Threads that compute the numbers. A planner may size its pieces by this, but no result may depend on it.
    #[serde(default)]
    #[schemars(skip)]
    pub threads: usize,
    /// The instruction set that computes the numbers: scalar, avx2, avx512 or neon. A preset has the CPU's best.
    #[serde(default)]
    pub simd: Isa,
    /// Whether 8-bit products use the dot-product instructions of that set, such as VNNI, if the CPU has them.
    #[serde(default = "yes")]
    pub dot_instructions: bool,
}

fn one() -> usize {
    1
}

fn yes() -> bool {
    true
}

impl Target {
    /// The names that [`Target::preset`] takes.
    pub fn preset_names() -> impl Iterator<Item = &'static str> {
        PRESETS.iter().map(|(name, _)| *name)
    }

    /// A preset, computing on all of this machine's cores with its best instruction set.
    pub fn preset(name: &str) -> Result<Self> {
        let (_, differences) = (PRESETS.iter().find(|(preset, _)| *preset == name))
            .ok_or_else(|| unknown_name("preset", name, Self::preset_names()))?;
        let parse = |text: &str| text.parse::<toml::Table>().context(|| format!("preset {name}"));
        let mut fields = parse(BASE)?;
        fields.extend(parse(differences)?);
        fields.insert("preset".into(), name.into());
        let mut target: Self = fields.try_into().map_err(Error::new)?;
        target.threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(limits::THREADS));
        target.simd = Isa::best();
        if target.is_host() {
            for (level, bytes) in [(1, &mut target.l1_bytes), (2, &mut target.l2_bytes), (3, &mut target.l3_bytes)] {
                *bytes = data_cache_bytes(level).unwrap_or(*bytes);
            }
        }
        Ok(target)
    }

    /// Whether this is the machine itself, planned for wall time, rather than a model of an IPU.
    pub fn is_host(&self) -> bool {
        self.preset == "host"
    }

    /// `4 tiles` in a plan's description, or on the host `4 pieces`.
    pub fn tiles_in_words(&self, count: usize) -> String {
        let noun = if self.is_host() { "piece" } else { "tile" };
        format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
    }

    /// The tiles of all the chips.
    pub fn all_tiles(&self) -> usize {
        self.tiles * self.ipus
    }

    /// The cycles that `bytes` take at a rate that is given by the second.
    #[doc(hidden)]
    pub fn cycles_at(&self, bytes_per_second: u64, bytes: u64) -> u64 {
        (bytes as f64 * self.clock_hz as f64 / bytes_per_second.max(1) as f64).ceil() as u64
    }

    /// Elements in one 64-bit load.
    pub const fn vector_width(dtype: DType) -> usize {
        8 / dtype.size()
    }

    /// AMP units for these input and partials types.
    pub fn amp_units(&self, input: DType, partials: DType) -> usize {
        match (input, partials) {
            (DType::Half, DType::Half) => self.amp_units_half,
            (DType::Half, _) => self.amp_units_mixed,
            _ => self.amp_units_float,
        }
    }

    /// Each field that must lie in a range: its name, its value and that range.
    #[doc(hidden)]
    pub fn ranges(&self) -> Vec<(&'static str, u64, RangeInclusive<u64>)> {
        macro_rules! ranges {
            ($($($field:ident),+: $least:expr, $most:expr;)*) => {
                vec![$($((stringify!($field), self.$field as u64, $least..=$most)),+),*]
            };
        }
        ranges! {
            tiles: 1, limits::TILES as u64;
            ipus: 1, if self.is_host() { 1 } else { limits::IPUS as u64 };
            link_bytes_per_second, host_bytes_per_second: 0, 1 << 50;
            link_latency_cycles, link_sync_cycles: 0, 1 << 30;
            workers: 1, limits::WORKERS as u64;
            threads: 1, limits::THREADS as u64;
            tile_bytes, clock_hz, max_hardware_loop: 1, 1 << 40;
            exchange_bytes_per_cycle, paired_bytes_per_cycle: 1, 1 << 20;
            sync_cycles, exchange_latency_cycles, message_cycles, launch_cycles: 0, 1 << 30;
            operand_instructions, partial_instructions, result_instructions, result_grain: 0, 1 << 16;
            l1_bytes, l2_bytes, l3_bytes: if self.is_host() { 1024 } else { 0 }, 1 << 40;
        }
    }

    /// Checks that every field is in its range.
    pub fn check(&self) -> Result<()> {
        for (field, value, range) in self.ranges() {
            ensure!(range.contains(&value), "target.{field} must be {} to {}, not {value}", range.start(), range.end());
        }
        let tiles = self.all_tiles();
        ensure!(tiles <= limits::TILES, "a target has at most {} tiles in all, not {tiles}", limits::TILES);
        for (kind, units) in
            [("half", self.amp_units_half), ("mixed", self.amp_units_mixed), ("float", self.amp_units_float)]
        {
            ensure!(units == 8 || units == 16, "target.amp_units_{kind} must be 8 or 16, not {units}");
        }
        ensure!(self.simd.is_available(), "this CPU has no {}; its best instruction set is {}", self.simd, Isa::best());
        Ok(())
    }
}

/// The size of the first core's data or unified cache at `level`, as Linux reports it.
fn data_cache_bytes(level: u32) -> Option<usize> {
    (0..8).find_map(|index| {
        let read =
            |file| std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{index}/{file}")).ok();
        if read("level")?.trim().parse() != Ok(level) || read("type")?.trim() == "Instruction" {
            return None;
        }
        read("size")?.trim().strip_suffix('K')?.parse::<usize>().ok().filter(|&kib| kib > 0).map(|kib| kib * 1024)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn presets_are_valid_and_inherit_from_mk2() {
        for name in Target::preset_names() {
            Target::preset(name).unwrap().check().unwrap();
        }
        let mk1 = Target::preset("mk1").unwrap();
        let bow = Target::preset("bow").unwrap();
        assert_eq!((bow.tiles, bow.tile_bytes, bow.clock_hz), (1472, 638_976, 1_850_000_000));
        assert_eq!((mk1.tiles, mk1.workers, mk1.amp_units(DType::Half, DType::Half)), (1216, 6, 8));
    }

    #[test]
    fn mistakes_are_named() {
        assert_eq!(Target::preset("bwo").unwrap_err().to_string(), "unknown preset `bwo`; did you mean `bow`?");
        let empty = Target { tiles: 0, ..Target::preset("bow").unwrap() };
        assert_eq!(empty.check().unwrap_err().to_string(), "target.tiles must be 1 to 65536, not 0");
    }
}
