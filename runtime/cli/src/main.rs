//! The `tilerun` executable.

fn main() -> std::process::ExitCode {
    tilerun_cli::main(std::env::args_os()).into()
}
