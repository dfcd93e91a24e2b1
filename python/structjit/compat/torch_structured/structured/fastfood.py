"""The interface of `torch_structured.structured.fastfood`."""

import torch
from torch import Tensor

from structjit._attention.arguments import int32_array
from structjit._ldr import FASTFOOD
from structjit.compat.torch_structured._promotion import promoted

__all__ = ["fastfood_multiply"]


def fastfood_multiply(S: Tensor, G: Tensor, B: Tensor, P: Tensor, x: Tensor) -> Tensor:
    """The product of `FastFood`."""
    order = int32_array("P", torch.as_tensor(P, device=x.device), x)
    y: Tensor = FASTFOOD.call(*promoted(x, S, G, B), order)
    return y
