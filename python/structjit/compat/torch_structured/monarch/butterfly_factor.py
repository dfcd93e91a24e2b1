"""The interface of `torch_structured.monarch.butterfly_factor`."""

from structjit.nn import butterfly_factor_to_matrix

__all__ = ["butterfly_factor_to_matrix"]
