//! Exports the plugin. This is a crate apart, so that plugins linked into one program do not clash on the symbol.

tilerun_sdk::export!(tilerun_popnn::PLUGIN);
