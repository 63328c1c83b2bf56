"""Tensors, their gradients, and `accelerate`."""

import copy
import io
import pickle
import weakref

import numpy as np
import pytest
import torch
from torch import func, nn
from torch.autograd import forward_ad
from torch.nn.utils import parametrize, prune
from torch.testing import assert_close

import tilerun
from tilerun import SparseMatrix
from tilerun.torch import SparseLinear, accelerate

pytestmark = pytest.mark.filterwarnings("ignore:.*(beta state|prototype stage|invariant checks|torch.jit|TorchScript)")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def products(monkeypatch):
    """The matrix of each product `x @ a` that tilerun computes."""
    matrices = []
    multiply = SparseMatrix.__rmatmul__

    def record(a, x):
        if not isinstance(x, torch.Tensor):
            matrices.append(a)
        return multiply(a, x)

    monkeypatch.setattr(SparseMatrix, "__rmatmul__", record)
    return matrices


@pytest.fixture
def plain():
    return pruned(nn.Linear(128, 160))


@pytest.fixture
def fast(plain):
    """An accelerated layer that has packed its weight."""
    layer = accelerate(plain)
    assert_follows_its_weight(layer)
    return layer


def pruned(layer, amount=0.9):
    prune.l1_unstructured(layer, "weight", amount)
    return prune.remove(layer, "weight")


def assert_follows_its_weight(layer):
    for rows in 2, 100:
        x = torch.randn(rows, layer.weight.size(1), dtype=layer.weight.dtype)
        with torch.no_grad():
            assert_close(layer(x), nn.functional.linear(x, layer.weight, layer.bias))


class Masked(nn.Module):
    def __init__(self, *shape):
        super().__init__()
        self.register_buffer("mask", torch.rand(shape) < 0.1)

    def forward(self, weight):
        return weight * self.mask


class Conv1D(nn.Module):
    """As transformers has it."""

    def __init__(self, nf, nx):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(nx, nf) / 10)
        self.bias = nn.Parameter(torch.randn(nf))

    def forward(self, x):
        return x @ self.weight + self.bias


class Product(nn.Module):
    """Multiplies on both sides by a dense or a sparse matrix."""

    def __init__(self, matrix):
        super().__init__()
        self.matrix = matrix
        self.transposed = matrix.T

    def forward(self, x):
        # PyTorch's compiler follows `@` only between tensors.
        return self.matrix.matmul(x.t()).t() + self.transposed.__rmatmul__(x).sin()


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_every_layout(sparse, dtype):
    w = torch.tensor(sparse(8, 12).toarray(), dtype=dtype)
    halves = torch.sparse_coo_tensor(w.nonzero().T.repeat(1, 2), w[w != 0].repeat(2) / 2, w.shape)
    forms = halves, w.to_sparse_csr(), w.to_sparse_csc(), w.to_sparse_bsr((2, 3)), w.to_sparse_bsc((2, 3))
    for source in *forms, nn.Parameter(w):
        assert_close(torch.tensor(SparseMatrix(source).toarray()), w.to(torch.promote_types(dtype, torch.float32)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("width", [(), (5,)])
def test_first_and_second_gradients_on_either_side(sparse, dense, dtype, width):
    w = torch.tensor(sparse(6, 9).toarray(), dtype=dtype)
    for shape, product in ((9, *width), lambda a, x: a @ x), ((*width, 6), lambda a, x: x @ a):
        x = torch.tensor(dense(*shape), dtype=dtype, requires_grad=True)
        found = []
        for matrix in w, SparseMatrix(w):
            (first,) = torch.autograd.grad(product(matrix, x).square().sum(), x, create_graph=True)
            found.append((first, *torch.autograd.grad(first.sum(), x)))
        assert_close(*found)


def test_tensors_in_and_out():
    a, x, out = SparseMatrix(torch.eye(3)), torch.arange(6.0).view(2, 3).T, torch.empty(3, 2)
    assert (a @ x).is_contiguous()
    assert a.matmul(x, out=out) is out
    assert_close(out, x)
    assert_close(tilerun.call("popops.neg", x), -x)
    with pytest.raises(tilerun.Error, match="meta"):
        a @ x.to("meta")


def test_only_layers_that_gain_are_swapped():
    class Doubling(nn.Linear):
        def forward(self, input):
            return 2 * super().forward(input)

    layers = [pruned(nn.Linear(128, 128)), pruned(nn.Linear(128, 128), 0.3), pruned(Doubling(128, 128))]
    net = nn.Sequential(*layers, layers[0], pruned(nn.Linear(128, 4)))
    fast = accelerate(net)
    assert [type(layer) for layer in fast] == [SparseLinear, nn.Linear, Doubling, SparseLinear, nn.Linear]
    assert type(net[0]) is nn.Linear
    assert net[0].weight.requires_grad
    for shape in (128,), (0, 128), (2, 3, 128):
        x = torch.randn(shape)
        assert_close(fast(x), net(x))
    assert_close(pickle.loads(pickle.dumps(fast[0]))(x), net[0](x))


def test_masks_that_are_still_attached():
    net = nn.Sequential(nn.Linear(128, 128), nn.Linear(128, 128, bias=False), nn.Linear(128, 8))
    prune.l1_unstructured(net[0], "weight", 0.9)
    parametrize.register_parametrization(net[1], "weight", Masked(128, 128))
    prune.l1_unstructured(net[2], "weight", 0.1)
    fast, x = accelerate(net), torch.randn(4, 128)
    assert [type(layer) for layer in fast] == [SparseLinear, SparseLinear, nn.Linear]
    assert_close(fast(x), net(x))


def test_gradients_reach_the_input_and_the_bias():
    layer, x = pruned(nn.Linear(128, 160)), torch.randn(2, 3, 128, requires_grad=True)
    gradients = [torch.autograd.grad(m(x).relu_().sum(), (x, m.bias)) for m in (layer, accelerate(layer))]
    assert_close(*gradients)


@pytest.mark.parametrize("padding", [None, torch.arange(5) >= torch.tensor([[5], [3]])])
def test_pytorchs_own_transformer_calls_the_layers(products, padding):
    net = nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 4, 256, batch_first=True), 2).eval()
    for layer in net.layers:
        pruned(layer.linear1)
    x = torch.randn(2, 5, 64)
    with torch.inference_mode():
        assert_close(accelerate(net)(x, src_key_padding_mask=padding), net(x, src_key_padding_mask=padding))
    assert len(products) == 2


