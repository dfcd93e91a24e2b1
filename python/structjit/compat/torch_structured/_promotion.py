"""torch-structured computes with PyTorch's operators on the CPU, and so promotes as they do."""

import functools

import torch
from torch import Tensor

from structjit.nn._linear import cast


def promoted(*tensors: Tensor) -> tuple[Tensor, ...]:
    """What is no tensor is left for the product to take or refuse."""
    dtypes = [tensor.dtype for tensor in tensors if isinstance(tensor, Tensor)]
    if not dtypes:
        return tensors
    common = functools.reduce(torch.promote_types, dtypes)
    return tuple(cast(tensor, common) for tensor in tensors)
