"""Races one sparse product against SciPy and PyTorch, prints a table, and draws docs/products.svg."""

from __future__ import annotations

import argparse
import warnings
from pathlib import Path

import numpy as np
import scipy.sparse
import torch
from race import Result, draw, race

import tilerun

#: What the matrix is like, its shape, its density, and the columns that it multiplies.
JOBS = [
    *((f"layer, {sparsity}% pruned", (3072, 768), 1 - sparsity / 100, 256) for sparsity in (50, 70, 80, 90, 98)),
    ("layer, 70% pruned, one column", (3072, 768), 0.3, 1),
    ("layer, 90% pruned, one column", (3072, 768), 0.1, 1),
    ("graph, 64 columns", (20_000, 20_000), 5e-4, 64),
    ("graph, 4 columns", (20_000, 20_000), 5e-4, 4),
]


def race_product(job: str, shape: tuple[int, int], density: float, width: int, threads: int) -> Result:
    """PyTorch's products are MKL's on x86. A graph is too large to multiply dense, so its time there is that of CSR."""
    random = np.random.default_rng(0)
    matrix = scipy.sparse.random_array(shape, density=density, format="csr", dtype=np.float32, rng=random)
    x = random.standard_normal((shape[1], width), np.float32)
    ours, tensor = tilerun.SparseMatrix(matrix, threads=threads), torch.from_numpy(x)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        csr = torch.sparse_csr_tensor(matrix.indptr, matrix.indices, matrix.data, shape)
    dense = csr.to_dense() if density > 0.01 else csr
    np.testing.assert_allclose(ours @ x, matrix @ x, atol=1e-3)
    engines = {
        "tilerun": lambda: ours @ x,
        "SciPy": lambda: matrix @ x,
        "PyTorch, CSR": lambda: csr @ tensor,
        "PyTorch, dense": lambda: dense @ tensor,
    }
    return race(job, engines)


def main() -> None:
    """Runs the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--chart", type=Path, default=Path(__file__).parent.parent / "docs/products.svg")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    print("| matrix | tilerun | SciPy | PyTorch, CSR | PyTorch, dense | lead |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    results = [race_product(*job, arguments.threads) for job in JOBS]
    draw(results, "times as fast as the fastest of SciPy and PyTorch", arguments.chart)


if __name__ == "__main__":
    main()
