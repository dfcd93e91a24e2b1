"""The interface of `torch_structured.structured.krylov`."""

from torch import Tensor

from structjit import krylov_multiply, krylov_transpose_multiply
from structjit._ldr import Displacement, ldr_multiply

__all__ = ["krylov_multiply", "krylov_transpose_multiply", "subdiag_mult"]


def subdiag_mult(subdiag_A: Tensor, subdiag_B: Tensor, G: Tensor, H: Tensor, x: Tensor) -> Tensor:
    """The product of `LDRSubdiagonal`."""
    return ldr_multiply(x, G, H, Displacement(subdiag_A), Displacement(subdiag_B))
