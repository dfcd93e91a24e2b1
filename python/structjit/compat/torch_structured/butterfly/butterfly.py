"""The interface of `torch_structured.butterfly.butterfly`."""

from structjit.nn import Butterfly, ButterflyBmm, ButterflyUnitary

__all__ = ["Butterfly", "ButterflyBmm", "ButterflyUnitary"]
