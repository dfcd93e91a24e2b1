"""The interface of `torch_structured.recurrent`."""

from structjit.nn import LRU

__all__ = ["LRU"]
