"""Other libraries take any mixture of types. These give what structjit's scans take."""

import functools

import torch
from torch import Tensor


def widest(*tensors: Tensor | None) -> torch.dtype:
    return functools.reduce(torch.promote_types, (t.dtype for t in tensors if t is not None))


def as_float(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.float()


def beside(dtype: torch.dtype, tensor: Tensor) -> Tensor:
    """In the data's type, or else in float32."""
    return tensor if tensor.dtype == dtype else tensor.float()


def is_width(width: int) -> bool:
    """Whether a matrix state can have it."""
    return width % 16 == 0 and 16 <= width <= 256


def needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)
