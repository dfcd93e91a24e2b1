"""The discrete Fourier transform, in one and two dimensions."""

import math
from collections.abc import Callable

import torch
from torch import nn

from structjit.nn import Butterfly, ButterflyUnitary, FixedPermutation, butterfly_kronecker
from structjit.special._building import (
    FORWARD,
    INVERSE,
    UNITARY,
    bit_reversal,
    chain,
    fourier_butterfly,
    phases,
    steps_for,
)
from structjit.special._members import BothAxes, Flatten

_Maker = Callable[[int], Butterfly]


def fft(
    n: int, normalized: bool = False, br_first: bool = True, with_br_perm: bool = True
) -> nn.Module:
    """The DFT along the last axis.

    Args:
        n: A power of two.
        normalized: Divide by sqrt(n), which makes the transform unitary.
        br_first: The bit reversal comes before the butterfly, not after it.
        with_br_perm: If false, the bit reversal is left to the caller.
    """
    return _along_one(_plain(FORWARD, normalized, br_first), n, with_br_perm)


def ifft(
    n: int, normalized: bool = False, br_first: bool = True, with_br_perm: bool = True
) -> nn.Module:
    """The inverse of `fft`. It divides by n, or if `normalized` by sqrt(n)."""
    return _along_one(_plain(INVERSE, normalized, br_first), n, with_br_perm)


def fft_unitary(n: int, br_first: bool = True, with_br_perm: bool = True) -> nn.Module:
    """The normalised `fft`, on a `ButterflyUnitary`: it stays unitary as it trains."""
    return _along_one(_unitary(FORWARD, br_first), n, with_br_perm)


def ifft_unitary(n: int, br_first: bool = True, with_br_perm: bool = True) -> nn.Module:
    """The inverse of `fft_unitary`."""
    return _along_one(_unitary(INVERSE, br_first), n, with_br_perm)


def fft2d(
    n1: int,
    n2: int,
    normalized: bool = False,
    br_first: bool = True,
    with_br_perm: bool = True,
    flatten: bool = False,
) -> nn.Module:
    """`fft` along both axes of [..., n2, n1]. `flatten` makes that one butterfly of n1 * n2."""
    return _along_two(_plain(FORWARD, normalized, br_first), n1, n2, with_br_perm, flatten)


def ifft2d(
    n1: int,
    n2: int,
    normalized: bool = False,
    br_first: bool = True,
    with_br_perm: bool = True,
    flatten: bool = False,
) -> nn.Module:
    """The inverse of `fft2d`."""
    return _along_two(_plain(INVERSE, normalized, br_first), n1, n2, with_br_perm, flatten)


def fft2d_unitary(n1: int, n2: int, br_first: bool = True, with_br_perm: bool = True) -> nn.Module:
    """`fft_unitary` along both axes of [..., n2, n1]."""
    return _along_two(_unitary(FORWARD, br_first), n1, n2, with_br_perm, flatten=False)


def ifft2d_unitary(n1: int, n2: int, br_first: bool = True, with_br_perm: bool = True) -> nn.Module:
    """The inverse of `fft2d_unitary`."""
    return _along_two(_unitary(INVERSE, br_first), n1, n2, with_br_perm, flatten=False)


def _plain(sign: int, normalized: bool, increasing: bool) -> _Maker:
    scale = UNITARY if normalized else 1 if sign == FORWARD else 0.5
    return lambda n: fourier_butterfly(n, sign, increasing, scale)


def _unitary(sign: int, increasing: bool) -> _Maker:
    def make(n: int) -> Butterfly:
        theta = phases(n, sign, increasing)
        alpha = (theta + math.pi) / 2
        chi = ((theta if increasing else -theta) - math.pi) / 2
        angles = torch.stack([torch.full_like(theta, math.pi / 4), alpha, -alpha, chi], -1)
        with torch.device("meta"):
            layer = ButterflyUnitary(n, n, bias=False, increasing_stride=increasing)
        return layer._take_over({"twiddle": angles})

    return make


def _in_order(butterfly: nn.Module, reversal: nn.Module | None, first: bool) -> list[nn.Module]:
    if reversal is None:
        return [butterfly]
    return [reversal, butterfly] if first else [butterfly, reversal]


def _along_one(make: _Maker, n: int, with_br_perm: bool) -> nn.Module:
    butterfly = make(n)
    reversal = FixedPermutation(bit_reversal(n)) if with_br_perm else None
    return chain(*_in_order(butterfly, reversal, butterfly.increasing_stride))


def _along_two(make: _Maker, n1: int, n2: int, with_br_perm: bool, flatten: bool) -> nn.Module:
    steps_for(n1, "n1")
    steps_for(n2, "n2")
    across, down = make(n1), make(n2)
    order1, order2 = bit_reversal(n1), bit_reversal(n2)
    first = across.increasing_stride
    if flatten:
        flat = FixedPermutation((order2[:, None] * n1 + order1).flatten()) if with_br_perm else None
        members = _in_order(butterfly_kronecker(across, down), flat, first)
        return chain(Flatten(n1, n2), *members, nn.Unflatten(-1, (n2, n1)))
    pair = BothAxes(FixedPermutation(order1), FixedPermutation(order2)) if with_br_perm else None
    return chain(*_in_order(BothAxes(across, down), pair, first))
