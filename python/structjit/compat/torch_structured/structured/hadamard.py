"""The interface of `torch_structured.structured.hadamard`."""

from structjit import hadamard_transform

__all__ = ["hadamard_transform", "hadamard_transform_torch"]

hadamard_transform_torch = hadamard_transform
