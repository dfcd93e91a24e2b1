"""The interface of `torch_structured.structured.ldr`."""

from structjit.nn import LDR

__all__ = ["LDR"]
