//! Programs as TOML files.

mod file;
mod schema;
mod setting;
mod write_back;

use crate::{
    Array, Constant, Context, DType, Engine, Error, Outline, PluginSearch, Plugins, Program, ProgramBuilder, Result,
    Step, Target, checkpoint,
    engine::DefaultFloatMode,
    keys::{Mistake, Origin, check_keys},
};
use encoding_rs_io::DecodeReaderBytesBuilder;
use file::{File, PluginPaths, deserialize, to_json};
use serde_json::Value;
use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};
use tilerun_formats::TensorSource;

/// A program as a TOML file describes it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Config {
    /// The `[target]` table, applied to its preset.
    pub target: Target,
    file: File,
    /// Tensors from the caller, none of which is also in the file's table.
    given: BTreeMap<String, GivenTensor>,
    /// Relative paths start here.
    folder: PathBuf,
    origin: Arc<Origin>,
}

#[derive(Debug, Clone)]
enum GivenTensor {
    Input(Array),
    Constant(Constant),
    /// An input whose values come later.
    Declared(Outline),
}

/// A compiled [`Config`], and the inputs that it names.
#[non_exhaustive]
pub struct Job {
    /// The program.
    pub program: Program,
    /// For [`Program::session`] or [`Program::estimate`].
    pub inputs: Vec<(String, Array)>,
}

