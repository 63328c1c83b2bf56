//! `run` and `estimate`.

use crate::{
    files::{self, FilesInUse, add_bytes},
    model::{
        self,
        config::{ModelSource, dimension},
    },
    plugins::search_plugins,
    terminal::json,
    views::{page, summary, trace},
};
use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use std::{
    io::Write,
    path::{Path, PathBuf},
    sync::OnceLock,
};
use tilerun::{Config, Error, Isa, Plugins, Profile, Result, Target};
use tilerun_formats::Staging;
use tilerun_model::{ensure, limits};

/// A config or a model, and its overrides.
#[derive(clap::Args)]
pub struct Source {
    /// The program: a TOML file, or a model in an .onnx file
    config: PathBuf,
    /// Override a key of the config, such as target.preset=bow or steps.0.options.partials=half
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = setting)]
    settings: Vec<(String, String)>,
    /// Give a size to a dimension that a model's inputs leave open, such as batch=1
    #[arg(long = "dim", value_name = "NAME=SIZE", value_parser = dimension, allow_hyphen_values = true)]
    sizes: Vec<(String, u32)>,
    /// Read once, however many configs are made of it.
    #[arg(skip)]
    model: OnceLock<Result<ModelSource>>,
}

#[derive(clap::Args)]
pub struct Common {
    #[command(flatten)]
    source: Source,
    /// Also give an estimate for another preset, in the summary and on the page
    #[arg(long, value_name = "PRESET", value_parser = PossibleValuesParser::new(Target::preset_names()))]
    compare: Option<String>,
    /// Write the figures as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Write a page that shows where the cycles or the time go, as HTML
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// Write the timeline as Chrome trace JSON, which Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct RunCommand {
    #[command(flatten)]
    common: Common,
    /// Compute on this many threads [default: one for each core]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=limits::THREADS as u64))]
    threads: Option<usize>,
    /// Run this many times, and time each
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    repeat: u32,
    /// Compute with this instruction set [default: the best that the CPU has]
    #[arg(long, value_parser = PossibleValuesParser::new(Isa::ALL.iter().map(|isa| isa.name())).try_map(|name| name.parse::<Isa>()))]
    simd: Option<Isa>,
}

pub fn setting(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').ok_or_else(|| Error::new("expected KEY=VALUE"))?;
    Ok((key.trim().into(), value.into()))
}

impl RunCommand {
    pub fn run(&self) -> Result<()> {
        let mut config = self.common.source.open([])?;
        config.target.threads = self.threads.unwrap_or(config.target.threads);
        config.target.simd = self.simd.unwrap_or(config.target.simd);
        let plugins = search_plugins(&config.plugin_search())?;
        let mut files = self.common.prepare_files(&config, &plugins, true)?;
        let keys: Vec<_> = config.outputs().map(|(name, path)| config.output_key(name, &path)).collect();
        let originals = config.load_originals(&plugins)?;
        let job = config.compile(&plugins)?;
        for ((_, outline), (_, path)) in job.program.outputs().zip(config.outputs()) {
            tilerun_formats::check_writable(&outline, &path)?;
        }

        let mut session = job.program.session(job.inputs)?;
        let seconds = (0..self.repeat).map(|_| Ok(session.run()?.as_secs_f64())).collect::<Result<_>>()?;
        let mut profile = session.profile();
        profile.report.host.run_seconds = seconds;

        for ((name, path), key) in config.outputs().zip(keys) {
            if let Some(original) = originals.get(name) {
                files.add(&path, |file| original.write_back(&key, &path, file))?;
                continue;
            }
            let array = session.output(name)?;
            files.add(&path, |file| tilerun_formats::write_keeping_others(&array, &key, &path, file))?;
        }
        self.common.finish(&profile, files, &plugins)
    }
}

impl Source {
    /// Reads the config with its overrides, and then `more`.
    pub fn open(&self, more: impl IntoIterator<Item = (String, String)>) -> Result<Config> {
        let path = &self.config;
        let settings = self.settings.iter().cloned().chain(more).collect::<Vec<_>>();
        if !model::is_model(path) {
            ensure!(self.sizes.is_empty(), "{}: --dim is for an .onnx file; a config has its shapes", path.display());
            return Config::open_with(path, &settings);
        }
        let model = self.model.get_or_init(|| ModelSource::open(path, &settings));
        model.as_ref().map_err(Error::clone)?.config(&self.sizes, &settings)
    }

    pub fn path(&self) -> &Path {
        &self.config
    }

    /// The file's name without its folder, which does not belong in something to be passed on.
    pub fn title(&self) -> String {
        self.config.file_name().unwrap_or_default().display().to_string()
    }
}

fn estimate(config: &Config, plugins: &Plugins) -> Result<Profile> {
    let job = config.compile_for_estimate(plugins)?;
    job.program.estimate_profile(job.inputs)
}

impl Common {
    fn estimate_on(&self, preset: &str, plugins: &Plugins) -> Result<Profile> {
        let mut config = self.source.open([])?;
        config.target = Target::preset(preset)?;
        estimate(&config, plugins)
    }

    pub fn estimate(&self) -> Result<()> {
        let config = self.source.open([])?;
        let plugins = search_plugins(&config.plugin_search())?;
        let files = self.prepare_files(&config, &plugins, false)?;
        self.finish(&estimate(&config, &plugins)?, files, &plugins)
    }

    /// Checks every file that the command will write, before any work is done.
    fn prepare_files(&self, config: &Config, plugins: &Plugins, writes_outputs: bool) -> Result<Staging> {
        let side_files = files::side_files([
            ("--report", self.report.as_ref()),
            ("--profile", self.profile.as_ref()),
            ("--trace", self.trace.as_ref()),
        ]);
        let mut in_use = FilesInUse::default();
        in_use.add(self.source.path(), config, plugins);
        in_use.prepare(&side_files, writes_outputs)
    }

    /// Adds the reports to `files`, prints the summary, and makes them all appear.
    fn finish(&self, profile: &Profile, mut files: Staging, plugins: &Plugins) -> Result<()> {
        let mut text = summary::render(profile);
        let other = self.compare.as_ref().map(|preset| self.estimate_on(preset, plugins)).transpose()?;
        if let Some(other) = &other {
            text = format!("{text}\n\n{}", summary::render(other));
        }
        if let Some(path) = &self.report {
            add_bytes(&mut files, path, json(&profile.report)? + "\n")?;
        }
        if let Some(path) = &self.profile {
            let page = page::render(profile, other.as_ref().map(|other| &other.report), &self.source.title());
            files.add(path, |file| file.write_all(page.as_bytes()).map_err(Error::new))?;
        }
        if let Some(path) = &self.trace {
            files.add(path, |file| trace::write(profile, file).map_err(Error::new))?;
        }
        files::publish(files, &text)
    }
}
