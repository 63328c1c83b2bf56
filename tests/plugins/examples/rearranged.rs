//! Claims this version of the ABI, but its table starts with another function.
#![allow(missing_docs, non_local_definitions, clippy::undocumented_unsafe_blocks, reason = "in abi_stable's derive")]

use abi_stable::StableAbi;
use tilerun_abi::Entry;

tilerun_test_plugins::export_entry!(Entry { layout: Some(PluginTableRef::LAYOUT), ..Entry::new(table) });

#[repr(C)]
#[derive(StableAbi)]
#[sabi(kind(Prefix(prefix_ref = PluginTableRef)))]
#[sabi(missing_field(option))]
pub struct PluginTable {
    #[sabi(last_prefix_field)]
    pub describe: extern "C" fn(u64) -> bool,
}

extern "C" fn table() -> tilerun_abi::PluginTableRef {
    std::process::abort()
}
