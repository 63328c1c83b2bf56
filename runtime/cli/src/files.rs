//! The files that a command writes: checked before the work against those that it reads, and published after it.

use crate::terminal::{print, print_aside};
use std::{
    collections::BTreeSet,
    io::Write,
    path::{Path, PathBuf},
};
use tilerun::{Config, Error, Plugins, Result};
use tilerun_formats::{Staging, is_same_file};
use tilerun_model::bail;

/// A flag, such as `--report`, and the file that it names.
pub type SideFile<'a> = (&'static str, &'a Path);

/// The files that one or more configs name, which no flag may write over.
#[derive(Default)]
pub struct FilesInUse {
    /// The config or the model on the command line.
    sources: BTreeSet<PathBuf>,
    models: BTreeSet<PathBuf>,
    libraries: BTreeSet<PathBuf>,
    /// The files of `[tensors]`, and the models again.
    inputs: BTreeSet<PathBuf>,
    outputs: Vec<PathBuf>,
}

/// A file, and what messages call it.
type Role = (PathBuf, &'static str);

impl FilesInUse {
    /// Adds the files of a config that was made from the file `source`.
    pub fn add(&mut self, source: &Path, config: &Config, plugins: &Plugins) {
        let loaded = plugins.list().into_iter().filter_map(|plugin| plugin.path).map(PathBuf::from);
        self.sources.insert(source.into());
        self.models.extend(config.model_files());
        self.libraries.extend(loaded.chain(config.plugin_paths()));
        self.inputs.extend(config.input_files());
        self.outputs.extend(config.outputs().map(|(_, path)| path));
    }

    /// Checks the side files, and `[outputs]` if the command writes those, and returns a staging for them.
    pub fn prepare(&self, side_files: &[SideFile], writes_outputs: bool) -> Result<Staging> {
        let outputs = if writes_outputs { &self.outputs[..] } else { &[] };
        self.check(side_files, outputs)?;
        let files = prepare(outputs.iter().map(PathBuf::as_path).chain(side_files.iter().map(|&(_, path)| path)))?;
        // A path such as `new/../job.toml` leads to a file only now that its folders have been made.
        self.check(side_files, outputs)?;
        Ok(files)
    }

    /// An output may replace a tensor's file, but no part of the program. A side file may replace neither.
    fn check(&self, side_files: &[SideFile], outputs: &[PathBuf]) -> Result<()> {
        refuse_overlap(outputs.iter().map(|path| ("the output", path.as_path())), || self.program())?;
        refuse_overlap(side_files.iter().copied(), || [self.program(), self.data()].concat())?;
        for (place, &side_file) in side_files.iter().enumerate() {
            refuse_overlap([side_file], || {
                side_files[..place].iter().map(|&(flag, path)| (path.into(), flag)).collect()
            })?;
        }
        Ok(())
    }

    fn program(&self) -> Vec<Role> {
        let weights: Vec<_> = self.models.iter().flat_map(|model| tilerun_onnx::external_files(model)).collect();
        (roles(&self.models, "the model"))
            .chain(roles(&self.sources, "the config"))
            .chain(roles(&weights, "the model's weights"))
            .chain(roles(&self.libraries, "the plugin library"))
            .collect()
    }

    fn data(&self) -> Vec<Role> {
        let shards: Vec<_> = self.inputs.iter().flat_map(|input| tilerun_formats::shards_of(input)).collect();
        (roles(&self.inputs, "the input"))
            .chain(roles(&shards, "the checkpoint's shard"))
            .chain(roles(&self.outputs, "the output"))
            .collect()
    }
}

fn roles<'a>(paths: impl IntoIterator<Item = &'a PathBuf>, role: &'static str) -> impl Iterator<Item = Role> {
    paths.into_iter().map(move |path| (path.clone(), role))
}

/// Listing what is `protected` means opening models and indexes, so that is done only if some file would be replaced.
fn refuse_overlap<'a>(
    written: impl IntoIterator<Item = SideFile<'a>>,
    protected: impl Fn() -> Vec<Role>,
) -> Result<()> {
    let replaced: Vec<_> = written.into_iter().filter(|(_, path)| path.is_file()).collect();
    if replaced.is_empty() {
        return Ok(());
    }
    for (file, role) in protected() {
        if let Some((writer, path)) = replaced.iter().find(|(_, path)| is_same_file(path, &file)) {
            bail!("{writer} {} is the same file as {role} {}; choose another name", path.display(), file.display());
        }
    }
    Ok(())
}

/// Those of these flags that were given.
pub fn side_files<'a>(flags: impl IntoIterator<Item = (&'static str, Option<&'a PathBuf>)>) -> Vec<SideFile<'a>> {
    flags.into_iter().filter_map(|(flag, path)| Some((flag, path?.as_path()))).collect()
}

/// A staging for these files, which are first checked to be writable and to differ.
pub fn prepare(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Staging> {
    let mut files = Staging::new();
    for path in paths {
        #[cfg(unix)]
        crate::signals::tidy_up_when_stopped();
        files.announce(path.as_ref())?;
    }
    Ok(files)
}

pub fn add_bytes(files: &mut Staging, path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    files.add(path, |file| file.write_all(content.as_ref()).map_err(Error::new))
}

/// Prints `summary` and makes the files appear. Printing comes first, since a failure must leave earlier files alone.
pub fn publish(files: Staging, summary: &str) -> Result<()> {
    if files.uses_standard_output() { print_aside(summary) } else { print(summary) }?;
    files.commit()
}
