//! Messages that lead to the cause.

use crate::tilerun;
use tilerun_tests::exits;

const TENSORS: &str = "tensors.w = { values = [[1, 0], [0, 2]], sparse = true }\ntensors.x.values = [[1, 2], [3, 4]]\n";

/// What `run` says on standard error.
fn complaint(code: i32, config: &str) -> String {
    let file = tempfile::NamedTempFile::with_suffix(".toml").unwrap();
    std::fs::write(&file, config).unwrap();
    exits(code, tilerun().env("RUST_LOG", "tilerun::config=warn").arg("run").arg(file.path())).stderr
}

fn refusal(op: &str, inputs: &str) -> String {
    complaint(1, &format!("{TENSORS}steps = [{{ op = '{op}', inputs = {inputs}, outputs = ['y'] }}]"))
}

#[test]
fn an_operand_of_the_wrong_kind_is_named_with_a_remedy() {
    for (op, inputs, mentions) in [
        ("poplin.matmul", "['x', 'w']", ["input `w`: expected a dense", "use `popsparse.static_matmul`"]),
        ("popops.transpose", "['w']", ["input `w`: expected a dense", "`sparse = false`"]),
        ("popsparse.fc_forward", "['x', 'x']", ["input `x`: expected a sparse", "`sparse = true`"]),
    ] {
        let message = refusal(op, inputs);
        assert!(mentions.iter().all(|mention| message.contains(mention)), "{message}");
    }
}

#[test]
fn only_a_near_op_is_suggested() {
    assert!(refusal("popops.softmax", "['x']").ends_with("did you mean `popnn.softmax`?\n"));
    assert!(refusal("popops.histogram", "['x']").ends_with("unknown op `popops.histogram`\n"));
    assert!(refusal("mine.histogram", "['x']").contains("`mine.histogram`. No plugin `mine` is loaded"));
}

#[test]
fn a_config_with_nothing_to_do_gets_a_warning() {
    for config in ["", "# nothing yet", TENSORS] {
        assert!(complaint(0, config).contains("nothing to do"), "{config}");
    }
    assert_eq!(
        complaint(0, &format!("{TENSORS}steps = [{{ op = 'popops.neg', inputs = ['x'], outputs = ['y'] }}]")),
        ""
    );
}
