"""The interface of `torch_structured.butterfly`."""

from structjit import butterfly_multiply
from structjit.compat.torch_structured.butterfly import combine, permutation, special
from structjit.nn import Butterfly, ButterflyBase4, ButterflyBmm, ButterflyUnitary

__all__ = [
    "Butterfly",
    "ButterflyBase4",
    "ButterflyBmm",
    "ButterflyUnitary",
    "butterfly_multiply",
    "combine",
    "permutation",
    "special",
]
