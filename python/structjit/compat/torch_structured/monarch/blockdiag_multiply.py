"""The interface of `torch_structured.monarch.blockdiag_multiply`."""

from structjit import blockdiag_multiply

__all__ = ["blockdiag_multiply"]
