"""The interface of `torch_structured.butterfly.multiply`."""

from structjit import butterfly_multiply

__all__ = ["butterfly_multiply"]
