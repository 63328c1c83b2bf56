//! `popc`: compiles a file of Poplar vertices to an object, which `Graph::addCodelets` loads.

use std::{ffi::OsString, path::PathBuf, process::ExitCode};
use tilerun_cpp::{Codelets, Options, is_codelet_file};
use tilerun_model::{Context, Result, bail, ensure};

const USAGE: &str = "usage: popc [-I FOLDER] [-D NAME[=VALUE]] [-O LEVEL] [--target TARGETS] FILE.cpp -o FILE.gp";

/// Its flags are a C compiler's, such as `-O3` and `-target=ipu2`, which a library for arguments does not take.
fn compile(mut arguments: Vec<OsString>) -> Result<()> {
    let output = match arguments.iter().position(|argument| argument == "-o") {
        Some(place) if place + 1 < arguments.len() => arguments.drain(place..place + 2).nth(1).map(PathBuf::from),
        _ => None,
    };
    let is_source =
        |argument: &OsString| is_codelet_file(argument.as_ref()) && !argument.to_string_lossy().starts_with('-');
    let (sources, flags): (Vec<_>, Vec<_>) = arguments.into_iter().partition(is_source);
    let options = Options::from_popc_flags(flags)?;
    let [source] = &sources[..] else { bail!("it takes one C++ file, not {}\n{USAGE}", sources.len()) };
    let source = PathBuf::from(source);
    let output = output.unwrap_or_else(|| "a.gp".into());
    ensure!(output.extension().is_some_and(|ending| ending == "gp"), "the output's name must end in .gp");
    // SAFETY: opening a file runs none of its code.
    let object = unsafe { Codelets::open(&source, &options) }.and_then(|codelets| codelets.to_object());
    std::fs::write(&output, object.context(|| source.display())?).context(|| output.display())
}

fn main() -> ExitCode {
    tilerun_cli::start_logging();
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    match arguments.first().and_then(|first| first.to_str()) {
        Some("--help" | "-h") => println!("{USAGE}"),
        Some("--version") => println!("popc of tilerun {}", env!("CARGO_PKG_VERSION")),
        _ if let Err(error) = compile(arguments.clone()) => {
            eprintln!("popc: {error}");
            return ExitCode::FAILURE;
        }
        _ => {}
    }
    ExitCode::SUCCESS
}
