"""The small layers that stand between the butterflies of a chain."""

import torch
from torch import Tensor, nn

from structjit.nn import FixedPermutation

#: Layers that structjit 0.1 pickled name this.
Permutation = FixedPermutation


def _check_last_axes(input: Tensor, sizes: tuple[int, ...]) -> None:
    if input.shape[-len(sizes) :] != sizes:
        needed = ", ".join(map(str, sizes))
        raise ValueError(f"input has shape {list(input.shape)}, but needs [..., {needed}]")


class Diagonal(nn.Module):
    def __init__(self, diagonal: Tensor) -> None:
        super().__init__()
        self.diagonal = nn.Parameter(diagonal.clone(memory_format=torch.contiguous_format))

    def forward(self, input: Tensor) -> Tensor:
        _check_last_axes(input, self.diagonal.shape)
        return input * self.diagonal


class ChannelMixer(Diagonal):
    """Has a diagonal for each output and input channel, and sums over the latter."""

    def forward(self, input: Tensor) -> Tensor:
        _check_last_axes(input, self.diagonal.shape[1:])
        rule = "...ck,ock->...ok" if self.diagonal.ndim == 3 else "...cjk,ocjk->...ojk"
        return torch.einsum(rule, input, self.diagonal)


class ToComplex(nn.Module):
    def forward(self, input: Tensor) -> Tensor:
        if input.is_complex():
            raise TypeError("input is complex, but this transform takes real data")
        return input.to(torch.promote_types(input.dtype, torch.complex64))


class RealPart(nn.Module):
    def forward(self, input: Tensor) -> Tensor:
        return input.real


class BothAxes(nn.Module):
    """Applies `map1` along the last axis, and `map2` along the one before."""

    def __init__(self, map1: nn.Module, map2: nn.Module) -> None:
        super().__init__()
        self.map1, self.map2 = map1, map2

    def forward(self, input: Tensor) -> Tensor:
        output: Tensor = self.map2(self.map1(input).mT)
        return output.mT


class Flatten(nn.Module):
    """Joins the last two axes, which must be [n2, n1]."""

    def __init__(self, n1: int, n2: int) -> None:
        super().__init__()
        self.sizes = n2, n1

    def forward(self, input: Tensor) -> Tensor:
        _check_last_axes(input, self.sizes)
        return input.flatten(-2)
