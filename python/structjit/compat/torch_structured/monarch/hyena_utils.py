"""The interface of `torch_structured.monarch.hyena_utils`."""

from structjit.nn import HyenaFilter

__all__ = ["HyenaFilter"]
