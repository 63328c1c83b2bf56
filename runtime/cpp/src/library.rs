//! From one vertex's IR to a loaded library.

use crate::{
    cache::digest,
    passes::{self, ENTRY_PREFIX, Traits},
    running::{Compute, Launch},
    translation::{Tools, Translation},
    vertex::VertexClass,
};
use serde::{Deserialize, Serialize};
use std::{fs, path::Path, sync::Mutex};
use tilerun_model::{Context, Error, ErrorKind, Isa, Result};

/// The chip has no wide vectors, and unrolls only loops whose rounds are few and known.
const AS_FOR_THE_CHIP: &[&str] = &[
    "-O2",
    "-fno-vectorize",
    "-fno-slp-vectorize",
    "-mllvm",
    "-force-vector-interleave=1",
    "-mllvm",
    "-unroll-runtime=false",
    "-mllvm",
    "-unroll-allow-partial=false",
];
const INLINE: &[&str] =
    &["-O2", "-fno-vectorize", "-fno-slp-vectorize", "-fno-unroll-loops", "-mllvm", "-inline-threshold=2000"];
const LINK: &[&str] = &[
    "-O2",
    "-ffp-contract=off",
    // A check is one more exit from its loop.
    "-mllvm",
    "-unroll-runtime-multi-exit",
    "-shared",
    "-Wl,--no-undefined,--as-needed",
    "-Wframe-larger-than=700000",
    "-Werror=frame-larger-than",
];

/// What a vertex's code depends on, besides its source.
#[derive(Clone, Copy, Hash)]
pub struct Flavour {
    pub is_counted: bool,
    pub isa: Isa,
}

/// A vertex that is ready to run.
pub struct Library {
    pub class: VertexClass,
    pub launch: Launch,
    pub compute: Compute,
    pub traits: Traits,
    /// Held while a vertex with globals runs.
    pub turn: Mutex<()>,
}

/// What the cache keeps beside a library, or in its place.
#[derive(Serialize, Deserialize)]
enum Record {
    Built(Traits),
    Refused(String),
}

impl Library {
    /// Of kind `Unsupported` if the vertex needs what cannot run here.
    ///
    /// # Safety
    /// It runs the initialisers of the file's globals.
    pub unsafe fn load(tools: &Tools, translation: &Translation, number: usize, flavour: Flavour) -> Result<Self> {
        let class = translation.vertices[number].clone();
        let entry = format!("{ENTRY_PREFIX}{number}");
        let name = digest((&translation.ir_name, number, flavour, &tools.clang.identity));
        let [record_name, library_name] = ["json", "so"].map(|ending| format!("{name}.{ending}"));
        let kept = tools.cache.read(&record_name).and_then(|text| serde_json::from_str(&text).ok());
        let record = match kept {
            _ if let Some(refusal) = refusal_of(&class) => Record::Refused(refusal),
            Some(record) if matches!(record, Record::Refused(_)) || tools.cache.find(&library_name).is_some() => record,
            _ => {
                let record = build(tools, translation, &entry, flavour, &library_name)?;
                tools.cache.write(&record_name, &serde_json::to_vec(&record).map_err(Error::new)?)?;
                record
            }
        };
        let traits = match record {
            Record::Built(traits) => traits,
            Record::Refused(cause) => return Err(Error::new(cause).with_kind(ErrorKind::Unsupported)),
        };
        let path = tools.cache.find(&library_name).ok_or_else(gone)?;
        // SAFETY: the caller's promise; `checks.hpp` and the entry points give the two functions these types.
        unsafe {
            // Never unloaded, like any plugin.
            let library = std::mem::ManuallyDrop::new(libloading::Library::new(&path).context(|| path.display())?);
            let launch = *library.get("tilerun_launch").map_err(Error::new)?;
            let compute = *library.get(entry.as_str()).map_err(Error::new)?;
            Ok(Self { class, launch, compute, traits, turn: Mutex::new(()) })
        }
    }
}

fn gone() -> Error {
    Error::new("its compiled code has been removed from the cache; load the file again")
}

fn refusal_of(class: &VertexClass) -> Option<String> {
    let of_member = |member| format!("its field `{member}` has a type that no tensor has here");
    let of_code = class.is_external.then(|| "its code is in an assembly file, which cannot run here".into());
    class.unsupported_member.as_ref().map(of_member).or(of_code)
}

fn build(tools: &Tools, translation: &Translation, entry: &str, flavour: Flavour, name: &str) -> Result<Record> {
    let workshop = tools.cache.workshop()?;
    let input = workshop.path().join("vertex.ll");
    let store = |ir: &str| fs::write(&input, ir).context(|| input.display());
    let optimise =
        |ir: &str, flags: &[&str]| store(ir).and_then(|()| tools.clang.emit_ir(flags, &input, workshop.path()));

    let whole = tools.cache.read(&translation.ir_name).ok_or_else(gone)?;
    let mut ir = passes::extract(&whole, entry, flavour.is_counted);
    if flavour.is_counted {
        ir = passes::count(&optimise(&ir, AS_FOR_THE_CHIP)?);
    }
    let guarded = passes::guard(&optimise(&passes::allow_inlining(&ir), INLINE)?, entry);
    if guarded.has_assembly {
        return Ok(Record::Refused("it has inline assembly, which cannot run here".into()));
    }

    store(&guarded.ir)?;
    let output = workshop.path().join("vertex.so");
    if let Err(failure) = tools.clang.run(&[LINK, instruction_sets(flavour.isa)].concat(), &input, &output) {
        let missing = undefined_names(&failure.to_string());
        return missing.map(|names| Record::Refused(format!("it needs {names}, which is not defined"))).ok_or(failure);
    }
    tools.cache.write(name, &read(&output)?)?;
    Ok(Record::Built(guarded.traits))
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).context(|| path.display())
}

fn instruction_sets(isa: Isa) -> &'static [&'static str] {
    match isa {
        Isa::Avx2 | Isa::Avx512 => &["-mavx2", "-mf16c"],
        _ => &[],
    }
}

/// The functions that the linker did not find.
fn undefined_names(complaint: &str) -> Option<String> {
    let quoted = complaint.lines().filter_map(|line| line.split_once("undefined reference to `")?.1.strip_suffix('\''));
    let mut names: Vec<_> = quoted.map(|name| format!("`{name}`")).collect();
    names.sort();
    names.dedup();
    (!names.is_empty()).then(|| names.join(" and "))
}
