"""What the constructors share. Everything is made in float64, and `chain` rounds it."""

import functools
import math
import operator
from typing import TypeVar

import torch
from torch import Tensor, nn

from structjit.nn import Butterfly, _twiddles
from structjit.nn._permutation import from_twiddle

FORWARD, INVERSE = -1, 1  # The sign of a Fourier transform's exponent.
UNITARY = math.sqrt(0.5)  # The scale of a step that keeps lengths.
_LARGEST_SIZE = 2**20
_Module = TypeVar("_Module", bound=nn.Module)


def steps_for(n: int, name: str = "n") -> int:
    n = operator.index(n)
    if not 1 <= n <= _LARGEST_SIZE or n & (n - 1):
        raise ValueError(f"{name} is {n}, but must be a power of two up to {_LARGEST_SIZE}")
    return n.bit_length() - 1


def bit_reversal(n: int) -> Tensor:
    return _twiddles.bit_reversal(steps_for(n), torch.get_default_device())


def phases(n: int, sign: int, increasing: bool) -> Tensor:
    """[1, 1, steps, pairs]: the angle of the root of unity at each pair of a Fourier butterfly."""
    strides = torch.tensor(_twiddles.strides(steps_for(n), increasing), dtype=torch.float64)
    turns = torch.arange(n // 2) % strides[:, None] / strides[:, None]
    return sign * math.pi * turns[None, None]


def fourier_butterfly(n: int, sign: int, increasing: bool, scale: float = UNITARY) -> Butterfly:
    """Increasing strides take their input bit-reversed, and decreasing ones give it so."""
    root = torch.exp(1j * phases(n, sign, increasing))
    one = torch.ones_like(root)
    entries = (one, root, one, -root) if increasing else (one, one, root, -root)
    return from_twiddle(scale * _twiddles.matrices(*entries), increasing)


def fold(layer: Butterfly, before: Tensor | None = None, after: Tensor | None = None) -> Butterfly:
    """Folds in a diagonal matrix on either side."""
    if layer.n == 1:
        # It has no step to hold the factor, so it becomes the corner of a 2 x 2 matrix.
        corner = torch.eye(2, dtype=layer.twiddle.dtype).view(1, 1, 1, 1, 2, 2)
        layer = resized(from_twiddle(corner, layer.increasing_stride), 1, 1)
    if before is not None:
        layer.diagonal_multiply_(before, diag_first=True)
    if after is not None:
        layer.diagonal_multiply_(after, diag_first=False)
    return layer


def resized(layer: Butterfly, in_size: int, out_size: int) -> Butterfly:
    """The same matrix, with a shorter input padded by zeros, and its output cut."""
    layer.in_size, layer.out_size = in_size, out_size
    return layer


def widened(name: str, tensor: Tensor, ndim: int, *, real: bool = False) -> Tensor:
    """Checks a constructor's argument, and gives its values in 64 bits."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} has type {type(tensor).__name__}, but must be a tensor")
    if real and tensor.is_complex():
        raise TypeError(f"{name} is complex, but must be real")
    if tensor.ndim != ndim or tensor.numel() == 0:
        axes = "1 axis" if ndim == 1 else f"{ndim} axes"
        raise ValueError(f"{name} has shape {list(tensor.shape)}, but needs {axes}, none empty")
    return tensor.detach().to(torch.promote_types(tensor.dtype, torch.float64))


def common_size(**vectors: Tensor) -> int:
    sizes = {name: len(vector) for name, vector in vectors.items()}
    (first, n), *_ = sizes.items()
    if set(sizes.values()) != {n}:
        raise ValueError(f"the lengths must agree, but are {sizes}")
    steps_for(n, f"the length of {first}")
    return n


def chain(*members: nn.Module, like: tuple[Tensor, ...] = ()) -> nn.Module:
    """The members in turn, or a lone one as it is, in the precision of the tensors `like`."""
    return rounded(members[0] if len(members) == 1 else nn.Sequential(*members), like)


def rounded(module: _Module, like: tuple[Tensor, ...] = ()) -> _Module:
    given = [t.dtype.to_real() for t in like if t.is_floating_point() or t.is_complex()]
    real = functools.reduce(
        torch.promote_types, given or [torch.get_default_dtype()], torch.float32
    )
    for parameter in module.parameters():
        parameter.data = parameter.data.to(real.to_complex() if parameter.is_complex() else real)
    return module
