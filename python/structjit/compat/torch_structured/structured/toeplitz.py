"""The interface of `torch_structured.structured.toeplitz`."""

from torch import Tensor

from structjit import toeplitz_krylov_multiply, toeplitz_krylov_transpose_multiply
from structjit._ldr import ldr_multiply, shifts

__all__ = ["toeplitz_krylov_multiply", "toeplitz_krylov_transpose_multiply", "toeplitz_mult"]


def toeplitz_mult(G: Tensor, H: Tensor, x: Tensor, cycle: bool = True) -> Tensor:
    """The product of `ToeplitzLikeC` or, without `cycle`, of `ToeplitzLike`."""
    return ldr_multiply(x, G, H, *shifts(cycle))