impl Config {
    /// Reads a config file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, &[])
    }

    /// Reads a config file and overrides some keys. A key is dotted, such as `steps.0.options.partials`; a value is
    /// TOML, or else a bare string.
    pub fn open_with(path: impl AsRef<Path>, settings: &[(String, String)]) -> Result<Self> {
        let path = path.as_ref();
        let text = read_text(path).context(|| path.display())?;
        Self::parse(&text, path, settings)
    }

    /// Like [`open_with`](Self::open_with), for text that stands for the file at `path`.
    pub fn parse(text: &str, path: impl AsRef<Path>, settings: &[(String, String)]) -> Result<Self> {
        let path = path.as_ref();
        let syntax = |error: toml::de::Error| {
            let line =
                error.span().map_or(1, |span| 1 + text.bytes().take(span.start).filter(|&byte| byte == b'\n').count());
            let quoted: String = text.lines().nth(line - 1).unwrap_or_default().trim().chars().take(80).collect();
            Error::new(format_args!("{}:{line}: {} in {quoted:?}", path.display(), error.message()))
        };
        let origin = Origin::new(path, text, toml::de::DeTable::parse(text).map_err(syntax)?.into_inner());
        Self::from_root(text.parse().map_err(syntax)?, origin, path, settings)
    }

    /// Like [`parse`](Self::parse), for a config that a program has made up, so that errors cite no lines.
    #[doc(hidden)]
    pub fn from_table(table: toml::Table, path: &Path, settings: &[(String, String)]) -> Result<Self> {
        Self::from_root(table, Origin::new(path, "", toml::de::DeTable::new()), path, settings)
    }

    fn from_root(root: toml::Table, mut origin: Origin, path: &Path, settings: &[(String, String)]) -> Result<Self> {
        let mut root = toml::Value::Table(root);
        for (key, value) in settings {
            let keys =
                setting::apply(&mut root, key, value).context(|| format!("{}: cannot set `{key}`", path.display()))?;
            origin.overridden.push(keys);
        }

        let placed = |(keys, error): Mistake| error.at(origin.place(&keys));
        let root = to_json(root, &mut Vec::new()).map_err(placed)?;
        check_keys(&root, &schema::keys(), "key", &mut Vec::new()).map_err(placed)?;
        let file: File = deserialize(root, &[]).map_err(placed)?;
        let target = file.target().map_err(placed)?;
        let folder = path.parent().unwrap_or(path).into();
        Ok(Self { target, file, given: BTreeMap::new(), folder, origin: Arc::new(origin) })
    }

    /// The target that a `[target]` table describes.
    pub fn target_from(table: serde_json::Map<String, Value>) -> Result<Target> {
        // Making the schema takes longer than many a program.
        thread_local!(static SCHEMA: Value = schema::keys());
        let root = serde_json::json!({ "target": table });
        let checked = SCHEMA.with(|schema| check_keys(&root, schema, "key", &mut Vec::new()));
        let target = checked.and_then(|()| deserialize::<File>(root, &[])?.target());
        target.map_err(|(_, error)| error)
    }

    /// Gives the program an input from memory, in place of any tensor of that name in `[tensors]`.
    pub fn set_tensor(&mut self, name: &str, array: Array) {
        self.give(name, GivenTensor::Input(array));
    }

    /// Like [`set_tensor`](Self::set_tensor), for a tensor that never changes.
    pub fn set_constant(&mut self, name: &str, constant: &Constant) {
        self.give(name, GivenTensor::Constant(constant.clone()));
    }

    /// Like [`set_tensor`](Self::set_tensor), for an input whose values each session gives.
    pub fn declare_input(&mut self, name: &str, outline: &Outline) {
        self.give(name, GivenTensor::Declared(outline.clone()));
    }

    fn give(&mut self, name: &str, tensor: GivenTensor) {
        self.file.tensors.remove(name);
        self.given.insert(name.into(), tensor);
    }

    /// The JSON Schema of a config, whatever the plugins.
    pub fn schema() -> Value {
        schema::with_rules(schema::keys())
    }

    /// The `[plugins] paths`, for [`Plugins::discover`].
    pub fn plugin_paths(&self) -> Vec<PathBuf> {
        self.file.plugins.paths.iter().map(|path| self.folder.join(path)).collect()
    }

    /// All of `[plugins]`, for [`Plugins::discover_with`].
    pub fn plugin_search(&self) -> PluginSearch {
        let PluginPaths { include, defines, .. } = &self.file.plugins;
        let folders = include.iter().flat_map(|path| ["-I".into(), self.folder.join(path).into()]);
        let macros = defines.iter().map(|define| format!("-D{define}").into());
        let mut search = PluginSearch::from(&self.plugin_paths()[..]);
        search.codelet_options.flags = folders.chain(macros).collect();
        search
    }

    /// The files that `[tensors]` reads, and the models that steps name.
    pub fn input_files(&self) -> impl Iterator<Item = PathBuf> {
        let tensors = self.file.tensors.values().filter_map(|source| source.file.as_deref());
        tensors.map(|path| self.folder.join(path)).chain(self.model_files())
    }

    /// The models that steps name.
    #[doc(hidden)]
    pub fn model_files(&self) -> impl Iterator<Item = PathBuf> {
        self.file.steps.iter().filter_map(|step| Some(self.folder.join(step.as_model()?.0)))
    }

    /// The `dtype` of each tensor in `[tensors]` that has one.
    #[doc(hidden)]
    pub fn chosen_dtypes(&self) -> impl Iterator<Item = DType> {
        self.file.tensors.values().filter_map(|source| source.dtype)
    }

    /// What each step runs.
    #[doc(hidden)]
    pub fn op_names(&self) -> impl Iterator<Item = &str> {
        self.file.steps.iter().map(Step::op_name)
    }

    /// Each tensor of `[outputs]`, and its file.
    pub fn outputs(&self) -> impl Iterator<Item = (&str, PathBuf)> {
        self.file.outputs.iter().map(|(name, path)| (name.as_str(), self.folder.join(path)))
    }

    /// What the output `name` is called in the file at `path`, if that file names its arrays.
    ///
    /// A tensor that was read from there goes back under its key. So does any tensor if the config reads the file's
    /// only array without a `key`, since a second array would make the next run fail.
    #[doc(hidden)]
    pub fn output_key(&self, name: &str, path: &Path) -> String {
        let keyless = self.file.tensors.values().filter(|source| source.key.is_none());
        let mut sources = self.file.tensors.get(name).into_iter().chain(keyless);
        sources.find_map(|source| source.key_in(&self.folder, path)).unwrap_or_else(|| name.into())
    }

    /// Checks the name of every op, option and tensor, without reading any tensor.
    pub fn check(&self, plugins: &Plugins) -> Result<()> {
        let mut body = self.builder().body;
        body.inputs = self.file.tensors.keys().chain(self.given.keys()).cloned().collect();
        Engine::shared(plugins.clone()).resolve(&body, self.target.clone()).map(drop)
    }

    /// Reads the tensors and compiles the program, for the process's default pool of threads.
    pub fn compile(&self, plugins: &Plugins) -> Result<Job> {
        self.compile_on(&Engine::shared(plugins.clone()))
    }

    /// Like [`compile`](Self::compile), with an engine's plugins and threads.
    pub fn compile_on(&self, engine: &Engine) -> Result<Job> {
        self.compile_with(engine, |source| {
            source.load(&self.folder).map(|array| (array.outline().clone(), Some(array)))
        })
    }

    /// Like [`compile`](Self::compile), but keeps only the inputs that [`Program::estimate`] needs, and draws no random
    /// floating-point values but those of constants.
    pub fn compile_for_estimate(&self, plugins: &Plugins) -> Result<Job> {
        if plugins.counts_cycles() && !self.target.is_host() {
            return self.compile(plugins);
        }
        self.compile_with(&Engine::shared(plugins.clone()), |source| source.load_outline(&self.folder))
    }

    fn compile_with(
        &self,
        engine: &Engine,
        load: impl Fn(&TensorSource) -> Result<(Outline, Option<Array>)>,
    ) -> Result<Job> {
        self.check(engine.plugins())?;
        if self.file.steps.is_empty() && self.file.outputs.is_empty() {
            log::warn!("{} has no `[[steps]]` and no `[outputs]`, so there is nothing to do", self.origin.place(&[]));
        }
        let _mode = DefaultFloatMode::enter();
        let mut builder = self.builder();
        let mut inputs = Vec::new();
        for (name, source) in &self.file.tensors {
            let place = || self.place_of_tensor(name);
            checkpoint()?;
            if source.constant {
                builder = builder.constant(name, &Constant::new(source.load(&self.folder).context(place)?));
                continue;
            }
            let (outline, array) = load(source).context(place)?;
            builder = builder.input(name, &outline);
            inputs.extend(array.map(|array| (name.clone(), array)));
        }
        for (name, tensor) in &self.given {
            builder = match tensor {
                GivenTensor::Input(array) => {
                    inputs.push((name.clone(), array.clone()));
                    builder.input(name, array.outline())
                }
                GivenTensor::Constant(constant) => builder.constant(name, constant),
                GivenTensor::Declared(outline) => builder.input(name, outline),
            };
        }
        Ok(Job { program: engine.compile(&builder)?, inputs })
    }

    fn place_of_tensor(&self, name: &str) -> String {
        format!("{}: tensor `{name}`", self.origin.place(&["tensors".into(), name.into()]))
    }

    fn steps(&self) -> impl Iterator<Item = Step> {
        self.file.steps.iter().map(|step| step.in_folder(&self.folder))
    }

    fn builder(&self) -> ProgramBuilder {
        let builder = self.steps().fold(Program::builder(self.target.clone()), ProgramBuilder::step);
        let mut builder = self.file.outputs.keys().fold(builder, ProgramBuilder::output);
        builder.body.origin = Some(self.origin.clone());
        builder
    }
}

/// Reads UTF-8, or UTF-16 with a byte order mark.
fn read_text(path: &Path) -> io::Result<String> {
    let file = std::fs::File::open(path)?;
    io::read_to_string(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file))
}
