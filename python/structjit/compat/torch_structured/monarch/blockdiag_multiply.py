"""The interface of `torch_structured.monarch.blockdiag_multiply`."""

import torch
from torch import Tensor

from structjit import blockdiag_multiply

__all__ = ["blockdiag_multiply", "blockdiag_weight_to_dense_weight"]


def blockdiag_weight_to_dense_weight(weight: Tensor) -> Tensor:
    """The [k q, k p] matrix of the blocks [k, q, p]."""
    if weight.ndim != 3:
        raise ValueError(f"weight has shape {list(weight.shape)}, but needs [k, q, p]")
    dense: Tensor = torch.block_diag(*weight)
    return dense
