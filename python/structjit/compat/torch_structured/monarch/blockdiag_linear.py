"""The interface of `torch_structured.monarch.blockdiag_linear`."""

from structjit.nn import BlockdiagLinear, BlockdiagSparsityConfig

__all__ = ["BlockdiagLinear", "BlockdiagSparsityConfig"]
