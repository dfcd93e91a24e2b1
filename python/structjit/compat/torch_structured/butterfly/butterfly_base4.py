"""The interface of `torch_structured.butterfly.butterfly_base4`."""

from structjit.nn import ButterflyBase4

__all__ = ["ButterflyBase4"]
