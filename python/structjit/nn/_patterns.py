"""Where the entries of a butterfly factor, and the tiles of a block-diagonal matrix, lie."""

import operator
from dataclasses import dataclass

import torch
from torch import Tensor


def butterfly_factor_to_matrix(twiddle: Tensor, factor_index: int) -> Tensor:
    """The n x n matrix of one butterfly step of any base, whose stride is base ** factor_index.

    `twiddle` is [n / base, base, base], where n is a power of the base.
    """
    shape = list(twiddle.shape)
    if len(shape) != 3 or shape[1] != shape[2] or shape[1] < 2:
        raise ValueError(f"twiddle has shape {shape}, but needs [n / base, base, base], base > 1")
    groups, base, _ = shape
    n = groups * base
    strides = [1]
    while strides[-1] < groups:
        strides.append(strides[-1] * base)
    if strides[-1] != groups:
        raise ValueError(f"twiddle has shape {shape}, but n = {n} is no power of {base}")
    if not 0 <= operator.index(factor_index) < len(strides):
        raise ValueError(
            f"factor_index is {factor_index}, but must be from 0 to {len(strides) - 1}"
        )

    positions = torch.arange(n, device=twiddle.device).view(-1, base, strides[factor_index])
    members = positions.mT.reshape(groups, base)
    return twiddle.new_zeros(n, n).index_put((members[:, :, None], members[:, None, :]), twiddle)


@dataclass
class BlockdiagSparsityConfig:
    """A pattern of `nblocks` diagonal blocks, and the first `global_size` rows and columns."""

    nblocks: int
    block: int = 32
    global_size: int = 0

    def make_layout(self, out_features: int, in_features: int) -> Tensor:
        """Has a 1 for each tile of `block` x `block` that the pattern touches, in int32."""
        row_starts, first_of_row, last_of_row = self._tiles("out_features", out_features)
        starts, first, last = self._tiles("in_features", in_features)
        diagonal = (first_of_row[:, None] <= last) & (first <= last_of_row[:, None])
        border = torch.minimum(row_starts[:, None], starts) < self.global_size
        return (diagonal | border).int()

    def _tiles(self, name: str, features: int) -> tuple[Tensor, Tensor, Tensor]:
        """Along one axis: where each tile starts, and the first and last blocks that it meets."""
        divisors = self.nblocks, self.block
        if min(features, *divisors) < 1 or any(features % divisor for divisor in divisors):
            raise ValueError(
                f"{name} is {features}, but must be a positive multiple of both nblocks,"
                f" {self.nblocks}, and block, {self.block}"
            )
        starts, size = torch.arange(0, features, self.block), features // self.nblocks
        return starts, starts // size, (starts + self.block - 1) // size
