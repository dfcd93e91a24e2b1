"""The interface of `torch_structured.monarch.monarch_linear`."""

from structjit.nn import MonarchLinear

__all__ = ["MonarchLinear"]
