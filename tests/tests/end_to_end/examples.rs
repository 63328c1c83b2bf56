//! Every example in `config/` runs, as written and on the host, and the two agree.

use tilerun::{Array, Config, Result, Values};
use tilerun_tests::checkout;

fn run(config: &Config) -> Result<Vec<Array>> {
    let job = config.compile(&crate::stock_plugins())?;
    let mut session = job.program.session(job.inputs)?;
    crate::poison::run_twice(&job.program, &mut session)?;
    config.outputs().map(|(name, _)| session.output(name)).collect()
}

/// The values, and the share of the largest by which two plans' rounding may differ.
fn numbers(array: &Array) -> (Vec<f32>, f32) {
    match array.values() {
        Values::Half(values) => (values.iter().map(|value| value.to_f32()).collect(), 1e-2),
        values => (values.as_slice().unwrap().to_vec(), 1e-5),
    }
}

#[test]
fn every_example_gives_the_same_numbers_on_the_host() {
    let folder = checkout().join("config");
    let files = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let examples: Vec<_> = files.filter(|path| path.extension().is_some_and(|extension| extension == "toml")).collect();
    assert!(!examples.is_empty());
    for path in examples {
        let config = Config::open(&path).unwrap();
        assert!(config.outputs().all(|(_, file)| file.starts_with(folder.join("out"))), "git ignores only config/out");
        let on_host = Config::open_with(&path, &[("target.preset".into(), "host".into())]).unwrap();
        for (written, host) in run(&config).unwrap().iter().zip(run(&on_host).unwrap()) {
            assert_eq!(written.outline(), host.outline());
            let (written, tolerance) = numbers(written);
            let (host, _) = numbers(&host);
            let largest = host.iter().fold(0f32, |largest, value| largest.max(value.abs()));
            let agree = written.iter().zip(host).all(|(a, b)| (a - b).abs() <= tolerance * largest);
            assert!(agree && largest > 0.0, "{}", path.display());
        }
    }
}

#[test]
fn the_manuals_configs_parse_and_run_if_their_files_are_here() {
    let mut runs = 0;
    for page in checkout().join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if page.extension().is_none_or(|extension| extension != "md") {
            continue;
        }
        let text = std::fs::read_to_string(&page).unwrap();
        // Their paths start at the folder of the examples.
        let path = checkout().join("config").join(page.file_name().unwrap());
        for block in text.split("```toml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0) {
            let config = Config::parse(block, &path, &[]).unwrap();
            // `demo` is the plugin of the guide. That and the C++ have tests of their own.
            let needs_plugin = block.contains("\"demo") || block.contains(".cpp\"");
            if config.input_files().all(|file| file.exists()) && !needs_plugin {
                run(&config).unwrap_or_else(|error| panic!("{error}\n{block}"));
                runs += 1;
            }
        }
    }
    assert!(runs > 0);
}
