"""The interface of `torch_structured.monarch.blockdiag_butterfly_multiply`."""

from structjit import blockdiag_butterfly_multiply

__all__ = ["blockdiag_butterfly_multiply"]
