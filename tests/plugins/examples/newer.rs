//! Needs the next minor version of the ABI.

use tilerun_abi::{Entry, PluginTableRef, VERSION};

tilerun_test_plugins::export_entry!(Entry { version: [VERSION[0], VERSION[1] + 1], ..Entry::new(table) });

extern "C" fn table() -> PluginTableRef {
    std::process::abort()
}
