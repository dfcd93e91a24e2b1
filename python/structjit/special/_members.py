"""The small layers that stand between the butterflies of a chain."""

import torch
from torch import Tensor, nn

from structjit.nn import FixedPermutation
from structjit.nn._linear import cast

#: Layers that structjit 0.1 pickled name this.
Permutation = FixedPermutation


def _check_last_axes(input: Tensor, sizes: tuple[int, ...]) -> None:
    if input.shape[-len(sizes) :] != sizes:
        needed = ", ".join(map(str, sizes))
        raise ValueError(f"input has shape {list(input.shape)}, but needs [..., {needed}]")


def to_complex(input: Tensor, /) -> Tensor:
    if input.is_complex():
        raise TypeError("input is complex, but this transform takes real data")
    return input.to(torch.promote_types(input.dtype, torch.complex64))


class Scaling(nn.Module):
    """Multiplies by the parameter `diagonal`: a copy of `diagonal_init`, or else a random one."""

    def __init__(
        self,
        size: int | tuple[int, ...] | None = None,
        complex: bool = False,
        diagonal_init: Tensor | None = None,
    ) -> None:
        super().__init__()
        shape = None if size is None else torch.empty(size, device="meta").shape
        if diagonal_init is not None:
            values = diagonal_init.detach().clone(memory_format=torch.contiguous_format)
            if shape is not None and shape != values.shape:
                raise ValueError(f"size is {size}, but diagonal_init is {list(values.shape)}")
            if complex and not values.is_complex():
                raise ValueError("complex is true, but diagonal_init is real")
        elif shape is not None:
            real = torch.get_default_dtype()
            values = torch.randn(shape, dtype=real.to_complex() if complex else real)
        else:
            raise ValueError("a diagonal needs its size, or diagonal_init")
        self.diagonal = nn.Parameter(values)
        self.size, self.complex = values.shape if size is None else size, values.is_complex()

    def forward(self, input: Tensor) -> Tensor:
        return input * self.diagonal


class Diagonal(Scaling):
    """Refuses an input that would be broadcast."""

    def __init__(self, diagonal: Tensor) -> None:
        super().__init__(diagonal_init=diagonal)

    def forward(self, input: Tensor) -> Tensor:
        _check_last_axes(input, self.diagonal.shape)
        return super().forward(input)


class ChannelMixer(nn.Module):
    """Has a diagonal for each output and input channel, and sums over the latter."""

    def __init__(self, diagonal: Tensor) -> None:
        super().__init__()
        self.diagonal = nn.Parameter(diagonal.clone(memory_format=torch.contiguous_format))

    def forward(self, input: Tensor) -> Tensor:
        _check_last_axes(input, self.diagonal.shape[1:])
        rule = "...ck,ock->...ok" if self.diagonal.ndim == 3 else "...cjk,ocjk->...ojk"
        # The butterfly before it has promoted the input.
        return torch.einsum(rule, input, cast(self.diagonal, input.dtype))


class ToComplex(nn.Module):
    def forward(self, input: Tensor) -> Tensor:
        return to_complex(input)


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
