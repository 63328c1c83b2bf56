//! What a sweep finds out about one combination. The Python package's sweep shares it.

use crate::views::words::clipped;
use std::num::NonZeroU32;
use tilerun::{Config, Cycles, Plugins, Report, Result, StepReport};
use tilerun_model::Context;

/// Room for the plans of a few steps, and not for a whole model's.
const LONGEST_PLAN: usize = 1000;

/// The figures of one combination, or of one of its steps. Those that do not apply are `None`.
#[derive(Default, serde::Serialize)]
pub struct Figures {
    /// The step's number and name, if each step has its own figures.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    pub cycles: Option<u64>,
    pub max_tile_bytes: Option<u64>,
    pub error: Option<String>,
    /// Modelled on a chip, measured on the host.
    pub seconds: Option<f64>,
    pub compute: Option<u64>,
    pub exchange: Option<u64>,
    pub sync: Option<u64>,
    pub plan: Option<String>,
    /// The whole program's.
    pub warnings: Option<String>,
}

/// Finds every mistake in a combination that needs no data.
pub fn check(config: &Config, plugins: &Plugins) -> Result<()> {
    config.check(plugins)?;
    config.input_files().try_for_each(|file| file.metadata().map(drop).context(|| file.display()))
}

/// An estimate on a chip. On the host, which counts no cycles, the fastest of `repeat` runs.
pub fn measure(config: &Config, plugins: &Plugins, repeat: NonZeroU32) -> Result<Report> {
    if !config.target.is_host() {
        // Other combinations have the other cores.
        let mut config = config.clone();
        config.target.threads = 1;
        let job = config.compile_for_estimate(plugins)?;
        return job.program.estimate(job.inputs);
    }
    let job = config.compile(plugins)?;
    let mut session = job.program.session(job.inputs)?;
    let mut fastest = (session.run()?, session.report());
    for _ in 1..repeat.get() {
        let time = session.run()?;
        if time < fastest.0 {
            fastest = (time, session.report());
        }
    }
    Ok(fastest.1)
}

impl Figures {
    /// One set for what [`measure`] gave or, if `by_step` and it succeeded, one for each step.
    pub fn of(outcome: &Result<Report>, by_step: bool) -> Vec<Self> {
        match outcome {
            Ok(report) if by_step => {
                report.steps.iter().enumerate().map(|(number, step)| Self::of_step(number, step, report)).collect()
            }
            Ok(report) => vec![Self::of_program(report)],
            Err(error) => {
                vec![Self { step: by_step.then(String::new), error: Some(error.to_string()), ..Self::default() }]
            }
        }
    }

    fn of_program(report: &Report) -> Self {
        let plans: Vec<_> = report.steps.iter().map(|step| &*step.plan).filter(|plan| !plan.is_empty()).collect();
        Self {
            max_tile_bytes: report.memory.max_tile_bytes,
            plan: Some(clipped(&plans.join(" | "), LONGEST_PLAN)),
            ..Self::of_cost(report.cycles, report.host.run_seconds.last().copied(), report)
        }
    }

    fn of_step(number: usize, step: &StepReport, report: &Report) -> Self {
        Self {
            step: Some(format!("{number}: {}", clipped(step.name.as_ref().unwrap_or(&step.op), 64))),
            max_tile_bytes: step.max_tile_bytes,
            plan: Some(clipped(&step.plan, LONGEST_PLAN)),
            ..Self::of_cost(step.cycles, step.host_seconds, report)
        }
    }

    fn of_cost(cycles: Option<Cycles>, host_seconds: Option<f64>, report: &Report) -> Self {
        let Some(cycles) = cycles else { return Self { seconds: host_seconds, ..Self::default() } };
        Self {
            cycles: Some(cycles.total),
            seconds: Some(cycles.total as f64 / report.target.clock_hz as f64),
            compute: Some(cycles.compute),
            exchange: Some(cycles.exchange),
            sync: Some(cycles.sync),
            warnings: (!report.warnings.is_empty()).then(|| report.warnings.join(" ")),
            ..Self::default()
        }
    }
}
