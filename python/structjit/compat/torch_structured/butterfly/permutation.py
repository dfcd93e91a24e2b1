"""The interface of `torch_structured.butterfly.permutation`."""

from structjit.nn import FixedPermutation, perm2butterfly

__all__ = ["FixedPermutation", "perm2butterfly"]
