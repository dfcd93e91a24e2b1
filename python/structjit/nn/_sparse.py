"""Layers whose weight is a block-sparse matrix."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from structjit._arrays import Array, wrong_kind
from structjit._block_sparse.matrix import BlockSparse, Tile
from structjit._block_sparse.operations import LINEAR, activate
from structjit._block_sparse.pattern import Pattern, make_pattern
from structjit._block_sparse.products import Activation, check_activation, needs_gradient, spmm
from structjit._places import move, place_of
from structjit.nn._linear import ImplicitLinear, map_nested, parameter_of
from structjit.nn._tiles import TrainableTiles


class SparseMatmul(TrainableTiles):
    """The trainable product `matrix @ b`, for `b` of shape [columns, n] or [columns].

    It starts with a copy of the matrix's values.
    """

    def __init__(self, matrix: BlockSparse) -> None:
        super().__init__(*_copy_of(matrix))

    def forward(self, b: Tensor) -> Tensor:
        return spmm(self.matrix, b)


class SparseLinear(TrainableTiles, ImplicitLinear):
    """`activation(x @ W.T + bias)`, where W is block-sparse and `x` is [..., in_features].

    The tiles' values and the bias train, and the pattern stays. A `state_dict` holds the pattern
    too, and loads into any layer with the same two sizes.

    Args:
        density: The share of each block row's tiles that is stored. Each has at least one.
        tile: 1, 16, 32, 64 or 128.
        activation: As in `structjit.spmm`.
        seed: Chooses the tiles. PyTorch's generator does not, so that all processes of a
            distributed job agree.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        density: float = 0.25,
        tile: int = 32,
        activation: Activation | None = None,
        seed: int = 0,
    ) -> None:
        check_activation(activation)
        pattern = _random_pattern((out_features, in_features), tile, density, seed)
        super().__init__(pattern, torch.empty(pattern.values_shape, device=device, dtype=dtype))
        self.in_features, self.out_features, self.activation = in_features, out_features, activation
        self.bias: nn.Parameter | None
        self.register_parameter(
            "bias", nn.Parameter(self.values.new_empty(out_features)) if bias else None
        )
        self.reset_parameters()

    @classmethod
    def from_matrix(
        cls,
        weight: BlockSparse,
        bias: Array | None = None,
        *,
        activation: Activation | None = None,
    ) -> "SparseLinear":
        """Starts with copies of `weight`, which is [out_features, in_features], and of `bias`."""
        pattern, values = _copy_of(weight)
        out_features, in_features = pattern.shape
        if bias is not None and bias.shape != (out_features,):
            raise ValueError(f"bias has shape {tuple(bias.shape)}, but needs ({out_features},)")
        layer = cls(in_features, out_features, False, "meta", density=0, activation=activation)
        layer._take(pattern, values)
        if bias is not None:
            layer.bias = nn.Parameter(move(bias, place_of(values)).detach().to(values, copy=True))
        return layer

    @classmethod
    def from_linear(
        cls,
        linear: nn.Linear,
        tile: Tile = 32,
        threshold: float = 0,
        *,
        keep: float = 1,
        activation: Activation | None = None,
    ) -> "SparseLinear":
        """Prunes a dense layer's weight, as `BlockSparse.from_dense` does."""
        weight = BlockSparse.from_dense(linear.weight, tile, threshold, keep=keep)
        return cls.from_matrix(weight, linear.bias, activation=activation)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """As in `nn.Linear`, but for the inputs that a row really has. The bias starts at zero."""
        tiles, tile, _ = self.values.shape
        fan_in = min(tiles * tile / max(math.ceil(self.out_features / tile), 1), self.in_features)
        bound = 1 / math.sqrt(max(fan_in, 1))
        self.values.uniform_(-bound, bound)
        if self.in_features % tile or self.out_features % tile:
            self.values.masked_fill_(_padding(self.matrix).to(self.values.device), 0)
        if self.bias is not None:
            self.bias.zero_()

    def forward(self, x: Tensor) -> Tensor:
        if x.is_nested:
            return map_nested(self.forward, x)
        shape = x.shape
        if not shape or shape[-1] != self.in_features:
            raise ValueError(f"x has shape {tuple(x.shape)}, but must end in {self.in_features}")
        values, bias = parameter_of(self, "values"), parameter_of(self, "bias")
        activation = self.activation
        fused = None if activation is None or needs_gradient(x, values, bias) else activation
        extents, rows, columns, stored = self._pattern_of(values)
        y: Tensor = LINEAR.call(
            x, values, bias, None, rows, columns, stored, pattern_summary=extents, activation=fused
        )
        return y if activation is None or fused else activate(y, activation)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, bias={self.bias is not None}, activation={self.activation}"

    def _weights(self) -> list[Tensor]:
        return [self.values]


def _copy_of(matrix: BlockSparse) -> tuple[Pattern, Tensor]:
    if not isinstance(matrix, BlockSparse):
        raise wrong_kind("the matrix", matrix, "a structjit.BlockSparse; see its from_ methods")
    values = matrix.to(torch.device(matrix.device)).values.detach()
    pattern = make_pattern(matrix.shape, matrix.tile, matrix.block_rows, matrix.block_columns)
    return pattern, values.clone(memory_format=torch.contiguous_format)


def _random_pattern(shape: tuple[int, int], tile: int, density: float, seed: int) -> Pattern:
    if not 0 <= density <= 1:
        raise ValueError(f"density is {density}, but must be from 0 to 1")
    make_pattern(shape, tile, [], [])  # This checks the sizes.
    rows, columns = (math.ceil(extent / tile) for extent in shape)
    in_row = min(max(round(density * columns), 1), columns)
    random = np.random.default_rng(seed)
    chosen = [np.sort(random.choice(columns, in_row, replace=False)) for _ in range(rows)]
    return make_pattern(shape, tile, np.arange(rows).repeat(in_row), np.ravel(chosen))


def _padding(matrix: BlockSparse) -> Tensor:
    """True where a tile lies past the matrix's edges."""
    offsets = np.arange(matrix.tile)
    rows = matrix.block_rows[:, None, None] * matrix.tile + offsets[:, None]
    columns = matrix.block_columns[:, None, None] * matrix.tile + offsets
    return torch.from_numpy((rows >= matrix.shape[0]) | (columns >= matrix.shape[1]))
