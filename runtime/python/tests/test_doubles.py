"""When a product is in double, and that no value is rounded on its way in."""

import pickle

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
import scipy.sparse.linalg
import torch
from numpy.testing import assert_allclose, assert_array_equal

import tilerun
from tilerun import SparseMatrix

MATMUL = "popsparse.static_matmul"


@pytest.fixture
def w(rng):
    return sp.csr_array(rng.random((40, 24)) * (rng.random((40, 24)) < 0.3))


def sources(matrix, folder):
    """The same matrix in memory and in each kind of file."""
    scipy.io.mmwrite(folder / "w.mtx", matrix)
    sp.save_npz(folder / "w.npz", matrix)
    np.save(folder / "w.npy", matrix.toarray())
    dense = matrix.toarray()
    return matrix, matrix.tocoo(), dense, torch.from_numpy(dense).to_sparse(), *folder.glob("w.*")


def test_x_chooses_the_type_unless_the_matrix_was_given_one(w, rng, tmp_path):
    x = rng.random((24, 7))
    for source in sources(w, tmp_path):
        a = pickle.loads(pickle.dumps(SparseMatrix(source, block=4)))
        assert_allclose(a @ x, w @ x, rtol=1e-14, strict=True)
        assert_allclose(x.astype(">f8").T @ a.T, x.T @ w.T, rtol=1e-14, strict=True)
        for other in np.float32(x), np.float16(x), np.int64(9 * x), x > 0.5:
            assert_array_equal(a @ other, SparseMatrix(source, "float", 4) @ other, strict=True)
    assert (SparseMatrix(w, "float") @ x).dtype == np.float32
    assert (SparseMatrix(w, np.float64) @ np.float32(x)).dtype == np.float64


def test_a_float32_source_is_held_as_that_and_still_multiplies_in_double(w, rng):
    singles, x = w.astype(np.float32), rng.random(24)
    a = SparseMatrix(singles)
    assert (a.dtype, SparseMatrix(w).dtype) == (np.float32, np.float64)
    assert_allclose(a @ x, singles @ x, rtol=1e-14, strict=True)


def test_a_float64_tensor_gets_a_float64_gradient(w):
    x = torch.rand(24, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(SparseMatrix(w).matmul, x)


def test_a_solver_reaches_a_tolerance_beyond_float(rng):
    matrix, b = sp.diags([-1, 2.01, -1], [-1, 0, 1], shape=(99, 99)), rng.random(99)
    x, _ = scipy.sparse.linalg.cg(SparseMatrix(matrix), b, rtol=1e-12)
    assert_allclose(matrix @ x, b, atol=1e-10)


def test_what_float_would_wipe_out_is_refused_and_double_keeps_it():
    tiny = sp.eye_array(2) * 1e-60
    a = SparseMatrix(tiny)
    for mistake in (
        lambda: a @ np.ones(2, np.float32),
        lambda: SparseMatrix(tiny, "float"),
        lambda: SparseMatrix(np.eye(2), "float") @ np.full(2, 1e-60),
        lambda: tilerun.call(MATMUL, tiny, np.ones((2, 1))),
    ):
        with pytest.raises(tilerun.Error, match="double"):
            mistake()
    assert (a @ np.ones(2)).tolist() == [1e-60, 1e-60]


def test_call_and_run_keep_float64_beside_a_matrix_that_computes_in_double(w, rng, config):
    x = rng.random((24, 3))
    for a in SparseMatrix(w), SparseMatrix(w.T, "double").T:
        assert_allclose(tilerun.call(MATMUL, a, x), w @ x, rtol=1e-14, strict=True)
        result = tilerun.run(config, {"w": a, "x": x}, {"target": {"preset": "host"}})
        assert_allclose(result.outputs["y"], w @ x, rtol=1e-14, strict=True)
    result = tilerun.run(config, {"w": w, "x": x}, {"target": {"preset": "host"}, "tensors.w.dtype": "double"})
    assert_allclose(result.outputs["y"], w @ x, rtol=1e-14, strict=True)
    assert tilerun.call(MATMUL, w, x).dtype == np.float32
    assert tilerun.call(MATMUL, SparseMatrix(w), x, target="bow").dtype == np.float32
    with pytest.raises(tilerun.Error, match="on `host` takes double"):
        tilerun.call(MATMUL, SparseMatrix(w, "double"), x, target="bow")


def test_an_integer_is_rounded_only_on_request(tmp_path):
    odd = 2**24 + 1
    for source in sources(sp.csr_array([[odd]]), tmp_path):
        assert SparseMatrix(source) @ np.ones(1) == odd
        assert SparseMatrix(source, "float") @ np.ones(1) == odd - 1
        with pytest.raises(tilerun.Error, match=str(odd)):
            SparseMatrix(source) @ np.ones(1, np.float32)
    with pytest.raises(tilerun.Error, match=str(odd)):
        SparseMatrix([[1]]) @ [odd]
    with pytest.raises(tilerun.Error, match=str(2**53 + 1)):
        SparseMatrix([[2**53 + 1]])


@pytest.mark.parametrize(
    ("addends", "dtype"), [([2**24, 1], "int"), ([2**60, 1], "int64"), ([2**60, 3 - 2**60], "int")]
)
def test_sparse_integers_are_summed_and_cast_exactly(addends, dtype):
    matrix = sp.coo_array((addends, ([0, 0], [0, 0])))
    assert tilerun.call("popops.cast", matrix, dtype=dtype).toarray().item() == sum(addends)


def test_only_the_sum_of_repeats_has_to_fit(tmp_path):
    values, places = np.array([70_000.0, -69_000.0]), np.zeros((2, 2), int)
    matrix = sp.coo_array((values, places))
    sp.save_npz(tmp_path / "w.npz", matrix)
    (tmp_path / "w.mtx").write_text("%%MatrixMarket matrix coordinate real general\n1 1 2\n1 1 70000\n1 1 -69000\n")
    tensor = torch.sparse_coo_tensor(places, values, check_invariants=True)
    for source in matrix, tensor, *tmp_path.iterdir():
        assert SparseMatrix(source, "half").toarray().item() == 1000
