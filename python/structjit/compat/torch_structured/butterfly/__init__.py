"""The interface of `torch_structured.butterfly`."""

from structjit.compat.torch_structured.butterfly import (
    combine,
    complex_utils,
    diagonal,
    multiply,
    multiply_base4,
    permutation,
    special,
)
from structjit.compat.torch_structured.butterfly.multiply import butterfly_multiply
from structjit.nn import Butterfly, ButterflyBase4, ButterflyBmm, ButterflyUnitary

__all__ = [
    "Butterfly",
    "ButterflyBase4",
    "ButterflyBmm",
    "ButterflyUnitary",
    "butterfly_multiply",
    "combine",
    "complex_utils",
    "diagonal",
    "multiply",
    "multiply_base4",
    "permutation",
    "special",
]
