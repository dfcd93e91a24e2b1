"""The interface of `torch_structured.structured.circulant`."""

from torch import Tensor

import structjit
from structjit.compat.torch_structured._promotion import promoted

__all__ = ["circulant_multiply"]


def circulant_multiply(c: Tensor, x: Tensor) -> Tensor:
    """The product of the circulant matrix whose first column is `c`."""
    c, x = promoted(c, x)
    return structjit.circulant_multiply(c, x)
