"""The interface of `torch_structured.butterfly.permutation`."""

from typing import Any

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor

from structjit.nn import FixedPermutation, _twiddles, perm2butterfly
from structjit.nn._permutation import Indices, _choose_sides, check_permutation
from structjit.special._building import steps_for

__all__ = [
    "FixedPermutation",
    "bitreversal_permutation",
    "invert",
    "is_butterfly_factor",
    "is_modular_balanced",
    "matrix_to_butterfly_factor",
    "modular_balance",
    "perm2butterfly",
    "perm2butterfly_slow",
    "perm_mat_to_vec",
    "perm_vec_to_mat",
    "wavelet_permutation",
]

Matrix = npt.NDArray[Any]

perm2butterfly_slow = perm2butterfly


def bitreversal_permutation(n: int, pytorch_format: bool = False) -> Any:
    """Entry k is k with its log2(n) bits reversed. It is an array, or else a tensor."""
    order = _twiddles.bit_reversal(steps_for(n), torch.device("cpu")).numpy()
    return torch.tensor(order) if pytorch_format else order


def wavelet_permutation(n: int, pytorch_format: bool = False) -> Any:
    """The Haar transform's order, from coarse to fine: 0, 4, 2, 6, 1, 3, 5, 7 for n = 8."""
    details = (np.arange(s, n, 2 * s) for s in _twiddles.strides(steps_for(n), False))
    order = np.concatenate([np.arange(1), *details])
    return torch.tensor(order) if pytorch_format else order


def invert(perm: Any) -> Any:
    """The permutation that undoes `perm`, as the same kind of array."""
    order = _indices("perm", perm)
    return perm.argsort() if isinstance(perm, Tensor) else np.argsort(order)


def perm_vec_to_mat(p: Any, left: bool = False) -> Indices:
    """The matrix m for which `x @ m`, or if `left` then `m @ x`, is `x[p]`."""
    order = _indices("p", p)
    rows: Indices = (order[:, None] == np.arange(len(order))).astype(np.int64)
    return rows if left else rows.T


def perm_mat_to_vec(m: Matrix, left: bool = False) -> Indices:
    """The inverse of `perm_vec_to_mat`."""
    order: Indices = np.argmax(np.asarray(m), axis=1 if left else 0)
    if not np.array_equal(perm_vec_to_mat(order, left), m):
        raise ValueError("m must be a permutation matrix")
    return order


def is_butterfly_factor(mat: Matrix, k: int) -> bool:
    """Whether the matrix is zero outside the 2 x 2 matrices of a step of stride k / 2."""
    matrix = np.asarray(mat)
    return bool(np.count_nonzero(_step_of(matrix, steps_for(k, "k"))) == np.count_nonzero(matrix))


def matrix_to_butterfly_factor(
    mat: Matrix, log_k: int, pytorch_format: bool = False, check_input: bool = False
) -> Any:
    """The [n/2, 2, 2] entries of the step of stride 2**(log_k - 1), in 64 bits or a tensor's 32.

    With `check_input`, any other nonzero entry is an error.
    """
    step = _step_of(np.asarray(mat), log_k)
    if check_input and not is_butterfly_factor(mat, 2**log_k):
        raise ValueError(f"mat has nonzero entries outside a step of stride {2**log_k // 2}")
    if pytorch_format:
        return torch.tensor(step, dtype=torch.complex64 if np.iscomplexobj(step) else torch.float32)
    return step.astype(np.promote_types(step.dtype, np.float64))


def modular_balance(v: Any) -> tuple[list[Indices], Indices]:
    """Permutations that swap at strides n/2, n/4 and so on, and `v` after indexing by each in turn.

    That is then modular-balanced.
    """
    order = _indices("v", v)
    positions, swaps = np.arange(len(order)), []
    for stride in _twiddles.strides(steps_for(len(order), "the length of v"), False):
        # Each run of 2 * stride entries holds every remainder once, so it is routed on its own.
        remainders = positions - positions % (2 * stride) + order % (2 * stride)
        swaps.append(positions & ~stride | _choose_sides(remainders, stride))
        order = order[swaps[-1]]
    return swaps, order


def is_modular_balanced(perm: Any) -> bool:
    """Whether, for each power of two j, each aligned run of j entries has every remainder of j."""
    order = perm_mat_to_vec(perm) if np.ndim(perm) == 2 else _indices("perm", perm)
    sizes = (2 << step for step in range(steps_for(len(order), "the length of perm")))
    return all((np.sort(order.reshape(-1, j) % j) == np.arange(j)).all() for j in sizes)


def _indices(name: str, values: Any) -> Indices:
    order = values.cpu() if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
    check_permutation(name, order)
    return order.long().numpy()


def _step_of(matrix: Matrix, log_k: int) -> Matrix:
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"mat has shape {list(matrix.shape)}, but must be square")
    steps = steps_for(len(matrix), "the size of mat")
    if not 1 <= log_k <= steps:
        raise ValueError(f"log2(k) is {log_k}, but must be from 1 to {steps}")
    pairs = _twiddles.pairs_of(torch.arange(len(matrix), device="cpu"), 2**log_k // 2).numpy()
    step: Matrix = matrix[pairs[:, :, None], pairs[:, None, :]]
    return step
