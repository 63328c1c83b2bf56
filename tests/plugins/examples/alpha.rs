//! Adds one. It logs, and keeps a thread-local that has a destructor.

use std::cell::RefCell;
use tilerun_sdk::log;

tilerun_sdk::plugin!("alpha");
tilerun_sdk::export!(PLUGIN);

struct Seen(Vec<f32>);

impl Drop for Seen {
    fn drop(&mut self) {
        eprintln!("a thread of alpha ends");
    }
}

thread_local! {
    static SEEN: RefCell<Seen> = const { RefCell::new(Seen(Vec::new())) };
}

tilerun_test_plugins::apply!("alpha", |x| {
    SEEN.with_borrow_mut(|seen| {
        if seen.0.is_empty() {
            log::warn!("alpha warns");
            log::debug!("alpha explains");
        }
        seen.0.push(x);
    });
    x + 1.0
});
