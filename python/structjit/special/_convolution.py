"""Convolutions: a transform, a product with the filter's spectrum, and the inverse.

The spectrum is kept bit-reversed, so neither transform needs its permutation.
"""

import torch
from torch import Tensor, nn

from structjit.nn import Butterfly, butterfly_kronecker, butterfly_product
from structjit.special._building import (
    FORWARD,
    INVERSE,
    bit_reversal,
    chain,
    fold,
    fourier_butterfly,
    resized,
    steps_for,
    widened,
)
from structjit.special._members import (
    BothAxes,
    ChannelMixer,
    Diagonal,
    Flatten,
    RealPart,
    ToComplex,
)


def circulant(col: Tensor, transposed: bool = False, separate_diagonal: bool = True) -> nn.Module:
    """The circulant matrix whose first column, or if `transposed` first row, is `col`.

    Args:
        col: [n], of any length. If it is real, so are the input and the output.
        transposed: As above.
        separate_diagonal: If false, the result is one butterfly of two blocks.
    """
    column = _unrolled(widened("col", col, 1), -1)
    if transposed:
        column = column.flip(0).roll(1)
    return _single_channel(column, len(col), len(col), separate_diagonal, (col,))


def toeplitz(col: Tensor, row: Tensor | None = None, separate_diagonal: bool = True) -> nn.Module:
    """The Toeplitz matrix with this first column and first row, each of any length.

    `row[0]` is ignored, and `row` defaults to the conjugate of `col`.
    """
    down = widened("col", col, 1)
    across = down.conj() if row is None else widened("row", row, 1)
    used = len(down) + len(across) - 1
    gap = down.new_zeros((1 << (used - 1).bit_length()) - used)
    column = torch.cat([down, gap, across[1:].flip(0)])
    given = (col,) if row is None else (col, row)
    return _single_channel(column, len(across), len(down), separate_diagonal, given)


def conv1d_circular_singlechannel(
    n: int, weight: Tensor, separate_diagonal: bool = True
) -> nn.Module:
    """A `Conv1d` over n samples with circular padding. `weight` is [1, 1, width], of odd width."""
    taps = widened("weight", weight, 3)
    if taps.shape[:2] != (1, 1):
        raise ValueError(f"weight has shape {list(taps.shape)}, but needs [1, 1, width]")
    return _single_channel(_column(taps[0, 0], n, -1), n, n, separate_diagonal, (weight,))


def conv1d_circular_multichannel(n: int, weight: Tensor) -> nn.Module:
    """The same for [..., channels, n], where `weight` is [out channels, channels, width]."""
    column = _column(widened("weight", weight, 3), n, -1)
    with weight.device:
        forward, inverse = _transforms(column.shape[-1], n, n)
        members = [forward, ChannelMixer(_spectrum(column, -1)), inverse]
    return _for_data_like(column, members, (weight,))


def conv2d_circular_multichannel(
    n1: int, n2: int, weight: Tensor, flatten: bool = False
) -> nn.Module:
    """A `Conv2d` over [..., channels, n2, n1] with circular padding.

    Args:
        n1: The width of the image.
        n2: Its height.
        weight: [out channels, channels, height, width], with an odd height and width.
        flatten: Make each transform one butterfly. The sizes must then be powers of two.
    """
    if flatten:
        steps_for(n1, "with flatten, n1")
        steps_for(n2, "with flatten, n2")
    column = _column(_column(widened("weight", weight, 4), n1, -1), n2, -2)
    with weight.device:
        spectrum = _spectrum(_spectrum(column, -1), -2)
        forward1, inverse1 = _transforms(column.shape[-1], n1, n1)
        forward2, inverse2 = _transforms(column.shape[-2], n2, n2)
        members = (
            [
                Flatten(n1, n2),
                butterfly_kronecker(forward1, forward2),
                ChannelMixer(spectrum.flatten(-2)),
                butterfly_kronecker(inverse1, inverse2),
                nn.Unflatten(-1, (n2, n1)),
            ]
            if flatten
            else [
                BothAxes(forward1, forward2),
                ChannelMixer(spectrum),
                BothAxes(inverse1, inverse2),
            ]
        )
    return _for_data_like(column, members, (weight,))


def _unrolled(column: Tensor, axis: int) -> Tensor:
    """The column of a circulant whose size is a power of two, and whose corner is the given one."""
    shape = list(column.shape)
    n = shape[axis]
    if n & (n - 1) == 0:
        return column
    shape[axis] = (2 << n.bit_length()) - 2 * n
    return torch.cat([column, column.new_zeros(shape), column], axis)


def _column(taps: Tensor, n: int, axis: int) -> Tensor:
    width = taps.shape[axis]
    if width % 2 == 0 or width > n:
        raise ValueError(f"weight has {width} taps, but needs an odd number, and at most {n}")
    padding = (0, 0) * (-1 - axis) + (0, n - width)
    return _unrolled(nn.functional.pad(taps.flip(axis), padding).roll(-(width // 2), axis), axis)


def _spectrum(column: Tensor, axis: int) -> Tensor:
    spectrum: Tensor = torch.fft.fft(column, dim=axis)
    return spectrum.index_select(axis, bit_reversal(column.shape[axis]))


def _transforms(size: int, in_size: int, out_size: int) -> tuple[Butterfly, Butterfly]:
    steps_for(size, "the padded size")
    return (
        resized(fourier_butterfly(size, FORWARD, False), in_size, size),
        resized(fourier_butterfly(size, INVERSE, True), size, out_size),
    )


def _single_channel(
    column: Tensor, in_size: int, out_size: int, separate: bool, given: tuple[Tensor, ...]
) -> nn.Module:
    with column.device:
        forward, inverse = _transforms(len(column), len(column), out_size)
        spectrum = _spectrum(column, 0)
        if separate:
            members = [resized(forward, in_size, len(column)), Diagonal(spectrum), inverse]
        else:
            forward, inverse = fold(forward, after=spectrum), fold(inverse)
            whole = butterfly_product(resized(forward, forward.n, forward.n), inverse)
            members = [resized(whole, in_size, out_size)]
    return _for_data_like(column, members, given)


def _for_data_like(
    column: Tensor, members: list[nn.Module], given: tuple[Tensor, ...]
) -> nn.Module:
    if column.is_complex():
        return chain(*members, like=given)
    return chain(ToComplex(), *members, RealPart(), like=given)
