"""The interface of `torch_structured`."""

from structjit.compat.torch_structured import butterfly
from structjit.compat.torch_structured._switches import set_backend, set_deterministic
from structjit.compat.torch_structured.butterfly import butterfly_multiply
from structjit.compat.torch_structured.recurrent import LRU
from structjit.nn import Butterfly, ButterflyBase4, ButterflyBmm, ButterflyUnitary, make_linear

#: That of the interface which this follows.
__version__ = "1.3.0"

__all__ = [
    "LRU",
    "Butterfly",
    "ButterflyBase4",
    "ButterflyBmm",
    "ButterflyUnitary",
    "butterfly",
    "butterfly_multiply",
    "make_linear",
    "set_backend",
    "set_deterministic",
]
