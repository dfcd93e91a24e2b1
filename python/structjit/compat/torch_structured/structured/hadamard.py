"""The interface of `torch_structured.structured.hadamard`."""

import torch
from torch import Tensor

import structjit

__all__ = ["hadamard_transform", "hadamard_transform_torch"]


def hadamard_transform(u: Tensor, normalize: bool = False) -> Tensor:
    """`structjit.hadamard_transform`, of complex data too."""
    if isinstance(u, Tensor) and u.is_complex():
        return torch.complex(
            *structjit.hadamard_transform(torch.stack([u.real, u.imag]), normalize)
        )
    return structjit.hadamard_transform(u, normalize)


hadamard_transform_torch = hadamard_transform
