//! Signals that would otherwise end the command with its temporary files left behind.

use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ},
    iterator::Signals,
    low_level::emulate_default_handler,
};
use std::{
    ffi::c_int,
    sync::{Arc, Once, mpsc},
    thread,
};

/// Makes a file that outgrows `ulimit -f` a failed write, which tidies up, and not a sudden death.
pub fn survive_file_size_limit() {
    _ = signal_hook::flag::register(SIGXFSZ, Arc::default());
}

/// From now on, Ctrl-C and its like remove unfinished outputs before they end the process as they always would.
pub fn tidy_up_when_stopped() {
    static STARTED: Once = Once::new();

    STARTED.call_once(|| {
        // The thread takes over the signals itself, so that they keep their usual effect if it cannot be started.
        let (listening, until_listening) = mpsc::channel::<()>();
        _ = thread::Builder::new().name("signals".into()).spawn(move || {
            let signals = Signals::new([SIGINT, SIGTERM, SIGHUP].into_iter().filter(|&signal| !is_ignored(signal)));
            drop(listening);
            if let Some(signal) = signals.ok().and_then(|mut signals| signals.forever().next()) {
                tilerun_formats::abandon_outputs(|| _ = emulate_default_handler(signal));
            }
        });
        _ = until_listening.recv();
    });
}

/// `nohup` and a shell's background jobs start a command with some signals ignored, and those must stay so.
fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeros are a valid `sigaction`. Given no new action, the call only writes the current one there.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}
