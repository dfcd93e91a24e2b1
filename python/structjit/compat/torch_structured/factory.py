"""The interface of `torch_structured.factory`."""

from structjit.nn import make_linear

__all__ = ["make_linear"]
