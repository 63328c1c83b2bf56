//! A library has its own copy of the `log` crate; this one hands every line to the runtime's.

use once_cell::race::OnceBox;
use tilerun_abi::Logger;

struct Forwarder(Logger);

impl log::Log for Forwarder {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        (self.0.enabled)(metadata.level() as u32, metadata.target().into())
    }

    fn log(&self, record: &log::Record) {
        if self.enabled(record.metadata()) {
            (self.0.log)(record.level() as u32, record.target().into(), record.args().to_string().as_str().into());
        }
    }

    fn flush(&self) {}
}

pub(super) extern "C" fn forward(logger: Logger) {
    static FORWARDER: OnceBox<Forwarder> = OnceBox::new();
    // A library that is loaded twice already has its logger.
    if log::set_logger(FORWARDER.get_or_init(|| Box::new(Forwarder(logger)))).is_ok() {
        // The runtime filters, since its level may change after loading.
        log::set_max_level(log::LevelFilter::Trace);
    }
}
