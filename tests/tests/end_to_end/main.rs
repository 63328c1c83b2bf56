//! Tests of tilerun as a whole, in one binary so that it links once.

mod abi_layout;
mod boundary;
mod chains;
mod cycles;
mod examples;
mod poison;
mod released;

fn stock_plugins() -> tilerun::Plugins {
    tilerun_stock::engine().unwrap().plugins().clone()
}
