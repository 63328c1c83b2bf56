"""Loops and branches. In the random nests, steps share plans and temporaries share memory."""

import itertools
import random

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx.reference import ReferenceEvaluator

import tilerun

TARGETS = pytest.mark.parametrize("target", ["host", {"preset": "mk2", "tiles": 4}], ids=["host", "chip"])
#: Each keeps its results whole and small, so that they are exact.
FORMULAS = [
    "{y} = Max({a}, {b})",
    "{y} = Min({a}, {b})",
    "{y} = Neg({a})",
    "{y} = Transpose({a})",
    "{y}s = Add({a}, {b}) {y} = Mod<fmod = 1>({y}s, prime)",
    "{y}s = Sub({a}, {b}) {y} = Mod<fmod = 1>({y}s, prime)",
    "{y}s = MatMul({a}, {b}) {y} = Mod<fmod = 1>({y}s, prime)",
    "{y}s = ReduceMax<axes = [1]>({a}) {y}t = Add({y}s, {b}) {y} = Mod<fmod = 1>({y}t, prime)",
]


class Writer:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.numbers = itertools.count()

    def steps(self, known, depth):
        """Some nodes that may read `known`, and all the names that are known after them."""
        known = list(known)
        lines = []
        for _ in range(self.rng.randint(2, 6)):
            y = f"v{next(self.numbers)}"
            a = known[-1]
            b = self.rng.choice(known)
            kind = self.rng.random() if depth < 2 else 1
            if kind < 0.2:
                lines.append(self.loop(y, b, known, depth))
            elif kind < 0.3:
                lines.append(self.branch(y, known, depth))
            else:
                lines.append(self.rng.choice(FORMULAS).format(y=y, a=a, b=b))
            known.append(y)
        return "\n".join(lines), known

    def loop(self, y, first, known, depth):
        nodes, [*_, last] = self.steps([*known, f"{y}old"], depth + 1)
        inputs = f"int64 {y}round, bool {y}go, float[4, 4] {y}old"
        body = f"{y}body ({inputs}) => (bool {y}again, float[4, 4] {last}) {{ {y}again = Identity({y}go) {nodes} }}"
        return f"{y} = Loop<body = {body}>(rounds, go, {first})"

    def branch(self, y, known, depth):
        sides = []
        for side in "then", "else":
            nodes, [*_, last] = self.steps(known, depth + 1)
            sides.append(f"{side}_branch = {y}{side} () => (float[4, 4] {last}) {{ {nodes} }}")
        test = f"{y}s = ReduceSum<keepdims = 0>({known[-1]}) {y}flag = Less({y}s, prime)"
        return f"{test} {y} = If<{', '.join(sides)}>({y}flag)"

    def model(self):
        nodes, known = self.steps(["x", "z"], 0)
        return onnx.parser.parse_model(f"""
            <ir_version: 9, opset_import: ["": 17]>
            nest (float[4, 4] x, float[4, 4] z, int64 rounds, bool go) => (float[4, 4] y) <float prime = {{101}}> {{
                {nodes}
                {self.loop("y", known[-1], known, 0)}
            }}""")


@TARGETS
def test_any_nest_gives_what_the_reference_does(tmp_path, target):
    for seed in range(40):
        model = Writer(seed).model()
        onnx.save(model, tmp_path / f"{seed}.onnx")
        x, z = np.random.default_rng(seed).integers(-50, 50, (2, 4, 4)).astype(np.float32)
        feeds = {"x": x, "z": z, "rounds": np.array(3), "go": np.array(True)}
        [expected] = ReferenceEvaluator(model).run(None, feeds)
        found = tilerun.Model(tmp_path / f"{seed}.onnx", target=target).run(feeds)["y"]
        np.testing.assert_array_equal(found, expected, err_msg=f"seed {seed}")


def load(text, target="host"):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> test {text}')
    return tilerun.Model(model.SerializeToString(), target=target)


def test_a_branch_that_fails_is_not_dropped_when_only_its_shape_is_read():
    inner = """If<then_branch = fails () => (float[?] a) { a, places = TopK(x, three) },
                  else_branch = passes () => (float[?] b) { b = Identity(x) }>(taken)"""
    outer = f"""If<then_branch = nest () => (float[?] c) {{ c = {inner} }},
                   else_branch = other () => (float[?] d) {{ d = Neg(x) }}>(taken)"""
    for branch in inner, outer:
        ports = "(float[2] x, bool taken) => (int64[1] y) <int64[1] three = {3}>"
        model = load(f"{ports} {{ z = {branch} y = Shape(z) }}")
        x = np.ones(2, np.float32)
        assert model.run({"x": x, "taken": np.array(False)})["y"] == [2]
        with pytest.raises(tilerun.Error, match="TopK"):
            model.run({"x": x, "taken": np.array(True)})


@TARGETS
def test_a_loop_of_no_rounds_need_not_suit_its_shapes(target):
    model = load(
        """(float[n] x, float[1] first) => (float[1] y) { rounds = Size(x)
            y = Loop<body = body (int64 round, bool go, float[1] old) => (bool go, float[1] new)
                { place = ArgMax(x) most = Gather(x, place) new = Add(old, most) }>(rounds, "", first) }""",
        target,
    )
    for x, y in ([], 7), ([1, 5], 17):
        assert model.run({"x": np.float32(x), "first": np.float32([7])})["y"] == [y]


@TARGETS
def test_a_seeded_sequence_goes_on_from_round_to_round_and_from_run_to_run(target):
    text = """(float[1] x, int64 rounds) => (float[1] y, float[1] last) {
        y, last = Loop<body = body (int64 round, bool go, float[1] older, float[1] old) =>
            (bool go, float[1] kept, float[1] new) { kept = Identity(old) new = RandomUniformLike<seed = 1.0>(old) }>
            (rounds, "", x, x) }"""

    def draws():
        model = load(text, target)
        runs = [model.run({"x": np.float32([0]), "rounds": np.array(2)}) for _ in range(2)]
        return [float(number[0]) for run in runs for number in run.values()]

    assert len(set(draws())) == 4
    assert draws() == draws()
