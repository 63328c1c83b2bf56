//! From a source file to its vertices and their IR, which has not been optimised yet.

use crate::{
    cache::{Cache, digest},
    clang::{Clang, complaint},
    classes::{self, Class},
    ir::Module,
    passes::ENTRY_PREFIX,
    vertex::VertexClass,
};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use std::{
    ffi::OsString,
    fmt::Write,
    fs,
    path::{Path, PathBuf},
    time::SystemTime,
};
use tilerun_model::{Context, Error, Result};

/// How the chip's compiler treats C++, as far as results can tell.
const LANGUAGE: &[&str] = &[
    "-xc++",
    "-std=gnu++17",
    "-D__POPC__",
    "-fno-exceptions",
    "-fno-rtti",
    "-fexcess-precision=16",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-strict-return",
    "-fno-finite-loops",
    "-fsigned-char",
    "-fvisibility=hidden",
    "-fno-stack-protector",
    "-Wno-c++11-narrowing",
    "-Wno-register",
];
const FIND_CLASSES: &[&str] = &["-g", "-fstandalone-debug", "-fno-eliminate-unused-debug-types", "-fno-inline"];
/// The second flag leaves the passes for later, when the vertex and the target are known.
const MAKE_CODE: &[&str] = &["-O2", "-fno-access-control", "-Xclang", "-disable-llvm-passes"];

/// What a file is compiled for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Dialect {
    /// With `__IPU__`.
    Chip,
    /// Without it, as for Graphcore's IPU Model. A file's code for that has no assembly.
    Portable,
}

/// A file, and how to compile it.
#[derive(Clone)]
pub struct Source {
    pub path: PathBuf,
    /// The user's own.
    pub flags: Vec<OsString>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Translation {
    pub vertices: Vec<VertexClass>,
    /// The file in the cache that has the IR.
    pub ir_name: String,
}

/// What the cache keeps of a source.
#[derive(Serialize, Deserialize)]
struct Record {
    /// Each file that was read, and a digest of it.
    files: Vec<(PathBuf, String)>,
    /// A failure is kept too, since a file that needs assembly fails for the chip each time that it is loaded.
    outcome: Result<Translation, String>,
}

pub struct Tools {
    pub clang: Clang,
    pub cache: Cache,
}

impl Source {
    pub fn translate(&self, tools: &Tools, dialect: Dialect) -> Result<Translation> {
        let headers = tools.cache.headers()?;
        let folder = std::env::current_dir().ok().filter(|_| !self.flags.is_empty());
        let name = digest((&self.path, &self.flags, folder, dialect, &tools.clang.identity, &headers)) + ".json";
        let kept = tools.cache.read(&name).and_then(|text| serde_json::from_str::<Record>(&text).ok());
        if let Some(record) = kept.filter(|record| record.is_current(&tools.cache)) {
            return record.outcome.map_err(|text| complaint(&text));
        }

        tools.cache.remove_unused();
        let started = SystemTime::now();
        let workshop = tools.cache.workshop()?;
        let list = workshop.path().join("files.d");
        let outcome = self.compile(tools, &self.all_flags(dialect, &headers), workshop.path(), &list);
        // Only the compiler's verdict on the text is worth keeping, and not that of a full disk or a missing header.
        let is_verdict = outcome.as_ref().err().is_none_or(|error| error.to_string().ends_with(" generated."));
        let record = files_read(&list, started)
            .filter(|_| is_verdict)
            .map(|files| Record { files, outcome: outcome.clone().map_err(|error| error.to_string()) });
        if let Some(json) = record.and_then(|record| serde_json::to_vec(&record).ok()) {
            tools.cache.write(&name, &json)?;
        }
        outcome
    }

    fn all_flags(&self, dialect: Dialect, headers: &Path) -> Vec<OsString> {
        let for_chip = ["-D__IPU__", "-D__IPU_ARCH_VERSION__=2"].iter().filter(|_| dialect == Dialect::Chip);
        let mut flags: Vec<OsString> = LANGUAGE.iter().chain(for_chip).map(Into::into).collect();
        flags.extend([
            "-isystem".into(),
            headers.into(),
            "-idirafter".into(),
            headers.join("poplar").into(),
            "-include".into(),
            headers.join("tilerun/prelude.hpp").into(),
        ]);
        flags.extend(self.flags.iter().cloned());
        flags
    }

