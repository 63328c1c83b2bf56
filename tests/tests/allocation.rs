//! A repeated run allocates nothing. This is a program of its own, so that no other test's allocations are counted.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};
use tilerun::{Config, Plugins};
use tilerun_tests::poisoned;

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const EVERY_KIND_OF_OP: &str = r#"
steps = [
    { op = "popsparse.static_matmul", inputs = ["w", "x"], outputs = ["y"] },
    { op = "popsparse.static_matmul", inputs = ["x", "w"], outputs = ["y"] },
    { op = "popsparse.static_matmul", inputs = ["w", "column"], outputs = ["vector"] },
    { op = "popsparse.dynamic_matmul", inputs = ["w", "y"], outputs = ["y"] },
    { op = "popsparse.fc_grad_weights", inputs = ["w", "x", "y"], outputs = ["g"] },
    { op = "popops.scaled_add", inputs = ["w", "g"], outputs = ["g"], options = { scale = 1e-6 } },
    { op = "popsparse.fc_forward", inputs = ["g", "x"], outputs = ["y"] },
    { op = "popsparse.fc_grad_input", inputs = ["g", "y"], outputs = ["y"] },
    { op = "popsparse.embedding_slice", inputs = ["w", "i"], outputs = ["e"] },
    { op = "popsparse.embedding_update_add", inputs = ["w", "i", "e"], outputs = ["g"] },
    { op = "poplin.matmul", inputs = ["x", "y"], outputs = ["y"] },
    { op = "poplin.conv2d", inputs = ["image", "kernel"], outputs = ["c"], options = { padding = [1, 1] } },
    { op = "popops.gelu", inputs = ["y"], outputs = ["y"] },
    { op = "popops.add", inputs = ["y", "column"], outputs = ["y"] },
    { op = "popops.transpose", inputs = ["y"], outputs = ["y"] },
    { op = "popops.reduce", inputs = ["y"], outputs = ["r"], options = { axis = 0, with = "sum" } },
    { op = "gather.last_dim", inputs = ["r", "i"], outputs = ["r"] },
    { op = "gather.last_dim_grad", inputs = ["r", "i"], outputs = ["r"], options = { size = 128 } },
    { op = "popops.cast", inputs = ["x"], outputs = ["r"], options = { dtype = "half" } },
]
outputs = { y = "y.npy" }

[tensors]
w = { random = { shape = [128, 128], density = 0.1, seed = 1 } }
x = { random = { shape = [128, 128], seed = 2 } }
column = { random = { shape = [128, 1], seed = 3 } }
i = { random = { shape = [9], below = 128, seed = 4 } }
image = { random = { shape = [1, 8, 12, 12], seed = 5 } }
kernel = { random = { shape = [8, 8, 3, 3], seed = 6 } }
"#;

#[test]
fn a_repeated_run_allocates_nothing() {
    let mut plugins = Plugins::new();
    for plugin in tilerun_stock::plugins() {
        plugins.register(plugin).unwrap();
    }
    for (preset, block) in [("host", 1), ("host", 4), ("mk2", 1), ("mk2", 4)] {
        let settings =
            [("target.preset", preset.into()), ("target.tiles", "16".into()), ("tensors.w.block", block.to_string())];
        let mut config =
            Config::parse(EVERY_KIND_OF_OP, "job.toml", &settings.map(|(key, value)| (key.into(), value))).unwrap();
        config.target.threads = 2;
        let job = config.compile(&plugins).unwrap();
        let mut session = job.program.session(job.inputs).unwrap();
        let mut y = poisoned(128 * 128);
        session.run().unwrap();
        assert!(ALLOCATIONS.load(Relaxed) > 0, "the counter must see the planners");
        // A thread allocates as it starts, which may be after the first run has finished without it.
        let mut rounds = (0..20).map(|_| {
            std::thread::sleep(Duration::from_millis(50));
            let before = ALLOCATIONS.load(Relaxed);
            session.run().unwrap();
            y.fill(f32::NAN);
            session.bind().output("y", &mut y).unwrap().run().unwrap();
            assert!(!y.iter().any(|value| value.is_nan()));
            ALLOCATIONS.load(Relaxed) - before
        });
        assert!(rounds.any(|allocations| allocations == 0), "{preset}, block {block}");
    }
}
