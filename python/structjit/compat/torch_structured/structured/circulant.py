"""The interface of `torch_structured.structured.circulant`."""

from structjit import circulant_multiply

__all__ = ["circulant_multiply"]
