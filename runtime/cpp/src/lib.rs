//! Loads a C++ file of Poplar vertices as a plugin. Use it through `tilerun::Plugins`.
//!
//! Opening a file finds its vertices, and keeps its code as LLVM's IR. A vertex becomes a library when a program first
//! needs it. On the way, passes over the IR check its accesses and, for a chip, count what it would cost.

mod cache;
mod clang;
mod classes;
mod fields;
mod headers;
mod ir;
mod library;
mod object;
mod options;
mod passes;
mod plugin;
mod running;
mod translation;
mod vertex;

pub use classes::vertex_name;
pub use options::Options;
pub use plugin::table;

use library::{Flavour, Library};
use std::{path::Path, sync::Arc};
use tilerun_abi::Object;
use tilerun_model::{DType, Error, ErrorKind, Isa, Manifest, Result, Target};
use translation::{Dialect, Source, Tools, Translation};
use vertex::VertexClass;

const SOURCE_ENDINGS: [&str; 4] = ["cpp", "cc", "cxx", "c++"];
const OBJECT_ENDING: &str = "gp";

/// The vertices of one file.
pub struct Codelets {
    tools: Tools,
    file_name: String,
    /// The one that names the vertices: for the chip, if the file compiles so.
    first: Translation,
    fallback: Fallback,
    keeps_members: bool,
}

/// Where to find portable code for a vertex whose code for the chip cannot run here.
enum Fallback {
    None,
    Source(Source),
    Translated(Translation),
}

fn has_ending(path: &Path, ending: &str) -> bool {
    path.extension().is_some_and(|found| found.eq_ignore_ascii_case(ending))
}

/// Whether a file's name is that of C++ source, or of an object that was made from it.
pub fn is_codelet_file(path: &Path) -> bool {
    SOURCE_ENDINGS.iter().chain([&OBJECT_ENDING]).any(|ending| has_ending(path, ending))
}

impl Codelets {
    /// Compiles a file, unless the cache has it as it is now.
    ///
    /// # Safety
    /// Its vertices are native code with all of this program's rights. Open only a file that you trust.
    pub unsafe fn open(path: &Path, options: &Options) -> Result<Self> {
        let path = std::path::absolute(path).map_err(Error::new)?;
        path.metadata().map_err(Error::new)?;
        let tools = Tools { clang: clang::Clang::find()?, cache: cache::Cache::open()? };
        let file_name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let (first, fallback) = if has_ending(&path, OBJECT_ENDING) {
            let (first, portable) = object::read(&path, &tools)?;
            (first, portable.map_or(Fallback::None, Fallback::Translated))
        } else {
            let from_variable = shlex::split(&std::env::var("TILERUN_CXXFLAGS").unwrap_or_default());
            let from_variable =
                from_variable.ok_or_else(|| Error::new("TILERUN_CXXFLAGS has a quote that is not closed"))?;
            let flags = options.flags.iter().cloned().chain(from_variable.into_iter().map(Into::into)).collect();
            translate(Source { path, flags }, &tools)?
        };
        if first.vertices.is_empty() {
            log::warn!("{file_name} has no vertices; a template needs a line such as `template class Name<float>;`");
        }
        Ok(Self { tools, file_name, first, fallback, keeps_members: options.keeps_members })
    }

    /// What it holds. It is named after its file.
    pub fn manifest(&self) -> Manifest {
        let stem = self.file_name.rsplit_once('.').map_or(&*self.file_name, |(stem, _)| stem);
        let mut manifest = Manifest::default();
        manifest.name = stem.into();
        manifest.version = "C++".into();
        manifest.source_digest = self.first.ir_name.clone();
        manifest.vertices = self.first.vertices.iter().map(VertexClass::info).collect();
        manifest.dtypes = DType::ALL.to_vec();
        manifest
    }

    /// What the functions of [`table`] need for one program. A long vertex asks `should_stop` now and then.
    pub fn new_context(self: &Arc<Self>, target: &Target, should_stop: extern "C" fn() -> bool) -> Object {
        Object::new(plugin::Context::new(self.clone(), target, should_stop))
    }

    /// Compiles every vertex as for a chip, and says why each that cannot run here cannot.
    pub fn refusals(&self) -> Result<Vec<Error>> {
        let mut refusals = Vec::new();
        for (number, class) in self.first.vertices.iter().enumerate() {
            match self.library(number, Flavour { is_counted: true, isa: Isa::best() }) {
                Err(error) if error.kind() == ErrorKind::Unsupported => refusals.push(error.at(&class.name)),
                other => _ = other.map_err(|error| error.at(&class.name))?,
            }
        }
        Ok(refusals)
    }

    fn portable(&self) -> Option<Translation> {
        match &self.fallback {
            Fallback::None => None,
            Fallback::Source(source) => source.translate(&self.tools, Dialect::Portable).ok(),
            Fallback::Translated(translation) => Some(translation.clone()),
        }
    }

    fn library(&self, number: usize, flavour: Flavour) -> Result<Library> {
        // SAFETY: the caller of `open` trusts the file.
        let load = |translation, number| unsafe { Library::load(&self.tools, translation, number, flavour) };
        let refusal = match load(&self.first, number) {
            Err(error) if error.kind() == ErrorKind::Unsupported => error,
            other => return other.map_err(|error| error.at(&self.file_name)),
        };
        let wanted = self.first.vertices[number].info();
        let is_alike = |other: &VertexClass| other.name == wanted.name && other.info().fields == wanted.fields;
        if let Some(portable) = self.portable()
            && let Some(number) = portable.vertices.iter().position(is_alike)
            && let Ok(library) = load(&portable, number)
        {
            if flavour.is_counted {
                log::warn!(
                    "{}: {}: {refusal}, so the cycles are those of its portable code",
                    self.file_name,
                    wanted.name
                );
            }
            return Ok(library);
        }
        Err(refusal.at(&self.file_name))
    }
}

fn translate(source: Source, tools: &Tools) -> Result<(Translation, Fallback)> {
    let failure = match source.translate(tools, Dialect::Chip) {
        Ok(translation) => return Ok((translation, Fallback::Source(source))),
        Err(failure) => failure,
    };
    let Ok(portable) = source.translate(tools, Dialect::Portable) else { return Err(failure) };
    let complaint = failure.to_string();
    log::warn!(
        "{} compiles only without __IPU__, so it has just its portable vertices and their cycles: {}",
        source.path.display(),
        complaint.lines().find(|line| line.contains("error")).unwrap_or_default()
    );
    Ok((portable, Fallback::None))
}
