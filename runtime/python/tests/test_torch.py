"""Tensors, their gradients, and `accelerate`."""

import pickle

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize, prune
from torch.testing import assert_close

import tilerun
from tilerun import SparseMatrix
from tilerun.torch import SparseLinear, accelerate

pytestmark = pytest.mark.filterwarnings("ignore:.*(beta state|prototype stage|invariant checks)")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def pruned(layer, amount=0.9):
    prune.l1_unstructured(layer, "weight", amount)
    return prune.remove(layer, "weight")


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_every_layout(sparse, dtype):
    w = torch.tensor(sparse(8, 12).toarray(), dtype=dtype)
    halves = torch.sparse_coo_tensor(w.nonzero().T.repeat(1, 2), w[w != 0].repeat(2) / 2, w.shape)
    forms = halves, w.to_sparse_csr(), w.to_sparse_csc(), w.to_sparse_bsr((2, 3)), w.to_sparse_bsc((2, 3))
    for source in *forms, nn.Parameter(w):
        assert_close(torch.tensor(SparseMatrix(source).toarray()), w.float())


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
    class Masked(nn.Module):
        def forward(self, weight):
            return weight * (weight.abs() > 0.08)

    net = nn.Sequential(nn.Linear(128, 128), nn.Linear(128, 128, bias=False), nn.Linear(128, 8))
    prune.l1_unstructured(net[0], "weight", 0.9)
    parametrize.register_parametrization(net[1], "weight", Masked())
    prune.l1_unstructured(net[2], "weight", 0.1)
    fast, x = accelerate(net), torch.randn(4, 128)
    assert [type(layer) for layer in fast] == [SparseLinear, SparseLinear, nn.Linear]
    assert_close(fast(x), net(x))


def test_gradients_reach_the_input_and_the_bias():
    layer, x = pruned(nn.Linear(128, 160)), torch.randn(2, 3, 128, requires_grad=True)
    gradients = [torch.autograd.grad(m(x).relu_().sum(), (x, m.bias)) for m in (layer, accelerate(layer))]
    assert_close(*gradients)


def test_a_layer_follows_its_weight():
    fast, other, x = accelerate(pruned(nn.Linear(128, 128))), pruned(nn.Linear(128, 128)), torch.randn(3, 128)
    fast.load_state_dict(other.state_dict())
    assert_close(fast(x), other(x))
    fast.requires_grad_()(x).sum().backward()
    assert fast.weight.grad.any()
    assert_close(fast.double()(x.double()), other.double()(x.double()))


@pytest.mark.parametrize("padding", [None, torch.arange(5) >= torch.tensor([[5], [3]])])
def test_pytorchs_own_transformer_calls_the_layers(monkeypatch, padding):
    net = nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 4, 256, batch_first=True), 2).eval()
    for layer in net.layers:
        pruned(layer.linear1)
    x, calls, multiply = torch.randn(2, 5, 64), [], SparseMatrix.__rmatmul__
    monkeypatch.setattr(SparseMatrix, "__rmatmul__", lambda a, x: calls.append(torch.is_tensor(x)) or multiply(a, x))
    with torch.inference_mode():
        assert_close(accelerate(net)(x, src_key_padding_mask=padding), net(x, src_key_padding_mask=padding))
    assert sum(calls) == 2
