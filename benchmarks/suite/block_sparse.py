"""The block-sparse products, against cuSPARSE, PyTorch's Triton kernel and dense products."""

import itertools
import statistics
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

import torch

from structjit import sampled_product, spmm
from suite import cusparse
from suite.rows import Function, Pass, Peer, Row, Workload, on_two_cores
from suite.sparse_matrices import FILES, RandomMatrix, real_csr, real_sparse
from suite.sparse_peers import BLOCKED_ELL, CSR, DENSE, OPENBLAS, TRITON, peer

#: Stands for the number of dense columns in a product with a vector.
VECTOR = None


def product(matrix: RandomMatrix, n: int | None, *peers: str) -> Workload:
    """The first of the peers is the yardstick."""
    shape = (matrix.size,) if n is VECTOR else (matrix.size, n)
    stored = matrix.stored_values()
    return Workload(
        description=f"SpMV {matrix}" if n is None else f"{matrix}, N = {n}",
        make_inputs=lambda device: (torch.randn(shape, dtype=matrix.dtype, device=device),),
        ours=lambda b: spmm(matrix.sparse(), b),
        reference=lambda b: matrix.dense().double() @ b,
        yardstick=peers[:1],
        passes=[Pass(stored * matrix.dtype.itemsize if n is None else 2 * stored * n)],
        peers=[peer(name, matrix) for name in peers],
        unit="GB/s" if n is None else "TFLOP/s" if matrix.device == "cuda" else "GFLOP/s",
    )


def gradients(matrix: RandomMatrix, n: int) -> list[Workload]:
    """The yardstick of each is our own forward product."""
    forward = product(matrix, n)
    return [
        replace(
            forward,
            description=f"{forward.description}: the dense operand's",
            ours=lambda grad: spmm(matrix.sparse(), grad, transpose=True),
            reference=lambda grad: matrix.dense().double().T @ grad,
            yardstick=forward.ours,
        ),
        replace(
            forward,
            description=f"{forward.description}: the tiles'",
            make_inputs=lambda device: forward.make_inputs(device) + forward.make_inputs(device),
            ours=lambda grad, b: sampled_product(matrix.sparse(), grad, b),
            reference=lambda grad, b: matrix.tiles_of(grad @ b.T),
            yardstick=lambda grad, b: forward.ours(b),
        ),
    ]


def real(name: str, tile: int | Literal["auto"], device: str = "cuda", n: int = 128) -> Workload:
    def csr(algorithm: int) -> Function:
        return cusparse.csr(real_csr(name, device), algorithm)

    peers = [Peer(f"CSR {number}", partial(csr, number)) for number in cusparse.CSR_ALGORITHMS]
    return Workload(
        description=f"{name.partition('.')[0]}, tile {tile}",
        make_inputs=lambda device: (
            torch.randn(real_csr(name, device).shape[1], n, device=device),
        ),
        ours=lambda b: spmm(real_sparse(name, device, tile), b),
        reference=lambda b: real_csr(name, device).to_dense().double() @ b,
        yardstick=[each.name for each in peers],
        passes=[Pass(2 * FILES[name] * n)],
        peers=peers,
        unit="GFLOP/s",
    )


def as_linear_layer(matrix: RandomMatrix, n: int) -> Workload:
    """x @ W.T, against the same product with row-major operands."""
    plain = product(matrix, n)
    return replace(
        plain,
        description=f"{plain.description}, as in SparseLinear",
        ours=lambda b: plain.ours(b.view(n, -1).T),
        reference=lambda b: plain.reference(b.view(n, -1).T),
        yardstick=plain.ours,
    )


def in_morton_order(matrix: RandomMatrix, n: int | None) -> Workload:
    morton = product(replace(matrix, order="morton"), n)
    description = f"{morton.description}, in Morton order"
    return replace(morton, description=description, yardstick=product(matrix, n).ours)


def break_even(densities: Sequence[float], ratios: Sequence[float]) -> float:
    """The density at which our time equals the dense product's, between or past those measured."""
    points = [(0.0, 0.0), *zip(densities, (1 / ratio for ratio in ratios), strict=True)]
    pairs = list(itertools.pairwise(points))
    (low, low_time), (high, high_time) = next((p for p in pairs if p[1][1] >= 1), pairs[-1])
    if high_time <= low_time:
        return 1
    return min(low + (1 - low_time) * (high - low) / (high_time - low_time), 1)


