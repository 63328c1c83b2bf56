//! Turns a session's ledger into a report and a profile.

use super::{Session, ledger::Ledger, warnings::warnings};
use crate::{
    Cycles, HostReport, MemoryReport, Pattern, PatternRef, Profile, Report, StepReport, SuperstepProfile, TileProfile,
    VertexReport,
    compile::Compiled,
    graph::{Partition, Work},
    plugins::Item,
    report::{PartitionProfile, SCHEMA},
    script::StageLog,
};
use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};
use tilerun_abi::VertexCycles;

/// What a session noted of one run, from which its report can be had after the session has moved on.
#[derive(Clone)]
pub struct RunRecord {
    pub(crate) compiled: Arc<Compiled>,
    ledger: Ledger,
    /// If the program paused: its later stages.
    later: Option<Arc<StageLog>>,
    patterns: Vec<Arc<Pattern>>,
    numbers: bool,
    tensor_bytes: usize,
    compile_time: Duration,
    run_time: Option<Duration>,
}

impl Session {
    /// What the last run cost.
    pub fn report(&self) -> Report {
        self.record().report()
    }

    /// The last run in detail.
    pub fn profile(&self) -> Profile {
        self.record().profile()
    }

    /// Keeps what those two are made from, which costs far less than making them.
    pub fn record(&self) -> RunRecord {
        RunRecord {
            compiled: self.compiled.clone(),
            ledger: self.controller.ledger.clone(),
            later: self.later.as_ref().map(|later| later.log.clone()),
            patterns: self.patterns.clone(),
            numbers: self.controller.machine.numbers,
            tensor_bytes: self.arena_bytes(),
            compile_time: self.compile_time,
            run_time: self.last_run,
        }
    }
}

impl RunRecord {
    /// What the run cost.
    pub fn report(&self) -> Report {
        let mut report = self.first_stage_report();
        if let Some(log) = &self.later {
            let summed = log.summed.iter().map(|summed| summed.report.clone());
            summed.chain(log.records.iter().map(Self::report)).for_each(|later| _ = report.absorb(later));
        }
        report
    }

    /// Takes in a later run, if that was of the same program.
    pub(crate) fn add_run_of_same_program(&mut self, later: &Self) -> bool {
        let is_same = Arc::ptr_eq(&self.compiled, &later.compiled);
        later.ledger.timeline.iter().filter(|_| is_same).for_each(|&span| self.ledger.add(span));
        is_same
    }

    fn first_stage_report(&self) -> Report {
        let graph = &self.compiled.graph;
        let chip = self.compiled.chip.as_ref();
        let ledger = &self.ledger;
        let overflows = self.for_each_partition(Partition::overflow);
        let mut steps: Vec<_> = (graph.steps.iter().zip(overflows).enumerate())
            .map(|(step, (planned, overflow))| StepReport {
                op: planned.heading.op.clone(),
                name: planned.heading.name.clone(),
                inputs: planned.heading.inputs.clone(),
                outputs: planned.heading.outputs.clone(),
                density: planned.density.or_else(|| self.packed_density(&planned.probed_encoders)),
                plan: planned.plan.as_deref().unwrap_or_default().into(),
                flops: planned.flops,
                cycles: chip.map(|_| Cycles::default()),
                compared_with: chip.map(|_| planned.compared_with),
                overflow: overflow.flatten(),
                max_tile_bytes: chip.map(|chip| chip.memory.steps[step].1),
                fullest_tile: chip.map(|chip| chip.memory.steps[step].0),
                host_seconds: self.numbers.then_some(0.0),
            })
            .collect();
        for span in &ledger.timeline {
            let step = &mut steps[span.step];
            step.cycles = step.cycles.map(|cycles| cycles + span.cycles);
            step.host_seconds = step.host_seconds.map(|seconds| seconds + span.seconds);
        }

        let mut counts = BTreeMap::<Item, usize>::new();
        let mut used = Vec::new();
        for (superstep, runners) in
            graph.supersteps.iter().zip(&ledger.runners).filter(|(_, runners)| runners.count > 0)
        {
            let Work::Compute(set) = &superstep.work else { continue };
            set.vertices.iter().for_each(|vertex| *counts.entry(vertex.ty).or_default() += runners.count);
            used.extend(set.vertices.iter().map(|vertex| vertex.tile));
        }
        used.sort_unstable();
        used.dedup();
        let mut vertices: Vec<_> = (counts.into_iter())
            .map(|(ty, count)| {
                let cycles = chip.map(|_| ledger.vertices[ty.plugin][ty.index]);
                let name = graph.vertex_info(ty).name.clone();
                let worker_balance = cycles.map(|cycles| self.balance(cycles));
                VertexReport { name, count, cycles: cycles.map(|cycles| cycles.total), worker_balance }
            })
            .collect();
        vertices.sort_by(|a, b| (b.cycles, &a.name).cmp(&(a.cycles, &b.name)));

        let fullest = chip.map(|chip| chip.memory.fullest());
        Report {
            schema: SCHEMA,
            target: graph.target.clone(),
            cycles: chip
                .map(|_| steps.iter().filter_map(|step| step.cycles).fold(Cycles::default(), |sum, step| sum + step)),
            memory: MemoryReport {
                max_tile_bytes: fullest.map(|(_, bytes)| bytes),
                fullest_tile: fullest.map(|(tile, _)| tile),
            },
            peak: chip.and_then(|chip| chip.memory.peak.clone()),
            warnings: warnings(&self.compiled),
            tiles_used: used.len(),
            steps,
            vertices,
            plugins: graph.plugins.iter().map(|plugin| plugin.report()).collect(),
            host: HostReport {
                compile_seconds: self.compile_time.as_secs_f64(),
                run_seconds: self.run_time.iter().filter(|_| self.numbers).map(|run| run.as_secs_f64()).collect(),
                threads: graph.target.threads,
                simd: graph.target.simd,
                tensor_bytes: self.tensor_bytes as u64,
            },
        }
    }

