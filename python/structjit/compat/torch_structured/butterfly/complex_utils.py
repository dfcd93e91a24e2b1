"""The interface of `torch_structured.butterfly.complex_utils`, over PyTorch's complex tensors."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from structjit.special._members import RealPart as Complex2Real
from structjit.special._members import ToComplex as Real2Complex
from structjit.special._members import to_complex as real2complex

__all__ = [
    "Complex2Real",
    "ComplexLinear",
    "Real2Complex",
    "complex_matmul",
    "complex_matmul_torch",
    "complex_reshape",
    "index_last_dim",
    "real2complex",
    "real_dtype_to_complex",
]

real_dtype_to_complex = {real: real.to_complex() for real in (torch.float32, torch.float64)}


def complex_matmul(X: Tensor, Y: Tensor) -> Tensor:
    return X @ Y


complex_matmul_torch = complex_matmul


def complex_reshape(x: Tensor, *shape: Any) -> Tensor:
    return x.reshape(*shape)


def index_last_dim(X: Tensor, permutation: Tensor, /) -> Tensor:
    return X[..., permutation]


class ComplexLinear(nn.Linear):
    """A dense layer in complex64."""

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        super().__init__(in_features, out_features, bias, dtype=torch.complex64)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        super().reset_parameters()
        # Each of a weight's two parts was drawn with the variance of a real weight.
        self.weight.mul_(math.sqrt(0.5))
