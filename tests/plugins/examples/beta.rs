//! Multiplies by ten, or by a hundred if it is built without debug assertions. Its types have the names of `alpha`'s.

tilerun_sdk::plugin!("beta");
tilerun_sdk::export!(PLUGIN);
tilerun_test_plugins::apply!("beta", |x| x * if cfg!(debug_assertions) { 10.0 } else { 100.0 });
