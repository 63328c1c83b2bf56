//! Tests of tilerun as a whole, in one binary so that it links once.

mod abi_layout;
mod boundary;
mod chains;
mod examples;

fn stock_plugins() -> tilerun::Plugins {
    let mut plugins = tilerun::Plugins::new();
    for plugin in [tilerun_popops::PLUGIN, tilerun_gather::PLUGIN, tilerun_poplin::PLUGIN, tilerun_popsparse::PLUGIN] {
        plugins.register(plugin).unwrap();
    }
    plugins
}
