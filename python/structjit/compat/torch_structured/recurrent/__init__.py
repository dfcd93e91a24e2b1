"""The interface of `torch_structured.recurrent`."""

from structjit.compat.torch_structured.recurrent.lru import LRU

__all__ = ["LRU"]
