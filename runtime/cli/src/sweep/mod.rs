//! `sweep`: one estimate, or on the host one timing, for each combination of some keys' values.

mod csv_file;
mod curves;
mod figures;
mod grid;
mod plot;
mod table;

pub use figures::{Figures, check, measure};

use crate::{
    files::{self, FilesInUse},
    job::Source,
    plugins::search_plugins,
};
use csv_file::Csv;
use curves::Curves;
use grid::Varied;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::{
    collections::{HashMap, hash_map::Entry},
    num::{NonZeroU32, NonZeroUsize},
    path::PathBuf,
    sync::{
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    thread,
};
use tilerun::{Config, Error, ErrorKind, PluginSearch, Plugins, Result};
use tilerun_formats::Staging;
use tilerun_model::{Context, bail};

/// The heading of the column that `--by-step` adds.
const STEP: &str = "step";

/// The plugins that each `[plugins] paths` leads to.
type PluginsBySearch = HashMap<PluginSearch, Plugins>;

#[derive(clap::Args)]
pub(crate) struct Sweep {
    #[command(flatten)]
    source: Source,
    /// A key and its values, such as target.tiles=64,256 or 'steps.0.options.stride=[1,1],[2,2]'. Several keys before
    /// the = vary together: K1,K2=256,512 gives both the same value, and 'K1,K2=(1,2),(3,4)' gives each its own
    #[arg(long = "vary", value_name = "KEY=A,B,C", required = true, value_parser = Varied::parse)]
    varied: Vec<Varied>,
    /// Write a row for each combination
    #[arg(long, value_name = "FILE")]
    csv: PathBuf,
    /// Draw the cycles, or the time, over the first key as SVG, with a curve for each combination of the others
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Give each step a row and a curve of its own, to compare the steps of one config
    #[arg(long)]
    by_step: bool,
    /// Estimate this many combinations at once [default: one for each core]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// On the host, run each combination this many times and take the fastest
    #[arg(long, value_name = "N", default_value = "5")]
    repeat: NonZeroU32,
}

/// One line of the results.
struct Row {
    /// One for each key, and then the step if each has a row.
    values: Vec<String>,
    figures: Figures,
}

impl Sweep {
    pub fn run(&self) -> Result<()> {
        let combinations = grid::combinations(&self.varied)?;
        let (configs, plugins) = self.check(&combinations)?;
        let mut files = self.prepare_files(&configs, &plugins)?;
        let keys: Vec<_> = self.keys().chain(self.by_step.then_some(STEP)).collect();

        let mut rows = Vec::new();
        let mut written = 0;
        let mut csv = None;
        let work = |place: usize| measure(&configs[place], &plugins[&configs[place].plugin_search()], self.repeat);
        // A run that is timed must have the machine to itself.
        let is_timed = configs.iter().any(|config| config.target.is_host());
        let wanted_jobs = self.jobs.or(thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
        let jobs = if is_timed { 1 } else { wanted_jobs };
        in_order(configs.len(), jobs, work, |place, outcome| {
            // Until some combination makes sense, the config itself may be at fault, and no table is begun.
            let makes_sense = outcome.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::DoesNotFit);
            if csv.is_none() && makes_sense {
                csv = Some(Csv::create(&self.csv, &keys)?);
            }
            let found = Figures::of(&outcome, self.by_step);
            rows.extend(found.into_iter().map(|figures| Row::new(&combinations[place], figures)));
            if let Some(csv) = &mut csv {
                rows[written..].iter().try_for_each(|row| csv.write(row))?;
                written = rows.len();
            }
            Ok(())
        })?;
        let Some(csv) = csv else { bail!("{}", rows[0].figures.error.as_deref().unwrap_or_default()) };
        csv.finish(&mut files)?;

        let curves = Curves::new(&keys, &self.varied[0], &rows);
        if let Some(path) = &self.plot {
            let svg = plot::render(&curves, &self.source.title()).context(|| path.display())?;
            files::add_bytes(&mut files, path, svg)?;
        }
        files::publish(files, &format!("{}\n\n{}", table::render(&keys, &rows), curves.crossings().join("\n")))
    }

    fn keys(&self) -> impl Iterator<Item = &str> {
        self.varied.iter().flat_map(|varied| &varied.keys).map(String::as_str)
    }

    /// Finds every mistake that needs no data, before any file is touched. Returns each combination's config.
    fn check(&self, combinations: &[Vec<&str>]) -> Result<(Vec<Config>, PluginsBySearch)> {
        let mut configs = Vec::new();
        let mut plugins = HashMap::new();
        for values in combinations {
            let settings = self.keys().zip(values).map(|(key, &value)| (key.into(), value.into()));
            let config = self.source.open(settings)?;
            if let Entry::Vacant(entry) = plugins.entry(config.plugin_search()) {
                entry.insert(search_plugins(&config.plugin_search())?);
            }
            check(&config, &plugins[&config.plugin_search()])?;
            configs.push(config);
        }
        Ok((configs, plugins))
    }

    /// Checks the table and the plot against the files of every combination.
    fn prepare_files(&self, configs: &[Config], plugins: &PluginsBySearch) -> Result<Staging> {
        let side_files = files::side_files([("--csv", Some(&self.csv)), ("--plot", self.plot.as_ref())]);
        let mut in_use = FilesInUse::default();
        for config in configs {
            in_use.add(self.source.path(), config, &plugins[&config.plugin_search()]);
        }
        in_use.prepare(&side_files, false)
    }
}

impl Row {
    fn new(values: &[&str], figures: Figures) -> Self {
        Self { values: values.iter().map(|&value| value.into()).chain(figures.step.clone()).collect(), figures }
    }
}

/// Does `count` pieces of `work` on several threads, and hands over each result as soon as those before it are known.
fn in_order<T: Send>(
    count: usize,
    threads: usize,
    work: impl Fn(usize) -> T + Sync,
    mut accept: impl FnMut(usize, T) -> Result<()>,
) -> Result<()> {
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len}, {eta} left").map_err(Error::new)?;
    let progress = ProgressBar::new(count as u64).with_style(style).with_finish(ProgressFinish::AndClear);
    progress.tick();
    let next = &AtomicUsize::new(0);
    let work = &work;
    thread::scope(|scope| {
        let (sender, results) = mpsc::channel();
        for sender in std::iter::repeat_n(sender, threads.min(count)) {
            let places = std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&place| place < count);
            let worker = move || places.map(|place| (place, work(place))).try_for_each(|done| sender.send(done).ok());
            thread::Builder::new().spawn_scoped(scope, worker).context(|| "cannot start a thread; lower --jobs")?;
        }
        let mut early = HashMap::new();
        let mut due = 0;
        for (place, result) in results {
            progress.inc(1);
            early.insert(place, result);
            while let Some(result) = early.remove(&due) {
                accept(due, result)?;
                due += 1;
            }
        }
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{sync::Mutex, time::Duration};

    #[test]
    fn results_come_in_order_and_before_the_work_ends() {
        // Piece 0 ends only after piece 1, and piece 2 only after those two were handed over.
        let [(first, first_gate), (last, last_gate)] = [(); 2].map(|()| mpsc::channel());
        let gates = [first_gate, last_gate].map(Mutex::new);
        let work = |place: usize| match place {
            1 => first.send(()).is_ok(),
            _ => gates[place / 2].lock().unwrap().recv_timeout(Duration::from_secs(60)).is_ok(),
        };
        let mut seen = Vec::new();
        let accept = |place, in_time| {
            seen.push((place, in_time));
            if place == 1 { last.send(()).map_err(Error::new) } else { Ok(()) }
        };
        in_order(3, 2, work, accept).unwrap();
        assert_eq!(seen, [(0, true), (1, true), (2, true)]);
    }
}
