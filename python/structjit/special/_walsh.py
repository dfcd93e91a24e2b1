"""The real transforms that are made of sums and differences: Hadamard's and Haar's."""

import torch
from torch import Tensor, nn

from structjit.nn import Butterfly, FixedPermutation, _twiddles
from structjit.nn._permutation import from_twiddle
from structjit.special._building import (
    FORWARD,
    UNITARY,
    chain,
    common_size,
    fold,
    phases,
    resized,
    rounded,
    steps_for,
    widened,
)
from structjit.special._members import Diagonal


def hadamard(n: int, normalized: bool = False, increasing_stride: bool = True) -> Butterfly:
    """The Walsh-Hadamard transform, for a power of two. `normalized` divides by sqrt(n)."""
    return rounded(_hadamard(n, normalized, increasing_stride))


def hadamard_diagonal(
    diagonals: Tensor,
    normalized: bool = False,
    increasing_stride: bool = True,
    separate_diagonal: bool = True,
) -> nn.Module:
    """x = hadamard(d * x) for each row d of `diagonals`, which is [count, n], in turn.

    Without `separate_diagonal`, the result is one butterfly of `count` blocks.
    """
    rows = widened("diagonals", diagonals, 2, real=True)
    n = common_size(diagonals=rows[0])
    with rows.device:
        pairs = [
            (row, _hadamard(n, normalized, _twiddles.is_increasing(increasing_stride, block)))
            for block, row in enumerate(rows)
        ]
        if separate_diagonal:
            members = [m for row, butterfly in pairs for m in (Diagonal(row), butterfly)]
        else:
            blocks = [fold(butterfly, before=row).twiddle.detach() for row, butterfly in pairs]
            members = [resized(from_twiddle(torch.cat(blocks, 1), increasing_stride), n, n)]
    return chain(*members, like=(diagonals,))


def fastfood(
    diag1: Tensor,
    diag2: Tensor,
    diag3: Tensor,
    permutation: Tensor,
    normalized: bool = False,
    increasing_stride: bool = True,
    separate_diagonal: bool = True,
) -> nn.Module:
    """diag3 * hadamard(diag2 * hadamard(diag1 * x)[permutation]). All four are [n]."""
    given = {"diag1": diag1, "diag2": diag2, "diag3": diag3, "permutation": permutation}
    vectors = {name: widened(name, vector, 1, real=True) for name, vector in given.items()}
    n = common_size(**vectors)
    first, second, third, order = vectors.values()
    with first.device:
        if not order.is_meta and (order.sort().values.cpu() != torch.arange(n, device="cpu")).any():
            raise ValueError(f"permutation must hold each of 0, 1, ..., {n - 1} once")
        shuffle = FixedPermutation(order.to(first.device, torch.int64))
        inner = _hadamard(n, normalized, increasing_stride)
        outer = _hadamard(n, normalized, not increasing_stride)
        members = (
            [Diagonal(first), inner, shuffle, Diagonal(second), outer, Diagonal(third)]
            if separate_diagonal
            else [fold(inner, before=first), shuffle, fold(outer, second, third)]
        )
    return chain(*members, like=(diag1, diag2, diag3))


def wavelet_haar(n: int, with_perm: bool = True) -> nn.Module:
    """The orthonormal Haar transform: the mean's term, then the details from coarse to fine.

    Without `with_perm`, each detail lies at the middle of the samples that it covers.
    """
    sums = _hadamard(n, True, True).twiddle.detach()
    # Only the first pair of each group holds two means.
    on_means = (phases(n, FORWARD, True) == 0)[..., None, None]
    butterfly = from_twiddle(torch.where(on_means, sums, _twiddles.identity(sums)), True)
    if not with_perm:
        return chain(butterfly)
    details = [torch.arange(s, n, 2 * s) for s in _twiddles.strides(butterfly.log_n, False)]
    return chain(butterfly, FixedPermutation(torch.cat([torch.arange(1), *details])))


def _hadamard(n: int, normalized: bool, increasing: bool) -> Butterfly:
    matrix = torch.tensor([[1, 1], [1, -1]], dtype=torch.float64) * (UNITARY if normalized else 1)
    return from_twiddle(matrix.repeat(1, 1, steps_for(n), n // 2, 1, 1), increasing)
