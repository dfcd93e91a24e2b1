"""The interface of `torch_structured.monarch.structured_linear`."""

from structjit.nn._padded import PaddedLinear as StructuredLinear

__all__ = ["StructuredLinear"]
