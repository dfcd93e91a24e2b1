"""The interface of `torch_structured.butterfly.combine`."""

from structjit.nn import (
    butterfly_kronecker,
    butterfly_product,
    diagonal_butterfly,
    flip_increasing_stride,
)

__all__ = [
    "butterfly_kronecker",
    "butterfly_product",
    "diagonal_butterfly",
    "flip_increasing_stride",
]
