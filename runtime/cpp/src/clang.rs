//! Finds the compiler, and runs it.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    process::Command,
};
use tilerun_model::{Context, Error, ErrorKind, Result, ensure};

/// Earlier versions lack `_Float16` on x86.
const OLDEST_VERSION: u32 = 16;
/// Names such as `clang++-19` are tried up to this version.
const NEWEST_NAMED_VERSION: u32 = 30;

#[derive(Clone)]
pub struct Clang {
    path: PathBuf,
    /// All that it says of its version, which tells it from other compilers.
    pub identity: String,
}

impl Clang {
    /// The one that `TILERUN_CLANG` names, or else the first on the path that is new enough.
    pub fn find() -> Result<Self> {
        let advice = |cause: String| {
            let message = format!(
                "C++ codelets need clang {OLDEST_VERSION} or later, but {cause}. Install it, as with \
                 `apt install clang-{OLDEST_VERSION}`, or set TILERUN_CLANG to its clang++"
            );
            Error::new(message).with_kind(ErrorKind::Unsupported)
        };
        if let Some(named) = std::env::var_os("TILERUN_CLANG") {
            return Self::at(&named)
                .map_err(|cause| advice(format!("TILERUN_CLANG names {}: {cause}", named.display())));
        }
        let versioned = (OLDEST_VERSION..=NEWEST_NAMED_VERSION).map(|version| format!("clang++-{version}"));
        let mut names = ["clang++".to_owned()].into_iter().chain(versioned);
        names.find_map(|name| Self::at(name.as_ref()).ok()).ok_or_else(|| advice("there is none on the path".into()))
    }

    fn at(name: &OsStr) -> Result<Self> {
        let path = which::which(name).map_err(Error::new)?;
        let output = Command::new(&path).arg("--version").output().map_err(Error::new)?;
        let identity = String::from_utf8_lossy(&output.stdout).into_owned();
        let version = identity.split_once("clang version ").and_then(|(_, rest)| rest.split('.').next()?.parse().ok());
        ensure!(version >= Some(OLDEST_VERSION), "it is {:?}", identity.lines().next().unwrap_or_default());
        Ok(Self { path, identity })
    }

    /// Makes `output` from `input`. The error is the compiler's own.
    pub fn run(&self, flags: &[impl AsRef<OsStr>], input: &Path, output: &Path) -> Result<()> {
        let mut command = Command::new(&self.path);
        command.args(["-fPIC", "-fno-discard-value-names"]).args(flags).arg(input).arg("-o").arg(output);
        log::debug!("running {command:?}");
        let done = command.output().context(|| self.path.display())?;
        if done.status.success() { Ok(()) } else { Err(complaint(&String::from_utf8_lossy(&done.stderr))) }
    }

    /// The IR that it makes of `input`, by way of a file in `folder`.
    pub fn emit_ir(&self, flags: &[impl AsRef<OsStr>], input: &Path, folder: &Path) -> Result<String> {
        let output = folder.join("output.ll");
        let flags: Vec<&OsStr> =
            flags.iter().map(AsRef::as_ref).chain(["-S", "-emit-llvm", "-w"].map(OsStr::new)).collect();
        self.run(&flags, input, &output)?;
        let bytes = std::fs::read(&output).context(|| output.display())?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

/// The error for what the compiler printed.
pub fn complaint(text: &str) -> Error {
    Error::new(text.trim_end()).with_kind(ErrorKind::Compiler)
}
