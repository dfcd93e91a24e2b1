"""Permutations, as a layer and as a butterfly."""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor, nn

from structjit.nn import _twiddles
from structjit.nn._butterfly import Butterfly

Indices = npt.NDArray[np.int64]


class FixedPermutation(nn.Module):
    """y[..., k] = x[..., permutation[k]]."""

    permutation: Tensor

    def __init__(self, permutation: Tensor) -> None:
        super().__init__()
        self.register_buffer("permutation", permutation)

    def forward(self, input: Tensor) -> Tensor:
        return input[..., self.permutation]

    def to_butterfly(self, complex: bool = False, increasing_stride: bool = False) -> Butterfly:
        return perm2butterfly(self.permutation, complex, increasing_stride)


def from_twiddle(twiddle: Tensor, increasing_stride: bool, *sizes: int) -> Butterfly:
    """A layer with no bias that takes over `twiddle`. Its sizes are n, unless both are given."""
    in_size, out_size = sizes or (1 << twiddle.shape[2],) * 2
    with torch.device("meta"):
        layer = Butterfly(
            in_size,
            out_size,
            False,
            twiddle.is_complex(),
            increasing_stride,
            "empty",
            len(twiddle[0]),
        )
    return layer._take_over({"twiddle": twiddle})


def perm2butterfly(
    v: Tensor | Indices | Sequence[int], complex: bool = False, increasing_stride: bool = False
) -> Butterfly:
    """A butterfly of two blocks, all zeros and ones, that computes y[k] = x[v[k]]."""
    given = np.asarray(v.cpu() if isinstance(v, Tensor) else v)
    size = given.size
    if size == 0 or not np.array_equal(np.sort(given, axis=-1), np.arange(size)):
        raise ValueError("v must hold each of 0, 1, ..., len(v) - 1 once")
    steps = (size - 1).bit_length()
    sources = np.concatenate([given.astype(np.int64), np.arange(size, 1 << steps)])

    # A Benes network. Its outermost two steps settle one bit of each path, and so on inward.
    swaps = torch.zeros(2, steps, len(sources) // 2, dtype=torch.bool, device="cpu")
    positions = np.arange(len(sources))
    for step, stride in enumerate(_twiddles.strides(steps, increasing_stride)):
        sides = _choose_sides(sources, stride)
        lower = positions[positions & stride == 0]
        swaps[0, step] = torch.from_numpy(sides[np.argsort(sources)[lower]] != 0)
        swaps[1, steps - 1 - step] = torch.from_numpy(sides[lower] != 0)
        sources[positions & ~stride | sides] = sources & ~stride | sides

    real = torch.get_default_dtype()
    dtype = torch.promote_types(real, torch.complex64) if complex else real
    twiddle = _twiddles.matrices(~swaps, swaps, swaps, ~swaps).unsqueeze(0)
    device = v.device if isinstance(v, Tensor) else None
    return from_twiddle(twiddle.to(device, dtype), increasing_stride, size, size)


def _choose_sides(sources: Indices, stride: int) -> Indices:
    """For each output's path, 0 or `stride`: paths that share a switch at either end differ."""
    source_of, output_of = sources.tolist(), np.argsort(sources).tolist()
    sides = [-1] * len(source_of)
    for output in range(len(sides)):
        while sides[output] < 0:
            sides[output], sides[output ^ stride] = 0, stride
            output = output_of[source_of[output ^ stride] ^ stride]
    return np.array(sides)