    /// The run in detail.
    pub fn profile(&self) -> Profile {
        let graph = &self.compiled.graph;
        let ledger = &self.ledger;
        let supersteps = graph.supersteps.iter().map(|superstep| {
            let mut types: Vec<_> = match &superstep.work {
                Work::Compute(set) => set.vertices.iter().map(|vertex| vertex.ty).collect(),
                _ => Vec::new(),
            };
            types.sort_unstable();
            types.dedup();
            let vertices = types.into_iter().map(|ty| graph.vertex_info(ty).name.clone()).collect();
            SuperstepProfile { name: superstep.name.clone(), vertices }
        });
        let tile_bytes = self.compiled.chip.iter().flat_map(|chip| &chip.memory.tiles);
        let tiles = (ledger.tiles.iter().zip(tile_bytes)).map(|(&cycles, &max_bytes)| TileProfile {
            cycles: cycles.total,
            worker_balance: self.balance(cycles),
            max_bytes,
        });
        let loads = self.for_each_partition(|partition, pattern| Arc::from(partition.loads(pattern)));
        let partitions = graph.steps.iter().zip(loads).enumerate().filter_map(|(step, (planned, parts))| {
            let (partition, parts) = planned.partition.as_ref().zip(parts)?;
            let rows = partition.rows.clone();
            let columns = partition.columns.clone();
            Some(PartitionProfile { step, pattern: self.patterns[partition.pattern].clone(), rows, columns, parts })
        });
        let mut profile = Profile {
            report: self.first_stage_report(),
            timeline: ledger.timeline.clone(),
            supersteps: supersteps.collect(),
            tiles: tiles.collect(),
            partitions: partitions.collect(),
        };
        if let Some(log) = &self.later {
            log.summed
                .iter()
                .cloned()
                .chain(log.records.iter().map(Self::profile))
                .for_each(|later| profile.absorb(later));
        }
        profile
    }

    /// The mean density of some packed constants, if any of them skips zeros.
    fn packed_density(&self, encoders: &[usize]) -> Option<f64> {
        let density = |&number: &usize| self.compiled.graph.encoders[number].packed_density().unwrap_or(1.0);
        let mean = encoders.iter().map(density).sum::<f64>() / encoders.len() as f64;
        (0.0..1.0).contains(&mean).then_some(mean)
    }

    /// For each step that cuts up a matrix, what `study` makes of that. It is asked once for all that share a plan.
    fn for_each_partition<T: Clone>(&self, study: impl Fn(&Partition, PatternRef) -> T) -> Vec<Option<T>> {
        let mut known = HashMap::new();
        let mut studied = |partition: &Arc<Partition>| {
            let study = || study(partition, self.patterns[partition.pattern].view());
            known.entry(Arc::as_ptr(partition)).or_insert_with(study).clone()
        };
        self.compiled.graph.steps.iter().map(|step| step.partition.as_ref().map(&mut studied)).collect()
    }

    fn balance(&self, cycles: VertexCycles) -> f64 {
        let slots = cycles.total as f64 * self.compiled.graph.target.workers as f64;
        (1.0 - cycles.idle as f64 / slots.max(1.0)).max(0.0)
    }
}
