//! How C++ files are compiled and run.

use std::ffi::OsString;
use tilerun_model::{Result, bail};

/// How C++ files are compiled and run.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Options {
    /// For the compiler, such as `-Ifolder` and `-DNAME=1`. Those of `TILERUN_CXXFLAGS` follow them.
    pub flags: Vec<OsString>,
    /// Whether each instance of a vertex keeps its members from one call to the next, as it does on a chip. A program
    /// with such vertices must have only one session.
    pub keeps_members: bool,
}

impl Options {
    /// From the flags that Graphcore's `popc` takes. Those for optimising, warnings and targets change nothing here.
    pub fn from_popc_flags(flags: impl IntoIterator<Item = OsString>) -> Result<Self> {
        const PASSED_ON: [&str; 6] = ["-I", "-D", "-U", "-isystem", "-include", "-std="];
        const NOT_NEEDED: [&str; 6] = ["-O", "-g", "-W", "-w", "-target", "--target"];

        let mut options = Self::default();
        let mut flags = flags.into_iter();
        while let Some(flag) = flags.next() {
            let text = flag.to_string_lossy().into_owned();
            let is_among = |starts: &[&str]| starts.iter().any(|start| text.starts_with(start));
            let takes_next = PASSED_ON[..5].contains(&&*text) || ["-target", "--target", "-O"].contains(&&*text);
            let value = takes_next.then(|| flags.next()).flatten();
            if is_among(&PASSED_ON) {
                options.flags.extend([flag].into_iter().chain(value));
            } else if !is_among(&NOT_NEEDED) {
                bail!("the compiler's flag or file {text:?} is not supported; assembly, for one, cannot run here");
            }
        }
        Ok(options)
    }
}
