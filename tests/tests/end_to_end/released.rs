//! What was built against the first release keeps working.

#[path = "../../plugins/examples/released/json.rs"]
mod json;

use tilerun::{Array, Constant, DType, Isa, Pattern, Plugins, Program, ProgramBuilder, Result, Step, Target};
use tilerun_tests::{plugin, poisoned};

fn plugins() -> Plugins {
    let mut plugins = crate::stock_plugins();
    // SAFETY: the library is this project's own.
    unsafe { plugins.load(plugin("released")) }.unwrap();
    plugins
}

fn presets() -> impl Iterator<Item = Target> {
    Target::preset_names().map(|name| Target::preset(name).unwrap())
}

/// A matrix of 0, 1, 2 and so on.
fn counting(rows: usize, columns: usize) -> Array {
    Array::dense(&[rows, columns], (0..rows * columns).map(|at| at as f32).collect::<Vec<_>>()).unwrap()
}

fn negated(array: &Array) -> Vec<f32> {
    array.values().as_slice::<f32>().unwrap().iter().map(|value| -value).collect()
}

/// Ends a program with the plugin's op on its tensor `x`.
fn compile(builder: ProgramBuilder) -> Result<Program> {
    builder.step(Step::new("released.negate", ["x"], ["y"])).output("y").compile(&plugins())
}

fn run(program: &Program, inputs: &[(&str, &Array)]) -> Result<Vec<f32>> {
    let mut y = poisoned(program.outputs().next().unwrap().1.value_count());
    program.session(inputs.iter().copied())?.bind().output("y", &mut y)?.run()?;
    Ok(y)
}

#[test]
fn its_plugin_plans_and_runs_on_every_preset_and_instruction_set() -> Result<()> {
    let x = counting(300, 700);
    for mut target in presets() {
        for simd in Isa::available() {
            target.simd = simd;
            let program = compile(Program::builder(target.clone()).input("x", x.outline()))?;
            assert!(run(&program, &[("x", &x)])? == negated(&x), "{} with {simd}", target.preset);
            let report = program.estimate([("x", &x)])?;
            assert_eq!(report.steps[0].plan, format!("{} with {simd}", target.preset));
            assert_eq!(report.cycles.is_some_and(|cycles| cycles.compute > 0), !target.is_host());
        }
    }
    Ok(())
}

#[test]
fn its_plugin_is_handed_a_whole_variable_after_a_step_that_gave_a_view() -> Result<()> {
    let matrix = counting(2, 3);
    let view = |op: &str| Step::new(op, ["matrix"], ["x"]);
    let slice =
        |starts: [usize; 2], sizes: [usize; 2]| view("popops.slice").option("starts", starts).option("sizes", sizes);
    let views = [
        (view("popops.permute").option("axes", [1, 0]), vec![0., -3., -1., -4., -2., -5.]),
        (view("popops.broadcast").option("shape", [2, 2, 3]), negated(&matrix).repeat(2)),
        (slice([1, 0], [1, 3]), vec![-3., -4., -5.]),
        (slice([0, 1], [2, 2]), vec![-1., -2., -4., -5.]),
    ];
    for target in presets() {
        for (step, expected) in &views {
            let builder = Program::builder(target.clone());
            let of_input = compile(builder.clone().input("matrix", matrix.outline()).step(step.clone()))?;
            assert_eq!(&run(&of_input, &[("matrix", &matrix)])?, expected, "{step:?}");
            let of_constant = compile(builder.constant("matrix", &Constant::new(matrix.clone())).step(step.clone()))?;
            assert_eq!(&run(&of_constant, &[])?, expected, "{step:?}");
        }
    }
    Ok(())
}

#[test]
fn its_plugin_reads_dense_and_sparse_constants() -> Result<()> {
    let sparse = Array::sparse(Pattern::new([2, 3], 1, vec![0, 2, 3], vec![0, 2, 1])?, vec![2f32, 1.0, 3.0])?;
    for array in [counting(30, 70), sparse] {
        let constant = Constant::new(array.clone());
        for target in presets() {
            let program = compile(Program::builder(target).constant("x", &constant))?;
            // The second session finds whatever the first has left with the constant.
            for _ in 0..2 {
                assert_eq!(run(&program, &[])?, negated(&array));
            }
        }
    }
    Ok(())
}

#[test]
fn its_plugin_knows_the_six_first_types_by_their_numbers_and_is_handed_no_other() {
    for &dtype in DType::ALL.iter().filter(|&&dtype| dtype != DType::Float) {
        let outline = tilerun::Outline::dense(dtype, &[4]).unwrap();
        let builder = Program::builder(Target::preset("host").unwrap()).input("x", &outline);
        let message = compile(builder).err().unwrap().to_string();
        let reached_the_plugin = message.ends_with(&format!("expected float, not {dtype}"));
        assert_eq!(reached_the_plugin, json::DTYPES.contains(&dtype.name()), "{message}");
        assert!(!message.contains("newer than this build"), "{message}");
    }
}

#[test]
fn its_plugins_can_read_every_target_whatever_this_cpu_has() {
    for mut target in presets() {
        for &simd in Isa::ALL {
            target.simd = simd;
            let read = serde_json::from_str::<json::Target>(&serde_json::to_string(&target).unwrap());
            read.expect("released plugins could not read this; say what is new in a new key");
        }
    }
}

#[test]
fn there_is_no_instruction_set_that_its_plugins_lack() {
    // The refusal of an unknown name lists every variant, even one that `Isa::ALL` has missed.
    let today = serde_json::from_str::<Isa>("\"?\"").unwrap_err();
    let released = serde_json::from_str::<json::Isa>("\"?\"").unwrap_err();
    assert_eq!(today.to_string(), released.to_string());
}
