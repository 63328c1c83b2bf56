"""Writes encoder.onnx: a tiny transformer encoder with random weights, nine tenths of which are pruned.

It is spelled as PyTorch's exporter spells one, for any batch and length. Needs numpy and onnx.
"""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

WORDS, POSITIONS, WIDTH, HEADS, HIDDEN, LAYERS, DENSITY = 100, 64, 64, 4, 128, 2, 0.1

rng = np.random.default_rng(0)
weights: dict[str, np.ndarray] = {
    "words": rng.standard_normal((WORDS, WIDTH), np.float32),
    "positions": rng.standard_normal((POSITIONS, WIDTH), np.float32),
    "by_head": np.array([0, 0, HEADS, WIDTH // HEADS]),
    "by_token": np.array([0, 0, WIDTH]),
    "first": np.array([0]),
    "heads_and_queries": np.array([1, 2]),
}
numbers = {"one": 1, "half": 0.5, "root_two": 2**0.5, "root_depth": (WIDTH // HEADS) ** 0.5, "lowest": -3.4028235e38}
weights |= {name: np.array(number, np.float32) for name, number in numbers.items()}


def linear(name: str, x: str, inputs: int, outputs: int) -> str:
    """The nodes of a pruned layer with a bias."""
    is_kept = rng.random((inputs, outputs)) < DENSITY
    dense = rng.standard_normal((inputs, outputs)) / (DENSITY * inputs) ** 0.5
    weights[f"{name}_weight"] = np.where(is_kept, dense, 0).astype(np.float32)
    weights[f"{name}_bias"] = rng.standard_normal(outputs, np.float32) / 10
    return f"[{name}] {name}_product = MatMul({x}, {name}_weight)  {name} = Add({name}_product, {name}_bias)"


def add_and_norm(name: str, x: str, change: str) -> str:
    """The nodes of a residual sum and its layer norm."""
    weights[f"{name}_scale"] = 1 + rng.standard_normal(WIDTH, np.float32) / 10
    weights[f"{name}_bias"] = rng.standard_normal(WIDTH, np.float32) / 10
    return f"{name}_sum = Add({x}, {change})  {name} = LayerNormalization({name}_sum, {name}_scale, {name}_bias)"


def heads(name: str, x: str, order: list[int]) -> str:
    """The nodes of a projection that is split into heads."""
    return f"""{linear(name, x, WIDTH, WIDTH)}
    {name}_split = Reshape({name}, by_head)  {name}_heads = Transpose<perm = {order}>({name}_split)"""


def layer(n: str, x: str) -> str:
    """The nodes of attention and of a feed-forward block."""
    return f"""
    {heads(f"{n}_query", x, [0, 2, 1, 3])}
    {heads(f"{n}_key", x, [0, 2, 3, 1])}
    {heads(f"{n}_value", x, [0, 2, 1, 3])}
    {n}_scores = MatMul({n}_query_heads, {n}_key_heads)  {n}_scaled = Div({n}_scores, root_depth)
    {n}_masked = Add({n}_scaled, penalty)  {n}_shares = Softmax({n}_masked)
    {n}_attention = MatMul({n}_shares, {n}_value_heads)
    {n}_tokens = Transpose<perm = [0, 2, 1, 3]>({n}_attention)  {n}_joined = Reshape({n}_tokens, by_token)
    {linear(f"{n}_mix", f"{n}_joined", WIDTH, WIDTH)}
    {add_and_norm(f"{n}_middle", x, f"{n}_mix")}
    {linear(f"{n}_up", f"{n}_middle", WIDTH, HIDDEN)}
    {n}_ratio = Div({n}_up, root_two)  {n}_erf = Erf({n}_ratio)  {n}_gate = Add({n}_erf, one)
    {n}_gated = Mul({n}_up, {n}_gate)  {n}_gelu = Mul({n}_gated, half)
    {linear(f"{n}_down", f"{n}_gelu", HIDDEN, WIDTH)}
    {add_and_norm(n, f"{n}_middle", f"{n}_down")}"""


names = ["embedded", *(f"layer{number}" for number in range(LAYERS))]
model = onnx.parser.parse_model(f"""
<ir_version: 8, opset_import: ["": 17]>
encoder (int64[batch, length] ids, int64[batch, length] mask) => (float[batch, length, {WIDTH}] hidden) {{
    length = Shape<start = 1>(ids)  placed = Slice(positions, first, length)  looked_up = Gather(words, ids)
    {add_and_norm("embedded", "looked_up", "placed")}
    keys = Unsqueeze(mask, heads_and_queries)  kept = Cast<to = 1>(keys)
    dropped = Sub(one, kept)  penalty = Mul(dropped, lowest)
    {"".join(map(layer, names[1:], names))}
    hidden = Identity({names[-1]})
}}""")
model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
onnx.checker.check_model(model, full_check=True)
onnx.save(model, Path(__file__).with_suffix(".onnx"))
