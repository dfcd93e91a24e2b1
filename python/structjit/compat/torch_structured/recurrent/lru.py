"""The interface of `torch_structured.recurrent.lru`."""

from structjit.nn import LRU

__all__ = ["LRU"]
