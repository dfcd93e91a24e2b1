"""Permutations, as a layer and as a butterfly."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor, nn

from structjit.nn import _twiddles
from structjit.nn._butterfly import Butterfly

Indices = npt.NDArray[np.int64]


def check_permutation(name: str, order: Tensor) -> None:
    if (
        order.ndim != 1
        or order.is_floating_point()
        or order.is_complex()
        or order.dtype is torch.bool
    ):
        raise ValueError(f"{name} is {order.dtype} {list(order.shape)}, but must list integers")
    if not order.is_meta and not np.array_equal(np.sort(order.cpu()), np.arange(len(order))):
        raise ValueError(f"{name} must hold each of 0 to {len(order) - 1} once")


class FixedPermutation(nn.Module):
    """y[..., k] = x[..., permutation[k]]."""

    permutation: Tensor

    def __init__(self, permutation: Tensor | Indices | Sequence[int]) -> None:
        super().__init__()
        order = permutation if isinstance(permutation, Tensor) else torch.tensor(permutation)
        check_permutation("permutation", order)
        # PyTorch would take bytes for a mask.
        self.register_buffer("permutation", order if order.itemsize >= 4 else order.long())

    def forward(self, input: Tensor) -> Tensor:
        if input.shape[-1:] != self.permutation.shape:
            raise ValueError(
                f"input has shape {list(input.shape)}, but needs [..., {len(self.permutation)}]"
            )
        return input[..., self.permutation]

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        try:
            if isinstance(order := state_dict.get(f"{prefix}permutation"), Tensor):
                check_permutation(f"{prefix}permutation", order.long())
        except ValueError as error:
            rest[-1].append(str(error))
        else:
            super()._load_from_state_dict(state_dict, prefix, *rest)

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
