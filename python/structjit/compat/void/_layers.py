"""VOID's layers, which load its checkpoints."""

from typing import Any

import torch
from torch import Tensor, nn

from structjit._block_sparse.products import Activation, check_activation
from structjit.compat.void._format import VOIDTensor
from structjit.compat.void._products import linear, product
from structjit.nn import SparseMatmul
from structjit.nn._linear import ImplicitLinear, map_nested


class VOIDSpMM(SparseMatmul):
    """`structjit.nn.SparseMatmul`, with the keys `values`, `block_rows` and `block_cols`."""

    _PATTERN_KEYS = ("block_rows", "block_cols")

    def __init__(self, void_tensor: VOIDTensor, requires_grad: bool = True) -> None:
        super().__init__(void_tensor.matrix)
        self.values.requires_grad_(requires_grad)

    def forward(self, x: Tensor) -> Tensor:
        return product(self.matrix, x)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        # They follow from the rows and the columns.
        state_dict.pop(f"{prefix}morton_codes", None)
        super()._load_from_state_dict(state_dict, prefix, *rest)


class SparseLinear(ImplicitLinear):
    """x @ W.T + bias, where W starts as a copy of `void_tensor` and the bias as zero."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        void_tensor: VOIDTensor,
        bias: bool = True,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        _check_sizes(void_tensor, in_features, out_features)
        self.in_features, self.out_features = in_features, out_features
        self.sparse_weight = VOIDSpMM(void_tensor)
        self.bias = _zeros(void_tensor, dtype or void_tensor.dtype) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        if x.is_nested:
            return map_nested(self.forward, x)
        return linear(self.sparse_weight.matrix, x, self.bias)

    def _weights(self) -> list[Tensor]:
        return [self.sparse_weight.values]


class FusedSparseLinear(VOIDSpMM, ImplicitLinear):
    """activation(x @ W.T + bias), where W is a frozen copy of `void_tensor`."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        void_tensor: VOIDTensor,
        activation: Activation = "gelu",
        bias: bool = True,
    ) -> None:
        _check_sizes(void_tensor, in_features, out_features)
        check_activation(activation)
        super().__init__(void_tensor, requires_grad=False)
        self.in_features, self.out_features, self.activation = in_features, out_features, activation
        self.bias = _zeros(void_tensor, torch.float32) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        if x.is_nested:
            return map_nested(self.forward, x)
        return linear(self.matrix, x, self.bias, self.activation)

    def _weights(self) -> list[Tensor]:
        return [self.values]


def _check_sizes(weight: VOIDTensor, in_features: int, out_features: int) -> None:
    if weight.shape != (out_features, in_features):
        raise ValueError(
            f"void_tensor has shape {weight.shape}, but needs ({out_features}, {in_features}):"
            " out_features by in_features"
        )


def _zeros(weight: VOIDTensor, dtype: torch.dtype) -> nn.Parameter:
    return nn.Parameter(weight.values.new_zeros(weight.shape[0], dtype=dtype))
