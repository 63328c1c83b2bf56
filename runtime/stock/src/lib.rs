//! The plugins that come with tilerun, and a sparse matrix that is prepared once and multiplies anything.

use tilerun::Plugin;

/// The plugins that come with tilerun.
pub fn plugins() -> Vec<Plugin> {
    vec![
        tilerun_popsparse::PLUGIN,
        tilerun_poplin::PLUGIN,
        tilerun_popops::PLUGIN,
        tilerun_popnn::PLUGIN,
        tilerun_gather::PLUGIN,
    ]
}