def step(layer, kind, **options):
    layer.weight.grad = layer.weight.sign()
    kind([layer.weight], lr=0.1, **options).step()


def negated(layer):
    return {name: -value for name, value in layer.state_dict().items()}


CHANGES = {
    "in place": lambda layer: layer.weight.mul_(2),
    "one zero": lambda layer: layer.weight.data[tuple((layer.weight == 0).nonzero()[0])].fill_(5),
    "to dense": lambda layer: nn.init.uniform_(layer.weight, -0.1, 0.1),
    "detached": lambda layer: layer.weight.detach().neg_(),
    "state": lambda layer: layer.state_dict()["weight"].neg_(),
    "numpy": lambda layer: layer.weight.numpy().__imul__(2),
    "storage": lambda layer: layer.weight.untyped_storage().fill_(0),
    "out": lambda layer: torch.mul(layer.weight, 2, out=layer.weight.data),
    "new data": lambda layer: setattr(layer.weight, "data", layer.weight.flip(0)),
    "new strides": lambda layer: setattr(layer.weight, "data", layer.weight.data.view(128, 160).T),
    "new parameter": lambda layer: setattr(layer, "weight", nn.Parameter(layer.weight[:, :50].clone())),
    "fused Adam": lambda layer: step(layer, torch.optim.AdamW, fused=True),
    "fused SGD": lambda layer: step(layer, torch.optim.SGD, fused=True),
    "fused Adagrad": lambda layer: step(layer, torch.optim.Adagrad, fused=True),
    "foreach": lambda layer: step(layer, torch.optim.Adam, foreach=True),
    "load": lambda layer: layer.load_state_dict(negated(layer)),
    "assign": lambda layer: layer.load_state_dict(negated(layer), assign=True),
    "prune": lambda layer: prune.l1_unstructured(layer, "weight", 0.95),
    "prune for good": lambda layer: pruned(layer, 0.95),
    "parametrize": lambda layer: parametrize.register_parametrization(layer, "weight", Masked(160, 128)),
    "shared memory": lambda layer: layer.share_memory().weight.data.neg_(),
    "double": lambda layer: layer.double(),
    "rounded": lambda layer: layer.bfloat16().float(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_layer_follows_its_weight(fast, change):
    CHANGES[change](fast)
    assert_follows_its_weight(fast)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("view", [torch.Tensor.numpy, torch.Tensor.detach, np.from_dlpack, torch.from_dlpack])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_layer_follows_a_view_that_is_kept(fast, products, mode, view, is_compiled):
    torch.compiler.reset()
    layer = torch.compile(fast, backend="eager", fullgraph=True) if is_compiled else fast
    x = torch.randn(100, 128, requires_grad=True)
    kept = view(fast.weight)
    with mode():
        for _ in range(3):
            kept *= -1.5
            assert_close(layer(x), x @ fast.weight.T + fast.bias)
        del kept
        products.clear()
        layer(x[:1])
    assert len(products) == 1


def test_a_layer_follows_memory_that_pytorch_does_not_own(fast):
    array = fast.weight.numpy().copy()
    fast.weight.data = torch.from_numpy(array)
    for _ in range(2):
        array *= 2
        assert_follows_its_weight(fast)


def test_a_layer_follows_loads_in_inference_mode(fast):
    with torch.inference_mode():
        layer = copy.deepcopy(fast)
        for _ in range(2):
            layer.load_state_dict(negated(layer))
            assert_follows_its_weight(layer)


def test_layers_follow_a_tied_weight(plain):
    net = nn.ModuleList([plain, nn.Linear(128, 160), nn.Embedding(160, 128)])
    net[1].weight = net[2].weight = plain.weight
    first, second, embedding = accelerate(net)
    for _ in range(2):
        embedding.weight.data.neg_()
        assert_follows_its_weight(first)
        assert_follows_its_weight(second)


def test_an_unchanged_weight_is_neither_read_nor_packed_again(fast, products, monkeypatch):
    x = torch.randn(1, 128)
    fast(x)
    pickle.dumps(fast)
    fast(x)
    state = fast.state_dict()
    monkeypatch.setattr(torch.Tensor, "count_nonzero", None)
    fast(x)
    with torch.no_grad():
        fast(x)
    assert products == [products[0]] * 4
    assert state["weight"].data_ptr() == fast.weight.data_ptr()


def test_a_kept_state_does_not_slow_a_new_layer(plain, products):
    layer = accelerate(plain)
    state = layer.state_dict()
    assert_close(layer(torch.zeros(128)), state["bias"])
    assert len(products) == 1


def test_a_packed_weight_is_freed_with_its_layer(plain, products):
    accelerate(plain)(torch.randn(128))
    matrix = weakref.ref(products.pop())
    assert matrix() is None


def test_other_weights_in_a_functional_call(plain, fast):
    x = torch.randn(3, 128)
    state = negated(plain)
    assert_close(func.functional_call(fast, state, x), func.functional_call(plain, state, x))
    states = {name: torch.stack([value, 2 * value]) for name, value in state.items()}
    assert_close(*(func.vmap(func.functional_call, (None, 0, None))(layer, states, x) for layer in (fast, plain)))
    biases = {"bias": states["bias"]}
    assert_close(*(func.vmap(func.functional_call, (None, 0, None))(layer, biases, x) for layer in (fast, plain)))
    assert_close(fast(x), plain(x))


def test_a_weight_that_is_trained_again(plain, fast):
    x = torch.randn(3, 128, requires_grad=True)
    found = []
    for layer in plain, fast.requires_grad_():
        (first,) = torch.autograd.grad(layer(x).square().sum(), x, create_graph=True)
        found.append(torch.autograd.grad(first.square().sum(), [x, layer.weight, layer.bias]))
    assert_close(*found)


def test_a_tangent_of_the_weight(plain, fast):
    x = torch.randn(3, 128)
    with forward_ad.dual_level():
        fast.weight.copy_(forward_ad.make_dual(plain.weight.detach(), torch.ones(160, 128)))
        assert_close(forward_ad.unpack_dual(fast(x)).tangent, x @ torch.ones(128, 160))


def test_a_change_before_the_backward_pass_is_refused(fast):
    y = fast(torch.randn(3, 128, requires_grad=True))
    fast.weight.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_unusual_inputs(plain, fast):
    x = torch.randn(4, 128)
    x[0, 0] = torch.inf
    x[1, 5] = torch.nan
    with torch.no_grad():
        for given in x, torch.randn(128, 4).T, torch.ones(1).expand(4, 128), x[2:].to_sparse():
            assert_close(fast(given), plain(given), equal_nan=True)
        for wrong in x.double(), x[:, :64]:
            with pytest.raises(RuntimeError):
                fast(wrong)
        with torch.autocast("cpu"):
            assert_close(fast(x[2:]), plain(x[2:]))
        fast(x.zero_())
    assert x.resize_(8, 128).shape == (8, 128)


@pytest.fixture(params=["layer", "matrix"])
def pair(request, plain):
    """A module of tilerun's, and the same in PyTorch."""
    if request.param == "layer":
        return accelerate(plain), plain
    return Product(SparseMatrix(plain.weight)), Product(plain.weight.detach())


def tangent(f, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(x, x.cos()))).tangent


def loss(f):
    return lambda x: f(x).sin().sum()


def slope(f):
    return lambda x: func.jvp(f, (x,), (x.cos(),))[1]


TRANSFORMS = {
    "tangent": tangent,
    "vmap": lambda f, x: func.vmap(f)(x),
    "vmap of another axis": lambda f, x: func.vmap(f, 1)(torch.stack([x, -x], 1)),
    "vmap twice": lambda f, x: func.vmap(func.vmap(f))(torch.stack([x, -x])),
    "gradients by sample": lambda f, x: func.vmap(func.grad(loss(f)))(x),
    "hessian": lambda f, x: func.hessian(loss(f))(x[0]),
    "reverse twice": lambda f, x: func.jacrev(func.grad(loss(f)))(x[0]),
    "forward twice": lambda f, x: slope(slope(lambda x: f(x.sin()).sin()))(x),
    "reverse of forward": lambda f, x: func.grad(loss(slope(f)))(x),
    "batched backward": lambda f, x: torch.autograd.functional.jacobian(f, x[0], vectorize=True),
    "functionalize": lambda f, x: func.functionalize(f)(x),
    "linearize": lambda f, x: func.linearize(f, x)[1](x.cos()),
}


@pytest.mark.filterwarnings("ignore:Attempted to insert a get_attr")
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transforms(pair, products, transform):
    x = torch.randn(3, 128)
    assert_close(*(TRANSFORMS[transform](module, x) for module in pair))
    assert products


def exported(module, x, strict):
    return torch.export.export(module, (x,), dynamic_shapes=[{0: torch.export.Dim("rows")}], strict=strict).module()


def through_onnx(module, x):
    file = io.BytesIO()
    torch.onnx.export(module, (x,), file, input_names=["x"], dynamic_axes={"x": {0: "rows"}}, dynamo=False)
    model = tilerun.Model(file.getvalue())
    return lambda x: next(iter(model.run({"x": x}).values()))


RECORDERS = {
    "fx": lambda module, _: copy.deepcopy(torch.fx.symbolic_trace(module)),
    "export": lambda module, x: exported(module, x, strict=False),
    "strict export": lambda module, x: exported(module, x, strict=True),
    "TorchScript's trace, to ONNX": through_onnx,
    "pickle": lambda module, _: pickle.loads(pickle.dumps(module)),
    "copy": lambda module, _: copy.deepcopy(module),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*as constants in the trace")
@pytest.mark.parametrize("recorder", RECORDERS)
def test_a_recording_takes_other_inputs(pair, recorder):
    ours, theirs = pair
    with torch.no_grad():
        recording = RECORDERS[recorder](ours, torch.randn(3, 128))
        x = torch.randn(5, 128)
        assert_close(recording(x), theirs(x))


def test_compiled_products_and_gradients_run_in_tilerun(pair, products):
    torch.compiler.reset()
    ours, theirs = pair
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    for rows in 3, 5:
        x = torch.randn(rows, 128, requires_grad=True)
        assert_close(*((module(x), torch.autograd.grad(loss(module)(x), x)) for module in (compiled, theirs)))
    assert len(products) == 6
    with torch.inference_mode():
        assert_close(compiled(x), theirs(x))


@pytest.mark.parametrize("transform", ["tangent", "gradients by sample"])
def test_compiled_transforms(pair, transform):
    torch.compiler.reset()
    ours, theirs = pair
    x = torch.randn(3, 128)
    compiled = torch.compile(lambda x: TRANSFORMS[transform](ours, x), backend="aot_eager", fullgraph=True)
    assert_close(compiled(x), TRANSFORMS[transform](theirs, x))


@pytest.mark.parametrize("given", [None, "float", "half"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_graphs_give_the_type_of_the_plain_product(given, dtype):
    w = torch.randn(4, 4, dtype=torch.float64)
    a = SparseMatrix(w) if given is None else SparseMatrix(w, given)
    x = torch.randn(3, 4, dtype=dtype)
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
        described = x @ a
    assert described.dtype == (x @ a).dtype
    assert_close(exported(Product(a), x, strict=False)(x), Product(a)(x))


def test_the_matmul_sign_in_compiled_and_traced_code():
    w = torch.randn(4, 4)
    a = SparseMatrix(w)
    x = torch.randn(4, 4)

    def product(x):
        return a @ x.sin() + x @ a

    for recording in torch.compile(product, backend="eager"), torch.fx.symbolic_trace(product):
        assert_close(recording(x), w @ x.sin() + x @ w)


def test_one_compiled_graph_serves_matrices_that_are_dropped():
    product = torch.compile(lambda a, x: a.T.matmul(x), backend="aot_eager", fullgraph=True)
    for _ in range(10):
        w = torch.randn(6, 4)
        x = torch.randn(6, requires_grad=True)
        product(SparseMatrix(w), x).sum().backward()
        assert_close(x.grad, w.sum(1))


def test_bfloat16_is_summed_in_float_and_rounded_once(plain, products):
    layer = accelerate(plain.bfloat16())
    x = torch.randn(50, 128, dtype=torch.bfloat16, requires_grad=True)
    expected = nn.functional.linear(x.float(), plain.weight.float(), plain.bias.float()).bfloat16()
    assert_close(*((y, torch.autograd.grad(y.sum(), x)) for y in (layer(x), expected)))
    assert len(products) == 2


def test_conv1d(monkeypatch, products):
    monkeypatch.setattr(Conv1D, "__module__", "transformers.pytorch_utils")
    layer = pruned(Conv1D(160, 128))
    swapped = copy.deepcopy(accelerate(accelerate(layer)))
    x = torch.randn(2, 3, 128)
    assert isinstance(swapped, Conv1D)
    assert_close(swapped(x), layer(x))
    assert len(products) == 1
    assert_close(swapped.double()(x.double()), layer.double()(x.double()))


ATTACHMENTS = {
    "mask": lambda layer, name: prune.random_unstructured(layer, name, 0.9),
    "parametrization": lambda layer, name: parametrize.register_parametrization(
        layer, name, Masked(*getattr(layer, name).shape)
    ),
}


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("attachment", ATTACHMENTS)
def test_checkpoints_of_the_source_load(attachment, assign):
    attach = ATTACHMENTS[attachment]
    first, second = (nn.Sequential(attach(attach(nn.Linear(128, 128), "weight"), "bias")) for _ in range(2))
    net = accelerate(first)
    x = torch.randn(3, 128)
    assert isinstance(net[0], SparseLinear)
    assert_close(net(x), first(x))
    state = second.state_dict()
    net.load_state_dict(state, assign=assign)
    assert_close(net(x), second(x))
    assert state.keys() == second.state_dict().keys()
    net.load_state_dict(accelerate(first).state_dict())
    with pytest.raises(RuntimeError, match=r"Missing key.*0\.weight"):
        net.load_state_dict({name: value for name, value in state.items() if "mask" not in name})


def test_pickles_keep_a_parametrization_if_they_can():
    class Local(Masked):
        pass

    x = torch.randn(3, 128)
    for kind in Local, Masked:
        source = parametrize.register_parametrization(nn.Linear(128, 128), "weight", kind(128, 128))
        layer = pickle.loads(pickle.dumps(accelerate(source)))
        assert_close(layer(x), source(x))
    source.parametrizations.weight.original.data.neg_()
    layer.load_state_dict(source.state_dict())
    assert_close(layer(x), source(x))


def test_a_warning_says_why_nothing_was_swapped(plain):
    random = parametrize.register_parametrization(nn.Linear(128, 128), "weight", nn.Dropout(0.9))
    tied = nn.Sequential(nn.Embedding(160, 128), nn.Linear(128, 160))
    tied[1].weight = tied[0].weight
    prune.l1_unstructured(tied[1], "weight", 0.9)
    cases = {
        "no Linear layer": nn.ReLU(),
        "1 with a density above 0.3": nn.Linear(128, 128),
        "not plain float32 or bfloat16": plain.double(),
        "may differ in each call": random,
        "shared parameter": tied,
    }
    for reason, module in cases.items():
        with pytest.warns(UserWarning, match=reason):
            accelerate(module)