def break_even_row(
    tile: int, densities: Sequence[float], size: int = 4096, device: str = "cuda"
) -> Row:
    def against_dense(matrix: RandomMatrix) -> Workload:
        return replace(product(matrix, size), yardstick=lambda b: matrix.dense() @ b)

    workloads = [against_dense(RandomMatrix(size, each, tile, device=device)) for each in densities]
    return Row(f"D{tile}", device, (0,), workloads, partial(break_even, densities), "Density")


P1 = RandomMatrix(4096, 0.1)
P3 = RandomMatrix(8192, 0.05)
P4 = RandomMatrix(8192, 0.1, 64)
P5 = RandomMatrix(8192, 0.1, 128)
P6 = RandomMatrix(8192, 0.5, 128)
P7 = RandomMatrix(16384, 0.02, power_law=True)
P9 = RandomMatrix(32768, 0.05)
C3 = RandomMatrix(2048, 0.1, dtype=torch.float32, device="cpu")

ROWS = [
    Row("P1", "cuda", (1.35,), [product(P1, 128, BLOCKED_ELL, TRITON, DENSE, CSR)], goals=(2.0,)),
    Row("P2", "cuda", (1.65,), [product(P1, 4096, BLOCKED_ELL, DENSE, CSR)], goals=(2.4,)),
    Row("P3", "cuda", (1.5,), [product(P3, 1024, BLOCKED_ELL, DENSE, CSR)], goals=(2.2,)),
    Row("P4", "cuda", (1.85,), [product(P4, 4096, TRITON, BLOCKED_ELL, DENSE)], goals=(2.6,)),
    Row("P5", "cuda", (1.85,), [product(P5, 4096, TRITON, BLOCKED_ELL, DENSE)], goals=(2.4,)),
    Row("P6", "cuda", (1.65,), [product(P6, 4096, DENSE, TRITON, BLOCKED_ELL)], goals=(1.9,)),
    Row("P7", "cuda", (14.5,), [product(P7, 128, TRITON, DENSE, CSR)], goals=(20,)),
    Row("P8", "cuda", (3.9,), [product(P1, VECTOR, CSR, DENSE)], goals=(5.0,)),
    Row("P9", "cuda", (2.95,), [product(P9, VECTOR, CSR, DENSE)], goals=(3.2,)),
    Row(
        "P10",
        "cuda",
        (1.65,),
        [real(name, "auto") for name in FILES],
        statistics.geometric_mean,
        goals=(2.5,),
    ),
    Row("G2", "cuda", (0.7,), gradients(P1, 4096)),
    Row("G3", "cuda", (0.7,), gradients(P3, 1024)),
    Row("G4", "cuda", (0.7,), gradients(P4, 4096)),
    Row("G5", "cuda", (0.7,), gradients(P5, 4096)),
    Row("G6", "cuda", (0.7,), gradients(P6, 4096)),
    Row("C3", "cpu", (6.0,), [product(C3, 512, OPENBLAS)], goals=(16,)),
    Row("C3T", "cpu", (1.7,), [on_two_cores(product(C3, 512))]),
]

#: These rows inform, and have no floor.
STUDIES = [
    Row("V1", "cuda", (0,), [product(P1, 512, BLOCKED_ELL, DENSE, CSR)]),
    Row("V2", "cuda", (0,), [product(P3, 512, BLOCKED_ELL, DENSE, CSR)]),
    Row("V3", "cuda", (0,), [product(P3, VECTOR, CSR, DENSE)]),
    Row("R32", "cuda", (0,), [real(name, 32) for name in FILES], statistics.geometric_mean),
    Row("L2", "cuda", (0,), [as_linear_layer(P1, 4096)]),
    Row("L5", "cuda", (0,), [as_linear_layer(P5, 4096)]),
    Row("Z2", "cuda", (0,), [in_morton_order(P1, 4096)]),
    Row("Z5", "cuda", (0,), [in_morton_order(P5, 4096)]),
    Row("Z9", "cuda", (0,), [in_morton_order(P9, VECTOR)]),
]

BREAK_EVEN = [
    break_even_row(1, (0.005, 0.03)),
    break_even_row(16, (0.1, 0.25)),
    break_even_row(32, (0.125, 0.5)),
    break_even_row(64, (0.25, 0.5)),
    break_even_row(128, (0.5, 1)),
]
