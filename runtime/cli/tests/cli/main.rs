//! Runs the `tilerun` command as a user would.

mod authoring;
mod browser;
mod codelets;
#[cfg(unix)]
mod files;
mod layer;
mod libraries;
mod messages;
mod model;
mod reference;
mod run;
mod sweep;
mod views;

use std::process::Command;

/// The command, without the caller's own settings.
fn tilerun() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tilerun"));
    command.env_remove("RUST_LOG").env_remove("TILERUN_PLUGIN_PATH");
    command
}
