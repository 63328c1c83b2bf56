//! Registers its vertex twice.

tilerun_sdk::plugin!("twice");
tilerun_sdk::export!(PLUGIN);
tilerun_test_plugins::apply!("twice", |x| x);
tilerun_sdk::register!(vertices: Apply);
