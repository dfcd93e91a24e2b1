"""The interface of `torch_structured`."""

from structjit import butterfly_multiply
from structjit.compat.torch_structured import butterfly
from structjit.compat.torch_structured._switches import set_backend, set_deterministic
from structjit.nn import Butterfly, ButterflyBase4, ButterflyBmm, ButterflyUnitary

__all__ = [
    "Butterfly",
    "ButterflyBase4",
    "ButterflyBmm",
    "ButterflyUnitary",
    "butterfly",
    "butterfly_multiply",
    "set_backend",
    "set_deterministic",
]
