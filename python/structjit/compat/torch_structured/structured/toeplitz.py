"""The interface of `torch_structured.structured.toeplitz`."""

from torch import Tensor

import structjit
from structjit._ldr import ldr_multiply, shifts
from structjit.compat.torch_structured._promotion import promoted

__all__ = ["toeplitz_krylov_multiply", "toeplitz_krylov_transpose_multiply", "toeplitz_mult"]


def toeplitz_krylov_multiply(v: Tensor, w: Tensor, f: float = 0.0) -> Tensor:
    v, w = promoted(v, w)
    return structjit.toeplitz_krylov_multiply(v, w, f)


def toeplitz_krylov_transpose_multiply(v: Tensor, u: Tensor, f: float = 0.0) -> Tensor:
    v, u = promoted(v, u)
    return structjit.toeplitz_krylov_transpose_multiply(v, u, f)


def toeplitz_mult(G: Tensor, H: Tensor, x: Tensor, cycle: bool = True) -> Tensor:
    """The product of `ToeplitzLikeC` or, without `cycle`, of `ToeplitzLike`."""
    G, H, x = promoted(G, H, x)
    return ldr_multiply(x, G, H, *shifts(cycle))
