//! The `tilerun` command. It is a library only so that the Python package can bring it: nothing here is stable.

#![doc(hidden)]
#![allow(missing_docs, reason = "what is public is so only for the Python package")]

mod authoring;
mod files;
mod job;
mod listing;
mod model;
pub mod plugins;
mod reference;
mod schema;
#[cfg(unix)]
mod signals;
pub mod sweep;
mod terminal;
pub mod views;

use clap::{Parser, Subcommand};
use std::{ffi::OsString, io::Write, path::PathBuf};
use tilerun::Error;

/// Runs tile-parallel programs: right numbers, IPU cycles and tile memory, and fast sparse matmul on this CPU.
#[derive(Parser)]
#[command(name = "tilerun", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Plan and run a config or a model, write its outputs and print a summary
    Run(job::RunCommand),
    /// Give a run's cycles and memory without doing any floating-point work
    Estimate(job::Common),
    /// Estimate each combination of some keys' values, or time it on the host
    Sweep(sweep::Sweep),
    /// Show the tensors in a file, or a model's inputs, outputs and weights and what it needs that is unsupported
    Inspect {
        /// A .mtx, .mtx.gz, .mm, .smtx, .npy, .npz, .safetensors or .onnx file, or a sharded checkpoint's .json index
        file: PathBuf,
        /// Print what is found in a model as JSON
        #[arg(long)]
        json: bool,
    },
    /// List the plugins
    Plugins(listing::Listing),
    /// List the plugins' vertices
    Vertices(listing::Listing),
    /// List the plugins' ops
    Ops(listing::Ops),
    /// Show an op's inputs and options, a vertex's fields, or what a plugin holds
    Describe {
        /// As `ops`, `vertices` or `plugins` lists it
        name: String,
    },
    /// Print the JSON Schema of a config
    Schema,
    /// Write a small plugin crate to start from
    NewPlugin(authoring::NewPlugin),
    /// Check a plugin library's ABI and registrations, or compile every vertex of a C++ file
    CheckPlugin {
        /// The file that `cargo build` made, or the C++ file
        library: PathBuf,
    },
}

/// Sends the log to standard error, as `RUST_LOG` says, unless it already goes somewhere.
pub fn start_logging() {
    let _ = env_logger::Builder::from_env(env_logger::Env::default().default_filter_or("warn")).try_init();
}

/// Runs a command line, whose first word is the program's name, and returns the exit code.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    start_logging();
    #[cfg(unix)]
    signals::survive_file_size_limit();
    let outcome = match Arguments::parse_from(arguments).command {
        Command::Run(run) => run.run(),
        Command::Estimate(common) => common.estimate(),
        Command::Sweep(sweep) => sweep.run(),
        Command::Inspect { file, json } if model::is_model(&file) => model::inspect::run(&file, json),
        Command::Inspect { file, json: true } => Err(Error::new("--json is for an .onnx file").at(file.display())),
        Command::Inspect { file, .. } => tilerun_formats::inspect(&file).and_then(|text| terminal::print(&text)),
        Command::Plugins(listing) => listing.plugins(),
        Command::Vertices(listing) => listing.vertices(),
        Command::Ops(ops) => ops.run(),
        Command::Describe { name } => reference::describe(&name),
        Command::Schema => schema::run(),
        Command::NewPlugin(new) => new.run(),
        Command::CheckPlugin { library } => authoring::check_plugin(&library),
    };
    match outcome {
        Ok(()) => 0,
        Err(error) => {
            // With standard error closed too, the exit code is all that is left.
            let _ = writeln!(std::io::stderr(), "error: {}", terminal::explanation(&error));
            1
        }
    }
}
