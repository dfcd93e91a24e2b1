"""The other ways to multiply by a random block-sparse matrix."""

import importlib
from functools import partial

import torch
from torch import Tensor

from suite import cusparse
from suite.rows import Function, Peer
from suite.sparse_matrices import RandomMatrix

DENSE, CSR, BLOCKED_ELL, TRITON, OPENBLAS = "dense", "CSR", "Blocked-ELL", "Triton", "OpenBLAS"


def peer(name: str, matrix: RandomMatrix) -> Peer:
    return Peer(name, partial(_LOADERS[name], matrix))


def _dense(matrix: RandomMatrix) -> Function:
    return matrix.dense().matmul


def _csr(matrix: RandomMatrix) -> Function:
    """cuSPARSE as PyTorch calls it, with the 32-bit indices that it is faster with."""
    wide = matrix.dense().to_sparse_csr()
    arrays = wide.crow_indices().int(), wide.col_indices().int(), wide.values()
    return torch.sparse_csr_tensor(*arrays, wide.shape, check_invariants=False).matmul


def _blocked_ell(matrix: RandomMatrix) -> Function:
    """Every block row must have as many tiles as the others."""
    columns = matrix.coordinates()[1].view(matrix.size // matrix.tile, -1)
    return cusparse.blocked_ell(matrix.sparse().shape, columns, matrix.sparse().values)


def _triton(matrix: RandomMatrix) -> Function:
    multiply = importlib.import_module("torch.sparse._triton_ops").bsr_dense_mm
    return partial(multiply, matrix.dense().to_sparse_bsr((matrix.tile, matrix.tile)))


def _openblas(matrix: RandomMatrix) -> Function:
    """NumPy's wheels bring it."""
    importlib.import_module("threadpoolctl").threadpool_limits(torch.get_num_threads(), "blas")
    dense = matrix.dense().numpy()

    def multiply(b: Tensor) -> Tensor:
        return torch.from_numpy(dense @ b.numpy())

    return multiply


_LOADERS = {
    DENSE: _dense,
    CSR: _csr,
    BLOCKED_ELL: _blocked_ell,
    TRITON: _triton,
    OPENBLAS: _openblas,
}
