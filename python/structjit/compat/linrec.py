"""The interface of linrec."""

from torch import Tensor

import structjit

__all__ = ["linrec"]


def linrec(
    inputs: Tensor, coeffs: Tensor, reverse: bool = False, *, logc: bool = False, dim: int = -1
) -> Tensor:
    """Computes y[t] = coeffs[t] * y[t - 1] + inputs[t], by `structjit.linear_recurrence`."""
    return structjit.linear_recurrence(
        inputs, coeffs, reverse=reverse, axis=dim, log_coefficients=logc
    )