    /// It compiles twice: to find the classes, and then with an entry point for each.
    fn compile(&self, tools: &Tools, flags: &[OsString], workshop: &Path, list: &Path) -> Result<Translation> {
        let with = |more: &[&str], last: [OsString; 2]| -> Vec<OsString> {
            flags.iter().cloned().chain(more.iter().map(Into::into)).chain(last).collect()
        };
        let first_flags = with(&[FIND_CLASSES, &["-MMD"]].concat(), ["-MF".into(), list.into()]);
        let classes = classes::find(&tools.clang.emit_ir(&first_flags, &self.path, workshop)?);

        let entries = workshop.join("entries.cpp");
        fs::write(&entries, entry_points(&classes)).context(|| entries.display())?;
        let ir =
            tools.clang.emit_ir(&with(MAKE_CODE, ["-include".into(), self.path.clone().into()]), &entries, workshop)?;
        let vertices = described(&classes, &ir).ok_or_else(|| Error::new("the compiler's output cannot be read"))?;
        // Its first lines name the workshop.
        let ir = &ir[ir.find("\ntarget ").unwrap_or(0)..];
        let ir_name = digest(ir) + ".ll";
        tools.cache.write(&ir_name, ir.as_bytes())?;
        Ok(Translation { vertices, ir_name })
    }
}

impl Record {
    fn is_current(&self, cache: &Cache) -> bool {
        let is_unchanged = |(path, kept): &(PathBuf, String)| fs::read(path).is_ok_and(|now| digest(now) == *kept);
        let has_ir = self.outcome.iter().all(|translation| cache.find(&translation.ir_name).is_some());
        has_ir && self.files.iter().all(is_unchanged)
    }
}

/// The files in the compiler's list, unless one has changed since it `started`.
fn files_read(list: &Path, started: SystemTime) -> Option<Vec<(PathBuf, String)>> {
    // A backslash is how the list escapes a space, and goes on to another line.
    let text = fs::read_to_string(list).ok()?.replace("\\\n", " ").replace("$$", "$").replace('\'', "\\'");
    let read = |path: String| {
        let content = fs::read(&path).ok()?;
        let is_settled = fs::metadata(&path).ok()?.modified().ok()? < started;
        is_settled.then(|| (path.into(), digest(content)))
    };
    shlex::split(&text)?.into_iter().skip(1).map(read).collect()
}

fn entry_points(classes: &[Class]) -> String {
    let mut text = String::new();
    for (number, Class { spelling, members, .. }) in classes.iter().enumerate() {
        let class = format!("tilerun_vertex_{number}");
        let fields: String = members.iter().map(|member| format!(", TILERUN_FIELD({class}, {member})")).collect();
        _ = write!(
            text,
            r#"using {class} = class ::{spelling};
extern "C" const unsigned long tilerun_class_{number}[] = {{TILERUN_CLASS({class}){fields}}};
extern "C" __attribute__((visibility("default"))) bool {ENTRY_PREFIX}{number}({class} &__restrict tilerun_self, unsigned tilerun_id) {{
  return tilerun::compute(tilerun_self, tilerun_id);
}}
"#
        );
    }
    text
}

/// Reads the numbers that `entry_points` asked for.
fn described(classes: &[Class], ir: &str) -> Option<Vec<VertexClass>> {
    let module = Module::parse(ir);
    let globals: HashMap<_, _> = module.symbols().collect();
    let describe = |(number, class)| {
        let list = globals.get(&*format!("@tilerun_class_{number}"))?.split_once("] [")?.1.split_once(']')?.0;
        let numbers = list.split(", ").map(|entry| entry.strip_prefix("i64 ")?.parse().ok());
        VertexClass::new(class, &numbers.collect::<Option<Vec<_>>>()?)
    };
    classes.iter().enumerate().map(describe).collect()
}
