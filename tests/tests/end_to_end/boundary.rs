//! The plugin boundary, tried with the real libraries of `tests/plugins`.

use std::{fs, path::Path};
use tempfile::TempDir;
use tilerun::{Array, Pattern, Plugins, Program, Result, Step, Target};
use tilerun_abi::VERSION;
use tilerun_tests::{library_name, plugin};

fn load(libraries: &[&Path]) -> Result<Plugins> {
    let mut plugins = Plugins::new();
    for library in libraries {
        // SAFETY: the libraries are this project's own.
        unsafe { plugins.load(library) }?;
    }
    Ok(plugins)
}

/// Why a library does not load, which is one line that names it.
fn refusal(library: &Path) -> String {
    let message = load(&[library]).err().expect("the library was loaded").to_string();
    assert!(message.starts_with(library.to_str().unwrap()) && !message.contains('\n'), "{message}");
    message
}

fn vector(elements: &[f32]) -> Array {
    Array::dense(&[elements.len()], elements.to_vec()).unwrap()
}

fn compile(plugins: &Plugins, step: Step, x: &Array) -> Result<Program> {
    Program::builder(Target::preset("mk2")?).input("x", x.outline()).step(step).output("y").compile(plugins)
}

fn run(plugins: &Plugins, step: Step, x: &Array) -> Result<Array> {
    let mut session = compile(plugins, step, x)?.session([("x", x)])?;
    session.run()?;
    session.output("y")
}

fn step(op: &str) -> Step {
    Step::new(op, ["x"], ["y"])
}

/// What a plugin's `apply` op makes of `[1, 4]`.
fn apply(plugins: &Plugins, plugin: &str) -> Result<Array> {
    run(plugins, step(&format!("{plugin}.apply")), &vector(&[1.0, 4.0]))
}

#[test]
fn an_older_shorter_table_loads() -> Result<()> {
    assert_eq!(apply(&load(&[&plugin("older")])?, "older")?, vector(&[-1.0, -4.0]));
    Ok(())
}

#[test]
fn a_newer_abi_is_refused_with_both_versions() {
    let [major, minor] = VERSION;
    let message = refusal(&plugin("newer"));
    assert!(message.ends_with(&format!("needs ABI {major}.{}, but this tilerun has ABI {major}.{minor}", minor + 1)));
}

#[test]
fn a_table_of_another_layout_is_refused_whatever_version_it_claims() {
    assert!(refusal(&plugin("rearranged")).contains("laid out differently"));
}

#[test]
fn plugins_of_another_profile_than_the_runtimes_call_each_other() -> Result<()> {
    let both = load(&[&plugin("beta"), &plugin("needy")])?;
    assert_eq!(apply(&both, "beta")?, vector(&[100.0, 400.0]));
    assert_eq!(apply(&both, "needy")?, vector(&[100.0, 400.0]));
    Ok(())
}

#[test]
fn two_plugins_in_one_folder_each_run_their_own_code() -> Result<()> {
    let folder = TempDir::new().unwrap();
    for name in ["alpha", "beta"] {
        fs::copy(plugin(name), folder.path().join(library_name(name))).unwrap();
    }
    // SAFETY: the libraries are this project's own.
    let plugins = unsafe { Plugins::discover(&[folder.path().into()], &[]) }?;
    assert_eq!(apply(&plugins, "alpha")?, vector(&[2.0, 5.0]));
    assert_eq!(apply(&plugins, "beta")?, vector(&[100.0, 400.0]));
    Ok(())
}

#[test]
fn a_vertex_registered_twice_is_named() {
    assert!(refusal(&plugin("twice")).ends_with("plugin twice registers vertex `twice::Apply` twice"));
}

#[test]
fn a_missing_requirement_is_named() -> Result<()> {
    let cause = "plugin needy requires plugin `beta`";
    let needy = plugin("needy");
    assert!(apply(&load(&[&needy])?, "needy").unwrap_err().to_string().contains(cause));
    assert_eq!(apply(&load(&[&needy, &plugin("beta")])?, "needy")?, vector(&[100.0, 400.0]));
    Ok(())
}

#[test]
fn a_panic_is_an_error_that_names_its_item_and_the_plugin_stays_usable() -> Result<()> {
    let plugins = load(&[&plugin("faulty")])?;
    let sparse = Array::sparse(Pattern::new([1, 1], 1, vec![0, 1], vec![0])?, vec![1f32])?;
    let faulty = |place: &str| (step("faulty.apply").option("fault", place), vector(&[1.0]));
    for (place, (step, x), item) in [
        ("planner", faulty("planner"), "faulty.apply"),
        ("estimator", faulty("estimator"), "faulty::Root"),
        ("scratch size", faulty("scratch size"), "faulty::Root"),
        ("encoder", (step("faulty.encode"), sparse), "faulty.encode"),
    ] {
        let message = run(&plugins, step, &x).unwrap_err().to_string();
        assert!(message.ends_with(&format!("a fault in the {place}")), "{message}");
        assert!(message.contains(item) && message.contains("faulty.rs:"), "{message}");
        assert_eq!(apply(&plugins, "faulty")?, vector(&[1.0, 2.0]));
    }
    Ok(())
}

#[test]
fn a_session_runs_again_after_its_vertices_panic_on_every_thread() -> Result<()> {
    let [bad, good, roots] = [-9.0, 9.0, 3.0].map(|value| vector(&vec![value; 1 << 18]));
    let mut session = compile(&load(&[&plugin("faulty")])?, step("faulty.apply"), &bad)?.session([("x", &bad)])?;
    let message = session.run().unwrap_err().to_string();
    assert!(message.contains("faulty::Root") && message.ends_with("-9 has no root"), "{message}");
    assert!(session.output("y").is_err());
    session.set_input("x", &good)?;
    session.run()?;
    assert!(session.output("y")? == roots);
    Ok(())
}

#[test]
fn a_thread_may_outlive_the_plugins_whose_thread_locals_it_has() {
    let result = std::thread::spawn(|| apply(&load(&[&plugin("alpha")])?, "alpha")).join().unwrap();
    assert_eq!(result, Ok(vector(&[2.0, 5.0])));
}

#[test]
#[cfg(target_os = "linux")]
fn a_library_cut_short_anywhere_is_refused() {
    let whole = fs::read(plugin("beta")).unwrap();
    let folder = TempDir::new().unwrap();
    let library = folder.path().join("libcut.so");
    for len in [1, 4, 63, 64, 4096, whole.len() - 1].into_iter().chain((0..40).map(|part| whole.len() * part / 40)) {
        fs::write(&library, &whole[..len]).unwrap();
        assert!(refusal(&library).contains("not a whole shared library"), "cut at {len}");
        // Some tools make the file at its full size first.
        if len < whole.len() - 1 {
            fs::File::options().write(true).open(&library).unwrap().set_len(whole.len() as u64).unwrap();
            refusal(&library);
        }
    }
}
