"""Cosine and sine transforms: a Fourier butterfly of reordered samples, between two diagonals."""

import math

import torch
from torch import Tensor, nn

from structjit.nn import Butterfly, FixedPermutation
from structjit.special._building import (
    FORWARD,
    INVERSE,
    UNITARY,
    bit_reversal,
    chain,
    common_size,
    fold,
    fourier_butterfly,
    widened,
)
from structjit.special._members import Diagonal, RealPart, ToComplex


def dct(n: int, type: int = 2, normalized: bool = False) -> nn.Module:
    """SciPy's DCT of type 2, 3 or 4, for a power of two. `normalized` is its `norm="ortho"`."""
    if type not in (2, 3, 4):
        raise ValueError(f"type is {type!r}, but must be 2, 3 or 4")
    reversal, k = bit_reversal(n), _counting(n)
    if type == 2:
        return _from_fourier(n, normalized, None, _cosine_weights(n, normalized))
    if type == 4:
        before = _turn(torch.where(k % 2 == 0, -1, 1) * (k + 0.5) / (2 * n))
        return _from_fourier(n, normalized, before, _cosine_weights(n, normalized, halved=None))
    weights = _cosine_weights(n, normalized).conj_physical()
    weights[0] = 1
    butterfly = fourier_butterfly(n, INVERSE, False, UNITARY if normalized else 1)
    order = reversal[_even_then_odd(n).argsort()]
    return chain(ToComplex(), fold(butterfly, before=weights), RealPart(), FixedPermutation(order))


def dst(n: int, type: int = 2, normalized: bool = False) -> nn.Module:
    """SciPy's DST of type 2 or 4, for a power of two. `normalized` is its `norm="ortho"`.

    torch-structured's normalised type 2 is not orthogonal, and differs in its first and last
    outputs. Its saved twiddles load unchanged, and then give its values.
    """
    if type not in (2, 4):
        raise ValueError(f"type is {type!r}, but must be 2 or 4")
    k = _counting(len(bit_reversal(n)))
    period = n if type == 2 else 2 * n
    before = torch.where(k % 2 == 0, _turn(-k / period), -_turn((k + 1) / period))
    after = 2j * _turn(-(k + (1 if type == 2 else 0.5)) / (2 * n))
    if normalized:
        after = _orthonormal(after, halved=-1 if type == 2 else None)
    return _from_fourier(n, normalized, before, after)


def acdc(
    diag1: Tensor, diag2: Tensor, dct_first: bool = True, separate_diagonal: bool = True
) -> nn.Module:
    """diag2 * idct(diag1 * dct(x)), with the orthonormal DCT of type 2.

    Args:
        diag1: [n], real, for a power of two.
        diag2: The same.
        dct_first: If false, the DCT and its inverse change places.
        separate_diagonal: If false, the diagonals are folded into the butterflies.
    """
    first, second = widened("diag1", diag1, 1, real=True), widened("diag2", diag2, 1, real=True)
    n = common_size(diag1=first, diag2=second)

    def then_scaled(butterfly: Butterfly, diagonal: Tensor) -> list[nn.Module]:
        if separate_diagonal:
            return [ToComplex(), butterfly, RealPart(), Diagonal(diagonal)]
        return [ToComplex(), fold(butterfly, after=diagonal), RealPart()]

    with diag1.device:
        reversal, order = bit_reversal(n), _even_then_odd(n)
        weights = _cosine_weights(n, normalized=True)
        if dct_first:
            weights = weights[reversal]
        forward = fold(fourier_butterfly(n, FORWARD, not dct_first), after=weights)
        inverse = fold(fourier_butterfly(n, INVERSE, dct_first), before=weights.conj())
        if dct_first:
            members = then_scaled(forward, first[reversal]) + then_scaled(inverse, second[order])
            members = [FixedPermutation(order), *members, FixedPermutation(order.argsort())]
        else:
            members = then_scaled(inverse, first[order[reversal]]) + then_scaled(forward, second)
    return chain(*members, like=(diag1, diag2))


def _counting(n: int) -> Tensor:
    return torch.arange(n, dtype=torch.float64)


def _turn(half_turns: Tensor) -> Tensor:
    return torch.exp(1j * math.pi * half_turns)


def _even_then_odd(n: int) -> Tensor:
    """0, 2, 4, ..., 5, 3, 1."""
    samples = torch.arange(n)
    return torch.cat([samples[::2], samples[1::2].flip(0)])


def _orthonormal(weights: Tensor, halved: int | None) -> Tensor:
    """The constant or the alternating row, if there is one, has twice the energy of the others."""
    scaled = weights * UNITARY
    if halved is not None:
        scaled[halved] *= UNITARY
    return scaled


def _cosine_weights(n: int, normalized: bool, halved: int | None = 0) -> Tensor:
    weights = 2 * _turn(-_counting(n) / (2 * n))
    return _orthonormal(weights, halved) if normalized else weights


def _from_fourier(n: int, normalized: bool, before: Tensor | None, after: Tensor) -> nn.Module:
    order = _even_then_odd(n)[bit_reversal(n)]
    butterfly = fourier_butterfly(n, FORWARD, True, UNITARY if normalized else 1)
    butterfly = fold(butterfly, None if before is None else before[order], after)
    return chain(FixedPermutation(order), ToComplex(), butterfly, RealPart())
