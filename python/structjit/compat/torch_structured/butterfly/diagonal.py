"""The interface of `torch_structured.butterfly.diagonal`."""

from structjit.special._members import Scaling as Diagonal

__all__ = ["Diagonal"]
