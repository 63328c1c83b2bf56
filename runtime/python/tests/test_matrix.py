"""SparseMatrix with NumPy and SciPy."""

import copy
import pickle
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
import scipy.sparse.linalg
from numpy.testing import assert_allclose, assert_array_equal

import tilerun
from tilerun import SparseMatrix


@pytest.mark.parametrize("dtype", ["float", np.float16, "double"])
@pytest.mark.parametrize("block", [1, 4])
def test_any_width_on_either_side_in_either_order(sparse, dense, dtype, block):
    w = sparse(24, 40)
    a = SparseMatrix(w, dtype, block)
    for matrix, expected in (a, w), (a.T, w.T), (a.T.T, w):
        rows, columns = matrix.shape
        assert_array_equal(matrix.toarray(), expected.toarray())
        assert_array_equal(matrix.to_scipy().toarray(), expected.toarray())
        for width in (), (0,), (1,), (5,), (70,):
            for order in "CF":
                x = dense(columns, *width).astype(a.dtype, order=order)
                z = dense(*width, rows).astype(a.dtype, order=order)
                assert_array_equal(matrix @ x, (expected @ np.float32(x)).astype(a.dtype), strict=True)
                assert_array_equal(z @ matrix, (np.float32(z) @ expected).astype(a.dtype), strict=True)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 0), (3, 2)])
def test_a_matrix_without_entries(shape):
    a = SparseMatrix(sp.coo_array(shape))
    assert_array_equal(a @ np.ones((shape[1], 2)), np.zeros((shape[0], 2)))
    assert_array_equal(np.ones(shape[0]) @ a, np.zeros(shape[1]))
    assert "0 stored" in repr(a)


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"])
@pytest.mark.parametrize("dtype", [np.float64, np.int8, bool])
def test_every_scipy_format(sparse, form, dtype):
    w = sparse(12, 18).astype(dtype)
    source = w.tobsr((2, 3)) if form == "bsr" else w.asformat(form)
    assert_array_equal(SparseMatrix(source).toarray(), w.toarray())


def test_repeats_are_summed_before_they_are_rounded():
    values = np.array([1e9, 1.0, -1e9, 0.0])
    for w in (
        sp.coo_array((values, ([0, 0, 0, 0], [2, 2, 2, 0])), (1, 3)),
        sp.csr_array((values, [2, 2, 2, 0], [0, 4]), (1, 3)),
        sp.csc_array((values[::-1], [0, 0, 0, 0], [0, 1, 1, 4]), (1, 3)),
    ):
        a = SparseMatrix(w, "half")
        assert (a.toarray().tolist(), a.nnz, w.nnz) == ([[0, 0, 1]], 2, 4)
    assert SparseMatrix(sp.coo_array((np.int8([100, 100]), ([0, 0], [0, 0])))).toarray() == 200


@pytest.mark.parametrize("form", ["csr", "csc", "bsr"])
@pytest.mark.parametrize(("name", "value"), [("indices", -1), ("indices", 10**6), ("indptr", -5), ("indptr", 10**6)])
def test_damaged_indices_are_errors(sparse, form, name, value):
    w = sparse(8, 8, density=0.9).asformat(form)
    getattr(w, name)[1] = value
    with pytest.raises(tilerun.Error, match="the matrix"):
        SparseMatrix(w)


def test_files(sparse, tmp_path):
    w = sparse(8, 12)
    scipy.io.mmwrite(tmp_path / "w.mtx", w)
    sp.save_npz(tmp_path / "w.npz", w)
    np.savez(tmp_path / "both.npz", w=w.toarray(), other=np.ones(3))
    for name, key in ("w.mtx", None), ("w.npz", None), ("both.npz", "w"):
        a = SparseMatrix(tmp_path / name, key=key)
        assert a.nnz == w.nnz
        assert_array_equal(a.toarray(), w.toarray())
    with pytest.raises(tilerun.Error, match=r"absent\.mtx") as failure:
        SparseMatrix(tmp_path / "absent.mtx")
    assert failure.value.kind == pickle.loads(pickle.dumps(failure.value)).kind == "io"


def test_arrays_of_any_layout_and_real_type(sparse, dense):
    w, x = sparse(9, 6), abs(dense(6, 6))
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    views = [x[::-1, ::2], np.broadcast_to(x[0], x.shape), unaligned, x.tolist(), np.ma.array(x)]
    for value in views + [x.astype(dtype) for dtype in (">f4", "f8", "f2", "i8", "u1", bool, np.longdouble)]:
        assert_array_equal(SparseMatrix(w, "float") @ value, w @ np.array(value, np.float32), strict=True)


def test_contiguous_operands_are_not_copied(sparse, dense):
    a, x = SparseMatrix(sparse(64, 64)), dense(64, 4096)
    y, by_columns = np.empty_like(x), np.asfortranarray(x)
    tracemalloc.start()
    a.matmul(x, out=y)
    in_place = tracemalloc.get_traced_memory()[1]
    a @ by_columns
    with_result = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert in_place < 0.1 * x.nbytes < with_result < 1.1 * x.nbytes


def test_out_may_have_strides_or_overlap_x(sparse, dense):
    w, memory = sparse(8, 8), dense(9, 4)
    x = memory[:8]
    for out in np.empty((8, 8), np.float32)[:, ::2], np.empty((4, 8), np.float32).T, x, memory[1:]:
        expected = w @ x
        assert SparseMatrix(w).matmul(x, out=out) is out
        assert_array_equal(out, expected)


MISTAKES = {
    r"\[2, 3\] by \[2\]": lambda a: a @ np.ones(2, np.float32),
    r"\[5, 3\] by \[2, 3\]": lambda a: np.ones((5, 3), np.float32) @ a,
    "a vector or a matrix": lambda a: a @ np.ones((3, 3, 3)),
    "complex128": lambda a: a @ np.ones(3, complex),
    "not str": lambda a: a @ "x",
    "not NoneType": lambda a: a @ None,
    "not an array": lambda a: a @ [[1], [2, 3], []],
    "masked": lambda a: a @ np.ma.array([1, 2, 3], mask=[0, 1, 0]),
    "must be dense": lambda a: a @ sp.eye(3),
    "too large for float": lambda a: SparseMatrix(a, "float") @ np.array([1, np.inf, 1e39]),
    "too large for half": lambda a: SparseMatrix([[70_000]], "half"),
    "out must be float32": lambda a: a.matmul(np.ones(3, np.float32), out=np.empty(2)),
    "out must be a NumPy array": lambda a: a.matmul(np.ones(3), out=[0, 0]),
    "read-only": lambda a: a.matmul(np.ones(3, np.float32), out=np.frombuffer(bytes(8), np.float32)),
    "did you mean `half`": lambda a: SparseMatrix(a, "hlaf"),
    "no complex64": lambda a: SparseMatrix(a, np.complex64),
    "not `int`": lambda a: SparseMatrix(a, "int"),
    "does not divide": lambda a: SparseMatrix(a, block=2),
    "block must be an integer": lambda a: SparseMatrix(a, block=1.5),
    "threads must be at least 1": lambda a: SparseMatrix(a, threads=0),
    "threads must be 1 to": lambda a: SparseMatrix(a, threads=10**6),
    "2 dimensions": lambda a: SparseMatrix(np.ones(3)),
    "limit": lambda a: SparseMatrix(sp.coo_array((2**40, 2))),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_names_its_cause_and_harms_nothing(cause):
    a = SparseMatrix(np.ones((2, 3)))
    with pytest.raises(tilerun.Error, match=cause):
        MISTAKES[cause](a)
    assert (a @ np.ones(3)).tolist() == [3, 3]


def test_scipys_solvers_take_it(rng):
    w, b = sp.diags([-1.0, 4, -2], [-1, 0, 1], shape=(50, 50)), rng.random(50, np.float32)
    a = SparseMatrix(w)
    for solve in scipy.sparse.linalg.bicg, scipy.sparse.linalg.lsqr:
        assert_allclose(w @ solve(a, b)[0], b, atol=1e-3)
    assert_allclose(scipy.sparse.linalg.aslinearoperator(a).H @ np.eye(50), w.T.toarray())


def test_copies_keep_the_type_the_blocks_and_the_transpose(sparse, dense):
    a, x = SparseMatrix(sparse(8, 12), "half", 4, threads=1).T, dense(8, 3)
    assert repr(a) == f"<tilerun.SparseMatrix 12x8 of half, {a.nnz} stored ({a.nnz / 0.96:.3g}%) in 4x4 blocks>"
    for other in pickle.loads(pickle.dumps(a)), copy.deepcopy(a), SparseMatrix(a, "half", 4):
        assert repr(other) == repr(a)
        assert_array_equal(other @ x, a @ x, strict=True)


def test_threads_share_a_matrix(sparse, dense):
    w = sparse(64, 64)
    inputs = [dense(64, width % 37) for width in range(200)]
    with ThreadPoolExecutor(6) as pool:
        for x, y in zip(inputs, pool.map(SparseMatrix(w).matmul, inputs), strict=True):
            assert_array_equal(y, w @ x)


@pytest.mark.parametrize("order", "CF")
def test_a_large_results_memory_is_used_again_only_when_nothing_refers_to_it(sparse, dense, order):
    w, x = sparse(300, 20), dense(20, 70).astype(np.float32, order=order)
    a = SparseMatrix(w)
    first = a @ x
    assert first.ctypes.data % 64 == 0
    assert first.flags.writeable
    assert first.flags[f"{order}_CONTIGUOUS"]
    storage, corner = weakref.ref(first.base), first[:5, :5]
    del first
    second = a @ -x
    assert second.base is not storage()
    assert_array_equal(second, w @ -x)
    assert_array_equal(corner, (w @ x)[:5, :5])

    del corner
    assert (a @ x).base is storage()
    for width in 71, 72:
        a @ dense(20, width)
    assert storage() is None
